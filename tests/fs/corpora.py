"""What the filesystem's checks share: the corpora, the command, and a session on a server's socket."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KERNEL_DOCS = Path("/usr/share/doc/linux-doc-6.1/html/_sources")


@dataclass
class Setup:
    tickwell: str
    work: Path
    options: argparse.Namespace

    def fs(self, store: Path, *words: str | Path) -> list[str]:
        return [self.tickwell, "fs", "--store", str(store), *map(str, words)]

    def corpus(self, name: str) -> Path:
        """A folder with the kernel's documentation, or with the sources of tract."""
        folder = self.work / name
        if not folder.exists():
            if name == "docs":
                if not self.options.docs.is_dir():
                    sys.exit(f"No {self.options.docs}: install linux-doc-6.1, or give --docs.")
                shutil.copytree(self.options.docs, folder)
            else:
                registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
                crates = sorted(registry.glob("*/tract-*"))
                if not crates:
                    sys.exit(f"No tract in {registry}: build tickwell first.")
                for crate in crates:
                    shutil.copytree(crate, folder / crate.name, dirs_exist_ok=True)
        return folder

    def imported(self, name: str, places: list[str]) -> Path:
        """A store with a copy of a corpus at each place."""
        store = self.work / f"{name}-{len(places)}-{zlib.crc32(places[0].encode()):x}.store"
        if not Path(f"{store}.fs").exists():
            for place in places:
                run(self.fs(store, "import", self.corpus(name), place))
        return store


@contextmanager
def setup(parser: argparse.ArgumentParser) -> Iterator[Setup]:
    parser.add_argument("tickwell", type=Path, help="the command")
    parser.add_argument("--docs", type=Path, default=KERNEL_DOCS, help="linux-doc-6.1's html/_sources")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--work", type=Path, help="a folder that keeps the corpora and stores for the next run"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        yield Setup(str(options.tickwell.resolve()), (options.work or Path(work)).resolve(), options)


def run(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def texts(folder: Path) -> dict[str, str]:
    """The text files of a folder, by their paths in it."""
    files = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
    decoded = {name: path.read_bytes().decode(errors="replace") for name, path in files.items()}
    return {name: text for name, text in decoded.items() if text and "\0" not in text}


class Session:
    """A connection, as docs/formats/volume.md describes it."""

    def __init__(self, address: str, **session: Any) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(address)
        self.reader = self.socket.makefile("rb")
        self.exchange({"version": 1, "session": session})

    def exchange(self, message: dict[str, Any], payload: bytes = b"") -> bytes:
        self.socket.sendall(json.dumps(message).encode() + b"\n" + payload)
        answer = json.loads(self.reader.readline())
        if answer["error"]:
            raise RuntimeError(answer["error"]["message"])
        return self.reader.read(answer["bytes"])

    def ask(self, request: Any, payload: bytes = b"", as_json: bool = False) -> bytes:
        return self.exchange({"request": request, "bytes": len(payload), "json": as_json}, payload)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


@contextmanager
def server(command: list[str]) -> Iterator[tuple[int, str]]:
    """Runs `tickwell fs … serve`, and gives its process and its socket."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline() if process.stderr else ""
            if not line.startswith("serving on "):
                sys.exit(line)
            yield process.pid, line.split()[2]
        finally:
            process.terminate()
