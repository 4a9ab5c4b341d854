"""Move a camera's stamps to when its frames were exposed, but for a constant latency."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

from rigsync.bags.bag import Bag
from rigsync.bags.images.survey import survey
from rigsync.bags.series import Repeats, Series
from rigsync.spec.vocabulary import Kind
from rigsync.timing.exposures import steady_stamps
from rigsync.timing.latest_frames import MIN_RATE_HZ, exposures_ns, late_rows
from rigsync.timing.repeats import repeated_frames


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
    `repeats`. Either way, the series keeps what decoding its frames has shown.
    """
    if not (surveyed := survey(bag, series)):
        return series
    changes, facts, small_frames = surveyed
    series = replace(series, image_facts=facts, small_frames=small_frames)
    rate_hz = series.stream.rate_hz or 0
    if rate_hz >= MIN_RATE_HZ and (late := late_rows(changes)):
        note = f"{name}: {len(late)} images were taken twice, and as many were missed"
        stamps_ns = exposures_ns(series.stamps_ns, late)
        return replace(series, stamps_ns=stamps_ns, notes=(*series.notes, note))
    if not (repeated := repeated_frames(changes, rate_hz, is_lossy=bool(series.video))):
        return series
    is_new = ~repeated.flags
    return replace(
        series,
        stamps_ns=series.stamps_ns[is_new],
        values=series.values[is_new],
        video=series.video and replace(series.video, keyframes={}),  # They count the repeats.
        repeats=Repeats(series.stamps_ns[repeated.flags], repeated.share, series),
        image_facts=facts[is_new],
        small_frames=list(compress(small_frames, is_new)),
    )
