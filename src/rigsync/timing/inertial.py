"""Turn an IMU's readings into something that an image is a smooth function of, like a pose."""

from __future__ import annotations

import numpy as np

from rigsync.timing.estimate import Floats

_DRIFT_S = 5.0  # Slower change in an integral is taken for gravity and bias. It spans two windows.


def rough_poses(times_s: Floats, readings: Floats) -> Floats:
    """Integrate (samples, 6) angular velocities and accelerations in the IMU's own frame.

    The result is (samples, 7): three angles, three positions, and the time. They are right only
    over a second or two, and the time lets a model make up for what was taken out as drift.
    """
    rates = readings[:, :3] - np.median(readings[:, :3], axis=0)
    positions = _without_drift(times_s, readings[:, 3:])
    for _ in range(2):
        positions = _without_drift(times_s, _integral(times_s, positions))
    return np.column_stack([_integral(times_s, rates), positions, times_s])


def _integral(times_s: Floats, values: Floats) -> Floats:
    """Integrate each column by the trapezoid rule, which adds no delay."""
    areas = (values[1:] + values[:-1]) / 2 * np.diff(times_s)[:, None]
    return np.vstack([np.zeros(values.shape[1]), np.cumsum(areas, axis=0)])


def _without_drift(times_s: Floats, values: Floats) -> Floats:
    """Subtract a centred moving average that is taken twice."""
    firsts = np.searchsorted(times_s, times_s - _DRIFT_S / 2)
    ends = np.searchsorted(times_s, times_s + _DRIFT_S / 2)
    drift = values
    for _ in range(2):
        sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(drift, axis=0)])
        drift = (sums[ends] - sums[firsts]) / (ends - firsts)[:, None]
    return values - drift
