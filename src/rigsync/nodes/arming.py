"""Give a follower its commands, and offer the service that arms it."""

from __future__ import annotations

import time
from typing import Any

from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_srvs.srv import SetBool

from rigsync.devices.follower import Follower
from rigsync.nodes.raw import RawSubscription, take_request
from rigsync.nodes.shell import Shell
from rigsync.sync.topics import REPLAY_NAMESPACE, RawMessage, arm_service

REQUEST_FRESH_NS = 2_000_000_000  # Whoever asked may since have reached for the arm.


class Arming:
    """Runs in the driver's one thread, so that nothing comes between a check and a move."""

    def __init__(self, shell: Shell, follower: Follower, command_stream: str) -> None:
        self._shell, self._follower = shell, follower
        self._commands: RawSubscription = shell.subscribe(command_stream)
        self._topic = shell.node.resolve_topic_name(self._commands.topic)  # after any remapping
        self._service: Any = shell.node.create_service(
            SetBool, arm_service(shell.stream), lambda _, response: response
        )
        self._last: RawMessage | None = None
        self._was_armed = False
        follower.listen = self._listen
        # A process's first line of log takes several periods, which an armed follower cannot spare.
        shell.log.info("Not armed. With 'drive: true', `rigsync arm` lets it follow")

    def serve(self) -> bool:
        """Answer the waiting requests. True if it was armed or disarmed since the last call."""
        follower = self._follower
        while (taken := take_request(self._service))[0] is not None:
            request, header = taken
            refusal = ""
            if not request.data:
                follower.disarm("an operator disarmed it", by_operator=True)
            elif abs(time.time_ns() - header.source_timestamp) > REQUEST_FRESH_NS:
                refusal = "the request is over 2 s old, or its host's clock is wrong"
            else:
                self._listen()
                refusal = follower.arm()
            text = refusal or ("armed" if request.data else "disarmed")
            self._service.send_response(SetBool.Response(success=not refusal, message=text), header)
        changed, self._was_armed = follower.armed != self._was_armed, follower.armed
        if changed:
            self._shell.log.warning("Armed" if follower.armed else f"Disarmed: {follower.reason}")
        return changed

    def _listen(self) -> None:
        messages, follower = self._commands.drain(), self._follower
        follower.veto = self._veto()
        if follower.veto:
            follower.disarm(follower.veto)
            return
        for raw in messages:
            last, self._last = self._last, raw
            # Also catches a publisher that came and went between two looks at the graph.
            if last and (raw.publisher != last.publisher or 0 < raw.sequence <= last.sequence):
                follower.disarm("another publisher took over its commands")
            message = deserialize_message(raw.data, JointState)
            stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            if len(message.name) == len(message.position):
                positions = dict(zip(message.name, message.position, strict=True))
                follower.hear(stamp_ns or raw.publish_ns, positions)

    def _veto(self) -> str:
        if self._topic.startswith(REPLAY_NAMESPACE + "/"):
            return "its commands come from a replay"
        if self._shell.node.count_publishers(self._topic) > 1:
            return f"a second publisher is on {self._topic}, or one crashed in the last 20 s"
        if self._commands.message_class not in (None, JointState):
            return f"{self._topic} is no sensor_msgs/JointState"
        return ""
