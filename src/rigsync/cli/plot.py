"""`rigsync plot`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import RigOverride
from rigsync.library.options import options_of
from rigsync.library.sources import find
from rigsync.pipeline.load import load
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan
from rigsync.review.latency_plot import plot_latencies
from rigsync.review.plot import plot_timing
from rigsync.spec.errors import UsageError

SUFFIXES = (".png", ".svg", ".pdf")


def command(
    path: Annotated[
        Path, typer.Argument(metavar="BAG", help="A bag, a folder of bags, or a dataset.")
    ],
    rig: RigOverride = None,
    out: Annotated[
        Path | None, typer.Option(help=f"{', '.join(SUFFIXES)}. Default: BAG-timing.png, here.")
    ] = None,
) -> None:
    """Draw a bag's timing, or the evidence for each camera's latency in a folder or dataset.

    Latencies are measured first, and kept for later commands.
    """
    out = out or Path(f"{path.resolve().stem}-timing.png")
    if out.suffix.lower() not in SUFFIXES:
        raise UsageError(f"Cannot draw to {out}", f"End its name with {' or '.join(SUFFIXES)}.")
    options = options_of({"rig": rig})
    bags = find(path, options).bags
    sources = plan(bags, options)
    latencies = measure(sources)
    if len(bags) > 1:
        plot_latencies(latencies.sessions, path.resolve().name, out)
    else:
        plot_timing(load(*sources[0])[0].whole, out, latencies.sessions)
    print(out)
