"""Move a camera's stamps to when its pictures were exposed, but for a constant latency."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace

import numpy as np
from av.video.reformatter import VideoReformatter

from rigsync.bags.bag import Bag
from rigsync.bags.pictures.footage import picture_reader
from rigsync.bags.series import Series
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Kind
from rigsync.timing.exposures import steady_stamps
from rigsync.timing.latest_frames import MIN_RATE_HZ, exposures_ns, late_rows

_CELLS = 20, 15


def on_exposures(bag: Bag, name: str, series: Series) -> Series:
    """Our own drivers stamp by the device's clock. Most others stamp a picture as it arrives."""
    stream = series.stream
    if not stream.is_picture or stream.driver:
        return series
    is_quick = stream.kind is Kind.CAMERA and (stream.rate_hz or 0) >= MIN_RATE_HZ
    if bag.holds_latest_frames and is_quick and (late := _late_rows(bag, series)):
        stamps_ns = exposures_ns(series.stamps_ns, late)
        note = f"{len(late)} pictures were taken twice, and as many were missed"
    elif (steady_ns := steady_stamps(series.stamps_ns)) is not None:
        stamps_ns, mean_ms = steady_ns, (series.stamps_ns - steady_ns).mean() / 1e6
        note = f"stamped on arrival; moved onto its steady clock, by {mean_ms:.1f} ms on average"
    else:
        return series
    return replace(series, stamps_ns=stamps_ns, notes=(*series.notes, f"{name}: {note}"))


def _late_rows(bag: Bag, series: Series) -> list[tuple[int, int]]:
    """Finding them decodes every picture, so they are kept in the sidecar."""
    for entry in bag.entries:
        if entry["kind"] == "late_rows" and entry["topic"] == series.stream.topic:
            return [(repeat, skip) for repeat, skip in entry["rows"]]
    picture_at, shrink = picture_reader(bag, series, halvings=3), VideoReformatter().reformat
    coarse = (
        shrink(picture_at(row).frame, *_CELLS, "gray", interpolation="AREA", threads=1).to_ndarray()
        for row in range(len(series.stamps_ns))
    )
    late = []
    # The checks name a damaged picture, and a sidecar that cannot be written only costs time.
    with contextlib.suppress(DataError):
        steps = (new.astype(float) - old for old, new in itertools.pairwise(coarse))
        late = late_rows(np.array([np.sqrt(np.mean(step**2)) for step in steps]))
        bag.append("late_rows", topic=series.stream.topic, rows=late)
    return late
