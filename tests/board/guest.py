"""The command, and a guest that it boots, as the checks drive them."""

import json
import os
import queue
import re
import shlex
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any, Self

TICKWELL = str(Path(os.environ["TICKWELL_BIN"]).resolve())
# Only a check that fails waits this long, in seconds.
PATIENCE = 180
PARTITIONS = ["boot", "choice", "app-a", "app-b", "state", "undo"]


def check(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def tickwell(line: str, status: int = 0, variables: dict[str, str] | None = None) -> str:
    """Runs the command, and gives its standard output or, if it is to fail, its standard error."""
    exports = (
        shlex.split(os.environ.get("TICKWELL_CROSS", "")) if re.search("aarch64|raspberry", line) else []
    )
    environment = os.environ | dict(word.split("=", 1) for word in exports if "=" in word) | (variables or {})
    done = subprocess.run(
        [TICKWELL, *shlex.split(line)], capture_output=True, text=True, env=environment, check=False
    )
    check(
        done.returncode == status,
        f"`tickwell {line}` ended with {done.returncode}:\n{done.stdout}{done.stderr}",
    )
    return done.stderr if status else done.stdout


def answer(line: str) -> Any:
    return json.loads(tickwell(f"{line} --json"))


def overwrite(image: str, partition: str, pattern: bytes) -> None:
    """Fills a partition, which the image's own table places."""
    with open(image, "r+b") as file:
        file.seek(1024 + 128 * PARTITIONS.index(partition) + 32)
        first, last = struct.unpack("<QQ", file.read(16))
        file.seek(512 * first)
        file.write(pattern * (512 * (last + 1 - first) // len(pattern)))


class Guest:
    """`tickwell image boot`, with its link at `link`. Leaving the block pulls the plug."""

    def __init__(self, image: str, flags: str = "--direct") -> None:
        command = [TICKWELL, "image", "boot", image, "--seconds", "1200", "--serial", "link", *flags.split()]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.lines: queue.Queue[str | None] = queue.Queue()
        self.console: list[str] = []
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def read(self) -> None:
        for line in self.process.stdout or []:
            self.console.append(line)
            self.lines.put(line)
        self.lines.put(None)

    def says(self, pattern: str) -> re.Match[str]:
        """Waits for the next line that matches."""
        deadline = time.monotonic() + PATIENCE
        try:
            while line := self.lines.get(timeout=max(0, deadline - time.monotonic())):
                if match := re.search(pattern, line):
                    return match
        except queue.Empty:
            pass
        raise AssertionError(f"the console never said `{pattern}`")

    def resumes(self) -> int:
        """The tick that the next run starts at, which must come from the store."""
        start = self.says(r"resumed at tick (\d+)|cold start")
        check(start[1] is not None, "the app started cold")
        return int(start[1])

    def checkpoint(self) -> int:
        return int(answer("serial link ctl checkpoint")["tick"])

    def boots(self) -> int:
        return sum("is isolated" in line for line in self.console)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self.reader.join()
        console = "".join(self.console)
        if failure or "panic" in console or os.environ.get("TICKWELL_CONSOLE"):
            print(console)
        check("panic" not in console, "something panicked, as the kernel does if PID 1 exits")


def run_checks(checks: Mapping[str, Callable[[], str]]) -> None:
    """Makes the checks that the command line names, or else all, each in an empty folder."""
    if not set(sys.argv[1:]) <= set(checks):
        sys.exit(f"choose from {', '.join(checks)}")
    failures = 0
    for name in sys.argv[1:] or checks:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ.update(XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder)
            try:
                outcome = checks[name]()
            except AssertionError as failure:
                outcome, failures = f"FAILED: {failure}", failures + 1
        print(f"{name} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    sys.exit(min(failures, 1))
