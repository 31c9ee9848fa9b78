"""Each app as one would write it by hand: NumPy around ONNX Runtime, with nothing read from app.toml."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


class Model:
    """A session that feeds its own state back. Calling it gives its first output, flattened."""

    def __init__(self, path: Path, state: dict[str, tuple[str, list[int]]]) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self.session = ort.InferenceSession(path, options)
        self.names = [self.session.get_outputs()[0].name, *(output for output, _ in state.values())]
        self.state = {name: np.zeros(shape, np.float32) for name, (_, shape) in state.items()}

    def __call__(self, **inputs: Array) -> Array:
        inputs = {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in inputs.items()}
        result, *state = self.session.run(self.names, inputs | self.state)
        self.state = dict(zip(self.state, state, strict=True))
        return np.asarray(result).ravel()


def frames(blocks: Array, size: int) -> list[Array]:
    """The latest `size` samples after each block, with silence before the first."""
    hop = blocks.shape[1]
    padded = np.concatenate([np.zeros(size - hop), blocks.ravel()])
    return [padded[tick * hop :][:size] for tick in range(len(blocks))]


def overlap_add(blocks: Array, process: Callable[[Array], Array]) -> Array:
    hop, total = blocks.shape[1], np.zeros(blocks.size + 512)
    for tick, frame in enumerate(frames(blocks, 512)):
        total[tick * hop :][:512] += process(frame)
    return total[: blocks.size].reshape(blocks.shape)


def riann(weights: Path, x: Arrays) -> Arrays:
    model = Model(weights / "riann.onnx", {"h0": ("hn", [2, 1, 1, 200])})
    samples = np.hstack([x["accel"], x["gyro"], x["dt"]])
    return {"orientation": np.array([model(input=sample[None, None]) for sample in samples])}


def silero_vad(weights: Path, x: Arrays) -> Arrays:
    model = Model(weights / "silero_vad.onnx", {"state": ("stateN", [2, 1, 128])})
    return {
        "speech": np.array(
            [model(input=heard[None], sr=np.array(16000)) for heard in frames(x["audio"], 576)]
        )
    }


def gtcrn(weights: Path, x: Arrays) -> Arrays:
    caches = {"conv_cache": [2, 1, 16, 16, 33], "tra_cache": [2, 3, 1, 1, 16], "inter_cache": [2, 1, 33, 16]}
    model = Model(weights / "gtcrn.onnx", {name: (f"{name}_out", shape) for name, shape in caches.items()})
    window = np.sqrt(np.hanning(513)[:-1])

    def process(frame: Array) -> Array:
        spectrum = np.fft.rfft(frame * window)
        parts = model(mix=np.stack([spectrum.real, spectrum.imag], -1).reshape(1, 257, 1, 2))
        return np.asarray(np.fft.irfft(parts[::2] + 1j * parts[1::2]) * window)

    return {"enhanced": overlap_add(x["audio"], process)}


def dtln(weights: Path, x: Arrays) -> Arrays:
    first = Model(weights / "model_1.onnx", {"input_3": ("tf_op_layer_stack_2", [1, 2, 128, 2])})
    second = Model(weights / "model_2.onnx", {"input_5": ("tf_op_layer_stack_5", [1, 2, 128, 2])})

    def process(frame: Array) -> Array:
        spectrum = np.fft.rfft(frame)
        mask = first(input_2=np.abs(spectrum)[None, None])
        return second(input_4=np.fft.irfft(spectrum * mask)[None, None])

    return {"enhanced": overlap_add(x["audio"], process)}


def b2w(weights: Path, x: Arrays) -> Arrays:
    state = {"h_in": ("h_out", [1, 1, 256]), "c_in": ("c_out", [1, 1, 256])}
    model = Model(weights / "policy_force_new.onnx", state)
    angles = (x["joint_pos_rel"].astype(np.float64) + 2 * np.pi) % (4 * np.pi) - 2 * np.pi
    base = [x[name] for name in ["base_lin_vel", "base_ang_vel", "projected_gravity", "velocity_commands"]]
    taken: list[Array] = [np.zeros(16)]
    for sensed in np.hstack([*base, angles, x["joint_vel_rel"]]):
        taken.append(model(obs=np.concatenate([sensed, taken[-1]])[None]))
    actions = np.array(taken[1:])
    return {
        "actions": actions,
        "leg_pos_target": 0.5 * actions[:, :12] + np.repeat([0, 0.4, -1.3], 4),
        "wheel_vel_target": 5 * actions[:, 12:],
    }


def g1(weights: Path, x: Arrays) -> Arrays:
    model = Model(weights / "policy.onnx", {})
    terms = [0.2 * x["base_ang_vel"], x["projected_gravity"], x["velocity_commands"]]
    terms += [x["joint_pos_rel"], 0.05 * x["joint_vel_rel"]]
    taken: list[Array] = [np.zeros(29)]
    for tick in range(len(terms[0])):
        recent = np.arange(tick - 4, tick + 1).clip(0)
        obs = np.concatenate([term[recent].ravel() for term in terms] + [taken[then] for then in recent])
        taken.append(model(obs=obs[None]))
    actions = np.array(taken[1:])
    listed = (weights / "deploy.yaml").read_text().split("default_joint_pos:")[1].split("]")[0]
    pose = [float(angle) for angle in listed.replace("[", "").split(",")]
    return {"actions": actions, "joint_pos_target": 0.25 * actions + pose}
