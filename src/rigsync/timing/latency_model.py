"""How well a smooth function of the joints explains what a sensor saw, at a trial delay.

The function is a Gaussian process, fitted to the change from each sample to the next, so that slow
drift and moved objects do no harm. A cost is twice the negative log likelihood.

`Corners` asks this of every tracked corner through a short window, in which it is a simple
function of one arm. That suits real scenes. `Levels` asks it of the whole image's brightness and
colour through a whole episode. That suits scenes with few corners, and force sensors.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import BLOCKS, Floats
from rigsync.timing.traces import Joints

# Length scales of the Gaussian process: in standard deviations of the joints, and in seconds for
# the rival that knows no joints. Each fit takes the likeliest, so only their range matters.
_CORNER_SCALES = (3.0, 10.0, 30.0)
_LEVEL_SCALES = (1.6, 3.0, 8.0)
_TIME_SCALES_S = (0.15, 0.3, 0.6, 1.2)
# Variances of the noise to try, as shares of the signal's.
_CORNER_NOISES = np.logspace(-8, 0, 17)
_LEVEL_NOISES = (1e-5, 1e-4, 1e-3, 1e-2, 0.3)
_DECAYS = (0.65, 1.0)  # How much less each later joint of an arm matters.
_MAX_TUNED_JOINTS = 16  # Each costs several fits.
_TUNING_FACTOR = 0.55  # By which a joint's weight is tried lower and higher.
_COMBINATIONS = 6  # Of the levels, that are scored: about as many as an arm has joints.
_SAMPLES_PER_LEVEL = 2.5  # With fewer, some combination of the levels fits by chance.
_TINY = 1e-12


class Corners:
    """The corners of one window. `places` is (times, coordinates).

    Costs are relative to a function of time alone. Any motion is smooth in time, so the joints
    explain a coordinate only where its cost is below zero.
    """

    def __init__(self, joints: Joints, times_s: Floats, places: Floats) -> None:
        """Prepare to explain tracked image points by the joints, and by time alone."""
        self._joints = joints
        self._times_s = times_s
        self._whiten = _whitening(len(times_s) - 1)
        self._changes = self._whiten @ np.diff(places, axis=0)
        by_time = self._costs(np.array([times_s[:, None] / scale for scale in _TIME_SCALES_S]))
        self._by_time = by_time.min(axis=(0, 1))

    def search(self, delays_s: Floats, arms: Sequence[list[int]]) -> Floats:
        """Return how badly each arm explains each coordinate, as (arms, delays, coordinates).

        An arm is a list of joint columns. A cost is for one step between frames, and is below zero
        where the joints explain more than time alone does. Only one length scale is tried.
        """
        tables = [self._table(delays_s, [(arm, _CORNER_SCALES[1])]).min(axis=1) for arm in arms]
        return np.asarray(np.array(tables) / len(self._changes))

    def refine(self, delays_s: Floats, arms: Sequence[list[int]]) -> Floats:
        """Return how badly the joints explain each coordinate, as (delays, coordinates).

        Each coordinate takes the arm, length scale and noise that fit it best. Lower is better, and
        the cost is zero for one that nothing explains better than time alone.
        """
        table = self._table(delays_s, list(itertools.product(arms, _CORNER_SCALES)))
        costs = table[:, table.min(axis=0).argmin(axis=0), np.arange(table.shape[2])]
        is_explained = costs.min(axis=0) < 0
        # Corners on one link say much the same, so their weight grows slower than their count.
        return np.where(is_explained, costs, 0) / math.sqrt(max(is_explained.sum(), 1))

    def _table(self, delays_s: Floats, shapes: Sequence[tuple[list[int], float]]) -> Floats:
        """Fit each arm and length scale. The costs are (delays, shapes x noises, coordinates)."""
        poses = self._joints.at((self._times_s - delays_s[:, None]).ravel()) / self._joints.spread
        poses = poses.reshape(len(delays_s), len(self._times_s), -1)
        costs = np.hstack([self._costs(poses[..., arm] / scale) for arm, scale in shapes])
        return np.asarray(costs - self._by_time)

    def _costs(self, inputs: Floats) -> Floats:
        """Fit a Gaussian process of (trials, times, inputs) to every coordinate.

        Return twice the negative log likelihood, as (trials, noise levels, coordinates).
        """
        variances, modes = np.linalg.eigh(
            _scaled(self._whiten @ _of_changes(inputs) @ self._whiten.T)
        )
        variances = np.maximum(variances, 0)[:, None] + _CORNER_NOISES[:, None]
        unexplained = (1 / variances) @ (modes.swapaxes(1, 2) @ self._changes) ** 2
        volume = np.log(variances).sum(axis=2, keepdims=True)
        return np.asarray(len(self._changes) * np.log(unexplained + _TINY) + volume)


class Levels:
    """Samples that one function explains. `levels` is (times, readings).

    Only the few combinations of levels that it explains best are scored, which leaves out
    whatever else changes in view: people, flicker, a clock drawn in the image.
    """

    def __init__(self, joints: Joints, times_s: Floats, levels: Floats) -> None:
        """Prepare to explain a sensor's (times, readings) forces or brightnesses by the joints."""
        self._joints = joints
        self._times_s = times_s
        self._ranks = np.zeros(len(joints.spread))
        for arm in reversed(joints.arms):
            self._ranks[arm] = np.arange(len(arm))
        self._noise = _noise(len(times_s) - 1, drift=0.05)
        root = np.linalg.cholesky(self._noise)
        self._features = root @ _principal(np.linalg.solve(root, np.diff(levels, axis=0)))
        self.size = self._features[:, :_COMBINATIONS].size
        self._weights = 0.8**self._ranks / 3 / joints.spread
        self._noise_level = 1e-3

    def cost(self, delay_s: float) -> float:
        """Return how badly the joints explain the samples at this delay. Lower is better.

        The cost is twice the negative log likelihood, up to a constant.
        """
        return self._cost(self._covariance(delay_s, self._weights), self._noise_level)

    def gain(self, delay_s: float) -> float:
        """Return how much lower the cost is by the joints at this delay than by time alone.

        This also sets the noise level that later costs use, to the one that fits best here.
        """
        covariance = self._covariance(delay_s, self._weights)
        cost, self._noise_level = min((self._cost(covariance, n), n) for n in _LEVEL_NOISES)
        by_time = (_scaled(_of_changes(self._times_s[:, None] / s)) for s in _TIME_SCALES_S[:3])
        return min(self._cost(rival, n) for rival in by_time for n in _LEVEL_NOISES[::2]) - cost

    def tune(self, delay_s: float) -> None:
        """Set each joint's length scale to what fits best at this delay, by coordinate descent."""

        def cost_of(weights: Floats) -> float:
            return self._cost(self._covariance(delay_s, weights), 1e-3)

        shapes = itertools.product(_LEVEL_SCALES, _DECAYS)
        starts = [decay**self._ranks / scale / self._joints.spread for scale, decay in shapes]
        costs = list(map(cost_of, starts))
        lowest = min(costs)
        self._weights = starts[costs.index(lowest)]
        # How much a joint matters depends on the view, so each is then tried by itself.
        for joint in np.flatnonzero(self._weights)[:_MAX_TUNED_JOINTS]:
            for factor in _TUNING_FACTOR, 1 / _TUNING_FACTOR:
                before = lowest
                for _ in range(3):
                    tried = self._weights.copy()
                    tried[joint] *= factor
                    if (cost := cost_of(tried)) > lowest - 2:
                        break
                    lowest = cost
                    self._weights = tried
                if lowest < before:
                    break

    def costs_without_blocks(self, delay_s: float) -> Floats:
        """Return the whole cost, and then the cost with each block of samples left out in turn."""
        covariance = self._covariance(delay_s, self._weights) + self._noise_level * self._noise
        volume, rows = np.linalg.slogdet(covariance)[1], np.arange(len(covariance))
        blocks = [rows[:0], *np.array_split(rows, BLOCKS)]
        costs = []
        for block, (unexplained, inner), whiten in zip(
            blocks, self._without(covariance, blocks), self._whitenings, strict=True
        ):
            costs.append(
                _cost(whiten @ unexplained @ whiten.T, len(rows) - len(block), volume + inner)
            )
        return np.array(costs)

    @functools.cached_property
    def _whitenings(self) -> list[Floats]:
        """Return matrices that decorrelate the noise: for all frames, and without each block."""
        rows = np.arange(len(self._noise))
        totals = self._without(self._noise, [rows[:0], *np.array_split(rows, BLOCKS)])
        return [np.linalg.inv(np.linalg.cholesky(t + 1e-6 * np.eye(len(t)))) for t, _ in totals]

    def _without(
        self, covariance: Floats, blocks: Sequence[NDArray[np.intp]]
    ) -> list[tuple[Floats, float]]:
        """Return the unexplained scatter and the change of log volume without each block."""
        precision = np.linalg.inv(covariance)
        pulls, refits = precision @ self._features, []
        for block in blocks:
            inner = precision[np.ix_(block, block)]
            lost = pulls[block].T @ np.linalg.solve(inner, pulls[block])
            refits.append((self._features.T @ pulls - lost, float(np.linalg.slogdet(inner)[1])))
        return refits

    def _covariance(self, delay_s: float, weights: Floats) -> Floats:
        """Return the scaled covariance of the weighted joints' changes at a trial delay."""
        return _scaled(_of_changes(self._joints.at(self._times_s - delay_s) * weights))

    def _cost(self, covariance: Floats, noise_level: float) -> float:
        """Return twice the Gaussian process's negative log likelihood, up to a constant."""
        # One factorisation of the bordered matrix also solves for the features.
        count, features = len(covariance), self._features
        border = [features.T, 1e12 * np.eye(features.shape[1])]
        root = np.linalg.cholesky(
            np.block([[covariance + noise_level * self._noise, features], border])
        )
        solved, volume = root[count:, :count], 2 * np.log(root.diagonal()[:count]).sum()
        return _cost(solved @ solved.T, count, volume)


def _cost(unexplained: Floats, steps: int, log_volume: float) -> float:
    """Return twice the negative log likelihood of the best explained combinations of features.

    `unexplained` is their (features, features) scatter over `steps` changes, of which up to six
    combinations count. `log_volume` is the log determinant of the model's covariance.
    """
    best = np.maximum(np.linalg.eigvalsh(unexplained)[:_COMBINATIONS], _TINY)
    return float(steps * np.log(best).sum() + len(best) * log_volume)


def _principal(changes: Floats) -> Floats:
    """Return orthonormal combinations of the columns, few enough that none fits by chance."""
    size = np.sqrt((changes**2).mean(axis=0))
    # Weak columns are raised, but not so far that their noise would crowd out the rest.
    basis, strength, _ = np.linalg.svd(changes / np.sqrt(size * size.max() + _TINY), False)
    count = min(int((strength > 1e-6 * strength[0]).sum()), int(len(basis) / _SAMPLES_PER_LEVEL))
    return np.asarray(basis[:, :count])


def _of_changes(inputs: Floats) -> Floats:
    """Return the covariance of a smooth function's changes from each row to the next.

    The function is a Gaussian process with a squared-exponential kernel of length 1. `inputs` is
    (..., rows, dimensions), and the result is (..., rows - 1, rows - 1).
    """
    inputs = inputs - inputs.mean(axis=-2, keepdims=True)
    half = (inputs**2).sum(axis=-1, keepdims=True) / 2
    closeness = inputs @ inputs.swapaxes(-1, -2) - half - half.swapaxes(-1, -2)
    return np.asarray(np.diff(np.diff(np.exp(np.maximum(closeness, -50)), axis=-1), axis=-2))


def _scaled(covariance: Floats) -> Floats:
    """Divide each covariance matrix by the mean of its diagonal."""
    mean = np.trace(covariance, axis1=-2, axis2=-1) / covariance.shape[-1]
    return np.asarray(covariance / (mean[..., None, None] + 1e-9))


def _noise(steps: int, drift: float) -> Floats:
    """Return the covariance of changes in noise that is white but for a share that drifts."""
    alone = 2 * np.eye(steps) - np.eye(steps, k=1) - np.eye(steps, k=-1)
    return np.asarray(drift * np.eye(steps) + (1 - drift) * alone)


@functools.lru_cache(maxsize=32)
def _whitening(steps: int) -> Floats:
    """Return the matrix that decorrelates the noise of so many changes between frames."""
    return np.linalg.inv(np.linalg.cholesky(_noise(steps, drift=0.2)))
