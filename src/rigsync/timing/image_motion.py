"""Reduce small images to the numbers that change smoothly as the arm moves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import Floats
from rigsync.timing.traces import Tracks

Pixels = NDArray[np.uint8]

_WAVES = 6  # Cosines across and down, whose products give the levels of each colour.
_CELLS = 40, 30
_FLOW_SIZE = 160, 120
_ACROSS, _DOWN = (
    np.cos(np.pi * np.outer(range(_WAVES), np.arange(n) + 0.5) / n) / n for n in _CELLS
)
_CORNERS = 60  # In one window.
_PATCH_PX = 15
_MARGIN_PX = 3  # A corner that comes this near the edge is lost.
_CHANGED_LEVELS = 10  # Of 255. Corners are sought only where the image changes by more.
_MIN_PATH_PX = 2.0  # A coordinate that travels less shows only noise.


def watch(images: Iterable[Pixels], count: int, window: int) -> tuple[Floats, list[Tracks]]:
    """Reduce `count` BGR images to their broad brightness and colour, and to tracked corners.

    Return a row of low cosine-transform terms for each image, and the corners' paths in windows of
    about `window` frames. A window in which nothing moves is left out.
    """
    windows = max(1, round(count / window))
    ends = set(np.linspace(0, count - 1, windows + 1)[1:].round().astype(int).tolist())
    levels, tracks, greys = [], [], []
    for frame, image in enumerate(images):
        levels.append(_waves(image))
        greys.append(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
        if frame in ends:
            places = _follow_corners(greys)
            heights = np.repeat(places[..., 1].mean(axis=0) / len(image) - 0.5, 2)
            places = places.reshape(len(greys), -1)
            moved = np.abs(np.diff(places, axis=0)).sum(axis=0) > _MIN_PATH_PX
            if moved.any():
                frames = np.arange(frame + 1 - len(greys), frame + 1)
                tracks.append(
                    Tracks(frames, places[:, moved], heights[moved], np.flatnonzero(moved) % 2)
                )
            greys = greys[-1:]
    return np.array(levels), tracks


def change_levels(images: Iterable[Pixels]) -> Floats:
    """Return the mean absolute change from each image to the next, in 8-bit levels.

    The images are first shrunk to 40x30. There is one value fewer than images.
    """
    coarse = (cv2.resize(p, _CELLS, interpolation=cv2.INTER_AREA) for p in images)
    return np.array([np.mean(cv2.absdiff(old, new)) for old, new in itertools.pairwise(coarse)])


def flow_sizes(images: Iterable[Pixels]) -> Floats:
    """Return the size of the broad optical flow from each BGR image to the next.

    It is in pixels of the images once shrunk to 160x120. There is one value fewer than images.
    """
    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(1)
    small = (cv2.resize(p, _FLOW_SIZE, interpolation=cv2.INTER_AREA) for p in images)
    # Flow one way belongs to its first image, which would pass for a delay of half a step.
    both_ways = (
        (flow.calc(old, new, None) - flow.calc(new, old, None)) / 2
        for old, new in itertools.pairwise(cv2.cvtColor(p, cv2.COLOR_BGR2GRAY) for p in small)
    )
    return np.array([np.linalg.norm(_waves(direction)) for direction in both_ways])


def _waves(image: Any) -> Floats:
    """Return the lowest terms of each channel's cosine transform."""
    cells = cv2.resize(image.astype(np.float32), _CELLS, interpolation=cv2.INTER_AREA)
    return np.asarray((_DOWN @ np.moveaxis(cells, -1, 0) @ _ACROSS.T).T.ravel())


def _follow_corners(greys: Sequence[Any]) -> Floats:
    """Track corners by Lucas-Kanade, and return their places as (frames, corners, x and y).

    Corners are sought only where the image changes, and any that is lost on the way is dropped.

    It goes from the middle outwards, so that what a corner slips cannot pass for a delay.
    """
    middle = len(greys) // 2
    others = greys[middle // 2], greys[(middle + len(greys)) // 2]
    change = cv2.blur(
        np.maximum(*(cv2.absdiff(greys[middle], neighbour) for neighbour in others)), (3, 3)
    )
    moved = cv2.dilate((change > _CHANGED_LEVELS).astype(np.uint8), np.ones((3, 3)))
    corners = cv2.goodFeaturesToTrack(greys[middle], _CORNERS, 0.01, 6, mask=moved, blockSize=5)
    if corners is None:
        return np.empty((len(greys), 0, 2))
    places = np.zeros((len(greys), len(corners), 2), np.float32)
    places[middle], alive = corners.reshape(-1, 2), np.arange(len(corners))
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
    return places[:, alive].astype(np.float64)
