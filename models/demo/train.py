"""Trains the head tracker on simulated motion, and writes it as ONNX."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import interpret
import jax
import jax.numpy as jnp
import model
import numpy as np
import onnx
import simulate
from interpret import Tensor, Tensors
from simulate import Episode

BATCH = 32
# Gradients reach back over one window. The state is carried through all the windows of an episode.
WINDOW = 1500
WINDOWS = 5
LEARNING_RATE = 0.03
# Errors below these count as small.
TILT_SCALE_RAD = np.radians(0.4)
BIAS_SCALE_RAD_S = 1e-3


def window_loss(
    weights: Tensors, graph: onnx.GraphProto, state: Tensors, window: Episode
) -> tuple[Tensor, Tensors]:
    """The loss over one window of one episode, and the state after it."""

    def step(state: Tensors, row: Episode) -> tuple[Tensors, tuple[Tensor, Tensor]]:
        outputs = interpret.run(graph, weights | state | {"accel": row.accel, "gyro": row.gyro, "dt": row.dt})
        # The orientation's tilt is that of `gravity_out`, which is cheaper to differentiate.
        return {name: outputs[name.removesuffix("_in") + "_out"] for name in state}, (
            outputs["gravity_out"],
            outputs["bias_out"],
        )

    state, (gravity, bias) = jax.lax.scan(step, state, window)
    up = gravity / jnp.linalg.norm(gravity, axis=-1, keepdims=True)
    tilt = gentle_loss((up - window.up) / TILT_SCALE_RAD)
    # Bias about the vertical never shows as tilt, but it turns the heading.
    return tilt + 0.2 * gentle_loss((bias - window.bias) / BIAS_SCALE_RAD_S), state


def gentle_loss(error: Tensor) -> Tensor:
    """Grows slower than the error, so that the moments after an unseen move do not drown the rest."""
    return jnp.mean(jnp.cbrt(1 + jnp.sum(error * error, axis=-1)) - 1)


def batch_gradient(
    graph: onnx.GraphProto, weights: Tensors, state: Tensors, window: Episode
) -> tuple[Tensor, Tensors, Tensors]:
    """Returns the mean loss, its gradient and the next state of every episode."""

    def mean_loss(weights: Tensors) -> tuple[Tensor, Tensors]:
        losses, after = jax.vmap(partial(window_loss, weights, graph))(state, window)
        return jnp.mean(losses), after

    (loss, after), gradient = jax.value_and_grad(mean_loss, has_aux=True)(weights)
    return loss, gradient, after


class Adam:
    """Adam, with the gradient's length limited to 1."""

    def __init__(self, weights: model.Weights) -> None:
        self.weights = dict(weights)
        self._steps = 0
        self._mean = {name: np.zeros_like(array) for name, array in weights.items()}
        self._square = dict(self._mean)

    def step(self, gradient: model.Weights, rate: float) -> None:
        length = np.sqrt(sum(np.sum(np.square(part)) for part in gradient.values()))
        if not np.isfinite(length):
            raise SystemExit("error: the gradient is not finite; lower LEARNING_RATE")
        self._steps += 1
        for name, part in gradient.items():
            part = part / max(length, 1.0)
            self._mean[name] = 0.9 * self._mean[name] + 0.1 * part
            self._square[name] = 0.99 * self._square[name] + 0.01 * part * part
            mean = self._mean[name] / (1 - 0.9**self._steps)
            square = self._square[name] / (1 - 0.99**self._steps)
            self.weights[name] = self.weights[name] - rate * mean / (np.sqrt(square) + 1e-8)


def windows(rng: np.random.Generator) -> Iterator[tuple[Tensor, Episode]]:
    """Endless batches of windows, with a mask of the episodes that start in each.

    Starts are staggered, so that every batch holds both young and settled filters.
    """
    queues: list[list[Episode]] = [[] for _ in range(BATCH)]
    lengths = [1 + index % WINDOWS for index in range(BATCH)]
    while True:
        starts = np.array([not queue for queue in queues])
        for index in np.flatnonzero(starts):
            whole = simulate.episode(rng, WINDOW * lengths[index])
            pieces = (np.split(x, lengths[index]) for x in whole)
            queues[index] = [Episode(*parts) for parts in zip(*pieces, strict=True)]
            lengths[index] = WINDOWS
        columns = zip(*(queue.pop(0) for queue in queues), strict=True)
        yield starts, Episode(*(np.stack(column).astype(np.float32) for column in columns))


def train(seed: int, steps: int) -> model.Weights:
    rng = np.random.default_rng(seed)
    adam = Adam(model.untrained_weights(rng))
    graph = model.build(adam.weights).graph
    gradient_of = jax.jit(partial(batch_gradient, graph))
    state = {
        port.name: np.zeros([BATCH, *(dim.dim_value for dim in port.type.tensor_type.shape.dim)], np.float32)
        for port in graph.input
        if port.name.endswith("_in")
    }
    began, losses = time.process_time(), []
    for step, (starts, window) in zip(range(steps), windows(rng), strict=False):
        for array in state.values():
            array[starts] = 0
        loss, gradient, state = jax.tree.map(np.array, gradient_of(adam.weights, state, window))
        adam.step(gradient, LEARNING_RATE * min((step + 1) / 10, 1) * (1 + np.cos(np.pi * step / steps)) / 2)
        losses.append(loss)
        if (step + 1) % 25 == 0:
            print(
                f"step {step + 1}: loss {np.mean(losses[-25:]):.3f}, {time.process_time() - began:.0f} CPU s",
                flush=True,
            )
    return adam.weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .onnx file to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    if not args.output.parent.is_dir():
        parser.error(f"{args.output.parent} is not a folder")
    onnx.save(model.build(train(args.seed, args.steps)), args.output)


if __name__ == "__main__":
    main()
