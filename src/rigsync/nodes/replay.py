"""Publish a replay under /replay/, where no arm listens."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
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

from rigsync.bags.containers.container import Channel
from rigsync.episodes.recording import Recording
from rigsync.launcher.replay import Moment
from rigsync.nodes.raw import message_class, publish
from rigsync.nodes.shell import Shell
from rigsync.nodes.synchronizer import StepPublisher
from rigsync.spec.rig import absolute
from rigsync.sync.synchronizer import DRAIN_PERIOD_NS
from rigsync.sync.topics import REPLAY_NAMESPACE

# Subscribers that are already waiting need about this long to find a new publisher.
DISCOVERY_S = 1.0


def play(recording: Recording, moments: Iterable[Moment], rate: float, from_ns: int) -> None:
    """Publish the moments from `from_ns` on, `rate` times as fast as they were recorded."""
    # No arguments reach ROS, so no remapping can lead a topic out of the namespace.
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node("replay", namespace=REPLAY_NAMESPACE, start_parameter_services=False)
        player = _Player(Shell(node, recording.rig_file, Path(), "", Event()))
        for channel in recording.bag.channels:
            player.advertise(channel)
        time.sleep(DISCOVERY_S)
        player.play((moment for moment in moments if moment.now_ns >= from_ns), rate)
    finally:
        rclpy.try_shutdown()


class _Player:
    def __init__(self, shell: Shell) -> None:
        self._shell, self._paused = shell, False
        self._steps = StepPublisher(shell)
        self._publishers: dict[str, Any] = {}
        shell.node.create_service(SetBool, "pause", self._pause)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(shell.node)

    def advertise(self, channel: Channel) -> None:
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
        self._paused, response.success = request.data, True
        return response
