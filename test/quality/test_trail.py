"""Conversion obeys the trail, whenever it changes."""

import shutil
from pathlib import Path

from converting import rigsync
from faults import freeze
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import append_entry, read_entries
from rigsync.datasets.manifest import read_manifest
from rigsync.quality.trail import Verdict, in_force, verdicts_in
from rigsync.spec.vocabulary import Standing
from simulated import START_NS, simulate

SAMPLE = Path(__file__).parents[1] / "samples/sidecar-v1-verdicts.jsonl"


def add_review(sidecar, episode_id, standing, reviewer, why=""):
    verdict = Verdict(episode_id=episode_id, standing=standing, by="person", name=reviewer, why=why)
    append_entry(sidecar, "verdict", **verdict.content)


def test_people_override_rules_before_and_after_conversion(tmp_path):
    good = simulate(1.6, size=(64, 48)).record(tmp_path / "bags", episode_id="good")
    take = simulate(2.6, size=(64, 48), start_ns=START_NS + 10**10)
    freeze(take, "wrist")
    bad = take.record(tmp_path / "bags", episode_id="bad")

    def converted(*options):
        rigsync("convert", tmp_path / "bags", "--out", tmp_path / "out", "--workers", 1, *options)
        return {episode["id"]: episode for episode in read_manifest(tmp_path / "out")["episodes"]}

    assert list(converted()) == ["good"]
    assert [v.basis for v in verdicts_in(Bag(bad).entries, "bad")] == [""]  # It is never reused.
    for _ in range(2):
        assert rigsync("check", bad).code == 1
    add_review(Bag(bad).sidecars[0], "bad", Standing.PASSED, "r1", "the wrist is not needed")
    add_review(Bag(good).sidecars[0], "good", Standing.EXCLUDED, "r2", "wrong cup")
    assert rigsync("check", bad, "--set=fps=15").code == 0
    trail = verdicts_in(Bag(bad).entries, "bad")[1:]
    assert [(v.by, v.standing.printed) for v in trail] == [
        ("rule", "reject"),
        ("person", "pass"),
        ("rule", "reject"),
    ]
    episodes = converted()
    assert list(episodes) == ["bad"]
    assert episodes["bad"]["provenance"]["verdict"]["by"] == "person"

    add_review(Bag(good).sidecars[0], "good", Standing.REPAIRED, "r2")
    append_entry(
        Bag(bad).sidecars[0], "record", changes={"tags": ["practice"], "trim_s": [0.5, 1.0]}
    )
    assert list(converted()) == ["good"]
    assert converted("--tag", "practice")["bad"]["steps"] == 15


def test_a_foreign_bag_keeps_its_trail_in_the_folder_named(tmp_path):
    take = simulate(1.2, size=(64, 48))
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    options = "--rig", rig, "--task", "t", "--sidecars", tmp_path / "notes"
    assert rigsync("check", bag, *options).code == 0
    (sidecar,) = (tmp_path / "notes").iterdir()
    add_review(sidecar, Bag(bag).id, Standing.EXCLUDED, "r1")
    moved = shutil.move(bag, tmp_path / "moved")
    for told in options, options[:4], (*options[:4], "--cut", "0-1"):
        run = rigsync("convert", moved, *told, "--out", tmp_path / "out")
        assert (run.code, "r1 marked it excluded" in run.err) == (1, True)
    assert rigsync("convert", moved, *options[:5], "ntoes", "--out", tmp_path / "out").code == 2


def test_stored_verdicts_of_version_1_open():
    trail = verdicts_in(read_entries(SAMPLE), "bad")
    assert (trail[0].findings[0].check, trail[0].findings[0].stream) == ("frozen", "wrist")
    assert (in_force(trail).standing, in_force(trail).name) == (Standing.PASSED, "r1")
