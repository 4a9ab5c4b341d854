"""Each planted fault is found where it is and nowhere else, and healthy recordings pass."""

import copy
import functools
import re

import numpy as np
import pytest

from converting import rigsync
from faults import FAULTS, START_S, during
from foreign import new
from rigsync.devices.registry import make_devices
from rigsync.quality import checks
from rigsync.spec.checks import CHECK_NAMES
from rigsync.spec.clock import ClockRecord
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, Message, rig_text, simulate

TEXT = rig_text(size=(64, 48)) + "checks: {limits: {arm.pan: [-3, 3]}}\n"
OUR_FORCE_SENSOR = {"ft": {"kind": "wrench", "stamp_faults": {}}}


@functools.cache
def _healthy():
    return simulate(3.2, text=TEXT)


@pytest.fixture
def take():
    fresh = copy.copy(_healthy())
    fresh.messages = [copy.copy(message) for message in fresh.messages]
    for message in fresh.messages:
        message.data = copy.copy(message.data)
        message.data.header = copy.copy(message.data.header)
        if message.stream == "ft":
            wrench = message.data.wrench = copy.copy(message.data.wrench)
            wrench.force = copy.copy(wrench.force)
    return fresh


def check(*arguments):
    run = rigsync("check", *arguments, "--json")
    assert run.code == any(episode["verdict"] == "reject" for episode in run.json["episodes"])
    return run.json["episodes"]


def found(episode):
    assert {finding["check"] for finding in episode["findings"]} <= {
        *CHECK_NAMES,
        "unreadable",
        "broken",
    }
    return [(finding["check"], finding["stream"]) for finding in episode["findings"]]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_the_only_finding(tmp_path, take, fault):
    plant, name, stream, verdict, start_s = FAULTS[fault]
    plant(take)
    (episode,) = check(take.record(tmp_path), "--no-latency")
    assert set(found(episode)) == {(name, stream)}
    assert episode["verdict"] == (verdict or episode["verdict"])
    if start_s is not None:
        first_s = (min(message.log_ns for message in take.messages) - take.start_ns) / 1e9
        assert episode["findings"][0]["start_s"] + first_s == pytest.approx(start_s, abs=0.25)
        assert None not in (episode["findings"][0][key] for key in ("value", "threshold", "remedy"))


@pytest.mark.parametrize("count", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_clean_episodes_pass(tmp_path, count):
    for seed in range(count):
        simulate(2 + seed % 4, seed, (64, 48), START_NS + seed * 7_300_000_000).record(tmp_path)
    episodes = check(tmp_path, "--workers", 1)
    assert [episode["findings"] for episode in episodes] == [[]] * count


def test_a_foreign_bag_skips_what_it_lacks_and_gains_no_file(tmp_path, take):
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    (episode,) = check(bag, "--rig", rig)
    assert episode["verdict"] == "pass"
    assert {"record", "clock_lock", "checksum"} <= {skip["check"] for skip in episode["skipped"]}
    assert len(list(bag.iterdir())) == 2
    take.messages = [m for m in take.messages if m.stream != "ft" or take.at_s(m) < START_S]
    take.messages = [m for m in take.messages if m.stream != "wrist"]
    (episode,) = check(take.write(tmp_path / "short"), "--rig", rig)
    assert found(episode) == [("missing_stream", "wrist"), ("early_end", "ft")]


LOST = ClockRecord(source="ptp", worst_state="master_lost", max_offset_ns=5000)
PICK = "tasks={pick: {instruction: Pick it, checks: {min_duration_s: 9}}}"


@pytest.mark.parametrize(
    ("known", "changes", "expected"),
    [
        ({"clocks": {"bench": LOST}}, [], "clock_lock"),
        ({"reason": "time_limit"}, [], "time_limit"),
        ({"outcome": "interrupted"}, [], "record"),
        ({}, ["checks.required_fields=[operator_id]"], "record"),
        ({"instruction": "unknown"}, [], "task"),
        ({"instruction": "pick it up"}, [PICK], "task"),
        ({"instruction": "Pick it"}, [PICK], "too_short"),
        ({"streams": {"ft": {"kind": "wrench", "dropped": 3}}}, [], "dropped"),
        ({"streams": {"arm": {"kind": "joints", "stamp_faults": {"disarms": 1}}}}, [], "device"),
        ({}, ["streams.wrist.tolerance_ms=0.01", "max_fill_steps=999"], "skew"),
    ],
)
def test_the_record_and_the_thresholds(tmp_path, take, known, changes, expected):
    bag, settings = take.record(tmp_path, **known), [f"--set={change}" for change in changes]
    assert [name for name, _ in found(check(bag, *settings)[0])] == [expected]
    assert check(bag, *settings, f"--set=checks.off=[{expected}]")[0]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("checks={off: [idel]}", "Did you mean 'idle'?"),
        ("streams.arm.driver.fault={kind: black}", "a joints stream cannot be black"),
        ("streams.arm.driver.fault={kind: nan, dimension: 7}", "Count from 0 to 6"),
        ("streams.top.driver.fault={kind: frozen, start_s: 3}", "the fault has no span"),
    ],
)
def test_a_mistyped_check_or_fault_is_named(setting, told):
    with pytest.raises(UsageError, match=re.escape(told)):
        make_devices(RigFile(TEXT, changes=(setting,)))


def test_a_bag_opens_without_the_plug_in_that_its_rig_turned_off(tmp_path, take):
    text = TEXT.replace("checks: {", "checks: {off: [of_another_lab], ")
    take.rig_file = RigFile(text, is_stored=True)
    assert check(take.record(tmp_path))[0]["verdict"] == "pass"


def test_a_leap_in_host_stamps_is_a_gap_and_no_clock_jump(tmp_path, take):
    FAULTS["jump ahead"][0](take)
    bag = take.record(tmp_path, streams={"wrist": {"kind": "camera", "stamp_source": "host"}})
    assert found(check(bag)[0]) == [("gap", "wrist")]


@pytest.mark.parametrize(
    ("first_ms", "ms_per_s", "of_others"),
    [(0, 60, "clock_drift"), (250, -60, "clock_drift"), (500, 0, "stamp_offset")],
    ids=["falls behind", "catches up", "stays behind"],
)
def test_our_driver_that_lacks_cpu_has_no_wrong_clock(
    tmp_path, take, first_ms, ms_per_s, of_others
):
    first_ns = take.of("ft")[0].log_ns
    for message in take.of("ft"):
        message.log_ns += round(first_ms * 1e6 + (message.log_ns - first_ns) * ms_per_s / 1e3)
    assert found(check(take.record(tmp_path / "others"))[0]) == [(of_others, "ft")]
    assert found(check(take.record(tmp_path / "ours", streams=OUR_FORCE_SENSOR))[0]) == []


def test_our_drivers_stamps_that_run_into_the_future_are_still_found(tmp_path, take):
    FAULTS["drift"][0](take)
    bag = take.record(tmp_path, streams=OUR_FORCE_SENSOR)
    assert found(check(bag)[0]) == [("clock_drift", "ft")]


def test_a_changed_or_unreadable_bag_is_rejected(tmp_path, take):
    (file,) = take.record(tmp_path).glob("*.mcap")
    file.write_bytes(file.read_bytes().replace(b"rigsync 0", b"rigsync 9", 1))
    assert found(check(file.parent)[0]) == [("checksum", None)]
    file.write_bytes(b"junk")
    assert found(check(file.parent)[0]) == [("unreadable", None)]


def test_a_gripper_may_close_on_an_object_but_not_on_nothing(tmp_path, take):
    def grip(stream, narrowest):
        for message in take.of(stream):
            opening = np.interp(take.at_s(message), [0.5, 1, 2, 2.5], [0.08, 0, 0, 0.08])
            message.data.position = np.append(message.data.position[:6], max(opening, narrowest))

    closed = "--set=checks.closed_at={arm.gripper: 0}"
    grip("leader", 0)
    grip("arm", 0.04)
    assert found(check(take.record(tmp_path / "held"), closed)[0]) == []
    grip("arm", 0)
    assert found(check(take.record(tmp_path / "empty"), closed)[0]) == [("empty_grasp", "arm")]
    grip("arm", 0.08)
    assert found(check(take.record(tmp_path / "stuck"))[0]) == [
        ("tracking", "arm"),
        ("dead_dimension", "arm"),
    ]


def test_an_arm_at_rest_is_idle_but_not_frozen(tmp_path, take):
    for message in take.of("arm") + take.of("leader"):
        message.data.position = np.zeros(7)
    assert found(check(take.record(tmp_path), "--set=checks.max_idle_s=2")[0]) == [("idle", None)]


def test_depth_out_of_range(tmp_path, take):
    blind = during(take, "top")
    for n, top in enumerate(take.of("top")):
        depths = np.full(16, 0 if any(top is each for each in blind) else 900 + n, "<u2")
        image = new("sensor_msgs/Image", top.data.header, 4, 4, "16UC1", 0, 8, depths.view("u1"))
        take.messages.append(Message("depth", "/depth", top.log_ns, image))
    stream = "--set=streams.depth={topic: /depth, kind: depth, rate_hz: 30, latency_ms: 42}"
    assert found(check(take.record(tmp_path), stream)[0]) == [("depth_range", "depth")]


def test_a_check_that_fails_to_run_gives_review(tmp_path, take, monkeypatch):
    def broken(episode):
        yield 1 / 0

    monkeypatch.setattr(checks, "CHECKS", (broken,))
    (episode,) = check(take.record(tmp_path))
    assert (episode["verdict"], found(episode)) == ("review", [("broken", None)])


@pytest.mark.parametrize(
    ("severities", "verdict"), [(["note"], "pass"), (["note", "review"], "review")]
)
def test_a_note_is_shown_and_leaves_the_verdict(tmp_path, take, monkeypatch, severities, verdict):
    def idle(episode):
        for severity in severities:
            yield episode.finding("idle", severity, None, None, (1, 0, "s"), "it rests", "Trim.")

    monkeypatch.setattr(checks, "CHECKS", (idle,))
    (episode,) = check(take.record(tmp_path))
    assert [finding["severity"] for finding in episode["findings"]] == severities
    assert episode["verdict"] == verdict


@pytest.mark.slow
def test_a_wrong_latency_is_measured_once_a_session(tmp_path):
    text = rig_text(streams=["top", "arm"]).replace("latency_ms: 42", "latency_ms: 110", 1)
    first = simulate(20, text=text).record(tmp_path, take=1)
    simulate(2, start_ns=START_NS + 10**11, text=text).record(tmp_path, take=2)
    episodes = check(tmp_path, "--workers", 1)
    assert [found(episode) for episode in episodes] == [[("latency", "top")]] * 2
    assert episodes[0]["findings"][0]["value"] == pytest.approx(42 - 110, abs=8)
    assert found(check(first, "--set=streams.top.latency_ms=42")[0]) == []
    assert (first / "sidecar.jsonl").read_text().count('"kind": "latency"') == 1
