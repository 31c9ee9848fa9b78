"""Routers and boards, as processes in a folder of their own. TICKWELL_BIN names the command."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
TICKWELL = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
# Only a check that fails waits this long, in seconds.
PATIENCE = 300
# A loaded machine misses deadlines.
LENIENT = "--trial 300ms --allow-misses 100%"
# Enough of a static program for `image service`. The real ones take its place.
STAND_IN = b"\x7fELF\x02\x01" + bytes(12) + b"\x3e" + bytes(64)

T = TypeVar("T")


def check(holds: object, complaint: object) -> None:
    if not holds:
        raise AssertionError(complaint)


def eventually(what: str, look: Callable[[], T | None], pause: float = 0.3) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        check(time.monotonic() < deadline, f"it never happened that {what}")
        time.sleep(pause)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Process:
    """A program whose output goes to a file."""

    def __init__(self, rig: "Rig", words: list[str]) -> None:
        with tempfile.NamedTemporaryFile(dir=rig.folder, suffix=".out", delete=False) as log:
            self.log, self.read = Path(log.name), 0
            self.process = subprocess.Popen(
                words, cwd=rig.folder, env=rig.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        rig.processes.append(self)
        rig.callback(self.stop)

    def text(self) -> str:
        return self.log.read_text(errors="replace")

    def says(self, pattern: str) -> re.Match[str]:
        """Waits for the next line that matches."""

        def look() -> re.Match[str] | None:
            has_ended = self.process.poll() is not None
            match = re.compile(pattern).search(self.text(), self.read)
            check(match or not has_ended, f"it ended, and never said `{pattern}`:\n{self.text()}")
            return match

        match = eventually(f"{self.process.args!r} said `{pattern}`", look, 0.1)
        self.read = match.end()
        return match

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        check("panicked" not in self.text(), self.text())


class Rig(ExitStack[Any]):
    """A folder with a key of its own. Leaving the block ends all that was started in it."""

    def __init__(self, router: str) -> None:
        super().__init__()
        self.router = router
        self.processes: list[Process] = []
        self.folder = Path(tempfile.mkdtemp())
        self.push(self.clear_up)
        self.environment = os.environ | {
            "XDG_CONFIG_HOME": str(self.folder),
            "XDG_STATE_HOME": str(self.folder),
        }
        self.environment.pop("RUNTIME_DIRECTORY", None)
        (self.folder / "stand-in").write_bytes(STAND_IN)
        (self.folder / "tickwell").mkdir()
        self.run("image keygen tickwell/update.key")

    def __exit__(self, *failure: Any) -> None:
        # All at once, since each takes a tick or more to end.
        for started in self.processes:
            started.process.terminate()
        super().__exit__(*failure)

    def clear_up(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure and issubclass(failure, Exception):
            print(f"the logs are kept in {self.folder}", file=sys.stderr)
        else:
            shutil.rmtree(self.folder)

    def run(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        words = [str(TICKWELL), *shlex.split(line)]
        done = subprocess.run(
            words, cwd=self.folder, env=self.environment, capture_output=True, text=True, check=False
        )
        check(
            done.returncode == status, f"`{line}` ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done

    def start(self, line: str) -> Process:
        return Process(self, [str(TICKWELL), *shlex.split(line)])

    def start_router(self, flags: str = "") -> Process:
        router = self.start(f"fleet router --listen {self.router} {flags}")
        router.says("routing on")
        return router

    def fleet(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        return self.run(f"fleet --connect {self.router} {line}", status)

    def devices(self, line: str = "list", status: int = 0) -> dict[str, Any]:
        """What a subcommand says of each board, by its name."""
        return {it["name"]: it for it in json.loads(self.fleet(f"{line} --json", status).stdout)["devices"]}

    def gather(self, names: set[str], flags: str = "") -> dict[str, Any]:
        """Waits until just these boards answer, each with its app running."""

        amiss: dict[str, str] = {}

        def look() -> dict[str, Any] | None:
            boards = self.devices(f"status {flags}")
            amiss.clear()
            amiss.update({name: "absent" for name in names - set(boards)})
            amiss.update(
                {name: it["trouble"] for name, it in boards.items() if name not in names or not it["ticks"]}
            )
            return None if amiss else boards

        try:
            return eventually(f"{len(names)} boards answered", look, 1)
        except AssertionError as failure:
            raise AssertionError(f"{failure}: {amiss}") from None

    def sign(self, name: str, flags: str = LENIENT, changes: dict[str, str] | None = None) -> str:
        """Writes NAME.update, of a slow demo with these changes to its manifest, and gives its id."""
        demo = ROOT / "models/apps/demo"
        manifest = (demo / "app.toml").read_text().replace('"head.onnx"', json.dumps(str(demo / "head.onnx")))
        for old, new in ({"rate_hz = 1000": "rate_hz = 10"} | (changes or {})).items():
            check(old in manifest, f"the demo's manifest has no `{old}`")
            manifest = manifest.replace(old, new)
        return self.sign_manifest(name, manifest, flags)

    def sign_manifest(self, name: str, manifest: str, flags: str) -> str:
        (self.folder / f"{name}.toml").write_text(manifest)
        return self.run(f"image sign {name}.toml {flags} -o {name}.update").stdout.split(", signed")[0][-12:]

    def install(self, name: str, update: str, router: str = "", flags: str = "") -> None:
        """Writes the folder of a board that is a service."""
        self.run(
            f"image service {update} --arch x86_64 --firmware stand-in --net stand-in "
            f"--fleet {router or self.router} --name {name} -o {name} {flags}"
        )
        for program in ["tickwell-net", "tickwell-firmware-knowledge"]:
            (self.folder / name / program).unlink(missing_ok=True)
            (self.folder / name / program).symlink_to(TICKWELL.with_name(program))

    def boot(self, name: str, firmware: str = "tickwell-firmware") -> Process:
        """Starts such a board."""
        return Process(self, [str(TICKWELL.with_name(firmware)), name])

    def own_status(self, name: str) -> Any:
        """That of such a board's app, without the network."""
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.folder / name / "run/control.sock"))
            control.sendall(b'{"command": "status"}\n')
            return json.loads(control.makefile().readline())
