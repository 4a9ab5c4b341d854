"""Subtasks, from a bag's sidecar to each format. test/loaders reads them with the real loaders."""

import json

import pyarrow.parquet as pq
import pytest

from converting import rigsync
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import read_manifest
from rigsync.episodes.recording import Recording
from simulated import simulate


def by_step(dataset):
    """The subtask of each step of each episode, from the rows alone."""
    episodes = []
    for path in sorted(dataset.glob("data/*/*.parquet")):
        episodes.append(texts := [])
        for row in pq.read_table(path).to_pylist():
            marks = row.get("language_persistent", [])
            begun = [mark["content"] for mark in marks if mark["timestamp"] <= row["timestamp"]]
            texts.append(row.get("language_subtask") or next(reversed(begun), None))
    return episodes


@pytest.mark.parametrize("format", ["lerobot-v3", "lerobot-v2.1"])
def test_they_follow_edits_and_trims_beside_episodes_that_have_none(tmp_path, format):
    take, out = simulate(2, size=(64, 48)), tmp_path / "out"
    _, bag = (Bag(take.record(tmp_path / "data", episode_id=name)) for name in "ab")
    recording = Recording(bag)
    steps_ns = recording.alignment.steps_ns.tolist()

    def convert(**changes):
        bag.append("record", changes=changes)
        run = rigsync(
            "convert", tmp_path / "data", "--out", out, "--format", format, "--workers", 1
        )
        assert run.code == 0, run.err
        declared = json.loads((out / "meta/info.json").read_text())["features"]
        for path in out.glob("data/*/*.parquet"):
            assert pq.read_schema(path).names == [k for k in declared if ".images." not in k]
        return by_step(out)

    count = len(steps_ns)
    assert convert() == [[None] * count] * 2
    marks = {steps_ns[20] + 1: " lift  it ", steps_ns[7]: "grasp", steps_ns[30]: ""}
    plain, marked = convert(subtasks=[{"start_ns": t, "text": text} for t, text in marks.items()])
    assert marked == ["reach"] * 7 + ["grasp"] * 14 + ["lift it"] * 9 + ["reach"] * (count - 30)
    assert plain == [None if format == "lerobot-v3" else "reach"] * count
    assert "| lift it | 1 |" in (out / "README.md").read_text()

    assert rigsync("convert", out, "--out", tmp_path / "again", "--workers", 1).code == 0
    assert by_step(tmp_path / "again") == [[None] * count, marked]

    start_s = (steps_ns[10] - recording.origin_ns) / 1e9 - 0.001
    assert convert(trim_s=[start_s, None])[1] == marked[10:]
    assert read_manifest(out)["episodes"][1]["subtasks"][:2] == ((0, "grasp"), (11, "lift it"))
    assert convert(subtasks=[]) == [[None] * count, [None] * (count - 10)]
