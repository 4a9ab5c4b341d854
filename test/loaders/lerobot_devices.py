"""The `lerobot` driver on emulated Feetech servos. It runs in LeRobot's own environment."""

import contextlib
import json
import threading
import time

import can
import cv2
import numpy as np
import pytest

from rigsync.devices.device import DeviceError
from rigsync.devices.link import RETRY_S, DeviceLink
from rigsync.devices.registry import make_devices
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from servo_buses import SO101, Seat


@pytest.fixture
def seat(tmp_path):
    with Seat(tmp_path) as seat:
        for name in "follower", "leader":
            config = {"type": f"so101_{name}", "port": str(tmp_path / name), "id": f"my_{name}"}
            config["calibration_dir"] = str(tmp_path)
            seat.rig["streams"][name]["driver"] = {"type": "lerobot", "config": config}
        seat.rig["streams"]["follower"]["driver"] |= {"follows": "leader", "drive": True}
        yield seat


def device_of(seat, name):
    seat.save()
    device = make_devices(RigFile.load(seat.path))[name]
    seat.callback(device.close)
    return device


def test_a_teleoperator_is_stamped_at_the_read_and_its_loss_is_named(seat):
    device = device_of(seat, "leader")
    device.open()
    seat.leader.move(2455)
    before_ns = time.time_ns()
    (reading,) = device.read()
    assert reading.values == pytest.approx([40] * 5 + [72.75])
    assert before_ns <= reading.stamp_ns <= time.time_ns()
    seat.leader.silent.add(2)
    assert device.read() == [] and device.lost["leader"]
    with pytest.raises(DeviceError, match="so101_leader failed"):
        for _ in range(1000):
            device.read()


def test_a_robot_moves_only_while_armed_and_within_the_limits(seat):
    device, servos, now_ns = device_of(seat, "follower"), seat.follower, [10**18]
    follower = device.follower
    follower.now_ns = lambda: now_ns[0]

    def run(steps, degrees=None):
        for _ in range(steps):
            now_ns[0] += 10_000_000
            if degrees is not None:
                follower.hear(now_ns[0], dict.fromkeys(SO101, degrees))
            device.read()

    assert device.probe().found == "LeRobot's SOFollower" and servos.writes == []
    device.open()
    run(3, 6)
    assert servos.goals(1) == []
    assert follower.arm() == ""
    run(25, 6)
    assert np.diff(servos.goals(1)[:17]).max() <= 4 and servos.get(1, "position") == 2068
    servos.blocked.add(1)
    run(9, 60)
    assert max(servos.goals(1)) == pytest.approx(2068 + 20 * 4095 / 360, abs=1)
    run(12)
    assert "100 ms old" in follower.reason
    sent = len(servos.goals(1))
    run(3, -30)
    assert len(servos.goals(1)) == sent and servos.get(1, "goal") == pytest.approx(2068, abs=1)
    device.close()
    assert servos.all("torque") == [1] * 6


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"type": "so101_folower"}, "Did you mean 'so101_follower'"),
        ({"id": "my_leader"}, "not calibrated as .*my_leader.json says"),
        ({"prot": 1}, "prot"),
    ],
)
def test_a_wrong_configuration_is_named(seat, change, pattern):
    seat.rig["streams"]["follower"]["driver"]["config"] |= change
    with pytest.raises(DeviceError, match=pattern):
        device_of(seat, "follower").open()


def robot_of(joints, config, **options):
    driver = {"type": "lerobot", "config": config, **options}
    arm = {"topic": "/arm", "kind": "joints", "rate_hz": 50, "joints": joints, "driver": driver}
    rig = {"schema": 1, "rig": {"id": "r", "robot": "r"}, "fps": 30, "streams": {"arm": arm}}
    return make_devices(RigFile(json.dumps(rig)))["arm"]


def test_both_arms_of_a_two_armed_robot_keep_their_torque(seat, tmp_path):
    config = {"type": "bi_so_follower", "id": "pair", "calibration_dir": str(tmp_path)}
    for side, name in ("left", "follower"), ("right", "leader"):
        config[f"{side}_arm_config"] = {"port": str(tmp_path / name)}
        (tmp_path / f"my_{name}.json").rename(tmp_path / f"pair_{side}.json")
    with contextlib.closing(robot_of(["left_gripper", "right_gripper"], config)) as device:
        device.open()
    assert seat.follower.all("torque") == seat.leader.all("torque") == [1] * 6


@pytest.mark.parametrize(
    "config",
    [
        {"type": "unitree_g1"},
        {"type": "yam_follower", "port": "can0"},
        {
            "type": "bi_yam_follower",
            "left_arm_config": {"port": "can0"},
            "right_arm_config": {"port": "can1"},
        },
    ],
)
def test_a_robot_that_cannot_keep_its_torque_is_refused(config):
    with pytest.raises(UsageError, match=r"may fall.*accept_torque_off"):
        robot_of(["gripper"], config).probe()


def test_the_rig_file_can_accept_such_a_robot(tmp_path):
    config = {"type": "earthrover_mini_plus", "calibration_dir": str(tmp_path)}
    with pytest.raises(UsageError, match="may fall"):
        robot_of(["speed"], config).probe()
    device = robot_of(["speed"], config, accept_torque_off=True)
    assert device.probe().found == "LeRobot's EarthRoverMiniPlus"


def test_a_robot_that_was_lost_connects_again_only_when_asked(seat):
    link, servos = DeviceLink(device_of(seat, "follower"), print), seat.follower
    assert link.read()
    servos.silent.add(2)
    while not link.error:
        link.read()
    servos.silent.clear()
    servos.writes.clear()
    until_s = time.monotonic() + 3 * RETRY_S
    while time.monotonic() < until_s:
        assert link.read() == []
    assert servos.writes == [] and servos.all("torque") == [1] * 6
    assert "rigsync arm --reconnect" in link.status("follower").device_error
    link.reconnect()
    assert link.read() and link.status("follower").reconnects == 1


class DamiaoMotors(contextlib.AbstractContextManager):
    """Eight motors that stand still on python-can's virtual bus. Those in `silent` never reply."""

    def __init__(self, channel):
        self.silent, self._done = set(), threading.Event()
        self._bus = can.Bus(channel, interface="virtual")
        self._thread = threading.Thread(target=self._answer)
        self._thread.start()

    def _answer(self):
        while not self._done.is_set():
            if request := self._bus.recv(0.01):
                is_refresh = request.arbitration_id == 0x7FF
                motor = request.data[0] if is_refresh else request.arbitration_id
                if motor not in self.silent:
                    state = [motor, 0x90, 0, 0x80, 0x08, 0, 30, 30]
                    self._bus.send(can.Message(arbitration_id=0x10 + motor, data=state))

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._bus.shutdown()


def test_a_silent_damiao_motor_is_not_taken_for_one_that_stands_still(tmp_path):
    motor = {"id": 1, "drive_mode": 0, "homing_offset": 0, "range_min": -90, "range_max": 90}
    (tmp_path / "open.json").write_text(json.dumps({"joint_1": motor}))
    config = {"type": "openarm_follower", "port": "bench", "can_interface": "virtual"}
    config |= {"id": "open", "calibration_dir": str(tmp_path)}
    with (
        DamiaoMotors("bench") as motors,
        contextlib.closing(robot_of(["joint_1", "joint_4"], config)) as device,
    ):
        device.open()
        readings = []
        while len(readings) < 5:
            readings += device.read()
        assert len({tuple(reading.values) for reading in readings}) == 1
        motors.silent.add(4)
        with pytest.raises(DeviceError, match=r"No answer from .*joint_4 on bench"):
            readings = []
            for _ in range(1000):
                readings += device.read()
        assert len(readings) <= 1  # A reply may have been on its way.


def test_a_camera_gives_its_colours(tmp_path):
    path = str(tmp_path / "red.avi")
    video = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 30, (64, 48))
    for _ in range(20_000):  # LeRobot reads a file as fast as it can.
        video.write(np.full((48, 64, 3), (0, 0, 250), np.uint8))
    video.release()
    config = {"type": "opencv", "index_or_path": path, "warmup_s": 0, "fps": None}
    top = {"topic": "/top", "kind": "camera", "rate_hz": 30}
    top["driver"] = {"type": "lerobot", "config": config, "encoding": "rgb8"}
    rig = {"schema": 1, "rig": {"id": "r", "robot": "r"}, "fps": 30, "streams": {"top": top}}
    with contextlib.closing(make_devices(RigFile(json.dumps(rig)))["top"]) as device:
        device.open()
        (frame,) = device.read()
    assert (frame.width, frame.height) == (64, 48)
    assert list(frame.data[:3]) == pytest.approx([250, 0, 0], abs=4)
