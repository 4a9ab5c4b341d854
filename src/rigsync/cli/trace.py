"""`rigsync trace`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rigsync.cli.options import AsJson, show
from rigsync.fleet.releases.trace import trace


def command(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A dataset of any format.")],
    episode: Annotated[str, typer.Argument(metavar="EPISODE", help="Its index, or its id.")],
    frame: Annotated[int, typer.Argument(metavar="FRAME", help="Counted from 0 in the episode.")],
    source: Annotated[
        str | None, typer.Option(help="The store or the folder of bags to find the bag in.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the bag and the stamps that a frame of a dataset was made from."""
    origin = trace(dataset, episode, frame, source)
    release = f", in release {origin.release}" if origin.release else ""
    lines = [f"Episode {origin.episode}, frame {origin.frame}: {origin.source_id}{release}"]
    lines += [
        f"Bag: {origin.bag}",
        *(f"  {n}  sha256 {sha256}" for n, sha256 in origin.files.items()),
    ]
    width = max(map(len, origin.streams))
    for name, sample in origin.streams.items():
        seconds, nanoseconds = divmod(sample.stamp_ns, 10**9)
        parts = [f"{name:{width}}", f"stamp {seconds}.{nanoseconds:09d}"]
        parts += [f"skew {sample.skew_ms:+7.2f} ms"] if sample.skew_ms is not None else []
        parts += [f"latency {sample.latency_ms:5.1f} ms", sample.topic or ""]
        lines.append("  ".join(parts + (["(filled)"] if sample.valid is False else [])).rstrip())
    show(as_json, asdict(origin), lines)
