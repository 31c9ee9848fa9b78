"""Calls to the `tickwell` command that was installed with this module.

It has the compiler, the readers of recordings, the filesystem and the assistant. So they have its flags and
its messages, and a process that ticks carries none of them.
"""

from __future__ import annotations

import functools
import logging
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Union

from ._errors import Error

FilePath = Union[str, "os.PathLike[str]"]

LOG = logging.getLogger("tickwell")


@functools.cache
def executable() -> Path:
    """The command of this installation, whatever PATH has."""
    # This is where `pip install --target` puts it, which the package's record does not say.
    beside = Path(__file__).parents[1] / "bin/tickwell"
    if beside.is_file():
        return beside
    from importlib.metadata import files  # It takes longer to import than a small app takes to load.

    return next(Path(file.locate()) for file in files("tickwell") or [] if file.name == "tickwell")


def spelled(flags: Mapping[str, object]) -> Iterator[str]:
    """`max_tokens=9` is `--max-tokens=9`, True a bare flag, and a list or a dict a repeated one."""
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            yield from (f"{flag}={key}={item}" for key, item in value.items())
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            for item in value if isinstance(value, (list, tuple)) else [value]:
                yield f"{flag}={os.fspath(item) if isinstance(item, os.PathLike) else item}"


def line(subcommand: str, *operands: FilePath, **flags: object) -> list[FilePath]:
    """A command line in which no operand can be taken for a flag."""
    return [executable(), *subcommand.split(), *spelled(flags), "--", *operands]


def call(command: list[FilePath], stdin: bytes = b"", empty_status: int = 0) -> bytes:
    """Gives what it printed, logs its notes and raises its error. `empty_status` alone is no error."""
    try:
        done = subprocess.run(command, input=stdin, capture_output=True)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None
    notes, *errors = re.split(r"^error: ", done.stderr.decode(errors="replace"), flags=re.MULTILINE)
    if errors:
        message = "".join(errors)
    elif done.returncode not in (0, empty_status):
        message, notes = notes or f"{command[0]} ended with status {done.returncode}", ""
    else:
        message = ""
    for note in notes.splitlines():
        LOG.warning("%s", note)
    if message:
        raise Error(message.rstrip())
    return done.stdout
