"""`rigsync demo`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from rigsync.bags.bag import Bag
from rigsync.datasets.dataset import Dataset
from rigsync.devices.sim import RIG_PATH
from rigsync.episodes.recording import Recording
from rigsync.launcher.demo_score import dataset_errors_ms, recording_errors_ms
from rigsync.pipeline.convert import convert
from rigsync.review.plot import plot_timing
from rigsync.spec.errors import DataError
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind
from rigsync.spec.yaml_edit import with_values
from rigsync.timing.sampling import Values

TASKS = ("reach for the red block", "reach for the blue block", "wave at the camera")
EPISODE_S = 5.0
LEAD = "top"


def command(
    out: Annotated[Path, typer.Option(help="Gets bags/, dataset/ and timing.png.")] = Path("demo"),
) -> None:
    """Record on a simulated rig through real ROS 2 nodes, and write a well-timed dataset.

    It records three episodes, which are added to those of an earlier run.
    """
    dataset, image = out / "dataset", out / "timing.png"
    with Dataset(dataset, "lerobot-v3") as existing:  # It refuses a folder of something else.
        earlier = existing.total_episodes
    paths = _record(out)
    before_ms = np.concatenate([recording_errors_ms(Recording(Bag(bag)), LEAD) for bag in paths])

    print("Measuring the cameras' latencies from the motion, and converting", flush=True)
    converted = convert(list(map(Bag, paths)), dataset, Options())
    last = Recording(Bag(paths[-1]))
    for name, latency in last.camera_latencies.items():
        true_ms = getattr(last.rig.streams[name].driver, "latency_ms", 0)
        print(f"  {name}: {latency} (the simulator's is {true_ms} ms)", flush=True)
    for result in converted.results:
        if result.error:
            raise DataError(f"{result.bag}: {result.error.cause}", result.error.remedy)
    after_ms = dataset_errors_ms(dataset, range(earlier, converted.total_episodes), LEAD)
    plot_timing(last, image)
    print(f"\nBags:            {out / 'bags'}")
    print(f"LeRobot dataset: {dataset}")
    print(f"Timing image:  {image}")
    print("Image-to-state error against the simulator's truth, over the steps that move:")
    print(f"  as recorded:    {_summary(before_ms)}")
    print(f"  in the dataset: {_summary(after_ms)}")


def _record(out: Path) -> list[Path]:
    """Record three episodes on a simulated rig with unknown latencies, and return their bags.

    Each lasts five seconds. The bags, the rig file and `rig.log` are written to `out`.
    """
    from rigsync.nodes.client import run_rig

    shipped, rig_path, log_path = RigFile.load(RIG_PATH), out / ".demo-rig.yaml", out / "rig.log"
    cameras = shipped.rig.of_kind(Kind.CAMERA)
    out.mkdir(parents=True, exist_ok=True)
    rig_path.write_text(with_values(shipped, {("streams", n, "latency_ms"): None for n in cameras}))
    print(f"Starting the simulated rig; its output goes to {log_path}", flush=True)
    # No converter node: it would convert each episode before its latencies are known.
    nodes, bags = ("driver", "clock", "recorder", "synchronizer"), []
    with log_path.open("a") as log, run_rig(rig_path, out, nodes=nodes, log=log) as rig:
        for task in TASKS:
            print(f"Recording: {task}", flush=True)
            rig.start(instruction=task)
            time.sleep(EPISODE_S)
            bags.append(rig.stop(outcome="success").bag)
    return [bag for bag in bags if bag]


def _summary(errors_ms: Values) -> str:
    """Spell the median and the 99th percentile of timing errors."""
    median_ms, p99_ms = np.percentile(errors_ms, [50, 99])
    return f"median {median_ms:.2f} ms, 99th percentile {p99_ms:.2f} ms"
