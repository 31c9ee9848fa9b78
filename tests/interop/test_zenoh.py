"""`zenoh` devices against eclipse-zenoh, on loopback and with no scouting."""

import json
import os
import queue
import signal
import struct
import subprocess
import time
import zlib
from contextlib import suppress

import zenoh
from support import PATIENCE, RAMP, Case, commands, copies, free_address, take, until


def session(mode, listen=(), connect=(), **tls):
    settings = {
        "mode": mode,
        "listen": {"endpoints": list(listen)},
        "connect": {"endpoints": list(connect)},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}, "delay": 0},
        "transport": {"link": {"tls": tls}},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))


def frame(time_ns, *values):
    body = struct.pack(f"<2sHQ{len(values)}f", b"\xa5\x5a", len(values), time_ns, *values)
    return body + struct.pack("<I", zlib.crc32(body))


def app(keys):
    return (
        copies(x="shape = [2]")
        + f'[sensor.s]\nkind = "zenoh"\nkey = "robot/in"\nstale_after = "100s"\n{keys}\n'
    )


class Zenoh(Case):
    def open(self, *arguments, **options):
        return self.enterContext(session(*arguments, **options))

    def listen(self, own, key):
        payloads = queue.Queue()
        self.enterContext(own.declare_subscriber(key, lambda sample: payloads.put(sample.payload.to_bytes())))
        return lambda: list(take(payloads))

    def test_text_with_a_peer_that_listens(self):
        address = free_address()
        peer = self.open("peer", [address])
        heard, got = self.listen(peer, "robot/out"), []
        flags = (
            "--sensor",
            f"zenoh:robot/imu,connect={address}",
            "--actuator",
            f"zenoh:robot/out,connect={address}",
        )
        run = self.start(copies(x="shape = [2]") + "safe = 0", *flags)
        run.until(lambda: got.extend(heard()) or bool(got), "the safe value")
        run.says("not all numbers", lambda: peer.put("robot/imu", "1,x"))
        run.until(
            lambda: (peer.put("robot/imu", "1.5, -2\n3,4"), got.extend(heard()), b"3.0,4.0\n" in got)[2],
            "a command",
        )
        self.assertEqual(got[0], b"0.0,0.0\n")
        run.until(lambda: [1.5, -2] in [row[1:] for row in run.rows()], "the first line's row")

    def test_frames_through_a_router_that_comes_late_and_restarts(self):
        address = free_address()
        keys = f'connect = "{address}"\nformat = "frames"\n'
        actuator = f'[actuator.a]\nkind = "zenoh"\nkey = "robot/out"\ntimeout = "100s"\n{keys}'
        run = self.start(app(keys).replace("[sensor", "safe = 0\n[sensor") + actuator)
        run.says(f"sensor `s` has no Zenoh connection at {address}")
        for value in (1, 2):
            with session("router", [address]), session("client", connect=[address]) as client:
                payloads, got = queue.Queue(), []
                with client.declare_subscriber("robot/out", lambda it: payloads.put(it.payload.to_bytes())):  # noqa: B023

                    def echo():
                        client.put("robot/in", frame(time.monotonic_ns(), value, 5))  # noqa: B023
                        got.extend(take(payloads))  # noqa: B023
                        return any(it[12:20] == struct.pack("<2f", value, 5) for it in got)  # noqa: B023

                    run.until(echo, "an echo")
                self.assertEqual(got[0], frame(0, 0, 0))

    def test_one_app_feeds_another_and_its_silence_is_staleness(self):
        address = free_address()
        sender = self.start(
            RAMP + f'kind = "zenoh"\nkey = "link"\nconnect = "{address}"', target="sender.toml"
        )
        keys = f'[sensor.s]\nkind = "zenoh"\nkey = "link"\nlisten = "{address}"\n'
        keys += 'stale_after = "2s"\non_stale = "stop"'
        receiver = self.start(copies(x="shape = [1]") + keys)
        receiver.until(lambda: [1] in [row[1:] for row in receiver.rows()], "the ramp's end")
        self.assertEqual(receiver.rows()[0][1:], [-1])
        sender.stop()
        self.assertEqual(receiver.process.wait(PATIENCE), 1)

    def test_a_sensor_comes_back_and_what_waited_in_its_bridge_counts_as_old(self):
        address = free_address()
        peer = self.open("peer", [address])
        heard, got = self.listen(peer, "robot/out"), []
        actuator = (
            f'[actuator.a]\nkind = "zenoh"\nkey = "robot/out"\ntimeout = "300ms"\nconnect = "{address}"'
        )
        run = self.start(app(f'connect = "{address}"').replace("[sensor", "safe = 0\n[sensor") + actuator)

        def echoes(value):
            line = f"{value}.0,0.0\n".encode()
            run.until(lambda: (peer.put("robot/in", line), got.extend(heard()), line in got)[2], "an echo")

        echoes(1)
        # The actuator was opened first.
        bridge = run.children("bridge")[-1]
        os.kill(bridge, signal.SIGSTOP)
        time.sleep(0.1)
        for _ in range(5):
            peer.put("robot/in", "7,0")
        time.sleep(0.6)
        os.kill(bridge, signal.SIGCONT)
        echoes(2)
        self.assertNotIn(b"7.0,0.0\n", got)
        os.kill(bridge, signal.SIGKILL)
        run.says("sensor `s` was lost")
        echoes(3)

    def test_no_old_command_follows_a_cut(self):
        address = free_address()
        heard = self.listen(self.open("router", [address]), "motor")
        actuator = f'[actuator.a]\nkind = "zenoh"\nkey = "motor"\ntimeout = "300ms"\nconnect = "{address}"'
        run = self.start(commands(y="shape = [1]\nsafe = 0") + actuator)
        self.check_a_cut(run, run.feed, lambda: list(map(float, heard())), safe=0)

    def test_no_old_sample_follows_a_cut(self):
        address = free_address()
        actuator = '[actuator.a]\nkind = "udp"\nport = 9\ntimeout = "300ms"'
        run = self.start(app(f'listen = "{address}"').replace("[sensor", "safe = 0\n[sensor") + actuator)
        peer = self.open("peer", connect=[address])
        self.check_a_cut(
            run, lambda it: peer.put("robot/in", f"{it},0"), lambda: [row[1] for row in run.rows()]
        )

    def test_a_run_that_ends_in_a_cut_is_not_left_safe(self):
        address = free_address()
        heard = self.listen(self.open("router", [address]), "motor")
        self.check_the_summary(
            f'kind = "zenoh"\nkey = "motor"\nconnect = "{address}"', lambda: list(map(float, heard()))
        )

    def test_a_device_that_listens_stays_for_the_safe_values_of_those_that_connect_to_it(self):
        address, names, last = free_address(), ["a", "b", "c", "d"], {}
        table = '[actuator.{0}]\nkind = "zenoh"\nkey = "motor/{0}"\ntimeout = "100s"\n{1} = "{2}"\n'.format
        manifest = RAMP.split("[actuator")[0] + table("hub", "listen", address)
        manifest += "".join(table(name, "connect", address) for name in names)

        def hear(sample):
            last[str(sample.key_expr).removeprefix("motor/")] = float(sample.payload.to_bytes())

        def join():
            with suppress(zenoh.ZError):
                return session("client", connect=[address])

        for ending in (signal.SIGINT, signal.SIGKILL) * 2:
            run = self.start(manifest)
            with run.until(join, "its port") as client, client.declare_subscriber("motor/*", hear):
                run.until(lambda: all(last.get(name, -1) > -1 for name in names), "commands")
                run.process.send_signal(ending)
                until(lambda: set(last.values()) == {-1}, "the safe values")

    def test_tls(self):
        def openssl(line):
            subprocess.run(["openssl", *line.split()], cwd=self.folder, check=True, capture_output=True)

        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        for name in ("ca", "other"):
            openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem")
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
        openssl(f"{new} -subj /CN=peer -keyout peer.key -out peer.pem -CA ca.pem -CAkey ca.key {extensions}")
        address = free_address().replace("tcp", "tls")
        files = {
            "listen_certificate": str(self.folder / "peer.pem"),
            "listen_private_key": str(self.folder / "peer.key"),
        }
        peer = self.open("peer", [address], **files)
        stranger = self.start(app(f'connect = "{address}"\ntls_ca = "other.pem"'), target="other.toml")
        run = self.start(app(f'connect = "{address}"\ntls_ca = "ca.pem"'))
        self.assertEqual(run.gives(lambda: peer.put("robot/in", "1,2")), [1, 2])
        stranger.says("has no Zenoh connection.*check `tls_ca`", lambda: peer.put("robot/in", "1,2"))
        self.assertEqual(stranger.rows(), [])

    def test_safe_values_reach_the_key_whatever_dies(self):
        address = free_address()
        heard = self.listen(self.open("router", [address]), "motor")
        self.check_safety(
            f'kind = "zenoh"\nkey = "motor"\nconnect = "{address}"', lambda: list(map(float, heard()))
        )

    def test_mistakes_are_shown_when_the_app_is_compiled(self):
        address = free_address()
        actuator = f'kind = "zenoh"\nlisten = "{address}"\nkey = '
        self.refuses(app('connect = "127.0.0.1:7447"'), "is not an address")
        self.refuses(app(f'connect = "{address}"\ntls_ca = "ca.pem"'), "start it with tls/")
        self.refuses(RAMP + actuator + '"/a"', "is no Zenoh key")
        self.refuses(RAMP + actuator + '"a/*"', "every key that it matches")
        self.refuses(
            RAMP + actuator + '"a"\n[actuator.b]\n' + actuator + '"b"', "another device listens there"
        )
