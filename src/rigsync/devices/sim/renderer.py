"""Draw the scene through a pinhole camera: flat-shaded solids, far ones first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from rigsync.devices.device import Intrinsics
from rigsync.devices.sim.arm import Floats
from rigsync.devices.sim.scene import (
    ARM,
    BODIES,
    FLOOR,
    HAND,
    MARKER,
    PROPS,
    Triple,
    body_poses,
    paint_table,
)
from rigsync.devices.sim.time_code import Pixels

_TO_LIGHT = np.array([0.35, -0.25, 0.9])
_SHADOW = (30, 32, 32)
_NEAR_M = 0.02
_SUBPIXEL_BITS = 8  # Motion of a fraction of a pixel must show, or latency could not be measured.


def _look(eye: Triple, target: Triple, up: Triple) -> Floats:
    """Return the 3x4 matrix into the frame of a camera at `eye` that looks at `target`.

    In that frame x is right, y is down and z is forward.
    """
    forward = np.subtract(target, eye)
    right = np.cross(forward, up)
    axes = np.array([right, np.cross(forward, right), forward], float)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return np.column_stack([axes, -axes @ np.array(eye)])


class Renderer:
    """The camera is on the `wrist` of that arm, if any. The `marked` arms each have a marker."""

    def __init__(
        self, width: int, height: int, wrist: int | None, arms: int = 1, marked: Sequence[int] = ()
    ) -> None:
        """Lay out the simulated scene and a camera that looks at it, fixed or on a wrist.

        `wrist` is the index of the arm that carries the camera, or None for a fixed one. `arms` is
        how many arms there are, and those in `marked` get a marker that shows where their hand
        should be.
        """
        self._size, self._wrist, on_wrist = (width, height), wrist, wrist is not None
        self._arms = [*range(arms), *marked]
        parts = [(*ARM, *PROPS), *[ARM] * (arms - 1), *[(MARKER,)] * len(marked)]
        solids = [
            replace(solid, body=solid.body + BODIES * number)
            for number, part in enumerate(parts)
            for solid in part
        ]
        focal = width * (0.7 if on_wrist or len(self._arms) > 1 else 1.1)
        self.intrinsics = Intrinsics(focal, focal, (width - 1) / 2, (height - 1) / 2)
        lens = np.array([[focal, 0, self.intrinsics.cx], [0, focal, self.intrinsics.cy], [0, 0, 1]])
        if on_wrist:
            self._camera = lens @ _look((-0.01, 0, 0.065), (0.2, 0, 0.015), (0, 0, 1))
        else:
            self._camera = lens @ _look((0.86, -0.66, 0.72), (0.25, 0.02, 0.15), (0, 0, 1))
        self._table, self._table_to_world = paint_table(width * (2.0 if on_wrist else 1.0))
        self._backdrop = None if on_wrist else self._draw_table(self._camera)

        # All corners and faces in flat arrays, so that a frame takes few NumPy calls.
        self._corners = np.vstack([np.insert(solid.corners, 3, 1, axis=1) for solid in solids])
        counts = [len(solid.corners) for solid in solids]
        self._bodies = np.repeat([solid.body for solid in solids], counts)
        self._starts, self._counts = np.cumsum([0, *counts[:-1]]), np.array(counts)
        faces = [(i, face) for i, solid in enumerate(solids) for face in solid.faces]
        self._faces = [self._starts[i] + np.array(face) for i, face in faces]
        self._owners = np.array([i for i, _ in faces])
        self._triangles = np.array([face[:3] for face in self._faces])
        self._colours = np.array([solids[i].colour for i, _ in faces])

    def draw(self, joints: Floats) -> Pixels:
        """Return a new BGR image, from a row of joints for each arm and then for each marker."""
        poses = np.concatenate(list(map(body_poses, np.atleast_2d(joints), self._arms)))
        camera = self._camera
        if self._wrist is not None:
            camera = camera @ np.linalg.inv(poses[HAND + BODIES * self._wrist])
        image = self._draw_table(camera) if self._backdrop is None else self._backdrop
        corners = np.einsum("nij,nj->ni", poses[self._bodies, :3], self._corners)
        image = np.asarray(cv2.subtract(image, self._shadows(camera, corners)), np.uint8)
        self._draw_solids(image, camera, corners)
        return image

    def _draw_table(self, camera: Floats) -> Pixels:
        """Draw the table top in perspective, as the background of an image."""
        warp = camera @ self._table_to_world
        image = cv2.warpPerspective(self._table, warp, self._size, borderValue=FLOOR)
        return np.asarray(image, np.uint8)

    def _shadows(self, camera: Floats, corners: Floats) -> Pixels:
        """Return an image of the solids' shadows on black, to subtract from the background."""
        shadows = np.zeros((*self._size[::-1], 3), np.uint8)
        points, in_front = self._project(
            camera, corners - corners[:, 2:] * _TO_LIGHT / _TO_LIGHT[2]
        )
        for start, count in zip(self._starts[in_front], self._counts[in_front], strict=True):
            outline = cv2.convexHull(points[start : start + count])
            cv2.fillConvexPoly(shadows, outline, _SHADOW, cv2.LINE_AA, _SUBPIXEL_BITS)
        return shadows

    def _draw_solids(self, image: Pixels, camera: Floats, corners: Floats) -> None:
        """Draw the shaded faces of the solids into an image, the farthest first."""
        points, in_front = self._project(camera, corners)
        eye = np.linalg.solve(camera[:, :3], -camera[:, 3])
        centres = (np.add.reduceat(corners, self._starts) / self._counts[:, None])[self._owners]
        a, b, c = corners[self._triangles].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        outward = np.sign((normals * (a - centres)).sum(axis=1))
        normals *= (outward / np.linalg.norm(normals, axis=1))[:, None]
        colours = (self._colours * (0.7 + 0.3 * normals @ _TO_LIGHT)[:, None]).tolist()
        seen = in_front[self._owners] & ((normals * (eye - a)).sum(axis=1) > 0)
        far_first = np.argsort(-np.linalg.norm(centres - eye, axis=1), kind="stable")
        for face in far_first[seen[far_first]]:
            outline = points[self._faces[face]]
            cv2.fillConvexPoly(image, outline, colours[face], cv2.LINE_AA, _SUBPIXEL_BITS)

    def _project(
        self, camera: Floats, corners: Floats
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Project corners to fixed-point pixels, and tell which solids are wholly in front."""
        seen = corners @ camera[:, :3].T + camera[:, 3]
        pixels = seen[:, :2] / np.maximum(seen[:, 2:], _NEAR_M)
        in_front = np.minimum.reduceat(seen[:, 2], self._starts) > _NEAR_M
        return np.rint(pixels * 2**_SUBPIXEL_BITS).astype(np.int32), in_front
