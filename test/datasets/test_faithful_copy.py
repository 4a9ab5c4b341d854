"""Whatever re-timing does not have to change stays the same."""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rigsync as library
from converting import columns, rigsync
from tiny_datasets import (
    STATE,
    TOP,
    codes_of,
    episode,
    frame_of,
    image_file,
    info_of,
    motion,
    tasks_of,
    write_dataset,
    write_lines,
)

ROWS = 24
KEYS = [
    (TOP, STATE, "action"),
    ("image", "state", "actions"),
    ("observation.image.a", "qpos", "action.arm"),
]
NAMES = [None, ["a", "b", "b"], {"motors": ["a", "b", "c"]}, [["a", "b", "c"]]]
TASKS = ["", "  open  it ", "valid", "Shut it."]
EXTRAS = {
    "next.done": np.arange(ROWS) == ROWS - 1,
    "next.reward": np.linspace(0, 1, ROWS),
    "observation.touch": np.arange(ROWS * 6, dtype=np.float32).reshape(ROWS, 2, 3),
    "observation.mode": np.arange(ROWS, dtype=np.int32) // 9,
    "observation.stamp_ns": 1_700_000_000_123_456_789 + np.arange(ROWS),
    "observation.unused": np.full(ROWS, np.nan, np.float32),
    "annotation.human.validity": np.full(ROWS, 2),
    "remark": [f"row {row}" for row in range(ROWS)],
}


def convert(source, out, *options):
    run = rigsync("convert", source, "--out", out, "--workers", 1, *options)
    assert run.code == 0, run.out + run.err
    return run


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    version=st.sampled_from(["v2.1", "v3.0"]),
    keys=st.sampled_from(KEYS),
    names=st.sampled_from(NAMES),
    dtype=st.sampled_from(["float32", "float64"]),
    extras=st.sets(st.sampled_from(list(EXTRAS)), min_size=2),
    tasks=st.lists(st.integers(0, len(TASKS) - 1), min_size=2, max_size=2),
    is_channel_first=st.booleans(),
)
def test_a_copy_with_no_latency_equals_its_source(
    version, keys, names, dtype, extras, tasks, is_channel_first
):
    episodes = [
        episode(number, ROWS, keys=keys, **{key: EXTRAS[key] for key in sorted(extras)})
        for number in range(2)
    ]
    for number, own in enumerate(episodes):
        own[keys[1]] = motion(np.arange(ROWS) / 30, number).astype(dtype)
        own["task_index"] = np.where(np.arange(ROWS) < 20, tasks[number], tasks[0])
    features = {keys[1]: {"names": names}, keys[2]: {"names": names}}
    if is_channel_first:
        features[keys[0]] = {"shape": [3, 32, 96], "names": ["channel", "height", "width"]}
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old"), Path(folder, "new")
        splits = {"train": "0:1", "val": "1:2"}
        write_dataset(old, episodes, version, TASKS, features, splits=splits, lab="north")
        (old / "meta/modality.json").write_text('{"state": {"arm": {"start": 0, "end": 3}}}')
        convert(old, new, "--format", "lerobot-v3" if version == "v3.0" else "lerobot-v2.1")

        was, now = info_of(old), info_of(new)
        for key in "codebase_version", "robot_type", "fps", "splits", "lab":
            assert now[key] == was[key]
        for key, feature in was["features"].items():
            assert now["features"][key].items() >= feature.items()
        added = now["features"].keys() - was["features"].keys()
        assert all(key.startswith("sync.") or key.endswith("index") for key in added)
        assert tasks_of(new) == TASKS
        assert (new / "meta/modality.json").read_text() == (old / "meta/modality.json").read_text()
        copied = columns(new)
        for key, values in columns(old).items():
            np.testing.assert_array_equal(copied[key], values, key)
        assert codes_of(new, keys[0]) == [*range(ROWS), *range(256, 256 + ROWS)]


@pytest.mark.parametrize("keys", KEYS)
def test_a_latency_moves_the_state_and_the_action_but_no_label(tmp_path, keys):
    done = np.arange(40) == 39
    labels = {"next.reward": np.arange(40.0), "next.done": done, "is_first": done[::-1]}
    old = write_dataset(tmp_path / "old", [episode(0, keys=keys, **labels)])
    camera = {TOP: "top", "image": "image"}.get(keys[0], "a")
    convert(old, tmp_path / "new", "--set", f"streams.{camera}.latency_ms=75")
    rows, codes = columns(tmp_path / "new"), np.array(codes_of(tmp_path / "new", keys[0]))
    assert codes.tolist() == rows["next.reward"].tolist() == list(range(3, 40))
    np.testing.assert_allclose(rows[keys[1]], motion(codes / 30 - 0.075), atol=2e-3)
    np.testing.assert_allclose(rows[keys[2]], motion((codes - 2) / 30 + 0.1), atol=1e-6)
    assert rows["is_first"].nonzero()[0] == [0] and rows["next.done"].nonzero()[0] == [36]


def test_annotations_keep_their_texts_when_two_task_tables_meet(tmp_path):
    sources = []
    for number, tasks in enumerate([["lift", "valid"], ["valid", "drop", "lift"]]):
        own = episode(number, **{"annotation.human.validity": np.full(40, tasks.index("valid"))})
        own["task_index"][:] = number
        sources.append(write_dataset(tmp_path / f"old{number}", [own], tasks=tasks))
    assert rigsync("convert", *sources, "--out", tmp_path / "new", "--workers", 1).code == 0
    rows, tasks = columns(tmp_path / "new"), np.array(tasks_of(tmp_path / "new"))
    assert set(tasks[rows["annotation.human.validity"]]) == {"valid"}
    assert tasks[rows["task_index"]].tolist() == ["lift"] * 40 + ["drop"] * 40


@pytest.mark.parametrize(("unit", "dtype", "per_mm"), [("mm", "uint16", 1), ("m", "float32", 1e-3)])
def test_images_stay_images_and_depth_stays_depth(tmp_path, unit, dtype, per_mm):
    depths = [np.full((32, 96), (700 + row) * per_mm, dtype) for row in range(40)]
    features = {
        TOP: {"dtype": "image"},
        "observation.depth": {"dtype": "image", "info": {"is_depth_map": True, "depth_unit": unit}},
    }
    own = episode(0, **{"observation.depth": depths})
    old, new = write_dataset(tmp_path / "old", [own], "v3.0", features=features), tmp_path / "new"
    convert(old, new)
    for key in features:
        assert info_of(new)["features"][key] == info_of(old)["features"][key]
        assert [image["bytes"] for image in columns(new)[key]] == list(map(image_file, own[key]))
    stats = json.loads((new / "meta/stats.json").read_text())
    assert stats["observation.depth"]["min"] == [[[pytest.approx(700 * per_mm)]]]
    (read,) = library.read(old)
    assert (read["observation.depth"][5] == 705).all()

    convert(old, tmp_path / "small", "--set", "streams.depth.size=[48,16]")
    file = columns(tmp_path / "small")["observation.depth"][5]["bytes"]
    small = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    assert small.shape == (16, 48) and small == pytest.approx(705 * per_mm)


def test_options_apply_to_every_column(tmp_path):
    wrist = {"observation.images.wrist": [frame_of(row) for row in range(40)]}
    own = episode(0, **wrist, **{"observation.effort": motion(np.arange(40.0))})
    old = write_dataset(tmp_path / "old", [own], features={STATE: {"names": ["a", "b", "c"]}})
    options = "--without", "wrist", "--without", "effort", "--set", "streams.state.joints=[c,a]"
    convert(old, tmp_path / "new", *options, "--set", "streams.action.latency_ms=100")
    features, rows = info_of(tmp_path / "new")["features"], columns(tmp_path / "new")
    assert not {"observation.images.wrist", "observation.effort"} & features.keys()
    assert features[STATE]["names"] == ["c", "a"]
    np.testing.assert_array_equal(rows[STATE], own[STATE][:37, [2, 0]])
    np.testing.assert_array_equal(rows["action"], own["action"][3:])


def test_the_state_is_what_moves_and_every_part_of_it_is_retimed(tmp_path):
    times_s, keys = np.arange(40) / 30, (TOP, "observation.state.cartesian_position", "action.a")
    more = {"observation.state.q": np.zeros(40), "observation.state.gripper": times_s}
    old = write_dataset(tmp_path / "old", [episode(0, keys=keys, **more)])
    run = convert(old, tmp_path / "new", "--set", "streams.top.latency_ms=50")
    assert f"state: {keys[1]}, observation.state.q, observation.state.gripper;" in run.err
    rows = columns(tmp_path / "new")
    np.testing.assert_allclose(rows["observation.state.gripper"], times_s[2:] - 0.05, atol=1e-6)


def test_what_the_episode_list_says_stays_with_each_episode(tmp_path):
    old = write_dataset(tmp_path / "old", [episode(0), episode(1)])
    listed = [{"episode_index": n, "tasks": ["reach", "get it"], "scene": f"s{n}"} for n in (0, 1)]
    write_lines(old / "meta/episodes.jsonl", listed)
    (old / "README.md").write_text("By somebody, under some licence.")
    run = convert(old, tmp_path / "new")
    assert "--format lerobot-v2.1" in run.err
    table = pq.read_table(tmp_path / "new/meta/episodes/chunk-000/file-000.parquet")
    assert table.select(list(listed[0])).to_pylist() == listed
    assert (tmp_path / "new/README.source.md").read_text() == "By somebody, under some licence."
