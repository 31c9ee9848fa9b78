"""Runs the command for the scripts beside this one.

TICKWELL_BIN names the binary (target/release/tickwell). TICKWELL_SHARED (../shared) holds the corpus.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
CORPUS = Path(os.environ.get("TICKWELL_SHARED", ROOT.parent / "shared")).resolve() / "corpus"


def tickwell(folder: Path, *words: object) -> Any:
    """What the command prints with --json."""
    done = subprocess.run([BINARY, *map(str, words), "--json"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def run(folder: Path, app: object, inputs: dict[str, Array], *flags: object) -> tuple[dict[str, Array], Any]:
    """The outputs and the summary of a run in which no tick is rejected, and none allocates."""
    arrays: dict[str, Any] = {name: np.asarray(array, np.float32) for name, array in inputs.items()}
    np.savez(folder / "in.npz", **arrays)
    summary = tickwell(folder, "run", app, "--input", "in.npz", "--output", "out.npz", *flags)
    if summary["rejected_ticks"] or summary["allocations"]:
        raise RuntimeError(f"a tick was rejected or allocated: {summary}")
    with np.load(folder / "out.npz") as outputs:
        return dict(outputs), summary


def recall_app(length: int, capacity: int, precision: str = "f32", metric: str = "cosine") -> str:
    """A manifest whose memory is taught on each tick with a label of 0 or more."""
    return f"""
        input = {{ key.shape = [{length}], label.shape = [1] }}
        output = {{ memory = {{}}, id.from = "memory.ids" }}

        [stage.memory]
        kind = "recall"
        from = "key"
        label = "label"
        capacity = {capacity}
        precision = "{precision}"
        metric = "{metric}"
    """
