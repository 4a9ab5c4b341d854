"""Unit quaternions in ROS order (x, y, z, w), one a row."""

from __future__ import annotations

import numpy as np

from rigsync.timing.sampling import Values


def multiply(left: Values, right: Values) -> Values:
    """The rotation `right`, then `left`."""
    u, a, v, b = left[:, :3], left[:, 3:], right[:, :3], right[:, 3:]
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, 1, keepdims=True)])


def inverse(rotation: Values) -> Values:
    return np.hstack([-rotation[:, :3], rotation[:, 3:]])


def rotate(rotation: Values, vectors: Values) -> Values:
    pure = np.hstack([vectors, np.zeros((len(vectors), 1))])
    return multiply(multiply(rotation, pure), inverse(rotation))[:, :3]


def shortest(rotation: Values) -> Values:
    """Of q and -q, the one that turns by at most half a turn."""
    return np.where(rotation[:, 3:] < 0, -rotation, rotation)


def to_rotation_vector(rotation: Values) -> Values:
    """The axis times the angle, in radians."""
    rotation = shortest(rotation)
    half = np.arctan2(np.linalg.norm(rotation[:, :3], axis=1, keepdims=True), rotation[:, 3:])
    vector: Values = 2 * rotation[:, :3] / np.sinc(half / np.pi)
    return vector


def to_roll_pitch_yaw(rotation: Values) -> Values:
    """Turns about the fixed x, y and z axes, in that order, as REP 103 has them."""
    x, y, z, w = rotation.T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = np.arcsin(np.clip(2 * (w * y - z * x), -1, 1))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.stack([roll, pitch, yaw], axis=1)
