"""Publishers that a follower must not trust. Its clock stands still, so no command goes stale."""

import threading

import pytest

from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile
from servo_buses import SO101, Seat

TOPIC = "/leader/joint_commands"
NOW_S = 10**9


@pytest.fixture
def arm(ros_node, tmp_path):
    from rigsync.nodes.arming import Arming
    from rigsync.nodes.shell import Shell

    with Seat(tmp_path) as seat:
        rig_file = RigFile.load(seat.path)
        device = make_devices(rig_file)["follower"]
        device.follower.now_ns = lambda: NOW_S * 10**9
        shell = Shell(ros_node, rig_file, tmp_path, "follower", threading.Event())
        Arming(shell, device.follower, "leader")
        seat.callback(device.close)
        device.open()
        yield device


def test_a_publisher_that_takes_over_without_a_gap_disarms(arm, ros_node, wait_until):
    from sensor_msgs.msg import JointState

    command = JointState(name=SO101, position=[0.0] * 6)
    command.header.stamp.sec = NOW_S

    def step(publisher):
        publisher.publish(command)
        return arm.read()

    first = ros_node.create_publisher(JointState, TOPIC, 10)
    wait_until(lambda: step(first) and not arm.follower.arm())
    ros_node.destroy_publisher(first)
    wait_until(lambda: arm.read() and not ros_node.count_publishers(TOPIC))
    assert arm.follower.armed
    second = ros_node.create_publisher(JointState, TOPIC, 10)
    wait_until(lambda: step(second) and not arm.follower.armed)
    assert arm.follower.reason == "another publisher took over its commands"


def test_commands_of_another_type_are_refused(arm, ros_node, wait_until):
    from geometry_msgs.msg import WrenchStamped

    ros_node.create_publisher(WrenchStamped, TOPIC, 10)
    wait_until(lambda: arm.read() and "is no sensor_msgs/JointState" in arm.follower.arm())
