"""The recorder node over real DDS, hearing publishers that are not ours."""

import json
import threading
import time

import pytest
from rosbags.highlevel import AnyReader

pytest.importorskip("rclpy", reason="needs rclpy: install the extra 'ros'")

from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger

from rigsync.nodes.definitions import definition_of
from rigsync.nodes.raw import RawSubscription, qos

RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
recording: {pre_roll_s: 0.2, post_roll_s: 0.1, extra_topics: [/description, /late]}
streams:
  arm: {topic: /joint_states, kind: joints, rate_hz: 100, joints: [a]}
  ft: {topic: /ft, kind: wrench, rate_hz: 100, driver: sim_force}
"""


def test_best_effort_latched_and_late_publishers_are_recorded(
    ros_node, start_rig, tmp_path, wait_until, request
):
    arm = ros_node.create_publisher(JointState, "/joint_states", qos(100, reliable=False))
    description = ros_node.create_publisher(String, "/description", qos(1, latched=True))
    description.publish(String(data="said once, before the rig started"))
    done = threading.Event()

    def move():
        while not done.wait(0.01):
            arm.publish(JointState(name=["a"], position=[time.monotonic()]))

    mover = threading.Thread(target=move)
    mover.start()
    request.addfinalizer(lambda: (done.set(), mover.join()))
    (tmp_path / "rig.yaml").write_text(RIG)
    rig = start_rig(tmp_path / "rig.yaml", nodes=("driver", "recorder"))
    wait_until(description.get_subscription_count)
    status_topic = RawSubscription(ros_node, f"{rig.plan.namespace}/episode/status")
    success = ros_node.create_client(Trigger, f"{rig.plan.namespace}/episode/success")

    executor = SingleThreadedExecutor(context=ros_node.context)
    executor.add_node(ros_node)
    request.addfinalizer(executor.shutdown)

    def call(timeout_s):
        reply = success.call_async(Trigger.Request())
        executor.spin_until_future_complete(reply, timeout_sec=timeout_s)
        return reply.result()

    # DDS can lose the first reply to a new client. With no episode, it is safe to ask again.
    wait_until(success.service_is_ready)
    assert "No episode" in wait_until(lambda: call(5)).message
    rig.wait_until_ready()
    started = rig.start(instruction="Pick")
    wait_until(lambda: any(b"%d" % started.start_ns in m.data for m in status_topic.drain()))
    late = ros_node.create_publisher(String, "/late", qos(1, latched=True))
    late.publish(String(data="late"))
    wait_until(late.get_subscription_count)
    assert all(each.wait_for_all_acked(Duration(seconds=30)) for each in (description, late))
    reply = call(30)

    assert reply.success
    record = json.loads(reply.message)["episode"]
    assert (record["outcome"], record["streams"]["ft"]["lost"]) == ("success", 0)
    assert record["streams"]["ft"]["stamp_source"] != "unknown"
    heard = {}
    with AnyReader([started.bag]) as reader:
        offers = {c.topic: c.ext.offered_qos_profiles[0] for c in reader.connections}
        for connection, log_ns, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            heard.setdefault(connection.topic, []).append((log_ns, message))
    assert set(heard) == {"/joint_states", "/ft", "/description", "/late", "/diagnostics"}
    assert [m.data for _, m in heard["/description"]] == ["said once, before the rig started"]
    assert [m.data for _, m in heard["/late"]] == ["late"]
    assert heard["/ft"][0][0] < record["start_ns"] < record["stop_ns"] < heard["/ft"][-1][0]
    assert len(heard["/joint_states"]) == record["streams"]["arm"]["messages"]
    assert offers["/joint_states"].reliability.name == "BEST_EFFORT"
    assert offers["/description"].durability.name == "TRANSIENT_LOCAL"


def test_publishers_of_different_qos_on_one_topic_are_each_heard_once(ros_node, wait_until):
    strong = ros_node.create_publisher(String, "/both", qos(10, latched=True))
    weak = ros_node.create_publisher(String, "/both", qos(10, reliable=False))
    subscription, heard = RawSubscription(ros_node, "/both", 10), []
    wait_until(lambda: subscription.drain() or strong.get_subscription_count() == 2)
    wait_until(weak.get_subscription_count)
    for publisher in strong, weak, strong:
        publisher.publish(String(data="x"))
    wait_until(lambda: heard.extend(subscription.drain()) or len(heard) >= 3)
    assert sorted(m.sequence for m in heard + subscription.drain()) == [1, 1, 2]
    assert all(0 < m.publish_ns <= m.receive_ns for m in heard)


def test_a_type_that_is_not_installed_is_reported(ros_node, wait_until, monkeypatch):
    ros_node.create_publisher(String, "/odd", 1)
    monkeypatch.delattr("std_msgs.msg.String")
    subscription = RawSubscription(ros_node, "/odd")
    wait_until(lambda: subscription.drain() or subscription.problem)
    assert "std_msgs/msg/String is not installed" in subscription.problem


@pytest.mark.parametrize(
    "name",
    [
        "sensor_msgs/msg/CameraInfo",
        "diagnostic_msgs/msg/DiagnosticArray",
        "trajectory_msgs/msg/JointTrajectory",
        "rcl_interfaces/msg/ParameterDescriptor",
        "type_description_interfaces/msg/FieldType",
    ],
)
def test_definitions_hash_like_the_standard_ones(name):
    ours = get_typestore(Stores.EMPTY)
    ours.register(get_types_from_msg(definition_of(name), name))
    assert ours.hash_rihs01(name) == get_typestore(Stores.ROS2_JAZZY).hash_rihs01(name)
