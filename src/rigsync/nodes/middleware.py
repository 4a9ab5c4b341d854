"""Load ROS 2's middleware, and find out by trial what it can do."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Mapping

from rclpy.node import Node
from rclpy.utilities import get_rmw_implementation_identifier
from std_msgs.msg import Empty

from rigsync.launcher.abilities import Ability, guards_of, has_discovery_range
from rigsync.launcher.running import ros_environment
from rigsync.nodes.raw import RawSubscription, qos, type_hash_of
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.record import Guards

TRIAL_LIMIT_S = 10.0
TRIAL_REST_S = 0.02


def load_middleware(name: str) -> None:
    """Make this process use that middleware. Only the first one that is loaded counts.

    Raise a `UsageError` if it cannot be loaded, or if another is loaded already.
    """
    with ros_environment({"RMW_IMPLEMENTATION": name}):
        # rclpy would crash on the null pointer of a library that is not there.
        try:
            ctypes.CDLL(f"lib{name}.so")
        except OSError as error:
            remedy = "Install it, or correct RMW_IMPLEMENTATION."
            raise UsageError(f"The middleware {name} cannot be loaded ({error})", remedy) from None
        loaded = get_rmw_implementation_identifier()
    if loaded != name:
        cause = f"This program has loaded {loaded}, but the rig runs on {name}"
        raise UsageError(cause, f"Start it with RMW_IMPLEMENTATION={name}.")


def guards_in_force(node: Node, environment: Mapping[str, str] = os.environ) -> Guards:
    """Return how losses, second publishers and arrival times are detected on this middleware.

    It finds out by sending the node a trial message, so nothing may spin `node`. `environment`
    holds the ROS variables, which tell whether other machines are shut out. Raise a `DataError` if
    the message never arrives.
    """
    return guards_of(get_rmw_implementation_identifier(), abilities_of(node), environment)


def abilities_of(node: Node) -> set[Ability]:
    """Return what the middleware can tell of messages, such as sequence numbers and arrival times.

    It finds out by sending the node a trial message on a private topic, so nothing may spin `node`.

    Raise a `DataError` if the message never arrives.
    """
    topic = node.resolve_topic_name(f"~/_trial_{os.getpid()}")
    publisher = node.create_publisher(Empty, topic, qos(1))
    subscription = RawSubscription(node, topic, rate_hz=1, counts_losses=True)
    give_up_s, messages = time.monotonic() + TRIAL_LIMIT_S, subscription.drain()
    while not messages:
        if time.monotonic() > give_up_s:
            cause = "The middleware does not deliver a node's messages to that node itself"
            raise DataError(cause, "Check its settings, and that the loopback interface is up.")
        publisher.publish(Empty())
        time.sleep(TRIAL_REST_S)
        taken_ns = time.time_ns()
        messages = subscription.drain()
    has = {
        Ability.SEQUENCE_NUMBERS: messages[0].sequence > 0,
        Ability.PUBLISHER_IDS: bool(messages[0].publisher),
        Ability.ARRIVAL_TIMES: messages[0].receive_ns < taken_ns,
        Ability.LOST_EVENTS: subscription.lost_count() is not None,
        Ability.TYPE_HASHES: any(map(type_hash_of, subscription.publishers)),
        Ability.DISCOVERY_RANGE: has_discovery_range(),
    }
    subscription.pause()
    node.destroy_publisher(publisher)
    return {ability for ability, is_there in has.items() if is_there}
