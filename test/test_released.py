"""What earlier releases stored opens whole: ../shared/released* hold real sets."""

import json
import shutil

import numpy as np
import pytest

from converting import columns, images, rigsync
from rigsync import read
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
    seen = images(old / "tabletop-1.0.0" / split, "top").astype(np.int16)
    assert np.abs(images(tmp_path / "new", "top") - seen).mean(axis=(1, 2, 3)).max() < 1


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


@pytest.fixture
def later(shared, tmp_path, monkeypatch):
    """What commit 6282dff stored, with its user's own folder."""
    folder = shutil.copytree(shared / "released-6282dff", tmp_path / "later")
    for path in folder, *folder.rglob("*"):
        path.chmod(path.stat().st_mode | 0o200)
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "user-data"))
    return folder


def episodes_of(dataset):
    return [(episode["task"], episode["steps"]) for episode in read_manifest(dataset)["episodes"]]


@pytest.mark.parametrize(
    ("source", "dataset"),
    [("bags", "from-bags"), ("lerobot", "retimed"), ("rig/bags", "rig/dataset")],
)
def test_each_source_gives_the_same_episodes_again(later, source, dataset):
    was = episodes_of(later / dataset)
    run = rigsync("convert", later / source, "--out", later / dataset, *ALONE)
    assert run.code == 0, run.err
    assert episodes_of(later / dataset) == was


@pytest.mark.parametrize("source", ["bags", "lerobot"])
def test_decisions_move_from_the_home_folder_to_the_data(later, tmp_path, monkeypatch, source):
    assert rigsync("list", later / source).code == 0
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
    run = rigsync("convert", later / source, "--task", "reach", "--out", tmp_path / "new", *ALONE)
    assert "marked it excluded" in run.err and len(episodes_of(tmp_path / "new")) == 2
    assert ("wipe the table" in dict(episodes_of(tmp_path / "new"))) == (source == "bags")


def test_a_withdrawal_reaches_a_copy_of_a_dataset(old, tmp_path):
    before_the_withdrawal(old)
    assert rigsync("convert", old / "north/bags", "--out", old / "ours", *ALONE).code == 0
    assert rigsync("convert", old / "ours", "--out", old / "copy", *ALONE).code == 0
    assert [episode.id for episode in read(old / "copy")] == [FIRST, WITHDRAWN]
    shutil.copy(old / "store/programs/2.yaml", old / "program.yaml")
    assert rigsync("convert", old / "north/bags", "--out", old / "b", *ALONE).code == 0
    assert [episode.id for episode in read(old / "ours")] == [FIRST]
    assert "withdrew" in rigsync("convert", old / "ours", "--out", old / "copy", *ALONE).err
    assert set(columns(old / "copy")["sync.episode_id"]) == {FIRST}
    pytest.importorskip("rerun", reason="needs the extra 'view'")
    run = rigsync("view", old / "ours", "--episode", 1, "--save", tmp_path / "a.rrd")
    assert run.code == 1 and "withdrew" in run.err and not (tmp_path / "a.rrd").exists()


def test_a_releases_held_out_split_keeps_its_mark(old):
    train, held_out = (old / "tabletop-1.0.0" / split for split in ("train", "held_out"))
    run = rigsync("convert", train, held_out, "--out", old / "both", *ALONE)
    assert "is held out" in run.err and len(episodes_of(old / "both")) == 2
    assert rigsync("convert", held_out, "--out", old / "test", *ALONE).code == 0
    run = rigsync("convert", train, old / "test", "--out", old / "again", *ALONE)
    assert "is held out" in run.err and len(episodes_of(old / "again")) == 2
