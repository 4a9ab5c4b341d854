"""How well a smooth function of the joints explains what a sensor saw, at a trial delay.

The function is a Gaussian process, fitted to the change from each sample to the next, so that slow
drift and moved objects do no harm. A cost is twice the negative log likelihood.

`Corners` asks this of every tracked corner through a short window, in which it is a simple
function of one arm. That suits real scenes. `Levels` asks it of the whole picture's brightness and
colour through a whole recording. That suits scenes with few corners, and force sensors.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rigsync.timing.estimate import BLOCKS, Floats
from rigsync.timing.latency_evidence import Joints

# Smoothness, in standard deviations of the joints; and in seconds, for the model with no joints.
_CORNER_SCALES, _LEVEL_SCALES, _TIME_SCALES_S = (
    (3.0, 10.0, 30.0),
    (1.6, 3.0, 8.0),
    (0.15, 0.3, 0.6, 1.2),
)
_DECAYS = (0.65, 1.0)  # How much less each later joint of an arm matters.
_CORNER_NOISES, _LEVEL_NOISES = np.logspace(-8, 0, 17), (1e-5, 1e-4, 1e-3, 1e-2, 0.3)
_MAX_TUNED_JOINTS, _FACTOR = 16, 0.55
_COMBINATIONS = 6
_SAMPLES_PER_LEVEL = 2.5
_TINY = 1e-12


class Corners:
    """One window. `places` has a row for each of `times_s`."""

    def __init__(self, joints: Joints, spread: Floats, times_s: Floats, places: Floats) -> None:
        self._joints, self._spread, self._times_s = joints, spread, times_s
        self._whiten = _whitening(len(times_s) - 1)
        self._changes = self._whiten @ np.diff(places, axis=0)
        self._shapes = list(itertools.product(joints.arms, _CORNER_SCALES))
        # Any motion is smooth in time, so this is the cost that the joints must beat.
        by_time = self._costs(np.array([times_s[:, None] / s for s in _TIME_SCALES_S]))
        self._by_time = by_time.min(axis=(0, 1))

    def search(self, delays_s: Floats) -> Floats:
        """The cost at each delay, for a step of a corner. One that nothing explains costs 0."""
        shapes = [(arm, _CORNER_SCALES[1]) for arm in self._joints.arms]
        costs = np.minimum(self._table(delays_s, shapes).min(axis=1) - self._by_time, 0)
        return np.asarray(costs.mean(axis=1) / len(self._changes))

    def refine(self, delays_s: Floats) -> Floats | None:
        """The cost at each delay, of the corners that the joints explain, if there are any."""
        table = self._table(delays_s, self._shapes)
        costs = table[:, table.min(axis=0).argmin(axis=0), np.arange(table.shape[2])]
        costs = costs[:, costs.min(axis=0) < self._by_time]
        # Corners on one link say much the same, so their weight grows slower than their count.
        return costs.sum(axis=1) / np.sqrt(costs.shape[1]) if costs.size else None

    def _table(self, delays_s: Floats, shapes: Sequence[tuple[list[int], float]]) -> Floats:
        """By delay, by shape and noise, and by corner."""
        at = self._joints.at((self._times_s - delays_s[:, None]).ravel()) / self._spread
        at = at.reshape(len(delays_s), len(self._times_s), -1)
        return np.hstack([self._costs(at[..., arm] / scale) for arm, scale in shapes])

    def _costs(self, inputs: Floats) -> Floats:
        variances, modes = np.linalg.eigh(
            _scaled(self._whiten @ _of_changes(inputs) @ self._whiten.T)
        )
        variances = np.maximum(variances, 0)[:, None] + _CORNER_NOISES[:, None]
        unexplained = (1 / variances) @ (modes.swapaxes(1, 2) @ self._changes) ** 2
        volume = np.log(variances).sum(axis=2, keepdims=True)
        return np.asarray(len(self._changes) * np.log(unexplained + _TINY) + volume)


class Levels:
    """Runs of samples that one function explains. They may come from several recordings.

    Only the few combinations of levels that it explains best are scored, which leaves out
    whatever else changes in view: people, flicker, a clock drawn in the picture.
    """

    def __init__(self, runs: Sequence[tuple[Joints, Floats, Floats]], spread: Floats) -> None:
        self._runs, self._spread = runs, spread
        number = np.repeat(np.arange(len(runs)), [len(times_s) for _, times_s, _ in runs])
        steps = np.flatnonzero(np.diff(number) == 0)
        self._steps, self._ranks = np.ix_(steps, steps), np.zeros(len(spread))
        for arm in runs[0][0].arms:
            self._ranks[arm] = np.arange(len(arm))
        self._noise = _noise(len(number) - 1, drift=0.05)[self._steps]
        changes = np.diff(np.vstack([levels for _, _, levels in runs]), axis=0)[steps]
        root = np.linalg.cholesky(self._noise)
        self._features = root @ _principal(np.linalg.solve(root, changes))
        self.size = self._features[:, :_COMBINATIONS].size
        self._weights, self._noise_level = 0.8**self._ranks / 3 / spread, 1e-3

    def cost(self, delay_s: float) -> float:
        return self._cost(self._covariance(delay_s, self._weights), self._noise_level)

    def tune(self, delay_s: float) -> float:
        """Choose the smoothness and the noise. Returns what the joints gain over time alone."""
        shapes = itertools.product(_LEVEL_SCALES, _DECAYS)
        weights = (decay**self._ranks / scale / self._spread for scale, decay in shapes)

        def cost_of(weights: Floats) -> float:
            return self._cost(self._covariance(delay_s, weights), 1e-3)

        lowest, self._weights = min(((cost_of(w), w) for w in weights), key=lambda each: each[0])
        # How much a joint matters depends on the view, so each is then tried by itself.
        for joint in np.flatnonzero(self._weights)[:_MAX_TUNED_JOINTS]:
            for factor in _FACTOR, 1 / _FACTOR:
                before = lowest
                for _ in range(3):
                    tried = self._weights * factor ** (np.arange(len(self._weights)) == joint)
                    if (cost := cost_of(tried)) > lowest - 2:
                        break
                    lowest, self._weights = cost, tried
                if lowest < before:
                    break
        covariance = self._covariance(delay_s, self._weights)
        cost, self._noise_level = min((self._cost(covariance, n), n) for n in _LEVEL_NOISES)
        times_s = np.concatenate([t + 1e3 * n for n, (_, t, _) in enumerate(self._runs)])
        by_time = (
            _scaled(_of_changes(times_s[:, None] / s)[self._steps]) for s in _TIME_SCALES_S[:3]
        )
        return min(self._cost(each, n) for each in by_time for n in _LEVEL_NOISES[::2]) - cost

    def costs_without_blocks(self, delay_s: float) -> Floats:
        """The whole cost, and then the cost with each block of samples left out in turn."""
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
        rows = np.arange(len(self._noise))
        totals = self._without(self._noise, [rows[:0], *np.array_split(rows, BLOCKS)])
        return [np.linalg.inv(np.linalg.cholesky(t + 1e-6 * np.eye(len(t)))) for t, _ in totals]

    def _without(
        self, covariance: Floats, blocks: Sequence[NDArray[np.intp]]
    ) -> list[tuple[Floats, float]]:
        precision = np.linalg.inv(covariance)
        pulls, found = precision @ self._features, []
        for block in blocks:
            inner = precision[np.ix_(block, block)]
            lost = pulls[block].T @ np.linalg.solve(inner, pulls[block])
            found.append((self._features.T @ pulls - lost, float(np.linalg.slogdet(inner)[1])))
        return found

    def _covariance(self, delay_s: float, weights: Floats) -> Floats:
        at = np.vstack([joints.at(times_s - delay_s) for joints, times_s, _ in self._runs])
        return _scaled(_of_changes(at * weights)[self._steps])

    def _cost(self, covariance: Floats, noise_level: float) -> float:
        # One factorisation of the bordered matrix also solves for the features.
        count, features = len(covariance), self._features
        border = [features.T, 1e12 * np.eye(features.shape[1])]
        root = np.linalg.cholesky(
            np.block([[covariance + noise_level * self._noise, features], border])
        )
        solved, volume = root[count:, :count], 2 * np.log(root.diagonal()[:count]).sum()
        return _cost(solved @ solved.T, count, volume)


def _cost(unexplained: Floats, steps: int, log_volume: float) -> float:
    best = np.maximum(np.linalg.eigvalsh(unexplained)[:_COMBINATIONS], _TINY)
    return float(steps * np.log(best).sum() + len(best) * log_volume)


def _principal(changes: Floats) -> Floats:
    """Orthonormal combinations of the columns, few enough that none fits by chance."""
    size = np.sqrt((changes**2).mean(axis=0))
    # Weak columns are raised, but not so far that their noise would crowd out the rest.
    basis, strength, _ = np.linalg.svd(changes / np.sqrt(size * size.max() + _TINY), False)
    count = min(int((strength > 1e-6 * strength[0]).sum()), int(len(basis) / _SAMPLES_PER_LEVEL))
    return np.asarray(basis[:, :count])


def _of_changes(inputs: Floats) -> Floats:
    """The covariance of a smooth function's changes from each row of `inputs` to the next."""
    inputs = inputs - inputs.mean(axis=-2, keepdims=True)
    half = (inputs**2).sum(axis=-1, keepdims=True) / 2
    closeness = inputs @ inputs.swapaxes(-1, -2) - half - half.swapaxes(-1, -2)
    return np.asarray(np.diff(np.diff(np.exp(np.maximum(closeness, -50)), axis=-1), axis=-2))


def _scaled(covariance: Floats) -> Floats:
    mean = np.trace(covariance, axis1=-2, axis2=-1) / covariance.shape[-1]
    return np.asarray(covariance / (mean[..., None, None] + 1e-9))


def _noise(steps: int, drift: float) -> Floats:
    """Of changes. Most noise is in each sample alone, and `drift` of it adds up."""
    alone = 2 * np.eye(steps) - np.eye(steps, k=1) - np.eye(steps, k=-1)
    return np.asarray(drift * np.eye(steps) + (1 - drift) * alone)


@functools.lru_cache(maxsize=32)
def _whitening(steps: int) -> Floats:
    return np.linalg.inv(np.linalg.cholesky(_noise(steps, drift=0.2)))
