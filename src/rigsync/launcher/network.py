"""Who hears a rig and whom it hears, as ROS variables."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterator, Sequence

from rigsync.launcher.abilities import has_discovery_range, uses_router
from rigsync.launcher.router import require_router
from rigsync.recorder.claims import DOMAINS, claim_domain
from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute
from rigsync.sync.topics import driven_topics

# ROS 2's default, and the one under which a rig that needs no other node is guarded best.
FAST_DDS = "rmw_fastrtps_cpp"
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
MIDDLEWARE_VARIABLES = ("CYCLONEDDS_URI", "ZENOH_CONFIG_OVERRIDE", "ZENOH_SESSION_CONFIG_URI")
# On loopback, Cyclone DDS admits as few as 10 processes, and a rig may have more. The user's own
# settings come after these, and so win.
CYCLONE_SETTINGS = (
    "<CycloneDDS><Domain><Discovery><MaxAutoParticipantIndex>64</MaxAutoParticipantIndex>"
    "</Discovery></Domain></CycloneDDS>"
)


def middleware_of(rig: Rig, isolate: bool = True) -> str:
    """Return the name of the ROS middleware (RMW) that the rig will run on.

    That is Fast DDS for an isolated rig that takes no other node's topics, and otherwise the user's
    own.
    """
    return FAST_DDS if isolate and not others_topics(rig) else users_middleware()


def users_middleware() -> str:
    """Return the middleware of the user's own nodes: RMW_IMPLEMENTATION, or else Fast DDS."""
    return os.environ.get("RMW_IMPLEMENTATION") or FAST_DDS


@contextlib.contextmanager
def environment_of(rig: Rig, namespace: str, isolate: bool) -> Iterator[dict[str, str]]:
    """Give the environment variables for a rig's nodes, without setting them. Empty means unset.

    With `isolate`, a rig that takes no other node's topics gets Fast DDS and a domain of its own,
    and hears only its hosts. On one host, that domain is reserved until the block ends. Any other
    rig joins the user's ROS network, as `users_environment` says.
    """
    hosts = list(map(str, rig.hosts.values()))
    if not isolate or others_topics(rig):
        yield users_environment(isolate, hosts)
        return
    with contextlib.ExitStack() as claims:
        # Hosts must agree on a domain without talking.
        agreed = DOMAINS[zlib.crc32(namespace.encode()) % len(DOMAINS)]
        domain_id = agreed if rig.hosts else claims.enter_context(claim_domain(namespace))
        variables = {name: os.environ.get(name, "") for name in PROFILE_VARIABLES.values()}
        variables |= dict.fromkeys(DISCOVERY_VARIABLES, "")
        variables |= {"ROS_DOMAIN_ID": str(domain_id), "RMW_IMPLEMENTATION": FAST_DDS}
        yield variables | _hearing_only(hosts)


def users_environment(isolate: bool, hosts: Sequence[str] = ()) -> dict[str, str]:
    """Return the environment variables with which to join the user's own nodes. Empty means unset.

    With `isolate`, discovery is limited to this machine, `hosts` and ROS_STATIC_PEERS, unless a
    discovery server is set.

    Raises:
        DataError: They need a Zenoh router, and none answers.
    """
    names = *DISCOVERY_VARIABLES, *PROFILE_VARIABLES.values(), *MIDDLEWARE_VARIABLES
    variables = {name: os.environ.get(name, "") for name in names}
    variables["RMW_IMPLEMENTATION"] = users_middleware()
    if "cyclonedds" in users_middleware():
        settings = filter(None, [CYCLONE_SETTINGS, variables["CYCLONEDDS_URI"]])
        variables["CYCLONEDDS_URI"] = ",".join(settings)
    if uses_router(variables):
        require_router(variables)
    if variables["ROS_DISCOVERY_SERVER"]:
        variables["ROS_SUPER_CLIENT"] = "TRUE"  # Plain clients do not learn who publishes what.
    elif isolate:
        # A lone publisher on another machine may be another seat's, so it must be named.
        variables |= _hearing_only(list(filter(None, [*hosts, variables["ROS_STATIC_PEERS"]])))
    return variables


def _hearing_only(peers: Sequence[str]) -> dict[str, str]:
    """Return the variables that limit discovery to this machine and to `peers`.

    A ROS without a discovery range cannot name peers, so with any `peers` it hears its whole
    network.
    """
    variables = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ";".join(peers)}
    if not has_discovery_range():  # It hears either this machine alone or its whole network.
        variables["ROS_LOCALHOST_ONLY"] = "" if peers else "1"
    return variables


def where_others_are_heard() -> str:
    """Return the end of a sentence on why another machine's publisher may go unheard."""
    if uses_router(os.environ):
        return "its node must reach the same Zenoh router"
    if has_discovery_range():
        return "a publisher on another machine must be named in ROS_STATIC_PEERS"
    return "give its node ROS_LOCALHOST_ONLY=1 too, or start the rig with --no-isolate"


def others_topics(rig: Rig) -> set[str]:
    """Return the absolute names of the topics that the rig takes from nodes that are not its own.

    Streams, extra topics and the console's gamepad all count.
    """
    topics = [stream.topic for stream in rig.streams.values()] + list(rig.recording.extra_topics)
    return set(map(absolute, filter(None, [*topics, rig.console.joy_topic]))) - driven_topics(rig)
