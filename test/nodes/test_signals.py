"""Poses through a chain of frames, vectors, windows and text, from another rclpy process."""

import json
import subprocess
import sys

import numpy as np
import pytest

from converting import columns, rigsync
from rigsync.bags.bag import Bag
from rigsync.episodes.recording import Recording

RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 20
max_wait_ms: 4000
streams:
  tool: {topic: /tf, kind: pose, rate_hz: 50, frame: base, child_frame: tool, tolerance_ms: 500}
  touch: {topic: /touch, kind: vector, width: 3, rate_hz: 50, tolerance_ms: 500}
  imu: {topic: /imu, kind: imu, rate_hz: 50, tolerance_ms: 500}
  ft: {topic: /ft, kind: wrench, rate_hz: 200, window: 10, tolerance_ms: 500}
  phase: {topic: /phase, kind: text}
"""
# The wheels have no tf2_msgs. Without it, each transform is a message of its own.
PUBLISHER = """
import importlib.util, itertools, math, time
import rclpy
from geometry_msgs.msg import TransformStamped, WrenchStamped
from sensor_msgs.msg import Imu
from std_msgs.msg import Float64MultiArray, String
from rigsync.nodes.raw import qos

rclpy.init()
node, publishers = rclpy.create_node("robot"), {}

def send(topic, message):
    if hasattr(message, "header"):
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(due_ns, 10**9)
    if "tf" in topic and importlib.util.find_spec("tf2_msgs"):
        from tf2_msgs.msg import TFMessage
        message = TFMessage(transforms=[message])
    if topic not in publishers:
        profile = qos(200, latched=topic in ("/tf_static", "/phase"))
        publishers[topic] = node.create_publisher(type(message), topic, profile)
    publishers[topic].publish(message)

def link(parent, child, angle):
    each = TransformStamped(child_frame_id=child)
    each.header.frame_id, each.transform.translation.x = parent, 0.3
    each.transform.rotation.z, each.transform.rotation.w = math.sin(angle / 2), math.cos(angle / 2)
    return each

due_ns = time.time_ns()
send("/tf_static", link("hand", "tool", 0.5))
for n in itertools.count():
    due_ns += 5_000_000  # After a stall it catches up, so its stamps have no gap.
    time.sleep(max(due_ns - time.time_ns(), 0) / 1e9)
    force, imu, t = WrenchStamped(), Imu(), n / 200
    force.wrench.force.z, imu.angular_velocity.x = math.sin(9 * t), math.cos(t)
    send("/ft", force)
    if n % 4 == 0:
        send("/tf", link("base", "elbow", math.sin(t)))
        send("/imu", imu)
        send("/touch", Float64MultiArray(data=[math.sin(t), math.cos(3 * t), t]))
    if n % 4 == 2:
        send("/tf", link("elbow", "hand", math.cos(2 * t)))
    if n % 50 == 0:
        send("/phase", String(data=f"étape {n // 50}"))
"""


def test_live_gives_what_the_dataset_holds(start_rig, ros_node, wait_until, tmp_path, request):
    from rigsync.nodes.raw import RawSubscription

    robot = subprocess.Popen([sys.executable, "-c", PUBLISHER])
    request.addfinalizer(lambda: (robot.kill(), robot.wait()))
    (tmp_path / "rig.yaml").write_text(RIG + "checks: {off: [rate, loss]}\n")
    rig = start_rig(tmp_path / "rig.yaml", nodes=("recorder", "synchronizer"))
    names = "tool", "touch", "imu", "ft", "phase"
    topics = {
        name: RawSubscription(ros_node, f"{rig.plan.namespace}/synced/{name}") for name in names
    }
    heard = {name: [] for name in names}

    def stamp_ns(message):
        return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec

    def has_reached(time_ns):
        for name, topic in topics.items():
            heard[name] += topic.messages()
        return all(heard.values()) and all(stamp_ns(heard[n][-1]) > time_ns for n in names[:4])

    wait_until(lambda: has_reached(0))
    rig.wait_until_ready()
    start_ns = rig.start(instruction="Turn").start_ns
    wait_until(lambda: has_reached(start_ns + 2e9))
    status = rig.stop(outcome="success")
    wait_until(lambda: has_reached(status.episode.stop_ns + 2e8))

    run = rigsync("convert", status.bag, "--out", tmp_path / "out", "--allow", "review")
    assert run.code == 0, run.out + run.err
    data, steps = columns(tmp_path / "out"), Recording(Bag(status.bag)).alignment.steps_ns.tolist()
    live = {name: {stamp_ns(m): m for m in heard[name]} for name in names[:4]}
    for name, feature in ("touch", "touch"), ("imu", "imu"), ("ft", "wrench"):
        rows = np.float32([live[name][time_ns].position for time_ns in steps])
        assert np.array_equal(rows, data[f"observation.{feature}"])
    assert data["observation.wrench"].shape[1] == 60
    poses = [(each.position, each.orientation) for each in (live["tool"][t].pose for t in steps)]
    rows = np.array([[p.x, p.y, p.z, q.x, q.y, q.z, q.w] for p, q in poses])
    assert rows == pytest.approx(data["observation.state"], abs=1e-6)
    assert np.ptp(rows[:, 1]) > 0.05
    # A text has no stamp, but there is one for each step.
    texts = data["phase"].tolist()
    assert len(set(texts)) > 3
    assert json.dumps(texts)[1:-1] in json.dumps([message.data for message in heard["phase"]])
