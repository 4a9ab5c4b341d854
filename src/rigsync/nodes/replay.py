"""Publish a replay under /replay/, where no arm listens."""

from __future__ import annotations

import contextlib
import importlib.util
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import rclpy
from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import SetBool

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Channel
from rigsync.episodes.recording import Recording
from rigsync.launcher.replay import Moment
from rigsync.nodes.raw import message_class, publish
from rigsync.nodes.shell import Shell
from rigsync.nodes.synchronizer import StepPublisher, follow_player
from rigsync.spec.stream import absolute
from rigsync.sync.playback import PATIENCE_NS
from rigsync.sync.synchronizer import DRAIN_PERIOD_NS
from rigsync.sync.topics import REPLAY_NAMESPACE

# Subscribers that are already waiting need about this long to find a new publisher.
DISCOVERY_S = 1.0
CLOCK_HZ = 200.0


def play(recording: Recording, moments: Iterable[Moment], rate: float, start_s: float) -> None:
    """Publish a recording's streams and aligned steps under /replay/, and return at its end.

    It plays from `start_s` on, `rate` times as fast as it was recorded, and starts and shuts down
    rclpy itself. rosbag2 plays the bag where it can, and otherwise `moments` are published. Either
    way `moments` is iterated to its end.
    """
    # No arguments reach ROS, so no remapping can lead a topic out of the namespace.
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node("replay", namespace=REPLAY_NAMESPACE, start_parameter_services=False)
        shell = Shell(node, recording.rig_file, Path(), "", Event(), recording)
        if _suits_rosbag2(recording.bag):
            deque(moments, maxlen=0)
            _play_with_rosbag2(shell, recording.bag, rate, start_s)
            return
        player, from_ns = _Player(shell), recording.origin_ns + round(start_s * 1e9)
        for channel in recording.bag.channels:
            player.advertise(channel)
        time.sleep(DISCOVERY_S)
        player.play((moment for moment in moments if moment.now_ns >= from_ns), rate)
    finally:
        rclpy.try_shutdown()


def _suits_rosbag2(bag: Bag) -> bool:
    """Tell whether rosbag2 is installed and can play this bag."""
    has_metadata = bag.path.is_file() or (bag.path / "metadata.yaml").exists()
    is_ros2 = all(file.suffix in (".mcap", ".db3") for file in bag.files) and all(
        channel.encoding == "cdr" for channel in bag.channels
    )
    return bool(importlib.util.find_spec("rosbag2_py")) and has_metadata and is_ros2


def _play_with_rosbag2(shell: Shell, bag: Bag, rate: float, start_s: float) -> None:
    """Play the rig's topics of a bag under /replay/ with rosbag2, and publish their aligned steps.

    It blocks until the end, and then sets `shell.stopping`.

    The player's own keys and services pause, seek and change the rate.
    """
    import rosbag2_py

    topics = sorted({topic for stream in shell.rig.streams.values() for topic in stream.topics})
    options = rosbag2_py.PlayOptions()
    options.rate, options.start_offset, options.start_paused = rate, start_s, True
    options.clock_publish_frequency, options.wait_acked_timeout = CLOCK_HZ, 1000
    options.topics_to_filter = topics
    rules = [f"{topic}:={REPLAY_NAMESPACE}{topic}" for topic in [*topics, "/clock"]]
    rules.append(f"__ns:={REPLAY_NAMESPACE}")
    options.topic_remapping_options = ["--ros-args", *(w for rule in rules for w in ("-r", rule))]
    with ThreadPoolExecutor(2) as lanes:
        following = lanes.submit(follow_player, shell, REPLAY_NAMESPACE)
        resuming = lanes.submit(_resume_when_heard, shell)
        try:
            rosbag2_py.Player("warn").play(rosbag2_py.StorageOptions(uri=str(bag.path)), options)
            time.sleep(2 * PATIENCE_NS / 1e9)  # for the last steps
        finally:
            shell.stopping.set()
        following.result()
        resuming.result()


def _resume_when_heard(shell: Shell) -> None:
    """Resume the paused rosbag2 player once its clock has a subscriber, unless told to stop.

    Finding the player takes seconds, and what it published before then would be lost.
    """
    from rosbag2_interfaces.srv import Resume

    node = Node("resume", namespace=REPLAY_NAMESPACE, start_parameter_services=False)
    client: Any = node.create_client(Resume, "rosbag2_player/resume")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not shell.stopping.wait(0.1):
        if client.service_is_ready() and node.count_subscribers(f"{REPLAY_NAMESPACE}/clock"):
            shell.stopping.wait(DISCOVERY_S)
            reply = client.call_async(Resume.Request())
            executor.spin_until_future_complete(reply, timeout_sec=DISCOVERY_S)
            if reply.done():
                return


class _Player:
    def __init__(self, shell: Shell) -> None:
        """Prepare to publish a bag's messages and steps, and offer a 'pause' service."""
        self._shell, self._paused = shell, False
        self._steps = StepPublisher(shell)
        self._publishers: dict[str, Any] = {}
        shell.node.create_service(SetBool, "pause", self._pause)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(shell.node)

    def advertise(self, channel: Channel) -> None:
        """Create the publishers under /replay for a bag's channel and its streams' aligned values.

        Do nothing if no stream uses the channel, or it is advertised already. If this ROS 2 cannot
        publish its messages, log a warning and play without them.
        """
        streams = self._shell.rig.streams
        names = [name for name in streams if absolute(streams[name].topic) == channel.topic]
        if not names or channel.topic in self._publishers:
            return
        kind = self._publishers[channel.topic] = None
        with contextlib.suppress(ImportError, AttributeError, InvalidTopicNameException):
            if channel.encoding == "cdr":
                kind, topic = message_class(channel.type), REPLAY_NAMESPACE + channel.topic
                self._publishers[channel.topic] = self._shell.publisher(kind, topic)
        if self._publishers[channel.topic] is None:
            self._shell.log.warning(f"This ROS 2 cannot publish {channel.topic} ({channel.type})")
        for name in names:
            self._steps.advertise(name, kind)

    def play(self, moments: Iterable[Moment], rate: float) -> None:
        """Publish each moment's messages and steps on time, at `rate` times the recorded speed."""
        due_s = time.monotonic()
        for moment in moments:
            due_s += DRAIN_PERIOD_NS / 1e9 / rate
            if moment.steps:
                self._executor.spin_once(timeout_sec=0)
            while self._paused:
                self._executor.spin_once(timeout_sec=0.1)
                due_s = time.monotonic()
            time.sleep(max(due_s - time.monotonic(), 0))
            for channel, _, _, data, _ in moment.messages:
                if publisher := self._publishers[channel.topic]:
                    publish(publisher, data)
            for step in moment.steps:
                self._steps.publish(step)
        for publisher in filter(None, self._publishers.values()):
            publisher.wait_for_all_acked(Duration(seconds=1))

    def _pause(self, request: Any, response: Any) -> Any:
        """Handle the 'pause' service: pause or resume playing, and report success."""
        self._paused, response.success = request.data, True
        return response
