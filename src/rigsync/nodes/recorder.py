"""The recorder node: feeds raw topics to `Recorder`, and offers its commands as services."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from rclpy.serialization import deserialize_message
from std_msgs.msg import String
from std_srvs.srv import Trigger

from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.launcher.control_socket import answering
from rigsync.nodes.definitions import definition_of
from rigsync.nodes.fast_dds import why_unheard
from rigsync.nodes.middleware import guards_in_force
from rigsync.nodes.raw import (
    CAMERA_INFO_QUEUES,
    QUICK_DRAIN_PERIOD_S,
    RawSubscription,
    offer_of,
    publish,
    type_hash_of,
)
from rigsync.nodes.shell import Shell, statuses_of
from rigsync.recorder.claims import claim_folder
from rigsync.recorder.control import COMMAND_SERVICE, Status, answer
from rigsync.recorder.recorder import Recorder
from rigsync.recorder.sources import Source
from rigsync.spec.diagnostics import ERROR, OK, WARN
from rigsync.spec.memory import reuse_freed_memory
from rigsync.sync.topics import DIAGNOSTICS_TOPIC, STATUS_TOPIC, RawMessage

DRAIN_PERIOD_S = 0.04  # Where each arrival's time is noted, waking less often costs nothing.
STATUS_PERIOD_S = 0.1
REPORT_PERIOD_S = 0.2  # The console takes it for the recorder's heartbeat.

# For pedals and `ros2 service call`: each is a command with fixed arguments.
TRIGGERS = {
    "episode/start": {"command": "start"},
    "episode/stop": {"command": "stop"},
    "episode/success": {"command": "stop", "outcome": "success"},
    "episode/partial": {"command": "stop", "outcome": "partial"},
    "episode/failure": {"command": "stop", "outcome": "failure"},
    "episode/subtask": {"command": "subtask"},
    "episode/discard": {"command": "discard"},
}


def run(shell: Shell) -> None:
    """Run the recorder node: feed it the topics and serve its commands until the rig stops.

    It also recovers the bags that a crash left open, and ends an open episode as interrupted when
    it stops. Raise a `UsageError` if another recorder uses the data folder.
    """
    reuse_freed_memory()
    with claim_folder(shell.data, "recorder"):
        guards = guards_in_force(shell.node)
        period_s = DRAIN_PERIOD_S if guards.receive_time == "arrival" else QUICK_DRAIN_PERIOD_S
        recorder = Recorder(shell.rig_file, shell.data, shell.node.get_namespace(), guards)
        others = [s for s in recorder.streams.values() if s.live_topic == s.bag_topic]
        feeds = [
            _Feed(shell.node, source, source in others) for source in recorder.sources.values()
        ]
        diagnostics = recorder.sources[shell.node.resolve_topic_name(DIAGNOSTICS_TOPIC)]
        publisher = _StatusPublisher(shell, recorder)
        recorder.recover(lambda text: shell.log.warning(text))
        with _serving(recorder, publisher):
            while not (shell.stopping.is_set() and recorder.shut_down()):
                for feed in feeds:
                    if messages := feed.drain():
                        recorder.hear(feed.source, messages)
                        if feed.source is diagnostics:
                            _pass_statuses(messages, recorder)
                recorder.tick()
                publisher.tick()
                shell.beat(may_end=publisher.last.state == "idle")
                time.sleep(period_s)
            publisher.announce()
        recorder.save()


class _Feed:
    """Keeps a `Source` current with its topic."""

    def __init__(self, node: Node, source: Source, is_others: bool) -> None:
        """Subscribe to a topic that is to be recorded, counting lost messages.

        `is_others` says that a node outside the rig publishes it, so that silence gets a hint on
        discovery.
        """
        self.source, self._is_others = source, is_others
        rate_hz = source.rate_hz
        if rate_hz and source.keeps_last:
            rate_hz *= CAMERA_INFO_QUEUES
        self._subscription = RawSubscription(node, source.live_topic, rate_hz, counts_losses=True)
        self._publishers: list[Any] = []

    def drain(self) -> list[RawMessage]:
        """Return the topic's new messages, and update the source's type, publishers and loss count.

        The messages themselves are not given to the source.
        """
        messages = self._subscription.drain()
        if messages and not messages[-1].sequence:
            self.source.lost_events = self._subscription.lost_count()
        if self._publishers is not self._subscription.publishers:
            self._publishers = self._subscription.publishers
            ids = [bytes(publisher.endpoint_gid) for publisher in self._publishers]
            self.source.publishers.see(ids, time.monotonic())
            self.source.problem = self._subscription.problem
            self.source.hint = why_unheard() if self._is_others and not self.source.heard else ""
            if self._publishers:
                self.source.channel = self._channel()
                fields = self._subscription.message_class.get_fields_and_field_types()
                self.source.has_header = next(iter(fields.values()), "") == "std_msgs/Header"
        return messages

    def _channel(self) -> RecordedTopic:
        """Describe the topic for the bag: its type, its definition and its publishers' QoS."""
        offers = tuple(Offer(*offer_of(publisher)) for publisher in self._publishers)
        type_name = self._subscription.type_name
        type_hash = type_hash_of(self._publishers[0])
        return RecordedTopic(
            self.source.bag_topic, type_name, definition_of(type_name), type_hash, offers
        )


def _pass_statuses(messages: list[RawMessage], recorder: Recorder) -> None:
    """Pass the recorder the diagnostics of drivers, clocks and the converter."""
    for message in messages:
        # Most of the topic is the synchronizer's, which is not worth decoding.
        if any(word in message.data for word in (b"stamp_source", b"grandmaster", b"converter")):
            for status in statuses_of(deserialize_message(message.data, DiagnosticArray)):
                recorder.hear_status(status, message.receive_ns)


class _StatusPublisher:
    """Publishes the status when it changes, and the recorder's health at a steady rate."""

    def __init__(self, shell: Shell, recorder: Recorder) -> None:
        """Make the latched publisher of the recorder's status."""
        self._shell, self._recorder = shell, recorder
        self._publisher = shell.publisher(String, STATUS_TOPIC, latched=True)
        self.last = Status(state="idle", problems=("not started",))
        self._lock = threading.Lock()
        self._next_status_s = self._next_report_s = 0.0

    def tick(self) -> None:
        """Publish the recorder's status if changed, and its diagnostics, each when it is due."""
        now_s = time.monotonic()
        if now_s >= self._next_status_s:
            self._next_status_s = now_s + STATUS_PERIOD_S
            self.announce()
        if now_s >= self._next_report_s:
            self._next_report_s = now_s + REPORT_PERIOD_S
            last = self.last
            level = ERROR if last.problems or last.alarms else WARN if last.warnings else OK
            text = "; ".join([*last.problems, *last.warnings]) or last.state
            values: dict[str, object] = {"state": last.state, "alarm": "; ".join(last.alarms)}
            for name, source in self._recorder.streams.items():
                values[f"{name}.heard"] = source.heard
                values[f"{name}.silent_s"] = f"{now_s - source.last_heard_s:.3f}"
            self._shell.report("recorder", level, text, values)

    def announce(self) -> None:
        """Publish the recorder's status if it has changed, and log what is new in it."""
        with self._lock:
            status, last = self._recorder.status(), self.last
            if status == last:
                return
            publish(self._publisher, String(data=status.model_dump_json()))
            self.last = status
            if status.state != "idle" or last.state != "idle":
                for text in {*status.problems, *status.warnings} - {*last.problems, *last.warnings}:
                    self._shell.log.warning(text)
            if status.episode and status.state == "recording" != last.state:
                self._shell.log.info(f"Recording {status.bag}")
            elif status.episode and status.state == "idle" != last.state:
                label = "discarded" if status.episode.discarded else status.episode.outcome
                self._shell.log.info(f"Saved {status.bag} ({label})")


@contextlib.contextmanager
def _serving(recorder: Recorder, publisher: _StatusPublisher) -> Iterator[None]:
    """Offer the recorder's commands as ROS services, and on a local socket, until the block ends.

    Commands block until they have happened, so they get a node and a thread of their own.
    """

    def carry_out(arguments: dict[str, str]) -> tuple[bool, str]:
        reply = answer(recorder, arguments)
        publisher.announce()
        return reply

    def on_trigger(arguments: dict[str, str], _: Any, response: Any) -> Any:
        response.success, response.message = carry_out(arguments)
        return response

    def on_command(request: Any, response: Any) -> Any:
        arguments = {parameter.name: _text_of(parameter.value) for parameter in request.parameters}
        response.result.successful, response.result.reason = carry_out(arguments)
        return response

    node = Node("recorder_control", start_parameter_services=False, enable_rosout=False)
    node.create_service(SetParametersAtomically, COMMAND_SERVICE, on_command)
    for name, arguments in TRIGGERS.items():
        node.create_service(Trigger, name, functools.partial(on_trigger, arguments))
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            try:
                executor.spin_once(timeout_sec=0.1)
            except Exception as error:  # such as a caller that left before its reply
                node.get_logger().error(f"A command failed: {error!r}")

    thread = threading.Thread(target=spin, daemon=True)
    thread.start()
    try:
        with answering(node.get_namespace(), carry_out):
            yield
    finally:
        done.set()
        thread.join(timeout=5)
        executor.shutdown(timeout_sec=0)
        node.destroy_node()


def _text_of(value: Any) -> str:
    """Return a ROS parameter's value as text. If its type is not set, return its `string_value`."""
    # `ros2 service call` is shorter when `type: 4` may be left out.
    if value.type == ParameterType.PARAMETER_NOT_SET:
        return str(value.string_value)
    return str(parameter_value_to_python(value))
