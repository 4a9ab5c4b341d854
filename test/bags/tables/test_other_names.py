"""Datasets whose files were moved about, and HDF5 files under other names than ALOHA's."""

import cv2
import h5py
import numpy as np
import pytest

from converting import columns, rigsync
from tiny_datasets import (
    STATE,
    codes_of,
    data_file,
    episode,
    frame_of,
    info_of,
    motion,
    tasks_of,
    video_file,
    write_dataset,
)


def test_files_that_were_moved_up_keep_the_task_of_their_old_number(tmp_path):
    episodes = [episode(number) for number in range(3)]
    for columns_of_one in episodes:
        del columns_of_one["task_index"]
    root, out = tmp_path / "data", tmp_path / "out"
    write_dataset(root, episodes, tasks=("reach", "push", "lift"))
    for file_of in data_file, video_file:
        file_of(root, 2).replace(file_of(root, 1))
    assert rigsync("convert", root, "--out", out, "--workers", 1).code == 0
    assert tasks_of(out)[columns(out)["task_index"][-1]] == "lift"


def test_a_dataset_of_links_keeps_its_licence(tmp_path):
    root, links = write_dataset(tmp_path / "data", [episode(0)]), tmp_path / "links"
    (root / "LICENSE").write_text("CC-BY-4.0")
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        (link := links / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    rigsync("convert", links, "--out", tmp_path / "out")
    assert (tmp_path / "out/LICENSE").read_text() == "CC-BY-4.0"


@pytest.mark.parametrize(
    ("state", "key"),
    [
        ("observations/qpos", STATE),
        ("obs/qpos", STATE),
        ("observations/joint_positions", "observation.joint_positions"),
    ],
)
def test_hdf5_with_other_names_has_its_joints_images_and_task(tmp_path, state, key):
    jpegs = [cv2.imencode(".jpg", frame_of(row))[1] for row in range(60)]
    path, out = tmp_path / "episode_0.hdf5", tmp_path / "out"
    with h5py.File(path, "w") as file:
        file.attrs["language_instruction"] = "lift the lid"
        file[state], file["action"] = (motion(np.arange(60) / 50 + lead) for lead in (0, 0.1))
        file["observations/rgb/top"] = [np.pad(each, (0, 4000 - len(each))) for each in jpegs]
    assert rigsync("convert", path, "--out", out).code == 0
    assert codes_of(out, "observation.rgb.top") == list(range(60))
    assert key in info_of(out)["features"] and tasks_of(out) == ["lift the lid"]
