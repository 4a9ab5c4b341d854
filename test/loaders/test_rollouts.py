"""The worked example's training, on a dataset that has demonstrations and rollouts."""

import re
import subprocess
from pathlib import Path

import numpy as np

from converting import columns, rigsync
from handovers import rollout

EXAMPLES = Path(__file__).parents[2] / "examples"
COLUMNS = [f"rollout.{name}" for name in ("by_person", "policy", "person", "valid")]


def test_the_loaders_read_who_had_control_and_the_tiny_policy_learns(lerobot, tfds, tmp_path):
    bags, root = [rollout(tmp_path), rollout(tmp_path, [(1, 2)], 2)], tmp_path / "dataset"
    assert rigsync("convert", *bags, "--out", root).code == 0
    assert rigsync("convert", *bags, "--out", tmp_path / "rlds", "--format", "rlds").code == 0
    written = columns(root)
    for read in lerobot.read(root), tfds.read(tmp_path / "rlds"):
        for key in COLUMNS:
            assert np.array_equal(read[key].squeeze(), written[key].squeeze())
    options = {
        "config_path": EXAMPLES / "tiny_policy/train.yaml",
        "policy.discover_packages_path": "tiny_policy",
        "dataset.root": root,
        "output_dir": tmp_path / "run",
        "steps": 100,
        "log_freq": 20,
    }
    command = [lerobot.bin / "lerobot-train", *(f"--{k}={v}" for k, v in options.items())]
    environment = lerobot.environment | {"PYTHONPATH": str(EXAMPLES)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    losses = list(map(float, re.findall(r"\bloss:(\S+)", done.stderr)))
    assert (done.returncode, len(losses)) == (0, 5), done.stderr
    assert losses[-1] < losses[0] / 2
