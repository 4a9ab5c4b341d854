"""What a dataset says of its timing: for each episode, and summed up over all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rigsync.datasets.manifest import EpisodeEntry
from rigsync.episodes.latencies import remedy_for
from rigsync.episodes.recording import Recording
from rigsync.spec.vocabulary import Kind, LatencyFrom, Rule
from rigsync.timing.align import Alignment
from rigsync.timing.sampling import Sampler

_NOTABLE_SKEW_MS = 1.0


@dataclass(frozen=True)
class StreamTiming:
    """One stream's timing over the episodes that got its latency in the same way.

    The uncertainty and the skew are those of the worst episode.
    """

    stream: str
    is_camera: bool
    latency_from: LatencyFrom
    episodes: int
    latency_ms: tuple[float, float]  # the least and the most
    uncertainty_ms: float | None
    skew_ms: float
    invalid_share: float  # of all their steps
    doubt: str | None
    is_clock_offset: bool = False  # The figure is how far a device's own clock was ahead.

    @property
    def latency(self) -> str:
        """Spell the stream's latency in ms, or its range over the episodes."""
        return " to ".join(dict.fromkeys(f"{value_ms:.1f}" for value_ms in self.latency_ms))


def episode_timing(recording: Recording, part: Alignment) -> dict[str, dict[str, Any]]:
    """Return each stream's latency, skew and share of invalid steps in one episode, by stream.

    The keys are those of `Latency.facts`, `skew_ms` and `invalid_share`. `skew_ms` is the 99th
    percentile of how far a step's value lies from the step. It is 0 unless the stream takes the
    nearest sample, as cameras do by default. Text streams are left out. Videos and their logs also
    have `is_clock_offset`.
    """
    timing = {}
    for name, match in part.matches.items():
        if recording.rig.streams[name].kind is Kind.TEXT:
            continue
        # An interpolated value, or a command that still holds, is that of the step itself.
        is_nearest = Sampler.of(recording.rig, name).rule is Rule.NEAREST
        skews_ns = match.skew_ns[match.valid].tolist() if is_nearest else []
        timing[name] = recording.latencies_and_offsets[name].facts | {
            "skew_ms": round(float(np.percentile(np.abs([0, *skews_ns]), 99)) / 1e6, 2),
            "invalid_share": round(float((~match.valid).mean()), 6),
        }
        if recording.bag.is_of_videos:
            timing[name]["is_clock_offset"] = True
    return timing


def timing_of(entries: Sequence[EpisodeEntry]) -> list[StreamTiming]:
    """Sum up the timing of these episodes, by stream and by the origin of its latency."""
    groups: dict[tuple[str, str], list[EpisodeEntry]] = defaultdict(list)
    for entry in entries:
        for name, own in entry.timing.items():
            groups[name, own["latency_from"]].append(entry)
    rows = []
    for (name, origin), group in groups.items():
        timings, steps = [entry.timing[name] for entry in group], [entry.steps for entry in group]
        latencies_ms = [own["latency_ms"] for own in timings]
        widths_ms = [own["uncertainty_ms"] for own in timings if "uncertainty_ms" in own]
        has_interval = LatencyFrom(origin).is_estimate
        summary = StreamTiming(
            stream=name,
            is_camera=name in group[0].mounts,
            latency_from=LatencyFrom(origin),
            episodes=len(group),
            latency_ms=(min(latencies_ms), max(latencies_ms)),
            uncertainty_ms=max(widths_ms, default=None) if has_interval else None,
            skew_ms=max(own["skew_ms"] for own in timings),
            invalid_share=float(
                np.average([own["invalid_share"] for own in timings], weights=steps)
            ),
            doubt=timings[-1].get("doubt"),
            is_clock_offset=timings[-1].get("is_clock_offset", False),
        )
        rows.append(summary)
    return rows


def timing_line(timing: Sequence[StreamTiming]) -> str:
    """Describe in one line each camera's timing, and any other stream that was shifted.

    The worst stream's share of invalid steps follows, and advice for unverified cameras. `timing`
    must not be empty.
    """
    parts = []
    for row in timing:
        width = f" +/- {row.uncertainty_ms:.1f}" if row.uncertainty_ms is not None else ""
        skew = (
            f", up to {row.skew_ms:.0f} ms off its step" if row.skew_ms >= _NOTABLE_SKEW_MS else ""
        )
        count = f"{row.episodes} episode{'s' if row.episodes > 1 else ''}"
        has_several_rows = sum(other.stream == row.stream for other in timing) > 1
        origin = f"{row.latency_from} in {count}" if has_several_rows else row.latency_from
        if row.latency_from is LatencyFrom.UNVERIFIED:
            parts.append(f"{row.stream}: timing unverified in {count}{skew}")
        elif row.is_clock_offset and row.latency_from is LatencyFrom.REFERENCE:
            parts.append(f"{row.stream}: reference clock{skew}")
        elif row.is_clock_offset:
            offset = f"clock offset {row.latency}{width} ms"
            parts.append(f"{row.stream}: {offset}, {origin}{skew}")
        elif row.is_camera or any(row.latency_ms):
            parts.append(f"{row.stream}: {row.latency}{width} ms late, {origin}{skew}")
    invalid = max(row.invalid_share for row in timing)
    return " ".join(
        [f"Timing: {'; '.join([*parts, f'{invalid:.1%} invalid steps'])}.", *advice(timing)]
    )


def advice(timing: Sequence[StreamTiming]) -> list[str]:
    """Say why each camera's timing is unverified, and what would verify it."""
    doubts = {e.stream: e.doubt for e in timing if e.latency_from is LatencyFrom.UNVERIFIED}
    named = {doubt: ", ".join(n for n in doubts if doubts[n] == doubt) for doubt in doubts.values()}
    causes = [
        f"For {names}, {doubt or 'the result is too vague'}." for doubt, names in named.items()
    ]
    return [*causes, *dict.fromkeys(remedy_for(doubt, can_record=False) for doubt in named)]
