"""`rigsync push` and hf:// inputs, with the real client and a stand-in for the Hub."""

import json

import pytest

from converting import columns, rigsync
from hub import TOKEN, running_hub
from plain_bags import files_in
from reviewing import fresh_data
from simulated import simulate

pytest.importorskip("huggingface_hub", reason="needs the extra 'hub'")
pytestmark = pytest.mark.slow
ALONE = "--workers", 1


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "home") as hub:
        yield hub


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


def test_a_push_is_private_tagged_and_gated(hub, data, tmp_path):
    def push(*options):
        return hub.rigsync("push", out, "lab/cups", "--source", data, *options)

    rigsync("convert", data, "--out", out := tmp_path / "out", *ALONE)
    expected = files_in(out) | {".gitattributes": b""}
    del expected["report.html"]
    (out / "labels.csv").write_text("bag,operator")
    assert push().out.strip().endswith("/datasets/lab/cups, which is private.")
    there = hub.repositories["lab/cups"]
    assert there.private and there.commits[-1] == there.tags["v3.0"] == expected

    rigsync("review", data, "e1-spike", "--accept")
    rigsync("convert", data, "--out", out, *ALONE)
    assert push().code == 0  # An addition needs no more.
    assert json.loads(there.tags["v3.0"]["meta/info.json"])["total_episodes"] == 3

    rigsync("review", data, "e3-clean", "--reject", "a face shows")
    before, refused = len(there.commits), push("--public", "--replace")
    assert refused.code == 1 and "marked it excluded: a face shows" in refused.err
    rigsync("convert", data, "--out", out, *ALONE)
    assert "such as e3-clean. To remove them" in push("--public").err
    assert (len(there.commits), there.private) == (before, True)
    assert push("--public", "--replace").code == 0
    (only,) = there.commits
    assert only == there.tags["v3.0"] and not there.private
    assert only.keys() - {".gitattributes"} == files_in(out).keys() - {"labels.csv", "report.html"}
    assert "lab/cups is public" in push().err


def test_what_is_wrong_with_a_push_is_named_and_nothing_is_sent(hub, data, tmp_path):
    rigsync("convert", data, "--out", out := tmp_path / "out", *ALONE)
    hub.add("lab/theirs", {"meta/info.json": b"{}"}, private=True)
    one_bag = next(data.rglob("e3-clean"))
    for name, source, settings, told in [
        ("cups", data, {}, "Write hf://datasets/USER/NAME"),
        ("lab/cups", one_bag, {}, "The bag of e4-clean is not in"),
        ("lab/theirs", data, {}, "not a rigsync dataset"),
        ("lab/cups", data, {"HF_TOKEN": TOKEN + "x"}, "hf auth login"),
    ]:
        run = hub.rigsync("push", out, name, "--source", source, **settings)
        assert run.code and told in run.err and TOKEN not in run.err, run.err
    next(out.rglob("*.mp4")).write_bytes(b"")
    assert "missing or damaged" in hub.rigsync("push", out, "lab/cups", "--source", data).err
    assert {name: len(each.commits) for name, each in hub.repositories.items()} == {"lab/theirs": 1}


def test_a_replacement_that_is_cut_short_is_finished_by_the_next(hub, data, tmp_path):
    out = tmp_path / "out"
    push = "push", out, "lab/cups", "--source", data
    rigsync("convert", data, "--out", out, *ALONE)
    assert hub.rigsync(*push).code == 0
    rigsync("review", data, "e3-clean", "--reject", "a face shows")
    rigsync("convert", data, "--out", out, *ALONE)
    hub.failing.add("super-squash")
    assert hub.rigsync(*push, "--replace").code == 1
    hub.failing.clear()
    assert "add --replace" in hub.rigsync(*push).err
    assert hub.rigsync(*push, "--replace").code == 0
    assert len(hub.repositories["lab/cups"].commits) == 1


def test_a_copy_is_pushed_only_if_its_originals_still_pass(hub, data, tmp_path):
    rigsync("convert", data, "--out", first := tmp_path / "first", *ALONE)
    rigsync("convert", first, "--out", tmp_path / "copy", *ALONE, "--allow", "review")
    push = "push", tmp_path / "copy", "lab/cups", "--source", first
    assert "with a further --source" in hub.rigsync(*push).err
    assert hub.rigsync(*push, "--source", data).code == 0
    rigsync("review", data, "e3-clean", "--reject", "a face shows")
    assert "a face shows" in hub.rigsync(*push, "--source", data).err


def test_a_releases_split_passes_the_gate_as_it_is_today(hub, data, tmp_path):
    rigsync("ingest", data, store := tmp_path / "store")
    rigsync("release", "make", store, "1.0.0", *ALONE)
    rigsync("release", "convert", store, "1.0.0", "--out", tmp_path / "out", *ALONE)
    push = "push", tmp_path / "out/train", "hf://datasets/lab/cups", "--source", store
    assert hub.rigsync(*push).code == 0
    rigsync("review", store, "e4-clean", "--tag", "person_in_frame")
    assert "e4-clean: It is tagged person_in_frame" in hub.rigsync(*push).err


def test_bags_and_datasets_are_read_from_the_hub_and_a_foreign_one_goes_back(hub, tmp_path):
    for name, seed in ("a", 0), ("b", 1):
        simulate(2, seed, (64, 48)).write(tmp_path / "raw/day1" / name)
    hub.add("lab/raw", files_in(tmp_path / "raw"), private=True)
    told = "--task", "reach", "--out"
    assert hub.rigsync("convert", "hf://datasets/lab/raw", *told, tmp_path / "far").code == 0
    rigsync("convert", tmp_path / "raw", *told, tmp_path / "near", *ALONE)
    far, near = (columns(tmp_path / name)["observation.state"] for name in ("far", "near"))
    assert far.tolist() == near.tolist()

    pushed = hub.rigsync("push", tmp_path / "far", "lab/cups", "--source", "hf://lab/raw/day1")
    assert pushed.code == 0, pushed.err
    assert "rig.yaml" not in hub.repositories["lab/cups"].commits[-1]
    checked = hub.rigsync("check", "hf://datasets/lab/cups@v3.0/episode_000001", "--json")
    assert len(json.loads(checked.out)["episodes"]) == 1

    commits = hub.repositories["lab/raw"].commits
    commits.append({name: data for name, data in commits[0].items() if "/a/" not in name})
    listed = json.loads(hub.rigsync("list", "hf://datasets/lab/raw", "--json").out)
    assert [each["name"] for each in listed["episodes"]] == ["b"] and not listed["unreadable"]

    (cached,) = tmp_path.glob("**/rigsync/hub/*/lab/raw/day1")
    assert rigsync("review", cached, "b", "--reject", "dropped the cup").code == 0
    listed = hub.rigsync("list", "hf://datasets/lab/raw", "--json").out
    assert "dropped the cup" in listed
    assert "The Hub fails on lab/none" in hub.rigsync("list", "hf://lab/none").err
