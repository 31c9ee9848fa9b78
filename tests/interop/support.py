"""A network namespace with no way out, a run to talk to, and what every kind of network device must do."""

import contextlib
import ctypes
import fcntl
import functools
import os
import queue
import re
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
# Only a test that fails waits this long, in seconds.
PATIENCE = int(os.environ.get("TICKWELL_PATIENCE", 60))
CLONE_NEWNET, SIOCSIFFLAGS, UP_WITH_MULTICAST = 0x40000000, 0x8914, 0x1049
RAMP = """
[tick]
rate_hz = 50
[stage.one]
kind = "constant"
shape = [1]
value = 1
[stage.y]
kind = "rate_limit"
from = "one"
per_tick = 0.0625
[output.y]
safe = -1
[actuator.motor]
timeout = "500ms"
"""


@functools.cache
def isolate() -> None:
    """Moves this thread, and all that it starts, to a network that has only its own loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET) != 0:
        raise PermissionError("a network namespace needs root; put `unshare -r` before the command")
    set_loopback(UP_WITH_MULTICAST)


def set_loopback(flags: int) -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", flags))


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp/127.0.0.1:{server.getsockname()[1]}"


def until(attempt: Callable[[], T | None], what: str) -> T:
    """The first result that is neither None nor False."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if (result := attempt()) is not None and result is not False:
            return result
        time.sleep(0.02)
    raise AssertionError(f"{what} never came")


def take(items: queue.Queue[T]) -> Iterator[T]:
    """Those that wait."""
    while not items.empty():
        yield items.get()


def copies(**inputs: str) -> str:
    """An app that gives each input NAME, with these keys, as its output NAME_out."""
    table = (
        '[input.{0}]\n{1}\n[stage.{0}_out]\nkind = "scale"\nfrom = "{0}"\nmultiply = 1\n[output.{0}_out]\n'
    )
    return "".join(table.format(name, keys) for name, keys in inputs.items())


def commands(**outputs: str) -> str:
    """An app whose outputs, with these keys after a `shape`, are the lines of its standard input."""
    table = (
        '[input.{0}_in]\n{1}\n[stage.{0}]\nkind = "scale"\nfrom = "{0}_in"\nmultiply = 1\n[output.{0}]\n{2}\n'
    )
    tables = (table.format(name, *keys.split("\n", 1)) for name, keys in outputs.items())
    return "".join(tables) + '[sensor.lines]\nkind = "stdin"\nstale_after = "100s"\n'


def state_of(process: int) -> tuple[str, str, int] | None:
    """Its name, its state and its parent, unless it has ended."""
    with contextlib.suppress(OSError):
        name, rest = Path(f"/proc/{process}/stat").read_text().split(" (", 1)[1].rsplit(") ", 1)
        state, parent = rest.split()[:2]
        return None if state == "Z" else (name, state, int(parent))
    return None


class Run:
    """`tickwell run`, with its outputs on standard output."""

    def __init__(self, folder: Path, arguments: list[str], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [BINARY, "run", *arguments, "--output", "-"],
            cwd=folder,
            env=os.environ | {"XDG_STATE_HOME": str(folder)} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.lines: list[str] = []
        self.remarks: list[str] = []
        for pipe, lines in ((self.process.stdout, self.lines), (self.process.stderr, self.remarks)):
            threading.Thread(target=self.read, args=(pipe, lines), daemon=True).start()

    @staticmethod
    def read(pipe: IO[str], lines: list[str]) -> None:
        with pipe:
            for line in pipe:
                lines.append(line)

    def until(self, attempt: Callable[[], T | None], what: str) -> T:
        def while_running() -> T | None:
            has_ended = self.process.poll() is not None and self.process.returncode > 0
            time.sleep(has_ended * 0.5)
            if (result := attempt()) in (None, False) and has_ended:
                raise AssertionError(f"the run ended before {what}")
            return result

        try:
            return until(while_running, what)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n{''.join(self.remarks + self.lines[-3:])}") from None

    def says(self, pattern: str, meanwhile: Callable[[], object] = lambda: None) -> None:
        self.until(lambda: (meanwhile(), re.search(pattern, "".join(self.remarks)))[1], f"`{pattern}`")

    def rows(self) -> list[list[float]]:
        """The outputs of each tick, after its time."""
        return [[float(cell) for cell in line.split(",")] for line in self.lines[1:]]

    def gives(self, send: Callable[[], object]) -> list[float]:
        """Sends again and again, and gives the outputs of the first tick that follows."""
        before = len(self.rows())
        return self.until(lambda: (send(), self.rows()[before:] or None)[1], "a tick")[0][1:]

    def feed(self, *values: float) -> None:
        print(*values, file=self.process.stdin)

    def children(self, name: str) -> list[int]:
        numbers = (int(entry) for entry in os.listdir("/proc") if entry.isdigit())
        own = (it for it in numbers if (state_of(it) or ())[::2] == (name, self.process.pid))
        # Ids wrap round, so the oldest is the first after the run's own.
        return sorted(own, key=lambda it: (it < self.process.pid, it))

    def stop(self) -> int:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        with contextlib.suppress(OSError):
            self.process.stdin.close() if self.process.stdin else None
        return self.process.wait(PATIENCE)


class Case(unittest.TestCase):
    def setUp(self) -> None:
        isolate()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, manifest: str, *flags: str, target: str = "app.toml", **environment: str) -> Run:
        if manifest:
            (self.folder / target).write_text(manifest)
        run = Run(self.folder, [target, *flags], environment)
        self.addCleanup(run.stop)
        return run

    def tickwell(self, *arguments: str, status: int = 0) -> str:
        done = subprocess.run(
            [BINARY, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def refuses(self, manifest: str, why: str) -> None:
        """The compiler must."""
        with self.subTest(why):
            (self.folder / "bad.toml").write_text(manifest)
            self.assertIn(why, self.tickwell("compile", "bad.toml", "-o", "bad.bundle", status=1))

    def assert_near(self, found: Any, wanted: Any) -> None:
        for one, other in zip(found, wanted, strict=True):
            self.assertAlmostEqual(one, other, delta=1e-6 * abs(other), msg=f"{found} is not {wanted}")

    def check_a_cut(
        self,
        run: Run,
        send: Callable[[float], object],
        heard: Callable[[], list[float]],
        safe: float | None = None,
    ) -> None:
        """What is sent in a cut must not come out after it, and `safe` must. The timeout is 300 ms."""
        values: list[float] = []

        def has_come(value: float | None) -> bool:
            values.extend(heard())
            return value is None or value in values

        def passes(value: float) -> None:
            run.until(lambda: (send(value), has_come(value))[1], f"the value {value}")

        passes(1)
        self.addCleanup(set_loopback, UP_WITH_MULTICAST)
        set_loopback(0)
        for _ in range(5):
            send(7)
            time.sleep(0.02)
        time.sleep(4)
        values[:] = [it for it in values + heard() if it != safe]
        set_loopback(UP_WITH_MULTICAST)
        run.until(lambda: has_come(safe), "the safe value")
        passes(2)
        self.assertNotIn(7, values)

    def check_the_summary(self, keys: str, heard: Callable[[], list[float]]) -> None:
        """An actuator with these keys is left safe, unless its network is cut at the end."""

        def is_left_safe(loopback: int) -> bool:
            heard()
            run = self.start(RAMP + keys)
            run.until(lambda: 1 in heard(), "the ramp's end")
            set_loopback(loopback)
            self.assertEqual(run.stop(), 0)
            run.says("left safe" if loopback else "safe value may not have reached(?s:.*)left safe")
            if loopback:
                until(lambda: heard()[-1:] == [-1], "the safe value")
            return "NOT left safe" not in "".join(run.remarks)

        self.addCleanup(set_loopback, UP_WITH_MULTICAST)
        # On a busy machine, an acknowledgement can come too late.
        self.assertTrue(any(is_left_safe(UP_WITH_MULTICAST) for _ in range(3)))
        self.assertFalse(is_left_safe(0))

    def check_safety(self, keys: str, heard: Callable[[], list[float]]) -> None:
        """Drives an actuator with these keys through each failure. `heard` gives the values that are new."""

        def more(values: list[float]) -> list[float]:
            values.extend(heard())
            return values

        def reaches(value: float) -> None:
            values: list[float] = []
            run.until(lambda: more(values)[-1:] == [value], f"the value {value}")

        def ramps(before: float) -> None:
            """The values come up from below zero, with no leap."""
            values = [before]
            run.until(lambda: more(values)[-1] == 1 and min(values) < 0, "a ramp")
            jumps = [pair for pair in zip(values, values[1:], strict=False) if pair[1] - pair[0] > 0.5]
            self.assertEqual(jumps, [], values)

        run = self.start(RAMP + keys)
        ramps(-1)
        [bridge] = run.children("bridge")
        threads = [int(it.name) for it in Path(f"/proc/{run.process.pid}/task").iterdir()]
        names = {Path(f"/proc/{it}/comm").read_text().strip(): it for it in threads}
        wanted = os.sched_getaffinity(names["actuator"])
        own = [int(it.name) for it in Path(f"/proc/{bridge}/task").iterdir()]
        until(
            lambda: all(os.sched_getaffinity(it) == wanted for it in own if state_of(it)), "the bridge's move"
        )

        run.process.send_signal(signal.SIGSTOP)
        reaches(-1)
        run.process.send_signal(signal.SIGCONT)
        ramps(-1)
        for ending, why in ((signal.SIGKILL, "is back"), (signal.SIGSTOP, "(?s)hung.*is back")):
            os.kill(run.children("bridge")[0], ending)
            run.says(why)
            ramps(1)
        self.assertEqual(run.stop(), 0)
        reaches(-1)

        for victims in ([], ["guardian"]):
            run = self.start(RAMP + keys)
            ramps(-1)
            [bridge] = run.children("bridge")
            for victim in [*(it for name in victims for it in run.children(name)), run.process.pid]:
                os.kill(victim, signal.SIGKILL)
            reaches(-1)
            until(lambda: state_of(bridge) is None, "the bridge's end")  # noqa: B023
            self.assertEqual(set(heard()) - {-1}, set())
