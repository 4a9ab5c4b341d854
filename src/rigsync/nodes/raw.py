"""Take messages and requests without an executor. Only this module uses rclpy's private API."""

from __future__ import annotations

import contextlib
import importlib
import time
from collections import OrderedDict, deque
from operator import attrgetter
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from rigsync.launcher.abilities import Ability, switched_off
from rigsync.sync.topics import RawMessage

QUEUE_S = 12.0
UNKNOWN_RATE_HZ = 1000.0
# After a stall, a CameraInfo also waits while the backlog of its images is taken. It is small.
CAMERA_INFO_QUEUES = 3
PUBLISH_PATIENCE_S = 10.0
GRAPH_PERIOD_S = 0.1
SETTLED_GRAPH_PERIOD_S = 0.5  # A further publisher of the same QoS is heard without a look.
# Where the middleware notes no arrival, this is how far off a receive time may be.
QUICK_DRAIN_PERIOD_S = 0.004
LAST_ONLY = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

# What rclpy says of a message beside its publish time. Humble says only the last.
_INFO_KEYS = {
    Ability.SEQUENCE_NUMBERS: "publication_sequence_number",
    Ability.PUBLISHER_IDS: "publisher_gid",
    Ability.ARRIVAL_TIMES: "received_timestamp",
}
_identity = attrgetter("publish_ns", "sequence", "publisher")
_new_tuple = tuple.__new__  # twice as fast as a NamedTuple's own constructor


def queue_depth(rate_hz: float | None) -> int:
    """Return how many messages outlast a reader that stalls for `QUEUE_S`, and at least 10.

    Without a rate, `UNKNOWN_RATE_HZ` is assumed.
    """
    return max(10, round(QUEUE_S * (rate_hz or UNKNOWN_RATE_HZ)))


def qos(rate_hz: float | None, *, latched: bool = False, reliable: bool = True) -> QoSProfile:
    """Make a ROS quality-of-service profile, with a queue deep enough for this rate."""
    return QoSProfile(
        depth=queue_depth(rate_hz),
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


def offer_of(publisher: Any) -> tuple[bool, bool]:
    """Tell whether a publisher in the graph is reliable, and whether it is latched."""
    profile = publisher.qos_profile
    latched = profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    return profile.reliability == ReliabilityPolicy.RELIABLE, latched


def type_hash_of(publisher: Any) -> str:
    """Return the type hash of a publisher in the ROS graph.

    It is '' if the publisher has none, or RIGSYNC_WITHOUT switches type hashes off.
    """
    text = str(getattr(publisher, "topic_type_hash", ""))
    return text if text.startswith("RIHS") and Ability.TYPE_HASHES not in switched_off() else ""


def publish(publisher: Any, message: Any) -> None:
    """Publish a message, blocking and trying again for up to `PUBLISH_PATIENCE_S` before raising.

    Fast DDS may refuse a message while it sends old ones again to a reader that stalled.
    """
    give_up_s = time.monotonic() + PUBLISH_PATIENCE_S
    while True:
        try:
            publisher.publish(message)
            return
        except _rclpy.RCLError:
            if time.monotonic() > give_up_s:
                raise
            time.sleep(0.005)


def take_request(service: Any) -> tuple[Any, Any]:
    """Take one waiting request off a ROS service, and return it with its header, or two Nones.

    The caller must send the response. The header tells the request's age, which an executor does
    not.
    """
    with service.handle:
        request, header = service.handle.service_take_request(service.srv_type.Request)
    return request, header


def message_class(type_name: str) -> Any:
    """Import and return the ROS message class for `pkg/msg/Type` or `pkg/Type`."""
    package, *_, name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


class RawSubscription:
    """Follows the graph, so publishers may start late, restart or differ in QoS.

    Call `drain` every few milliseconds. No executor may spin `node`: it would take the messages.
    """

    def __init__(
        self, node: Node, topic: str, rate_hz: float | None = None, counts_losses: bool = False
    ) -> None:
        """Prepare to take a topic's serialized messages, whatever its type proves to be.

        Nothing is subscribed until `drain` finds a publisher. `rate_hz` sizes the queue, and
        `counts_losses` makes `lost_count` work.
        """
        self.topic = topic
        self.type_name = ""
        self.message_class: Any = None
        self.publishers: list[Any] = []  # TopicEndpointInfo, of the subscribed type
        self.problem = ""  # why something on this topic cannot be heard
        self._node = node
        self._rate_hz = rate_hz
        self._subscriptions: dict[tuple[bool, bool], Any] = {}
        without = switched_off()
        self._hidden_keys = [key for ability, key in _INFO_KEYS.items() if ability in without]
        self._counts_losses = counts_losses and Ability.LOST_EVENTS not in without
        self._lost_events: dict[Any, int] = {}  # each with its last total
        # Who was heard lately. It is indexed only once a second subscription can repeat them.
        self._recent_limit = 2 * queue_depth(rate_hz)
        self._recent: deque[object] = deque(maxlen=self._recent_limit)
        self._seen: OrderedDict[object, None] = OrderedDict()
        self._next_look_s = 0.0
        self._received_ns: dict[tuple[bool, bool], int] = {}  # the latest, by subscription

    def drain(self) -> list[RawMessage]:
        """Take and return every message that has arrived since the last call, still serialized.

        It does not block. Now and then it also looks for new publishers and subscribes to them, so
        nothing arrives before the first call. A message's receive time is the present if the
        middleware gives none.
        """
        if time.monotonic() >= self._next_look_s:
            self._follow_graph()
            period_s = SETTLED_GRAPH_PERIOD_S if self.publishers else GRAPH_PERIOD_S
            self._next_look_s = time.monotonic() + period_s
        messages: list[RawMessage] = []
        kind = self.message_class
        latest_ns = time.time_ns() + 10**9  # An early rmw_zenoh gives arrivals in other units.
        for key, subscription in self._subscriptions.items():
            # A message that came early waited for those that were sent again, and arrived then.
            if (received_ns := self._received_ns.get(key, 0)) > time.time_ns():
                received_ns = 0  # The clock was set back.
            # rclpy has no public way to take a message, and its executors cost six times the CPU.
            with subscription.handle:
                take = subscription.handle.take_message
                while (taken := take(kind, True)) is not None:
                    data, info = taken
                    for hidden in self._hidden_keys:
                        info[hidden] = None
                    gid = info.get("publisher_gid")
                    if not 0 < (at_ns := info["received_timestamp"] or 0) < latest_ns:
                        at_ns = time.time_ns()
                    if at_ns > received_ns:
                        received_ns = at_ns
                    fields = (
                        data,
                        info["source_timestamp"],
                        received_ns,
                        info.get("publication_sequence_number") or 0,
                        bytes(gid["data"]) if gid else b"",
                    )
                    messages.append(_new_tuple(RawMessage, fields))
            self._received_ns[key] = received_ns
        if len(self._subscriptions) > 1:
            return [message for message in messages if self._is_new(message)]
        self._recent.extend(map(_identity, messages))
        return messages

    def messages(self) -> list[Any]:
        """Take the waiting messages as `drain` does, and decode them."""
        return [self.decode(raw) for raw in self.drain()]

    def decode(self, raw: RawMessage) -> Any:
        """Deserialize a raw message into the topic's ROS message class."""
        return deserialize_message(raw.data, self.message_class)

    def lost_count(self) -> int | None:
        """Return the total of messages that the middleware says it has lost.

        It is None if the middleware cannot say, nothing is subscribed yet, or `counts_losses` is
        off.
        """
        for event in self._lost_events:
            # Without news, one middleware repeats its total, and another raises an error.
            with event, contextlib.suppress(_rclpy.RCLError):
                if status := event.take_event():
                    self._lost_events[event] = status.total_count
        # What one subscription lost, another may have got.
        return min(self._lost_events.values(), default=None)

    def pause(self) -> None:
        """Unsubscribe, and drop any waiting messages. A later `drain` subscribes again."""
        while self._lost_events:
            self._lost_events.popitem()[0].destroy_when_not_in_use()
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[1])

    def _is_new(self, message: RawMessage) -> bool:
        """Tell whether a message has not come through another subscription yet, and remember it.

        One without a publish time always counts as new.
        """
        # A publisher also matches the weaker subscriptions that its neighbours needed.
        while self._recent:
            self._seen[self._recent.popleft()] = None
        if _identity(message) in self._seen and message.publish_ns:
            return False
        self._seen[_identity(message)] = None
        if len(self._seen) > self._recent_limit:
            self._seen.popitem(last=False)
        return True

    def _follow_graph(self) -> None:
        """Update `publishers` from the ROS graph, and subscribe with each new QoS among them.

        The first type that is subscribed stays. A second type, or one that is not installed, is
        logged and kept in `problem`.
        """
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        problem = ""
        for publisher in publishers:
            reliable, latched = offer_of(publisher)
            if self.type_name not in ("", publisher.topic_type):
                problem = f"{self.topic} is {self.type_name}, but also {publisher.topic_type}"
            elif (reliable, latched) not in self._subscriptions:
                try:
                    self._subscribe(publisher.topic_type, reliable, latched)
                except (ImportError, AttributeError):
                    problem = (
                        f"{self.topic} cannot be heard: its type {publisher.topic_type} is not "
                        "installed. Install that package, or source its workspace"
                    )
        if problem and problem != self.problem:
            self._node.get_logger().warning(problem)
        self.problem = problem
        self.publishers = [
            publisher for publisher in publishers if publisher.topic_type == self.type_name
        ]

    def _subscribe(self, type_name: str, reliable: bool, latched: bool) -> None:
        """Subscribe to the topic's serialized messages with this QoS, and count losses if asked."""
        message_type = message_class(type_name)
        profile = qos(self._rate_hz, latched=latched, reliable=reliable)
        subscription = self._subscriptions[reliable, latched] = self._node.create_subscription(
            message_type, self.topic, lambda _: None, profile, raw=True
        )
        if self._counts_losses:
            rclpy_private: Any = _rclpy
            # Humble has the second name.
            event = getattr(rclpy_private, "EventHandle", None) or rclpy_private.QoSEvent
            lost = rclpy_private.rcl_subscription_event_type_t.RCL_SUBSCRIPTION_MESSAGE_LOST
            with contextlib.suppress(rclpy_private.UnsupportedEventTypeError), subscription.handle:
                self._lost_events[event(subscription.handle, lost)] = 0
        self.type_name, self.message_class = type_name, message_type
