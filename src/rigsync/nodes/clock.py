"""The clock node: publishes the state of this host's clock on `diagnostics`."""

from __future__ import annotations

from rigsync.launcher.clock_monitor import ClockMonitor
from rigsync.launcher.hosts import this_host
from rigsync.nodes.shell import Shell
from rigsync.spec.clock import STATUS_NAME
from rigsync.spec.diagnostics import ERROR, OK, WARN
from rigsync.timing.clock_health import ClockHistory

REPORT_PERIOD_S = 0.25  # Within the default post-roll, so that a last fault reaches the record.


def run(shell: Shell) -> None:
    """Run the clock node: report this host's clock state on `/diagnostics` until the rig stops."""
    monitor, history = ClockMonitor(shell.rig.clock, this_host(shell.rig)), ClockHistory()
    while not shell.stopping.is_set():
        shell.beat()
        report = monitor.report()
        if history.last is None:
            shell.log.info(f"Clock: {report.message}")
        events = history.follow(report, monitor.host_clock.now()[0])
        for event in events:
            shell.log.warning(f"Clock: {event.message}")
        news = [event.message for event in events if event.kind != report.state]
        level = ERROR if not report.state.is_sound else WARN if news else OK
        shell.report(STATUS_NAME, level, "; ".join([report.message, *news]), report.values())
        shell.stopping.wait(REPORT_PERIOD_S)
