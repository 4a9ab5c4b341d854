"""Put samples in stamp order, ready for alignment, and say what that left out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.pictures.video import VideoIndex
from rigsync.bags.samples import Samples
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind
from rigsync.timing.align import Alignment
from rigsync.timing.rotations import without_flips
from rigsync.timing.sampling import FOREVER_NS, Flags, Sampler, Times, Values, at_rest, blend


@dataclass(frozen=True)
class Series:
    """Strictly rising stamps, and for each a full row of finite numbers or a picture's place.

    For a video, `values` has the place of every packet, and `video` says which to decode.
    """

    stream: Stream
    stamps_ns: Times
    values: NDArray[Any]
    notes: tuple[str, ...] = ()
    video: VideoIndex | None = None

    @property
    def at_rest(self) -> Flags | None:
        return at_rest(self.stream, self.values)

    def windows(self, last_rows: NDArray[np.intp]) -> Values:
        """For each row, the samples of the window that ends there, side by side."""
        rows = np.maximum(last_rows[:, None] + np.arange(1 - self.stream.window, 1), 0)
        return np.asarray(self.values[rows]).reshape(len(rows), -1)


def to_series(rig: Rig, name: str, samples: Samples) -> Series:
    """Of equal stamps the first to arrive counts. A sample that is not finite counts as lost."""
    stream = rig.streams[name]
    if samples.delay_ns.any():
        samples = _points_that_applied(samples)
    elif _is_flawless(samples) and not (stream.preset and stream.preset.quaternion):
        return Series(stream, samples.stamps_ns, samples.values)  # No copy of an hour's data.
    stamps_ns = samples.stamps_ns + samples.delay_ns
    finite = (np.isfinite(samples.values) | ~samples.present).all(axis=1)
    used = np.zeros(len(samples), bool)
    parts = []
    for columns in _published_together(samples.present):
        rows = np.flatnonzero(finite & samples.present[:, columns[0]])
        rows = rows[np.unique(stamps_ns[rows], return_index=True)[1]]
        used[rows] = True
        parts.append((columns, rows))
    whole = samples.present.any(axis=1)
    counts = {
        "are not finite": ~finite,
        "repeat a stamp": whole & finite & ~used,
        "are cut short": ~whole,
    }
    notes = tuple(
        f"{name}: {int(mask.sum())} samples {what} and were not used"
        for what, mask in counts.items()
        if mask.any()
    )
    if len(parts) == 1 or not all(len(rows) for _, rows in parts):
        rows = min((rows for _, rows in parts), key=len)
        if (turn := stream.preset and stream.preset.quaternion) and len(rows):
            values = samples.values[rows]
            values[:, turn] = without_flips(values[:, turn])
            return Series(stream, stamps_ns[rows], values, notes)
        return Series(stream, stamps_ns[rows], samples.values[rows], notes)

    # Joints that are published apart are each sampled, by the stream's rule, at every stamp.
    sampler = replace(Sampler.of(rig, name), offset_ns=0)
    merged_ns = np.unique(stamps_ns[used])
    values = np.empty((len(merged_ns), len(stream.fields)))
    complete = np.ones(len(merged_ns), bool)
    for columns, rows in parts:
        match = sampler.match(stamps_ns[rows], merged_ns)
        before, after = samples.values[rows[match.before]], samples.values[rows[match.after]]
        values[:, columns] = blend(stream, before, after, match.weight)[:, columns]
        complete &= match.valid
    return Series(stream, merged_ns[complete], values[complete], notes)


def values_at(series: Mapping[str, Series], alignment: Alignment) -> dict[str, Values]:
    """The numbers of each stream that has any, one row a step."""
    return {
        name: blend(each.stream, each.values[match.before], each.values[match.after], match.weight)
        for name, match in alignment.matches.items()
        if not (each := series[name]).stream.is_picture and each.stream.kind is not Kind.TEXT
    }


def _is_flawless(samples: Samples) -> bool:
    is_rising = (samples.stamps_ns[1:] > samples.stamps_ns[:-1]).all()
    with np.errstate(all="ignore"):
        return bool(is_rising and samples.present.all() and np.isfinite(samples.values.sum()))


def _points_that_applied(samples: Samples) -> Samples:
    """A trajectory's points lapse when a later one starts."""
    sent_ns, message = np.unique(samples.received_ns, return_inverse=True)
    starts_ns = np.full(len(sent_ns) + 1, FOREVER_NS)
    np.minimum.at(starts_ns, message, samples.stamps_ns)
    replaced_ns = np.minimum.accumulate(starts_ns[::-1])[::-1][message + 1]
    # A lone point is the operator's target even if the next one overtakes it.
    alone = np.bincount(message)[message] == 1
    return samples[np.flatnonzero(alone | (samples.stamps_ns + samples.delay_ns < replaced_ns))]


def _published_together(present: NDArray[np.bool_]) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for column in range(present.shape[1]):
        groups.setdefault(present[:, column].tobytes(), []).append(column)
    return list(groups.values())
