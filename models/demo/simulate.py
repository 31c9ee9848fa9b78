"""Simulated IMU recordings with their ground truth: all that the model is trained on.

An episode is a sum of sinusoids in each angle and each coordinate, played at a changing speed that
is zero during rests. Sample rate, mounting, vigour and sensor errors are drawn afresh for each one.
"""

from typing import NamedTuple

import numpy as np
import quaternion
from model import STANDARD_GRAVITY
from numpy.random import Generator
from quaternion import Array

RATES_HZ = (100, 1000)
SINUSOIDS = 6
# The share of episodes in which the sensor is moved unseen, as between a stop and a resume.
MOVED_UNSEEN = 0.3


class Episode(NamedTuple):
    """One row a sample. `up` and `bias` are the truth, in sensor coordinates."""

    accel: Array
    gyro: Array
    dt: Array
    up: Array
    bias: Array


def episode(rng: Generator, samples: int) -> Episode:
    # Low rates are favoured because they fit more motion into the same number of steps.
    rate_hz = RATES_HZ[0] * (RATES_HZ[1] / RATES_HZ[0]) ** rng.random() ** 2
    dt = (1 + rng.uniform(0, 0.1) * rng.uniform(-1, 1, samples + 1)) / rate_hz
    time = np.cumsum(dt)
    orientation, position = motion(rng, time)

    step = quaternion.multiply(quaternion.conjugate(orientation[:-1]), orientation[1:])
    gyro = quaternion.to_rotation_vector(step) / dt[1:, None]
    force = np.gradient(np.gradient(position, time, axis=0), time, axis=0)
    force[:2], force[-2:] = force[2], force[-3]
    accel = quaternion.rotate(quaternion.conjugate(orientation), force + [0, 0, STANDARD_GRAVITY])[1:]
    up = quaternion.up(orientation)[1:]

    if rng.random() < MOVED_UNSEEN:
        start, angle = rng.integers(samples), rng.uniform(0.1, np.pi)
        axis = rng.normal(size=3)
        move = quaternion.from_rotation_vector(angle * axis / np.linalg.norm(axis))
        for vectors in (accel, gyro, up):
            vectors[start:] = quaternion.rotate(move, vectors[start:])

    drift = np.cumsum(rng.normal(0, log_uniform(rng, 1e-5, 2e-4), gyro.shape) * np.sqrt(dt[1:, None]), axis=0)
    bias = rng.normal(0, log_uniform(rng, 1e-3, 0.015), 3) + drift
    gyro = measure(rng, gyro, skew=log_uniform(rng, 1e-3, 8e-3), noise=log_uniform(rng, 3e-4, 8e-3)) + bias
    accel = measure(rng, accel, skew=log_uniform(rng, 5e-4, 3e-3), noise=log_uniform(rng, 5e-3, 0.12))
    accel = accel * rng.normal(1, 0.007) + rng.normal(0, 0.015, 3)
    return Episode(accel, gyro, dt[1:, None], up, bias)


def motion(rng: Generator, time: Array) -> tuple[Array, Array]:
    """The sensor's orientation and position."""
    progress = np.cumsum(speed(rng, time) * np.gradient(time))
    angles = wander(rng, progress, pace=log_uniform(rng, 0.15, 5), band_hz=(0.03, 2.5))
    orientation = quaternion.from_rotation_vector(rng.normal(0, 2, 3))
    for axis in np.eye(3):
        orientation = quaternion.multiply(quaternion.from_rotation_vector(angles * axis), orientation)
    # The sensor sits some way from the joint that it turns about.
    lever = quaternion.rotate(orientation, rng.normal(0, log_uniform(rng, 0.01, 0.12), 3))
    travel = wander(rng, progress, pace=log_uniform(rng, 0.01, 0.6), band_hz=(0.1, 2.5))
    shake = wander(rng, progress, pace=log_uniform(rng, 2e-4, 0.01), band_hz=(4, 15))
    return orientation, lever + travel + shake


def speed(rng: Generator, time: Array) -> Array:
    """Spells of rest and of motion, some seconds each, that blend into one another."""
    result = np.zeros_like(time)
    start, level = -1.0, 0.0
    while start < time[-1]:
        target = 0.0 if rng.random() < 0.3 else rng.uniform(0.3, 1.2)
        blend = np.clip((time - start) / rng.uniform(0.4, 1.0), 0, 1)
        result += (target - level) * blend * blend * (3 - 2 * blend)
        start, level = start + log_uniform(rng, 2, 25), target
    return result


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
