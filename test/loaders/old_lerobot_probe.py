"""Runs in the environment of lerobot 0.3.3."""

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from probe import save_items, serve


def read(root, out, indexes=None):
    dataset = LeRobotDataset("local/test", root=root, video_backend="pyav")
    save_items(dataset, dataset.meta.camera_keys, indexes, out)


if __name__ == "__main__":
    serve(read)
