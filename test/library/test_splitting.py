"""`convert --split`."""

import pytest

from converting import rigsync
from rigsync.datasets.manifest import load_index
from tiny_datasets import episode, write_dataset


def ids_in(out):
    return {name: [e.id for e in load_index(out / name).episodes] for name in ("train", "val")}


@pytest.fixture
def source(tmp_path):
    return write_dataset(tmp_path / "data", [episode(number) for number in range(10)])


def test_each_episode_is_in_one_split_and_stays_there_as_others_are_added(source, tmp_path):
    out, some = tmp_path / "out", [source / f"episode_{n:06d}" for n in range(7)]
    run = rigsync("convert", *some, "--split", "val=40%", "--out", out, "--workers", 1, "--json")
    assert run.code == 0 and {bag["status"] for bag in run.json["bags"]} == {"converted"}
    before = ids_in(out)
    assert run.json["splits"] == {name: len(ids) for name, ids in before.items()}
    assert rigsync("convert", source, "--out", out, "--workers", 1).code == 0
    after = ids_in(out)
    assert len({*after["train"], *after["val"]}) == len(after["train"] + after["val"]) == 10
    assert all(after[name][: len(ids)] == ids for name, ids in before.items())
    rigsync("convert", source, "--out", out / "train", "--workers", 1, "--forget")
    assert ids_in(out) == after
    run = rigsync("convert", source, "--split", "val=0.2", "--out", out)
    assert run.code == 2 and "not split that way" in run.err


def test_an_empty_split_is_explained(source, tmp_path):
    one = source / "episode_000000"
    run = rigsync("convert", one, "--split", "val=0.1", "--out", tmp_path / "out")
    assert run.code == 0 and "warning: none of 1 episodes fell to" in run.err
