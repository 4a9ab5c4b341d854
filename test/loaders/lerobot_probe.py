"""Runs in lerobot's environment, where rigsync is absent: one JSON request a line, one answer."""

import json
import os
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.video_utils import _default_decoder_cache


def load(root, **options):
    _default_decoder_cache.clear()  # It keeps videos open by path; a new process would not.
    return LeRobotDataset("local/test", root=root, **options)


def read(root, out, indexes=None, **options):
    """Save what a training loop would get at each index, with pictures as height x width x RGB."""
    dataset = load(root, **options)
    columns = {}
    for index in range(len(dataset)) if indexes is None else indexes:
        for key, value in dataset[index].items():
            if key in dataset.meta.camera_keys:
                value = (value * 255).round().to(torch.uint8).permute(1, 2, 0)
            columns.setdefault(key, []).append(np.asarray(value))
    np.savez(out, **columns)


def merge(roots, out):
    merge_datasets([load(root) for root in roots], "local/merged", out)


def delete(root, episodes, out):
    delete_episodes(load(root), episodes, out, "local/deleted")


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # lerobot and its encoders print.
    for line in sys.stdin:
        request = json.loads(line)
        request["out"] = Path(request["out"])
        try:
            {"read": read, "merge": merge, "delete": delete}[request.pop("job")](**request)
            print(json.dumps(None), file=answers)
        except Exception:
            print(json.dumps(traceback.format_exc()), file=answers)
