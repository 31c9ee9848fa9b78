"""From a target to an app, or to the outputs for a recording."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._command import FilePath, call, line
from ._native import App

# A message about a value repeats it.
LONGEST_ARGUMENT = 1000


def binding(
    const: Mapping[str, ArrayLike] | None, shape: Mapping[str, Sequence[int]] | None, folder: str
) -> dict[str, dict[str, str]]:
    """The values of `--const` and `--shape`. Long ones go through files in `folder`."""
    constants = {name: json.dumps(np.asarray(value).tolist()) for name, value in (const or {}).items()}
    for number, (name, text) in enumerate(constants.items()):
        if len(text) > LONGEST_ARGUMENT:
            file = Path(folder, f"{number}.json")
            file.write_text(text)
            constants[name] = f"@{file}"
    return {
        "const": constants,
        "shape": {name: "x".join(map(str, np.ravel(sizes))) for name, sizes in (shape or {}).items()},
    }


def load(
    target: FilePath,
    store: FilePath | None = None,
    state: Mapping[str, str] | None = None,
    const: Mapping[str, ArrayLike] | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    *,
    on_mismatch: Literal["refuse", "carry", "reset"] = "refuse",
    **flags: object,
) -> App:
    """Compiles a manifest, its folder, a bundle, an ONNX file or "demo", and opens it for stepping.

    The app resumes from `store` and saves to it. `state` has, for each state input, the output that feeds it.
    `const` pins inputs, and `shape` fixes their dimensions. Other keywords are flags of `tickwell compile`,
    such as `rate=50`, `weights="models"` or `precision="int8"`.
    """
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "app.bundle")
        call(line("compile", target, output=bundle, state=state, **binding(const, shape, folder), **flags))
        return App(bundle, None if store is None else os.path.abspath(store), on_mismatch)


def run(
    target: FilePath,
    input: FilePath | Sequence[FilePath],
    *,
    const: Mapping[str, ArrayLike] | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    **flags: object,
) -> dict[str, NDArray[Any]]:
    """Runs a target on a recording in any format, and gives arrays with a row for each tick.

    The keywords are those of `load`, and the flags of `tickwell run`.
    """
    with tempfile.TemporaryDirectory() as folder:
        output, bound = Path(folder, "outputs.npz"), binding(const, shape, folder)
        # With --json, the summary's warnings go to standard error, and so to the log.
        call(line("run", target, input=input, output=output, json=True, **bound, **flags))
        with np.load(output) as arrays:
            return dict(arrays)
