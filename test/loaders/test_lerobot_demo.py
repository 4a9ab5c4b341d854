"""lerobot 0.6.1 on what `rigsync demo` records through real ROS 2 nodes."""

import math
import re
import subprocess
import sys

import numpy as np

from rigsync.datasets.dataset import read_manifest
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.devices.sim.time_code import read_time_code


def test_lerobot_reads_every_frame_of_the_demo_and_trains_on_it(lerobot, ros_domain, tmp_path):
    demo = [sys.executable, "-m", "rigsync", "demo", "--out", tmp_path / "demo"]
    subprocess.run(demo, check=True, timeout=600)
    root = tmp_path / "demo" / "dataset"
    assert len(read_manifest(root)["episodes"]) == 3

    assert_steps_are_true(lerobot.read(root), read_manifest(root))

    losses = re.findall(r"\bloss:(\S+)", lerobot.train(root, tmp_path / "training"))
    assert [math.isfinite(float(loss)) for loss in losses] == [True, True]


def assert_steps_are_true(read, manifest):
    """Each picture shows its exposure time, which must be the one that its row claims."""
    episodes = [episode for episode in manifest["episodes"] for _ in range(episode["steps"])]
    records = [episode["provenance"]["record"] for episode in episodes]
    assert read["index"].tolist() == list(range(len(episodes)))
    assert read["task"].tolist() == [record["instruction"] for record in records]
    assert read["sync.episode_id"].tolist() == [record["episode_id"] for record in records]

    streams = manifest["layout"]["vectors"]["sync.stamp_ns"]["names"]
    for camera in ("top", "wrist"):
        exposures_ns = np.array(list(map(read_time_code, read[f"observation.images.{camera}"])))
        ages_ms = (read["sync.stamp_ns"][:, streams.index(camera)] - exposures_ns) / 1e6
        latency_ms = episodes[0]["provenance"]["streams"][camera]["latency_ms"]
        # Stamps jitter by under a millisecond; a neighbouring picture would be 33 ms off.
        assert np.abs(ages_ms - latency_ms).max() < 5

    errors_ms = picture_to_state_ms(read["observation.images.top"], read["observation.state"])
    assert np.nanmax(np.abs(errors_ms)) < 5
