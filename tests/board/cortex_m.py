"""The checks that tests/cortex-m/run makes. Each runs in an empty folder, and gives what it measured.

The board's time goes by its instructions, so what is asserted of it does not depend on the host's load.
"""

import os
import random
import socket
import struct
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from guest import PATIENCE, Guest, answer, check, run_checks, tickwell

ROOT = Path(__file__).resolve().parents[2]
BROAD = Path(os.environ["TICKWELL_SHARED"]) / "corpus/data/broad/07_undisturbed_fast_rotation_B.csv"
RECORDING = BROAD if BROAD.exists() else ROOT / "tests/tests/recordings/files/imu-clean.csv"
# The board never idles then, so no stall of the host's can make its alarm late.
OWN_TIME = "-- -icount sleep=off"

STEER = """
name = "steer"
input.gyro = { quantity = "angular_rate", range = [-35, 35] }
output.rudder = { from = "smooth", safe = 0 }
tick.rate_hz = 50

[stage]
yaw = { kind = "select", from = "gyro", indices = [2] }
smooth = { kind = "rate_limit", from = "yaw", per_tick = 0.125 }
"""
ON_A_UART = """
known = { kind = "recall", from = "gyro", capacity = 4 }

[output.known]

[sensor.gyro]
kind = "serial"
path = "uart1"
format = "frames"
units = ["mrad/s"]
stale_after = "10min"

[actuator.motor]
kind = "serial"
path = "uart1"
format = "frames"
timeout = "10min"

[actuator.lamp]
kind = "gpio"
path = "gpio"
line = 1
timeout = "10min"

[mode]
ramp_in = "0s"
timeout = "10min"
"""
ON_A_PICO = """
sensor.imu = { kind = "lsm6dso", path = "i2c0" }
actuator.servo = { kind = "pwm", path = "pwm", channel = 2, period = "20ms", range = [-1, 1] }
actuator.lamp = { kind = "gpio", path = "gpio", line = 25 }
"""
LEARNER = """
name = "learner"
input.key = { shape = [4] }
input.label = { shape = [1] }
output.known = {}
output.guess = {}
tick.rate_hz = 100
fault = { action = "hold", rewind_ticks = 2, escalate = { after = 2, action = "rewind" } }

[stage]
known = { kind = "recall", from = "key", label = "label", capacity = 16, merge = 0.95 }
guess = { kind = "adapt", from = "key", target = "label", delay = 1 }
"""


def build(app: str, board: str, flags: str = "", image: str = "fw.img") -> Any:
    return answer(f"image build {app} --board {board} -o {image} {flags}")


def lint(feature: str) -> None:
    """No workspace has the firmware, which compiles only with an app. This takes the last one built."""
    app = Path(os.environ["XDG_CACHE_HOME"]) / "tickwell/cortex-m/app"
    command = ["cargo", "clippy", "--quiet", "--locked", "--release", "--target=thumbv7em-none-eabihf"]
    command += [
        f"--manifest-path={ROOT}/board/cortex-m/firmware/Cargo.toml",
        f"--target-dir={ROOT}/target/cortex-m",
    ]
    environment = os.environ | {"TICKWELL_APP": str(app)}
    subprocess.run([*command, f"--features={feature}", "--", "-Dwarnings"], env=environment, check=True)


def manifest(*tables: str) -> str:
    Path("app.toml").write_text("".join(tables))
    return "app.toml"


def same_outputs(*names: str) -> int:
    """Compares the text of CSV files, which has every bit of each float, and gives the number of rows."""
    first, *others = (Path(name).read_text().splitlines() for name in names)
    check(len(first) > 1 and all(other == first for other in others), f"{names} differ")
    return len(first) - 1


def demo() -> str:
    built = build("demo", "qemu-cortex-m4")
    check(built["flash_bytes"] <= 192 << 10 and built["ram_bytes"] <= 16 << 10, f"too large: {built}")
    check(built["flash_life_years"] >= 10, f"the flash wears out: {built}")
    check(0 < built["allowed"] < built["instructions"], f"the bound's allowance is not told: {built}")
    with Guest("fw.img", "") as guest:
        guest.says("cold start")
        stored = int(guest.says(r"stored to tick ([1-9]\d*)")[1])
    check(stored <= answer("image show fw.img --save-state board.store")["state"]["tick"], "nothing stored")
    with Guest("fw.img", "") as guest:
        resumed = guest.resumes()
        check(resumed == answer("state show board.store")["tick"], "the store is not the board's")
        tickwell("serial link watch --output watched.csv --ticks 20")
        tickwell("serial link fetch trace -o board.trace")
        traced = answer("trace report board.trace")
        check(traced["ticks"] > 0 and traced["rejected_ticks"] == 0, f"the trace is wrong: {traced}")
        tickwell(f"serial link feed --input '{RECORDING}' --output board.csv --ticks 1000")
        check(guest.resumes() > resumed, "the recording cost the board its state")
    tickwell(f"run demo --input '{RECORDING}' --output host.csv --ticks 1000")
    rows = same_outputs("host.csv", "board.csv")
    sizes = f"{built['flash_bytes']} bytes of flash and {built['ram_bytes']} of RAM"
    return f"{sizes}; resumed at tick {resumed}; the same bits on {rows} rows of {RECORDING.name}"


def faults() -> str:
    """The emulated flash stalls the core for 45 ms in each erase, unless it is suspended."""
    built = build("demo", "qemu-cortex-m4")
    with Guest("fw.img", OWN_TIME) as guest:
        guest.says("cold start")
        for _ in range(2 * 4096 // built["record_bytes"] + 1):
            tick = guest.checkpoint()
        status = answer("serial link ctl status")
        check(status["ticks"] > 90 and status["store"]["checkpoints_failed"] == 0, f"no two erases: {status}")
        check(status["deadline_misses"] == status["overruns"] == 0, f"saving made a tick miss: {status}")
        for drill, cause in [("crash", "a panic"), ("supervisor", "a hard fault"), ("hang", None)]:
            tickwell(f"serial link drill {drill}")
            if cause:
                guest.says(f"restarting after {cause}")
            check(guest.resumes() >= tick, f"state was lost in a {drill}")
        guest.console.clear()
    saves = status["store"]["checkpoints_written"]
    return f"no miss in {status['ticks']} ticks with {saves} saves; it restarts after each fault"


class Line:
    """The other end of the devices' UART."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect("uart1")
        self.reader = self.socket.makefile("rb")
        self.time_ns = 0

    def receive(self) -> float | None:
        """The next command, or None for the safe value."""
        frame = self.reader.read(20)
        _, _, time_ns, value, checksum = struct.unpack("<2sHQfI", frame)
        check(checksum == zlib.crc32(frame[:-4]) and (time_ns or not value), f"a bad frame: {frame!r}")
        return float(value) if time_ns else None

    def tick(self, yaw: float) -> float | None:
        self.time_ns += 20_000_000
        body = struct.pack("<2sHQ3f", b"\xa5\x5a", 3, self.time_ns, 0, 0, yaw)
        self.socket.sendall(b"noise" + body + struct.pack("<I", zlib.crc32(body)))
        return self.receive()


def devices() -> str:
    def mode() -> str:
        return str(answer("serial link ctl status")["mode"]["mode"])

    build(manifest(STEER, ON_A_UART), "qemu-cortex-m7")
    lint("mps2")
    uart = "-- -serial unix:uart1,server=on,wait=off"
    with Guest("fw.img", uart) as guest:
        guest.says("cold start")
        check(mode() == "disarmed", "it does not start disarmed")
        line = Line()
        check(line.tick(300) is None, "it moves before it is armed")
        with ThreadPoolExecutor() as pool:
            taught = pool.submit(answer, "serial link ctl teach left")
            while not taught.done():
                line.tick(300)
        check((taught.result()["id"], taught.result()["label"]) == (1, 0), f"it learned {taught.result()}")
        tickwell("serial link ctl arm")
        commands = [line.tick(yaw) for yaw in [250, 250, 250, float("nan"), -1000]]
        check(commands == [0.125, 0.25, 0.25, 0.25, 0.125], f"the commands are {commands}")
        check("disarm" in tickwell(f"serial link feed --input '{RECORDING}'", 1), "a recording stops a robot")
        for command in ["reset", "reset --force", "rewind 1"]:
            check("disarm" in tickwell(f"serial link ctl {command}", 1), f"`{command}` makes a robot jump")
        check(line.tick(-1000) == 0, "a refused order changed the state")
        tickwell("serial link drill crash")
        check(line.receive() is None, "a panic leaves the last command")
        guest.resumes()
        check(mode() == "stopped", "it died while armed, and is not stopped")
        tickwell("serial link ctl clear")
        tickwell("serial link ctl stop")
        guest.console.clear()
    with Guest("fw.img", uart) as guest:
        guest.resumes()
        check("stopped" in tickwell("serial link ctl arm", 1), "a power cut cleared a stop")
        line = Line()
        for command in ["clear", "arm"]:
            check(line.tick(250) is None, "it moves before it is armed")
            tickwell(f"serial link ctl {command}")
        check(line.tick(250) == 0.125, "it does not start from rest")
        tickwell("serial link drill hang")
        # A restart alone sends two.
        check([line.receive() for _ in range(3)] == [None] * 3, "the guardian leaves the last command")
    return "frames in and out; a lesson; safe after a panic and in a hang; a stop outlasts a power cut"


def recording() -> str:
    build(manifest(STEER, ON_A_UART, 'arming = "automatic"'), "qemu-cortex-m7")
    with Guest("fw.img", "-- -serial unix:uart1,server=on,wait=off") as guest:
        guest.says("cold start")
        for command in ["disarm", "reset"]:
            tickwell(f"serial link ctl {command}")
        tickwell(f"serial link feed --input '{RECORDING}' --output board.csv --ticks 2")
        guest.resumes()
        mode = answer("serial link ctl status")["mode"]["mode"]
        check(mode == "stopped", f"it is {mode} after a recording, and will arm itself")
    return "an app that arms itself stays still after a recording"


def learning() -> str:
    """A recording in three parts, cut inside bursts of faults: on a workstation, on the board, and back."""
    numbers = random.Random(1)
    rows = [[numbers.gauss(0, 1) for _ in range(4)] + [row % 5 if row % 3 else -1] for row in range(90)]
    for row in [29, 30, 59, 60]:
        rows[row][0] = float("nan")
    for name, first, end in [("all", 0, 90), ("a", 0, 30), ("b", 30, 60), ("c", 60, 90)]:
        lines = [",".join(map(str, row)) for row in rows[first:end]]
        Path(f"{name}.csv").write_text("\n".join(["key_0,key_1,key_2,key_3,label", *lines, ""]))
    app = manifest(LEARNER)
    tickwell(f"run {app} --input all.csv --output all.out.csv")
    tickwell(f"run {app} --input a.csv --output a.out.csv --store first.store")
    build(app, "qemu-cortex-m4", "--restore-state first.store")
    with Guest("fw.img", "") as guest:
        check(guest.resumes() == 30, "the board does not start from the store")
        tickwell("serial link feed --input b.csv --output b.out.csv")
        tickwell("image show link --save-state second.store")
    tickwell(f"run {app} --input c.csv --output c.out.csv --store second.store")

    def outputs(name: str) -> list[list[str]]:
        return [line.split(",")[-2:] for line in Path(f"{name}.out.csv").read_text().splitlines()[1:]]

    check(
        outputs("all") == outputs("a") + outputs("b") + outputs("c"), "the run differs from an unbroken one"
    )
    check(len({known for known, _ in outputs("b")}) > 2, "nothing was recalled")
    return "`adapt` and `recall` have the same bits through two moves of their state"


def pico() -> str:
    built = build(manifest(ON_A_PICO, STEER), "pico-2", image="fw.uf2")
    lint("rp2350")
    blocks = list(struct.iter_unpack("<8I476sI", Path("fw.uf2").read_bytes()))
    for number, block in enumerate(blocks):
        head = (
            0x0A324655,
            0x9E5D5157,
            0x2000,
            0x10000000 + 256 * number,
            256,
            number,
            len(blocks),
            0xE48BFF59,
        )
        check(block[:8] == head and block[9] == 0x0AB16F30, f"block {number} is wrong")
    flash = b"".join(block[8][:256] for block in blocks)
    stack, reset = struct.unpack_from("<II", flash)
    check(stack == 0x20080000 and 0 < reset - 0x10000000 < built["flash_bytes"], "the vector table is wrong")
    check(struct.pack("<II", 0xFFFFDED3, 0x10210142) in flash[:4096], "the boot ROM would find no image")
    check("BOOTSEL" in tickwell("image boot fw.uf2", 1), "a UF2 file is not explained")
    return f"linked, with an IMU, a servo and a lamp: {built['flash_bytes']} bytes"


def refusals() -> str:
    memory = LEARNER.replace("capacity = 16", "capacity = 8192")
    cases = [
        (memory, "pico-2", "of RAM"),
        (LEARNER, "pico-2 --state-size 4KiB", "larger --state-size"),
        (LEARNER, "pico-2 --on-mismatch carry", "--restore-state"),
        (ON_A_PICO + STEER, "qemu-cortex-m4", "has no IMU"),
        (ON_A_PICO.replace("25", "8") + STEER, "pico-2", "GPIO 8 is taken by sensor `imu`"),
        (ON_A_PICO.replace("25", "23") + STEER, "pico-2", "no GPIO 23"),
        (ON_A_PICO.replace("i2c0", "/dev/i2c-1") + STEER, "pico-2", 'path = "i2c0"'),
        (ON_A_PICO + STEER.replace("= 50", "= 3000"), "pico-2", "too slow"),
        (STEER + ON_A_UART.replace('units = ["mrad/s"]', ""), "pico-2", "say in `units`"),
        (STEER + ON_A_UART.replace("frames", "text"), "pico-2", 'format = "frames"'),
        ('sensor.net = { kind = "udp", port = 9 }' + STEER, "pico-2", "has no `udp`"),
    ]
    for text, flags, words in cases:
        said = tickwell(f"image build {manifest(text)} -o fw.img --board {flags}", 1)
        check(words in said and not Path("fw.img").exists(), f"no `{words}` in: {said}")
    said = tickwell("image build demo -o fw.img --board pico-2 --state-size 4092KiB", 1)
    check("does not fit pico-2" in said and "4.1 kB of flash" in said, f"no sizes in: {said}")
    check(
        "--kernel" in tickwell("image build demo -o fw.img --board pico-2 --kernel k", 2), "a flag is ignored"
    )
    Path("rustc").write_text("#!/bin/sh\necho /no/such/target\n")
    Path("rustc").chmod(0o755)
    said = tickwell("image build demo -o fw.img --board pico-2", 1, {"RUSTC": "./rustc"})
    check("rustup target add thumbv7em-none-eabihf" in said, f"no remedy in: {said}")
    return f"{len(cases) + 3} refusals name their causes"


if __name__ == "__main__":
    run_checks(
        {
            function.__name__: function
            for function in [refusals, demo, faults, devices, recording, learning, pico]
        }
    )
