"""A dataset remembers what it was told, and a slip destroys nothing."""

import functools
import json
import shutil
from pathlib import Path

import pytest

from converting import columns, rigsync
from faults import plant
from rigsync import Observer
from rigsync.bags.sidecar import append_entry
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.spec.errors import DataError
from simulated import START_NS, rig_text, simulate
from sites import checksums

TEXT = rig_text(size=(64, 48), streams=("top", "arm", "leader"))
CALIBRATED = TEXT.replace("latency_ms: 42", "latency_ms: 45")


@functools.cache
def take(number):
    return simulate(1.6, text=TEXT, start_ns=START_NS + number * 10**10)


def record(name, **known):
    return take(ord(name) - ord("a")).record("data/bags", episode_id=name, **known)


def convert(*options, bags="data/bags", out="out"):
    return rigsync("convert", bags, "--out", out, "--workers", 1, *options)


def held(out="out"):
    """By episode: its task, its steps and the latency that its camera was given."""
    return {
        e["id"]: (e["task"], e["steps"], e["provenance"]["streams"]["top"]["latency_ms"])
        for e in read_manifest(out)["episodes"]
    }


def actions(out):
    return columns(Path(out))["action"].tolist()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.yaml").write_text(CALIBRATED)


TOLD = "--rig", "rig.yaml", "--reword", "reach=Reach out", "--outcome", "failure", "--set", "fps=15"
AS_TOLD = ("Reach out", 18, 45)


@pytest.mark.parametrize("user", ["the same", "another"])
def test_options_hold_until_they_are_forgotten(tmp_path, monkeypatch, user):
    record("a"), record("b", outcome="failure")
    assert convert(*TOLD, "--format", "lerobot-v2.1").code == 0
    (tmp_path / "rig.yaml").unlink()
    if user == "another":
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "elsewhere"))
    record("c")
    run = convert()
    assert (run.code, held()) == (0, dict.fromkeys("abc", AS_TOLD))
    assert "remembers: --outcome failure --set fps=15" in run.err
    assert run.err.count("unchanged") == 2

    before = checksums(tmp_path / "out")
    dry = convert("--forget", "--dry-run", "--json").json
    assert checksums(tmp_path / "out") == before
    assert dry == convert("--forget", "--json").json
    assert [(bag["change"], bag["why"]) for bag in dry["bags"][:2]] == [
        ("replaced", "--reword and --rig and --set changed"),
        ("removed", "Its outcome is failure"),
    ]
    assert held() == dict.fromkeys("ac", ("reach", 36, 42))
    assert "remembers" not in convert().err


def test_the_converter_node_follows_the_recipe(tmp_path, start_rig, wait_until):
    record("a"), record("b", outcome="failure")
    convert(*TOLD, out="data/dataset")
    record("c", outcome="failure")
    (tmp_path / "rig.yaml").write_text(TEXT)
    start_rig(tmp_path / "rig.yaml", nodes=("converter",), ready=False)
    wait_until(lambda: '"id": "c"' in (tmp_path / "data/dataset" / MANIFEST).read_text(), 120)
    assert held("data/dataset") == dict.fromkeys("abc", AS_TOLD)


def test_each_foreign_bag_keeps_its_own_task_cut_and_label(tmp_path):
    for number, name in enumerate("abc"):
        take(number).write(tmp_path / "bags" / name)
    (tmp_path / "labels.csv").write_text("n,bag,outcome,operator\n#1,c,failure,maria\n")
    convert("--rig", "rig.yaml", "--task", "pick", "--cut", "0.2-1.2", bags="bags/a")
    convert("--task", "place", "--set", "streams.top.latency_ms=40", bags="bags/b")
    assert "outcome is failure" in convert("--labels", "labels.csv", bags="bags/c").err
    assert convert(bags="bags").code == 0
    (first, second) = held().values()
    assert (first, second[::2]) == (("pick", 30, 45), ("place", 40)) and second[1] > 40
    assert "maria" not in (tmp_path / "out" / MANIFEST).read_text()
    assert not (tmp_path / "out/rig.yaml").exists()


@pytest.mark.parametrize(
    "slip", ["--cut 50-60", "--cut 0-60", "--set streams.arm.tolerance_ms=0.001", "--cut /nothing"]
)
def test_a_call_that_fails_leaves_the_dataset_as_it_was(tmp_path, slip):
    record("b"), record("c")
    convert()
    before = checksums(tmp_path / "out")
    simulate(3, text=TEXT).record("data/bags", episode_id="a")
    run = convert(*slip.split())
    assert run.code != 0 and "no dataset was written" not in run.out
    assert checksums(tmp_path / "out") == before


@pytest.mark.slow
@pytest.mark.parametrize("change", ["fps=15", "streams.top.crop=[0,0,32,32]", "action.delta=true"])
def test_the_layout_changes_in_place_around_takes_that_are_left_out(change):
    (
        record("b"),
        record("c", discarded=True),
        record("d"),
        record("e", outcome="failure"),
        record("f"),
    )
    convert()
    record("a")
    assert convert("--set", change).code == 0
    assert convert("--set", change, out="fresh").code == 0
    assert held() == held("fresh") and len(held()) == 4
    assert sorted(actions("out")) == sorted(actions("fresh"))


def test_crops_do_not_mix(tmp_path):
    convert("--set", "streams.top.crop=[0,0,32,32]", bags=record("a"))
    run = convert("--set", "streams.top.crop=[16,8,32,32]", bags=record("b"))
    assert run.code == 1 and "crop is (16, 8, 32, 32), not (0, 0, 32, 32)" in run.err
    assert convert().code == 0 and Observer("out").rig.streams["top"].crop == (0, 0, 32, 32)

    path = tmp_path / "out" / MANIFEST  # Version 0.1.0 let them mix.
    path.write_text(path.read_text().replace("from (0, 0)", "from (16, 8)", 1))
    with pytest.raises(DataError, match="cropped in different ways"):
        Observer("out")


@pytest.mark.parametrize("pattern", ["videos/**/file-000.mp4", "data/*/file-001.parquet"])
@pytest.mark.parametrize("content", [None, b""])
def test_an_episode_with_a_lost_file_is_redone(tmp_path, pattern, content):
    record("a"), record("b")
    failure = record("c", outcome="failure")
    convert()
    before, (path,) = checksums(tmp_path / "out"), (tmp_path / "out").glob(pattern)
    path.unlink() if content is None else path.write_bytes(content)
    alone = convert("--json", bags=failure)
    assert (alone.code, len(alone.json["damaged"])) == (1, 1)
    assert "missing or damaged" in convert().err
    assert checksums(tmp_path / "out") == before


def test_a_bag_whose_copy_has_finished_replaces_its_half(tmp_path):
    (file,) = simulate(8, text=TEXT, size=(320, 240)).write(tmp_path / "whole").glob("*.mcap")
    content, copy = file.read_bytes(), tmp_path / "copy.mcap"
    copy.write_bytes(content[: len(content) * 3 // 4])
    told = "--rig", "rig.yaml", "--task", "t"
    assert "waits for a reviewer: cut_off" in convert(*told, bags=copy).err
    convert(*told, "--allow", "review", bags=copy)
    ((_, half, _),) = held().values()
    copy.write_bytes(content)
    assert convert("--json", bags=copy).json["bags"][0]["change"] == "replaced"
    ((_, whole, _),) = held().values()
    assert half < whole == pytest.approx(240, abs=2)


def test_a_copy_without_its_sidecar_is_held_back_and_removes_nothing(tmp_path):
    bag = record("a")
    convert()
    copy = shutil.copy(bag / "a.mcap", tmp_path)
    assert "--allow no_sidecar" in convert(bags=copy).err and list(held()) == ["a"]
    assert convert("--allow", "no_sidecar", bags=copy, out="other").code == 0
    assert convert(bags=shutil.copy(copy, record("b") / "a.mcap"), out="third").code == 1


def test_a_reviewers_label_outranks_a_remembered_one():
    bag = record("a")
    convert("--task", "typed")
    append_entry(bag / "sidecar.jsonl", "record", changes={"instruction": "seen"}, by="person")
    assert convert().code == 0 and held()["a"][0] == "seen"


def test_an_older_dataset_is_redone_under_the_options_that_made_it(tmp_path):
    record("a"), record("b", outcome="failure")
    convert(*TOLD, "--identities")
    manifest = json.loads((path := tmp_path / "out" / MANIFEST).read_text())
    del manifest["recipe"]
    for entry in manifest["episodes"]:
        entry["fingerprint"] = "of version 0.1.0"
        del entry["revision"], entry["files"]
    path.write_text(json.dumps(manifest))
    assert convert("--json", bags=record("c")).json["stale"] == ["a", "b"]
    assert convert().err.count("has since been corrected") == 2
    assert held() == dict.fromkeys("ab", AS_TOLD) | {"c": ("Reach out", 18, 42)}


def test_a_rate_that_does_not_fit_the_camera_is_named(tmp_path):
    record("a")
    told = "Uneven steps: 33 and 67 ms apart, labelled 50. The fps that fit are 30, 15, 10, 6,"
    assert told in convert("--set", "fps=20").err
    assert told in (tmp_path / "out/README.md").read_text()
    assert "Uneven" not in convert("--set", "fps=15").err + (tmp_path / "out/README.md").read_text()


def test_a_later_part_that_needs_review_leaves_once_that_is_no_longer_allowed(tmp_path):
    take = simulate(4, text=TEXT)
    plant(take, "arm", "offset", start_s=3, end_s=3.002, size=0.4, dimension=3)
    call = "convert", take.record(tmp_path / "data"), "--cut", "2", "--out", tmp_path / "out"
    assert rigsync(*call, "--allow", "review", "--json").json["total_episodes"] == 2
    assert rigsync(*call, "--forget", "--json").json["total_episodes"] == 1
