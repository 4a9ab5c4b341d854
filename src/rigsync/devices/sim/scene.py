"""What the simulated cameras look at: a table, a few props and the arm. Colours are BGR."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from rigsync.devices.sim.arm import (
    BASES_M,
    FLANGE_M,
    FOREARM_M,
    HAND_M,
    SHOULDER_M,
    UPPER_ARM_M,
    WRIST_M,
    Floats,
    link_poses,
)
from rigsync.devices.sim.time_code import Pixels

Triple = tuple[float, float, float]

FLOOR = (58, 52, 48)
# The bodies of one arm, whose links are the first six. The next arm's follow.
HAND, LEFT_FINGER, RIGHT_FINGER, TABLE, BODIES = 5, 6, 7, 8, 9
_TABLE_CORNER_M, _TABLE_SIZE_M = (-0.3, -0.8), (1.2, 1.6)
_WHITE, _DARK, _ORANGE, _STEEL = (240, 238, 235), (72, 64, 60), (30, 130, 250), (185, 178, 172)


@dataclass(frozen=True)
class Prism:
    """A convex solid in its body's frame: the corners of one end, then those of the other."""

    body: int
    corners: Floats
    colour: Triple

    @property
    def faces(self) -> list[list[int]]:
        """Return the corner indices of each face: the sides, and then the two ends."""
        n = len(self.corners) // 2
        sides = [[i, (i + 1) % n, n + (i + 1) % n, n + i] for i in range(n)]
        return [*sides, list(range(n)), list(range(n, 2 * n))]


def _prism(
    body: int, start: Triple, axis: int, length_m: float, outline: Floats, colour: Triple
) -> Prism:
    """Make a solid by extruding a flat outline along an axis from a start point."""
    ends = [np.insert(outline, axis, along_m, axis=1) for along_m in (0.0, length_m)]
    return Prism(body, np.vstack(ends) + start, colour)


def _disc(radius_m: float) -> Floats:
    """Return the corners of a polygon that stands in for a circle around the origin."""
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    return np.column_stack([radius_m * np.cos(angles), radius_m * np.sin(angles)])


def _box(width_m: float, depth_m: float) -> Floats:
    """Return the four corners of a rectangle centred on the origin."""
    x, y = width_m / 2, depth_m / 2
    return np.array([[-x, -y], [x, -y], [x, y], [-x, y]])


ARM = (
    _prism(TABLE, (0, 0, 0), 2, 0.025, _disc(0.08), _DARK),
    _prism(0, (0, 0, 0.025 - SHOULDER_M), 2, SHOULDER_M - 0.06, _disc(0.05), _WHITE),
    _prism(1, (0, -0.055, 0), 1, 0.11, _disc(0.048), _ORANGE),
    _prism(1, (0.04, 0, 0), 0, UPPER_ARM_M - 0.07, _disc(0.032), _WHITE),
    _prism(2, (0, -0.045, 0), 1, 0.09, _disc(0.04), _ORANGE),
    _prism(2, (0.034, 0, 0), 0, FOREARM_M - 0.058, _disc(0.026), _WHITE),
    _prism(3, (0, -0.035, 0), 1, 0.07, _disc(0.031), _ORANGE),
    _prism(3, (0.026, 0, 0), 0, WRIST_M - 0.026, _disc(0.022), _WHITE),
    _prism(4, (0, 0, 0), 0, FLANGE_M, _disc(0.027), _STEEL),
    _prism(HAND, (0, 0, 0), 0, 0.04, _box(0.095, 0.036), _DARK),
    _prism(LEFT_FINGER, (0.04, 0.005, 0), 0, HAND_M - 0.04, _box(0.01, 0.018), _STEEL),
    _prism(RIGHT_FINGER, (0.04, -0.005, 0), 0, HAND_M - 0.04, _box(0.01, 0.018), _STEEL),
)
# Out of the arm's reach, since nothing here models a grasp.
PROPS = (
    _prism(TABLE, (0.55, -0.16, 0), 2, 0.045, _box(0.045, 0.045), (60, 60, 220)),
    _prism(TABLE, (0.56, 0.08, 0), 2, 0.04, _box(0.04, 0.07), (60, 205, 245)),
    _prism(TABLE, (0.42, 0.36, 0), 2, 0.08, _disc(0.035), (200, 130, 50)),
    _prism(TABLE, (0.19, -0.30, 0), 2, 0.04, _box(0.05, 0.05), (190, 90, 150)),
)


# Beyond the fingertips of a hand that is where it should be.
MARKER = _prism(HAND, (HAND_M + 0.02, 0, 0), 0, 0.07, _box(0.07, 0.07), (255, 0, 255))


def body_poses(joints: Floats, arm: int) -> Floats:
    """Return the world poses, (9, 4, 4), of an arm's six links, two fingers and base.

    `joints` is one row of seven, and `arm` is the index of the arm, which decides where it stands.
    """
    links = link_poses(joints[None])[0]
    poses = np.concatenate([links, links[[HAND, HAND]], np.eye(4)[None]])
    half_opening = links[HAND, :, 1] * joints[-1] / 2
    poses[LEFT_FINGER, :, 3] += half_opening
    poses[RIGHT_FINGER, :, 3] -= half_opening
    poses[:, :2, 3] += BASES_M[arm]
    return poses


def paint_table(pixels_per_m: float) -> tuple[Pixels, Floats]:
    """Return a BGR image of a table with a cutting mat, and the 4x3 matrix from pixels to world."""
    rng = np.random.default_rng(0)
    size = [round(side_m * pixels_per_m) for side_m in _TABLE_SIZE_M]

    def noise(columns: int, rows: int, strength: float) -> Pixels:
        coarse = (rng.random((rows, columns)) * strength).astype(np.uint8)
        return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.uint8)

    def at(x_m: float, y_m: float) -> list[int]:
        pixel = (np.array([x_m, y_m]) - _TABLE_CORNER_M) * pixels_per_m
        return [round(16 * value) for value in pixel]

    grain = noise(260, 9, 26) + noise(30, 5, 20)
    table = cv2.merge([grain + np.uint8(level) for level in (112, 152, 186)])
    cv2.rectangle(table, at(0.16, -0.34), at(0.60, 0.30), (92, 104, 36), -1, cv2.LINE_AA, 4)
    lines = [(at(x, -0.32), at(x, 0.28)) for x in np.linspace(0.18, 0.58, 11)]
    lines += [(at(0.18, y), at(0.58, y)) for y in np.linspace(-0.32, 0.28, 16)]
    for ends in lines:
        cv2.line(table, *ends, (150, 165, 105), max(1, round(pixels_per_m / 700)), cv2.LINE_AA, 4)
    for x_m, y_m, radius_m in rng.uniform((0.2, -0.29, 0.006), (0.55, 0.25, 0.016), (22, 3)):
        colour = ((225, 232, 235), (90, 200, 240), (110, 120, 230))[rng.integers(3)]
        radius = round(16 * radius_m * pixels_per_m)
        cv2.circle(table, at(x_m, y_m), radius, colour, -1, cv2.LINE_AA, 4)
    table = cv2.add(table, cv2.merge([noise(400, 530, 12)] * 3))
    (x_m, y_m), pixel_m = _TABLE_CORNER_M, 1 / pixels_per_m
    to_world = np.array([[pixel_m, 0, x_m], [0, pixel_m, y_m], [0, 0, 0], [0, 0, 1]])
    return np.asarray(table, np.uint8), to_world
