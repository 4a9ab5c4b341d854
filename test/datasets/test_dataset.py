import contextlib
import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import made_episodes
from made_episodes import FORMAT, contents, make_episode, meta, put, states_during, table
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.journal import STAGING, Change
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.datasets.staging import stage
from rigsync.spec.errors import DataError, UsageError

SAMPLE = Path(__file__).parents[1] / "samples" / "dataset-v1"
SOURCES = {
    "a": make_episode(1, 3),
    "b": make_episode(2, 4, "pour"),
    "c": make_episode(3, 2, "wipe"),
}


def build(root, sources):
    for source, episode in sources.items():
        put(root, source, episode)
    return root


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build(tmp_path_factory.mktemp("original"), SOURCES)


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def reopen(root):
    with Dataset(root, FORMAT) as dataset:
        return dataset.sources, dataset.total_episodes, dataset.total_frames


def test_the_manifest_ties_each_index_to_its_source(root):
    put(root, "d", make_episode(4), make_episode(5, outcome="partial"), fingerprint="second")
    assert reopen(root) == ({"a": "first", "b": "first", "c": "first", "d": "second"}, 5, 17)
    manifest = read_manifest(root)
    assert (manifest["version"], manifest["format"]) == (1, FORMAT)
    assert manifest["layout"]["encoder"]["crf"] == 20
    assert manifest["layout"]["vectors"]["action"]["units"] == ["rad", "rad"]
    expected = {
        "index": 4,
        "id": "episode-5",
        "task": "stack",
        "outcome": "partial",
        "steps": 4,
        "source": "d",
        "fingerprint": "second",
        "mounts": {"top": "unknown"},
        "transforms": [],
        "provenance": make_episode(5).provenance,
    }
    assert {key: manifest["episodes"][4][key] for key in expected} == expected


def test_a_stored_dataset_of_version_1_is_read_and_extended(tmp_path):
    root = shutil.copytree(SAMPLE, tmp_path / "dataset")
    (episode,) = read_manifest(root)["episodes"]
    assert (episode["source"], episode["provenance"]["rig"]) == ("a", "schema: 1\n")
    put(root, "b", make_episode(2))
    assert table(root, "meta/episodes")["length"].to_pylist() == [2, 4]
    assert meta(root, "stats")["observation.state"]["min"][0] == 100


def test_a_part_crosses_processes_and_progress_counts_steps(tmp_path):
    calls = []
    with Dataset(tmp_path, FORMAT) as dataset:
        part = stage(make_episode(1, 6), dataset.format, dataset.staging, lambda: calls.append(1))
        dataset.put({"a": ("first", [pickle.loads(pickle.dumps(part))])})
        assert (len(calls), dataset.total_frames) == (6, 6)


def test_appending_needs_no_earlier_episode_and_rewrites_none(root):
    earlier = [p for p in root.rglob("*.*") if p.is_file() and p.stem[-1].isdigit()]
    earlier = [path for path in earlier if "meta" not in path.relative_to(root).parts]
    assert len(earlier) == 12
    for path in earlier:
        path.write_text("unread")
    put(root, "d", make_episode(4))
    assert {path.read_text() for path in earlier} == {"unread"}


@pytest.mark.parametrize("source", "abc")
def test_redoing_and_removing_give_the_bytes_of_a_fresh_conversion(root, tmp_path, source):
    redone = make_episode(7, 6, "fold")
    put(root, source, redone)
    assert contents(root) == contents(build(tmp_path / "redone", SOURCES | {source: redone}))
    put(root, source)
    others = {key: episode for key, episode in SOURCES.items() if key != source}
    assert contents(root) == contents(build(tmp_path / "removed", others))


def test_removing_everything_leaves_an_empty_folder(root):
    with Dataset(root, FORMAT) as dataset:
        dataset.remove(dataset.sources)
        assert dataset.total_episodes == 0
    assert contents(root) == {}


def test_the_only_source_may_change_its_layout(tmp_path):
    other = make_episode(1, cameras=("wrist",), fps=15)
    root = put(put(tmp_path / "redone", "a", make_episode(1)), "a", other)
    assert contents(root) == contents(put(tmp_path / "fresh", "a", other))


def put_many(root, sources):
    with Dataset(root, FORMAT) as dataset:
        parts = {s: [stage(e, FORMAT, dataset.staging) for e in new] for s, new in sources.items()}
        dataset.put({source: ("first", parts[source]) for source in parts})


def test_many_sources_are_each_replaced_in_their_place_by_one_change(root, tmp_path, monkeypatch):
    a, c, d = (make_episode(n, 2) for n in (7, 8, 9))
    commits, commit = [], Change.commit
    monkeypatch.setattr(Change, "commit", lambda change: commits.append(commit(change)))
    put_many(root, {"d": [d], "c": [c], "a": [a]})
    assert len(commits) == 1
    assert contents(root) == contents(build(tmp_path / "fresh", SOURCES | {"a": a, "c": c, "d": d}))


def test_the_layout_may_change_only_when_no_old_episode_stays(root, original, tmp_path):
    a, c = (make_episode(n, 2, fps=15, size=(48, 64)) for n in (7, 8))
    with pytest.raises(DataError, match="fps is 15, not 30"):
        put_many(root, {"a": [a], "c": [c]})
    with pytest.raises(DataError, match="fps is 30, not 15"):
        put_many(root, {"a": [a], "b": [SOURCES["b"]], "c": [c]})
    assert contents(root) == contents(original)
    put_many(root, {"a": [a], "b": [], "c": [c]})
    assert contents(root) == contents(build(tmp_path / "fresh", {"a": a, "c": c}))


def renamed_action():
    vectors = make_episode(4).vectors
    return vectors | {"action": replace(vectors["action"], names=("leader.lift", "leader.pan"))}


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"fps": 15}, "fps is 15, not 30"),
        ({"robot": "ur5"}, "robot is 'ur5', not 'planar_arm'"),
        ({"action": {"leader": {"delta": True}}}, "action leader is extra"),
        ({"cameras": ("wrist",)}, "cameras top is missing; cameras wrist is extra"),
        ({"size": (48, 64)}, "cameras top height is 48, not 32"),
        ({"vectors": renamed_action()}, "action names is ['leader.lift', 'leader.pan'], not"),
    ],
)
def test_an_incompatible_episode_is_refused_by_name(root, original, changes, difference):
    with pytest.raises(DataError) as refusal:
        put(root, "b", make_episode(4, **changes))
    assert difference in str(refusal.value)
    assert contents(root) == contents(original)


def test_a_conversion_that_fails_or_adds_nothing_leaves_no_folder(tmp_path):
    spoilt = make_episode(2)
    spoilt.vectors["action"].values[3, 1] = np.nan
    with pytest.raises(DataError, match=r"leader\.lift in action is nan at step 3"):
        put(tmp_path / "new" / "dataset", "a", make_episode(1), spoilt)
    put(tmp_path / "new" / "dataset", "a")
    assert contents(tmp_path) == {}


def test_a_full_disk_leaves_the_dataset_as_it_was(root, original, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with Dataset(root, FORMAT) as dataset:
        part = stage(make_episode(4), FORMAT, dataset.staging)
        monkeypatch.setattr(pq, "write_table", full)
        with pytest.raises(DataError, match="No space left"):
            dataset.put({"a": ("second", [part])})
        assert dataset.sources["a"] == "first"
    assert contents(root) == contents(original)


@pytest.mark.parametrize(
    ("foreign", "message"),
    [
        ("meta/info.json", "changed or deleted after rigsync wrote it"),
        ("meta/tasks.parquet", "changed or deleted after rigsync wrote it"),
        ("data/chunk-000/file-003.parquet", "in the way"),
    ],
)
def test_what_others_wrote_into_our_dataset_is_not_overwritten(root, foreign, message):
    (root / foreign).write_text("theirs")
    before = contents(root)
    with pytest.raises(UsageError, match=message):
        put(root, "d", make_episode(4))
    assert contents(root) == before


def test_other_files_in_our_dataset_stay(root):
    (root / "data" / "notes.txt").write_text("mine")
    put(root, "a")
    assert (root / "data" / "notes.txt").read_text() == "mine"


def test_a_foreign_folder_a_file_and_a_wrong_format_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"not a rigsync dataset \(notes\.txt\)"):
        reopen(tmp_path)
    with pytest.raises(UsageError, match="Not a directory"):
        reopen(tmp_path / "notes.txt")
    with pytest.raises(UsageError, match="Did you mean 'lerobot-v3'"):
        Dataset(tmp_path / "new", "lerobot")
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_a_newer_or_damaged_manifest_is_refused(root):
    manifest = root / "provenance/manifest.json"
    manifest.write_text(json.dumps({"version": 2}))
    with pytest.raises(UsageError, match="newer rigsync"):
        reopen(root)
    manifest.write_text("{")
    with pytest.raises(DataError, match="damaged"):
        reopen(root)


def test_a_second_writer_is_refused_and_does_no_harm(tmp_path):
    with Dataset(tmp_path / "new", FORMAT) as dataset:
        part = stage(make_episode(1), FORMAT, dataset.staging)
        with pytest.raises(UsageError, match="Another rigsync"):
            reopen(tmp_path / "new")
        dataset.put({"a": ("first", [part])})
    assert reopen(tmp_path / "new") == ({"a": "first"}, 1, 4)


def assert_whole_episodes(root):
    """Every episode that info.json counts has its row, its steps, its task and its images."""
    info = meta(root, "info")
    episodes, data = table(root, "meta/episodes").to_pylist(), table(root, "data").to_pydict()
    tasks = pq.read_table(root / "meta/tasks.parquet")["task"].to_pylist()
    assert data["index"] == list(range(len(data["index"])))
    assert len(episodes) >= info["total_episodes"] > 0
    assert episodes[info["total_episodes"] - 1]["dataset_to_index"] == info["total_frames"]
    for index, row in enumerate(episodes):
        first = row["dataset_from_index"]
        images = made_episodes.decode(next(root.glob(f"videos/*/*/file-{index:03d}.mp4")))
        assert made_episodes.read_number(images[0]) == data["observation.state"][first][0]
        assert [tasks[data["task_index"][first]]] == row["tasks"]


@pytest.mark.parametrize("source", ["d", "b"], ids=["append", "redo"])
def test_a_kill_at_any_rename_leaves_whole_episodes_and_is_finished_later(
    root, original, tmp_path, monkeypatch, source
):
    def change():
        put(root, source, make_episode(7, 5, "fold"))

    states = states_during(change, root, tmp_path / "states", monkeypatch)
    assert len(states) > 10
    for number, state in enumerate(states):
        assert_whole_episodes(state)
        reopen(state)
        assert contents(state) == contents(root if number else original), number


def test_a_kill_during_the_first_episode_is_finished_or_undone(tmp_path, monkeypatch):
    root = tmp_path / "new"
    states = states_during(lambda: put(root, "a", SOURCES["a"]), root, tmp_path, monkeypatch)
    for number, state in enumerate(states):
        reopen(state)
        assert contents(state) == (contents(root) if number else {})


def test_ctrl_c_among_the_renames_finishes_the_change(root, tmp_path, monkeypatch):
    rename, calls = Path.replace, []

    def interrupted(source, target):
        calls.append(source)
        if len(calls) == 6:
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        put(root, "b", SOURCES["b"], fingerprint="second")
    fingerprints = [e["fingerprint"] for e in read_manifest(root)["episodes"]]
    assert fingerprints == ["first", "second", "first"]
    assert_whole_episodes(root)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["lerobot-v3", "lerobot-v2.1", "rlds"])
def test_a_kill_while_the_first_episode_is_redone_leaves_the_new_dataset(
    tmp_path, wait_until, format
):
    root, whole = tmp_path / "killed", tmp_path / "whole"
    script = f"""
import sys
from made_episodes import *
with Dataset(sys.argv[1], {format!r}) as dataset:
    for numbers in range(12), [20]:
        parts = [stage(make_episode(n, 1), {format!r}, dataset.staging) for n in numbers]
        print(flush=True)
        dataset.put({{str(n): ("", [part]) for n, part in enumerate(parts)}})
"""
    command, folder = [sys.executable, "-c", script], SAMPLE.parents[1]
    with (
        subprocess.Popen([*command, whole], cwd=folder, stdout=subprocess.DEVNULL),
        subprocess.Popen(
            [*command, root], cwd=folder, stdout=subprocess.PIPE, start_new_session=True
        ) as victim,
    ):
        victim.stdout.readline(), victim.stdout.readline()
        # The manifest is absent only in the midst of the renames.
        while (root / MANIFEST).exists() and victim.poll() is None:
            pass
        with contextlib.suppress(ProcessLookupError):
            os.killpg(victim.pid, signal.SIGKILL)
    wait_until((root / MANIFEST).exists, 10)
    assert {path: data for path, data in contents(root).items() if STAGING not in str(path)} == (
        contents(whole)
    )


def test_a_process_killed_while_encoding_leaves_no_lock_and_no_trace(root, original):
    script = f"""
import os
from made_episodes import *
with Dataset({str(root)!r}, FORMAT) as dataset:
    stage(make_episode(4), FORMAT, dataset.staging, lambda: os.kill(os.getpid(), 9))
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=SAMPLE.parents[1], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert contents(root) != contents(original)
    reopen(root)
    assert contents(root) == contents(original)
