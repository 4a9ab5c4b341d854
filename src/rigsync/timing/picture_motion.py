"""Reduce small pictures to the numbers that change smoothly as the arm moves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import Floats

Pixels = NDArray[np.uint8]

WIDTH = 320  # Wider pictures are shrunk to this.
_WAVES, _CELLS, _FLOW_SIZE = 6, (40, 30), (160, 120)
_ACROSS, _DOWN = (
    np.cos(np.pi * np.outer(range(_WAVES), np.arange(n) + 0.5) / n) / n for n in _CELLS
)
_CORNERS, _PATCH_PX, _MARGIN_PX = 60, 15, 3
_CHANGED_LEVELS = 10
_MIN_PATH_PX = 2.0


def watch(pictures: Iterable[Pixels], window: int) -> tuple[Floats, list[tuple[int, Floats]]]:
    """The levels and the corners of a `Trace`, from BGR pictures. A window has that many steps."""
    levels, corners, greys = [], [], []
    for row, picture in enumerate(pictures):
        levels.append(_waves(picture))
        greys.append(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))
        if len(greys) > window:
            if (places := _follow_corners(greys)).size:
                corners.append((row - window, places))
            greys = greys[-1:]
    return np.array(levels), corners


def change_levels(pictures: Iterable[Pixels]) -> Floats:
    """How much each picture differs from the one before, in 8-bit levels."""
    coarse = (cv2.resize(p, _CELLS, interpolation=cv2.INTER_AREA) for p in pictures)
    return np.array([np.mean(cv2.absdiff(old, new)) for old, new in itertools.pairwise(coarse)])


def flow_sizes(pictures: Iterable[Pixels]) -> Floats:
    """How far the broad parts of each picture have moved from the one before, in pixels."""
    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(1)
    small = (cv2.resize(p, _FLOW_SIZE, interpolation=cv2.INTER_AREA) for p in pictures)
    # Flow one way belongs to its first picture, which would pass for a delay of half a step.
    both_ways = (
        (flow.calc(old, new, None) - flow.calc(new, old, None)) / 2
        for old, new in itertools.pairwise(cv2.cvtColor(p, cv2.COLOR_BGR2GRAY) for p in small)
    )
    return np.array([np.linalg.norm(_waves(each)) for each in both_ways])


def _waves(picture: Any) -> Floats:
    cells = cv2.resize(picture.astype(np.float32), _CELLS, interpolation=cv2.INTER_AREA)
    return np.asarray((_DOWN @ np.moveaxis(cells, -1, 0) @ _ACROSS.T).T.ravel())


def _follow_corners(greys: Sequence[Any]) -> Floats:
    """From the middle outwards, so that what a corner slips cannot pass for a delay."""
    middle = len(greys) // 2
    others = greys[middle // 2], greys[(middle + len(greys)) // 2]
    change = cv2.blur(np.maximum(*(cv2.absdiff(greys[middle], each) for each in others)), (3, 3))
    moved = cv2.dilate((change > _CHANGED_LEVELS).astype(np.uint8), np.ones((3, 3)))
    found = cv2.goodFeaturesToTrack(greys[middle], _CORNERS, 0.01, 6, mask=moved, blockSize=5)
    if found is None:
        return np.empty((0, 0))
    places = np.zeros((len(greys), len(found), 2), np.float32)
    places[middle], alive = found.reshape(-1, 2), np.arange(len(found))
    far_px = np.array(greys[0].shape[::-1]) - 1 - _MARGIN_PX
    for step, end in (1, len(greys) - 1), (-1, 0):
        for row in range(middle, end, step):
            if len(alive):
                old = places[row, alive]
                guess = (
                    2 * old - places[row - step, alive]
                    if (row, step) != (middle, 1)
                    else old.copy()
                )
                new, is_found, _ = cv2.calcOpticalFlowPyrLK(
                    greys[row], greys[row + step], old, guess, winSize=(_PATCH_PX, _PATCH_PX),
                    maxLevel=2, criteria=(3, 10, 0.01), flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
                )  # fmt: skip
                places[row + step, alive] = new
                alive = alive[
                    (is_found.ravel() > 0) & ((new > _MARGIN_PX) & (new < far_px)).all(axis=1)
                ]
    kept = places[:, alive].reshape(len(greys), -1).astype(np.float64)
    return kept[:, np.abs(np.diff(kept, axis=0)).sum(axis=0) > _MIN_PATH_PX]
