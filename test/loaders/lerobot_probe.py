"""Runs in the environment of lerobot 0.7.1."""

import json
from pathlib import Path

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.video_utils import _default_decoder_cache
from lerobot.utils.collate import lerobot_collate_fn
from probe import save_items, serve
from torch.utils.data import DataLoader


def load(root, **options):
    _default_decoder_cache.clear()  # It keeps videos open by path; a new process would not.
    return LeRobotDataset("local/test", root=root, **options)


def read(root, out, indexes=None, **options):
    dataset = load(root, **options)
    save_items(dataset, set(dataset.meta.camera_keys) - set(dataset.meta.depth_keys), indexes, out)


def record(out, features, episodes, codec=None):
    """Let lerobot write `episodes`, a list of (task, file of arrays), with its own defaults."""
    features = {key: f | {"shape": tuple(f["shape"])} for key, f in features.items()}
    encoder = {"rgb_encoder": RGBEncoderConfig(vcodec=codec)} if codec else {}
    dataset = LeRobotDataset.create(
        "local/theirs", 30, features, root=out, robot_type="planar_arm", **encoder
    )
    for task, path in episodes:
        arrays = dict(np.load(path))
        for values in zip(*arrays.values(), strict=True):
            dataset.add_frame(dict(zip(arrays, values, strict=True)) | {"task": task})
        dataset.save_episode()
    dataset.finalize()


def subtasks(root, out):
    """What lerobot's own resolver finds at each step, in batches as its trainer makes them."""
    found = []
    for batch in DataLoader(load(root), 4, collate_fn=lerobot_collate_fn):
        for t, rows in zip(batch["timestamp"], batch["language_persistent"], strict=True):
            row = active_at(float(t), persistent=rows, style="subtask")
            found.append(row and row["content"])
    Path(out).write_text(json.dumps(found))


def merge(roots, out):
    merge_datasets([load(root) for root in roots], "local/merged", Path(out))


def delete(root, episodes, out):
    delete_episodes(load(root), episodes, Path(out), "local/deleted")


if __name__ == "__main__":
    serve(read, record, subtasks, merge, delete)
