"""The head tracker as an ONNX graph: a gravity filter whose gains come from a GRU.

The filter low-passes the accelerometer in a frame that the gyroscope holds still. There, linear
acceleration averages out, since a head's velocity is bounded, and gravity remains. The GRU sees
only lengths of vectors, so the model cannot learn a preferred mounting. Every gain is a rate per
second, so one set of weights serves every sample rate.

Invariants, whatever the weights: all-zero state is a valid start, the orientation has unit length,
the bias is bounded, and a tick with dt = 0 changes no filter that has started.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from graph import Graph, Value
from quaternion import I_AXIS, K_AXIS, ONE, Array, conjugate, multiply

Weights = dict[str, Array]

STANDARD_GRAVITY = 9.80665
HIDDEN = 16
MAX_DT_S = 0.1
MAX_BIAS_RAD_S = 0.05
# Per second: how fast the short averages and the GRU's state follow their targets.
AVERAGE_RATE = 4.0
HIDDEN_RATE = 25.0
# Per second, for the four gains: residual, gravity, bias at rest, bias in motion.
MAX_RATES = np.array([30.0, 15.0, 4.0, 0.2])
UNTRAINED_RATES = np.array([1.0, 0.5, 0.01, 0.005])
# Each feature is scale * log(floor + length^2) + offset, which is of order 1 in ordinary motion.
FEATURES = np.array(
    [
        (1e-5, 0.25, 1.0),  # rate of turn
        (1e-5, 0.25, 1.0),  # gyroscope less its average
        (1e-6, 0.25, 1.5),  # average gyroscope less the bias
        (1e-5, 0.30, 1.8),  # accelerometer less its average
        (1e-6, 0.30, 2.0),  # average accelerometer less gravity
        (1e-6, 0.30, 2.4),  # residual
        (0.3, 2.0, -0.5),  # accelerometer
        (0.3, 4.0, -1.0),  # average accelerometer
    ]
)

# Bilinear maps as tables: entry [i, j] is the result for the i-th and the j-th basis vector.
_BASIS = np.eye(4)
_PURE = _BASIS[1:]
PRODUCT = multiply(_BASIS[None], _BASIS[:, None])  # (q, p) -> p q
CROSS = np.cross(np.eye(3)[:, None], np.eye(3)[None])
MIRROR = -multiply(multiply(K_AXIS, _BASIS[None]), _PURE[:, None])  # (u, q) -> -k q u
# (q, q) -> the matrix whose row n is conj(q) e_n q
UNDO_TURN = multiply(multiply(conjugate(_BASIS)[:, None, None], _PURE), _BASIS[None, :, None])[..., 1:]


@dataclass
class Filters:
    """The state's three-vectors, in sensor coordinates. Accelerations are in g."""

    gravity: Value
    residual: Value
    mean_accel: Value
    mean_gyro: Value
    bias: Value


def untrained_weights(rng: np.random.Generator) -> Weights:
    """Weights under which the model is close to a fixed-gain filter."""
    return {
        "gru.input": rng.normal(0, 0.4, (1, 3 * HIDDEN, len(FEATURES))),
        "gru.recurrent": rng.normal(0, 0.15, (1, 3 * HIDDEN, HIDDEN)),
        # Update gates spread from open to nearly shut give memories from 0.05 s to 2 s.
        "gru.bias": np.concatenate([np.linspace(-1, 4, HIDDEN), np.zeros(5 * HIDDEN)])[None],
        "gains.weight": rng.normal(0, 0.02, (HIDDEN, len(MAX_RATES))),
        "gains.bias": np.log(UNTRAINED_RATES / (MAX_RATES - UNTRAINED_RATES)),
    }


def build(weights: Weights) -> onnx.ModelProto:
    """The model, with each weight as an initializer of the same name."""
    g = Graph()
    learned = {name: g.constant(array, name) for name, array in weights.items()}
    accel, gyro, dt = g.input("accel", 3), g.input("gyro", 3), g.input("dt", 1)
    attitude, hidden = g.input("attitude_in", 4), g.input("hidden_in", 1, 1, HIDDEN)
    filters = Filters(*(g.input(f"{name}_in", 3) for name in Filters.__annotations__))

    g.section = "sample"
    accel, dt = accel * (1 / STANDARD_GRAVITY), dt.clip(0.0, MAX_DT_S)
    attitude, filters = predict(attitude, filters, accel, (gyro - filters.bias) * dt)
    hidden, rates = choose_rates(learned, hidden, features(filters, accel, gyro), dt)
    filters = correct(filters, accel, gyro, rates, dt)
    attitude = level(attitude, filters.gravity)

    g.output("orientation", attitude, 4)
    g.output("attitude_out", attitude, 4)
    g.output("hidden_out", hidden, 1, 1, HIDDEN)
    for name, value in vars(filters).items():
        g.output(f"{name}_out", value, 3)
    return g.model("head", "Orientation (wxyz, z up) from accel (m/s^2), gyro (rad/s) and dt (s).")


def predict(attitude: Value, old: Filters, accel: Value, angle: Value) -> tuple[Value, Filters]:
    """Turns the attitude by the rotation vector `angle`, and the world-fixed vectors against it."""
    g = attitude.graph
    g.section = "predict"
    # tan(x/2)/x to second order, which keeps a fast turn at 100 Hz exact to a few parts in a million.
    turn = unit(g.node("Concat", [1.0], angle * (angle.squared_norm() * (1 / 24) + 0.5), axis=0))
    undo = (turn @ linear_map(turn, UNDO_TURN.reshape(4, 4, 9))).reshape(3, 3)
    started = old.gravity.squared_norm() > 1e-12
    gravity = g.node("Where", started, old.gravity @ undo, accel)
    mean_accel = g.node("Where", started, old.mean_accel @ undo, accel)
    turned = Filters(gravity, old.residual @ undo, mean_accel, old.mean_gyro, old.bias)
    return attitude @ linear_map(turn, PRODUCT), turned


def features(f: Filters, accel: Value, gyro: Value) -> Value:
    g = accel.graph
    g.section = "features"
    turning = [gyro - f.bias, gyro - f.mean_gyro, f.mean_gyro - f.bias]
    moving = [accel - f.mean_accel, f.mean_accel - f.gravity, f.residual, accel, f.mean_accel]
    lengths = g.node("Concat", *turning, *moving, axis=0).reshape(len(FEATURES), 3).squared_norm()
    floor, scale, offset = FEATURES.T
    seen: Value = g.node("Log", lengths.reshape(1, 1, len(FEATURES)) + floor) * scale + offset
    return seen


def choose_rates(learned: dict[str, Value], hidden: Value, seen: Value, dt: Value) -> tuple[Value, Value]:
    """Returns the next hidden state and the four rates."""
    g = hidden.graph
    g.section = "gains"
    cell = [learned[f"gru.{name}"] for name in ("input", "recurrent", "bias")]
    target = g.node("GRU", seen, *cell, None, hidden, hidden_size=HIDDEN, linear_before_reset=1)
    # A GRU counts steps. Moving only part of the way to its result makes it count seconds.
    hidden = hidden + (target.reshape(1, 1, HIDDEN) - hidden) * gain(dt * HIDDEN_RATE)
    logits = hidden.reshape(HIDDEN) @ learned["gains.weight"] + learned["gains.bias"]
    return hidden, g.node("Sigmoid", logits) * MAX_RATES


def correct(f: Filters, accel: Value, gyro: Value, rates: Value, dt: Value) -> Filters:
    """One step of the second-order low-pass (residual, then gravity) and of the bias estimate."""
    g = accel.graph
    g.section = "correct"
    # Under 0.2 g, in free fall or from a dead sensor, the accelerometer says nothing about gravity.
    weight = g.node("Min", accel.squared_norm() * 25.0, 1.0)
    gains, average = gain(rates * (dt * weight)), gain(dt * AVERAGE_RATE)
    residual = f.residual + (accel - f.gravity - f.residual) * gains[0]
    # At rest the gyroscope reads its bias. In motion, a bias shows as a lasting pull on gravity.
    pull = residual @ linear_map(f.gravity, CROSS)
    bias = f.bias + (f.mean_gyro - f.bias) * gains[2] + pull * gains[3]
    return Filters(
        gravity=f.gravity + residual * gains[1],
        residual=residual,
        mean_accel=f.mean_accel + (accel - f.mean_accel) * average,
        mean_gyro=f.mean_gyro + (gyro - f.mean_gyro) * average,
        bias=bias.clip(-MAX_BIAS_RAD_S, MAX_BIAS_RAD_S),
    )


def level(attitude: Value, gravity: Value) -> Value:
    """The orientation nearest to `attitude` under which `gravity` points up.

    q takes the unit vector u to k exactly when q = -k q u. That map is a reflection, so adding q to
    its image projects q onto the solutions.
    """
    g = attitude.graph
    g.section = "level"
    up = unit(gravity)
    project = linear_map(up, MIRROR) + np.eye(4)
    nearest = attitude @ project
    # The projection vanishes for zero state, and for an attitude that is exactly upside down.
    fresh = g.node("Where", up[2] > -0.5, ONE, I_AXIS) @ project
    return unit(g.node("Where", nearest.squared_norm() > 1e-4, nearest, fresh))


def linear_map(first: Value, table: Array) -> Value:
    """The matrix that a bilinear map becomes once its first argument is fixed."""
    return (first @ table.reshape(len(table), -1)).reshape(*table.shape[1:])


def unit(vector: Value) -> Value:
    """Scales a vector to length 1. Zero stays zero."""
    return vector / vector.graph.node("Sqrt", vector.squared_norm() + 1e-20)


def gain(steps: Value) -> Value:
    """The gain of a low-pass over `steps` time constants, by backward Euler, which never overshoots."""
    return steps / (steps + 1.0)
