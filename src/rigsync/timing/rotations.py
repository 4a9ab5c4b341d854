"""Unit quaternions in ROS order (x, y, z, w), one a row."""

from __future__ import annotations

import numpy as np

from rigsync.timing.sampling import Values


def multiply(left: Values, right: Values) -> Values:
    """Multiply rows of x, y, z, w quaternions, which gives the rotation `right` and then `left`."""
    u, a, v, b = left[:, :3], left[:, 3:], right[:, :3], right[:, 3:]
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, 1, keepdims=True)])


def inverse(rotation: Values) -> Values:
    """Invert rows of unit quaternions, given as x, y, z, w."""
    return np.hstack([-rotation[:, :3], rotation[:, 3:]])


def rotate(rotation: Values, vectors: Values) -> Values:
    """Rotate each row of vectors by its quaternion."""
    pure = np.hstack([vectors, np.zeros((len(vectors), 1))])
    return multiply(multiply(rotation, pure), inverse(rotation))[:, :3]


def compose(outer: Values, inner: Values) -> Values:
    """Chain rows of poses, to give the inner pose in the outer one's parent frame.

    A pose is x, y, z, qx, qy, qz, qw. `inner` is given in the frame of `outer`.
    """
    position = outer[:, :3] + rotate(outer[:, 3:], inner[:, :3])
    return np.hstack([position, multiply(outer[:, 3:], inner[:, 3:])])


def relative(base: Values, pose: Values) -> Values:
    """Return `pose` in the frame of `base`, row by row. A row is x, y, z, qx, qy, qz, qw."""
    back = inverse(base[:, 3:])
    return np.hstack([rotate(back, pose[:, :3] - base[:, :3]), multiply(back, pose[:, 3:])])


def without_flips(rotation: Values, before: Values | None = None) -> Values:
    """Return rows of quaternions with their signs chosen so that they change smoothly.

    q and -q are one rotation. Each takes the sign that is nearer the one before it, and the first
    goes by `before`.

    Without `before`, it goes by a fixed quaternion which is far from the border for every quarter
    turn. Episodes that begin alike then get the same sign.
    """
    previous = np.vstack([[4, 2, 1, 8] if before is None else before, rotation[:-1]])
    signed: Values = rotation * (-1.0) ** np.cumsum((rotation * previous).sum(axis=1) < 0)[:, None]
    return signed + 0.0


def shortest(rotation: Values) -> Values:
    """Return whichever of q and -q turns by at most half a turn."""
    return np.where(rotation[:, 3:] < 0, -rotation, rotation)


def to_rotation_vector(rotation: Values) -> Values:
    """Convert rows of x, y, z, w quaternions to the axis times the angle, of at most pi radians."""
    rotation = shortest(rotation)
    half = np.arctan2(np.linalg.norm(rotation[:, :3], axis=1, keepdims=True), rotation[:, 3:])
    vector: Values = 2 * rotation[:, :3] / np.sinc(half / np.pi)
    return vector


def to_roll_pitch_yaw(rotation: Values) -> Values:
    """Convert rows of quaternions to roll, pitch and yaw, in radians.

    Turns about the fixed x, y and z axes, in that order, as REP 103 has them.
    """
    x, y, z, w = rotation.T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = np.arcsin(np.clip(2 * (w * y - z * x), -1, 1))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.stack([roll, pitch, yaw], axis=1)
