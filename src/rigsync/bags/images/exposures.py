"""Move a camera's stamps to when its frames were exposed, but for a constant latency."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np
from av.video.reformatter import VideoReformatter

from rigsync.bags.bag import Bag
from rigsync.bags.images.footage import image_reader
from rigsync.bags.series import Repeats, Series
from rigsync.bags.sidecar import digest
from rigsync.spec.errors import DataError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.revisions import READING
from rigsync.spec.vocabulary import Kind
from rigsync.timing.exposures import steady_stamps
from rigsync.timing.latest_frames import MIN_RATE_HZ, exposures_ns, late_rows
from rigsync.timing.repeats import repeated_frames
from rigsync.timing.sampling import Values

_CELLS = 20, 15


def on_exposures(bag: Bag, name: str, series: Series) -> Series:
    """Return a camera's series with its stamps moved to when the frames were exposed, if possible.

    Our own drivers stamp by the device's clock, so their series are returned unchanged, as are
    video files and streams without images. Most others stamp a frame as it arrives, and that jitter
    is taken out. In a dataset, frames that the recording loop took twice are retimed or dropped,
    which takes decoding them all. A constant latency remains. `name` serves for the notes.
    """
    if not series.stream.is_image or series.stream.driver or bag.is_of_videos:
        return series
    if bag.holds_latest_frames:
        return _as_first_seen(bag, name, series) if series.stream.kind is Kind.CAMERA else series
    if (steady_ns := steady_stamps(series.stamps_ns)) is None:
        return series
    mean_ms = (series.stamps_ns - steady_ns).mean() / 1e6
    note = (
        f"{name}: stamped on arrival; moved onto its steady clock, by {mean_ms:.1f} ms on average"
    )
    return replace(series, stamps_ns=steady_ns, notes=(*series.notes, note))


def _as_first_seen(bag: Bag, name: str, series: Series) -> Series:
    """Time the frames of a loop that took its camera's latest one, whether that was new or not.

    Where frames were taken twice and as many were missed, the stamps are moved and a note is added.
    Where the camera was slower than the loop, the repeated frames are dropped and listed in
    `repeats`. Otherwise the series is returned as it is.
    """
    changes, rate_hz = _frame_changes(bag, series), series.stream.rate_hz or 0
    if rate_hz >= MIN_RATE_HZ and (late := late_rows(changes)):
        note = f"{name}: {len(late)} images were taken twice, and as many were missed"
        stamps_ns = exposures_ns(series.stamps_ns, late)
        return replace(series, stamps_ns=stamps_ns, notes=(*series.notes, note))
    if not (repeated := repeated_frames(changes, rate_hz, is_lossy=bool(series.video))):
        return series
    return replace(
        series,
        stamps_ns=series.stamps_ns[~repeated.flags],
        values=series.values[~repeated.flags],
        video=series.video and replace(series.video, keyframes={}),  # No packet can be copied.
        repeats=Repeats(series.stamps_ns[repeated.flags], repeated.share),
    )


def _frame_changes(bag: Bag, series: Series) -> Values:
    """Return how much each frame differs from the one before, in 8-bit levels.

    That takes decoding every frame, so it is cached. It is empty if a frame is damaged.
    """
    cache_name = f"frame-changes/{digest(READING, bag.content_key, series.stream.topic)}"
    if cached := read_cache(cache_name):
        return np.frombuffer(cached)
    shrink = VideoReformatter().reformat
    try:
        image_at = image_reader(bag, series, halvings=3)
        frames = (image_at(row).frame for row in range(len(series.stamps_ns)))
        coarse = (
            shrink(frame, *_CELLS, "gray", interpolation="AREA", threads=1).to_ndarray()
            for frame in frames
        )
        steps = (new.astype(float) - old for old, new in itertools.pairwise(coarse))
        changes = np.array([np.sqrt(np.mean(step**2)) for step in steps])
    except DataError:  # The checks name that frame.
        return np.empty(0)
    write_cache(cache_name, changes.tobytes())
    return changes
