"""A small fleet on loopback, with no emulator. `demonstration.py` is the large one."""

import json
import os
import pty
import queue
import select
import shutil
import signal
import socket
import subprocess
import termios
import threading
import unittest
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import zenoh
from rig import LENIENT, PATIENCE, TICKWELL, Process, Rig, eventually, free_port

COMMAND = 2
TIGHT = {'budget = "500us"': 'budget = "1us"'}
QUICK = "--observe 500ms --timeout 30s"
ROBOT = """name = "{name}"
[tick]
rate_hz = 10
[stage]
push = "1"
[output.push]
safe = 0
[actuator.motor]
kind = "udp"
port = {port}
timeout = "60s"
{mode}
"""


class Cable:
    """Carries a board's connection, and is cut once when so many bytes have gone to the board."""

    def __init__(self, rig, router_port):
        self.listener = rig.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"tcp/127.0.0.1:{self.listener.getsockname()[1]}"
        self.router_port, self.delivered, self.cut_at = router_port, 0, None
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while self.listener.fileno() >= 0:
            with (
                suppress(OSError),
                self.listener.accept()[0] as board,
                socket.create_connection(("127.0.0.1", self.router_port)) as router,
            ):
                while data := (end := select.select([board, router], [], [])[0][0]).recv(4096):
                    self.delivered += len(data) * (end is router)
                    if self.cut_at and self.delivered > self.cut_at:
                        self.cut_at = None
                        break
                    (board if end is router else router).sendall(data)


def zenoh_session(mode, side, address):
    config = {"mode": mode, side: {"endpoints": [address]}, "scouting": {"multicast": {"enabled": False}}}
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


def listening_ports(pid):
    own = set()
    for file in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            own.add(os.readlink(file))
    tables = {kind: Path(f"/proc/net/{kind}") for kind in ["tcp", "tcp6", "udp", "udp6"]}
    rows = [
        (kind, line.split())
        for kind, it in tables.items()
        if it.exists()
        for line in it.read_text().splitlines()
    ]
    return [row[1] for kind, row in rows if f"socket:[{row[9]}]" in own and ("udp" in kind or row[3] == "0A")]


class Fleet(unittest.TestCase):
    def setUp(self):
        self.port = free_port()
        self.rig = self.enterContext(Rig(f"tcp/127.0.0.1:{self.port}"))

    def start_run(self, name, flags="", target="demo --rate 10"):
        return self.rig.start(f"run {target} --fleet {self.rig.router} --name {name} {flags}")

    def results(self, line, status=0):
        return {name: it["result"] for name, it in self.rig.devices(f"{line} {QUICK}", status).items()}

    def versions(self, names):
        return {name: it["version"] for name, it in self.rig.gather(set(names)).items()}

    def robot(self):
        """The manifest of an app that arms itself."""
        motor = self.rig.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        motor.bind(("127.0.0.1", 0))
        return ROBOT.format(name="robot", mode='[mode]\narming = "automatic"', port=motor.getsockname()[1])

    def test_a_run_joins_whenever_there_is_a_router_and_is_seen_and_read(self):
        rig = self.rig
        self.assertIn("no router", rig.fleet("list", 1).stderr)
        run = self.start_run("unit-7", "--store s.store --trace t.trace --record r.rec")
        run.says("no router takes the connection")
        router = rig.start_router()
        self.assertIn("port that is free", rig.run(f"fleet router --listen {rig.router}", 1).stderr)
        rig.environment["RUST_LOG"] = "zenoh=info"
        before = rig.gather({"unit-7"})["unit-7"]
        del rig.environment["RUST_LOG"]
        self.assertEqual([before[key] for key in ["app", "mode", "store_ok"]], ["head", "running", True])
        total, longest = before["latency_ns"]["total"], before["latency_ns"]["max"]
        self.assertTrue(
            0 < before["longest_step_ns"] <= longest <= total <= longest * before["ticks"], before
        )
        self.assertRegex(rig.fleet("list 'unit-*' --timeout 30s").stdout, r"NAME .*\nunit-7 .*s +[\d.]+ .?s ")
        self.assertIn("no board named unit-8", rig.fleet("status unit-8", 1).stderr)
        tasks = Path(f"/proc/{run.process.pid}/task")
        (agent,) = " ".join(task.read_text() for task in tasks.glob("*/children")).split()
        self.assertEqual([listening_ports(pid) for pid in [run.process.pid, agent]], [[], []])
        self.assertEqual(len(listening_ports(router.process.pid)), 1)

        for file in ["trace", "record", "state"]:
            rig.fleet(f"pull unit-7 {file} --timeout 30s")
        rig.run("trace report unit-7.trace")
        rig.run("replay demo unit-7.rec --rate 10")
        stored = json.loads(rig.run("memory list unit-7.store --json").stdout)
        self.assertGreaterEqual(stored["tick"], before["ticks"])
        self.assertIn("keeps no log", rig.fleet("pull unit-7 log --timeout 30s", 1).stderr)
        rig.run(f"image sign demo {LENIENT} -o v2.update")
        refused = rig.fleet(f"update v2.update {QUICK}", 1)
        self.assertIn("plain `tickwell run`", refused.stdout)
        self.assertNotIn("goes on", refused.stderr)
        self.assertIn("less than 1 ms", rig.fleet("list --timeout 0s", 2).stderr)

        served = rig.start(f"fleet --connect {rig.router} metrics --listen 127.0.0.1:0")
        url = served.says(r"http://\S+/metrics")[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def scraped(line):
            eventually(f"the metrics had {line}", lambda: line in opener.open(url).read().decode(), 1)

        scraped('tickwell_up{board="unit-7"} 1')
        with self.assertRaisesRegex(urllib.error.HTTPError, "403"):
            opener.open(urllib.request.Request(url, headers={"Origin": "null"}))
        router.process.kill()
        scraped('tickwell_up{board="unit-7"} 0')
        run.says("router is lost")
        rig.start_router()
        scraped('tickwell_up{board="unit-7"} 1')
        after = rig.gather({"unit-7"})["unit-7"]
        self.assertEqual(after["status"]["pid"], before["status"]["pid"])
        self.assertGreater(after["ticks"], before["ticks"])

        terminal, its_end = pty.openpty()
        termios.tcsetwinsize(its_end, (24, 120))
        line = [TICKWELL, "fleet", "--connect", rig.router, "watch"]
        with subprocess.Popen(line, env=rig.environment, stdin=its_end, stdout=its_end) as watch:
            screen = b""
            while b"unit-7" not in screen and select.select([terminal], [], [], PATIENCE)[0]:
                screen += os.read(terminal, 4096)
            os.write(terminal, b"q")
        self.assertEqual((b"unit-7" in screen, watch.returncode), (True, 0))
        [os.close(end) for end in [terminal, its_end]]

    def test_on_a_stock_router_nothing_can_be_read_replayed_redirected_or_forged(self):
        rig = self.rig
        rig.enter_context(zenoh_session("router", "listen", rig.router))
        rig.run("fleet enrol a -o a.key")
        rig.run("image keygen other.key")
        self.assertIn("key of `a`", rig.run(f"run demo --fleet {rig.router} --name b --key a.key", 1).stderr)
        first = self.start_run("a", "--key a.key --store a.store")
        self.start_run("b", "--store b.store")
        rig.gather({"a", "b"})
        self.assertEqual(rig.devices("list --key other.key"), {})
        self.assertIn("not a secret key", rig.fleet("list --key a.key", 1).stderr)

        stranger, heard, forgeries = (
            rig.enter_context(zenoh_session("client", "connect", rig.router)),
            queue.Queue(),
            {},
        )

        def overhear(query):
            with query:
                heard.put((str(query.key_expr), query.payload.to_bytes()))
                for key, answer in forgeries.items():
                    if query.key_expr.intersects(key):
                        query.reply(key, answer)

        def send(key, message):
            replies = stranger.get(key, payload=message, target=zenoh.QueryTarget.ALL, timeout=PATIENCE)
            return {str(reply.ok.key_expr): reply.ok.payload.to_bytes() for reply in replies if reply.ok}

        def overheard(line):
            while not heard.empty():
                heard.get()
            rig.fleet(f"{line} --timeout 30s")
            return list(heard.queue)

        rig.enter_context(stranger.declare_queryable("tickwell/**", overhear))
        roll_call, *inquiries = eventually("all was heard", lambda: (it := overheard("list"))[2:] and it)
        reports = send(*roll_call)
        # Those are too short to hold a status, and what fetched one is not answered again.
        self.assertEqual([len(report) < 100 for report in reports.values()], [True, True])
        self.assertEqual([send(*inquiry) for inquiry in inquiries], [{}, {}])

        overheard("ctl a snapshot save calibrated")
        command = next(
            message
            for key, message in iter(lambda: heard.get(timeout=PATIENCE), None)
            if message[0] == COMMAND
        )
        self.assertNotIn(b"calibrated", command)
        overheard("ctl a snapshot delete calibrated")
        self.assertEqual([send(key, command) for key in reports], [{}, {}])
        first.says("command from the network is ignored")
        first.stop()
        self.start_run("a", "--key a.key --store a.store")
        rig.gather({"a", "b"})
        self.assertEqual(send("tickwell/**", command), {})
        for name in "ab":
            self.assertNotIn("calibrated", rig.fleet(f"ctl {name} snapshot list --timeout 30s").stdout)

        forgeries.update(reports | {key.replace("/a/", "/ghost/"): answer for key, answer in reports.items()})
        listed = json.loads(rig.fleet("list --json --timeout 30s").stdout)
        self.assertEqual([it["name"] for it in listed["devices"]], ["a", "b"])
        self.assertIn("3 answers are left out", listed["warnings"][0])
        forgeries.clear()

        self.start_run("b")
        eventually("both answered", lambda: "several boards are named b" in rig.fleet("list").stderr)
        self.assertIn("several boards", rig.fleet("ctl b reset --timeout 30s", 1).stderr)

    def test_links_take_tls_with_certificates_at_both_ends(self):
        rig = self.rig
        rig.router = rig.router.replace("tcp/", "tls/")
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        leaf = (
            "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        )
        for name, more in [("ca", ""), ("other", ""), ("own", leaf)]:
            line = f"{make} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
            subprocess.run(line.split(), cwd=rig.folder, check=True, capture_output=True)
        flags = "--tls-ca ca.pem --tls-cert own.pem --tls-key own.key"
        rig.start_router(flags)
        rig.sign("v1")
        rig.install("unit-1", "v1.update", flags=flags)
        rig.boot("unit-1")
        rig.gather({"unit-1"}, flags)
        for wrong in ["--tls-ca ca.pem", flags.replace("ca.pem", "other.pem")]:
            self.assertIn("no router takes", rig.fleet(f"list {wrong}", 1).stderr)
        for own, swapped in [("ca.pem", "ca.key"), ("own.key", "own.pem")]:
            for line in [f"run demo --fleet {rig.router}", f"fleet --connect {rig.router} list"]:
                self.assertIn(
                    f"{swapped}: no line", rig.run(f"{line} {flags.replace(own, swapped)}", 1).stderr
                )
        plain = rig.router.replace("tls/", "tcp/")
        self.assertIn("start it with tls/", rig.run(f"run demo --fleet {plain} {flags}", 1).stderr)

    def test_an_update_goes_in_stages_resumes_and_stops_with_no_board_left_on_it(self):
        rig, names = self.rig, ["a", "b", "c"]
        cable = Cable(rig, self.port)
        rig.start_router()
        v1, v2 = rig.sign("v1"), rig.sign("v2", changes={'name = "head"': 'name = "second"'})
        for name in names:
            rig.install(name, "v1.update", cable.address if name == "a" else "")
        boards = {name: rig.boot(name) for name in names}
        self.assertEqual(self.versions(names), dict.fromkeys(names, v1))

        # It fails its trial on the first board, and reaches no other.
        rig.sign("bad", "--trial 300ms", TIGHT)
        self.assertEqual(
            self.results("update bad.update --first 1", 1), {"a": "failed", "b": "waiting", "c": "waiting"}
        )
        self.assertNotIn("trying the update", boards["b"].text() + boards["c"].text())

        # It passes its trial, and misses deadlines afterwards.
        rig.sign("late", LENIENT, TIGHT)
        late = rig.devices("update late.update --first 2 --allow-misses 1% --observe 3s --timeout 30s", 1)
        self.assertEqual([late[name]["result"] for name in "ac"], ["failed", "waiting"])
        for name in "ab":
            boards[name].says("the fleet took it back")
            boards[name].says("resumed at tick")
        self.assertEqual(self.versions(names), dict.fromkeys(names, v1))

        size, delivered = (rig.folder / "v2.update").stat().st_size, cable.delivered
        self.assertGreater(size, 80_000, "it has to go in several parts")
        cable.cut_at = delivered + 75_000
        done = rig.fleet(f"update v2.update --first 1 --board a {QUICK}")
        self.assertIn("a: resuming at byte 65536", done.stderr)
        self.assertEqual(
            self.results("update v2.update --first 1"), {"a": "current", "b": "updated", "c": "updated"}
        )
        self.assertEqual(self.versions(names), dict.fromkeys(names, v2))

        self.assertEqual(rig.devices("rollback v2.update --board a,b --timeout 30s").keys(), {"a", "b"})
        self.assertEqual(self.versions(names), {"a": v1, "b": v1, "c": v2})

        # A transfer that has outlasted --wait when it is cut does not end the rollout.
        cable.cut_at = cable.delivered + 75_000
        rollout = rig.start(f"fleet --connect {rig.router} update v2.update --first 1 --wait 1ms {QUICK}")
        rollout.says("a has to wait")
        rollout.says("sending to 1")
        rollout.process.wait()

        rig.run("image keygen other.key")
        rig.sign("foreign", "--key other.key")
        self.assertIn("trusts only", rig.fleet("update foreign.update", 1).stderr)
        rig.fleet("pull c log --timeout 30s")
        self.assertIn("the update is kept", (rig.folder / "c.log").read_text())

    def test_a_board_that_crashes_after_it_has_passed_and_rebooted_stops_a_rollout_that_waits(self):
        rig = self.rig
        rig.start_router()
        v1, _ = rig.sign("v1"), rig.sign("v2", changes={'name = "head"': 'name = "second"'})
        robot = rig.sign_manifest("robot", self.robot(), LENIENT)
        for name, update in [("b", "robot.update"), ("a", "v1.update")]:
            rig.install(name, update)
            board = rig.boot(name)
        eventually("the robot armed itself", lambda: rig.gather({"a", "b"})["b"]["mode"] == "running")
        rollout = rig.start(f"fleet --connect {rig.router} update v2.update {QUICK}")
        rollout.says("1 of 2 have passed")
        board.stop()
        rig.boot("a")
        rollout.says("a has started again")
        rollout.says("1 of 2 have passed")
        os.kill(rig.own_status("a")["pid"], signal.SIGKILL)
        rollout.says("a: its app has ended since it passed")
        self.assertEqual(rollout.process.wait(), 1, rollout.text())
        self.assertEqual(self.versions("ab"), {"a": v1, "b": robot})

    def test_a_rollout_that_is_interrupted_or_killed_leaves_no_board_unjudged(self):
        rig = self.rig
        rig.start_router()
        v1, late = rig.sign("v1"), rig.sign("late", LENIENT, TIGHT)
        rig.sign("long", "--trial 1h")
        for name in "ab":
            rig.install(name, "v1.update")
        first, _ = rig.boot("a"), rig.boot("b")
        rig.gather({"a", "b"})
        update = f"fleet --connect {rig.router} update --first 1 --observe 1h --timeout 30s"

        def interrupt(rollout):
            rollout.process.send_signal(signal.SIGINT)
            self.assertEqual(rollout.process.wait(), 1, rollout.text())
            self.assertRegex(rollout.text(), r"(?s)1 rolled back\s+a\n.*interrupted")
            self.assertEqual(self.versions("ab"), {"a": v1, "b": v1})

        rollout = rig.start(f"{update} long.update")
        first.says("its self-test matched")
        interrupt(rollout)
        rollout = rig.start(f"{update} late.update")
        rollout.says("observing 1")
        interrupt(rollout)

        rollout = rig.start(f"{update} late.update")
        rollout.says("observing 1")
        rollout.process.kill()
        # Its ticks must fall within the observation, however busy this machine is.
        again = rig.devices("update late.update --allow-misses 1% --observe 3s --timeout 30s", 1)
        self.assertEqual([again[name]["result"] for name in "ab"], ["unwell", "waiting"])
        self.assertEqual(self.versions("ab"), {"a": late, "b": v1})

    def test_a_board_with_actuators_switches_only_while_disarmed_and_stays_so(self):
        rig = self.rig
        rig.start_router()
        motor = rig.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        motor.bind(("127.0.0.1", 0))

        def sign(name, flags=LENIENT, mode='[mode]\narming = "automatic"\nramp_in = "0s"'):
            manifest = ROBOT.format(name=name, mode=mode, port=motor.getsockname()[1])
            return rig.sign_manifest(name, manifest, flags)

        def mode():
            return rig.gather({"robot"})["robot"]["mode"]

        def tell(command):
            rig.run(f"serial robot ctl {command}")

        v1, v2 = sign("v1"), sign("v2")
        sign("wild", mode="")
        self.assertIn("has no [mode]", rig.fleet("update wild.update", 1).stderr)
        rig.install("robot", "v1.update")
        board = rig.boot("robot")
        eventually("it armed itself", lambda: mode() == "running")
        self.assertEqual(
            rig.devices(f"update v2.update --wait 1ms {QUICK}", 1)["robot"]["why"], "it is armed"
        )
        self.assertIn("it is armed", rig.run("image update robot v2.update", 1).stderr)
        self.assertEqual(self.versions(["robot"]), {"robot": v1})

        rollout = rig.start(f"fleet --connect {rig.router} update v2.update {QUICK}")
        rollout.says("it is armed")
        rig.fleet("ctl robot disarm --timeout 30s")
        self.assertEqual(rollout.process.wait(), 0, rollout.text())
        self.assertEqual((self.versions(["robot"]), mode()), ({"robot": v2}, "disarmed"))
        self.assertIn("not armed over the fleet", rig.fleet("ctl robot arm --timeout 30s", 1).stderr)

        # It is armed during a trial that it is then taken back from.
        sign("long", "--trial 1h")
        rollout = rig.start(f"fleet --connect {rig.router} update long.update {QUICK}")
        eventually("the trial began", lambda: rig.gather({"robot"})["robot"]["app"] == "long")
        tell("arm")
        self.assertEqual(
            rig.devices("rollback long.update --wait 1ms --timeout 30s", 1)["robot"]["result"], "stranded"
        )
        self.assertEqual(
            [rig.gather({"robot"})["robot"][key] for key in ["app", "mode"]], ["long", "running"]
        )
        tell("stop")
        self.assertEqual(rollout.process.wait(), 1, rollout.text())
        self.assertEqual((self.versions(["robot"]), mode()), ({"robot": v2}, "stopped"))

        # It starts again in a trial, as it would after its watchdog.
        tell("clear")
        rollout = rig.start(f"fleet --connect {rig.router} update long.update {QUICK}")
        eventually("the trial began", lambda: rig.gather({"robot"})["robot"]["app"] == "long")
        board.stop()
        rig.boot("robot")
        self.assertEqual(rollout.process.wait(), 1, rollout.text())
        eventually("it ticked on", lambda: rig.gather({"robot"})["robot"]["ticks"] > 3)
        self.assertEqual((self.versions(["robot"]), mode()), ({"robot": v2}, "disarmed"))

        rig.install("wild", "wild.update")
        rig.boot("wild")
        rig.gather({"robot", "wild"})
        self.assertIn(
            "never disarmed", rig.devices(f"update v2.update --board wild {QUICK}", 1)["wild"]["why"]
        )

    def test_an_app_that_is_starting_is_not_replaced_and_no_update_arms_itself(self):
        rig = self.rig
        rig.start_router()
        manifest = self.robot()
        rig.sign_manifest("robot", manifest, LENIENT)
        rig.sign_manifest("idle", manifest.split("[output")[0] + "[output.push]", LENIENT)
        rig.install("idle", "idle.update")
        rig.boot("idle")
        rig.gather({"idle"})
        self.assertEqual(self.results("update robot.update"), {"idle": "updated"})
        self.assertEqual(rig.gather({"idle"})["idle"]["mode"], "disarmed")

        # Its actuator never opens, since its bridge stops the app and says nothing.
        bridged = f'kind = "zenoh"\nkey = "motor"\nconnect = "{rig.router}"'
        rig.sign_manifest("slow", manifest.split("kind =")[0] + bridged, LENIENT)
        rig.install("slow", "slow.update")
        firmware, net = (rig.folder / "slow" / name for name in ["tickwell-firmware", "tickwell-net"])
        shutil.copy(TICKWELL.with_name(firmware.name), firmware)
        net.unlink()
        agent = f'[ "$1" = board ] && exec "{TICKWELL}-net" "$@"'
        net.write_text(f"#!/bin/sh\n{agent}\nkill -STOP $PPID\nexec cat >/dev/null\n")
        net.chmod(0o755)
        Process(rig, [str(firmware), "slow"])
        eventually("it answered", lambda: rig.devices().get("slow", {}).get("version"))
        slow = rig.devices(f"update robot.update --board slow --wait 1ms {QUICK}", 1)["slow"]
        self.assertEqual((slow["result"], slow["why"]), ("waiting", "its app is still starting"))

    def test_a_board_takes_a_recording_only_while_disarmed_and_stays_so(self):
        rig = self.rig
        sensor = f'[input.x]\nshape = [1]\n[sensor.line]\nkind = "udp"\nport = {free_port()}\n'
        rig.sign_manifest("v1", self.robot().replace('push = "1"', 'push = "x"') + sensor, LENIENT)
        rig.install("robot", "v1.update")
        (rig.folder / "in.csv").write_text("x\n" + "2\n" * 30)
        board, feed = rig.boot("robot"), "serial robot feed --input in.csv --output out.csv"

        def mode():
            with (
                suppress(OSError, ValueError, KeyError),
                socket.socket(type=socket.SOCK_DGRAM) as line,
            ):
                line.sendto(b"1\n", ("127.0.0.1", int(sensor.split()[-1])))
                return rig.own_status("robot")["mode"]["mode"]

        eventually("it armed itself", lambda: mode() == "running")
        self.assertIn("armed", rig.run(feed, 1).stderr)
        rig.run("serial robot ctl disarm")
        eventually("it was disarmed", lambda: mode() == "disarmed")
        rig.run(feed)
        rig.run("run v1.toml --input in.csv --output host.csv")
        self.assertEqual(*[(rig.folder / name).read_text() for name in ["out.csv", "host.csv"]])
        board.says("resumed at tick")
        start = eventually("it answered", lambda: mode() and rig.own_status("robot"))["tick"]
        eventually("it ticked on", lambda: mode() and rig.own_status("robot")["tick"] > start + 3)
        self.assertEqual(mode(), "disarmed")

    def test_documents_reach_each_volume(self):
        rig = self.rig
        rig.start_router()
        rig.sign("v1")
        rig.run("fs --store run.store write /old.md old")
        rig.install("served", "v1.update", flags="--fs run.store --server stand-in")
        rig.install("bare", "v1.update")
        rig.boot("bare")
        rig.boot("served").says("serving the filesystem")
        self.start_run("run", "--store run.store")
        rig.gather({"bare", "run", "served"})
        (rig.folder / "manuals").mkdir()
        manual = "".join(f"Turn screw {number} twice.\n" for number in range(8000))
        (rig.folder / "manuals/screws.md").write_text(manual)
        results = self.results("update --documents manuals --to /manuals --allow-misses 100%", 1)
        self.assertEqual(results, {"bare": "unfit", "run": "updated", "served": "updated"})
        for place in ["serial served fs", "fs --store run.store"]:
            self.assertEqual(rig.run(f"{place} cat /manuals/screws.md").stdout, manual)


if __name__ == "__main__":
    unittest.main()
