"""What version 0.1.0 stored opens whole: ../shared/released holds a real set."""

import json
import shutil

import numpy as np
import pytest

from converting import columns, pictures, rigsync
from rigsync.datasets.manifest import read_manifest
from sites import checksums

ALONE = "--workers", 1
FIRST, WITHDRAWN = "north-1_20261229T225313_53eccb07", "north-1_20261229T225320_f2e4ab01"
SOUTH = "south-1_20261229T225333_8ffc3a86"


@pytest.fixture
def old(shared, tmp_path):
    return shutil.copytree(shared / "released", tmp_path / "released")


def before_the_withdrawal(old):
    shutil.copy(old / "store/programs/1.yaml", old / "program.yaml")


@pytest.mark.parametrize(("site", "split"), [("north", "train"), ("south", "held_out")])
def test_every_bag_converts_to_the_same_steps(old, tmp_path, site, split):
    before_the_withdrawal(old)
    run = rigsync("convert", old / site / "bags", "--out", tmp_path / "new", *ALONE)
    assert run.code == 0, run.err
    was, now = columns(old / "tabletop-1.0.0" / split), columns(tmp_path / "new")
    assert was.keys() == now.keys()
    for key in was.keys() - {"sync.episode_id"}:  # The release hid the ids.
        np.testing.assert_array_equal(now[key], was[key], key)
    seen = pictures(old / "tabletop-1.0.0" / split, "top").astype(np.int16)
    assert np.abs(pictures(tmp_path / "new", "top") - seen).mean(axis=(1, 2, 3)).max() < 1


def test_the_store_keeps_its_episodes_and_verdicts(old):
    before = checksums(old / "store")
    passed = rigsync("report", old / "store", "--where", "standing=passed", "--json").json
    assert (passed["total"]["episodes"], passed["total"]["usable_episodes"]) == (3, 2)
    assert [row["reason"] for row in passed["tables"]["reasons"]] == ["program: withdrawn"]
    checked = rigsync("check", old / "store", *ALONE, "--json").json["episodes"]
    verdicts = {each["episode_id"]: each["verdict"] for each in checked}
    assert verdicts == dict.fromkeys([FIRST, WITHDRAWN, SOUTH], "pass")
    assert checksums(old / "store").items() >= before.items()


@pytest.mark.parametrize("name", ["1.0.0", "1.0.1"])
def test_each_release_verifies_and_traces_a_frame_to_its_bag(old, name):
    for what in ALONE, ("--dataset", old / f"tabletop-{name}"):
        assert rigsync("release", "verify", old / "store", name, *what).code == 0
    stamps_ns = columns(old / "north/dataset")["sync.stamp_ns"][10].tolist()
    for source, bag in ("store", f"{FIRST}/bag-1"), ("north", "take_0001"):
        frame = old / f"tabletop-{name}/train", 0, 10
        found = rigsync("trace", *frame, "--source", old / source, "--json").json
        assert found["source_id"] == FIRST and found["bag"].endswith(bag)
        assert [each["stamp_ns"] for each in found["streams"].values()] == stamps_ns


def test_its_datasets_are_found_stale_and_redone_to_the_same_rows(old):
    was = columns(dataset := old / "north/dataset")
    bags = rigsync("convert", old / "north/bags", "--out", dataset, *ALONE, "--json").json["bags"]
    assert [(bag["change"], bag["bar"]) for bag in bags] == [
        ("replaced", None),
        (None, "withdrawn"),
    ]
    for key, values in was.items():
        np.testing.assert_array_equal(columns(dataset)[key], values, key)


def test_a_held_out_sites_dataset_takes_no_other_site(old):
    assert rigsync("convert", old / "south", "--out", old / "test", *ALONE).code == 0
    run = rigsync("convert", old / "north", "--out", old / "test", *ALONE)
    assert run.code == 1 and "holds a held-out site" in run.err


def test_a_release_is_rebuilt_unless_someone_in_it_has_withdrawn(old):
    def rebuilt(name):
        options = "--out", old / "again", "--format", "rlds", *ALONE, "--json"
        return rigsync("release", "convert", old / "store", name, *options).json

    assert rebuilt("1.0.0")["remedy"] == "Convert 1.0.1 instead."
    assert rebuilt("1.0.1")["state"] == "other_software"


def test_the_rigs_dataset_can_be_appended_to(old):
    before_the_withdrawal(old)
    dataset, (bag,) = old / "north/dataset", old.glob("north/bags/**/take_0002")
    was = columns(dataset)
    assert rigsync("convert", bag, "--out", dataset).code == 0
    assert [each["id"] for each in read_manifest(dataset)["episodes"]] == [FIRST, WITHDRAWN]
    now = columns(dataset)
    for key, values in was.items():
        np.testing.assert_array_equal(now[key][: len(values)], values, key)
    assert json.loads((dataset / "meta/info.json").read_text())["total_frames"] == len(now["index"])
