"""Each part of a long recording is an episode that can be listed, trimmed and rejected alone."""

import pytest

from converting import rigsync
from reviewing import call, served
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.manifest import read_manifest
from rigsync.spec.options import Options
from simulated import simulate

CUT = ("--cut", "0.2-1.2,1.4-2.4,2.6-3.6")


@pytest.fixture(scope="module")
def recording():
    return simulate(4, size=(64, 48))


@pytest.fixture(params=["foreign", "recorded"])
def source(recording, request, tmp_path):
    """The arguments that name the long bag."""
    if request.param == "recorded":
        return [recording.record(tmp_path / "data", episode_id="long")]
    return [recording.write(tmp_path / "long"), "--rig", recording.write_rig(tmp_path / "rig.yaml")]


def converted(source, out, *cut):
    rigsync("convert", *source, *cut, "--task", "reach", "--out", out, "--workers", 1)
    episodes = read_manifest(out)["episodes"]
    return [(entry["id"].rpartition("-")[2], entry["task"], entry["steps"]) for entry in episodes]


def test_a_decision_on_one_part_reaches_that_part_alone(source, tmp_path):
    before = converted(source, tmp_path / "out", *CUT)
    assert [name for name, _, _ in before] == ["200ms", "1400ms", "2600ms"]
    assert rigsync("review", *source, *CUT, 2, "--reject", "dropped it").code == 0
    assert rigsync("review", *source, *CUT, 3, "--trim", "3.1-", "--task", "wave").code == 0

    first, second, third = rigsync("list", *source, *CUT, "--json").json["episodes"]
    assert [row["name"][-2:] for row in (first, second, third)] == ["#1", "#2", "#3"]
    assert (first["standing"], second["fate"]) == ("unchecked", "reviewer: dropped it")
    assert (first["length_s"], third["length_s"]) == pytest.approx((1, 0.5), abs=0.02)
    assert converted(source, tmp_path / "out", *CUT) == [before[0], ("2600ms", "wave", 15)]


def test_a_correction_stays_with_a_part_whose_cuts_move(source):
    rigsync("review", *source, *CUT, 2, "--outcome", "failure")
    parts = rigsync("list", *source, "--cut", "0.2-1.3,1.35-2.5", "--json").json["episodes"]
    assert [part["outcome"] == "failure" for part in parts] == [False, True]


def test_another_cut_does_not_bring_a_rejected_part_back(source, tmp_path):
    rigsync("review", *source, *CUT, 2, "--reject", "dropped it")
    recut = converted(source, tmp_path / "out", "--cut", "0.2-2.2,2.3-3.6")
    assert [name for name, _, _ in recut] == ["2300ms"]
    (whole,) = rigsync("list", *source, "--json").json["episodes"]
    assert whole["fate"] == "reviewer: dropped it"

    rigsync("review", *source, *CUT, 2, "--accept")
    assert rigsync("list", *source, "--json").json["episodes"][0]["standing"] == "unchecked"


def test_a_verdict_on_the_whole_holds_for_each_part_until_one_gets_its_own(source):
    (whole,) = rigsync("list", *source, "--json").json["episodes"]
    rigsync("review", *source, whole["episode"], "--reject", "wrong table")
    rigsync("review", *source, *CUT, 1, "--accept")
    parts = rigsync("list", *source, *CUT, "--json").json["episodes"]
    assert [part["standing"] for part in parts] == ["passed", "excluded", "excluded"]


def test_the_page_plays_one_part(recording, tmp_path):
    recording.record(tmp_path, episode_id="long")
    options = Options(times=((0.2, 1.2), (1.4, 2.4)))
    with served(FolderCollection.watching(tmp_path, options)) as address:
        times_s = call(address, "api/episodes/long-1400ms/timeline").json["times_s"]
    assert (times_s[0], times_s[-1]) == pytest.approx((1.4, 2.4), abs=0.04)


def test_accepting_the_whole_or_a_shorter_cut_overrules_no_rejection_of_a_part(source):
    (whole,) = rigsync("list", *source, "--json").json["episodes"]
    rigsync("review", *source, *CUT, 1, "--reject", "dropped it")
    assert rigsync("review", *source, "--cut", "0.2-0.9", 1, "--accept").code == 0
    assert rigsync("review", *source, whole["episode"], "--accept").code == 0
    parts = rigsync("list", *source, *CUT, "--json").json["episodes"]
    assert [part["standing"] for part in parts] == ["excluded", "passed", "passed"]


def test_a_rank_that_cannot_be_had_is_refused(source, tmp_path):
    assert "Ranking needs 4 episodes" in rigsync("list", *source, "--worst-first").err
    run = rigsync("convert", *source, *CUT, "--where", "rank>1", "--out", tmp_path / "out")
    assert run.code == 2 and "cannot rank their parts" in run.err
