"""How well a smooth function of the joints explains what a sensor saw.

The function is a Gaussian process, fitted to the change over each step so that slow drift and
moved objects do no harm. Only the few combinations of features that it explains best are scored,
which leaves out whatever else changes in view: people, flicker, a clock drawn in the picture.
"""

from __future__ import annotations

import numpy as np

from rigsync.timing.estimate import BLOCKS, Floats

COMBINATIONS = 6
NOISE_LEVELS = np.logspace(-5, 1, 13)  # Variance, as a share of the signal's.
_STEPS_PER_FEATURE = 2.5
_TINY = 1e-9


def principal_features(changes: Floats) -> Floats:
    """Orthonormal combinations of the columns, few enough that none fits by chance."""
    size = np.sqrt((changes**2).mean(axis=0))
    # Weak columns are raised, but not so far that their noise would crowd out the rest.
    scaled = changes / np.sqrt(size * size.max() + _TINY)
    basis, strength, _ = np.linalg.svd(scaled, full_matrices=False)
    count = min(int((strength > 1e-6 * strength[0]).sum()), int(len(basis) / _STEPS_PER_FEATURE))
    return np.asarray(basis[:, :count])


class Fit:
    """`before` and `after` say where each step began and ended, in units of the smoothness."""

    def __init__(self, before: Floats, after: Floats, features: Floats) -> None:
        across = _similarity(before, after)
        covariance = _similarity(before, before) + _similarity(after, after) - across - across.T
        variances, self._modes = np.linalg.eigh(covariance / (covariance.diagonal().mean() + _TINY))
        self._variances = np.maximum(variances, 0)
        self._features = features
        self._in_modes = self._modes.T @ features

    def cost(self, noise: float) -> float:
        """Twice the negative log likelihood, less that of features which are all noise."""
        variances = self._variances + noise
        unexplained = (self._in_modes.T / variances) @ self._in_modes
        return _cost(unexplained, len(variances), np.log(variances).sum())

    def best(self) -> tuple[float, float]:
        """The lowest cost, and the noise level that gives it."""
        return min((self.cost(noise), noise) for noise in NOISE_LEVELS.tolist())

    def costs_without_blocks(self, noise: float) -> Floats:
        """The cost with each block of steps left out in turn."""
        variances, features = self._variances + noise, self._features
        precision = (self._modes / variances) @ self._modes.T
        pulls = precision @ features
        costs = []
        for block in np.array_split(np.arange(len(features)), BLOCKS):
            inner = precision[np.ix_(block, block)]
            lost = pulls[block].T @ np.linalg.solve(inner, pulls[block])
            rest = np.eye(features.shape[1]) * (1 + 1e-6) - features[block].T @ features[block]
            whiten = np.linalg.inv(np.linalg.cholesky(rest))
            unexplained = whiten @ (features.T @ pulls - lost) @ whiten.T
            volume = np.log(variances).sum() + np.linalg.slogdet(inner)[1]
            costs.append(_cost(unexplained, len(features) - len(block), volume))
        return np.array(costs)


def _cost(unexplained: Floats, steps: int, log_volume: float) -> float:
    best = np.maximum(np.linalg.eigvalsh(unexplained)[:COMBINATIONS], _TINY)
    return float(steps * np.log(best).sum() + len(best) * log_volume)


def _similarity(a: Floats, b: Floats) -> Floats:
    closeness = a @ b.T - ((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1)) / 2
    return np.asarray(np.exp(np.maximum(closeness, -50)))
