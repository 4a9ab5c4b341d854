"""Our bags in rosbag2 itself, and the replay launch file. Wheels have neither."""

import shutil
import subprocess
import sys

import pytest

from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.spec.record import EpisodeRecord
from simulated import simulate


def test_rosbag2_opens_reads_and_seeks_a_bag_of_ours(tmp_path):
    rosbag2 = pytest.importorskip("rosbag2_py", reason="needs a full ROS 2: rosbag2_py")
    from rclpy.serialization import deserialize_message, serialize_message
    from std_msgs.msg import String

    bag, record, kind = tmp_path / "bag", EpisodeRecord(episode_id="e"), "std_msgs/msg/String"
    writer = BagWriter(bag, "schema: 1\n", record)
    written = [("/a" if n % 3 else "/b", f"text {n}", 10**18 + n * 10**6) for n in range(30)]
    for n, (topic, text, time_ns) in enumerate(written):
        offers = (Offer(reliable=topic == "/a", latched=topic == "/b"),)
        channel = RecordedTopic(topic, kind, "string data\n", "", offers)
        data = serialize_message(String(data=text))
        writer.write(channel, data, publish_ns=time_ns - 5, receive_ns=time_ns, sequence=n + 1)
    writer.finish(record)

    metadata = rosbag2.Info().read_metadata(str(bag), "mcap")
    counts = {t.topic_metadata.name: t.message_count for t in metadata.topics_with_message_count}
    assert counts == {"/a": 20, "/b": 10}
    reader = rosbag2.SequentialReader()
    reader.open(rosbag2.StorageOptions(uri=str(bag)), rosbag2.ConverterOptions("", ""))
    assert {t.name: t.type for t in reader.get_all_topics_and_types()} == {"/a": kind, "/b": kind}

    def rest():
        while reader.has_next():
            topic, data, time_ns = reader.read_next()
            yield topic, deserialize_message(data, String).data, time_ns

    assert list(rest()) == written
    reader.seek(written[25][2])
    assert list(rest()) == written[25:]


def test_the_replay_launch_file_plays_under_replay(ros_node, wait_until, tmp_path):
    reason = "needs a full ROS 2, with launch_ros and rigsync built by colcon"
    pytest.importorskip("launch_ros.actions", reason=reason)
    prefix = ["ros2", "pkg", "prefix", "rigsync"]
    if not shutil.which("ros2") or subprocess.run(prefix, capture_output=True).returncode:
        pytest.skip(reason)
    from rigsync.nodes.raw import RawSubscription

    take = simulate(seconds=1.5)
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    arguments = f"bag:={bag}", f"rig:={rig}", "rate:=0.5", f"python:={sys.executable}"
    synced, original = (RawSubscription(ros_node, t) for t in ("/replay/synced/top", "/ft/wrench"))
    steps, command = [], ["ros2", "launch", "rigsync", "replay.launch.py", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launch:

        def finished():
            steps.extend(synced.drain())
            assert not original.drain()
            return launch.poll() is not None

        wait_until(finished, 60)
        assert "Live equals offline" in launch.stdout.read()
    assert len(steps) > 10
