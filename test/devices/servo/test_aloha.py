"""config/aloha.yaml on servos that are set up as Interbotix's aloha_vx300s.yaml says."""

import contextlib
import json
import math

import pytest
import yaml

from rigsync.devices.device import DeviceError
from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile
from servo_buses import CONFIG, Dynamixel

pytestmark = pytest.mark.real_time

SHOULDER, ELBOW = {"range_min": 841, "range_max": 2867}, {"range_min": 898, "range_max": 3094}
VX300S = {
    "waist": {"id": 1},
    "shoulder": {"id": 2, "drive_mode": 1, **SHOULDER},
    "shoulder_shadow": {"id": 3, "secondary_id": 2, **SHOULDER},
    "elbow": {"id": 4, "drive_mode": 1, **ELBOW},
    "elbow_shadow": {"id": 5, "secondary_id": 4, **ELBOW},
    "forearm_roll": {"id": 6},
    "wrist_angle": {"id": 7, "drive_mode": 1, "range_min": 830, "range_max": 3504},
    "wrist_rotate": {"id": 8},
    "gripper": {"id": 9},
}
SLEEP_RAD = {1: 0, 2: -2.05, 3: -2.05, 4: 1.7, 5: 1.7, 6: 0, 7: -2.0, 8: 0, 9: 0.7}


def counts(angle_rad):
    return round(2048 + angle_rad * 4096 / math.tau)


class Aloha(contextlib.ExitStack):
    """One arm, asleep. The follower's time is the test's own."""

    def __init__(self, folder):
        super().__init__()
        self.path, self.now_ns = folder / "rig.yaml", 10**18
        self.rig = json.loads(json.dumps(yaml.safe_load((CONFIG / "aloha.yaml").read_text())))
        self.servos = self.enter_context(contextlib.closing(Dynamixel(folder / "port", VX300S)))
        for id_, angle in SLEEP_RAD.items():
            self.servos.set(id_, "position", counts(angle))

    def open(self, name="left"):
        driver = self.rig["streams"][name]["driver"]
        driver |= {"port": str(self.servos.link), "drive": name == "left"}
        self.path.write_text(json.dumps(self.rig))
        self.device = make_devices(RigFile.load(self.path))[name]
        self.callback(self.device.close)
        self.device.open()
        if self.device.follower:
            self.device.follower.now_ns = lambda: self.now_ns
        return self.device

    def run(self, steps):
        for _ in range(steps):
            self.now_ns += 20_000_000
            self.device.follower.hear(self.now_ns, dict.fromkeys(self.device.stream.joints, 0))
            self.device.read()


@pytest.fixture
def aloha(tmp_path):
    with Aloha(tmp_path) as aloha:
        yield aloha


@pytest.mark.parametrize(
    ("name", "closed_rad", "open_rad"), [("leader_left", -0.0552, 0.8298), ("left", 0.6197, 1.6214)]
)
def test_grippers_span_what_trossens_constants_say(aloha, name, closed_rad, open_rad, wait_until):
    device = aloha.open(name)
    for share in 0.1, 0.9:
        aloha.servos.set(9, "position", counts(closed_rad + share * (open_rad - closed_rad)))
        values = wait_until(device.read)[0].values
        assert values == pytest.approx([0, -2.05, 1.7, 0, -2.0, 0, 100 * share], abs=0.2)
    assert aloha.servos.writes == []


def test_it_is_armed_from_its_sleep_pose_without_a_jerk(aloha):
    follower, servos = aloha.open().follower, aloha.servos
    aloha.run(3)
    assert servos.writes == []
    assert follower.arm() == ""
    assert servos.get(2, "speed") * 0.229 * 6 == pytest.approx(30, abs=1.4)
    aloha.run(70)
    assert follower.armed and (servos.all("torque"), servos.all("speed")) == ([1] * 9, [0] * 9)
    assert servos.get(2, "position") == servos.get(3, "position") > 1000
    assert max(servos.jumps) <= 4 * 4096 / 360

    servos.set(5, "torque", 0)
    aloha.run(2)
    assert follower.reason == "elbow lost its torque"


def test_a_joint_that_was_turned_past_its_end_is_not_sent_the_long_way_round(aloha):
    aloha.servos.set(1, "position", 4100)
    follower = aloha.open().follower
    aloha.run(3)
    assert "waist is outside" in follower.arm() and aloha.servos.writes == []


@pytest.mark.parametrize(
    ("id_", "register", "value", "pattern"),
    [
        (9, "mode", 3, "gripper has mode 3, so it would squeeze .* address 11 of servo 9 to 5"),
        (9, "current_limit", 1193, "squeeze .* address 38 of servo 9 to 200"),
        (3, "secondary_id", 255, "shadow of shoulder .* fight. Set address 12 of servo 3 to 2"),
        (3, "drive_mode", 1, "fight. Set address 10 of servo 3 to 0"),
        (5, "mode", 1, "fight. Set address 11 of servo 5 to 3"),
        (5, "p_gain", 400, "fight. Set address 84 of servo 5 to 800"),
        (5, "position", 3100, "shadow of elbow reads 5 degrees from it"),
        (7, "drive_mode", 0, "wrist_angle has drive_mode 0, .* to 1"),
        (1, "drive_mode", 4, "waist has drive_mode 4"),
        (1, "return_delay", 250, "answers late. Set address 9 of servo 1 to 0"),
        (1, "range_max", 3000, "ignore some goals. Set address 48 of servo 1 to 4095"),
        (6, "p_gain", 100, "sag or shake. Set address 84 of servo 6 to 800"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(aloha, id_, register, value, pattern):
    aloha.servos.set(id_, register, value)
    with pytest.raises(DeviceError, match=pattern):
        aloha.open()
    assert aloha.servos.writes == []


def test_the_rig_file_can_expect_another_setting(aloha):
    aloha.servos.set(6, "p_gain", 100)
    aloha.rig["streams"]["left"]["driver"]["expect"]["forearm_roll"] = {"p_gain": 100}
    follower = aloha.open().follower
    aloha.run(3)
    assert follower.arm() == ""


def test_a_shadow_that_the_rig_file_leaves_out_is_found(aloha):
    del aloha.rig["streams"]["left"]["driver"]["servos"]["elbow"]["shadow"]
    with pytest.raises(DeviceError, match="Add 'shadow: 5' to elbow"):
        aloha.open()
