"""Draw a recording's timing: one row a stream, one time axis."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rigsync.pipeline.recording import Recording
from rigsync.timing.align import runs

INK, ALARM = "#1f5fa8", "#d1242f"
_COLUMNS = ("Interval between samples, ms", "Delivery delay, ms", "Skew from the step, ms")


def plot_timing(recording: Recording, out: Path) -> None:
    """Write a picture; the suffix of `out` picks the format."""
    names = list(recording.rig.streams)
    figure = Figure(figsize=(14, 1 + 1.5 * len(names)), layout="constrained")
    figure.suptitle(f"{recording.bag.path.name}: timing of rig {recording.rig.rig.id}")
    grid: Any = figure.subplots(len(names), len(_COLUMNS), sharex=True, squeeze=False)
    for name, row in zip(names, grid, strict=True):
        _draw_stream(recording, name, row)
    for title, top, bottom in zip(_COLUMNS, grid[0], grid[-1], strict=True):
        top.set_title(title)
        bottom.set_xlabel("Seconds from the first stamp")
    figure.savefig(out, dpi=100)


def _draw_stream(recording: Recording, name: str, row: Any) -> None:
    def dots(axes: Any, times_ns: Any, values_ns: Any) -> None:
        seconds = (times_ns - recording.origin_ns) / 1e9
        axes.plot(seconds, values_ns / 1e6, ".", color=INK, markersize=2, rasterized=True)

    row[0].set_ylabel(name, fontweight="bold")
    if name not in recording.series:
        row[0].text(0.5, 0.5, "no samples", color=ALARM, transform=row[0].transAxes)
        return
    samples, steps_ns = recording.samples[name], recording.alignment.steps_ns
    match = recording.alignment.matches[name]
    dots(row[0], samples.stamps_ns[1:], np.diff(samples.stamps_ns))
    dots(row[1], samples.stamps_ns, samples.received_ns - samples.stamps_ns)
    dots(row[2], steps_ns[match.valid], match.skew_ns[match.valid])
    for axes in row:
        axes.grid(alpha=0.25)
        for first, end in runs(~match.valid):
            start_s, last_s = (steps_ns[[first, end - 1]] - recording.origin_ns) / 1e9
            axes.axvspan(start_s, last_s + 1 / recording.rig.fps, color=ALARM, alpha=0.25)
