"""Draw a recording's timing on one page, with one time axis."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rigsync.bags.clock_log import read_clock_log
from rigsync.calibration.motion import Motion, camera_motion
from rigsync.calibration.sessions import Session, cameras_of
from rigsync.episodes.recording import Recording
from rigsync.review.latency_plot import ALARM, INK, JOINTS, OUTSIDE, draw_evidence
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Kind
from rigsync.timing.align import runs

# Tens of milliseconds show only on a short stretch.
CLOSE_UP_S = 1.0
_MOTION_S = 20.0
_COLUMNS = ("Samples", "Interval, ms", "Delivery delay, ms", "Skew from the step, ms")


def plot_timing(recording: Recording, out: Path, sessions: Sequence[Session] = ()) -> None:
    """Save a page of plots on one episode's timing to `out`, whose suffix picks the format.

    It shows each stream's samples, intervals, delivery delays and skews, each camera's motion
    against the joints', and the hosts' clocks. With `sessions`, it adds their evidence for each
    camera's latency.
    """
    cameras = cameras_of(sessions)
    rig, shown = recording.rig, _motions(recording)
    rows = len(rig.streams) + len(shown) + len(cameras) + 1
    figure = Figure(figsize=(16, 1.2 + 1.55 * rows), layout="constrained")
    figure.suptitle(
        f"{recording.bag.path.resolve().name}, rig {rig.rig.id}. Seconds from the first message; "
        "red is a missing sample, and grey lies outside the episode."
    )
    grid = figure.add_gridspec(rows, len(_COLUMNS))
    page = _Panels(recording)
    for row, name in enumerate(rig.streams):
        panels = [figure.add_subplot(grid[row, column]) for column in range(len(_COLUMNS))]
        for panel, title in zip(panels, _COLUMNS, strict=True):
            panel.set_title(title if row == 0 else "")
        page.stream(name, panels)
    for row, (name, motion) in enumerate(shown.items(), len(rig.streams)):
        places = grid[row, :2], grid[row, 2], grid[row, 3]
        page.motion(name, motion, [figure.add_subplot(place) for place in places])
    for row, (session, name) in enumerate(cameras, len(rig.streams) + len(shown)):
        halves = figure.add_subplot(grid[row, :2]), figure.add_subplot(grid[row, 2:])
        draw_evidence(session, name, *halves)
    page.clock(figure.add_subplot(grid[-1, :]))
    figure.savefig(out, dpi=100)


def plot_motion(recording: Recording) -> bytes:
    """Return a PNG that lays each camera's image motion over the joints', to judge latency by.

    It covers the 20 s with the most motion. If no camera can be compared, the image says so.
    """
    shown, page = _motions(recording, _MOTION_S), _Panels(recording)
    figure = Figure(figsize=(12, 1.8 * max(len(shown), 1)), layout="constrained")
    grid = figure.subplots(max(len(shown), 1), 3, squeeze=False)
    for (name, motion), panels in zip(shown.items(), grid, strict=False):
        page.motion(name, motion, list(panels))
    if not shown:
        _say(grid[0, 1], "no joints, or no images to compare")
    figure.savefig(image := io.BytesIO(), dpi=100, format="png")
    return image.getvalue()


def _motions(recording: Recording, most_s: float = math.inf) -> dict[str, Motion]:
    """Return each colour camera's image speed beside the speed that the joints predict for it.

    The result is keyed by camera name, and covers the `most_s` seconds with the most motion. A
    camera with damaged or too few images is absent, and without joints all are.
    """
    shown = {}
    for name in recording.rig.of_kind(Kind.CAMERA):
        with contextlib.suppress(DataError):  # Timing is worth seeing even if an image is damaged.
            if motion := camera_motion(recording, name, most_s=most_s):
                shown[name] = motion
    return shown


class _Panels:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._end_ns = max(int(series.stamps_ns[-1]) for series in recording.series.values())

    def stream(self, name: str, panels: list[Any]) -> None:
        """Draw one stream's values, intervals, delivery delays and skews into four panels.

        Steps that lack a sample are shaded red. A camera's values are its image numbers, and a
        stream without samples gets only a note.
        """
        recording = self._recording
        panels[0].set_ylabel(name, fontweight="bold")
        for panel in panels:
            self._frame(panel)
        if name not in recording.series:
            _say(panels[0], "no samples")
            return
        samples, series = recording.clock.samples[name], recording.series[name]
        steps_ns, match = recording.alignment.steps_ns, recording.alignment.matches[name]
        if series.stream.is_image:
            self._dots(panels[0], series.stamps_ns, np.arange(len(series.stamps_ns)))
        else:
            self._dots(panels[0], series.stamps_ns, series.values, color=None)
        received_ns = recording.clock.from_received(samples.received_ns)
        self._dots(panels[1], samples.stamps_ns[1:], np.diff(samples.stamps_ns) / 1e6)
        self._dots(panels[2], samples.stamps_ns, (received_ns - samples.stamps_ns) / 1e6)
        self._dots(panels[3], steps_ns[match.valid], match.skew_ns[match.valid] / 1e6)
        for panel in panels:
            self._shade(panel, steps_ns, ~match.valid, 1 / recording.rig.fps)

    def motion(self, name: str, motion: Motion, panels: list[Any]) -> None:
        """Draw a camera's image motion over the joints' into three panels.

        The first shows all of it with the latency removed. The others show the second in which the
        speed changes most, as stamped and as corrected.
        """
        latency_s = self._recording.rig.streams[name].latency_ms / 1e3
        raw_s = self._seconds(motion.stamps_ns)
        # Where the speed changes most, and the image agrees that it does.
        is_inside = np.minimum(raw_s - raw_s[0], raw_s[-1] - raw_s) > CLOSE_UP_S / 2
        steepness = np.abs(np.gradient(motion.joints)) - np.abs(motion.image - motion.joints) / 2
        width = min(max(round(CLOSE_UP_S / max(np.median(np.diff(raw_s)), 1e-3)), 1), len(raw_s))
        steepest_s = raw_s[
            np.argmax(np.convolve(steepness, np.ones(width), "same") + 9 * is_inside)
        ]
        titles = "Motion", "Close-up, as stamped", f"Corrected: {self._recording.latencies[name]}"
        for panel, title, shift_s in zip(panels, titles, (latency_s, 0, latency_s), strict=True):
            panel.plot(raw_s - latency_s, motion.joints, color=JOINTS, label="from the joints")
            panel.plot(raw_s - shift_s, motion.image, ".", color=INK, ms=3, label="in the image")
            self._frame(panel)
            panel.set_title(title, fontsize=10)
            panel.set_ylim(0, 1.3)
        for panel in panels[1:]:
            panel.set_xlim(steepest_s - CLOSE_UP_S / 2, steepest_s + CLOSE_UP_S / 2)
        panels[0].set_ylabel(f"{name}, speed", fontweight="bold")
        panels[0].legend(loc="upper right", fontsize=8)

    def clock(self, panel: Any) -> None:
        """Draw each host's clock offset, and shade the times when it was unsound."""
        self._frame(panel)
        panel.set_ylabel("clock, µs", fontweight="bold")
        logs, host_states = read_clock_log(self._recording.bag), []
        for host, log in logs.items():
            self._dots(panel, log.times_ns, log.offsets_ns / 1e3, color=None, markersize=5)
            self._shade(panel, log.times_ns, np.array([not s.is_sound for s in log.states]), 0.5)
            host_states.append(f"{host}: {', '.join(dict.fromkeys(log.states))}")
        panel.set_title("Clock offset and state. " + "; ".join(host_states), fontsize=10)
        if not any(np.isfinite(log.offsets_ns).any() for log in logs.values()):
            _say(panel, "no offset was measured" if logs else "the bag holds no clock state")

    def _seconds(self, times_ns: Any) -> Any:
        """Convert times to seconds since the start of the recording."""
        return (times_ns - self._recording.origin_ns) / 1e9

    def _frame(self, panel: Any) -> None:
        """Set a panel's time axis and grid, and shade what lies outside the episode."""
        start_s, stop_s, end_s = map(self._seconds, (*self._recording.span_ns, self._end_ns))
        for edges in (0, max(start_s, 0)), (stop_s, max(end_s, stop_s)):
            panel.axvspan(*edges, color=OUTSIDE, alpha=0.15, linewidth=0)
        panel.set_xlim(0, max(end_s, stop_s))
        panel.grid(alpha=0.25)

    def _dots(self, panel: Any, times_ns: Any, values: Any, **style: Any) -> None:
        """Plot values as dots over time, without those from over a second before the recording."""
        style = {"color": INK, "markersize": 2, "rasterized": True} | style
        # A command that was held for an hour would flatten everything else.
        inside = times_ns > self._recording.origin_ns - 10**9
        panel.plot(self._seconds(times_ns[inside]), values[inside], ".", **style)

    def _shade(self, panel: Any, times_ns: Any, flags: Any, period_s: float) -> None:
        """Shade the spans of a panel in which the flags are true.

        They are red, and each lasts until `period_s` after its last flagged time.
        """
        for first, end in runs(flags):
            start_s, last_s = self._seconds(times_ns[[first, end - 1]])
            panel.axvspan(start_s, last_s + period_s, color=ALARM, alpha=0.25)


def _say(panel: Any, text: str) -> None:
    """Write a message in the middle of a plot panel, and remove its y ticks."""
    panel.text(0.5, 0.5, text, ha="center", va="center", color=OUTSIDE, transform=panel.transAxes)
    panel.set_yticks([])
