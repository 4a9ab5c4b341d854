"""Draw why a camera's latency is to be believed, or not: one row for each camera and session."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rigsync.calibration.sessions import Session, cameras_of
from rigsync.episodes.latencies import moving_streams, unless_early
from rigsync.spec.errors import DataError
from rigsync.timing.estimate import Estimate
from rigsync.timing.latency_evidence import GRID_MS, Evidence
from rigsync.timing.latency_pool import Run, mean_costs

INK, ALARM, JOINTS, OUTSIDE = "#1f5fa8", "#d1242f", "#e08a00", "#8c959f"
_MAX_SESSIONS = 8  # The newest ones. A longer page cannot be read.
_MAX_CURVES = 100
_MARGIN_MS = 50.0  # Shown around the pooled figures.


def plot_latencies(sessions: Sequence[Session], title: str, out: Path | IO[bytes]) -> None:
    """Save a figure of the evidence for camera latencies, with a row for each camera and session.

    A row shows how well each delay fits the motion, beside each episode's own estimate. Only the
    newest eight sessions are drawn. The suffix of `out` picks the format, and a stream gets PNG.
    Raise a `DataError` if no camera has anything to be timed against.
    """
    newest = sorted(sessions, key=lambda session: session.episodes[0].member.start_ns)
    rows = cameras_of(newest[-_MAX_SESSIONS:])
    if not rows:
        cause = f"{title} has no camera with joints, a pose or an IMU to time it against"
        raise DataError(cause, "Name one of its episodes, to draw its stamps.")
    if len(sessions) > _MAX_SESSIONS:
        title += f", the newest {_MAX_SESSIONS} of {len(sessions)} sessions"
    figure = Figure(figsize=(14, 0.6 + 3.2 * len(rows)), layout="constrained")
    figure.suptitle(f"{title}. Trust a figure where the curves dip together and the dots agree.")
    grid = figure.subplots(len(rows), 2, squeeze=False)
    for (session, name), panels in zip(rows, grid, strict=True):
        draw_evidence(session, name, *panels)
    figure.savefig(out, dpi=100)


def draw_evidence(session: Session, name: str, cost_panel: Any, episode_panel: Any) -> None:
    """Draw the evidence for the latency of the camera `name` into two Matplotlib axes.

    The first shows how badly each delay fits, under a title with the pooled result. The second
    shows each episode's own estimate. All figures include the latency of the joints.
    """
    rig = session.episodes[-1].member.rig
    joints_latency_ms = rig.streams[moving_streams(rig)[0]].latency_ms
    evidence = [episode.moved(joints_latency_ms) for episode in session.evidence[name]]
    runs = [
        Run(run.episodes, run.estimate.moved(joints_latency_ms), run.supporters)
        for run in session.runs[name]
    ]
    _draw_costs(cost_panel, evidence, runs)
    _draw_episodes(episode_panel, evidence, runs)
    figures = [_text(unless_early(run.estimate, session.lead_ms(name, run))) for run in runs]
    cost_panel.set_title(f"{name}: {'; then '.join(figures)}", loc="left", fontsize=10)


def _text(estimate: Estimate) -> str:
    """Say an estimated latency with its uncertainty, or why there is none."""
    return estimate.reason or f"{estimate.latency_ms:.1f} ± {estimate.uncertainty_ms:.1f} ms"


def _draw_costs(panel: Any, evidence: Sequence[Evidence], runs: Sequence[Run]) -> None:
    """Plot how badly each delay fits, for up to 100 episodes and for the mean of each run.

    A run is consecutive episodes with one latency, which a vertical line marks.
    """
    curved = [episode for episode in evidence if episode.costs]
    for episode in curved[:: len(curved) // _MAX_CURVES + 1]:
        panel.plot(GRID_MS, episode.costs, color=OUTSIDE, alpha=0.35, linewidth=0.7)
        panel.plot(episode.delay_ms, 0, "|", color=INK, markersize=10)
    for run in runs:
        if (costs := mean_costs([evidence[number] for number in run.episodes])) is not None:
            panel.plot(GRID_MS, costs, color=INK, linewidth=2)
        if run.estimate.latency_ms is not None:
            panel.axvline(run.estimate.latency_ms, color=JOINTS)
    panel.set_xlim(GRID_MS[0], GRID_MS[-1])
    panel.set_xlabel("Delay, ms. Grey is one episode, and blue their mean")
    panel.set_ylabel("Cost above the best")
    panel.grid(alpha=0.25)


def _draw_episodes(panel: Any, evidence: Sequence[Evidence], runs: Sequence[Run]) -> None:
    """Plot each episode's own estimate of the latency, over the interval of the pooled one.

    An episode that does not support the pooled figure is red, and one that gives no estimate is not
    drawn. Outliers are moved to the edge of the panel.
    """
    figures_ms = [run.estimate.latency_ms for run in runs if run.estimate.latency_ms is not None]
    low_ms = min(figures_ms, default=GRID_MS[0]) - _MARGIN_MS
    high_ms = max(figures_ms, default=GRID_MS[-1]) + _MARGIN_MS
    for run in runs:
        latency_ms, width_ms = run.estimate.latency_ms, run.estimate.uncertainty_ms
        if latency_ms is not None and width_ms is not None:
            ends = run.episodes.start - 0.5, run.episodes.stop - 0.5
            panel.fill_between(ends, latency_ms - width_ms, latency_ms + width_ms, color=JOINTS)
        for number in (number for number in run.episodes if not evidence[number].doubt):
            shown_ms = np.clip(evidence[number].delay_ms, low_ms, high_ms)
            colour = INK if number in run.supporters else ALARM
            bar_ms = 2 * evidence[number].error_ms
            panel.errorbar(number, shown_ms, bar_ms, fmt=".", color=colour, linewidth=0.7)
    telling = sum(not episode.doubt for episode in evidence)
    panel.set_title(f"{telling} of {len(evidence)} episodes give an estimate", fontsize=10)
    panel.set_xlim(-0.5, len(evidence) - 0.5)
    panel.set_ylim(low_ms - 2, high_ms + 2)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_xlabel("Episode, in the order recorded. Red does not support the orange figure")
    panel.set_ylabel("Latency, ms")
    panel.grid(alpha=0.25)
