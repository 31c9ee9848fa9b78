"""The head tracker as an ONNX graph: a gravity filter whose gains come from a GRU.

The filter low-passes the accelerometer in a frame that the gyroscope holds still, as VQF does (Laidig
and Seel, 2023). There, linear acceleration averages out, since a head's velocity is bounded, and
gravity remains. The GRU sees only lengths of vectors, so the model cannot learn a preferred mounting.
Every gain is a rate per second, so one set of weights serves every sample rate.

Invariants, whatever the weights: all-zero state is a valid start, the orientation has unit length,
the bias is bounded, and a tick with dt = 0 changes no filter that has started. Once past its start,
the filter is quick only while the sensor is still, so no motion can talk the GRU into following the
accelerometer.
"""

from dataclasses import dataclass, replace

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

# The sensor is still while it turns slower than this, and its acceleration stays this near its average.
STILL_RAD_S = 0.12
STILL_G = 0.06
# Stillness and weightlessness are counted up to this.
MAX_COUNT_S = 3.0
# After so many seconds of stillness, the gains for rest begin to apply, and then apply in full.
REST_S = (0.25, 0.45)
# A runner is weightless for part of each step, which must count in the average. For longer than a
# jump, it is free fall or a dead sensor, and the accelerometer says nothing about gravity.
WEIGHTLESS_G = 0.2
JUMP_S = 0.6
# No wearer gains 10 m/s within the filter's memory, so such a residual means that the tilt is wrong.
LOST_G_S = 1.0
# Per second: `haste` at the first sample, and how fast it, `jolt` and `calibration` fade.
FIRST_HASTE = 50.0
HASTE_FADING = 0.1
JOLT_FADING = 1.0
CALIBRATION_FADING = 0.005

# The least, the untrained and the greatest value of each gain.
GAINS = {
    "cutoff": (0.08, 0.4, 1.0),  # rad/s, in motion
    "damping": (0.4, 0.7, 1.5),
    "rest_cutoff": (0.0, 2.0, 20.0),  # rad/s
    "haste_share": (0.0, 0.7, 1.5),
    "rest_bias": (0.0, 0.3, 8.0),  # per second
    "motion_bias": (0.0, 0.02, 0.3),  # per second
}
LEAST_GAINS, UNTRAINED_GAINS, MOST_GAINS = np.array(list(GAINS.values())).T
# Each feature is scale * log(floor + length^2) + offset, which is of order 1 in ordinary motion.
FEATURES = np.array(
    [
        (1e-5, 0.25, 1.0),  # rate of turn
        (1e-5, 0.25, 1.0),  # gyroscope less its average
        (1e-6, 0.25, 1.5),  # average gyroscope less the bias
        (1e-5, 0.50, 3.8),  # accelerometer less its average
        (1e-6, 0.30, 1.8),  # average accelerometer less gravity
        (1e-6, 0.30, 2.4),  # residual
        (1e-6, 0.30, 2.6),  # its horizontal part
        (1e-4, 0.40, 2.0),  # how far the average accelerometer's squared length is from 1
        (1e-5, 0.40, 2.6),  # and from that of gravity
        (1e-2, 0.40, 0.8),  # stillness
        (1e-2, 0.40, 0.5),  # jolt
        (1e-3, 0.30, 1.0),  # haste
        (1e-1, 1.00, 1.0),  # calibration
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


@dataclass(frozen=True)
class Filters:
    """The state, apart from the attitude and the GRU's. Vectors are in sensor coordinates."""

    # The low-pass of the accelerometer, in g, and the leaky integral of what that leaves over, in g s.
    gravity: Value
    residual: Value
    # The same two for the sensor's own axes, a row each: where a bias on each has lately pointed.
    axes: Value
    axes_residual: Value
    mean_accel: Value
    mean_gyro: Value
    bias: Value
    # Seconds for which the sensor has been still, and weightless.
    stillness: Value
    weightlessness: Value
    # The largest recent step between two samples of the accelerometer, in units of STILL_G. A sensor
    # that was moved between a stop and a resume shows one, and smooth motion does not.
    jolt: Value
    # About 1 / the seconds since the start, fading to 0.
    haste: Value
    # From 0 to 1: how much of the bias was lately measured at rest.
    calibration: Value


SHAPES = dict.fromkeys(Filters.__annotations__, (3,)) | {
    **dict.fromkeys(["axes", "axes_residual"], (3, 3)),
    **dict.fromkeys(["stillness", "weightlessness", "jolt", "haste", "calibration"], (1,)),
}


def untrained_weights(rng: np.random.Generator) -> Weights:
    """Weights under which the model is close to a fixed-gain filter."""
    return {
        "gru.input": rng.normal(0, 0.35, (1, 3 * HIDDEN, len(FEATURES))),
        "gru.recurrent": rng.normal(0, 0.15, (1, 3 * HIDDEN, HIDDEN)),
        # Update gates spread from open to nearly shut give memories from 0.05 s to 2 s.
        "gru.bias": np.concatenate([np.linspace(-1, 4, HIDDEN), np.zeros(5 * HIDDEN)])[None],
        "gains.weight": rng.normal(0, 0.02, (HIDDEN, len(GAINS))),
        "gains.bias": np.log((UNTRAINED_GAINS - LEAST_GAINS) / (MOST_GAINS - UNTRAINED_GAINS)),
    }


def build(weights: Weights) -> onnx.ModelProto:
    """The model, with each weight as an initializer of the same name."""
    g = Graph()
    learned = {name: g.constant(array, name) for name, array in weights.items()}
    accel, gyro, dt = g.input("accel", 3), g.input("gyro", 3), g.input("dt", 1)
    attitude, hidden = g.input("attitude_in", 4), g.input("hidden_in", 1, 1, HIDDEN)
    filters = Filters(**{name: g.input(f"{name}_in", *shape) for name, shape in SHAPES.items()})

    g.section = "sample"
    accel, dt = accel * (1 / STANDARD_GRAVITY), dt.clip(0.0, MAX_DT_S)
    attitude, filters = predict(attitude, filters, (gyro - filters.bias) * dt)
    filters = watch(start(filters, accel), accel, gyro, dt)
    upright = linear_map(filters.gravity, CROSS)
    hidden, gains = choose_gains(learned, hidden, features(filters, accel, gyro, upright), dt)
    filters = correct(filters, accel, upright, gains, dt)
    attitude = level(attitude, filters.gravity)

    g.output("orientation", attitude, 4)
    g.output("attitude_out", attitude, 4)
    g.output("hidden_out", hidden, 1, 1, HIDDEN)
    for name, value in vars(filters).items():
        g.output(f"{name}_out", value, *SHAPES[name])
    return g.model("head", "Orientation (wxyz, z up) from accel (m/s^2), gyro (rad/s) and dt (s).")


def predict(attitude: Value, f: Filters, angle: Value) -> tuple[Value, Filters]:
    """Turns the attitude by the rotation vector `angle`, and the world-fixed vectors against it."""
    g = attitude.graph
    g.section = "predict"
    # tan(x/2)/x to second order, which keeps a fast turn at 100 Hz exact to a few parts in a million.
    turn = unit(g.node("Concat", [1.0], angle * (angle.squared_norm() * (1 / 24) + 0.5), axis=0))
    undo = (turn @ linear_map(turn, UNDO_TURN.reshape(4, 4, 9))).reshape(3, 3)
    fixed = ("gravity", "residual", "axes", "axes_residual", "mean_accel")
    turned = replace(f, **{name: getattr(f, name) @ undo for name in fixed})
    return attitude @ linear_map(turn, PRODUCT), turned


def start(f: Filters, accel: Value) -> Filters:
    """Takes the sample for gravity if there is no estimate yet, or if the estimate is lost."""
    g = accel.graph
    g.section = "start"
    known = (
        (f.residual.squared_norm() < LOST_G_S**2).as_float() * f.gravity.squared_norm() > 1e-12
    ).as_float()
    unknown = known * -1.0 + 1.0
    first = accel * unknown
    return replace(
        f,
        gravity=f.gravity * known + first,
        residual=f.residual * known,
        mean_accel=f.mean_accel * known + first,
        stillness=(f.stillness - REST_S[0]) * known + REST_S[0],
        haste=g.node("Max", unknown * FIRST_HASTE, f.haste),
    )


def watch(f: Filters, accel: Value, gyro: Value, dt: Value) -> Filters:
    """Updates the short averages, and counts how long the sensor has been still or weightless."""
    g = accel.graph
    g.section = "watch"
    average, change = gain(dt, AVERAGE_RATE), accel - f.mean_accel
    # The average is dragged to within STILL_G of the sample, so stillness counts from the end of a move.
    stretch = g.node("Sqrt", change.squared_norm() * STILL_G**-2 + 1e-12)
    excess = g.node("Max", stretch - 1.0, 0.0) * g.node("Min", dt * 1e6, 1.0)
    unrest = g.node("Max", stretch, gyro.squared_norm() * STILL_RAD_S**-2)
    weightless = (accel.squared_norm() < WEIGHTLESS_G**2).as_float()
    still = (unrest + weightless < 1.0).as_float()
    return replace(
        f,
        mean_accel=f.mean_accel + change * g.node("Max", average, gain(excess)),
        mean_gyro=f.mean_gyro + (gyro - f.mean_gyro) * average,
        stillness=g.node("Min", f.stillness + dt, MAX_COUNT_S) * still,
        weightlessness=g.node("Min", f.weightlessness + dt, MAX_COUNT_S) * weightless,
        jolt=g.node("Max", f.jolt / (dt * JOLT_FADING + 1.0), excess),
    )


def features(f: Filters, accel: Value, gyro: Value, upright: Value) -> Value:
    g = accel.graph
    g.section = "features"
    turning = [gyro - f.bias, gyro - f.mean_gyro, f.mean_gyro - f.bias]
    moving = [accel - f.mean_accel, f.mean_accel - f.gravity, f.residual, f.residual @ upright]
    vectors = g.node("Concat", *turning, *moving, axis=0).reshape(-1, 3)
    lengths = (vectors * vectors) @ np.ones(3)
    felt = f.mean_accel.squared_norm()
    numbers = g.node(
        "Concat",
        felt - 1.0,
        felt - f.gravity.squared_norm(),
        f.stillness,
        f.jolt,
        f.haste,
        f.calibration,
        axis=0,
    )
    squares = g.node("Concat", lengths, numbers * numbers, axis=0).reshape(1, 1, len(FEATURES))
    floor, scale, offset = FEATURES.T
    seen: Value = g.node("Log", squares + floor) * scale + offset
    return seen


def choose_gains(
    learned: dict[str, Value], hidden: Value, seen: Value, dt: Value
) -> tuple[Value, dict[str, Value]]:
    """Returns the next hidden state and the gains."""
    g = hidden.graph
    g.section = "gains"
    cell = [learned[f"gru.{name}"] for name in ("input", "recurrent", "bias")]
    target = g.node("GRU", seen, *cell, None, hidden, hidden_size=HIDDEN, linear_before_reset=1)
    # A GRU counts steps. Moving only part of the way to its result makes it count seconds.
    hidden = hidden + (target.reshape(1, 1, HIDDEN) - hidden) * gain(dt, HIDDEN_RATE)
    logits = hidden.reshape(HIDDEN) @ learned["gains.weight"] + learned["gains.bias"]
    gains = g.node("Sigmoid", logits) * (MOST_GAINS - LEAST_GAINS) + LEAST_GAINS
    return hidden, {name: gains[index] for index, name in enumerate(GAINS)}


def correct(f: Filters, accel: Value, upright: Value, gains: dict[str, Value], dt: Value) -> Filters:
    """One step of the second-order low-pass and of the bias estimate. `v @ upright` is gravity x v."""
    g = accel.graph
    g.section = "correct"
    dt = (f.weightlessness < JUMP_S).as_float() * dt
    rest = ((f.stillness - REST_S[0]) * (1 / (REST_S[1] - REST_S[0]))).clip(0.0, 1.0)
    # A straight line fitted to the velocity of t seconds has the gains 4 / t and 6 / t^2.
    quick = f.haste * gains["haste_share"] + rest * gains["rest_cutoff"] * 0.5
    slow = gains["cutoff"] * gains["cutoff"]
    leak, pull = gains["cutoff"] * gains["damping"] * 2.0 + quick * 4.0, (slow + quick * quick * 6.0) * dt
    divisor = (leak + pull) * dt + 1.0

    def low_pass(mean: Value, residual: Value, excess: Value) -> tuple[Value, Value]:
        # The sample is integrated before any gain touches it, so changing gains cannot rectify a shake.
        residual = (residual + excess * dt) / divisor
        return mean + residual * pull, residual

    gravity, residual = low_pass(f.gravity, f.residual, accel - f.gravity)
    axes, axes_residual = low_pass(f.axes, f.axes_residual, g.constant(np.eye(3)) - f.axes)
    # At rest the gyroscope reads its bias. In motion, a bias shows as a lasting turn of gravity, about
    # where its axis has lately pointed. The axis as it is now would make a steady turn unstable.
    drift = axes @ (residual @ upright * slow).clip(-MAX_BIAS_RAD_S, MAX_BIAS_RAD_S)
    measured = gain(rest * gains["rest_bias"] * dt)
    bias = f.bias + (f.mean_gyro - f.bias) * measured + drift * (gains["motion_bias"] * dt)
    return replace(
        f,
        gravity=gravity,
        residual=residual,
        axes=axes,
        axes_residual=axes_residual,
        bias=bias.clip(-MAX_BIAS_RAD_S, MAX_BIAS_RAD_S),
        haste=f.haste / ((f.haste + HASTE_FADING) * dt + 1.0),
        calibration=(f.calibration + measured) / (measured + dt * CALIBRATION_FADING + 1.0),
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


def gain(time: Value, rate: float = 1.0) -> Value:
    """The gain of a low-pass over `time * rate` time constants, by backward Euler, which never overshoots."""
    return time / (time + 1 / rate)
