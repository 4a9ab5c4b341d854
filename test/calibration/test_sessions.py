"""Latency is measured unless it is given. The oracle is the time code in each simulated image."""

import json
import re

import numpy as np
import pytest

from converting import columns, images, rigsync
from made_sessions import latency_entry
from rigsync.bags.bag import Bag
from rigsync.calibration.sessions import measure_latencies
from rigsync.cli.push import _of_conversion
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.manifest import read_manifest
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.episodes.latencies import latencies, moving_streams
from rigsync.episodes.recording import Recording
from rigsync.review.background_checks import Checker
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, rig_text, simulate

TOLD = rig_text(streams=["top", "arm", "leader"])
UNTOLD = TOLD.replace("\n    latency_ms: 42", "")


def take(seconds, at_s=0, text=UNTOLD, late_ms=42):
    text = text.replace("      latency_ms: 42", f"      latency_ms: {late_ms}")
    made = simulate(seconds, text=text, start_ns=START_NS + at_s * 10**9)
    made.rig_file = type(made.rig_file)(text.replace(f" latency_ms: {late_ms}", " latency_ms: 42"))
    return made


def convert(bags, out, *options):
    run = rigsync("convert", bags, "--out", out, "--workers", 1, *options)
    assert run.code == 0, run.out + run.err
    return run


def error_ms(dataset):
    states = columns(dataset)["observation.state"][::5]
    errors_ms = picture_to_state_ms(images(dataset, "top")[::5], states)
    return np.nanmedian(np.abs(errors_ms))


def timing(dataset):
    return [entry["timing"]["top"] for entry in read_manifest(dataset)["episodes"]]


@pytest.fixture(scope="module")
def long_take():
    return take(12)


def test_one_command_leaves_no_latency_in_a_foreign_bag(long_take, tmp_path):
    run = convert(long_take.write(tmp_path / "bag"), tmp_path / "out", "--task", "reach")
    assert error_ms(tmp_path / "out") < 3
    # With no rig file, the arm's own 4 ms are not known either.
    ((late_ms, width_ms),) = re.findall(r"top: (\S+) \+/- (\S+) ms late, measured", run.out)
    assert abs(float(late_ms) - 38) <= float(width_ms) < 5
    assert f"| {late_ms} " in (tmp_path / "out/README.md").read_text()


def test_a_camera_that_does_not_set_the_steps_is_said_to_lie_off_them(tmp_path):
    run = convert(simulate(2, size=(64, 48)).record(tmp_path / "data"), out := tmp_path / "out")
    (episode,) = read_manifest(out)["episodes"]
    names = json.loads((out / "meta/info.json").read_text())["features"]["sync.skew_ms"]["names"]
    skews_ms = np.abs(columns(out)["sync.skew_ms"][:, names.index("wrist")])
    assert skews_ms.min() > 1
    assert episode["timing"]["wrist"]["skew_ms"] == pytest.approx(skews_ms.max(), abs=0.5)
    assert episode["timing"]["top"]["skew_ms"] == 0
    assert re.search(r"wrist: [^;]*, up to \d+ ms off its step", run.out)


def test_arrival_stamps_are_steadied(tmp_path):
    made, rng = take(12), np.random.default_rng(0)
    for message in made.of("top"):
        message.stamp_ns += round(rng.exponential(4e6) + 2e7 * (rng.random() < 0.02))
        message.log_ns = message.stamp_ns + 500_000
    convert(made.write(tmp_path / "bag"), out := tmp_path / "out", "--task", "reach")
    errors_ms = picture_to_state_ms(images(out, "top"), columns(out)["observation.state"])
    assert np.nanpercentile(errors_ms, 99) - np.nanpercentile(errors_ms, 1) < 2
    assert error_ms(out) < 3


def test_a_short_bag_is_unverified_everywhere_until_its_session_can_tell(long_take, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    take(2, at_s=-10).record(data)
    run = convert(data, out)
    assert "top: timing unverified" in run.out and "More episodes" in run.out
    assert "unverified" in (out / "README.md").read_text()
    assert [(each["latency_from"], each["latency_ms"]) for each in timing(out)] == [
        ("unverified", 0)
    ]

    long_take.record(data)
    assert "1 replaced, 1 added" in convert(data, out).out
    assert [each["latency_ms"] for each in timing(out)] == pytest.approx([42, 42], abs=3)
    assert error_ms(out) < 3


def test_a_later_episode_is_checked_against_the_kept_result_and_moves_no_other(long_take, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    first = long_take.record(data)
    convert(data, out)
    entries = Bag(first).entries
    assert "Bags: 1 added." in convert(take(4, at_s=20).record(data), out).out
    assert "Bags: 1 added." in convert(take(1, at_s=30).record(data), out).out
    assert len({each["latency_ms"] for each in timing(out)}) == 1
    assert [each["latency_from"] for each in timing(out)] == ["measured", "measured", "shared"]
    assert Bag(first).entries == entries
    assert error_ms(out) < 3


@pytest.fixture(scope="module")
def short_bags(tmp_path_factory):
    """Foreign bags, of which none is long enough to be measured alone."""
    folder = tmp_path_factory.mktemp("short")
    for number in range(3):
        take(4, at_s=7 * number).write(folder / f"bag{number}")
    return folder


def test_what_ran_first_changes_nothing_about_a_later_conversion(short_bags, tmp_path, monkeypatch):
    def serve():
        collection = FolderCollection.watching(short_bags, Options())
        for listing in collection.listings():
            (checker := Checker(collection))._check(listing.episode_id)
            assert not checker.failures
        takes = [collection.open(listing.episode_id) for listing in collection.listings()]
        return [each.whole.latencies["top"].latency_ms for each in takes]

    def converted(name):
        convert(short_bags, tmp_path / name, "--task", "reach")
        return timing(tmp_path / name)

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "new home"))
    alone = converted("alone")
    assert abs(alone[0]["latency_ms"] - 38) <= alone[0]["uncertainty_ms"] < 10
    calibrated = rigsync("calibrate", short_bags, "--json").json["streams"]["top"]
    assert calibrated["latency_ms"] == alone[0]["latency_ms"]

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "used home"))
    assert rigsync("list", short_bags).code == 0
    assert serve() == [each["latency_ms"] for each in alone]
    assert "unverified" in rigsync("check", short_bags / "bag1").out
    assert converted("after") == alone


def test_measuring_writes_nothing_until_it_is_saved(short_bags, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    bags = [Bag(path) for path in sorted(short_bags.iterdir())]
    measured = measure_latencies([(bag, Options()) for bag in bags])
    assert not list(tmp_path.rglob("*.jsonl"))
    measured.save()
    saved = [bag.entries for bag in bags]
    assert Recording(Bag(bags[0].path)).latencies["top"].latency_ms == pytest.approx(38, abs=10)
    monkeypatch.setattr("rigsync.calibration.evidence.motion_evidence", None)
    measure_latencies([(bag, Options()) for bag in bags]).save()
    assert [bag.entries for bag in bags] == saved


@pytest.mark.slow
def test_bags_added_one_at_a_time_are_timed_as_all_at_once(long_take, tmp_path):
    takes = long_take, take(9, at_s=20, late_ms=120)
    for made in takes:
        convert(made.record(tmp_path / "singly"), tmp_path / "singly out")
        made.record(tmp_path / "together")
    convert(tmp_path / "together", tmp_path / "together out")
    assert timing(tmp_path / "singly out") == timing(tmp_path / "together out")
    for found, true_ms in zip(timing(tmp_path / "singly out"), (42, 120), strict=True):
        assert abs(found["latency_ms"] - true_ms) <= found["uncertainty_ms"] < 10


def test_a_short_foreign_bag_that_is_added_alone_is_timed_with_those_before(long_take, tmp_path):
    convert(long_take.write(tmp_path / "bags/first"), out := tmp_path / "out", "--task", "reach")
    convert(take(3, at_s=20).write(tmp_path / "bags/second"), out)
    first, second = timing(out)
    assert second["latency_from"] != "unverified"
    assert second["latency_ms"] == pytest.approx(first["latency_ms"], abs=first["uncertainty_ms"])


def test_a_dataset_is_up_to_date_for_a_push_if_a_rejected_bag_helped_to_time_it(
    long_take, tmp_path
):
    long_take.write(tmp_path / "bags/first")
    take(3, at_s=20).write(tmp_path / "bags/second")
    rigsync("review", bags := tmp_path / "bags", "first", "--reject", "dropped it")
    convert(bags, out := tmp_path / "out", "--task", "reach")
    assert [entry["latency_from"] != "unverified" for entry in timing(out)] == [True]
    assert list(_of_conversion(out, [str(bags)])) == []
    rigsync("review", bags, "second", "--reject", "dropped it too")
    assert "dropped it too" in next(_of_conversion(out, [str(bags)]))


@pytest.mark.parametrize(
    ("found", "more", "applied_ms", "origin"),
    [
        ([40, 5], {}, 40, "measured"),
        ([40, 5], {"shared": ["top"]}, 40, "shared"),
        ([-1, 5], {}, 0, "measured"),
        ([30, 40], {}, 0, "unverified"),
        ([-158, 26], {"leads_ms": {"top": -10}}, 0, "unverified"),
        ([-30, 5], {"leads_ms": {"top": -50}}, -30, "measured"),
    ],
)
def test_a_latency_is_applied_only_where_it_helps(found, more, applied_ms, origin):
    rig = RigFile(UNTOLD).rig.with_keys({"arm": {"latency_ms": 0}})
    entry = latency_entry(rig, {"top": found}, **more)
    top = latencies(rig, [entry])["top"]
    assert (top.latency_ms, top.origin) == (applied_ms, origin)
    del entry["method"]  # As an earlier release stored it.
    assert latencies(rig, [entry])["top"].origin == "unverified"


@pytest.mark.parametrize(
    ("kinds", "reference", "basis"),
    [
        (["imu"], None, "imu"),
        (["imu", "odometry"], None, "odometry"),
        (["imu", "odometry", "pose"], None, "pose"),
        (["imu", "pose"], "imu", "imu"),
    ],
)
def test_a_rig_without_joints_is_timed_against_what_it_has(kinds, reference, basis):
    streams = {kind: {"topic": f"/{kind}", "kind": kind} for kind in ["camera", *kinds]}
    rig = {
        "schema": 1,
        "rig": {"id": "cart", "robot": "cart"},
        "fps": 10,
        "reference": reference,
        "streams": streams,
    }
    assert moving_streams(RigFile(json.dumps(rig)).rig) == [basis]


def test_a_given_latency_is_obeyed_and_checked(long_take, tmp_path):
    bag, wrong = long_take.record(tmp_path / "data"), ("--set", "streams.top.latency_ms=100")
    convert(bag, tmp_path / "measured")
    (checked,) = rigsync("check", bag, *wrong, "--json").json["episodes"]
    assert [(each["check"], each["severity"]) for each in checked["findings"]] == [
        ("latency", "review")
    ]
    convert(bag, tmp_path / "out", *wrong, "--allow", "review")
    assert [(each["latency_from"], each["latency_ms"]) for each in timing(tmp_path / "out")] == [
        ("given", 100)
    ]
    assert error_ms(tmp_path / "out") == pytest.approx(58, abs=1)


def test_plot_draws_a_folders_evidence_with_the_figure_that_is_applied(short_bags, tmp_path):
    assert rigsync("plot", short_bags, "--out", tmp_path / "a.svg").code == 0
    top = rigsync("check", short_bags, "--json").json["episodes"][0]["latencies"]["top"]
    page = (tmp_path / "a.svg").read_text()
    assert f"top: {top['latency_ms']:.1f} ± {top['uncertainty_ms']:.1f} ms" in page
    assert "3 of 3 episodes give an estimate" in page
