"""Tell motion from rest, in any units."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rigsync.timing.sampling import Values

WINDOW_S = 0.25
_SHARE_OF_RANGE = 0.005
_NOISE_FACTOR = 8
_MAX_FLICKER = 0.3  # A gripper that flips between 0 and 1 is moving.


def moving(values: Values, rate_hz: float) -> NDArray[np.bool_]:
    """Flag each row around which any column changes by more than noise could explain.

    `values` is (rows, columns) at `rate_hz`, and the change is taken over 0.25 s. With fewer than
    three rows, none is flagged.
    """
    if len(values) < 3:
        return np.zeros(len(values), bool)
    rows, half = np.arange(len(values)), max(1, round(WINDOW_S * rate_hz / 2))
    change = np.abs(values[np.minimum(rows + half, rows[-1])] - values[np.maximum(rows - half, 0)])
    span = np.ptp(values, axis=0)
    noise = np.median(np.abs(np.diff(values, 2, axis=0)), axis=0)
    # An encoder at rest flickers: it goes to and fro, and gets no further than a few steps.
    steps = np.diff(values, axis=0)
    to_and_fro = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0)) > 3
    flicker = np.where(to_and_fro & (span <= 3 * np.abs(steps).max(axis=0)), span, 0)
    flicker = np.minimum(flicker, _MAX_FLICKER)
    threshold = np.maximum(np.maximum(_SHARE_OF_RANGE * span, _NOISE_FACTOR * noise), flicker)
    result: NDArray[np.bool_] = np.any(change > threshold, axis=1)
    return result
