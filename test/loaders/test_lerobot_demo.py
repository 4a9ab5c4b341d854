"""The loaders on what `rigsync demo` records through real ROS 2 nodes."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

from rigsync.datasets.manifest import read_manifest
from rigsync.devices.sim import RIG_PATH
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.devices.sim.time_code import read_time_code

STREAMS = yaml.safe_load(RIG_PATH.read_text())["streams"]
TRUE_MS = {name: stream["driver"]["latency_ms"] for name, stream in STREAMS.items()}


def rigsync(*arguments):
    subprocess.run([sys.executable, "-m", "rigsync", *arguments], check=True, timeout=600)


def test_every_loader_reads_the_demo_and_lerobot_trains_on_it(
    lerobot, old_lerobot, tfds, ros_domain, tmp_path
):
    demo = Path(os.environ.get("RIGSYNC_DEMO", tmp_path / "demo"))  # CI has recorded one already.
    if not demo.exists():
        rigsync("demo", "--out", demo)
    root = demo / "dataset"
    assert len(read_manifest(root)["episodes"]) == 3

    read = lerobot.read(root)
    assert_steps_are_true(read, read_manifest(root))

    for format in ("lerobot-v2.1", "rlds"):
        rigsync("convert", root.with_name("bags"), "--format", format, "--out", tmp_path / format)
    # lerobot 0.3.3 opens the video anew for every image.
    some = list(range(0, len(read["index"]), 10))
    old, rlds = (
        old_lerobot.read(tmp_path / "lerobot-v2.1", indexes=some),
        tfds.read(tmp_path / "rlds"),
    )
    assert np.array_equal(old["task"], read["task"][some])
    assert np.array_equal(rlds["language_instruction"], read["task"])
    for key in ("observation.state", "observation.wrench", "action", "sync.stamp_ns"):
        assert np.array_equal(old[key], read[key][some])
        assert np.array_equal(rlds[key], read[key])
    for camera, field in {"top": "image", "wrist": "wrist_image"}.items():
        key = f"observation.images.{camera}"
        exposures_ns = np.array(list(map(read_time_code, read[key])))
        assert list(map(read_time_code, old[key])) == exposures_ns[some].tolist()
        assert list(map(read_time_code, rlds[f"observation.{field}"])) == exposures_ns.tolist()

    losses = re.findall(r"\bloss:(\S+)", lerobot.train(root, tmp_path / "training"))
    assert [math.isfinite(float(loss)) for loss in losses] == [True, True]


def assert_steps_are_true(read, manifest):
    """Each image shows its exposure time, which must be the one that its row claims."""
    episodes = [episode for episode in manifest["episodes"] for _ in range(episode["steps"])]
    records = [episode["provenance"]["record"] for episode in episodes]
    assert read["index"].tolist() == list(range(len(episodes)))
    assert read["task"].tolist() == [record["instruction"] for record in records]
    assert read["sync.episode_id"].tolist() == [record["episode_id"] for record in records]

    streams = manifest["layout"]["vectors"]["sync.stamp_ns"]["names"]
    for camera in ("top", "wrist"):
        exposures_ns = np.array(list(map(read_time_code, read[f"observation.images.{camera}"])))
        ages_ms = (read["sync.stamp_ns"][:, streams.index(camera)] - exposures_ns) / 1e6
        # Stamps jitter by under a millisecond; a neighbouring image would be 33 ms off.
        assert np.abs(ages_ms - TRUE_MS[camera]).max() < 5

    errors_ms = picture_to_state_ms(read["observation.images.top"], read["observation.state"])
    # What remains is the error of the demo's own calibration, from a few seconds of motion.
    missed_ms = abs(episodes[0]["provenance"]["streams"]["top"]["latency_ms"] - TRUE_MS["top"])
    assert np.nanmax(np.abs(np.abs(errors_ms) - missed_ms)) < 5
    assert missed_ms < 1000 / 30 / 2
