"""Every rule on when a follower moves, judged by what its emulated servos are told.

The follower's time is the test's own, so a busy machine makes no command stale.
"""

import math

import numpy as np
import pytest

from rigsync.devices.device import DeviceError
from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile
from servo_buses import SO101, Dynamixel, Feetech, Seat

pytestmark = pytest.mark.real_time

MS = 1_000_000
DEG = 4096 / 360


class Bench:
    def __init__(self, seat, wait_until, rig_file=None):
        self.seat, self.servos, self._wait_until, self.now_ns = (
            seat,
            seat.follower,
            wait_until,
            10**18,
        )
        self.device = make_devices(rig_file or RigFile.load(seat.path))["follower"]
        self.follower = self.device.follower
        self.follower.now_ns = lambda: self.now_ns
        seat.callback(self.device.close)
        self.device.open()
        self.run(2, 0)

    def command(self, value, age_ms=0, **odd):
        self.follower.hear(self.now_ns - age_ms * MS, dict.fromkeys(SO101, value) | odd)

    def run(self, steps, value=None, **options):
        """Steps of 10 ms, each with a command if there is a `value`."""
        for _ in range(steps):
            self.now_ns += 10 * MS
            if value is not None:
                self.command(value, **options)
            self._wait_until(self.device.read)
        self._wait_until(self.device.read)  # Its reply shows that the last write has arrived.

    def arm(self):
        self.run(1, 0)
        assert self.follower.arm() == ""
        self.run(1, 0)

    def assert_holds(self, reason):
        """Disarmed, with torque on, and deaf to fresh commands."""
        self.run(1)
        place, written = self.servos.all("position"), len(self.servos.writes)
        self.run(3, 50)
        assert not self.follower.armed and reason in self.follower.reason
        assert self.servos.all("goal") == self.servos.all("position") == place
        assert self.servos.all("torque") == [1] * 6 and len(self.servos.writes) == written


on_both_buses = pytest.mark.parametrize("seat", [Feetech, Dynamixel], indirect=True)


@pytest.fixture
def seat(request, tmp_path):
    with Seat(tmp_path, getattr(request, "param", Feetech)) as seat:
        yield seat


@pytest.fixture
def bench(seat, wait_until):
    return Bench(seat, wait_until)


@on_both_buses
def test_nothing_is_switched_on_until_it_is_armed_and_then_the_goal_comes_first(bench):
    bench.run(3, 50)
    assert (bench.servos.writes, bench.follower.reason) == ([], "the driver has started")
    bench.arm()
    firsts = [write[1:] for write in bench.servos.writes if write[0] == 1][:3]
    assert firsts == [("speed", 0), ("goal", 2000), ("torque", 1)]
    assert bench.servos.all("position")[:5] == [2000] * 5


@on_both_buses
def test_torque_stays_off_while_the_goal_is_not_confirmed(bench):
    bench.servos.move(1500)
    bench.servos.deaf = True
    assert "does not confirm its goal" in bench.follower.arm()
    assert not bench.follower.armed and bench.servos.all("torque") == [0] * 6


@on_both_buses
def test_a_lost_reply_is_asked_for_again_at_once(bench, monkeypatch):
    bench.arm()
    # The last of the three tries is the one that gets its reply, however late on a busy machine.
    monkeypatch.setattr("rigsync.devices.servo.bus.LONGEST_WAIT_MS", 30_000)
    for _ in range(3):
        bench.servos.unheard = 2
        bench.now_ns += 60 * MS
        bench.command(0)
        assert bench.device.read()
    assert bench.follower.armed


@on_both_buses
def test_a_setting_that_changed_after_connecting_refuses_the_arming(bench):
    bench.servos.set(3, "p_gain", 0)
    assert "elbow_flex has p_gain 0" in bench.follower.arm()
    assert bench.servos.writes == []


@pytest.mark.parametrize("source", ["off", "override", "bag", "copy"])
def test_drive_counts_only_from_the_rig_file_on_disk(seat, source, wait_until):
    driving = seat.path.read_text()
    seat.rig["streams"]["follower"]["driver"]["drive"] = False
    seat.save()
    override = ["streams.follower.driver.drive=true"]
    rig_file = {
        "off": RigFile.load(seat.path),
        "override": RigFile(seat.path.read_text(), str(seat.path), override),
        "bag": RigFile(driving),
        "copy": RigFile(driving, str(seat.path)),
    }[source]
    bench = Bench(seat, wait_until, rig_file)
    assert "'drive: true'" in bench.follower.arm()
    bench.run(2, 30)
    assert seat.follower.writes == []


@on_both_buses
def test_it_approaches_slowly_and_then_keeps_to_the_top_speed(bench):
    bench.run(1, 6)
    assert bench.follower.arm() == ""
    bench.run(22, 6)
    assert bench.servos.get(1, "position") == 2068
    assert np.diff(bench.servos.goals(1)[:17]).max() == math.ceil(0.3 * DEG)
    bench.servos.writes.clear()
    bench.run(12, 36)
    assert np.diff(bench.servos.goals(1)).max() == pytest.approx(3 * DEG, abs=1)
    assert bench.servos.get(1, "position") == pytest.approx(2409.5, abs=0.5)


def test_it_keeps_within_the_range_and_a_step_of_a_blocked_joint(bench):
    bench.arm()
    bench.servos.blocked.add(2)
    bench.run(32, 1e308)
    assert max(bench.servos.goals(1)) == 3000
    assert max(bench.servos.goals(2)) == round(2000 + 20 * DEG)
    bench.follower.disarm("asked")
    bench.assert_holds("asked")
    assert bench.servos.get(2, "goal") == 2000


def test_only_the_newest_command_counts(bench):
    bench.arm()
    for value, age_ms in (-30, 9), (1, 0), (-30, 5), (-30, -200):
        bench.now_ns += 10 * MS * (age_ms == 9)
        bench.command(value, age_ms)
    bench.run(2)
    assert (min(bench.servos.goals(1)), bench.servos.get(1, "goal")) == (2000, 2011)


@pytest.mark.parametrize(
    "bad", [{"age_ms": 100}, {"gripper": math.nan}, {"gripper": math.inf}, None], ids=str
)
def test_bad_commands_are_ignored_until_the_last_good_one_is_stale(bench, bad):
    bench.arm()
    bench.run(8, bad and 40, **bad or {})
    bench.follower.hear(bench.now_ns, {"shoulder_pan": 40})
    bench.run(1)
    assert bench.follower.armed
    bench.run(1)
    assert "100 ms old" in bench.follower.arm()
    bench.assert_holds("100 ms old")
    assert set(bench.servos.goals(1)) == {2000}


def test_a_stalled_driver_disarms_though_the_command_is_fresh(bench):
    bench.arm()
    bench.now_ns += 100 * MS
    bench.run(1, 40)
    bench.assert_holds("not been read")
    assert set(bench.servos.goals(1)) == {2000}


@on_both_buses
def test_a_silent_servo_stops_all_and_disarms(bench, monkeypatch):
    monkeypatch.setattr("rigsync.devices.arm.SILENT_S", math.inf)  # however long two readings take
    bench.arm()
    bench.servos.silent.add(3)
    for _ in range(2):
        bench.now_ns += 60 * MS
        bench.command(40)
        assert bench.device.read() == []
    bench.servos.silent.clear()
    bench.assert_holds("not been read")
    assert set(bench.servos.goals(1)) == {2000}


@on_both_buses
def test_a_reconnect_disarms(bench):
    bench.arm()
    bench.servos.close()
    with pytest.raises(DeviceError):
        bench.device.read()
    bench.device.close()
    bench.servos.move(1500)
    bench.servos.plug()
    bench.device.open()
    bench.assert_holds("disconnected")
    assert bench.servos.all("position") == [1500] * 6


def test_a_loaded_arm_does_not_sink_with_each_disarming_or_reconnection(seat, wait_until):
    seat.follower.sag = 20
    bench = Bench(seat, wait_until)
    for _ in range(3):
        bench.arm()
        bench.follower.disarm("asked")
        bench.run(1)
        bench.device.close()
        bench.device.open()
        bench.run(1)
    assert (set(seat.follower.goals(1)), seat.follower.get(1, "position")) == ({2000}, 1980)


def test_closing_an_armed_follower_stops_it_where_it_is(bench):
    bench.arm()
    bench.servos.blocked.add(1)
    bench.run(5, 40)
    assert bench.servos.get(1, "goal") > 2100
    bench.device.close()
    assert (bench.servos.get(1, "goal"), bench.servos.all("torque")) == (2000, [1] * 6)


@on_both_buses
def test_a_servo_that_switched_itself_off_stays_off_until_it_is_well_and_armed(bench):
    bench.arm()
    bench.servos.faults[2] = 4
    bench.servos.set(2, "torque", 0)
    bench.servos.set(2, "position", 1200)
    bench.run(1, 0)
    assert "shoulder_lift has switched itself off" in bench.follower.arm()
    assert bench.servos.get(2, "torque") == 0
    bench.servos.faults.clear()
    bench.run(2, 0)
    assert (bench.follower.reason, bench.servos.get(2, "torque")) == (
        "shoulder_lift lost its torque",
        0,
    )
    assert bench.follower.arm() == ""
    assert (bench.servos.get(2, "position"), bench.servos.get(2, "torque")) == (1200, 1)


def test_a_joint_far_outside_its_range_is_not_pulled_in(seat, wait_until):
    seat.follower.set(3, "position", 500)
    bench = Bench(seat, wait_until)
    assert "elbow_flex is outside its calibrated range" in bench.follower.arm()
    assert seat.follower.all("torque") == [0] * 6


def test_a_leader_that_wraps_round_is_approached_slowly(seat, wait_until):
    driver = seat.rig["streams"]["follower"]["driver"]
    del driver["calibration"]
    turn = {"range_min": 0, "range_max": 4095}
    driver["servos"] = {name: {"id": id_, **turn} for id_, name in enumerate(SO101, 1)}
    seat.save()
    seat.follower.move(4090)
    for id_ in range(1, 7):
        seat.follower.set(id_, "range_min", 0)
        seat.follower.set(id_, "range_max", 4095)
    bench = Bench(seat, wait_until)
    bench.run(1, 179.6)
    assert bench.follower.arm() == ""
    bench.run(2, 179.6)
    bench.run(5, -179.6)
    assert bench.servos.get(5, "position") == pytest.approx(4090 - 1.5 * DEG, abs=2)
