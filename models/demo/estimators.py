"""The ways to get from IMU samples to orientations: the model on two runtimes, and a plain filter."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import quaternion
from quaternion import Array

SHIPPED_MODEL = Path(__file__).resolve().parent.parent / "apps" / "demo" / "head.onnx"


class Tracker:
    """The model on ONNX Runtime. Its state starts at zero, and lasts from one `run` to the next."""

    def __init__(self, model: Path = SHIPPED_MODEL) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            self._session = ort.InferenceSession(model.read_bytes(), options)
        except Exception as error:  # ONNX Runtime's errors have no narrower class in common.
            raise ValueError(f"cannot load {model}: {error}") from error
        ports = [port for port in self._session.get_inputs() if port.name.endswith("_in")]
        self.state = {port.name: np.zeros(port.shape, np.float32) for port in ports}

    def run(self, accel: Array, gyro: Array, dt: Array) -> Array:
        """One orientation for each row."""
        names = ["orientation", *(name.removesuffix("_in") + "_out" for name in self.state)]
        orientations = np.empty((len(dt), 4))
        for index, row in enumerate(zip(*(x.astype(np.float32) for x in (accel, gyro, dt)), strict=True)):
            feeds = self.state | dict(zip(("accel", "gyro", "dt"), row, strict=True))
            orientations[index], *state = self._session.run(names, feeds)
            self.state = dict(zip(self.state, state, strict=True))
        return orientations


def run_tickwell(binary: str, inputs: dict[str, Array]) -> Array:
    """The orientations from the model that is built into a tickwell binary."""
    with tempfile.TemporaryDirectory() as folder:
        source, sink = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(source, allow_pickle=False, **inputs)
        command = [binary, "run", "demo", "--input", str(source), "--output", str(sink), "--pace", "max"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        if done.returncode:
            raise subprocess.SubprocessError(f"{binary} exited with {done.returncode}:\n{done.stderr}")
        with np.load(sink) as outputs:
            return np.asarray(outputs["orientation"], np.float64)


def complementary_up(accel: Array, gyro: Array, dt: Array, time_constant_s: float = 3.0) -> Array:
    """The up vector from a fixed-gain complementary filter.

    The gyroscope turns the estimate, and the accelerometer pulls on it. Neither is scaled to unit
    length, which would keep linear acceleration from averaging out.
    """
    turns = quaternion.rotate(quaternion.from_rotation_vector(-gyro * dt)[:, None], np.eye(3))
    gains = dt / (time_constant_s + dt)
    ups, up = np.empty_like(accel), accel[0]
    for index, turn in enumerate(turns):
        up = up @ turn
        ups[index] = up = up + gains[index] * (accel[index] - up)
    return ups
