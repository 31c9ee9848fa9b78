"""The time from a sample to its command, taken from outside over loopback UDP, beside cyclictest's wake-ups.

This process sends numbered samples at 1 kHz to the demo's model, which gives each number back with its
result. A time runs from just before the sending until this process has read the first command with that
number or a later one. Meanwhile each core has a spinning process, and one more writes and flushes a file.

A stall of several periods counts once in cyclictest, which passes over the wake-ups that it has missed. So
a sample that is sent while the one before is unanswered counts only in the column `all p99`.

The apps, a bare echo and cyclictest take turns in short rounds, since real-time threads would otherwise
measure each other. This needs rt-tests and the right to SCHED_FIFO, and changes no kernel setting. It fails
if an app's p99 is over three times cyclictest's plus that of its step.
"""

import argparse
import contextlib
import gc
import json
import os
import select
import socket
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DEMO = Path(__file__).resolve().parents[2] / "models/apps/demo"
HOST = "127.0.0.1"
# A sensor's crystal is not the host's, so its samples drift through every phase of a timer.
PERIOD_NS = 999_000
# Until then the app may withhold commands, while it judges the sensor's units.
WARM_UP = 200
HISTOGRAM_US = 100_000
PRIORITY = 50

NUMBERED = """
[input.number]
shape = [1]
[stage.echo]
kind = "scale"
from = "number"
multiply = 1
[output.echo]
safe = -1
[sensor.imu]
kind = "udp"
port = {sensor}
format = "frames"
feeds = ["number", "accel", "gyro"]
units = ["-", "m/s^2", "rad/s"]
[actuator.motor]
kind = "udp"
port = {actuator}
format = "frames"
from = ["echo", "orientation"]
"""
JOYSTICK = """
[input.stick]
shape = [1]
[output.stick_seen]
from = "stick"
[sensor.joystick]
kind = "udp"
port = {joystick}
feeds = ["stick"]
rate_hz = 10
on_stale = "keep"
"""
SLOW_TASK = """
[task.slow]
rate_hz = 50
runs = ["past", "recent"]
safe = {{ recent = 0 }}
[stage.past]
kind = "history"
from = "gyro"
length = 100
[stage.recent]
kind = "scale"
from = "past"
multiply = 2
[output.recent]
"""
APPS = {"one sensor": NUMBERED, "two sensors": NUMBERED + JOYSTICK, "two tasks": NUMBERED + SLOW_TASK}

ECHO = """
import os, socket, sys
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(70))
link = socket.socket(type=socket.SOCK_DGRAM)
link.bind(("127.0.0.1", int(sys.argv[1])))
back = ("127.0.0.1", int(sys.argv[2]))
link.sendto(bytes(20), back)
while True:
    link.sendto(link.recv(99), back)
"""
SPIN = "import os, sys\nos.sched_setaffinity(0, [int(sys.argv[1])])\nwhile True: pass"
FLUSH = """
import os, tempfile
file, block = tempfile.TemporaryFile(dir="."), os.urandom(1 << 20)
while True:
    for index in range(32):
        os.pwrite(file.fileno(), block, index << 20)
        os.fdatasync(file.fileno())
"""


class Timed(NamedTuple):
    us: float
    is_queued: bool = False


@contextlib.contextmanager
def running(*command: object, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / "stderr").open("ab") as stderr:
        words = [str(word) for word in command]
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=stderr) as process:
            try:
                yield process
            finally:
                process.terminate()


def free_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def sample(number: int) -> bytes:
    body = struct.pack("<2sHQ7f", b"\xa5\x5a", 7, 0, number, 0, 0, 9.81, 0, 0, 0)
    return body + struct.pack("<I", zlib.crc32(body))


def exchange(link: socket.socket, ports: dict[str, int], count: int) -> list[Timed]:
    """The time of each sample, once the other end has sent its first safe value."""
    if not select.select([link], [], [], 30)[0]:
        sys.exit("the app did not start:\n" + Path("stderr").read_text())
    time.sleep(0.2)
    messages, sensor = [sample(number) for number in range(WARM_UP + count + 50)], (HOST, ports["sensor"])
    sent: list[int] = []
    answered: list[int] = []
    cpus = os.sched_getaffinity(0)
    # It stands for a device, which would not be on the tick's core.
    os.sched_setaffinity(0, cpus - {max(cpus)})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    due = time.monotonic_ns()
    for number, message in enumerate(messages):
        if number % 100 == 0:
            link.sendto(b"0\n", (HOST, ports["joystick"]))
        due = max(due + PERIOD_NS, time.monotonic_ns() + PERIOD_NS // 2)
        sent.append(time.monotonic_ns())
        link.sendto(message, sensor)
        while select.select([link], [], [], max(due - time.monotonic_ns(), 0) / 1e9)[0]:
            command, now = link.recv(99), time.monotonic_ns()
            answered += [now] * (int(struct.unpack_from("<f", command, 12)[0]) + 1 - len(answered))
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    os.sched_setaffinity(0, cpus)
    answered += [time.monotonic_ns()] * len(sent)
    timed = range(WARM_UP, WARM_UP + count)
    return [Timed((answered[n] - sent[n]) / 1000, answered[n - 1] > sent[n]) for n in timed]


def one_round(tickwell: Path, name: str, folder: Path, count: int) -> tuple[list[Timed], float]:
    """The times of an app or of the echo, and the p99 of its step."""
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind((HOST, 0))
        ports = {"sensor": free_port(), "joystick": free_port(), "actuator": link.getsockname()[1]}
        if name not in APPS:
            with running(sys.executable, "-c", ECHO, ports["sensor"], ports["actuator"], folder=folder):
                return exchange(link, ports, count), 0
        (folder / "app.toml").write_text((DEMO / "app.toml").read_text() + APPS[name].format(**ports))
        flags = ["--weights", DEMO, "--store", f"{name}.store", "--json"]
        with running(tickwell, "run", "app.toml", *flags, folder=folder) as run:
            times = exchange(link, ports, count)
            run.terminate()
            return times, json.loads(run.communicate()[0])["step_ns"]["p99"] / 1000


def cyclictest(folder: Path, count: int) -> list[Timed]:
    """The wake-ups on every core, which it rounds down to whole microseconds."""
    line = f"cyclictest --default-system -m -q -S -p80 -i1000 -d0 -l{count} -h{HISTOGRAM_US} --json=c.json"
    subprocess.run(line.split(), cwd=folder, capture_output=True, check=True)
    times: list[float] = []
    for thread in json.loads((folder / "c.json").read_text())["thread"].values():
        counted = [float(us) for us, amount in thread["histogram"].items() for _ in range(amount)]
        times += counted + [float(thread["max"])] * (thread["cycles"] - len(counted))
    return [Timed(us) for us in times]


def quantile(values: list[float], fraction: float) -> float:
    return sorted(values)[round((len(values) - 1) * fraction)]


def report(times: dict[str, list[Timed]], steps: dict[str, list[float]]) -> bool:
    """Prints the table, and says whether an app missed its goal."""
    wake_up = quantile([timed.us for timed in times["cyclictest"]], 0.99)
    width, missed = max(map(len, times)), False
    heads = ["count", "p50", "p90", "p99", "p99.9", "all p99", "goal"]
    print(f"{'µs':{width}}" + "".join(f"{head:>9}" for head in heads))
    for row, every in times.items():
        values = [timed.us for timed in every if not timed.is_queued]
        cells = [len(values), *(quantile(values, fraction) for fraction in (0.5, 0.9, 0.99, 0.999))]
        cells.append(quantile([timed.us for timed in every], 0.99))
        if row in steps:
            cells.append(3 * wake_up + quantile(steps[row], 0.5))
            missed |= quantile(values, 0.99) > cells[-1]
        print(f"{row:{width}}" + "".join(f"{cell:9.0f}" for cell in cells))
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tickwell", type=Path, nargs="+", help="several are compared")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--samples", type=int, default=1000, help="in each round")
    parser.add_argument("--idle", action="store_true", help="add no load")
    args = parser.parse_args()
    builds = {build.resolve(): f"{build}: " * (len(args.tickwell) > 1) for build in args.tickwell}
    times: dict[str, list[Timed]] = defaultdict(list)
    steps: dict[str, list[float]] = defaultdict(list)
    gc.disable()
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with tempfile.TemporaryDirectory(dir=".") as name, contextlib.ExitStack() as stack:
        folder = Path(name).resolve()
        stack.enter_context(contextlib.chdir(folder))
        for load in [] if args.idle else [(FLUSH,), *((SPIN, cpu) for cpu in os.sched_getaffinity(0))]:
            stack.enter_context(running(sys.executable, "-c", *load, folder=folder))
        for _ in range(args.rounds):
            times["cyclictest"] += cyclictest(folder, args.samples)
            times["bare echo"] += one_round(Path(), "echo", folder, args.samples)[0]
            for build, prefix in builds.items():
                for app in APPS:
                    own, step = one_round(build, app, folder, args.samples)
                    times[prefix + app] += own
                    steps[prefix + app].append(step)
    sys.exit(report(times, steps))


if __name__ == "__main__":
    main()
