"""What a ROS 2 installation can tell a rig, and the guards that follow from that.

The recorder tries its middleware at the start, and each episode's record has the result under
`guards`.

Guards:
    loss_from: `sequence_numbers` on Fast DDS and Zenoh. On Cyclone DDS and Humble it is
        `events_and_stamps` or `stamps`, so that losses are counted from the middleware's
        message-lost event and from gaps in the stamps.
    second_publisher_from: `messages` on Fast DDS and Zenoh, and `graph` on Jazzy's Cyclone DDS and
        on Humble. By the graph, even a publisher that sends nothing refuses a start. One that
        crashed is listed for 10 to 20 s more, and is excused if the stream has a rate and fell
        silent before its successor came.
    receive_time: `arrival`; or `take` on Cyclone DDS and early Zenoh, where it is when the recorder
        fetched the message. The recorder then looks every 4 ms, in place of every 40.
    type_hashes: False on Humble.
    named_hosts_only: By default true, except with Zenoh.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Collection, Mapping

from rigsync.spec.model import require_known
from rigsync.spec.record import Guards
from rigsync.spec.vocabulary import Word

# Names abilities to do without, with commas between them, so that each fallback can be tested.
WITHOUT_VARIABLE = "RIGSYNC_WITHOUT"


class Ability(Word):
    SEQUENCE_NUMBERS = "sequence_numbers"
    PUBLISHER_IDS = "publisher_ids"
    ARRIVAL_TIMES = "arrival_times"  # noted on arrival, and not when a message is taken
    LOST_EVENTS = "lost_events"
    TYPE_HASHES = "type_hashes"
    DISCOVERY_RANGE = "discovery_range"


def switched_off() -> set[Ability]:
    """Return the middleware abilities that RIGSYNC_WITHOUT names, so that fallbacks can be tested.

    Raise a `UsageError` for an unknown name.
    """
    names = os.environ.get(WITHOUT_VARIABLE, "").replace(",", " ").split()
    require_known(names, list(map(str, Ability)), f"{WITHOUT_VARIABLE} names no ability")
    return set(map(Ability, names))


def has_discovery_range() -> bool:
    """Tell whether rcl reads ROS_AUTOMATIC_DISCOVERY_RANGE and ROS_STATIC_PEERS.

    The library itself is asked, because a rig is planned before any node exists.

    Return True if it cannot be loaded, as with ROS from wheels, and False if RIGSYNC_WITHOUT
    switches this ability off.
    """
    if Ability.DISCOVERY_RANGE in switched_off():
        return False
    try:
        return hasattr(ctypes.CDLL("librcl.so"), "rcl_get_automatic_discovery_range")
    except OSError:  # ROS from wheels is not on the library path until it is imported.
        return True


def uses_router(environment: Mapping[str, str]) -> bool:
    """Tell whether nodes meet at a Zenoh router, which then decides whom they hear."""
    return "zenoh" in environment.get("RMW_IMPLEMENTATION", "")


def guards_of(
    middleware: str, abilities: Collection[Ability], environment: Mapping[str, str]
) -> Guards:
    """Return the safeguards that a recorder has with these middleware abilities and ROS variables.

    They say how it detects lost messages and a second publisher, whether receive times are those of
    arrival, whether it has type hashes, and whether only named hosts are heard.
    """
    is_numbered = Ability.SEQUENCE_NUMBERS in abilities
    names_publishers = is_numbered or Ability.PUBLISHER_IDS in abilities
    without_numbers = "events_and_stamps" if Ability.LOST_EVENTS in abilities else "stamps"
    is_local = environment.get("ROS_LOCALHOST_ONLY") == "1" or (
        Ability.DISCOVERY_RANGE in abilities
        and environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )
    is_served = uses_router(environment) or environment.get("ROS_DISCOVERY_SERVER")
    return Guards.model_validate(
        {
            "middleware": middleware,
            "loss_from": "sequence_numbers" if is_numbered else without_numbers,
            "second_publisher_from": "messages" if names_publishers else "graph",
            "receive_time": "arrival" if Ability.ARRIVAL_TIMES in abilities else "take",
            "type_hashes": Ability.TYPE_HASHES in abilities,
            "named_hosts_only": is_local and not is_served,
        }
    )
