"""The result depends only on the data and the options, and an episode keeps its identity."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from converting import columns, rigsync
from reviewing import call, listed, served
from rigsync import read
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import load_provenance, read_manifest
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, simulate
from sites import checksums
from tiny_datasets import codes_of, episode, write_dataset

ALONE = "--workers", 1


@pytest.fixture(params=["bags", "dataset", "store"])
def source(request, tmp_path):
    """Three episodes."""
    folder = tmp_path / "lab/source"
    if request.param == "dataset":
        return write_dataset(folder, list(map(episode, range(3))), "v3.0")
    bags = tmp_path / "bags" if request.param == "store" else folder
    bags.mkdir(parents=True)
    for number in range(3):
        streams = ["top", "arm", "leader"]
        take = simulate(1.5, size=(64, 48), start_ns=START_NS + number * 10**11, streams=streams)
        take.write(bags / f"take_{number}")
    if request.param == "store":
        assert rigsync("ingest", bags, folder, "--task", "reach").code == 0
    return folder


def ids_in(source):
    return [row["episode"] for row in rigsync("list", source, "--json").json["episodes"]]


def convert(source, out, *options):
    run = rigsync("convert", source, "--task", "reach", "--out", out, *ALONE, *options)
    assert run.code == 0, run.out + run.err
    return run


def as_another_user(monkeypatch, tmp_path):
    for name in "XDG_DATA_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "colleague" / name))


def assert_same(dataset, other):
    np.testing.assert_equal(columns(dataset), columns(other))


def test_a_dry_run_changes_no_byte(source, tmp_path):
    folders = tmp_path, *(Path(os.environ[f"XDG_{kind}_HOME"]) for kind in ("DATA", "CACHE"))

    def every_file():  # A store's catalog is a cache that has to be up to date to be asked.
        found = (checksums(folder).items() for folder in folders)
        return [
            {name: sha for name, sha in files if "catalog-" not in str(name)} for files in found
        ]

    before = every_file()
    run = convert(source, tmp_path / "out", "--dry-run")
    assert "would hold 3 episodes" in run.out and "This is a dry run" in run.err
    assert every_file() == before


def test_a_colleague_with_a_copy_gets_the_same_dataset(source, tmp_path, monkeypatch):
    first, second, third = ids_in(source)
    assert rigsync("review", source, second, "--reject", "wrong cup").code == 0
    assert rigsync("review", source, third, "--task", "wipe").code == 0
    convert(source, tmp_path / "mine")
    as_another_user(monkeypatch, tmp_path)
    convert(shutil.copytree(source, tmp_path / "copy"), tmp_path / "theirs")
    assert_same(tmp_path / "mine", tmp_path / "theirs")
    kept = [
        (entry["id"], entry["task"]) for entry in read_manifest(tmp_path / "theirs")["episodes"]
    ]
    assert kept == [(first, "reach"), (third, "wipe")]


def test_every_command_agrees_on_status_and_steps(source, tmp_path):
    assert rigsync("review", source, "--where", "discarded=false", "--task", "reach").code == 0
    assert rigsync("review", source, ids_in(source)[1], "--reject", "wrong cup").code == 0
    convert(source, tmp_path / "out")
    written = [
        (entry["id"], entry["steps"]) for entry in read_manifest(tmp_path / "out")["episodes"]
    ]
    assert [(found.id, found.steps) for found in read(source)] == written and len(written) == 2
    assert rigsync("list", source, "--json").json["tasks"][0]["good"] == 2
    assert rigsync("report", source, "--json").json["total"]["usable_episodes"] == 2


def test_read_refuses_a_bag_that_has_changed_as_convert_does(tmp_path):
    bag = simulate(1.5, size=(64, 48)).record(tmp_path / "data")
    assert len(list(read(bag))) == 1
    with Bag(bag).files[0].open("ab") as file:
        file.write(b"\0")
    assert list(read(bag)) == []


def test_decisions_on_read_only_data_say_where_they_went(tmp_path):
    old = write_dataset(tmp_path / "old", list(map(episode, range(2))))
    (old / "rigsync-review").write_text("")  # Not even root can make a folder here.
    run = rigsync("review", old, 0, "--reject", "wrong cup")
    assert f"went to {os.environ['XDG_DATA_HOME']}" in run.err
    convert(old, tmp_path / "new")
    assert codes_of(tmp_path / "new")[0] == 256


def test_a_trim_stays_on_its_frames_when_the_latency_changes(tmp_path):
    old = write_dataset(tmp_path / "old", [episode(0)])
    with served(old) as address:
        (name,) = listed(address)
        timeline = call(address, f"api/episodes/{name}/timeline").json
        body = {"reviewer": "r1", "changes": {"trim_s": timeline["times_s"][10:31:20]}}
        body["lead_latency_ms"] = timeline["lead_latency_ms"]
        assert call(address, f"api/episodes/{name}/corrections", body).status == 200
    convert(old, tmp_path / "new", "--set", "streams.top.latency_ms=90")
    assert codes_of(tmp_path / "new") == list(range(10, 30))


def rewritten(root, numbers):
    """Write the dataset anew with these episodes, as LeRobot's own tools do."""
    kept = shutil.move(root / "rigsync-review", root.parent / "kept")
    shutil.rmtree(root)
    write_dataset(root, list(map(episode, numbers)), "v3.0")
    shutil.move(kept, root / "rigsync-review")


def test_an_episode_keeps_its_id_and_verdict_when_others_come_and_go(tmp_path):
    old = write_dataset(tmp_path / "old", list(map(episode, range(3))), "v3.0")
    new, ids = tmp_path / "new", ids_in(old)
    assert rigsync("review", old, 1, "--reject", "wrong cup").code == 0
    convert(old, new)
    rewritten(old, [0, 1, 2, 3])
    assert "1 added" in convert(old, new).out
    rewritten(old, [1, 2, 3])
    assert "1 removed" in convert(old, new).out
    assert ids_in(old)[:2] == ids[1:] and [code // 256 for code in codes_of(new)[::40]] == [2, 3]
    convert(new, tmp_path / "again")
    assert ids_in(tmp_path / "again") == ids_in(new) == ids_in(old)[1:]

    rewritten(old, [7, 8])  # Another batch in the same folder is no reason to remove anything.
    assert "holds 4 episodes" in convert(old, new).out


def test_episodes_that_differ_only_in_their_images_are_both_kept(tmp_path):
    twin = episode(0) | {"observation.images.top": episode(1)["observation.images.top"]}
    convert(write_dataset(tmp_path / "old", [episode(0), twin]), tmp_path / "new")
    assert codes_of(tmp_path / "new")[::40] == [0, 256]


def test_a_rig_files_comments_stay_out_of_a_dataset(tmp_path):
    take = simulate(1.5, size=(64, 48))
    (tmp_path / "rig.yaml").write_text(f"# admin, hunter2\n{take.rig_file.text}\n  # or swordfish")
    convert(
        take.write(tmp_path / "bag"),
        tmp_path / "out",
        "--rig",
        tmp_path / "rig.yaml",
        "--identities",
    )
    for file in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert b"hunter2" not in file.read_bytes() and b"swordfish" not in file.read_bytes()
    assert RigFile(load_provenance(tmp_path / "out", 0)["rig_file"]).rig == take.rig_file.rig
