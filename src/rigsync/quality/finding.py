"""What a check is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.samples import Samples
from rigsync.bags.series import Series, values_at
from rigsync.episodes.commands import Followers, followers
from rigsync.spec.checks import Thresholds
from rigsync.spec.model import Model
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind, Word
from rigsync.timing.activity import moving
from rigsync.timing.align import Alignment, runs
from rigsync.timing.sampling import Times, Values

# With a note the data is right, with `review` it may be wrong, and with `reject` it is wrong.
Severity = Literal["note", "review", "reject"]
RANKS: dict[Severity, int] = {"note": 0, "review": 1, "reject": 2}
Span = tuple[int, int]

# These measure against the episode's own motion, so without any, noise and sag would fail them.
_SCALED_BY_MOTION = {"tracking", "frozen", "jump", "action_is_state", "second_publisher"}
# Of the largest reading, or of 1: about a degree in radians or degrees, and 2 cm in metres.
_STILL_SHARE = 0.02

# The usual remedies of these checks are for a rig, which whoever has only a dataset cannot mend.
_TRIM = "The dataset was recorded so. If it matters, trim or reject the episode in `rigsync serve`."
_IN_A_DATASET = {
    **dict.fromkeys(
        ["loss", "skew", "late_start", "early_end", "not_finite", "absurd_value"], _TRIM
    ),
    **dict.fromkeys(["frozen", "repeated", "black", "saturated", "second_publisher"], _TRIM),
    "gap": f"{_TRIM} With --set on_gap=split, a long gap cuts it in two.",
}


class Finding(Model):
    """One thing that a check found. Its times are seconds from the bag's first message."""

    check: str
    severity: Severity
    stream: str | None = None
    start_s: float | None = None
    end_s: float | None = None
    message: str
    value: float | None = None
    threshold: float | None = None
    unit: str = ""
    remedy: str

    def __str__(self) -> str:
        when = "" if self.start_s is None else f" at {self.start_s:.2f}-{self.end_s:.2f} s"
        where = f" in '{self.stream}'" if self.stream else ""
        return f"{self.check}{where}{when}: {self.message}"


def worst_of(findings: Iterable[Finding]) -> Finding | None:
    """Return the first finding of the highest severity, or None if there is none."""
    return max(findings, key=lambda finding: RANKS[finding.severity], default=None)


class Skip(Word):
    """Why one of our checks does not apply."""

    TURNED_OFF = "the rig file turns it off"
    FOREIGN = "rigsync did not record this bag"
    NO_CHECKSUMS = "no checksums were stored with this bag"
    NO_TASK = "no task was given for this bag"
    NO_CLOCK_STATE = "the bag holds no clock state"
    NO_MOTION = "the rig has no joints, pose or command"
    NO_LIMITS = "the rig file gives no 'limits'"
    NO_CLOSED_AT = "the rig file gives no 'closed_at'"
    NO_FORCE_SENSOR = "the rig has no force sensor"
    NO_COMMANDED_JOINT = "no joint has both a position command and a state"
    NOT_MEASURED = "not measured"
    INCONCLUSIVE = "the motion does not tell"


class NotApplicable(Exception):  # noqa: N818
    """A check has nothing to look at. Its argument says why: a `Skip`, or a plug-in's own words."""


@dataclass(frozen=True)
class Evidence:
    """All that a check may look at in one episode: its rig, record, samples and steps.

    A check of a plug-in reads `rig`, `record`, `limits` (the settings under `checks:`), `span_ns`
    (the episode's start and stop), `at_steps` (by stream, the values that a dataset would get) and
    `numbers`. It makes its results with `finding`.
    """

    rig: Rig
    record: EpisodeRecord
    is_ours: bool
    is_whole: bool
    limits: Thresholds
    samples: dict[str, Samples]
    series: dict[str, Series]
    alignment: Alignment
    span_ns: Span
    origin_ns: int
    is_dataset: bool = False
    measured: Sequence[str] = ()  # the streams whose latency comes from their motion

    def finding(
        self,
        check: str,
        severity: Severity,
        stream: str | None,
        span_ns: Span | None,
        measured: tuple[float, float, str],
        what: str,
        remedy: str,
    ) -> Finding:
        """Build a finding whose message is `what`, followed by the measured value and its limit.

        `measured` is the value, its threshold and their unit. Without a span it covers the whole
        episode. If the robot hardly moves, findings that are scaled by its motion become notes. For
        an episode of a dataset, a remedy that needs the rig is replaced by one that does not.
        """
        value, threshold, unit = measured
        start_s, end_s = (round((t - self.origin_ns) / 1e9, 3) for t in span_ns or self.span_ns)
        space = " " if unit else ""
        is_of_robot = stream is not None and not self.rig.streams[stream].is_vector
        if check in _SCALED_BY_MOTION and is_of_robot and self.is_nearly_still:
            severity = "note" if severity == "review" or check != "jump" else severity
        return Finding(
            check=check,
            severity=severity,
            stream=stream,
            start_s=start_s,
            end_s=end_s,
            message=f"{what} {value:.4g}{space}{unit} (limit {threshold:.4g})",
            value=float(f"{value:.6g}"),
            threshold=float(f"{threshold:.6g}"),
            unit=unit,
            remedy=_IN_A_DATASET.get(check, remedy) if self.is_dataset else remedy,
        )

    def inside(self, name: str, stamps_ns: Times) -> NDArray[np.bool_]:
        """Flag the stamps that lie within the episode, once the latency of `name` is taken off."""
        events_ns = stamps_ns - self.rig.streams[name].latency_ns
        return (events_ns >= self.span_ns[0]) & (events_ns < self.span_ns[1])

    def numbers(self, *kinds: Kind) -> Iterator[tuple[str, Times, Values]]:
        """Yield the name, stamps and values of each stream of these kinds, within the episode.

        A stream with fewer than 4 samples there is left out.
        """
        for name in self.rig.of_kind(*kinds):
            series = self.series[name]
            if (rows := self.inside(name, series.stamps_ns)).sum() > 3:
                yield name, series.stamps_ns[rows], series.values[rows]

    @cached_property
    def followers(self) -> Followers:
        """Map each command's (stream, column) to that of the state which it moves, where clear."""
        return followers(self.rig, self.series)

    @cached_property
    def at_steps(self) -> dict[str, Values]:
        """Return each numeric stream's values at the aligned steps."""
        return values_at(self.series, self.alignment)

    @cached_property
    def is_nearly_still(self) -> bool:
        """Tell whether the robot and its commands stay where they are for the whole episode."""
        kinds = Kind.JOINTS, Kind.GRIPPER, Kind.POSE, Kind.COMMAND
        signals = [values for _, _, values in self.numbers(*kinds)]
        return bool(signals) and all(
            np.ptp(values, axis=0).max() < _STILL_SHARE * max(np.abs(values).max(), 1)
            for values in signals
        )

    @cached_property
    def is_moving(self) -> NDArray[np.bool_] | None:
        """Flag the steps at which the robot or its commands move. None if no stream can tell."""
        kinds = Kind.JOINTS, Kind.GRIPPER, Kind.POSE, Kind.COMMAND
        columns = [self.at_steps[name] for name in self.rig.of_kind(*kinds)]
        return moving(np.hstack(columns), self.rig.fps) if columns else None


def stretches(
    flags: NDArray[np.bool_], times_ns: Times, min_s: float = 0.0, join_s: float = 0.0
) -> Iterator[tuple[slice, Span]]:
    """Yield the rows, and the first and last time in ns, of each run of true flags.

    Runs that lie within `join_s` of each other are joined first, so the rows may include false
    flags. Those that last less than `min_s` are then dropped.
    """
    joined: list[list[int]] = []
    for first, end in runs(flags):
        if joined and times_ns[first] - times_ns[joined[-1][1] - 1] <= join_s * 1e9:
            joined[-1][1] = end
        else:
            joined.append([first, end])
    for first, end in joined:
        span_ns = int(times_ns[first:end].min()), int(times_ns[first:end].max())
        if span_ns[1] - span_ns[0] >= min_s * 1e9:
            yield slice(first, end), span_ns


def seconds(span_ns: Span) -> float:
    """Return the length of a span in seconds."""
    return (span_ns[1] - span_ns[0]) / 1e9
