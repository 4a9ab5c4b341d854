"""Put samples in stamp order, ready for alignment, and say what that left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.image import Fallback, Image
from rigsync.bags.images.video import VideoIndex
from rigsync.bags.long_arrays import GrowingArray, map_rows, take_rows, windows
from rigsync.bags.samples import Samples
from rigsync.spec.rig import Rig
from rigsync.spec.stream import STATE_KINDS, Stream
from rigsync.spec.vocabulary import Kind, Rule
from rigsync.timing.align import Alignment
from rigsync.timing.repeats import could_be_stale, stale_readings
from rigsync.timing.rotations import without_flips
from rigsync.timing.sampling import FOREVER_NS, Flags, Match, Sampler, Times, Values, at_rest, blend

_TIE_NS = 1000

# Takes a series, a fallback, halvings and whether to defer. Gives the reader of its images.
Footage = Callable[["Series", Fallback | None, int, bool], Callable[[int], Image]]


class Repeats(NamedTuple):
    """When a camera gave its last frame again, and what share of its frames in motion those are.

    `stored` is the camera's series with those frames still in it.
    """

    stamps_ns: Times
    share: float
    stored: Series


@dataclass(frozen=True)
class Series:
    """Strictly rising stamps, and for each a full row of finite numbers or an image's place.

    For a video, `values` has the place of every packet, and `video` says which to decode.
    With `may_leap`, a column may be a switch, a quaternion or an angle that wraps, for all we know.
    Where its faces are blurred, `unblurred` is the series as it was recorded.

    Where reading has decoded every image without an error, `image_facts` has a row for each, and
    `small_frames` may still hold the first of them.
    """

    stream: Stream
    stamps_ns: Times
    values: NDArray[Any]
    notes: tuple[str, ...] = ()
    video: VideoIndex | None = None
    footage: Footage | None = None
    repeats: Repeats | None = None
    may_leap: bool = False
    unblurred: Series | None = None
    image_facts: NDArray[Any] | None = None
    small_frames: Sequence[av.VideoFrame] = ()

    @property
    def for_measuring(self) -> Series:
        """Return it without any blur, for a reader that takes only numbers from the images."""
        return self.unblurred or self

    @property
    def delivered_ns(self) -> Times:
        """Return the stamps of all its samples, with the repeats that were taken out."""
        if self.repeats is None:
            return self.stamps_ns
        return np.union1d(self.stamps_ns, self.repeats.stamps_ns)

    def at(self, match: Match) -> Values:
        """Return its values at the steps of a match, interpolated, with a row for each step.

        With `may_leap`, a column that jumps by over half its range between two samples takes the
        closer sample and is not blended. Steps that are not valid get a value too.
        """
        before = take_rows(self.values, match.before)
        after = take_rows(self.values, match.after)
        blended = blend(self.stream, before, after, match.weight)
        if not self.may_leap:
            return blended
        is_leap = np.abs(after - before) > np.ptp(self.values, axis=0) / 2
        return np.where(is_leap, self.values[match.closest], blended)

    @property
    def at_rest(self) -> Flags | None:
        """Tell for each sample of a velocity command whether it is zero. Others give None."""
        return at_rest(self.stream, self.values)

    def windows(self, last_rows: NDArray[np.intp]) -> Values:
        """Return the `stream.window` samples that end at each of these rows, flattened to one row.

        The oldest comes first. A window that would begin before the series repeats its first
        sample.
        """
        rows = np.maximum(last_rows[:, None] + np.arange(1 - self.stream.window, 1), 0)
        return np.asarray(self.values[rows]).reshape(len(rows), -1)


def to_series(rig: Rig, name: str, samples: Samples) -> Series:
    """Sort the samples of the stream `name` by stamp, and drop and note those that cannot be used.

    Of equal stamps the first to arrive counts. A sample that is not finite counts as lost, and so
    does an image that was cut short. Trajectory points that a later trajectory replaced are
    dropped, and quaternion signs are made continuous. Joints that come in separate messages are
    resampled onto all of their stamps, so that every row is full.
    """
    stream = rig.streams[name]
    if samples.delay_ns.any():
        samples = _points_that_applied(samples)
    elif _is_flawless(samples) and not (stream.preset and stream.preset.quaternion):
        return Series(stream, samples.stamps_ns, samples.values)  # No copy of an hour's data.
    stamps_ns = samples.stamps_ns + samples.delay_ns
    finite = map_rows(_is_finite, samples.values, samples.present)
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
        values = take_rows(samples.values, rows)
        if (turn := stream.preset and stream.preset.quaternion) and len(rows):
            values[:, turn] = without_flips(values[:, turn])
        return Series(stream, stamps_ns[rows], values, notes)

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


def on_new_frames(series: Series, match: Match, steps_ns: Times) -> Match:
    """Redirect a match of all the frames that a camera delivered to those that were no repeats.

    Each step takes the new frame whose first appearance is nearest. It stays valid if the camera
    delivered anything in time, and its skew tells how old that image was. For a series without
    `repeats`, return `match` itself.
    """
    if series.repeats is None:
        return match
    wanted_ns = steps_ns + series.stream.latency_ns
    # Half of the steps lie midway between two frames, and rounding must not pick the later one.
    nearest = Sampler(Rule.NEAREST, FOREVER_NS).match(series.stamps_ns, wanted_ns - _TIE_NS)
    return replace(nearest, skew_ns=nearest.skew_ns - _TIE_NS, valid=match.valid)


def as_stored(series: Series, match: Match) -> tuple[Series, NDArray[np.intp]]:
    """Return the series to read a camera's image at each step from, and the indices in it.

    A step that shows a frame again takes the source's own repeat of it, where there is one. That is
    the same image, and keeps a video's frames in order, so that they can be copied.
    """
    if series.repeats is None or series.unblurred:  # The stored frames are not blurred.
        return series, match.closest
    stored = series.repeats.stored
    firsts = np.searchsorted(stored.stamps_ns, series.stamps_ns)
    lasts = np.append(firsts[1:], len(stored.stamps_ns)) - 1
    wanted_ns = series.stamps_ns[match.closest] - match.skew_ns
    nearest = Sampler(Rule.NEAREST, FOREVER_NS).match(stored.stamps_ns, wanted_ns).closest
    return stored, np.clip(nearest, firsts[match.closest], lasts[match.closest])


def without_stale_readings(name: str, series: Series) -> Series:
    """Return the series with the values interpolated that a driver repeated without reading anew.

    The stamps stay, and a note under `name` is added. A series with no such repeats, or one that is
    not of the robot's state, is returned as it is.
    """
    if series.stream.kind not in STATE_KINDS:
        return series
    values, count = series.values, 0
    for column, change_count in enumerate(_change_counts(series.values)):
        if not could_be_stale(change_count, len(values)):
            continue
        readings = GrowingArray.of(series.values[:, column]).finish()
        is_stale = stale_readings(series.stamps_ns, readings)
        if is_stale.any():
            fresh = np.flatnonzero(~is_stale)
            sampler = Sampler(Rule.LINEAR, FOREVER_NS)
            match = sampler.match(series.stamps_ns[fresh], series.stamps_ns[is_stale])
            if values is series.values:
                values = GrowingArray.of(values).finish()
            fresh_series = replace(series, values=take_rows(series.values, fresh))
            values[is_stale, column] = fresh_series.at(match)[:, column]
            count += 1
    if not count:
        return series
    note = (
        f"{name}: {count} of its {values.shape[1]} values are published faster than they are read, "
        "so their repeats were dropped before interpolating"
    )
    return replace(series, values=values, notes=(*series.notes, note))


def values_at(series: Mapping[str, Series], alignment: Alignment) -> dict[str, Values]:
    """Return the values of each aligned numeric stream by name, with one row for each step.

    Images and texts are left out. A step with no sample in tolerance gets the closest one.
    """
    return {
        name: stream_series.at(match)
        for name, match in alignment.matches.items()
        if not (stream_series := series[name]).stream.is_image
        and stream_series.stream.kind is not Kind.TEXT
    }


def _is_flawless(samples: Samples) -> bool:
    """Tell whether the stamps rise, and every value is present and finite."""
    is_rising = (samples.stamps_ns[1:] > samples.stamps_ns[:-1]).all()
    return bool(is_rising) and all(
        present.all() and np.isfinite(values).all()
        for values, present in windows(samples.values, samples.present)
    )


def _is_finite(values: NDArray[Any], present: Flags) -> Flags:
    """Flag the rows in which every value that is present is finite."""
    return np.asarray((np.isfinite(values) | ~present).all(axis=1))


def _change_counts(values: NDArray[Any]) -> list[int]:
    """Count, for each column, the rows in which it differs from the row before."""
    counts = np.zeros(values.shape[1], np.int64)
    for earlier, later in windows(values[:-1], values[1:]):
        # Counting a column at a time is several times as fast as a sum along the rows.
        counts += [np.count_nonzero(is_changed) for is_changed in (earlier != later).T]
    return list(map(int, counts))


def _points_that_applied(samples: Samples) -> Samples:
    """Drop the trajectory points that were not yet due when a later trajectory began.

    A message's only point is always kept.
    """
    sent_ns, message = np.unique(samples.received_ns, return_inverse=True)
    starts_ns = np.full(len(sent_ns) + 1, FOREVER_NS)
    np.minimum.at(starts_ns, message, samples.stamps_ns)
    replaced_ns = np.minimum.accumulate(starts_ns[::-1])[::-1][message + 1]
    # A lone point is the operator's target even if the next one overtakes it.
    alone = np.bincount(message)[message] == 1
    return samples[np.flatnonzero(alone | (samples.stamps_ns + samples.delay_ns < replaced_ns))]


def _published_together(present: NDArray[np.bool_]) -> list[list[int]]:
    """Group the columns that always come in the same messages."""
    groups: dict[bytes, list[int]] = {}
    for column in range(present.shape[1]):
        groups.setdefault(present[:, column].tobytes(), []).append(column)
    return list(groups.values())
