"""Summaries that merge, so that a dataset's statistics never need its older rows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}

# Bins are a power of two wide and aligned to zero, so a finer grid merges exactly into a coarser
# one. The range spans over half of the bins: a quantile is off by under 1/1024 of the range.
_BINS = 2048

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Summary:
    """Moments and a histogram for each dimension of a feature. `squares` is about the mean."""

    low: Floats
    high: Floats
    mean: Floats
    squares: Floats
    bins: Floats

    @classmethod
    def of(cls, values: NDArray[Any], counts: NDArray[Any] | None = None) -> Summary:
        """Summarise `values`, one row a sample. Each occurs `counts` times, or once.

        Only a label that was copied from a dataset can be other than finite. That counts as 0.
        """
        values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        values = values.reshape(len(values), -1)
        weights = np.ones_like(values) if counts is None else counts.reshape(values.shape)
        low = np.where(weights > 0, values, np.inf).min(axis=0)
        high = np.where(weights > 0, values, -np.inf).max(axis=0)
        mean = low + np.average(values - low, axis=0, weights=weights)
        squares = (weights * (values - mean) ** 2).sum(axis=0)
        return cls(low, high, mean, squares, _histogram(values, weights, low, high))

    def __add__(self, other: Summary) -> Summary:
        """Return the statistics of both sets of values together."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        mine, theirs = self.bins.sum(axis=0), other.bins.sum(axis=0)
        share, shift = theirs / (mine + theirs), other.mean - self.mean
        edges = np.concatenate([self._edges(), other._edges()])
        return Summary(
            low,
            high,
            self.mean + shift * share,
            self.squares + other.squares + shift**2 * mine * share,
            _histogram(edges, np.concatenate([self.bins, other.bins]), low, high),
        )

    def figures(self) -> dict[str, Floats]:
        """Return `min`, `max`, `mean`, `std` and the `QUANTILES`, each with a value a dimension.

        The quantiles come from the histogram, and are off by under 1/1024 of the range.
        """
        below, edges = self.bins.cumsum(axis=0), self._edges()
        count = below[-1]

        def ranked(rank: Floats) -> Floats:
            value: Floats = edges[(below > rank).argmax(axis=0), np.arange(len(rank))]
            return value

        std = np.sqrt(self.squares / count)
        figures = {"min": self.low, "max": self.high, "mean": self.mean, "std": std}
        for name, share in QUANTILES.items():
            rank = share * (count - 1)
            lower, upper = ranked(np.floor(rank)), ranked(np.ceil(rank))
            figures[name] = lower + (upper - lower) * (rank % 1)
        return figures

    def _edges(self) -> Floats:
        """Return the least value that each bin can hold."""
        origin, width = _grid(self.low, self.high)
        edges: Floats = (origin + np.arange(len(self.bins))[:, None]) * width
        return np.maximum(edges, self.low)


def _grid(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return each dimension's histogram grid: its first bin's number from zero, and a bin's width.

    The width is a power of two, and only widens as the range from `low` to `high` grows.
    """
    finest = np.maximum(np.maximum(-low, high) * 2.0**-52, 2.0**-200)
    width = np.ldexp(1.0, np.frexp(np.maximum((high - low) / _BINS, finest))[1])
    return np.floor(low / width), width


def _histogram(values: Floats, weights: NDArray[Any], low: Floats, high: Floats) -> Floats:
    """Count each column's weighted values into bins between `low` and `high`."""
    origin, width = _grid(low, high)
    numbers = np.clip(np.floor(values / width) - origin, 0, _BINS).astype(np.intp)
    columns = zip(numbers.T, weights.T, strict=True)
    return np.stack([np.bincount(n, w, _BINS + 1) for n, w in columns], axis=1).astype(np.float64)


def save_summaries(path: Path, summaries: dict[str, Summary]) -> None:
    """Save summaries with one array for each feature: four rows of moments, then the bins."""
    arrays: dict[str, Any] = {
        key: np.vstack([s.low, s.high, s.mean, s.squares, s.bins]) for key, s in summaries.items()
    }
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_summaries(path: Path) -> dict[str, Summary]:
    """Read the statistics of each feature from a file."""
    with path.open("rb") as file, np.load(file) as arrays:
        return {key: Summary(a[0], a[1], a[2], a[3], a[4:]) for key, a in arrays.items()}
