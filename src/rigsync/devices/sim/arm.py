"""The simulated arm's geometry, in metres and radians. The table is the plane z = 0."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

JOINTS = ("pan", "lift", "elbow", "wrist_pitch", "wrist_yaw", "wrist_roll", "gripper")
# Where the joints that a follower's stream leaves out stay.
REST = np.array([0.0, -0.9, 1.5, -0.5, 0.0, 0.0, 0.04])
BASES_M = ((0.0, 0.0), (-0.06, 0.36))  # of the first arm and the second
SHOULDER_M, UPPER_ARM_M, FOREARM_M = 0.16, 0.30, 0.28
WRIST_M, FLANGE_M, HAND_M = 0.06, 0.04, 0.12
# Each joint's axis (x, y or z), and how far along the link before it the joint sits.
_CHAIN = ((2, 0.0), (1, 0.0), (1, UPPER_ARM_M), (1, FOREARM_M), (2, WRIST_M), (0, FLANGE_M))


def link_poses(joints: Floats) -> Floats:
    """Return the pose of each link, (n, 6, 4, 4), for joints (n, 7).

    A link extends along its x axis.
    """
    poses = np.tile(np.eye(4), (len(joints), len(_CHAIN), 1, 1))
    poses[:, 0, 2, 3] = SHOULDER_M
    cos, sin = np.cos(joints), np.sin(joints)
    for link, (axis, offset_m) in enumerate(_CHAIN):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        pose = poses[:, link]
        pose[:, a, a] = pose[:, b, b] = cos[:, link]
        pose[:, a, b], pose[:, b, a] = -sin[:, link], sin[:, link]
        pose[:, 0, 3] = offset_m
        if link:
            pose[:] = poses[:, link - 1] @ pose
    return poses


def reach_down(radius_m: Floats, height_m: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the lift, elbow and wrist pitch in radians that point the hand straight down.

    The fingertips are then `radius_m` from the base's axis and `height_m` above the table. The
    angles are NaN for a point out of reach.
    """
    rise_m = height_m + WRIST_M + FLANGE_M + HAND_M - SHOULDER_M
    spread = radius_m**2 + rise_m**2 - UPPER_ARM_M**2 - FOREARM_M**2
    elbow = np.arccos(spread / (2 * UPPER_ARM_M * FOREARM_M))
    bend = np.arctan2(FOREARM_M * np.sin(elbow), UPPER_ARM_M + FOREARM_M * np.cos(elbow))
    lift = -np.arctan2(rise_m, radius_m) - bend
    return lift, elbow, np.pi / 2 - lift - elbow
