"""`rigsync plot`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rigsync.calibration.sessions import keep_latencies
from rigsync.cli.options import OneBag, RigOverride, one_recording
from rigsync.episodes.recording import Recording
from rigsync.episodes.takes import ReadOptions
from rigsync.review.plot import plot_timing
from rigsync.spec.errors import UsageError

SUFFIXES = (".png", ".svg", ".pdf")


def command(
    path: OneBag,
    rig: RigOverride = None,
    out: Annotated[
        Path | None, typer.Option(help=f"{', '.join(SUFFIXES)}. Default: BAG-timing.png, here.")
    ] = None,
) -> None:
    """Draw a bag's timing: intervals, delays, skew, gaps, clock, and picture over joint motion."""
    recording = one_recording(path, rig)
    out = out or Path(f"{recording.bag.path.resolve().stem}-timing.png")
    if out.suffix.lower() not in SUFFIXES:
        raise UsageError(f"Cannot draw to {out}", f"End its name with {' or '.join(SUFFIXES)}.")
    given = recording.rig_file if rig else None
    keep_latencies([(recording.bag, ReadOptions(given))])
    plot_timing(Recording(recording.bag, given), out)
    print(out)
