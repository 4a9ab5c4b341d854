"""The drivers against emulated servos, through the makers' SDKs."""

import contextlib
import json
import math
import os
import time

import pytest
import yaml

from rigsync.devices.device import DeviceError
from rigsync.devices.link import DeviceLink
from rigsync.devices.registry import make_devices
from rigsync.devices.servo.calibration import read_calibration
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from servo_buses import CONFIG, Dynamixel, Feetech, Seat, calibration, forbidden

pytestmark = pytest.mark.real_time


@pytest.fixture(params=[Feetech, Dynamixel], ids=lambda chain: chain.type)
def seat(request, tmp_path):
    with Seat(tmp_path, request.param) as seat:
        yield seat


def device_of(seat, name="leader"):
    seat.save()
    device = make_devices(RigFile.load(seat.path))[name]
    seat.callback(device.close)
    return device


def opened(seat, name="leader"):
    device = device_of(seat, name)
    device.open()
    return device


def test_units_are_lerobots(seat, wait_until):
    units = ["deg", "deg", "rad", "range_m100_100", "range_m100_100", "range_0_100"]
    for name in "leader", "follower":
        seat.rig["streams"][name]["units"] = units
    for id_, counts in enumerate([2455, -20, 3024, 1500, 3500, 1500], 1):
        seat.leader.set(id_, "position", counts)
    device = opened(seat)
    before_ns = time.time_ns()
    (reading,) = wait_until(device.read)
    assert reading.values == pytest.approx([40, -2020 * 360 / 4095, math.pi / 2, -50, 100, 25])
    assert before_ns <= reading.stamp_ns <= time.time_ns()
    assert device.stamp_source == {"feetech": "host", "dynamixel": "device"}[seat.leader.type]
    assert seat.leader.writes == []


def test_only_feetech_is_mirrored_in_software(seat, wait_until):
    file = seat.path.with_name("my_leader.json")
    servos = json.loads(file.read_text())
    servos["gripper"]["drive_mode"] = 1
    file.write_text(json.dumps(servos))
    if seat.leader.type == "dynamixel":
        seat.leader.set(6, "drive_mode", 1)
    seat.leader.move(1500)
    (reading,) = wait_until(opened(seat).read)
    assert reading.values[5] == {"feetech": 75, "dynamixel": 25}[seat.leader.type]


@pytest.mark.parametrize("fault", ["garbled", "silent"])
def test_a_bad_reply_is_a_lost_sample_and_a_lasting_one_names_the_servo(seat, fault, wait_until):
    device = opened(seat)
    getattr(seat.leader, fault).add(4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rigsync.devices.arm.SILENT_S", math.inf)  # however long this one takes
        assert device.read() == [] and device.lost["leader"] >= 1
    getattr(seat.leader, fault).clear()
    assert wait_until(device.read)[0].values[3] == 0
    getattr(seat.leader, fault).add(4)
    with pytest.raises(DeviceError, match=r"from servo 4 on .* Check the cable"):
        wait_until(device.read)


def test_a_late_reply_to_another_request_is_no_position(seat, wait_until):
    device = opened(seat)
    seat.leader.before_reply = seat.leader.status(1, b"\x01")
    assert wait_until(device.read)[0].values[0] == 0


def test_a_late_reply_is_not_taken_for_the_next(seat, monkeypatch, wait_until):
    import dynamixel_sdk

    # As it is up to version 4.0.4.
    monkeypatch.setattr(dynamixel_sdk.PortHandler, "clearPort", lambda port: port.ser.flush())
    device, size = opened(seat), {"feetech": 2, "dynamixel": 16}[seat.leader.type]
    seat.leader.say(b"".join(seat.leader.status(id_, bytes(size)) for id_ in range(1, 7)))
    assert wait_until(device.read)[0].values == [0] * 5 + [50]


def test_a_driver_that_is_held_up_in_a_write_does_not_call_its_arm_unplugged(
    seat, monkeypatch, wait_until
):
    device, write = opened(seat), os.write

    def held_up(descriptor, data):
        monkeypatch.undo()
        time.sleep(0.2)  # The fault itself.
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", held_up)
    assert wait_until(device.read)[0].values == [0] * 5 + [50]


def test_a_servos_own_alarm_is_a_warning(seat, wait_until):
    seat.leader.faults[6] = 32
    device = opened(seat)
    wait_until(device.read)
    assert device.diagnostics("leader")["warning"].startswith("gripper reports: ")


def test_probe_knows_the_arm_by_its_calibration_and_writes_nothing(seat):
    assert device_of(seat, "follower").probe().found.startswith("6 servos")
    seat.rig["streams"]["follower"]["driver"]["port"] = str(seat.leader.link)
    seat.rig["streams"]["leader"]["driver"]["port"] = str(seat.follower.link)
    for call in device_of(seat, "follower").probe, device_of(seat, "follower").open:
        with pytest.raises(DeviceError, match=r"homing_offset 501, not -299. Are two ports"):
            call()
    assert seat.follower.writes == seat.leader.writes == []


def test_each_trouble_has_its_remedy(seat, monkeypatch):
    def refused(pattern, name="leader", **edits):
        driver = seat.rig["streams"][name]["driver"]
        before = dict(driver)
        driver |= edits
        with pytest.raises(DeviceError, match=pattern):
            device_of(seat, name).probe()
        driver.clear()
        driver |= before

    refused("is missing. Plug it in", port=str(seat.path.with_name("none")))
    refused("not such a device", port=str(seat.path))
    refused("does not offer 12345 baud", baud=12345)
    refused("no LeRobot calibration .* lerobot-calibrate", calibration=str(seat.path))
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(seat.path.parent))
    refused(f"Cannot read {seat.path.parent}/robots/x.json", calibration="robots/x.json")
    with contextlib.closing(opened(seat)):
        refused("is busy")
    seat.follower.set(2, "mode", 1)
    refused("shoulder_lift has mode 1, so it takes no positions", "follower")
    seat.follower.set(2, "mode", seat.follower.get(1, "mode"))
    seat.follower.set(
        6, "current_limit" if seat.follower.type == "dynamixel" else "torque_limit", 999
    )
    refused("gripper has .* 999, so it would squeeze", "follower")
    seat.leader.set(3, "model", 350)
    refused("elbow_flex is a servo of model 350")
    seat.leader.silent.update(range(1, 7))
    refused("No servo answers .* power supply")
    device = device_of(seat)
    with forbidden(seat.leader.link), pytest.raises(DeviceError, match="usermod -aG dialout"):
        device.probe()


def test_a_calibration_that_notepad_saved_reads_the_same(tmp_path):
    path = tmp_path / "arm.json"
    path.write_text(json.dumps(calibration()), encoding="utf-8-sig")
    assert read_calibration(path)["gripper"].homing_offset == -294


def test_an_unplugged_arm_comes_back_and_its_gap_is_counted(seat, wait_until):
    told = []
    link = DeviceLink(device_of(seat), told.append)
    wait_until(link.read)
    seat.leader.close()
    wait_until(lambda: not link.read() and "is missing" in str(link.error))
    assert "was unplugged" in told[0]
    seat.leader.plug()
    wait_until(link.read)
    status = link.status("leader")
    assert (status.disconnects, status.reconnects, link.error) == (1, 1, None)
    assert status.offline_ms >= 1000


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ("leader.topic=/replay/leader/joint_commands", "never follows a replay"),
        ("leader.topic=replay/commands", "never follows a replay"),
        ("leader.units=rad", "does not give shoulder_pan in deg"),
        ("follower.driver.expect={gripper: {gain: 1}}", "Did you mean '._gain'"),
        ("leader.rate_hz=5", "too slow"),
        ("follower.units=degrees", "Did you mean 'deg'"),
        ("follower.driver.follows=follower", "no joint_position command"),
        ("leader.driver.drive=true", "'drive' needs commands"),
        ("leader.driver.follows=leader", "a leader follows nothing"),
        ("leader.driver.port=/dev/serial/by-id/FOLLOWER_PORT", "on this port already"),
    ],
)
def test_a_wrong_rig_file_is_refused(change, pattern):
    with pytest.raises(UsageError, match=pattern):
        make_devices(RigFile(arms_of("so101"), changes=[f"streams.{change}"]))


def arms_of(name):
    rig = yaml.safe_load((CONFIG / f"{name}.yaml").read_text())
    streams = {n: s for n, s in rig["streams"].items() if s["kind"] != "camera"}
    return json.dumps(rig | {"streams": streams, "lead": None})


def gello(port, rate_hz):
    """gello_software's left UR, whose elbow has the sign -1 and an offset of a quarter turn."""
    servos = {
        "pan": {"id": 1, "zero": 0, "range_min": -2048, "range_max": 2048},
        "elbow": {"id": 3, "zero": 1024, "drive_mode": 1, "range_min": -1024, "range_max": 3072},
    }
    leader = {"topic": "/gello", "kind": "command", "space": "joint_position", "units": "rad"}
    leader |= {"joints": list(servos), "rate_hz": rate_hz}
    leader["driver"] = {"type": "dynamixel", "port": str(port), "servos": servos}
    rig = {"schema": 1, "rig": {"id": "g", "robot": "ur"}, "fps": 10, "streams": {"g": leader}}
    return make_devices(RigFile(json.dumps(rig)))["g"]


def test_a_gello_is_found_at_its_baud_with_its_signs_and_turns(tmp_path, wait_until):
    chain = Dynamixel(tmp_path / "port", {id_: {"id": id_} for id_ in (1, 3)})
    chain.baud = 57_600
    with contextlib.closing(chain), contextlib.closing(gello(chain.link, 20)) as leader:
        with pytest.raises(DeviceError, match="At 57600 baud, this arm can be read 77 times"):
            gello(chain.link, 100).probe()
        leader.open()
        # Switched on a quarter turn below zero, and then turned on past half a turn.
        for pan, elbow, angles in (3072, 0, [-1, 1]), (2048, -1024, [-2, 2]), (1024, 0, [-3, 1]):
            chain.set(1, "position", pan)
            chain.set(3, "position", elbow)
            values = wait_until(leader.read)[0].values
            assert values == pytest.approx([each * math.pi / 2 for each in angles])
