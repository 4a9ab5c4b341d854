"""What every node is given: its rclpy node, the rig, and the signal to stop."""

from __future__ import annotations

import faulthandler
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from rigsync.nodes.fast_dds import READER_LIFE_S
from rigsync.nodes.raw import LAST_ONLY, publish, qos
from rigsync.spec.diagnostics import Diagnostic
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import DIAGNOSTICS_TOPIC, live_topic

if TYPE_CHECKING:
    from rigsync.episodes.recording import Recording


READERS = ("recorder", "synchronizer", "console")  # of the streams
# Within the 17 s after which Fast DDS may give a peer up, and then learn of it again only in part.
HUNG_S = 15.0


@dataclass
class Shell:
    """Nothing spins `node`. A node's `run(shell)` loops until `stopping` is set, then returns."""

    node: Node
    rig_file: RigFile
    data: Path
    stream: str  # empty unless this is a driver
    stopping: threading.Event
    recording: Recording | None = None  # the one that is being played

    def __post_init__(self) -> None:
        """Set the node's rig and logger, and make its publisher of diagnostics."""
        self.rig = self.recording.rig if self.recording else self.rig_file.rig
        self.log = self.node.get_logger()
        self._born_s, self._beaten_s = time.monotonic(), 0.0
        self._diagnostics = self.publisher(DiagnosticArray, DIAGNOSTICS_TOPIC, rate_hz=100)

    def beat(self, may_end: bool = True) -> None:
        """Show that the node is alive, by restarting a watchdog that would end the process.

        Once this has been called, a node that hangs or is frozen for `HUNG_S` without calling it
        again prints where, and exits.

        With `may_end`, a node that reads the streams is also told to stop once it is
        `READER_LIFE_S` old. `up` and launch restart a node that ends.
        """
        if (now_s := time.monotonic()) - self._beaten_s > 1:  # Each call starts a thread.
            self._beaten_s = now_s
            faulthandler.dump_traceback_later(HUNG_S, exit=True)  # It works without the GIL.
        if may_end and now_s - self._born_s > READER_LIFE_S and self.node.get_name() in READERS:
            self.stopping.set()

    def topic(self, stream: str) -> str:
        """Return the full name of a stream's topic on the running rig."""
        return live_topic(self.rig, stream, self.node.get_namespace())

    def publisher(
        self, message_type: Any, topic: str, rate_hz: float | None = None, *, latched: bool = False
    ) -> Any:
        """Make a reliable publisher that queues `QUEUE_S` seconds of messages at `rate_hz`.

        A `latched` one keeps only its last message instead, and gives it to late subscribers. A
        relative `topic` lies in the rig's namespace.
        """
        profile = LAST_ONLY if latched else qos(rate_hz)
        return self.node.create_publisher(message_type, topic, profile)

    def report(
        self, name: str, level: int, message: str, values: Mapping[str, object] | None = None
    ) -> None:
        """Publish one status on `diagnostics`. `level` is OK, WARN or ERROR."""
        status = DiagnosticStatus(
            level=bytes([level]),
            name=name,
            message=message,
            hardware_id=self.rig.rig.id,
            values=[KeyValue(key=key, value=_text(value)) for key, value in (values or {}).items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.node.get_clock().now().to_msg()
        publish(self._diagnostics, array)


def statuses_of(array: Any) -> Iterator[Diagnostic]:
    """Yield each status of a DiagnosticArray message, with its values as a dict and its age."""
    age_s = (time.time_ns() - array.header.stamp.sec * 10**9 - array.header.stamp.nanosec) / 1e9
    for status in array.status:
        values = {pair.key: pair.value for pair in status.values}
        yield Diagnostic(status.name, status.level[0], status.message, values, age_s)


def _text(value: object) -> str:
    """Return a value as text, with booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)
