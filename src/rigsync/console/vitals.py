"""The rig's health, from its diagnostics alone: watching costs no second copy of any stream."""

from __future__ import annotations

import math
import shutil
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rigsync.console.view import Light, StreamView, Tone
from rigsync.devices.arm import driven_arms
from rigsync.episodes.latencies import latencies, remedy_for
from rigsync.spec.clock import ClockReport
from rigsync.spec.diagnostics import ERROR, Control, Diagnostic, DriverStatus
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import LatencyFrom
from rigsync.timing.stalls import silence_limit_s

# With the recorder's report every 0.2 s, and a driver's every 0.25 s, these keep within 1 s.
SILENT_S = 0.35
NODE_SILENT_S = 0.7
RECORDER_GONE_S = 3.0  # Until then it may be a stall, and a command is still worth sending.
CLOCK_SILENT_S = 5.0
FIGURES_PERIOD_S = 1.0
RATE_WINDOW = 5  # in such periods
SLOW_SHARE = 0.9
# In a row and of 2.5 s each, before a rig counts as fit: a fault may come and go.
CLEAN_SURVEYS = 4
LOW_DISK_BYTES = 10 * 10**9


class AlarmCause(NamedTuple):
    """One that `is_minor` raises no alarm if the episode began with it."""

    text: str
    is_minor: bool = False
    latches: bool = True


@dataclass
class _StreamVitals:
    heard: int = 0
    silent_s: float = math.inf
    counts: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=RATE_WINDOW))
    driver: DriverStatus | None = None
    driver_well_s: float = -math.inf
    skews_ms: list[float | None] = field(default_factory=list)  # None for a step that it missed
    shown_skews_ms: list[float | None] = field(default_factory=list)

    @property
    def is_armed(self) -> bool:
        return bool(self.driver and self.driver.armed)

    @property
    def rate_hz(self) -> float | None:
        """Return the stream's recent message rate, or None until it is known."""
        if len(self.counts) < 2:
            return None
        (first_s, first), (last_s, last) = self.counts[0], self.counts[-1]
        return (last - first) / (last_s - first_s) if last_s > first_s else None


class Vitals:
    """Times are monotonic seconds."""

    def __init__(self, rig: Rig, data: Path) -> None:
        self.followers = driven_arms(rig)
        self.latencies = latencies(rig, [])  # until the rig has measured its own
        self.problems: tuple[str, ...] = ()  # for which the recorder would refuse a start
        self._surveys: deque[list[str]] = deque(maxlen=CLEAN_SURVEYS)
        self._recorder_heard_s = -math.inf
        self._rig, self._data = rig, data
        self._streams = {name: _StreamVitals() for name in rig.streams}
        self._aligned = rig.executed.streams
        self._policies = [stream.policy for stream in rig.handovers.values()]
        self._clocks: dict[str, tuple[float, ClockReport]] = {}
        self._figured_s = -math.inf
        self._disk = Light(text="Disk unknown", tone="muted")

    def hear(self, status: Diagnostic, at_s: float) -> None:
        """Take in one diagnostic status of a clock, a driver, the synchronizer or the recorder."""
        record = status.record()
        if isinstance(record, ClockReport):
            self._clocks[record.host] = at_s, record
        elif record and (stream := self._streams.get(status.name)):
            stream.driver = record
            stream.driver_well_s = -math.inf if status.level == ERROR else at_s
        elif status.name == "synchronizer":
            for name, stream in self._streams.items():
                if skew_ms := status.values.get(f"{name}.skew_ms"):
                    stream.skews_ms.append(abs(float(skew_ms)))
                elif name in self._aligned and f"{name}.offline_only" not in status.values:
                    stream.skews_ms.append(None)
                del stream.skews_ms[: -self._rig.fps]
        elif status.name == "recorder":
            self._hear_recorder(status, at_s)

    def hear_survey(self, failures: list[str]) -> None:
        """Keep the failures of one run of the preflight checks, which are none for a clean run.

        Only the last `CLEAN_SURVEYS` runs are remembered.
        """
        self._surveys.append(failures)

    @property
    def is_proven(self) -> bool:
        """Tell whether the last `CLEAN_SURVEYS` runs of the preflight checks all found no fault."""
        return len(self._surveys) == CLEAN_SURVEYS and not any(self._surveys)

    @property
    def unfit(self) -> list[str]:
        """List why a good demonstration would not be usable, though the recorder would take it.

        The reasons are the failures of the latest recent preflight run that had any, and each given
        latency that measurement contradicts.
        """
        failures = next(filter(None, reversed(self._surveys)), [])
        return failures + [
            f"'{name}' is {latency}: correct or remove its 'latency_ms'."
            for name, latency in self.latencies.items()
            if self._is_off(name)
        ]

    def has_recorder(self, now_s: float) -> bool:
        """Tell whether the recorder has been heard lately."""
        return now_s - self._recorder_heard_s <= RECORDER_GONE_S

    def faults(self, now_s: float) -> dict[str, AlarmCause]:
        """Return the present causes for alarm, each by a key that stays the same while it lasts.

        They are a stopped stream, a handover that nobody controls, a follower that is disarmed
        other than by the operator, and an unsound clock. If the recorder is silent, that is the
        only one.
        """
        if now_s - self._recorder_heard_s > NODE_SILENT_S:
            # After a mere stall nothing is lost, and otherwise the recorder will say what is.
            return {"recorder": AlarmCause("The recorder does not answer", latches=False)}
        faults = {}
        for name, stream in self._rig.streams.items():
            driver = self._streams[name].driver
            if driver and driver.control is Control.NOBODY:
                faults[f"control {name}"] = AlarmCause(f"'{name}': {driver.warnings}")
            if self._is_silent(name, now_s) and name not in self._policies:
                faults[f"stream {name}"] = AlarmCause(f"'{name}' has stopped", not stream.required)
        for name in self.followers:
            driver = self._streams[name].driver
            if driver and driver.disarm_reason and not driver.disarmed_by_operator:
                text = f"'{name}' was disarmed: {driver.disarm_reason}"
                faults[f"arm {name}"] = AlarmCause(text, True)
        for host, (_, report) in self._clocks.items():
            if not report.state.is_sound:
                faults[f"clock {host}"] = AlarmCause(f"Clock of {host}: {report.message}", True)
        return faults

    def is_armed(self) -> bool:
        """Tell whether every driven follower is armed, which is also true if there are none."""
        return all(self._streams[n].is_armed for n in self.followers)

    def streams(self, now_s: float) -> Iterator[StreamView]:
        """Yield each stream's health for the console, and each camera's latency."""
        for name, stream in self._rig.streams.items():
            timing = self._timing(name) if stream.is_image else None
            yield self._health(name, now_s).model_copy(update={"timing": timing})

    def timing_warnings(self) -> Iterator[str]:
        """Yield what to do about each camera whose timing is unverified."""
        unverified: dict[str, list[str]] = {}
        for name, latency in self.latencies.items():
            if latency.origin is LatencyFrom.UNVERIFIED:
                unverified.setdefault(remedy_for(latency.found.reason), []).append(name)
        yield from (
            f"Timing of {', '.join(n)} is unverified. {fix}" for fix, n in unverified.items()
        )

    def _timing(self, name: str) -> Light:
        """Return the light that shows a camera's latency, and how it is known."""
        latency = self.latencies[name]
        if latency.origin is LatencyFrom.UNVERIFIED:
            return Light(text="unverified", tone="warn")
        text = f"{latency.latency_ms:.0f} ms {latency.origin}"
        return Light(text=text, tone=_tone(not self._is_off(name), "bad"))

    def _is_off(self, name: str) -> bool:
        """Tell whether a camera's given latency disagrees with the measured one.

        It is false if the rig file gives no latency, none was measured, or the latency check is
        off.
        """
        latency, allowed_ms = self.latencies[name], self._rig.checks.max_latency_error_ms
        is_checked = "latency" not in self._rig.checks.off
        return is_checked and latency.origin is LatencyFrom.GIVEN and latency.is_off(allowed_ms)

    def _health(self, name: str, now_s: float) -> StreamView:
        """Describe one stream for the console: ok, slow, late or silent, with its rate and skew.

        Late means that a recent live step missed it. A silent policy is shown as off, and every
        stream as unknown while the recorder is not heard.
        """
        stream, heard = self._rig.streams[name], self._streams[name]
        if not self.has_recorder(now_s):
            return StreamView(name=name, text="unknown", tone="muted")
        if self._is_silent(name, now_s):
            if name in self._policies:
                return StreamView(name=name, text="off", tone="muted")
            return StreamView(name=name, text="silent", tone="bad" if stream.required else "warn")
        rate_hz, text = heard.rate_hz, "ok"
        skews_ms = [skew_ms for skew_ms in heard.shown_skews_ms if skew_ms is not None]
        if rate_hz is not None and _is_slow(rate_hz, stream.rate_hz):
            text = "slow"
        elif len(skews_ms) < len(heard.shown_skews_ms):
            text = "late"
        skew = "held" if stream.on_change else f"{max(skews_ms, default=0):.1f} ms"
        return StreamView(
            name=name,
            text=text,
            tone=_tone(text == "ok", "warn"),
            rate="" if rate_hz is None else f"{rate_hz:.{int(rate_hz < 100)}f} Hz",
            skew=skew if skews_ms else "",
        )

    def lights(self, now_s: float) -> Iterator[Light]:
        """Yield the status lights for arms, control, clocks, the disk and the rig's fitness."""
        for name in self.followers:
            armed = self._streams[name].is_armed
            yield Light(text=f"{name} {'' if armed else 'not '}armed", tone=_tone(armed, "warn"))
        drivers = filter(None, (self._streams[name].driver for name in self._rig.handovers))
        yield from dict.fromkeys(map(_control_light, drivers))
        for host, (at_s, report) in self._clocks.items():
            label = f"Clock of {host}" if self._rig.hosts else "Clock"
            offset = "" if report.offset_ns is None else f", {report.offset_ns / 1e3:+.0f} µs"
            if now_s - at_s > CLOCK_SILENT_S:
                yield Light(text=f"{label}: not heard", tone="warn")
            else:
                text = f"{label}: {report.state.replace('_', ' ')}{offset}"
                yield Light(text=text, tone=_tone(report.state.is_sound, "bad"))
        yield self._disk
        yield self._fitness(now_s)

    def _fitness(self, now_s: float) -> Light:
        """Return the light that says whether the rig is fit to record."""
        if not self.has_recorder(now_s):
            return Light(text="Fitness unknown", tone="muted")
        expected = [name for name in self._rig.streams if name not in self._policies]
        silent = [name for name in expected if self._is_silent(name, now_s)]
        if self.unfit or self.problems or any(self._rig.streams[n].required for n in silent):
            return Light(text="Not fit", tone="bad")
        if not self.is_proven:
            return Light(text="Checking fitness", tone="muted")
        if silent:
            return Light(text=f"Fit without {', '.join(silent)}", tone="warn")
        return Light(text="Fit", tone="good")

    def _is_silent(self, name: str, now_s: float) -> bool:
        """Tell whether a stream has stopped, by the recorder's last report.

        One that is sent on change may only be pausing. It counts as stopped if its driver has
        reported an error or stopped reporting, and never if no driver was heard.
        """
        stream, heard = self._rig.streams[name], self._streams[name]
        if not stream.on_change:
            return heard.silent_s > silence_limit_s(stream.rate_hz, SILENT_S)
        # Its silence may be a pause, so only its driver can tell.
        return stream.driver is not None and now_s - heard.driver_well_s > NODE_SILENT_S

    def _hear_recorder(self, status: Diagnostic, at_s: float) -> None:
        """Note that the recorder is alive, and take each stream's count and silence from it.

        Once in each `FIGURES_PERIOD_S`, also renew the rates, skews and free disk space that are
        shown.
        """
        self._recorder_heard_s = at_s
        for name, stream in self._streams.items():
            before, stream.heard = stream.heard, int(status.values.get(f"{name}.heard", 0))
            silent_s = float(status.values.get(f"{name}.silent_s", "inf"))
            # A recorder that just stalled finds every stream silent, but has heard more of each.
            stream.silent_s = 0.0 if stream.heard > before else silent_s
        if at_s - self._figured_s < FIGURES_PERIOD_S:
            return
        self._figured_s = at_s
        for name, stream in self._streams.items():
            has_restarted = stream.counts and stream.heard < stream.counts[-1][1]
            if has_restarted or self._is_silent(name, at_s):
                stream.counts.clear()
            stream.counts.append((at_s - status.age_s, stream.heard))
            stream.shown_skews_ms, stream.skews_ms = stream.skews_ms, []
        self._disk = _disk_light(self._data)


def _is_slow(rate_hz: float, declared_hz: float | None) -> bool:
    """Tell whether a measured rate is clearly below the declared one."""
    # A count over one period is off by up to one message.
    return rate_hz + 1 / FIGURES_PERIOD_S < SLOW_SHARE * (declared_hz or 0)


def _control_light(handover: DriverStatus) -> Light:
    """Return the light that says who controls the arm: a person, a policy or nobody."""
    if handover.control is Control.POLICY:
        return Light(text=f"Control: {handover.checkpoint}", tone="accent")
    return Light(
        text=f"Control: {handover.control}", tone=_tone(handover.control is Control.PERSON, "bad")
    )


def _disk_light(data: Path) -> Light:
    """Return the light that shows the data folder's free space."""
    try:
        free = shutil.disk_usage(data).free
    except OSError as error:
        return Light(text=f"Disk: {error.strerror}", tone="bad")
    return Light(text=f"Disk: {free / 1e9:.1f} GB left", tone=_tone(free > LOW_DISK_BYTES, "warn"))


def _tone(is_well: bool, otherwise: Tone) -> Tone:
    """Return the tone `good` if all is well, and else the one given."""
    return "good" if is_well else otherwise
