"""`can` devices against cantools, on a socket that stands for the bus. tests/board has the kernel's."""

import functools
import math
import os
import queue
import random
import socket
import struct
import threading
from pathlib import Path

import cantools
import numpy as np
from support import PATIENCE, Case, commands, copies, take

TEXT = Path(__file__).with_name("robot.dbc").read_text()
ROBOT = cantools.database.load_string(TEXT)
SEED = int(os.environ.get("TICKWELL_SEED", 0))
EXTENDED, BRS = 1 << 31, 1
SENSOR = '[sensor.s]\nkind = "can"\ninterface = "./bus"\ndbc = "robot.dbc"\nstale_after = "100s"\n'
ACTUATOR = '[actuator.a]\nkind = "can"\ninterface = "./bus"\ndbc = "robot.dbc"\ntimeout = "100s"\n'


def frame(message, values, flags=BRS):
    """As the kernel has it."""
    data = message.encode(values) if isinstance(values, dict) else values
    head = message.frame_id | EXTENDED * message.is_extended_frame, len(data), flags * message.is_fd
    return struct.pack(f"IBB2x{64 if message.is_fd else 8}s", *head, data)


def robot(name, flags=BRS, **values):
    return frame(ROBOT.get_message_by_name(name), values, flags)


def random_database(chance):
    """Messages of every length, filled with signals of every kind."""
    lines, types = ['VERSION ""', "BU_: A"], []
    for number in range(24):
        size, identifier = (
            chance.choice([1, 3, 8, 8, 12, 64]),
            number + 1 + chance.choice([0, EXTENDED + 0x1ABC000]),
        )
        lines.append(f"BO_ {identifier} M{number}: {size} A")
        is_big, at = chance.random() < 0.5, chance.randrange(4)
        while at < 8 * size:
            bits = min(chance.choice([1, 2, 7, 8, 12, 16, 20, 32, 64]), 8 * size - at)
            factor, offset = chance.choice([(1, 0), (0.25, 0), (0.01, -3), (-2, 7)]) if bits < 32 else (1, 0)
            order = f"{at ^ 7}|{bits}@0" if is_big else f"{at}|{bits}@1"
            lines.append(f' SG_ S{at} : {order}{chance.choice("+-")} ({factor},{offset}) [0|0] "" A')
            if bits in (32, 64) and chance.random() < 0.5:
                types.append(f"SIG_VALTYPE_ {identifier} S{at} : {bits // 32};")
            at += bits + chance.choice([0, 0, 3])
    database = cantools.database.load_string("\n".join(lines + types) + "\n")
    for message in database.messages:
        message.is_fd = message.length > 8
    return database


def random_value(chance, signal):
    """One that a 32-bit float holds."""
    if signal.is_float:
        return float(np.float32(chance.uniform(-1e6, 1e6)))
    least = -(1 << signal.length - 1) * signal.is_signed
    most = least + (1 << signal.length) - 1
    raw = (
        chance.choice([least, most, chance.randint(least, most)])
        >> max(0, signal.length - 20)
        << max(0, signal.length - 20)
    )
    return float(np.float32(raw * signal.scale + signal.offset))


class Can(Case):
    def setUp(self):
        super().setUp()
        # As the tools on Windows save it.
        (self.folder / "robot.dbc").write_bytes(TEXT.replace("\n", "\r\n").encode("cp1252"))
        self.server = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.server.bind(str(self.folder / "bus"))
        self.server.listen()
        self.addCleanup(self.server.shutdown, socket.SHUT_RDWR)
        self.nodes, self.frames = [], queue.Queue()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        def read(node):
            with node:
                while packet := node.recv(72):
                    self.frames.put(packet)
                self.nodes.remove(node)

        try:
            while True:
                self.nodes.append(self.server.accept()[0])
                threading.Thread(target=read, args=self.nodes[-1:], daemon=True).start()
        except OSError:
            pass

    def send(self, *frames):
        [node.send(it) for node in self.nodes for it in frames]

    def sends(self, run, values, wanted):
        heard = []

        def came():
            run.feed(*values)
            heard.extend(take(self.frames))
            return any(heard[at : at + len(wanted)] == wanted for at in range(len(heard)))

        try:
            run.until(came, "the frames")
        except AssertionError as failure:
            self.assertEqual(heard[-len(wanted) :], wanted, f"TICKWELL_SEED={SEED}: {failure}")

    def test_random_signals_both_ways(self):
        chance = random.Random(SEED)
        database = random_database(chance)
        cantools.database.dump_file(database, self.folder / "robot.dbc")
        signals = [(message, signal) for message in database.messages for signal in message.signals]
        keys = "signals = " + str([f"{message.name}.{signal.name}" for message, signal in signals])
        rounds = [[random_value(chance, signal) for _, signal in signals] for _ in range(6)]

        def frames(values):
            named = [(it, signal.name, value) for (it, signal), value in zip(signals, values, strict=True)]
            return [
                frame(own, {name: value for it, name, value in named if it is own})
                for own in database.messages
            ]

        run = self.start(copies(x=f"shape = [{len(signals)}]") + SENSOR + keys)

        def decodes(values):
            return np.allclose(run.gives(lambda: self.send(*frames(values))), values, 1e-6, 1e-9)

        for values in rounds:
            run.until(functools.partial(decodes, values), f"with TICKWELL_SEED={SEED}, {values}")
        run.stop()
        run = self.start(commands(y=f"shape = [{len(signals)}]\nsafe = {rounds[0]}") + ACTUATOR + keys)
        for values in rounds:
            self.sends(run, values, frames(values))

    def test_units_and_signals_that_are_found_by_their_quantity(self):
        inputs = copies(
            gyro='quantity = "angular_rate"',
            angles='columns = ["HipState.Angle", "KneeState.Angle"]\nunit = "rad"',
        )
        (self.folder / "app.toml").write_text(inputs + SENSOR)
        self.tickwell("compile", "app.toml", "-o", "app.bundle")
        (self.folder / "robot.dbc").unlink()
        run = self.start("", target="app.bundle")
        inertia, hip = robot("Inertia", GyroX=10, GyroY=-20, GyroZ=30, Heat=0), robot("HipState", Angle=-90)
        row = run.gives(lambda: self.send(inertia, hip, robot("KneeState", Angle=45)))
        self.assert_near(row, [math.radians(it) for it in (10, -20, 30, -90, 45)])

    def test_a_sample_needs_every_signal_whole_and_in_range(self):
        run = self.start(
            copies(x="shape = [3]"), "--sensor", "can:./bus,dbc=robot.dbc,signals=Heat+Left+Right"
        )
        inertia = ROBOT.get_message_by_name("Inertia")
        left, right = (
            robot("Pages", Page=1, Left=1.5, Always=0),
            robot("Pages", Page=2, Sub=6, Right=-4, Always=0),
        )
        spare = robot("Pages", Page=2, Sub=1, Spare=9, Always=0)
        run.says(
            "215 for `Inertia.Heat`|215.0 for",
            lambda: self.send(left, right, spare, frame(inertia, b"\xff" * 8)),
        )
        self.send(frame(inertia, bytes(7)), left, right, spare)
        self.assertEqual(run.gives(lambda: self.send(frame(inertia, bytes(6) + b"\x3c\0"))), [20, 1.5, -4])
        self.assertEqual(run.stop(), 0)
        self.assertEqual(len(run.rows()), 1)

    def test_constants_start_values_and_limits(self):
        run = self.start(commands(Torque="shape = [1]\nsafe = 0") + ACTUATOR + "set = { Mode = 1 }")
        self.assertEqual(self.frames.get(timeout=PATIENCE), robot("Drive", Torque=0, Mode=1, Gain=2.5))
        for value, sent in ((1.3, 1.25), (300, 100), (-1e30, -100)):
            self.sends(run, [value], [robot("Drive", Torque=sent, Mode=1, Gain=2.5)])
        run.says("holds such values at the signal's limit", lambda: run.feed(300))

    def test_multiplexers_and_fd(self):
        long = "A_very_long_name_of_a_signal_that_is_cut"
        keys = f'signals = ["Left", "Right", "Always", "Fine", "{long}"]'
        run = self.start(commands(y="shape = [5]\nsafe = 0") + ACTUATOR + keys)
        pages = [
            robot("Pages", Page=1, Left=1.5, Always=255),
            robot("Pages", Page=2, Sub=0, Right=-16384, Always=255),
        ]
        self.sends(
            run,
            [1.5, -1e6, 256, 0.25, -1],
            [*pages, robot("Wide", Fine=0.25), robot("Short", 0, **{long: 0})],
        )

    def test_files_as_other_tools_save_them(self):
        wanted = [robot("Pages", Page=1, Left=1.5, Always=3)]
        for saved in (
            TEXT.encode("utf-8-sig"),
            TEXT.encode("utf-16"),
            TEXT.replace('"" Hip', '""')
            .replace("Board,Knee", "Board Knee")
            .replace("Left : 1;", "Left 1 ;")
            .rstrip()
            .encode(),
            TEXT.replace("\n SG_", "\n\n\tSG_")
            .replace("CM_ BO_", 'CM_ "C:\\";\nSGTYPE_ x;\nCM_ BO_')
            .encode(),
        ):
            (self.folder / "robot.dbc").write_bytes(saved)
            run = self.start(commands(Left="shape = [1]\nsafe = 0") + ACTUATOR + "set = { Always = 3 }")
            self.sends(run, [1.5], wanted)
            run.stop()

    def test_safe_values_reach_the_bus_whatever_dies(self):
        keys = 'kind = "can"\ninterface = "./bus"\ndbc = "robot.dbc"\nsignals = "Torque"\nset = { Mode = 1 }'
        self.check_safety(
            keys, lambda: [ROBOT.decode_message("Drive", it[8:12])["Torque"] for it in take(self.frames)]
        )

    def test_mistakes_are_shown_when_the_app_is_compiled(self):
        sensor, actuator = copies(x="shape = [1]") + SENSOR, commands(y="shape = [1]\nsafe = 200") + ACTUATOR
        for manifest, why in [
            (sensor, "list its 1 in `signals`"),
            (sensor + 'signals = "Heet"', "did you mean `Heat`"),
            (sensor + 'signals = "Angle"', "write one of `HipState.Angle`, `KneeState.Angle`"),
            (sensor + 'signals = "Angle"\nmessage = "HipStat"', "did you mean `HipState`"),
            (
                copies(x='shape = [1]\nunit = "rad"') + SENSOR + 'signals = "Heat"',
                '"°C", which cannot be converted',
            ),
            (actuator + 'signals = "Torque"', "cannot hold the safe value 200"),
            (actuator + 'signals = "Left"', "add `set = { Always = VALUE }`"),
            (actuator + 'signals = "Left"\nset = { Always = 256 }', "cannot hold `256`"),
            (actuator + 'signals = "Left"\nset = { Always = 0, Page = 2 }', "leaves `Pages.Left` out"),
            (actuator + 'signals = "Page"\nset = { Always = 0 }', "is a multiplexer"),
            (actuator + 'signals = "Fine"\nfd = false', "which takes CAN FD"),
        ]:
            self.refuses(manifest, why)
        for old, new, why in [
            ("48|8@1+", "60|8@1+", "`Heat` lies beyond its 8 bytes"),
            ("48|8@1+ (1,", "48|8@1+ (0,", "cannot have the factor 0"),
            ("48|8@1+", "48|99@1+", "cannot have 99 bits"),
            ("48|8@1+", "48|8@2+", "--> 21:"),
            ("BO_ 16 ", "BO_ 65552 ", "its id has over 11 bits"),
            (TEXT, "<xml/>", "it has no message"),
        ]:
            (self.folder / "robot.dbc").write_text(TEXT.replace(old, new))
            self.refuses(sensor + 'signals = "Heat"', why)
