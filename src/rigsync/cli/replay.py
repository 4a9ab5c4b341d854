"""`rigsync replay`."""

from __future__ import annotations

import importlib.util
import sys
from collections import deque
from dataclasses import asdict
from typing import Annotated

import numpy as np
import typer

from rigsync.cli.options import AsJson, Changes, OneBag, RigOverride, one_recording, show
from rigsync.launcher.replay import Replay

SHOWN_DIFFERENCES = 10


def command(
    path: OneBag,
    rig: RigOverride = None,
    changes: Changes = None,
    rate: Annotated[
        float, typer.Option(min=0, help="Speed of play. 0 only compares, and publishes nothing.")
    ] = 1.0,
    start: Annotated[float, typer.Option(min=0, help="Publish from this second on.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Play a bag through the live synchronizer, under /replay/, and compare it with offline.

    Without ROS 2 it only compares. Exit 1 if the two differ at any step.
    """
    recording = one_recording(path, rig, changes or ())
    replay = Replay(recording)
    if rate and importlib.util.find_spec("rclpy"):
        from rigsync.nodes.replay import play

        play(recording, replay.moments(), rate, start)
    else:
        if rate:
            print("ROS 2 is not installed, so nothing is published.", file=sys.stderr)
        deque(replay.moments(), maxlen=0)
    steps, differences = replay.comparison.steps, replay.comparison.differences
    median_ms, p99_ms = np.percentile(replay.comparison.delays_ms or [0], [50, 99]).round(1)
    shown = differences[:SHOWN_DIFFERENCES]
    lines = [
        f"{difference.at_s:8.3f} s  {difference.stream or 'steps'}: {difference.message}"
        for difference in shown
    ]
    if count := len({difference.at_s for difference in differences}):
        wait_ms = recording.rig.max_wait_ms
        remedy = f"If samples came late, try a longer wait than {wait_ms:g}: --set max_wait_ms=MS"
        lines.append(f"Live differs from offline at {count} of {steps} steps. {remedy}")
    else:
        lines.append(f"Live equals offline at all {steps} steps.")
    lines.append(f"Steps went out {median_ms} ms after their time (99th percentile {p99_ms} ms).")
    result = {"steps": steps, "differences": list(map(asdict, differences))}
    show(as_json, result | {"delay_ms": {"median": median_ms, "p99": p99_ms}}, lines)
    raise typer.Exit(1 if differences else 0)
