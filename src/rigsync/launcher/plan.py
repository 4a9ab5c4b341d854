"""Which nodes make up a rig, and how it is kept apart from others. `up` and launch both use it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import socket
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rigsync.devices.registry import make_devices
from rigsync.launcher.hosts import claim_part, fingerprint, this_host
from rigsync.launcher.network import environment_of, others_topics
from rigsync.launcher.port_keeper import keeping_ports
from rigsync.launcher.running import RigAddress, announce, running_rigs
from rigsync.recorder.claims import claim_folder
from rigsync.recorder.logbook import Logbook
from rigsync.spec.camera import load_calibrations
from rigsync.spec.errors import UsageError
from rigsync.spec.program import load_program
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import absolute
from rigsync.spec.yaml_file import Location

SNAPSHOT_NAME = ".rig.yaml"
STARTED_PREFIX = ".started-"  # With a stream's name: its driver has run since the rig started.


@dataclass(frozen=True)
class NodePlan:
    """One process. `arguments` go to `python -m rigsync.nodes`, and start with its kind."""

    name: str
    arguments: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LaunchPlan(RigAddress):
    nodes: tuple[NodePlan, ...]


@contextlib.contextmanager
def plan_rig(rig_path: Path, data: Path, *, isolate: bool = True) -> Iterator[LaunchPlan]:
    """Check the rig file, and give the plan of this host's nodes, without starting them.

    Until the block ends, the data folder and any ROS domain of the rig's own are locked, a snapshot
    of the rig file lies in the folder, the rig is listed as running, and a thread frees the Fast
    DDS locks that killed processes leave. Without `isolate`, the rig uses the caller's ROS network
    settings.

    Raise a `UsageError` if the rig file is unsound, the folder is in use, or a running rig records
    the same topics of other nodes.
    """
    rig_file = RigFile.load(rig_path)
    devices = make_devices(rig_file)  # checks the drivers' options, and touches no hardware
    load_calibrations(rig_file)
    _check_topics(rig_file)
    rig, rig_path, data = rig_file.rig, rig_path.resolve(), data.resolve()
    host, namespace = this_host(rig), namespace_of(rig, data)
    if len(rig.hosts) > 1 and rig.clock.require_lock is False:
        cause = "stamps from hosts whose clocks are not locked cannot be aligned"
        raise rig_file.error(("clock", "require_lock"), cause, "Remove it.")
    if host == rig.main_host:
        load_program(rig_file)
    with contextlib.ExitStack() as claims:
        if host:
            claims.enter_context(claim_part(namespace))
        claims.enter_context(claim_folder(data, "rig"))
        Logbook.load(data)
        for marker in data.glob(f"{STARTED_PREFIX}*"):
            marker.unlink()
        # A node that restarts must not pick up edits that the others have not seen.
        snapshot = data / SNAPSHOT_NAME
        snapshot.touch()
        snapshot.chmod(0o600)  # It may hold a camera's password.
        claims.callback(snapshot.unlink, missing_ok=True)
        snapshot.write_bytes(rig_file.text.encode())
        environment = claims.enter_context(environment_of(rig, namespace, isolate))
        _refuse_a_second_taker(rig, environment)
        common = ("--rig", str(rig_path), "--data", str(data), "--snapshot", str(snapshot))
        drivers = [
            NodePlan(name=f"driver_{name}", arguments=("driver", "--stream", name, *common))
            for name in devices
            if rig.host_of(name) == host
        ]
        others = [
            NodePlan(name=node_name(kind, rig), arguments=(kind, *common))
            for kind in ("clock", "recorder", "synchronizer", "converter", "console")
            if kind == "clock" or host == rig.main_host
        ]
        plan = LaunchPlan(
            rig_id=rig.rig.id,
            rig_path=rig_path,
            data=data,
            namespace=namespace,
            environment=environment,
            has_recorder=host == rig.main_host,
            nodes=(*drivers, *others),
        )
        claims.enter_context(keeping_ports())
        claims.enter_context(announce(plan))
        yield plan


def rig_file_of(running: RigAddress) -> RigFile:
    """Load the rig file as it was when that rig started."""
    return RigFile.load(running.data / SNAPSHOT_NAME)


def node_name(kind: str, rig: Rig) -> str:
    """Return the ROS name of a node: its kind, or `clock_<host>` for a clock in a rig with hosts.

    Each host has a clock node, and ROS wants their names to differ.
    """
    return f"clock_{this_host(rig)}" if kind == "clock" and rig.hosts else kind


def namespace_of(rig: Rig, data: Path) -> str:
    """Return a namespace that is the same at each start, and differs between copies of a rig.

    No two copies share a data folder. Cloned disks share a host name and a machine id, so the
    network card counts too. The parts of a rig that spans hosts must agree, so there the hosts'
    addresses are used.
    """
    machine_id = Path("/etc/machine-id")
    host = (socket.gethostname(), machine_id.is_file() and machine_id.read_text(), uuid.getnode())
    seat = json.dumps(fingerprint(rig), sort_keys=True) if rig.hosts else repr((host, str(data)))
    digest = hashlib.sha256(seat.encode()).hexdigest()
    return "/" + "_".join(["rig", *re.findall(r"[A-Za-z0-9]+", rig.rig.id), digest[:8]])


def _refuse_a_second_taker(rig: Rig, environment: dict[str, str]) -> None:
    """Raise a `UsageError` if a running rig in this ROS domain records the same outside topic.

    With one of two arms switched off, both rigs would record the other. A topic that either lists
    under `shared_topics` is allowed.
    """

    def taken(rig: Rig) -> set[str]:
        streams = {absolute(stream.topic) for stream in rig.streams.values()}
        return streams & others_topics(rig) - set(map(absolute, rig.recording.shared_topics))

    for running in running_rigs():
        domains = {
            variables.get("ROS_DOMAIN_ID") or "0"
            for variables in (environment, running.environment)
        }
        if len(domains) == 1 and taken(rig):
            for topic in sorted(taken(rig) & taken(rig_file_of(running).rig)):
                cause = (
                    f"The rig {running.rig_id}, which records into {running.data}, takes {topic}"
                )
                remedy = "Give each its own ROS_DOMAIN_ID, or list it under 'shared_topics'."
                raise UsageError(f"{cause} too", remedy)


def _check_topics(rig_file: RigFile) -> None:
    """Refuse any topic in the rig file that is no valid ROS topic name."""
    # A bag from elsewhere may name its topics freely, so the rig file itself allows more.
    rig = rig_file.rig
    topics: list[tuple[Location, str]]
    topics = [(("streams", name, "topic"), stream.topic) for name, stream in rig.streams.items()]
    topics += [(("recording", "extra_topics"), topic) for topic in rig.recording.extra_topics]
    if rig.console.joy_topic:
        topics.append((("console", "joy_topic"), rig.console.joy_topic))
    for at, topic in topics:
        if not re.fullmatch(r"(/[A-Za-z_][A-Za-z0-9_]*)+", absolute(topic)) or len(topic) > 160:
            remedy = "Use up to 160 letters, digits, '_' and '/', with no digit right after a '/'."
            raise rig_file.error(at, f"'{topic}' is no ROS topic name", remedy)
