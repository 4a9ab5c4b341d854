"""Verdicts, corrections, the queue and the golden set, on real bags."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from converting import rigsync
from foreign import clean
from reviewing import bags, fresh_data
from rigsync.bags.sidecar import read_entries
from rigsync.collection.folder import FolderCollection
from rigsync.collection.listing import Listing
from rigsync.quality.trail import golden_in
from rigsync.review.background_checks import Checker
from rigsync.review.review import Review, in_order, state_of
from rigsync.spec.errors import DataError, UnknownEpisodeError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.vocabulary import Standing, Tag


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


def review_of(data, sample=0.0, golden=(), rig_file=None):
    collection = FolderCollection.watching(data, Options().with_rig(rig_file))
    collection.golden = frozenset(golden)
    return Review(collection, sample)


def queue(review, reviewer="reviewer-a"):
    return [row.episode_id for row in in_order(review.summaries(reviewer)) if review.is_queued(row)]


def states(review, reviewer="reviewer-a"):
    return {each.episode_id: state_of(each) for each in review.summaries(reviewer)}


def test_the_sample_is_its_share_and_the_same_for_every_server():
    passed = [Listing(f"e{n}", Standing.PASSED) for n in range(5000)]
    reviews = [review_of(Path(), share) for share in (0.1, 0.1, 0.2)]
    tenth, again, fifth = (set(filter(review.is_queued, passed)) for review in reviews)
    assert len(tenth) == pytest.approx(500, abs=65)
    assert tenth == again < fifth


def test_a_verdict_or_a_discard_takes_an_episode_off_the_queue(data):
    review = review_of(data, sample=1)
    assert queue(review) == ["e1-spike", "e3-clean", "e4-clean"]
    review.judge("e3-clean", "reviewer-b", True)
    review.correct("e1-spike", "reviewer-b", {"discarded": True})
    assert queue(review) == queue(review_of(data, sample=1)) == ["e4-clean"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"start_ns": 1}, "cannot be corrected"),
        ({"operator": "op-03"}, "Did you mean 'operator_id'"),
        ({"operator_id": "../up"}, "operator_id is not valid"),
        ({"outcome": "great"}, "outcome is not valid"),
        ({"tags": ["mine"]}, "tags is not valid"),
        ({"instruction": " "}, "instruction is empty"),
        ({"instruction": None}, "instruction is empty"),
        ({"notes": "\ud800"}, "notes is not valid"),
        ({"recorded_on": "2020-01-01"}, "was recorded"),
        ({"trim_s": [2, 1]}, "keeps 0 of"),
        ({"trim_s": [50, None]}, "keeps 0 of"),
        ({"trim_s": [float("nan"), None]}, "trim_s is not valid"),
    ],
)
def test_a_wrong_correction_stores_nothing(data, changes, cause):
    sidecar = bags(data)["e1-spike"].sidecars[0]
    before = sidecar.read_bytes()
    with pytest.raises(UsageError, match=cause):
        review_of(data).correct("e1-spike", "reviewer-a", changes)
    assert sidecar.read_bytes() == before


def test_a_bulk_correction_is_all_or_nothing_and_keeps_other_tags(data):
    review = review_of(data)
    review.correct("e1-spike", "reviewer-a", {}, {Tag.RECOVERY: True})
    with pytest.raises(UnknownEpisodeError):
        review.correct_all(["e1-spike", "e9"], "reviewer-a", {"scene_id": "s2"})
    assert review.correct_all(["e1-spike", "e2-gap"], "reviewer-a", {"operator_id": "op-02"}) == 1
    review.correct_all(["e1-spike", "e2-gap"], "reviewer-a", {}, {Tag.PRACTICE: True})
    record = bags(data)["e1-spike"].record
    assert (record.scene_id, record.operator_id) == ("unknown", "op-02")
    assert record.tags == (Tag.RECOVERY, Tag.PRACTICE)


def test_of_reviewers_who_judge_at_once_one_wins_and_the_rest_are_told(data):
    review = review_of(data)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(review.judge, "e1-spike", f"r{n}", n % 2, seen=0) for n in range(4)]
    (winner,) = review.view("e1-spike", "").summary.reviewers
    refusals = [job.exception().cause for job in jobs if job.exception()]
    assert refusals == [f"{winner} has just changed this episode"] * 3


def test_each_reviewer_judges_a_golden_episode_blind(data):
    review_of(data).judge("e3-clean", "reviewer-z", False, "the answer")
    review = review_of(data, golden=["e2-gap", "e3-clean"])
    before = review.view("e3-clean", "reviewer-b"), review.summaries("reviewer-b")
    assert queue(review) == ["e1-spike", "e2-gap", "e3-clean"]
    assert (states(review)["e2-gap"], states(review)["e3-clean"]) == ("needs_review", "passed")
    assert "reviewer-z" not in str(before) and "the answer" not in str(before)

    review.correct("e3-clean", "reviewer-a", {"outcome": "failure"}, {Tag.PRACTICE: True}, seen=0)
    review.judge("e3-clean", "reviewer-a", False, "dropped it", seen=1)
    own = review.view("e3-clean", "reviewer-a")
    assert (own.record.outcome, own.summary.outcome) == ("failure", "failure")
    assert states(review)["e3-clean"] == "excluded"
    assert queue(review) == ["e1-spike", "e2-gap"]
    after = review.view("e3-clean", "reviewer-b")
    assert after._replace(demonstration=None) == before[0]._replace(demonstration=None)
    assert review.summaries("reviewer-b") == before[1]
    for where in "standing=excluded", "left_out=reviewer", "reviewer=reviewer-z", "outcome=failure":
        assert review.matching(before[1], [where]) == []
    assert review.matching(review.summaries("reviewer-a"), ["outcome=failure"]) != []

    review.judge("e3-clean", "reviewer-b", False, seen=0)
    review.judge("e3-clean", "reviewer-b", True, seen=1)
    bag = bags(data)["e3-clean"]
    judged = golden_in(read_entries(bag.sidecars[0]), "e3-clean")
    assert {name: each.standing for name, each in judged.items()} == {
        "reviewer-a": "excluded",
        "reviewer-b": "passed",
    }
    assert (bag.record.outcome, bag.record.tags) == ("success", ())
    assert review_of(data).view("e3-clean", "reviewer-b").summary.why == "the answer"
    assert queue(review_of(data, golden=["e3-clean"]), "reviewer-c") == ["e1-spike", "e3-clean"]


def test_the_first_format_of_reviewers_entries_still_opens(data):
    sample = Path(__file__).parents[1] / "samples/review-v1/entries.jsonl"
    with bags(data)["e1-spike"].sidecars[0].open("a") as sidecar:
        sidecar.write(sample.read_text())
    real = review_of(data).view("e1-spike", "reviewer-b")
    assert (real.summary.standing, real.record.trim_s) == ("repaired", (None, 1.1))
    blind = review_of(data, golden=["e1-spike"]).view("e1-spike", "reviewer-b")
    assert (blind.summary.standing, blind.record.outcome) == ("excluded", "failure")


def test_the_rules_run_again_on_what_a_trim_keeps(data, wait_until):
    review = review_of(data)
    review.correct("e2-gap", "reviewer-a", {"trim_s": [None, 1.0]})
    review.judge("e1-spike", "reviewer-a", False)
    with Checker(review.collection).running():
        wait_until(lambda: not any(each.is_due for each in review.collection.listings()))
    last = review.collection.bag("e2-gap").entries[-1]
    assert last["by"] == "rule" and "gap" not in [each["check"] for each in last["findings"]]
    assert states(review)["e1-spike"] == "excluded"


def test_links_to_bags_are_followed_but_a_linked_sidecar_is_not_written(data, tmp_path):
    review, (first, second) = review_of(data), map(bags(data).get, ["e1-spike", "e2-gap"])
    review.summaries("")
    for file in first.sidecars[0], second.files[0]:
        file.symlink_to(shutil.move(file, tmp_path / file.name))
    (data / "linked").symlink_to(shutil.move(bags(data)["e3-clean"].path, tmp_path / "bag"))
    outside = (tmp_path / first.sidecars[0].name).read_bytes()
    with pytest.raises(DataError, match="leads outside"):
        review.judge("e1-spike", "reviewer-a", True)
    assert (tmp_path / first.sidecars[0].name).read_bytes() == outside
    found = states(review_of(data))
    assert {"e2-gap", "e3-clean"} <= found.keys() and list(found.values()).count("unreadable") == 1


def test_damaged_copied_and_removed_bags_leave_the_rest_usable(data, wait_until):
    review, known = review_of(data), bags(data)
    review.summaries("")
    (data / "junk.mcap").write_text("no bag")
    shutil.copytree(known["e3-clean"].path, data / "twin")
    shutil.rmtree(known["e4-clean"].path)
    with pytest.raises(UnknownEpisodeError):
        review.judge("e4-clean", "reviewer-a", True)
    wait_until(lambda: "e4-clean" not in states(review))
    problems = sorted(each.problem for each in review.summaries("") if each.problem)
    assert len(problems) == 2 and "junk.mcap" in problems[0] and "is a copy of" in problems[1]
    assert queue(review) == ["e1-spike"]


def test_a_foreign_bag_takes_verdicts_in_one_visible_folder(tmp_path, wait_until):
    take = clean()
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    files = sorted(bag.iterdir())
    review = review_of(bag, rig_file=take.rig_file)
    (episode_id,) = states(review)
    with Checker(review.collection).running():
        wait_until(lambda: states(review)[episode_id] != "unchecked")
    review.correct(episode_id, "reviewer-a", {"instruction": "reach", "recorded_on": "2026-03-01"})
    review.judge(episode_id, "reviewer-a", False, "blurred")
    assert review.summaries("")[0].date == "2026-03-01"
    run = rigsync("convert", bag, "--rig", rig, "--out", tmp_path / "out")
    assert run.code == 1 and "reviewer-a marked it excluded: blurred" in run.err
    assert sorted(bag.iterdir()) == sorted([*files, bag / "rigsync-review"])
