"""What lerobot's own writer records from the latest messages is re-timed, and loads again."""

import numpy as np
import pytest

from converting import columns, rigsync
from other_datasets import TOP, latest_rows
from rigsync.devices.sim.score import picture_to_state_ms
from tiny_datasets import code_of, episode, info_of, tasks_of, write_dataset

STATE = "observation.state"


def test_the_median_error_falls_under_10_ms(lerobot, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    rows = dict(zip([TOP, STATE, "action"], latest_rows(), strict=True))
    np.savez(tmp_path / "rows.npz", **rows)
    features = {
        key: {"dtype": "video" if key == TOP else "float32", "shape": each.shape[1:], "names": None}
        for key, each in rows.items()
    }
    features[TOP]["names"] = ["height", "width", "channels"]
    lerobot.run("record", out=old, features=features, episodes=[("reach", tmp_path / "rows.npz")])
    run = rigsync("convert", old, "--out", new)
    assert run.code == 0, run.out + run.err
    before_ms, after_ms = (
        np.nanmedian(np.abs(picture_to_state_ms(read[TOP], read[STATE])))
        for read in (lerobot.read(each, indexes=list(range(0, 340, 5))) for each in (old, new))
    )
    assert before_ms > 40 and after_ms < 10


@pytest.mark.parametrize(
    ("name", "episodes"), [("droid-cosmos", 1), ("g1-inspire", 7), ("gr00t-gr1", 5)]
)
def test_a_published_dataset_loads_after_one_command(lerobot, shared, tmp_path, name, episodes):
    old, new = shared / "data/datasets" / name, tmp_path / "new"
    run = rigsync("convert", old, "--out", new, "--json")
    assert run.code == 0 and info_of(new)["total_episodes"] == episodes, run.out + run.err
    timing = [row for row in run.json["timing"] if row["is_camera"]]
    assert len({latency_ms for row in timing for latency_ms in row["latency_ms"]}) == 1
    rows = columns(new)
    firsts = np.flatnonzero(rows["frame_index"] == 0).tolist()
    read = lerobot.read(new, indexes=[*firsts, len(rows["index"]) - 1])
    videos = {path.name for path in old.glob("videos/**/observation.*")}
    assert read.keys() >= columns(old).keys() | videos
    listed = np.array(tasks_of(old))
    was = columns(old)
    tasks = listed[was["task_index"][np.unique(was["episode_index"], return_index=True)[1]]]
    assert read["task"][:-1].tolist() == tasks[-episodes:].tolist()
    if name == "gr00t-gr1":
        key = "annotation.human.action.task_description"
        assert np.array(tasks_of(new))[read[key][:-1]].tolist() == tasks.tolist()


def test_images_depth_and_arrays_load_from_a_copy(lerobot, tfds, tmp_path):
    depth = {"dtype": "image", "info": {"is_depth_map": True, "depth_unit": "mm"}}
    more = {
        "observation.depth": [np.full((32, 96), 700 + row, np.uint16) for row in range(40)],
        "observation.touch": np.arange(240, dtype=np.float64).reshape(40, 2, 3),
        "observation.mode": np.arange(40, dtype=np.int32) // 20,
    }
    features = {TOP: {"dtype": "image"}, "observation.depth": depth}
    old = write_dataset(tmp_path / "old", [episode(0, **more)], "v3.0", features=features)
    assert rigsync("convert", old, "--out", tmp_path / "new").code == 0
    read = lerobot.read(tmp_path / "new")
    assert list(map(code_of, read[TOP])) == list(range(40))
    for key, values in more.items():
        np.testing.assert_array_equal(read[key].squeeze(), values, key)
    assert rigsync("convert", old, "--out", tmp_path / "rlds", "--format", "rlds").code == 0
    steps = tfds.read(tmp_path / "rlds")
    np.testing.assert_array_equal(steps["observation.mode"].ravel(), more["observation.mode"])
