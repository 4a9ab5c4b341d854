"""New episodes are committed in batches, which changes no byte and loses few in a kill."""

import os

import pytest

from converting import rigsync
from made_episodes import contents
from rigsync.datasets.dataset import Dataset
from rigsync.datasets.manifest import read_manifest
from rigsync.library import sources
from rigsync.pipeline import commit
from tiny_datasets import episode, write_dataset

EPISODES = 16


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    episodes = [episode(number, rows=4 + number % 3) for number in range(EPISODES)]
    return write_dataset(tmp_path_factory.mktemp("source") / "in", episodes)


@pytest.fixture
def batches(monkeypatch):
    """How many sources each commit has added."""
    sizes, put = [], Dataset.put

    def counted(dataset, arriving, recipe=None):
        sizes.extend([len(arriving)] if arriving else [])
        put(dataset, arriving, recipe)

    monkeypatch.setattr(Dataset, "put", counted)
    return sizes


def test_batches_give_the_same_bytes_as_one_commit_each(source, tmp_path, batches, monkeypatch):
    monkeypatch.setattr(commit, "_MAX_BATCH_S", 1000)
    assert rigsync("convert", source, "--out", tmp_path / "a").code == 0
    assert batches == [1, 1, 1, 2, 4, 7]
    batches.clear()
    monkeypatch.setattr(commit, "_MAX_BATCH_S", 0)
    assert rigsync("convert", source, "--out", tmp_path / "b").code == 0
    assert batches == [1] * EPISODES
    one, other = contents(tmp_path / "a"), contents(tmp_path / "b")
    assert {path for path in one | other if one.get(path) != other.get(path)} <= {"report.html"}


def test_a_conversion_that_dies_within_a_batch_goes_on_from_the_last_commit(
    source, tmp_path, monkeypatch
):
    add = commit.Update._add

    def dying(update, result):
        if result.bag.name == "episode_000012":
            raise KeyboardInterrupt
        add(update, result)

    with monkeypatch.context() as patch:
        patch.setattr(commit, "_MAX_BATCH_S", 1000)
        patch.setattr(commit.Update, "_add", dying)
        assert rigsync("convert", source, "--out", tmp_path).code != 0
    assert len(read_manifest(tmp_path)["episodes"]) == 9
    statuses = [
        b["status"] for b in rigsync("convert", source, "--out", tmp_path, "--json").json["bags"]
    ]
    assert statuses == ["unchanged"] * 9 + ["converted"] * 7


def test_a_large_job_gets_every_core_and_a_small_one_none_but_this(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    (tmp_path / "video.mp4").touch()
    with sources.executor_of(None, None, 5, [tmp_path]) as executor:
        assert executor is map
    os.truncate(tmp_path / "video.mp4", 100 << 20)
    with sources.executor_of(None, None, 5, [tmp_path]) as executor:
        assert executor.__self__._max_workers == 3
