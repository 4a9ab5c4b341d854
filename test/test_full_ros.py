"""Our bags in rosbag2 itself, and the replay launch file. Wheels have neither."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from rigsync.bags.bag import Bag
from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.episodes.recording import Recording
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


class Steps:
    """The steps that a synchronizer reports, with each stream's stamp."""

    def __init__(self, node, topic):
        from rigsync.nodes.raw import RawSubscription

        self.topic, self.heard = RawSubscription(node, topic), []

    def __call__(self):
        for array in self.topic.messages():
            values = {pair.key: pair.value for pair in array.status[0].values}
            stamps = {key[:-9]: int(v) for key, v in values.items() if key.endswith(".stamp_ns")}
            self.heard.append((int(values["step_ns"]), stamps))
        return self.heard


@pytest.fixture
def played(tmp_path):
    """A bag that takes every third frame, and its offline steps."""
    pytest.importorskip("rosbag2_py", reason="needs a full ROS 2: rosbag2_py")
    take = simulate(seconds=4, streams=["top", "arm", "leader"])
    take.rig_file = type(take.rig_file)(take.rig_file.text.replace("fps: 30", "fps: 10"))
    recording = Recording(Bag(take.record(tmp_path)))
    matches, series = recording.alignment.matches, recording.series
    return recording.bag.path, [
        (t, {name: int(series[name].stamps_ns[m.closest[row]]) for name, m in matches.items()})
        for row, t in enumerate(recording.alignment.steps_ns.tolist())
    ]


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_ros2_bag_play_drives_the_synchronizer(played, ros_node, wait_until):
    from rclpy.executors import SingleThreadedExecutor
    from rosbag2_interfaces import srv

    (bag, offline), steps = played, Steps(ros_node, "/diagnostics")
    caller = type(ros_node)("caller", context=ros_node.context)
    executor = SingleThreadedExecutor(context=ros_node.context)
    executor.add_node(caller)

    def call(name, kind, **fields):
        client = caller.create_client(kind, f"/rosbag2_player/{name}")
        assert client.wait_for_service(30)
        reply = client.call_async(kind.Request(**fields))
        executor.spin_until_future_complete(reply, timeout_sec=30)

    node = "-m", "rigsync.nodes", "synchronizer", "--bag", bag, "--ros-args", "-p"
    play = "ros2", "bag", "play", bag, "--clock", "200", "--loop", "--start-paused", "--rate", "2"
    with running(sys.executable, *node, "use_sim_time:=true"), running(*play):
        topics = "/clock", "/joint_states", "/top/image_raw/compressed", "/leader/joint_commands"
        wait_until(lambda: steps() == [] and all(map(ros_node.count_subscribers, topics)), 60)
        call("resume", srv.Resume)
        wait_until(steps)
        call("pause", srv.Pause)
        call("set_rate", srv.SetRate, rate=1.0)
        call("resume", srv.Resume)
        wait_until(lambda: len(steps()) >= 2 * len(offline), 60)
        assert steps()[: 2 * len(offline)] == 2 * offline

        call("pause", srv.Pause)
        to = srv.Seek.Request().time
        to.sec, to.nanosec = divmod(offline[20][0] + 40_000_000, 10**9)
        call("seek", srv.Seek, time=to)
        call("resume", srv.Resume)
        wait_until(lambda: offline[-1] in steps()[2 * len(offline) :])
    after = steps()[2 * len(offline) :]
    after = after[: after.index(offline[-1]) + 1]
    assert [t for t, _ in after[-15:]] == [t for t, _ in offline[21:]]
    assert offline[15] not in after


def test_replay_plays_through_rosbag2_and_only_under_replay(played, ros_node, wait_until):
    (bag, offline), steps, seen = played, Steps(ros_node, "/replay/diagnostics"), set()
    with running(sys.executable, "-m", "rigsync", "replay", bag) as replay:

        def finished():
            steps()
            seen.update(name for name, _ in ros_node.get_topic_names_and_types())
            seen.update(name for name, _ in ros_node.get_service_names_and_types())
            return replay.poll() is not None

        wait_until(finished, 60)
    assert (replay.returncode, steps()) == (0, offline)
    assert {"/replay/leader/joint_commands", "/replay/rosbag2_player/seek"} < seen
    outside = {name for name in seen if not name.startswith(("/replay/", "/test/"))}
    assert outside <= {"/rosout", "/parameter_events"}


def require_launch():
    reason = "needs a full ROS 2, with launch_ros and rigsync built by colcon"
    pytest.importorskip("launch_ros.actions", reason=reason)
    prefix = ["ros2", "pkg", "prefix", "rigsync"]
    if not shutil.which("ros2") or subprocess.run(prefix, capture_output=True).returncode:
        pytest.skip(reason)


def test_the_replay_launch_file_fails_on_a_wrong_path(ros_domain, tmp_path):
    require_launch()
    command = "ros2", "launch", "rigsync", "replay.launch.py", "bag:=~/none"
    how = {"env": os.environ | {"HOME": str(tmp_path)}, "capture_output": True, "text": True}
    done = subprocess.run([*command, f"python:={sys.executable}"], **how)
    assert (done.returncode, f"{tmp_path}/none" in done.stdout) == (1, True)


def test_the_replay_launch_file_plays_under_replay(ros_node, wait_until, tmp_path):
    require_launch()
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
