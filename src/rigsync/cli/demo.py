"""`rigsync demo`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.devices.sim import RIG_PATH
from rigsync.spec.errors import DataError

TASKS = ("reach for the red block", "reach for the blue block", "wave at the camera")
EPISODE_S = 4.0
CONVERT_S = 120.0


def command(
    out: Annotated[Path, typer.Option(help="Gets bags/, dataset/ and timing.png.")] = Path("demo"),
) -> None:
    """Record three episodes on a simulated rig, through real ROS 2 nodes, into a dataset."""
    from rigsync.bags.bag import Bag
    from rigsync.nodes.client import run_rig
    from rigsync.pipeline.plot import plot_timing
    from rigsync.pipeline.recording import Recording
    from rigsync.pipeline.truth import dataset_errors_ms

    dataset, picture, log_path = out / "dataset", out / "timing.png", out / "rig.log"
    with Dataset(dataset, "lerobot-v3"):
        pass  # A folder that holds something else is refused before anything is recorded.
    out.mkdir(parents=True, exist_ok=True)
    print(f"Starting the simulated rig; its output goes to {log_path}", flush=True)
    with log_path.open("a") as log, run_rig(RIG_PATH, out, log=log) as rig:
        ids = []
        for task in TASKS:
            print(f"Recording: {task}", flush=True)
            rig.start(instruction=task)
            time.sleep(EPISODE_S)
            status = rig.stop(outcome="success")
            assert status.episode and status.bag
            ids.append(status.episode.episode_id)
        print("Waiting for the converter node", flush=True)
        episodes = _wait_for(dataset, ids, log_path)
    plot_timing(Recording(Bag(status.bag or out)), picture)
    errors_ms = dataset_errors_ms(dataset, episodes, "top")
    print(f"\nBags:            {out / 'bags'}")
    print(f"LeRobot dataset: {dataset}")
    print(f"Timing picture:  {picture}")
    print(
        f"Picture-to-state error against the simulator's truth, over {len(errors_ms)} moving "
        f"steps: median {np.median(errors_ms):.2f} ms, "
        f"99th percentile {np.percentile(errors_ms, 99):.2f} ms"
    )


def _wait_for(dataset: Path, ids: list[str], log_path: Path) -> list[int]:
    """The indices of these episodes, once the dataset has them all."""
    give_up_s = time.monotonic() + CONVERT_S
    while time.monotonic() < give_up_s:
        entries = load_index(dataset).episodes if (dataset / MANIFEST).exists() else []
        if len(found := [n for n, entry in enumerate(entries) if entry.id in ids]) == len(ids):
            return found
        time.sleep(0.2)
    raise DataError("Not every episode reached the dataset", f"The reason is in {log_path}.")
