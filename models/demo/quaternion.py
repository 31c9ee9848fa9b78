"""Quaternions in wxyz order, along the last axis of an array.

An orientation turns sensor coordinates into world coordinates, in which z is up.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
ONE, I_AXIS, J_AXIS, K_AXIS = np.eye(4)


def multiply(p: Array, q: Array) -> Array:
    (a, b, c, d), (w, x, y, z) = np.moveaxis(p, -1, 0), np.moveaxis(q, -1, 0)
    parts = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return np.stack(parts, axis=-1)


def conjugate(q: Array) -> Array:
    return np.concatenate([q[..., :1], -q[..., 1:]], axis=-1)


def rotate(q: Array, vector: Array) -> Array:
    twice = 2 * np.cross(q[..., 1:], vector)
    rotated: Array = vector + q[..., :1] * twice + np.cross(q[..., 1:], twice)
    return rotated


def from_rotation_vector(vector: Array) -> Array:
    angle = np.linalg.norm(vector, axis=-1, keepdims=True)
    return np.concatenate([np.cos(angle / 2), vector / 2 * np.sinc(angle / (2 * np.pi))], axis=-1)


def to_rotation_vector(q: Array) -> Array:
    """For rotations of less than half a turn, with w positive."""
    half_angle = np.arctan2(np.linalg.norm(q[..., 1:], axis=-1, keepdims=True), q[..., :1])
    vector: Array = 2 * q[..., 1:] / np.sinc(half_angle / np.pi)
    return vector


def up(q: Array) -> Array:
    """The world's z axis in sensor coordinates: all of an orientation but its heading."""
    return rotate(conjugate(q), K_AXIS[1:])


def degrees_between(a: Array, b: Array) -> Array:
    """The angle between vectors of any length."""
    angle: Array = np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.sum(a * b, axis=-1))
    return np.degrees(angle)
