"""Small apps, and the command's answers, for the tests of the Python module."""

import logging
import subprocess
import tempfile
import unittest
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import tickwell._command
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
COMMAND = tickwell._command.executable()
Arrays = Mapping[str, NDArray[Any]]

# A running sum of x, times a gain.
SUM = """(float[1, 3] x, float[1, 3] h0, float gain) => (float[1, 3] y, float[1, 3] hn) {
    hn = Add(h0, x)
    y = Mul(hn, gain)
}"""
# Gives the dt that it got.
CLOCK = """
[input.dt]
quantity = "dt"
unit = "ms"
[stage.same]
kind = "scale"
from = "dt"
multiply = 1
[output.same]
"""
# The planner has an input of its own.
TASKS = """
[tick]
rate_hz = 500
[task.planner]
rate_hz = 50
budget = "4ms"
inputs = ["goal"]
runs = ["target"]
safe = { target = 0 }
[input.goal]
shape = [1]
[input.bias]
shape = [1]
[stage.target]
kind = "rate_limit"
from = "goal"
per_tick = 1
[stage.both]
kind = "join"
from = ["target", "bias"]
[stage.command]
kind = "rate_limit"
from = "both"
per_tick = 0.25
[output.command]
"""

logging.getLogger("tickwell").addHandler(logging.NullHandler())


def imu(ticks: int) -> dict[str, NDArray[Any]]:
    """Seeded samples for the demo."""
    random = np.random.default_rng(1)
    return {
        "accel": random.normal([0, 0, 9.8], 0.3, (ticks, 3)).astype("f"),
        "gyro": random.normal(0, 0.2, (ticks, 3)).astype("f"),
        "dt": random.uniform(0.0009, 0.0011, (ticks, 1)).astype("f"),
    }


def stepped(app: tickwell.App, rows: Arrays) -> Arrays:
    """What `step` gives for each row."""
    ticks = [app.step(dict(zip(rows, row, strict=True))) for row in zip(*rows.values(), strict=True)]
    return {name: np.array([tick[name] for tick in ticks]) for name in app.outputs}


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def model(self, graph: str) -> Path:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {graph}')
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def manifest(self, text: str) -> Path:
        (self.folder / "app.toml").write_text('name = "test"\n' + text)
        return self.folder / "app.toml"

    def summer(self, **keywords: Any) -> tickwell.App:
        app = tickwell.load(self.model(SUM), state={"h0": "hn"}, const={"gain": 2}, **keywords)
        return self.enterContext(app)

    def command(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True)

    def by_command(self, target: str | Path, rows: Arrays, *flags: str | Path) -> Arrays:
        recording, output = self.folder / "in.npz", self.folder / "out.npz"
        np.savez(recording, allow_pickle=False, **rows)
        done = self.command("run", target, "--input", recording, "--output", output, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        with np.load(output) as arrays:
            return dict(arrays)

    def assert_same_bits(self, got: Arrays, wanted: Arrays) -> None:
        self.assertTrue(got)
        for name, array in got.items():
            self.assertEqual((array.dtype, array.shape), (wanted[name].dtype, wanted[name].shape), name)
            self.assertTrue(array.tobytes() == wanted[name].tobytes(), f"{name}: {array} != {wanted[name]}")
