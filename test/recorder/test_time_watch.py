"""From the reports of clock nodes and drivers to warnings and the record."""

import pytest

from rigsync.recorder.time_watch import MAX_EVENTS, TimeWatch
from rigsync.spec.clock import ClockReport, ClockSettings
from rigsync.spec.diagnostics import Diagnostic
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from simulated import rig_text


def tell(watch, at_s, state="locked", host="a", grandmaster="one", **more):
    known = {"host": host, "state": state, "grandmaster": grandmaster, "message": state}
    watch.hear_clock(ClockReport(source="ptp", **known, **more), at_s * 10**9, at_s)


def test_each_host_is_summed_up_over_the_episode_alone():
    watch = TimeWatch(ClockSettings(source="ptp"))
    tell(watch, 0, "tai_utc", offset_ns=37 * 10**9)
    tell(watch, 1, offset_ns=5, steps=1)
    tell(watch, 1, "master", host="b", offset_ns=0)
    watch.begin()
    tell(watch, 2, offset_ns=-900, steps=1)
    tell(watch, 3, "master_lost", grandmaster="unknown", steps=1)
    tell(watch, 4, grandmaster="two", offset_ns=7, steps=2, last_step_ns=-37 * 10**9)
    a, b = watch.clocks["a"], watch.clocks["b"]
    assert (a.worst_state, a.max_offset_ns, a.grandmaster, a.steps) == (
        "master_lost",
        900,
        "one",
        1,
    )
    assert [(event.time_ns / 1e9, event.kind) for event in a.events] == [
        *((3, "master_lost"), (4, "locked"), (4, "step"), (4, "master_changed"))
    ]
    assert "-37.000000 s, as between TAI and UTC" in a.events[2].message
    assert (b.worst_state, b.events) == ("master", ())
    for at_s in range(300):
        tell(watch, at_s, ["locked", "past_tolerance"][at_s % 2])
    assert len(watch.clocks["a"].events) == MAX_EVENTS


@pytest.mark.parametrize("require_lock", [False, True])
def test_any_host_without_lock_refuses_a_start_or_warns(require_lock):
    watch = TimeWatch(ClockSettings(source="ptp", require_lock=require_lock))

    def doubts():
        problems, warnings = watch.assess()
        assert not (warnings if require_lock else problems)
        return "; ".join(problems + warnings)

    assert "no clock node has reported" in doubts()
    tell(watch, 0)
    assert doubts() == ""
    tell(watch, 9, "past_tolerance", host="b")
    assert doubts() == "the clock of b is not locked (past_tolerance)"
    tell(watch, 9, host="b")
    watch.tick(10 * 10**9, 10)
    assert doubts() == "the clock of a is not locked (its clock node is silent)"
    assert watch.clocks["a"].worst_state == "unknown"


def test_a_drivers_faults_count_from_the_start_and_across_its_restart():
    watch = TimeWatch(ClockSettings())

    def report(**values):
        status = Diagnostic("clock", 0, "running", {"stamp_source": "device", **values})
        watch.hear_driver("clock", status.record())

    report(started_ns="1", device_resets="3", backward_stamps="1")
    watch.begin()
    report(started_ns="1", device_resets="4", backward_stamps="1")
    assert watch.assess() == ([], [])
    report(started_ns="2", device_resets="1", unsettled_stamps="9", settled="false")
    assert "'clock' is still learning" in watch.assess()[1][0]
    faults = {"device_resets": 2, "clock_steps": 0, "backward_stamps": 0, "unsettled_stamps": 9}
    faults |= {"disconnects": 0, "reconnects": 0, "offline_ms": 0, "disarms": 0}
    assert watch.of_stream("clock") == {"stamp_source": "device", "stamp_faults": faults}
    assert (watch.clocks, watch.of_stream("other")) == ({}, {})


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("require_lock: true", "Add 'source: ptp'"),
        ("source: ntp", "chrony"),
        ("source: chrony, domain: 3", "only PTP"),
        ("source: chrony, socket: not-a-path", "clock.socket"),
        ("source: ptp, tolerance: 1", "Did you mean 'tolerance_ms'"),
    ],
)
def test_a_wrong_clock_section_is_refused(section, words):
    with pytest.raises(UsageError, match=f"line 1 .*{words}"):
        RigFile(f"clock: {{{section}}}\n{rig_text()}")
