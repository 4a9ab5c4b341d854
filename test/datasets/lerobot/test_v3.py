"""The rules that lerobot holds a dataset to. test/loaders checks them with lerobot itself."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from made_episodes import (
    contents,
    decode,
    make_episode,
    meta,
    put,
    read_number,
    table,
    with_camera,
    without_sync,
)
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.episode import Vector
from rigsync.datasets.lerobot import v3 as lerobot_v3
from rigsync.spec.errors import DataError, UsageError

TOP = "observation.images.top"
STATS = {"min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99", "count"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot")
    put(root, "a", make_episode(1, 5), make_episode(2, 3, "pour thé", outcome="failure"))
    return put(root, "b", make_episode(3, 4))


def test_info_counts_and_describes_the_camera(root):
    info = meta(root, "info")
    assert (info["codebase_version"], info["robot_type"]) == ("v3.0", "planar_arm")
    assert (info["fps"], type(info["fps"])) == (30, int)
    assert [info[f"total_{what}"] for what in ("episodes", "frames", "tasks")] == [3, 12, 2]
    assert info["splits"] == {"train": "0:3"}
    camera = info["features"][TOP]
    assert (camera["dtype"], camera["shape"]) == ("video", [32, 64, 3])
    assert camera["names"] == ["height", "width", "channels"]
    assert (camera["info"]["video.codec"], camera["info"]["video.pix_fmt"]) == ("h264", "yuv420p")


def test_policies_see_only_their_own_features(root):
    keys = meta(root, "info")["features"]
    seen = {key for key in keys if key.startswith(("observation", "action"))}
    assert seen == {"observation.state", TOP, "action"}
    assert [key for key in keys if "image" in key or "/" in key] == [TOP]


def test_columns_are_the_declared_features_without_video(root):
    declared = meta(root, "info")["features"]
    del declared[TOP]
    data = table(root, "data")
    assert data.column_names == list(declared)
    for key, feature in declared.items():
        kind, (width,) = pa.type_for_alias(feature["dtype"]), feature["shape"]
        assert data[key].type == (pa.list_(kind, width) if width > 1 else kind)
    for path in root.glob("data/*/*"):
        assert pq.read_metadata(path).num_row_groups == 1


def test_rows_are_numbered_and_keep_their_stamps_and_episode_ids(root):
    data = table(root, "data").to_pydict()
    assert data["index"] == list(range(12))
    assert data["frame_index"] == [*range(5), *range(3), *range(4)]
    assert data["episode_index"] == [0] * 5 + [1] * 3 + [2] * 4
    assert data["task_index"] == [0] * 5 + [1] * 3 + [0] * 4
    assert data["timestamp"] == [np.float32(n / 30) for n in data["frame_index"]]
    assert data["sync.episode_id"] == [f"episode-{n + 1}" for n in data["episode_index"]]
    assert data["sync.stamp_ns"][0] == [1_800_000_003_333_333_301, 1_800_000_003_333_333_302]


def test_tasks_are_the_pandas_index(root):
    tasks = pq.read_table(root / "meta/tasks.parquet")
    assert tasks.to_pydict() == {"task_index": [0, 1], "task": ["stack", "pour thé"]}
    assert json.loads(tasks.schema.metadata[b"pandas"])["index_columns"] == ["task"]


def test_episode_rows_have_ranges_labels_and_videos_that_start_at_zero(root):
    episodes = table(root, "meta/episodes").to_pydict()
    assert episodes["dataset_from_index"] == [0, 5, 8]
    assert episodes["dataset_to_index"] == [5, 8, 12]
    assert episodes["tasks"] == [["stack"], ["pour thé"], ["stack"]]
    assert episodes["outcome"] == ["success", "failure", "success"]
    assert episodes[f"videos/{TOP}/from_timestamp"] == [0, 0, 0]
    assert episodes[f"videos/{TOP}/to_timestamp"] == [5 / 30, 3 / 30, 4 / 30]
    assert [high[0] for high in episodes["stats/observation.state/max"]] == [104, 202, 303]


def test_statistics_are_those_of_all_rows_not_averages_of_episodes(root):
    stats, data = meta(root, "stats"), table(root, "data").drop_columns("sync.episode_id")
    assert set(stats) == {*data.column_names, TOP}
    for key in data.column_names:
        rows = np.array(data[key].to_pylist(), float).reshape(12, -1)
        assert (set(stats[key]), stats[key]["count"]) == (STATS, [12])
        assert stats[key]["mean"] == pytest.approx(rows.mean(axis=0))
        assert stats[key]["std"] == pytest.approx(rows.std(axis=0))
        for name, share in {"min": 0, "q01": 0.01, "q50": 0.5, "q99": 0.99, "max": 1}.items():
            error = np.abs(stats[key][name] - np.quantile(rows, share, axis=0))
            assert np.all(error <= 1e-3 * np.ptp(rows, axis=0)), (key, name)


def test_camera_statistics_are_per_channel_from_zero_to_one(root):
    stats = meta(root, "stats")[TOP]
    images = np.concatenate([decode(path) for path in root.rglob("*.mp4")]) / 255
    assert {np.shape(stats[name]) for name in STATS - {"count"}} == {(3, 1, 1)}
    assert np.ravel(stats["mean"]) == pytest.approx(images.mean(axis=(0, 1, 2)), abs=0.02)
    assert np.ravel(stats["std"]) == pytest.approx(images.std(axis=(0, 1, 2)), abs=0.02)


def test_one_dimension_is_a_scalar_column_and_cameras_are_optional(tmp_path):
    vectors = {"action": Vector(("grip",), ("m",), np.ones((4, 1), np.float32))}
    put(tmp_path, "a", make_episode(1, cameras=(), vectors=vectors))
    assert table(tmp_path, "data")["action"].type == pa.float32()
    assert meta(tmp_path, "info")["video_path"] is None


def test_without_sync_vectors_there_is_no_sync_column_at_all(tmp_path):
    put(tmp_path, "a", without_sync(make_episode(1)))
    keys = [*meta(tmp_path, "info")["features"], *table(tmp_path, "data").column_names]
    assert "action" in keys
    assert [key for key in keys if "sync" in key] == []


def test_depth_is_declared_with_its_unit_and_has_statistics_in_it(tmp_path):
    put(tmp_path, "a", with_camera(make_episode(1), "range", "depth"))
    feature = meta(tmp_path, "info")["features"]["observation.images.range"]
    assert feature["shape"] == [32, 64, 1]
    assert (feature["info"]["is_depth_map"], feature["info"]["depth_unit"]) == (True, "mm")
    stats = meta(tmp_path, "stats")["observation.images.range"]
    assert (stats["min"], stats["max"]) == ([[[0]]], [[[10_000]]])


def test_another_codec_is_refused_by_name(tmp_path):
    put(tmp_path, "a", make_episode(1, size=(64, 64)))
    with pytest.raises(DataError, match="codec is 'av1', not 'h264'"):
        put(tmp_path, "b", make_episode(2, size=(64, 64)), codec="av1")
    with pytest.raises(UsageError, match="no codec 'h265'"):
        put(tmp_path, "b", make_episode(2), codec="h265")


def test_files_roll_over_and_back(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_v3, "FILES_PER_CHUNK", 2)
    monkeypatch.setattr(lerobot_v3, "EPISODES_PER_TABLE", 2)
    root, episodes = tmp_path / "cut", [make_episode(n, 2) for n in range(5)]
    put(root, "a", episodes[0])
    put(root, "b", *episodes[1:4])
    put(root, "c", episodes[4])

    info = meta(root, "info")
    for index, row in enumerate(table(root, "meta/episodes").to_pylist()):

        def path(template, prefix, row=row):
            place = {key: row[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}
            return root / template.format(video_key=TOP, **place)

        assert read_number(decode(path(info["video_path"], f"videos/{TOP}"))[0]) == 100 * index
        assert pq.read_table(path(info["data_path"], "data"))["index"][0].as_py() == 2 * index
        own = path("meta/episodes/" + info["data_path"].removeprefix("data/"), "meta/episodes")
        assert index in pq.read_table(own)["episode_index"].to_pylist()
    assert (index, own.parent.name) == (4, "chunk-001")

    with Dataset(root, "lerobot-v3") as dataset:
        dataset.remove(["b"])
    fresh = put(put(tmp_path / "fresh", "a", episodes[0]), "c", episodes[4])
    assert contents(root) == contents(fresh)
