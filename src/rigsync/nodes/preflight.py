"""Listen to a running rig, or to drivers that are started for the purpose."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rigsync.devices.device import Device, DeviceError, Probe
from rigsync.devices.registry import make_devices
from rigsync.launcher.abilities import uses_router
from rigsync.launcher.hosts import this_host
from rigsync.launcher.network import middleware_of
from rigsync.launcher.plan import SNAPSHOT_NAME, plan_rig
from rigsync.launcher.preflight import Survey
from rigsync.launcher.router import require_router
from rigsync.launcher.running import RigAddress
from rigsync.launcher.supervisor import Supervisor
from rigsync.nodes.client import RigClient
from rigsync.nodes.fast_dds import why_unheard
from rigsync.nodes.middleware import guards_in_force, load_middleware
from rigsync.nodes.raw import QUICK_DRAIN_PERIOD_S, RawSubscription
from rigsync.nodes.shell import statuses_of
from rigsync.spec.clock import ClockReport
from rigsync.spec.errors import DataError, RigsyncError
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import DIAGNOSTICS_TOPIC, live_topic

PROBE_S = 4.0
DRAIN_PERIOD_S = 0.02
MEASURE_S = 2.5  # Past the time that a device's clock takes to settle.
LIMIT_S = 12.0  # Leaves 3 s of 15 to start Python, stop the drivers and judge.
MIN_LISTEN_S = 6.0  # A host that is slow to get this far overruns, or sound streams would fail.


def survey(rig_file: RigFile, running: RigAddress | None, began_s: float) -> Survey:
    """Listen to a rig's streams, drivers and clocks for some seconds, and return what was learnt.

    If no rig is `running`, first probe this host's devices, and start their drivers for the purpose
    with driving off. The time limit counts from `began_s`, on the monotonic clock. If the rig needs
    a Zenoh router and none answers, the result holds only that error.
    """
    rig, results = rig_file.rig, Survey()
    middleware = {"RMW_IMPLEMENTATION": middleware_of(rig)}
    environment = running.environment if running else {**os.environ, **middleware}
    if uses_router(environment):
        try:
            results.router = require_router(environment)
        except DataError as error:
            results.router = error
            return results
    # Before the probes: Python crashes at exit if RealSense's copy of Fast DDS is loaded first.
    load_middleware(environment["RMW_IMPLEMENTATION"])
    results.probes = {} if running else _probe(rig_file)
    with contextlib.ExitStack() as stack:
        address = running or stack.enter_context(_started(rig_file, results))
        client = stack.enter_context(contextlib.closing(RigClient(address)))
        results.guards = guards_in_force(client.node, address.environment)
        listen(client.node, rig, results, max(began_s + LIMIT_S, time.monotonic() + MIN_LISTEN_S))
    return results


def _probe(rig_file: RigFile) -> dict[str, Probe | RigsyncError]:
    """Probe this host's devices, and return for each of their streams the result or the error.

    All are probed at once, so that none can hold up the answer. One that takes over `PROBE_S` gets
    an error.
    """
    stuck = DeviceError(f"It does not answer within {PROBE_S:g} s", "Check its cable and power.")
    probes: dict[str, Probe | RigsyncError] = {}

    def probe(device: Device[Any]) -> None:
        try:
            probes.update(dict.fromkeys(device.streams, device.probe()))
        except RigsyncError as error:
            probes.update(dict.fromkeys(device.streams, error))

    threads, host, end_s = [], this_host(rig_file.rig), time.monotonic() + PROBE_S
    for name, device in make_devices(rig_file).items():
        if rig_file.rig.host_of(name) == host:
            probes.update(dict.fromkeys(device.streams, stuck))
            threads.append(thread := threading.Thread(target=probe, args=(device,), daemon=True))
            thread.start()
    for thread in threads:
        thread.join(max(end_s - time.monotonic(), 0))
    return dict(probes)


@contextlib.contextmanager
def _started(rig_file: RigFile, results: Survey) -> Iterator[RigAddress]:
    """Run the clock node, and the drivers of the devices that passed their probe, during the block.

    Give the address of that rig, which has every `drive` off and a temporary data folder. If a node
    ended by itself, the nodes' output is printed afterwards.
    """
    content = rig_file.rig.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for stream in content["streams"].values():
        (stream.get("driver") or {}).pop("drive", None)
    working = [name for name, probe in results.probes.items() if isinstance(probe, Probe)]
    drivers = [f"driver_{name}" for name in working]
    with (
        tempfile.TemporaryDirectory(prefix="rigsync-preflight-") as folder,
        plan_rig(Path(rig_file.origin), Path(folder)) as plan,
        (plan.data / "log").open("a+") as log,
    ):
        (plan.data / SNAPSHOT_NAME).write_text(json.dumps(content))
        nodes = [n for n in plan.nodes if n.name in drivers or n.arguments[0] == "clock"]
        with Supervisor(plan, nodes, log) as supervisor:
            yield plan
        if supervisor.exit_codes:
            log.seek(0)
            print(log.read(), end="", file=sys.stderr)


def listen(
    node: Any, rig: Rig, results: Survey, end_s: float, is_wanted: Callable[[], bool] = lambda: True
) -> None:
    """Add to `results` what arrives on a rig's streams, and what its drivers and clocks report.

    Return `MEASURE_S` after everything that can be expected has been heard, or sooner at the
    monotonic time `end_s` or once `is_wanted()` is false.
    """
    namespace = node.get_namespace()
    statuses = RawSubscription(node, f"{namespace}/{DIAGNOSTICS_TOPIC}")
    topics = {
        name: RawSubscription(node, live_topic(rig, name, namespace), stream.rate_hz)
        for name, stream in rig.streams.items()
    }
    for name, stream in rig.streams.items():
        results.streams[name].hint = "" if stream.driver else why_unheard()
    notes_arrival = results.guards is None or results.guards.receive_time == "arrival"
    while time.monotonic() < end_s and is_wanted():
        time.sleep(DRAIN_PERIOD_S if notes_arrival else QUICK_DRAIN_PERIOD_S)
        for status in (status for array in statuses.messages() for status in statuses_of(array)):
            if isinstance(record := status.record(), ClockReport):
                results.clocks[record.host] = record
            elif record:
                results.drivers[status.name] = record
        for name, topic in topics.items():
            heard = results.streams[name]
            heard.until_ns = time.time_ns()
            for raw in topic.drain():
                heard.add(rig.streams[name], topic.decode(raw), raw)
            heard.publishers, heard.problem = len(topic.publishers), topic.problem or heard.problem
        if len(results.clocks) >= max(len(rig.hosts), 1) and not any(
            _is_awaited(rig, name, results) for name in rig.streams
        ):
            end_s = min(end_s, time.monotonic() + MEASURE_S)
    for subscription in statuses, *topics.values():
        subscription.pause()


def _is_awaited(rig: Rig, name: str, results: Survey) -> bool:
    """Tell whether preflight should go on waiting to hear from a stream.

    It waits for a first message or, of a stream that is sent on change, for a publisher. It never
    waits for a policy, or for a device that has failed.
    """
    heard = results.streams[name]
    if results.is_away(name) or any(name == handover.policy for handover in rig.handovers.values()):
        return False
    return not (heard.publishers if rig.streams[name].on_change else heard.arrivals_ns)
