"""Simulated IMU recordings with their ground truth: all that the model is trained on.

In an episode the sensor looks around, is shaken, is worn by a walker or a runner, or travels without
turning. Most of that is sinusoids, played at a changing speed that is zero during rests. Sample rate,
mounting, vigour and sensor errors are drawn afresh for each episode.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import quaternion
from model import STANDARD_GRAVITY
from numpy.random import Generator
from quaternion import Array

RATES_HZ = (50, 1000)
SINUSOIDS = 6
# The share of episodes in which the sensor is moved unseen, as between a stop and a resume.
MOVED_UNSEEN = 0.4


class Episode(NamedTuple):
    """One row a sample. `up` and `bias` are the truth, in sensor coordinates."""

    accel: Array
    gyro: Array
    dt: Array
    up: Array
    bias: Array


class Motion(NamedTuple):
    """Roll, pitch and yaw, and the velocity in world coordinates of the joint that the sensor turns about."""

    angles: Array
    velocity: Array


Activity = Callable[[Generator, Array], Motion]


def episode(
    rng: Generator, samples: int, activity: Activity | None = None, rate_hz: float | None = None
) -> Episode:
    """What is not given is drawn at random."""
    # Low rates are favoured because they fit more motion into the same number of steps.
    rate_hz = rate_hz or RATES_HZ[0] * (RATES_HZ[1] / RATES_HZ[0]) ** rng.random() ** 2
    activity = activity or list(ACTIVITIES)[rng.choice(len(ACTIVITIES), p=list(ACTIVITIES.values()))]
    dt = (1 + rng.uniform(0, 0.1) * rng.uniform(-1, 1, samples + 1)) / rate_hz
    time = np.cumsum(dt)
    orientation, velocity = mount(rng, time, activity(rng, time))

    step = quaternion.multiply(quaternion.conjugate(orientation[:-1]), orientation[1:])
    gyro = quaternion.to_rotation_vector(step) / dt[1:, None]
    force = np.diff(velocity, axis=0) / dt[1:, None] + [0, 0, STANDARD_GRAVITY]
    accel = quaternion.rotate(quaternion.conjugate(orientation[1:]), force)
    # A chip's two sensors have different delays.
    accel = accel + np.gradient(accel, time[1:], axis=0) * rng.normal(0, 7e-4)
    up = quaternion.up(orientation)[1:]

    if rng.random() < MOVED_UNSEEN:
        # Most such moves are from rest to rest.
        odds = np.where(np.abs(force - [0, 0, STANDARD_GRAVITY]).max(axis=1) < 1e-6, 1, 0.02)
        start, angle = rng.choice(samples, p=odds / odds.sum()), log_uniform(rng, 0.1, np.pi)
        axis = rng.normal(size=3)
        move = quaternion.from_rotation_vector(angle * axis / np.linalg.norm(axis))
        for vectors in (accel, gyro, up):
            vectors[start:] = quaternion.rotate(move, vectors[start:])

    drift = np.cumsum(rng.normal(0, log_uniform(rng, 1e-5, 2e-4), gyro.shape) * np.sqrt(dt[1:, None]), axis=0)
    bias = rng.normal(0, log_uniform(rng, 1e-3, 0.015), 3) + drift
    gyro = measure(rng, gyro, skew=log_uniform(rng, 1e-3, 8e-3), noise=log_uniform(rng, 3e-4, 8e-3)) + bias
    accel = measure(rng, accel, skew=log_uniform(rng, 5e-4, 3e-3), noise=log_uniform(rng, 5e-3, 0.12))
    accel = accel * rng.normal(1, 0.007) + rng.normal(0, log_uniform(rng, 0.01, 0.04), 3)
    return Episode(accel, gyro, dt[1:, None], up, bias)


def mount(rng: Generator, time: Array, motion: Motion) -> tuple[Array, Array]:
    """The orientation and velocity of a sensor in any pose, some way from the joint."""
    orientation = quaternion.from_rotation_vector(rng.normal(0, 2, 3))
    for axis in np.eye(3):
        orientation = quaternion.multiply(quaternion.from_rotation_vector(motion.angles * axis), orientation)
    lever = quaternion.rotate(orientation, rng.normal(0, log_uniform(rng, 0.01, 0.12), 3))
    return orientation, motion.velocity + np.gradient(lever, time, axis=0)


def looking(rng: Generator, time: Array) -> Motion:
    """Turning at any pace, with some sway and tremor."""
    progress = integral(speed(rng, time), time)
    angles = wander(rng, progress, pace=log_uniform(rng, 0.08, 6), band_hz=(0.03, 2.5))
    sway = wander(rng, progress, pace=log_uniform(rng, 0.02, 0.4), band_hz=(0.1, 2.5))
    tremor = wander(rng, progress, pace=log_uniform(rng, 2e-4, 0.01), band_hz=(4, 15))
    return Motion(angles, np.gradient(sway + tremor, time, axis=0))


def shaking(rng: Generator, time: Array) -> Motion:
    """Swung or shaken by hand at up to several g, with a wrist that turns partly in step."""
    progress, hz = integral(speed(rng, time), time), log_uniform(rng, 0.4, 5)
    omega = 2 * np.pi * hz
    pace = min(log_uniform(rng, 2, 25) / omega, 0.45 * omega)
    strokes = wander(rng, progress, pace, band_hz=(hz / 1.4, hz * 1.4)) * rng.uniform(0.2, 1, 3)
    reach = wander(rng, progress, pace=log_uniform(rng, 0.03, 0.4), band_hz=(0.05, 0.5))
    angles = wander(rng, progress, pace=log_uniform(rng, 0.05, 3), band_hz=(0.05, 3))
    wrist = strokes @ rng.normal(0, log_uniform(rng, 0.05, 1), (3, 3))
    return Motion(angles + wrist, np.gradient(strokes + reach, time, axis=0))


def walking(rng: Generator, time: Array) -> Motion:
    """From a stroll to a run, with starts, stops and bends, or on a treadmill."""
    vigour, effort = rng.random(), speed(rng, time, blend_s=(1.0, 3.0))
    steps = 2 * np.pi * integral((1.5 + 1.4 * vigour) * (0.75 + 0.25 * effort), time)
    # Forward, sideways and up, in m/s^2. The body sways sideways once in two steps.
    sizes = np.array([1 + 3 * vigour, 0.6 + 1.5 * vigour, 1.5 + 10 * vigour]) * rng.uniform(0.5, 1.3, 3)
    bounce, nod = np.zeros((2, len(time), 3))
    for harmonic in range(1, 5):
        multiple = harmonic * np.array([1, 0.5, 1])
        wave = np.sin(steps[:, None] * multiple + rng.uniform(0, 2 * np.pi, 3)) * effort[:, None]
        bounce += wave * sizes / harmonic**1.5 / (2 * np.pi * (1.5 + 1.4 * vigour) * multiple)
        nod += wave[:, [1, 2, 1]] * rng.normal(0, 0.02 + 0.04 * vigour, 3) / harmonic**2
    progress = integral(effort, time)
    bends = wander(rng, progress, pace=log_uniform(rng, 0.03, 0.4), band_hz=(0.01, 0.15)) * [0, 0, 1]
    forward = effort[:, None] * [0 if rng.random() < 0.3 else 0.7 + 3 * vigour**2, 0, 0]
    glances = wander(rng, progress, pace=log_uniform(rng, 0.05, 0.8), band_hz=(0.05, 1))
    velocity = quaternion.rotate(quaternion.from_rotation_vector(bends), forward + bounce)
    return Motion(bends + glances + nod, velocity)


def sliding(rng: Generator, time: Array) -> Motion:
    """To and fro with hardly a turn, as on a rail. The slow strokes are easily mistaken for rest."""
    progress, hz = integral(speed(rng, time), time), log_uniform(rng, 0.15, 2)
    pace = log_uniform(rng, 0.1, 0.8) * min(2 * np.pi * hz, 2)
    strokes = wander(rng, progress, pace, band_hz=(hz / 1.2, hz * 1.2)) * rng.random(3) ** 2
    angles = wander(rng, progress, pace=log_uniform(rng, 1e-4, 0.03), band_hz=(0.1, 3))
    return Motion(angles, np.gradient(strokes, time, axis=0))


def shunting(rng: Generator, time: Array) -> Motion:
    """A cart whose acceleration changes in steps. These are easily mistaken for moves that went unseen."""
    knots, velocities = [-1.0, rng.uniform(0, 5)], [np.zeros(3), np.zeros(3)]
    while knots[-1] < time[-1]:
        ramp_s = rng.uniform(0.3, 1.2)
        cruise = rng.normal(0, log_uniform(rng, 0.7, 3), 3).clip(-3, 3) * [ramp_s, ramp_s, 0]
        spells = [ramp_s, log_uniform(rng, 0.01, 1), ramp_s, log_uniform(rng, 0.5, 8)]
        knots += list(knots[-1] + np.cumsum(spells))
        velocities += [cruise, cruise, np.zeros(3), np.zeros(3)]
    velocity = np.stack([np.interp(time, knots, axis) for axis in np.transpose(velocities)], axis=1)
    return Motion(np.zeros_like(velocity), velocity)


# Each with its share of the episodes.
ACTIVITIES: dict[Activity, float] = {
    looking: 0.45,
    shaking: 0.18,
    walking: 0.2,
    sliding: 0.08,
    shunting: 0.09,
}


def speed(rng: Generator, time: Array, blend_s: tuple[float, float] = (0.4, 1.0)) -> Array:
    """Spells of rest and of motion, some seconds each, that blend into one another."""
    result = np.zeros_like(time)
    start, level = -blend_s[1], 0.0
    while start < time[-1]:
        target = 0.0 if rng.random() < (0.3 if start > 0 else 0.6) else rng.uniform(0.4, 1.2)
        blend = np.clip((time - start) / rng.uniform(*blend_s), 0, 1)
        result += (target - level) * blend * blend * (3 - 2 * blend)
        start, level = start + blend_s[1] + log_uniform(rng, 0.4, 30 if target else 8), target
    return result


def integral(rate: Array, time: Array) -> Array:
    return np.concatenate([[0], np.cumsum((rate[1:] + rate[:-1]) / 2 * np.diff(time))])


def wander(rng: Generator, progress: Array, pace: float, band_hz: tuple[float, float]) -> Array:
    """Three bounded coordinates, each changing by about `pace` a second (root mean square)."""
    low, high = np.log(band_hz)
    omega = 2 * np.pi * np.exp(rng.uniform(low, high, (3, SINUSOIDS)))
    amplitude = rng.normal(0, pace * np.sqrt(2 / SINUSOIDS), omega.shape) / omega
    phase = rng.uniform(0, 2 * np.pi, omega.shape)
    path: Array = np.einsum("tak,ak->ta", np.sin(progress[:, None, None] * omega + phase), amplitude)
    return path


def measure(rng: Generator, truth: Array, skew: float, noise: float) -> Array:
    """Adds errors of scale and alignment, and white noise."""
    return truth @ (np.eye(3) + rng.normal(0, skew, (3, 3))) + rng.normal(0, noise, truth.shape)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
