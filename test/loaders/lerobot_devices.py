"""The `lerobot` driver on emulated Feetech servos. It runs in LeRobot's own environment."""

import contextlib
import json
import time

import cv2
import numpy as np
import pytest

from rigsync.devices.device import DeviceError
from rigsync.devices.registry import make_devices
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
