"""Latency is measured unless it is given. The oracle is the time code in each simulated picture."""

import re

import numpy as np
import pytest

from converting import columns, pictures, rigsync
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import read_manifest
from rigsync.devices.sim.score import picture_to_state_ms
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
    errors_ms = picture_to_state_ms(pictures(dataset, "top")[::5], states)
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


def test_arrival_stamps_are_steadied(tmp_path):
    made, rng = take(12), np.random.default_rng(0)
    for message in made.of("top"):
        message.stamp_ns += round(rng.exponential(4e6) + 2e7 * (rng.random() < 0.02))
        message.log_ns = message.stamp_ns + 500_000
    convert(made.write(tmp_path / "bag"), out := tmp_path / "out", "--task", "reach")
    errors_ms = picture_to_state_ms(pictures(out, "top"), columns(out)["observation.state"])
    assert np.nanpercentile(errors_ms, 99) - np.nanpercentile(errors_ms, 1) < 2
    assert error_ms(out) < 3


def test_a_short_bag_is_unverified_everywhere_until_its_session_can_tell(long_take, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    take(2, at_s=-10).record(data)
    run = convert(data, out)
    assert "top: timing unverified" in run.out and "Record 20 s" in run.out
    assert "unverified" in (out / "README.md").read_text()
    assert [(each["latency_from"], each["latency_ms"]) for each in timing(out)] == [
        ("unverified", 0)
    ]

    long_take.record(data)
    assert "1 replaced, 1 added" in convert(data, out).out
    assert [each["latency_from"] for each in timing(out)] == ["measured"] * 2
    assert error_ms(out) < 3


def test_a_later_episode_takes_the_kept_result_and_moves_no_other(long_take, tmp_path, monkeypatch):
    data, out = tmp_path / "data", tmp_path / "out"
    first = long_take.record(data)
    convert(data, out)
    entries = Bag(first).entries
    monkeypatch.setattr("rigsync.calibration.evidence.gather", None)
    later = take(2, at_s=20).record(data)
    assert "Bags: 1 added." in convert(later, out).out
    assert len({each["latency_ms"] for each in timing(out)}) == 1
    assert Bag(first).entries == entries
    assert error_ms(out) < 3


def test_a_session_is_split_where_the_latency_changed(long_take, tmp_path):
    long_take.record(tmp_path / "data")
    take(20, at_s=20, late_ms=90).record(tmp_path / "data")
    convert(tmp_path / "data", tmp_path / "out")
    for found, true_ms in zip(timing(tmp_path / "out"), (42, 90), strict=True):
        assert abs(found["latency_ms"] - true_ms) <= found["uncertainty_ms"] < 10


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
