"""Listen to every topic of a running robot, and keep what was heard as an ordinary bag."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# First, because it words the error for a missing ROS 2.
from rigsync.nodes.client import RigClient  # isort: split

from mcap.writer import CompressionType, Writer

from rigsync.launcher.network import users_environment
from rigsync.launcher.running import RigAddress
from rigsync.nodes.definitions import definition_of
from rigsync.nodes.fast_dds import why_unheard
from rigsync.nodes.raw import GRAPH_PERIOD_S, QUICK_DRAIN_PERIOD_S, RawSubscription
from rigsync.spec.errors import DataError
from rigsync.sync.topics import RawMessage

DISCOVERY_S = 5.0  # How long the first message may take to come.
# ROS's own topics, and those of a rig or a replay of ours.
_NOT_THE_ROBOTS = re.compile(r"/(rosout|parameter_events|(replay|rig_\w+_[0-9a-f]{8})/.*)")


def record_all_topics(path: Path, seconds: float, isolate: bool) -> None:
    """Record a running robot's topics into an MCAP file, for `seconds` from the first message on.

    ROS's own topics, and those of rigsync's rigs and replays, are left out. With `isolate`, it
    hears only this machine and ROS_STATIC_PEERS, as a rig of other nodes' topics would.

    Raise a `DataError` if nothing is heard within `DISCOVERY_S`. The file is then left empty of
    messages.
    """
    environment = users_environment(isolate)
    address = RigAddress(
        rig_id="", rig_path=path, data=path.parent, namespace="/", environment=environment
    )
    channels: dict[str, int] = {}
    with contextlib.closing(RigClient(address, name="init")) as client, path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start(profile="ros2")
        for topic, message in _messages(client.node, seconds):
            if topic.topic not in channels:
                definition = definition_of(topic.type_name).encode()
                schema = writer.register_schema(topic.type_name, "ros2msg", definition)
                channels[topic.topic] = writer.register_channel(topic.topic, "cdr", schema)
            channel = channels[topic.topic]
            writer.add_message(channel, message.receive_ns, message.data, message.sent_ns)
        writer.finish()  # type: ignore[no-untyped-call]
    if not channels:
        domain_id = environment["ROS_DOMAIN_ID"] or "0"
        cause = f"Nothing is published in ROS domain {domain_id}{why_unheard()}"
        raise DataError(cause, "Start the robot's nodes, or give a bag.")


def _messages(node: Any, seconds: float) -> Iterator[tuple[RawSubscription, RawMessage]]:
    """Yield (subscription, message) for the robot's topics, for `seconds` from the first message.

    It ends with nothing if none comes within `DISCOVERY_S`. ROS's own topics and rigsync's are left
    out.
    """
    topics: dict[str, RawSubscription] = {}
    end_s, next_look_s, has_heard = time.monotonic() + DISCOVERY_S, 0.0, False
    while (now_s := time.monotonic()) < end_s:
        if now_s >= next_look_s:
            next_look_s = now_s + GRAPH_PERIOD_S
            for name, _ in node.get_topic_names_and_types():
                if name not in topics and not _NOT_THE_ROBOTS.fullmatch(name):
                    topics[name] = RawSubscription(node, name)
        for topic in topics.values():
            for message in topic.drain():
                if not has_heard:
                    has_heard = True
                    end_s = now_s + seconds
                yield topic, message
        time.sleep(QUICK_DRAIN_PERIOD_S)
