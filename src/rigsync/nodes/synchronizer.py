"""Publish every stream at each step's time, on `synced/<stream>`."""

from __future__ import annotations

import json
import operator
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any

from geometry_msgs.msg import PoseStamped, TwistStamped, WrenchStamped
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from rigsync.bags.containers.container import Channel
from rigsync.bags.messages.fields import joint_field
from rigsync.nodes.definitions import definition_of
from rigsync.nodes.raw import RawSubscription, publish
from rigsync.nodes.shell import Shell
from rigsync.spec.diagnostics import ERROR, OK, WARN
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind
from rigsync.sync.measured import MeasuredLatencies
from rigsync.sync.playback import Playback
from rigsync.sync.synchronizer import DRAIN_PERIOD_NS, OFFLINE_ONLY, SyncedStep, Synchronizer
from rigsync.sync.topics import STATUS_TOPIC, RawMessage
from rigsync.timing.live import NOTICE_NS

_STAMPED = {"pose": PoseStamped, "twist": TwistStamped, "wrench": WrenchStamped}


def run(shell: Shell) -> None:
    """Run the synchronizer node: publish each aligned step until the rig stops.

    Steps are counted anew from each episode's start, and newly measured latencies are taken up.
    With `use_sim_time`, it follows a bag player's clock instead.

    An episode's start counts only once it is heard of, so a step that went out before may be on
    another frame than offline.
    """
    if shell.node.get_parameter("use_sim_time").value:
        follow_player(shell, prefix="")
        return
    measured, outputs = MeasuredLatencies(shell.rig_file, shell.data), StepPublisher(shell)
    synchronizer = Synchronizer(measured.rig.executed)
    inputs = Inputs(shell.node, synchronizer.rig, shell.topic, outputs.advertise)
    status = RawSubscription(shell.node, shell.node.resolve_topic_name(STATUS_TOPIC), 10)
    anchor_ns = 0
    while not shell.stopping.wait(DRAIN_PERIOD_NS / 1e9):
        shell.beat()
        if measured.refresh():
            synchronizer.aligner.retime(measured.rig.executed)
        for message in status.messages():
            start_ns = json.loads(message.data).get("start_ns") or 0
            if start_ns != anchor_ns and abs(time.time_ns() - start_ns) < NOTICE_NS:
                synchronizer.aligner.anchor(anchor_ns := start_ns)
        for step in inputs.steps(synchronizer):
            outputs.publish(step, anchor_ns)


def follow_player(shell: Shell, prefix: str) -> None:
    """Align the messages of a bag player on its clock, and publish the steps until told to stop.

    The player's topics and `/clock` lie under `prefix`.
    """
    rig, outputs = shell.rig.executed, StepPublisher(shell)
    playback, clock = Playback(rig, shell.recording), RawSubscription(shell.node, f"{prefix}/clock")
    inputs = Inputs(shell.node, rig, shell.topic, outputs.advertise, prefix)
    shell.log.info(f"Following {prefix}/clock")
    while not shell.stopping.wait(DRAIN_PERIOD_NS / 1e9):
        wall_ns = time.time_ns()
        for tick in clock.drain():
            playback.tick(tick.sent_ns, tick.stamp_ns)  # A Clock is laid out like a header's stamp.
        for name, channel, arrived in inputs.drain():
            playback.add(name, channel, arrived)
        for step in playback.poll(wall_ns):
            outputs.publish(step)


class Inputs:
    """The streams on the topics that `topic_of` names, or under `prefix`.

    `on_type` hears of each stream's message class, once that is known.
    """

    def __init__(
        self,
        node: Node,
        rig: Rig,
        topic_of: Callable[[str], str],
        on_type: Callable[[str, Any], None] = lambda *_: None,
        prefix: str = "",
    ) -> None:
        """Subscribe to every topic of the rig's streams.

        `topic_of` gives a stream's main topic, unless there is a `prefix` to put before each of the
        rig file's topics. `on_type` is called with a stream's name and message class, once that is
        known.
        """
        self._on_type = on_type
        self._channels: dict[RawSubscription, Channel] = {}
        self._subscriptions = [
            (name, RawSubscription(node, topic, stream.rate_hz))
            for name, stream in rig.streams.items()
            for topic in (
                [prefix + topic for topic in stream.topics]
                if prefix
                else [topic_of(name), *stream.topics[1:]]
            )
        ]

    def drain(self) -> Iterator[tuple[str, Channel, list[RawMessage]]]:
        """Take the waiting messages, and yield (stream, channel, messages) for each topic with any.

        `on_type` is called for a topic whose type has just become known.
        """
        for name, subscription in self._subscriptions:
            arrived = subscription.drain()
            if subscription.type_name and subscription not in self._channels:
                text = definition_of(subscription.type_name)
                self._channels[subscription] = Channel(
                    subscription.topic, subscription.type_name, "cdr", text
                )
                self._on_type(name, subscription.message_class)
            if arrived:
                yield name, self._channels[subscription], arrived

    def steps(self, synchronizer: Synchronizer) -> Iterator[SyncedStep]:
        """Feed the synchronizer what has arrived, and return the steps that are now complete."""
        now_ns = time.time_ns()  # Before draining: all that had arrived by then is in hand after.
        for name, channel, arrived in self.drain():
            messages = [(channel, m.receive_ns, m.publish_ns, m.data, (0, 0)) for m in arrived]
            synchronizer.add(name, channel, messages)
        return synchronizer.poll(now_ns)


class StepPublisher:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._publishers: dict[str, Any] = {}

    def advertise(self, name: str, source_type: Any) -> None:
        """Create the publisher of `synced/<name>`, unless it exists.

        An image keeps `source_type`, its own message class, so without one nothing is created. For
        other streams the class follows from their kind.
        """
        stream = self._shell.rig.streams[name]
        kind = source_type if stream.is_image else _type_of(stream)
        if kind and name not in self._publishers:
            fps = self._shell.rig.fps
            self._publishers[name] = self._shell.publisher(kind, f"synced/{name}", fps)

    def publish(self, step: SyncedStep, start_ns: int = 0) -> None:
        """Publish a step on each advertised topic, and its skews and misses on `/diagnostics`.

        `start_ns` is that of the episode from which frames are counted, if there is one.
        """
        for name, publisher in self._publishers.items():
            if name in step.values:
                stream = self._shell.rig.streams[name]
                publish(publisher, _message(stream, step.time_ns, step.values[name]))
        _report(self._shell, step, start_ns)


def _type_of(stream: Stream) -> Any:
    """Choose the ROS message class in which a stream's aligned values are published."""
    if stream.kind is Kind.TEXT:
        return String
    return _STAMPED.get(
        stream.preset.wrapper if stream.preset and stream.window == 1 else "", JointState
    )


def _message(stream: Stream, time_ns: int, value: Any) -> Any:
    """Build the message that carries a stream's value at a step, stamped with the step's time.

    An image is given and returned as serialized bytes, with only its stamp replaced. A text has no
    stamp.
    """
    sec, nanosec = divmod(time_ns, 10**9)
    if stream.is_image:
        # An image begins with its stamp, so it need not be decoded to be stamped anew.
        return value[:4] + struct.pack("<iI" if value[1] else ">iI", sec, nanosec) + value[12:]
    if stream.kind is Kind.TEXT:
        return String(data=value)
    message = _type_of(stream)()
    message.header.stamp.sec, message.header.stamp.nanosec = sec, nanosec
    message.header.frame_id = "" if stream.frame == "unknown" else stream.frame
    if stream.preset and not isinstance(message, JointState):
        for dimension, number in zip(stream.preset.dimensions, value.tolist(), strict=True):
            part, _, axis = f"{stream.preset.wrapper}.{dimension.path}".rpartition(".")
            setattr(operator.attrgetter(part)(message), axis, number)
    else:
        message.name = list(stream.fields * stream.window)
        setattr(message, joint_field(stream), value.tolist())
    return message


def _report(shell: Shell, step: SyncedStep, start_ns: int) -> None:
    """Publish each stream's validity and skew at one step on `/diagnostics`."""
    values: dict[str, object] = {"step_ns": step.time_ns, "start_ns": start_ns}
    for name in (*step.values, *step.missed):
        values[f"{name}.valid"] = "false" if name in step.missed else "true"
        if name in step.missed:
            values[f"{name}.reason"] = step.missed[name]
            if step.missed[name] is OFFLINE_ONLY:
                values[f"{name}.offline_only"] = "true"
        else:
            values[f"{name}.stamp_ns"] = step.stamp_ns[name]
            values[f"{name}.skew_ms"] = f"{step.skew_ms[name]:.3f}"
    required = any(shell.rig.streams[name].required for name in step.missed)
    level = ERROR if required else WARN if step.missed else OK
    summary = f"missed: {', '.join(step.missed)}" if step.missed else "aligned"
    shell.report("synchronizer", level, summary, values)
