"""Reduce small pictures to the few numbers that change smoothly as the arm moves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import Floats

Pixels = NDArray[np.uint8]

WIDTH, HEIGHT = 160, 120
_COLOUR_WAVES, _FLOW_WAVES = 4, 3
FLOW_COLUMNS = 2 * _FLOW_WAVES**2
_COLUMNS = FLOW_COLUMNS + 3 * _COLOUR_WAVES**2
_ACROSS, _DOWN = (
    (np.cos(np.pi * np.outer(range(_COLOUR_WAVES), np.arange(n) + 0.5) / n) / n).astype(np.float32)
    for n in (WIDTH, HEIGHT)
)


def feature_changes(pictures: Iterable[Pixels]) -> Floats:
    """One row for each pair of neighbours among BGR pictures of WIDTH by HEIGHT.

    Moments of optical flow come first; they suit a camera that moves. Moments of colour follow;
    they suit a fixed one.
    """
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(1)
    seen = ((cv2.cvtColor(p, cv2.COLOR_BGR2GRAY), _moments(p, _COLOUR_WAVES)) for p in pictures)
    rows = []
    for (old, old_colour), (new, new_colour) in itertools.pairwise(seen):
        # Flow one way belongs to its first picture, which would pass for a delay of half a step.
        both_ways = flow.calc(old, new, None) - flow.calc(new, old, None)  # type: ignore[call-overload]
        rows.append(np.concatenate([_moments(both_ways / 2, _FLOW_WAVES), new_colour - old_colour]))
    return np.array(rows, np.float64).reshape(-1, _COLUMNS)


def change_levels(pictures: Iterable[Pixels]) -> Floats:
    """How much each picture differs from the one before, in 8-bit levels."""
    coarse = (cv2.resize(p, (40, 30), interpolation=cv2.INTER_AREA) for p in pictures)
    return np.array([np.mean(cv2.absdiff(old, new)) for old, new in itertools.pairwise(coarse)])


def _moments(picture: NDArray[np.generic], waves: int) -> NDArray[np.float32]:
    planes = np.ascontiguousarray(np.moveaxis(picture, -1, 0), np.float32)
    return np.asarray((_DOWN[:waves] @ planes @ _ACROSS[:waves].T).ravel())
