"""The daily questions, in the terminal: `list`, `review`, and filters on a plain folder."""

import json
import os
import subprocess
import sys

import pytest

from converting import columns, rigsync
from faults import plant
from other_datasets import latest_rows, write_lerobot_v2
from reviewing import bags, fresh_data
from rigsync.bags.bag import Bag
from rigsync.collection.folder import as_remembered
from rigsync.datasets.manifest import read_manifest
from rigsync.spec.options import Options
from simulated import START_NS, simulate

ALONE = "--workers", 1


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


@pytest.fixture(params=["folder", "store"])
def source(request, data):
    if request.param == "store":
        assert rigsync("ingest", data, data.parent / "store").code == 0
    return data.parent / "store" if request.param == "store" else data


def listed(source, *options, by="episode"):
    return {row[by]: row for row in rigsync("list", source, *options, "--json").json["episodes"]}


def held(dataset):
    return sorted(each["source"] for each in read_manifest(dataset)["episodes"])


def test_the_list_gives_each_episode_and_counts_the_good_ones(source):
    told = rigsync("list", source, "--json").json
    assert [(e["episode"], e["standing"], e["fate"]) for e in told["episodes"]] == [
        ("e1-spike", "needs_review", "pending"),
        ("e2-gap", "excluded", "check: gap"),
        ("e3-clean", "passed", "usable"),
        ("e4-clean", "passed", "usable"),
    ]
    assert {(e["outcome"], e["length_s"], e["timing"]) for e in told["episodes"]} == {
        ("success", 2.6, "given")
    }
    assert told["tasks"] == [
        {"task": "reach", "good": 1, "pending": 1, "left_out": 1},
        {"task": "wipe", "good": 1, "pending": 0, "left_out": 0},
    ]
    assert list(listed(source, "--where", "operator=op-02")) == ["e2-gap", "e4-clean"]
    text = " ".join(rigsync("list", source).out.split())
    assert "e3-clean wipe success 2.60 passed given usable" in text and "Good: 2." in text


def test_what_is_typed_reaches_the_next_dataset(source, tmp_path):
    def review(*arguments, by="ann"):
        return rigsync("review", source, *arguments, "--by", by)

    assert review("e1-spike", "--accept", "--task", "  stack   it ").code == 0
    assert review("4-clean", "--reject", "wrong cube").code == 0
    assert (
        review("e3-clean", "--field", "discarded=true", "--field", "operator_id= op-9 ").code == 0
    )
    assert "e2-gap: unfit. It was accepted, but" in review("e2-gap", "--accept").out
    assert rigsync("convert", source, "--out", tmp_path / "out", *ALONE).code == 0
    (only,) = listed(tmp_path / "out").values()
    assert (only["episode"], only["task"], only["standing"]) == ("e1-spike", "stack it", "repaired")
    assert (only["length_s"], only["timing"]) == (2.6, "given")

    refused = review("e3-clean", "e4-clean", "--accept", "--restore", by="bob")
    assert refused.code == 1 and "ann has rejected e4-clean: wrong cube" in refused.err
    assert listed(source)["e3-clean"]["fate"] == "discarded"
    assert review("e3-clean", "e4-clean", "--accept", "--restore", "--overrule", by="bob").code == 0
    assert review("--where", "operator=op-9", "--outcome", "partial", "--tag", "practice").code == 0
    assert listed(source)["e3-clean"]["fate"] == "tagged practice"
    rigsync("convert", source, "--out", tmp_path / "out", *ALONE)
    assert held(tmp_path / "out") == ["e1-spike", "e4-clean"]
    assert "Review its bags" in rigsync("review", tmp_path / "out", "e1-spike", "--accept").err


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("e1-spike", "Say what to do"),
        ("e1-spike --accept --reject no", "Say what to do"),
        ("--accept", "No episode is named"),
        ("e9 --accept", "'e9' fits no episodes"),
        ("--accept -- -clean", "fits 2 episodes"),
        ("--where site=mars --accept", "no such episode"),
        ("e1-spike --field start_ns=0", "cannot be corrected"),
        ("e1-spike --field scene_id", "Write KEY=VALUE"),
    ],
)
def test_a_wrong_review_changes_nothing(data, call, told):
    before = [bag.entries for bag in bags(data).values()]
    run = rigsync("review", data, *call.split())
    assert (run.code, told in run.err) == (2, True), run.err
    assert [bag.entries for bag in bags(data).values()] == before


def test_takes_and_foreign_bags_go_by_number_and_name(tmp_path):
    take, data = simulate(2, size=(64, 48)), tmp_path / "data"
    take.record(data, take=3, instruction=" reach  out")
    take.write(data / "monday")
    (data / "broken.mcap").write_bytes(b"no bag")
    assert rigsync("review", data, "3", "monday", "--reject", "").code == 0
    told = rigsync("list", data, "--json").json
    foreign, ours = told["episodes"]
    assert (ours["take"], ours["task"], ours["standing"]) == (3, "reach out", "excluded")
    assert (foreign["name"], foreign["standing"]) == ("monday", "excluded")
    assert 1.8 < foreign["length_s"] <= 2 and foreign["timing"] == "unverified"
    assert list(told["unreadable"]) == [str(data / "broken.mcap")]


def test_a_folder_is_filtered_and_reported_as_its_store_is(data, tmp_path):
    rigsync("ingest", data, store := tmp_path / "store")
    reports = [rigsync("report", s, "--where", "rig=sim", "--json").json for s in (data, store)]
    for row in (
        r for each in reports for t in each["tables"].values() for r in [*t, each["total"]]
    ):
        row |= dict.fromkeys(["size_gb", "ingest_median_min", "ingest_p95_min"])
    assert reports[0]["total"]["episodes"] == 3
    assert reports[0] | {"store": ""} == reports[1] | {"store": ""}
    checked = rigsync("check", data, "--where", "day>=2027-01-16", "--json", *ALONE).json
    assert [each["episode_id"] for each in checked["episodes"]] == ["e4-clean"]

    out = tmp_path / "out"
    rigsync("convert", data, "--where", "instruction=wipe", "--out", out, *ALONE)
    rigsync("convert", data, "--out", out, *ALONE)
    assert held(out) == ["e3-clean"]
    every = [Bag(bag.path) for bag in bags(data).values()]
    assert [bag.id for bag in as_remembered(every, out, Options())] == ["e3-clean"]
    rigsync("review", data, "e3-clean", "--reject", "blurred")
    rigsync("convert", data, "--where", "episode=e4-clean", "--out", out, *ALONE)
    assert held(out) == ["e4-clean"]


@pytest.mark.parametrize(("stream", "stays"), [("wrist", "top"), ("top", "wrist")])
def test_a_stream_is_left_out_of_one_dataset(data, tmp_path, stream, stays):
    call = "convert", data, "--out", tmp_path / "out", *ALONE
    assert "Did you mean 'wrist'" in rigsync(*call, "--without", "wirst").err
    assert not (tmp_path / "out").exists()
    assert rigsync(*call, "--without", stream, "--without", "ft").code == 0
    assert "Nothing changed" in rigsync(*call).out
    features = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]
    observed = {key for key in features if key.startswith("observation")}
    assert observed == {f"observation.images.{stays}", "observation.state"}
    # The faults of these two lie in streams that no longer count.
    assert {"e1-spike", *["e2-gap"] * (stream == "wrist")} < set(held(tmp_path / "out"))
    assert columns(tmp_path / "out")["sync.valid"].all()


def test_the_only_state_can_be_left_out_with_all_that_names_it(tmp_path):
    take = simulate(2, size=(64, 48))
    text = take.rig_file.text.replace(
        "    kind: command\n", "    kind: command\n    follows: arm\n"
    )
    rig, bag = tmp_path / "rig.yaml", take.write(tmp_path / "bag")
    rig.write_text(text + "checks: {limits: {arm.pan: [-9, 9]}}\n")
    call = "convert", bag, "--rig", rig, "--task", "reach", "--out", tmp_path / "out"
    assert rigsync(*call, "--without", "arm").code == 0
    assert {"action", "observation.state"} & set(columns(tmp_path / "out")) == {"action"}
    assert "remembers: --without arm" in rigsync(*call).err
    rig.write_text(text + "action: {streams: [arm]}\n")
    refused = rigsync("check", bag, "--rig", rig, "--without", "arm")
    assert refused.code == 2 and "with --without arm" in refused.err and "--set" not in refused.err


def test_the_list_says_how_a_bag_gets_a_task_for_good(tmp_path):
    simulate(2, size=(64, 48)).write((data := tmp_path / "data") / "monday")
    assert rigsync("convert", data, "--task", "reach", "--out", tmp_path / "out").code == 0
    advised = rigsync("list", data).out.split("`")[-2].split()
    assert rigsync(*advised[1:-1], "reach").code == 0
    assert listed(data, by="name")["monday"]["task"] == "reach"
    assert "--task" not in rigsync("list", data).out


def test_a_dataset_is_checked_and_reviewed_in_its_own_terms(tmp_path):
    sound, frozen = ([each.copy() for each in latest_rows(2)] for _ in range(2))
    frozen[0][20:40] = frozen[0][20]
    dataset = write_lerobot_v2(tmp_path / "old", [sound, frozen])
    told = rigsync("check", dataset, "--verbose", *ALONE).out
    assert "frozen in 'top'" in told and "The dataset was recorded so" in told
    assert "cable" not in told
    assert told.count("Skipped checksum: no checksums were stored") == 1
    assert rigsync("review", dataset, "1", "--accept").out.startswith("episode_000001: passed")
    assert rigsync("review", dataset, "2", "--accept").code == 2


def test_a_pass_with_notes_counts_them(tmp_path):
    take = simulate(2, size=(64, 48))
    clean = rigsync("check", take.record(tmp_path / "clean")).out
    take.messages.remove(take.of("wrist")[30])
    take.messages.remove(take.of("wrist")[30])
    noted = rigsync("check", take.record(tmp_path / "noted")).out
    assert noted.startswith("PASS") and "note: gap" in noted
    assert noted.splitlines()[0].endswith(", 1 note") and "note" not in clean.splitlines()[0][-8:]


@pytest.mark.parametrize(("stream", "name"), [("top", "top"), ("arm", "joint_states")])
def test_stuck_stamps_are_named_where_an_earlier_draft_trusts_them(tmp_path, stream, name):
    out = "--task", "reach", "--out", tmp_path / "out"
    assert rigsync("convert", simulate(2, size=(64, 48)).write(tmp_path / "a"), *out).code == 0
    take = simulate(2, seed=1, size=(64, 48))
    for message in take.of(stream):
        message.stamp_ns = take.of(stream)[0].stamp_ns
    call = "convert", take.write(tmp_path / "b"), *out
    assert f"The stamps of '{name}' stand still" in rigsync(*call).err
    assert rigsync(*call, "--set", f"streams.{name}.stamps=received").code == 0
    assert len(held(tmp_path / "out")) == 2


def test_a_password_in_a_stores_address_is_never_printed(data, tmp_path, monkeypatch):
    pytest.importorskip("rerun", reason="needs the extra 'view'")
    monkeypatch.setattr("rigsync.cli.push.push", None)
    store = f"memory://ann:hunter22@{tmp_path.name}"
    assert rigsync("ingest", data, store).code == 0
    assert rigsync("convert", data, "--out", tmp_path / "out", *ALONE).code == 0
    assert rigsync("review", store, "e3-clean", "--reject", "blurred").code == 0
    for told, call in [
        ("has no episode 9", ["view", store, "--episode", 9]),
        ("corrected", ["calibrate", data, "--where", "episode=e3-clean", "--apply-to", store]),
        ("Bring it up to date", ["push", tmp_path / "out", "ann/cups", "--source", store]),
    ]:
        run = rigsync(*call)
        assert told in run.out + run.err and "hunter22" not in run.out + run.err


def test_a_task_is_printed_whatever_the_locale(tmp_path):
    simulate(2, size=(64, 48)).record(tmp_path, instruction="räum auf")
    call = sys.executable, "-m", "rigsync", "list", tmp_path
    run = subprocess.run(call, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "räum auf" in run.stdout.decode(), run.stderr


def test_the_list_shows_what_a_plain_convert_found(tmp_path):
    for number, name in enumerate(["sound", "gap", "bare"]):
        take = simulate(2, streams=("arm", "leader"), start_ns=START_NS + number * 10**10)
        if name == "gap":
            plant(take, "arm", "silent", start_s=0.5, end_s=1.5)
        bag = take.record(tmp_path / "data", episode_id=name)
    (bag / "sidecar.jsonl").unlink()

    def fates(out, *options):
        rigsync("convert", tmp_path / "data", "--out", tmp_path / out, *options, *ALONE)
        return [row["fate"] for row in listed(tmp_path / "data").values()]

    for number, options in enumerate(["--dry-run", "--cut=0.2-0.5", "--without=arm"]):
        assert fates(str(number), options) == ["pending", "pending", "no sidecar"]
    assert fates("plain") == ["usable", "check: gap", "no sidecar"]
    assert len(listed(tmp_path / "data", "--where", "is_due=1")) == 3


def test_a_filter_or_a_rig_file_that_cannot_be_used_is_named(data, tmp_path):
    store, out = tmp_path / "store", tmp_path / "out"
    assert rigsync("ingest", data, store).code == 0
    assert rigsync("convert", data, "--where", "episode=e3-clean", "--out", out, *ALONE).code == 0
    for cause, call in [
        ("are not ranked", ["plan", store, "--usable-hours", 10, "--where", "rank<=5"]),
        ("Put one text in quotes", ["list", data, "--where", 'instruction="a","b"']),
        ("Cannot read", ["list", out, "--rig", tmp_path / "absent.yaml"]),
    ]:
        assert cause in rigsync(*call).err
