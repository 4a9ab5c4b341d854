"""`rigsync replay`."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections import deque
from dataclasses import asdict
from typing import Annotated

import numpy as np
import typer

from rigsync.cli.options import AsJson, OneBag, RigOverride, one_recording
from rigsync.launcher.replay import Replay

SHOWN_DIFFERENCES = 10


def command(
    path: OneBag,
    rig: RigOverride = None,
    rate: Annotated[
        float, typer.Option(min=0, help="Speed of play. 0 only compares, and publishes nothing.")
    ] = 1.0,
    start: Annotated[float, typer.Option(min=0, help="Publish from this second on.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Play a bag through the live synchronizer, under /replay/, and compare it with offline."""
    recording = one_recording(path, rig)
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
    if as_json:
        delay = {"median": median_ms, "p99": p99_ms}
        found = [asdict(difference) for difference in differences]
        print(json.dumps({"steps": steps, "differences": found, "delay_ms": delay}))
    else:
        for difference in differences[:SHOWN_DIFFERENCES]:
            print(f"{difference.at_s:8.3f} s  {difference.stream or 'steps'}: {difference.message}")
        if differences:
            count = len({difference.at_s for difference in differences})
            wait_ms = recording.rig.max_wait_ms
            print(f"Live differs from offline at {count} of {steps} steps.", end=" ")
            print(f"If samples came late, raise max_wait_ms from {wait_ms:g}.")
        else:
            print(f"Live equals offline at all {steps} steps.")
        print(f"Steps went out {median_ms} ms after their time (99th percentile {p99_ms} ms).")
    raise typer.Exit(1 if differences else 0)
