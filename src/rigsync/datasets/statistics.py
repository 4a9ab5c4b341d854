"""Summaries that merge, so that a dataset's statistics never need its older rows."""

from __future__ import annotations

import zipfile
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
        values = values.reshape(len(values), -1)
        weights = np.ones((len(values), 1)) if counts is None else counts.reshape(values.shape)
        weights = np.broadcast_to(weights, values.shape)
        # One dimension at a time, so that an hour's rows are never copied whole.
        columns = [_of_column(*pair) for pair in zip(values.T, weights.T, strict=True)]
        return cls(*(np.stack(field, axis=-1) for field in zip(*columns, strict=True)))

    def __add__(self, other: Summary) -> Summary:
        """Return the statistics of both sets of values together."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        mine, theirs = self.bins.sum(axis=0), other.bins.sum(axis=0)
        share, shift = theirs / (mine + theirs), other.mean - self.mean
        bins = self._rebinned(low, high) + other._rebinned(low, high)
        return Summary(
            low,
            high,
            self.mean + shift * share,
            self.squares + other.squares + shift**2 * mine * share,
            bins,
        )

    def figures(self) -> dict[str, Floats]:
        """Return `min`, `max`, `mean`, `std` and the `QUANTILES`, each with a value a dimension.

        The quantiles come from the histogram, and are off by under 1/1024 of the range.
        """
        below = self.bins.cumsum(axis=0)
        count = below[-1]
        ranks = np.outer(list(QUANTILES.values()), count - 1)

        def ranked(whole_ranks: Floats) -> Floats:
            pairs = zip(below.T, whole_ranks.T, strict=True)
            numbers = np.array([np.searchsorted(*pair, side="right") for pair in pairs]).T
            return self._edges(numbers, np.arange(len(count)))

        lower, upper = ranked(np.floor(ranks)), ranked(np.ceil(ranks))
        quantiles = dict(zip(QUANTILES, lower + (upper - lower) * (ranks % 1), strict=True))
        std = np.sqrt(self.squares / count)
        return {"min": self.low, "max": self.high, "mean": self.mean, "std": std, **quantiles}

    def _edges(self, numbers: NDArray[np.intp], dimensions: NDArray[np.intp]) -> Floats:
        """Return the least value that each of these bins can hold, in these dimensions."""
        origin, width = _grid(self.low, self.high)
        edges: Floats = (origin[dimensions] + numbers) * width[dimensions]
        return np.maximum(edges, self.low[dimensions])

    def _rebinned(self, low: Floats, high: Floats) -> Floats:
        """Return its histogram on the grid of a range that holds its own."""
        origin, width = _grid(low, high)
        if np.array_equal((origin, width), _grid(self.low, self.high)):
            return self.bins
        numbers, dimensions = np.nonzero(self.bins)
        edges = self._edges(numbers, dimensions)
        moved = _bin_numbers(edges, origin[dimensions], width[dimensions])
        bins = np.zeros_like(self.bins)
        np.add.at(bins, (moved, dimensions), self.bins[numbers, dimensions])
        return bins


def _of_column(values: NDArray[Any], weights: NDArray[Any]) -> tuple[Any, ...]:
    """Return the fields of a `Summary` of one dimension, whose values occur `weights` times."""
    values = values.astype(np.float64)
    values[~np.isfinite(values)] = 0
    present = values[weights > 0]
    low, high = present.min(), present.max()
    mean = low + ((values - low) * weights).sum() / weights.sum()
    squares = (weights * (values - mean) ** 2).sum()
    bins = np.bincount(_bin_numbers(values, *_grid(low, high)), weights, _BINS + 1)
    return low, high, mean, squares, bins


def _grid(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return each dimension's histogram grid: its first bin's number from zero, and a bin's width.

    The width is a power of two, and only widens as the range from `low` to `high` grows.
    """
    finest = np.maximum(np.maximum(-low, high) * 2.0**-52, 2.0**-200)
    width = np.ldexp(1.0, np.frexp(np.maximum((high - low) / _BINS, finest))[1])
    return np.floor(low / width), width


def _bin_numbers(values: Floats, origin: Floats, width: Floats) -> NDArray[np.intp]:
    """Return the bin of each value on a `_grid`."""
    return np.clip(np.floor(values / width) - origin, 0, _BINS).astype(np.intp)


def save_summaries(path: Path, summaries: dict[str, Summary]) -> None:
    """Save summaries with one array for each feature: four rows of moments, then the bins."""
    # NumPy's own compression takes four times as long, for files that are a little smaller.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, own in summaries.items():
            with archive.open(f"{key}.npy", "w") as file:
                np.save(file, np.vstack([own.low, own.high, own.mean, own.squares, own.bins]))


def load_summaries(path: Path) -> dict[str, Summary]:
    """Read the statistics of each feature from a file."""
    with path.open("rb") as file, np.load(file) as arrays:
        return {key: Summary(a[0], a[1], a[2], a[3], a[4:]) for key, a in arrays.items()}
