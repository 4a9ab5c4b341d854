"""Give a device the joints that it listens to, and offer the service that switches it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from sensor_msgs.msg import JointState
from std_srvs.srv import SetBool

from rigsync.devices.device import HeardJoints
from rigsync.devices.follower import Follower
from rigsync.devices.link import DeviceLink
from rigsync.launcher.plan import STARTED_PREFIX
from rigsync.nodes.raw import RawSubscription, take_request
from rigsync.nodes.shell import Shell
from rigsync.sync.topics import REPLAY_NAMESPACE, RawMessage, arm_service, reconnect_service

REQUEST_FRESH_NS = 2_000_000_000  # Whoever asked may since have reached for the arm.


class JointsListener:
    """A device's `Listener` on one stream."""

    def __init__(self, shell: Shell, stream: str) -> None:
        """Subscribe to the joint messages of one stream."""
        topic, self._node = shell.topic(stream), shell.node
        self._subscription = RawSubscription(shell.node, topic, shell.rig.streams[stream].rate_hz)
        self._topic = shell.node.resolve_topic_name(topic)  # after any remapping
        self._last: RawMessage | None = None

    def __call__(self) -> tuple[list[HeardJoints], str]:
        """Return the joint messages since the last call, and any reason not to trust the topic.

        With such a reason, the messages are thrown away and the list is empty. A message whose
        names and positions differ in number is given with no positions.
        """
        messages, heard = self._subscription.drain(), []
        if veto := self._veto():
            return [], veto
        for raw in messages:
            last, self._last = self._last, raw
            # Also catches a publisher that came and went between two looks at the graph.
            is_other = bool(last and raw.is_from_another_than(last))
            message = self._subscription.decode(raw)
            is_whole = len(message.name) == len(message.position)
            positions = dict(zip(message.name, message.position, strict=True)) if is_whole else {}
            heard.append(HeardJoints(raw.stamp_ns, positions, message.header.frame_id, is_other))
        return heard, ""

    def _veto(self) -> str:
        """Return why the commands on this topic must not move an arm, or '' if they may.

        The reasons are a replay, a second publisher, and a type other than JointState.
        """
        if self._topic.startswith(REPLAY_NAMESPACE + "/"):
            return "its commands come from a replay"
        if self._node.count_publishers(self._topic) > 1:
            return f"a second publisher is on {self._topic}, or one crashed in the last 20 s"
        if self._subscription.message_class not in (None, JointState):
            return f"{self._topic} is no sensor_msgs/JointState"
        return ""


class Switch:
    """Runs in the driver's one thread, so that nothing comes between a check and a move.

    `switch` takes the request, and returns why it refuses, or nothing.
    """

    answers = ("accepted", "ignored")  # to a request to switch on, and to one to switch off

    def __init__(self, shell: Shell, switch: Callable[[bool], str], service: str = "") -> None:
        """Offer a SetBool service whose requests are passed to `switch`.

        `switch` returns why it refuses, or ''. Without a `service` name, it is the arming service
        of the driver's stream. Requests are answered only when `serve` is called.
        """
        self._switch = switch
        self._service: Any = shell.node.create_service(
            SetBool, service or arm_service(shell.stream), lambda _, response: response
        )

    def serve(self) -> bool:
        """Pass each waiting request to the switch and answer it. Tell whether there was any.

        A request to switch on that is over 2 s old is refused, since whoever asked may have reached
        for the arm by now.
        """
        has_served = False
        while (taken := take_request(self._service))[0] is not None:
            (request, header), has_served = taken, True
            if request.data and abs(time.time_ns() - header.source_timestamp) > REQUEST_FRESH_NS:
                refusal = "the request is over 2 s old, or its host's clock is wrong"
            else:
                refusal = self._switch(request.data)
            text = refusal or self.answers[0 if request.data else 1]
            self._service.send_response(SetBool.Response(success=not refusal, message=text), header)
        return has_served


class HandingOver(Switch):
    """Passes control between a policy and a person. The arm stays armed either way."""

    answers = ("the policy has control", "the person has control")


class Reconnecting(Switch):
    """Lets an operator reconnect a device that `connects_on_request`."""

    def __init__(self, shell: Shell, link: DeviceLink) -> None:
        """Offer the service by which an operator lets a device connect again.

        After a restart of the driver, the device stays closed until an operator asks. A marker
        file, which this leaves in the data folder, tells a restart from a first start.
        """
        super().__init__(shell, self._reconnect, reconnect_service(shell.stream))
        self._link = link
        # `up` and launch restart a driver that ends, which is no operator's request either.
        marker = shell.data / f"{STARTED_PREFIX}{shell.stream}"
        if marker.exists():
            link.hold_back("Its driver was restarted")
        shell.data.mkdir(parents=True, exist_ok=True)
        marker.touch()

    def _reconnect(self, is_asked: bool) -> str:
        """Allow one more try at opening the device if `is_asked`. Return '', for no refusal."""
        if is_asked:
            self._link.reconnect()
        return ""


class Arming(Switch):
    answers = ("armed", "disarmed")

    def __init__(self, shell: Shell, follower: Follower, command_stream: str) -> None:
        """Offer the service that arms a follower, and feed the follower its commands."""
        super().__init__(shell, self._set_armed)
        self._log, self._follower = shell.log, follower
        self._commands = JointsListener(shell, command_stream)
        self._was_armed, self._frame = False, ""
        follower.listen = self._listen
        # A process's first line of log takes several periods, which an armed follower cannot spare.
        shell.log.info("Not armed. With 'drive: true', `rigsync arm` lets it follow")

    def serve(self) -> bool:
        """Answer arming requests, and tell whether the armed state has changed since the last call.

        A change is logged, whether or not a request caused it.
        """
        super().serve()
        follower = self._follower
        changed, self._was_armed = follower.armed != self._was_armed, follower.armed
        if changed:
            self._log.warning("Armed" if follower.armed else f"Disarmed: {follower.reason}")
        return changed

    def _set_armed(self, armed: bool) -> str:
        """Arm or disarm the follower, and return why it refused, or ''."""
        if not armed:
            self._follower.disarm("an operator disarmed it", by_operator=True)
            return ""
        self._listen()
        return self._follower.arm()

    def _listen(self) -> None:
        """Pass new commands to the follower, and disarm it if their source cannot be trusted.

        That is so for a replay, a wrong type, and a second or a new publisher. When control passes
        between a person and a policy, the follower goes slowly until it has caught up.
        """
        follower = self._follower
        commands, follower.veto = self._commands()
        if follower.veto:
            follower.disarm(follower.veto)
        for stamp_ns, positions, frame, is_from_another in commands:
            if is_from_another:
                follower.disarm("another publisher took over its commands")
            if frame != self._frame:  # A handover has switched.
                self._frame = frame
                follower.approach()
            follower.hear(stamp_ns, positions)
