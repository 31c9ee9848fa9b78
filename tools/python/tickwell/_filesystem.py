"""The memory filesystem and its assistant."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from ._command import FilePath, call, line


class Filesystem:
    """The documents beside a store, or in the volume `fs`, or of the run whose socket is `control`.

    Each method is the subcommand of its name, and takes that one's flags as keywords. Reports and the items
    of lists are what its `--json` prints.
    """

    def __init__(
        self, store: FilePath | None = None, *, fs: FilePath | None = None, control: FilePath | None = None
    ) -> None:
        place = {"store": store, "fs": fs, "control": control}
        self._place = {flag: os.path.abspath(path) for flag, path in place.items() if path is not None}

    def _line(self, subcommand: str, *operands: FilePath, **flags: object) -> list[FilePath]:
        return line(subcommand, *operands, **self._place, **flags)

    def _report(self, subcommand: str, *operands: FilePath, **flags: object) -> dict[str, Any]:
        return dict(json.loads(call(self._line(subcommand, *operands, json=True, **flags))))

    def _list(self, subcommand: str, *operands: FilePath, **flags: object) -> list[dict[str, Any]]:
        return list(self._report(subcommand, *operands, **flags)["results"])

    @contextlib.contextmanager
    def serve(self, **flags: object) -> Iterator[Filesystem]:
        """Keeps the index and the language model in memory until the block ends, for quicker calls."""
        # It ends with its standard input, so it cannot outlive this process.
        with subprocess.Popen(self._line("fs serve", beside_run=True, **flags), stdin=subprocess.PIPE):
            yield self

    def import_(self, source: FilePath, destination: str, **flags: object) -> dict[str, Any]:
        """Copies a folder or a file in."""
        return self._report("fs import", source, destination, **flags)

    def export(self, source: str, destination: FilePath, **flags: object) -> dict[str, Any]:
        """Copies a folder or a file out."""
        return self._report("fs export", source, destination, **flags)

    def ls(self, path: str = "/") -> list[dict[str, Any]]:
        """What a folder holds."""
        return self._list("fs ls", path)

    def find(self, path: str = "/", **flags: object) -> list[dict[str, Any]]:
        """All that lies under a folder, or what `name`, `iname` and `type` choose of it."""
        return self._list("fs find", path, **flags)

    def cat(self, path: str) -> bytes:
        """A file's bytes."""
        return call(self._line("fs cat", path))

    def grep(self, pattern: str, path: str = "/", **flags: object) -> list[str]:
        """The lines that `grep` prints, which are none if nothing matches."""
        printed = call(self._line("fs grep", pattern, path, **flags), empty_status=1)
        return printed.decode(errors="replace").split("\n")[:-1]

    def write(self, path: str, content: str | bytes, *, append: bool = False) -> None:
        """Writes a file, and waits until it is durable."""
        call(
            self._line("fs write", path, append=append),
            content.encode() if isinstance(content, str) else content,
        )

    def rm(self, path: str, *, recursive: bool = False) -> None:
        """Removes a file or a folder."""
        call(self._line("fs rm", path, recursive=recursive))

    def link(self, source: str, target: str, *, remove: bool = False) -> None:
        """Adds a link from one path to another."""
        call(self._line("fs link", source, target, remove=remove))

    def links(self, path: str) -> list[dict[str, Any]]:
        """What a path leads to."""
        return self._list("fs links", path)

    def backlinks(self, path: str) -> list[dict[str, Any]]:
        """What leads to a path."""
        return self._list("fs backlinks", path)

    def refs(self, symbol: str, path: str = "/") -> list[dict[str, Any]]:
        """A symbol's definitions, uses and mentions."""
        return self._list("fs refs", symbol, path)

    def context(self, path_or_query: str, **flags: object) -> dict[str, Any]:
        """The sections that a language model should read, within `budget`."""
        return self._report("fs context", path_or_query, **flags)

    def status(self) -> dict[str, Any]:
        """The sizes of the tree and its index."""
        return self._report("fs status")

    def prepare(self, model: FilePath | None = None, **flags: object) -> dict[str, Any]:
        """Has the assistant's model read the documents."""
        return self._report("assistant prepare", model=model, **flags)

    def ask(self, question: str, **flags: object) -> dict[str, Any]:
        """The assistant's `quote`, `answer` and `sources`. With `quote_only=True` it needs no model."""
        return self._report("ask", question, **flags)

    def forget(self, session: str) -> None:
        """Erases a conversation."""
        call(self._line("assistant forget", session=session))
