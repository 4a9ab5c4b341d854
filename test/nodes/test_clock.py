"""A rig that requires lock, on a real ptp4l whose master dies and is replaced."""

import itertools

import numpy as np
import pytest

from rigsync.bags.bag import Bag
from rigsync.bags.clock_log import read_clock_log
from rigsync.spec.errors import DataError
from simulated import rig_text
from time_hosts import stop, two_hosts

FIRST, SECOND = "020000.fffe.000001", "020000.fffe.000002"


def test_the_record_and_the_bag_tell_what_the_clock_did(start_rig, tmp_path, wait_until):
    with two_hosts("ptp4l", "pmc") as hosts:
        hosts.ptp4l("follower")
        master = hosts.ptp4l("master", f"--clockIdentity {FIRST}")
        socket = hosts.socket("follower")
        clock = f"source: ptp, require_lock: true, tolerance_ms: 200, socket: {socket}"
        text = rig_text(streams=["arm"]) + f"clock: {{{clock}}}\nrecording: {{pre_roll_s: 0.1}}\n"
        (tmp_path / "rig.yaml").write_text(text)
        rig = start_rig(tmp_path / "rig.yaml", nodes=("driver", "clock", "recorder"))
        rig.start(instruction="Pick")
        stop(master)
        wait_until(lambda: "master_lost" in str(rig.status().problems))
        master = hosts.ptp4l("master", f"--clockIdentity {SECOND}")
        wait_until(lambda: not rig.status().problems)
        bag = Bag(rig.stop().bag)
        stop(master)
        wait_until(lambda: rig.status().problems)
        with pytest.raises(DataError, match=r"not locked \(master_lost\).*time daemon"):
            rig.start()

    ((host, summary),) = bag.record.clocks.items()
    assert (summary.source, summary.worst_state) == ("ptp", "master_lost")
    assert (summary.grandmaster, summary.steps) == (FIRST, 0)
    kinds = [event.kind for event in summary.events]
    assert kinds[0] == "master_lost" and {"master_changed", "locked"} <= set(kinds)
    assert all(bag.record.start_ns < event.time_ns for event in summary.events)
    assert set(bag.record.streams["arm"].stamp_faults.model_dump().values()) == {0}
    log = read_clock_log(bag)[host]
    states = [state for state, _ in itertools.groupby(log.states)]
    assert (states[-1], log.reports[-1].grandmaster) == ("locked", SECOND)
    lost = log.states.index("master_lost")
    assert log.times_ns[lost] == summary.events[0].time_ns
    assert np.isnan(log.offsets_ns[lost]) and 0 < summary.max_offset_ns < 200e6
