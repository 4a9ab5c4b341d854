"""What every node is given: its rclpy node, the rig, and the signal to stop."""

from __future__ import annotations

import faulthandler
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from rigsync.launcher.ports import PortWatch
from rigsync.launcher.segments import clear_stale_segments, mark_segments
from rigsync.nodes.raw import RawSubscription, publish, qos
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import DIAGNOSTICS_TOPIC, live_topic

OK, WARN, ERROR, STALE = range(4)
# These report several times a second. One that stops has hung, as a publisher can inside Fast DDS
# when its reader is killed. It then prints where, and exits so that it is restarted.
STEADY_NODES = ("driver_", "recorder", "synchronizer")
HUNG_S = 20.0
PORT_PERIOD_S = 0.5


class Shell:
    """Nothing spins `node`. A node's `run(shell)` loops until `stopping` is set, then returns."""

    def __init__(
        self, node: Node, rig_file: RigFile, data: Path, stream: str, stopping: threading.Event
    ) -> None:
        self.node = node
        self.rig_file = rig_file
        self.rig = rig_file.rig
        self.data = data
        self.stream = stream  # empty unless this is a driver
        self.stopping = stopping
        self.log = node.get_logger()
        self._is_steady, self._watched_s = node.get_name().startswith(STEADY_NODES), 0.0
        self.ports = PortWatch()
        self.harm = ""  # why this node needs a restart
        mark_segments()
        clear_stale_segments()
        self._diagnostics = self.publisher(DiagnosticArray, DIAGNOSTICS_TOPIC, rate_hz=100)

    def watch_transport(self, lease_s: float) -> None:
        """Runs until the node stops, on a thread of its own."""
        looked_s = time.monotonic()
        while not self.stopping.wait(PORT_PERIOD_S):
            rested_s, looked_s = time.monotonic() - looked_s, time.monotonic()
            self.ports.look()
            if self.ports.is_deaf:
                self.harm = "Fast DDS has removed this node's port"
            elif self.ports.is_shrunk:
                self.harm = "Fast DDS has shrunk this node's port"
            elif rested_s > lease_s:  # Its peers gave it up, and get to know it again only in part.
                self.harm = f"This node was frozen for {rested_s:.0f} s"
            # A recorder that still hears ends its episode first.
            if self.ports.is_deaf or (self.harm and self.node.get_name() != "recorder"):
                self.restart()

    def restart(self) -> None:
        """End in good order. `up` and launch start a node again whenever it ends."""
        if not self.stopping.is_set():
            self.log.warning(f"{self.harm}, so it ends, to start anew")
            self.stopping.set()

    def topic(self, stream: str) -> str:
        """The full name of a stream's topic on the running rig."""
        return live_topic(self.rig, stream, self.node.get_namespace())

    def publisher(
        self, message_type: Any, topic: str, rate_hz: float | None = None, *, latched: bool = False
    ) -> Any:
        """Reliable and 5 s deep, or keeping its last message if `latched`.

        A relative `topic` lies in the rig's namespace.
        """
        profile = qos(rate_hz, latched=latched)
        if latched:
            profile.depth = 1
        return self.node.create_publisher(message_type, topic, profile)

    def subscribe(self, stream: str) -> RawSubscription:
        return RawSubscription(self.node, self.topic(stream), self.rig.streams[stream].rate_hz)

    def report(
        self, name: str, level: int, message: str, values: Mapping[str, object] | None = None
    ) -> None:
        """Publish one status on `diagnostics`. `level` is OK, WARN, ERROR or STALE."""
        if self._is_steady and time.monotonic() - self._watched_s > 1:
            self._watched_s = time.monotonic()
            faulthandler.dump_traceback_later(HUNG_S, exit=True)  # It works without the GIL.
        status = DiagnosticStatus(
            level=bytes([level]),
            name=name,
            message=message,
            hardware_id=self.rig.rig.id,
            values=[KeyValue(key=key, value=str(value)) for key, value in (values or {}).items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.node.get_clock().now().to_msg()
        publish(self._diagnostics, array)
