"""The rules that lerobot 0.3.3 and GR00T hold a dataset to."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import made_episodes
from converting import convert
from made_episodes import make_episode, meta, with_camera
from rigsync.datasets.episode import Vector
from rigsync.datasets.lerobot import v21 as lerobot_v21
from rigsync.spec.errors import DataError, UsageError
from simulated import simulate

put = partial(made_episodes.put, format="lerobot-v2.1")
TOP = "observation.images.top"


def lines(root, name):
    return list(map(json.loads, (root / "meta" / f"{name}.jsonl").read_text().splitlines()))


def test_files_and_metadata(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_v21, "EPISODES_PER_CHUNK", 2)
    put(tmp_path, "a", make_episode(1, 2), make_episode(2, 3, "pour", outcome="failure"))
    put(tmp_path, "b", make_episode(3, 4))

    info = meta(tmp_path, "info")
    assert (info["codebase_version"], info["total_videos"], info["total_chunks"]) == ("v2.1", 3, 2)
    assert not [key for key in info if key.endswith("_in_mb")]
    assert info["features"][TOP]["info"]["video.is_depth_map"] is False
    assert (tmp_path / f"videos/chunk-001/{TOP}/episode_000002.mp4").is_file()
    data = pq.read_table(tmp_path / "data/chunk-001/episode_000002.parquet")
    assert data["index"].to_pylist() == [5, 6, 7, 8]
    assert b"huggingface" not in (data.schema.metadata or {})
    assert lines(tmp_path, "tasks")[1] == {"task_index": 1, "task": "pour"}
    second = {"episode_index": 1, "tasks": ["pour"], "length": 3, "outcome": "failure"}
    assert lines(tmp_path, "episodes")[1] == second
    states = [row["stats"]["observation.state"] for row in lines(tmp_path, "episodes_stats")]
    assert [state["max"][0] for state in states] == [101, 202, 303]
    assert set(states[0]) == {"min", "max", "mean", "std", "count"}
    assert set(meta(tmp_path, "stats")["action"]) >= {"mean", "std", "min", "max", "q01", "q99"}


def test_modality_groups_dimensions_by_stream_even_when_they_are_renamed(tmp_path):
    def vector(names, streams=()):
        return Vector(names, ("1",) * len(names), np.ones((2, len(names)), np.float32), streams)

    vectors = {
        "observation.state": vector(("j1", "j2", "width"), ("arm", "arm", "hand")),
        "observation.wrench": vector(("ft.x", "ft.y")),
        "action": vector(("leader.pan", "leader.lift", "grip.width")),
    }

    def span(start, end, key):
        return {"start": start, "end": end, "original_key": key}

    action = {"leader": {"delta": True}, "grip": {"delta": False}}
    put(tmp_path, "a", make_episode(1, 2, vectors=vectors, action=action))
    assert meta(tmp_path, "modality") == {
        "state": {
            "arm": span(0, 2, "observation.state"),
            "hand": span(2, 3, "observation.state"),
            "ft": span(0, 2, "observation.wrench"),
        },
        "action": {
            "leader": span(0, 2, "action") | {"absolute": False},
            "grip": span(2, 3, "action"),
        },
        "video": {"top": {"original_key": TOP}},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def test_what_it_cannot_hold_is_refused_before_any_encoding(tmp_path):
    unread = {"top": replace(make_episode(0).cameras["top"], pictures=None)}
    with pytest.raises(DataError, match=r"over 1024 s.*lerobot-v3"):
        put(tmp_path, "a", replace(make_episode(0, 1024 * 30 + 2), cameras=unread))
    with pytest.raises(UsageError, match=r"'range' is depth.*lerobot-v3 or rlds"):
        put(tmp_path, "a", with_camera(make_episode(0), "range", "depth"))


def test_joints_that_were_kept_absolute_are_a_group_of_their_own(tmp_path):
    changes = "--set", "action={delta: true, absolute: [gripper]}", "--format", "lerobot-v2.1"
    assert convert(simulate(size=(64, 48)), tmp_path, *changes).code == 0
    assert meta(tmp_path / "out", "modality")["action"] == {
        "leader": {"start": 0, "end": 6, "original_key": "action", "absolute": False},
        "leader_6": {"start": 6, "end": 7, "original_key": "action"},
    }
