"""A collection's steps, in a real PyTorch DataLoader."""

import json
import subprocess
from pathlib import Path

from tiny_datasets import episode, write_dataset

HERE = Path(__file__).parent


def test_spawned_workers_give_every_step_once(lerobot, tmp_path):
    root = write_dataset(tmp_path / "data", [episode(number) for number in range(2)])
    folders = lerobot.bin.parents[1] / "reading", HERE.parents[1] / "src", HERE.parent
    paths = ":".join(map(str, folders))
    printed = subprocess.check_output(
        [lerobot.bin / "python", HERE / "torch_steps.py", root],
        env=lerobot.environment | {"PYTHONPATH": paths},
        timeout=600,
    )
    result = json.loads(printed)
    assert sorted(result["codes"]) == [*range(40), *range(256, 296)]
    assert result["action_shape"] == [8, 5, 3]
