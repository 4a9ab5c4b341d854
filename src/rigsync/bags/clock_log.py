"""The history of each host's clock, from the diagnostics in a bag."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.messages.decoder import Decoder
from rigsync.spec.clock import ClockReport, ClockState


@dataclass(frozen=True)
class ClockLog:
    """One host's reports, each with the time at which the recorder got it."""

    times_ns: NDArray[np.int64]
    reports: list[ClockReport]

    @property
    def states(self) -> list[ClockState]:
        return [report.state for report in self.reports]

    @property
    def offsets_ns(self) -> NDArray[np.float64]:
        """Return the system clock minus its master at each report, or NaN if not measured."""
        return np.array([report.offset_ns for report in self.reports], np.float64)


def read_clock_log(bag: Bag) -> dict[str, ClockLog]:
    """Scan a whole bag for the clock reports in its diagnostics, and return them by host name.

    The result is empty for a bag that was recorded without a clock node.
    """
    times_ns: dict[str, list[int]] = defaultdict(list)
    reports: dict[str, list[ClockReport]] = defaultdict(list)
    decoder = functools.cache(Decoder)
    for container in bag.containers:
        for channel, received_ns, _, data, _ in container.messages():
            if not channel.type.endswith("/DiagnosticArray") or b"grandmaster" not in data:
                continue
            for status in decoder(channel).one(data).status:
                values = {pair.key: pair.value for pair in status.values}
                if report := ClockReport.of_status(status.name, status.message, values):
                    times_ns[report.host].append(received_ns)
                    reports[report.host].append(report)
    return {host: ClockLog(np.array(times_ns[host], np.int64), reports[host]) for host in reports}
