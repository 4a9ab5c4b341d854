"""Who hears a rig and whom it hears, as ROS variables. Set-ups that it cannot guard are refused."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterator

from rigsync.recorder.claims import DOMAINS, claim_domain
from rigsync.spec.errors import UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute
from rigsync.sync.topics import driven_topics

# Only Fast DDS numbers its messages and notes their arrival, which the recorder's guards need.
MIDDLEWARE = "rmw_fastrtps_cpp"
DISCOVERY_VARIABLES = (
    "ROS_DOMAIN_ID",
    "ROS_AUTOMATIC_DISCOVERY_RANGE",
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
)
# By library: Fast DDS 3 renamed both, and warns of the old variable.
PROFILE_VARIABLES = {
    "/libfastdds": "FASTDDS_DEFAULT_PROFILES_FILE",
    "/libfastrtps": "FASTRTPS_DEFAULT_PROFILES_FILE",
}
OLD_DISTRIBUTIONS = ("foxy", "galactic", "humble")


def require_usable_ros(middleware: str) -> None:
    if (distribution := os.environ.get("ROS_DISTRO", "")) in OLD_DISTRIBUTIONS:
        cause = f"ROS 2 {distribution.title()} can neither count lost messages nor keep rigs apart"
        raise UsageError(cause, "Use Jazzy or later, or record with `ros2 bag` and convert that.")
    if not middleware.startswith("rmw_fastrtps"):
        cause = f"{middleware} does not number its messages, so losses would go unseen"
        remedy = (
            f"Start the rig and the nodes that it records with RMW_IMPLEMENTATION={MIDDLEWARE}."
        )
        raise UsageError(cause, remedy)


@contextlib.contextmanager
def environment_of(rig: Rig, namespace: str, isolate: bool) -> Iterator[dict[str, str]]:
    """Empty means unset. A domain of the rig's own is held until the block ends."""
    is_apart = isolate and not others_topics(rig)
    require_usable_ros(
        MIDDLEWARE if is_apart else os.environ.get("RMW_IMPLEMENTATION") or MIDDLEWARE
    )
    names = *DISCOVERY_VARIABLES, *PROFILE_VARIABLES.values()
    variables = {name: os.environ.get(name, "") for name in names}
    variables["RMW_IMPLEMENTATION"] = MIDDLEWARE
    with contextlib.ExitStack() as claims:
        if is_apart:
            # Hosts must agree on a domain without talking.
            agreed = DOMAINS[zlib.crc32(namespace.encode()) % len(DOMAINS)]
            domain_id = agreed if rig.hosts else claims.enter_context(claim_domain(namespace))
            variables |= dict.fromkeys(DISCOVERY_VARIABLES, "") | {"ROS_DOMAIN_ID": str(domain_id)}
        if variables["ROS_DISCOVERY_SERVER"]:
            variables["ROS_SUPER_CLIENT"] = "TRUE"  # Others are not told who publishes what.
        elif isolate:
            # A lone publisher on another machine may be another seat's, so it must be named.
            peers = filter(None, [*map(str, rig.hosts.values()), variables["ROS_STATIC_PEERS"]])
            variables["ROS_STATIC_PEERS"] = ";".join(peers)
            variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        yield variables


def others_topics(rig: Rig) -> set[str]:
    """What the rig takes from nodes that are not its own."""
    topics = [stream.topic for stream in rig.streams.values()] + list(rig.recording.extra_topics)
    return set(map(absolute, filter(None, [*topics, rig.console.joy_topic]))) - driven_topics(rig)
