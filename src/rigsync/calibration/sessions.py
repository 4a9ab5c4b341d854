"""Measure latencies, pooled over each recording session, for every command that needs them.

The result depends only on the episodes and their rig files, and never on what ran before. It is a
value: nothing is written until `Latencies.save`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import new_entry
from rigsync.calibration.members import Failure, Member, Motion, Reading, look_at, read_motion
from rigsync.episodes.executors import Executor
from rigsync.episodes.latencies import METHOD, measurable, moving_streams
from rigsync.spec.errors import DataError, UsageError
from rigsync.timing.estimate import Doubt
from rigsync.timing.latency_evidence import Evidence
from rigsync.timing.latency_pool import Run, pool

MIN_SESSION_S = 8.0  # Less motion seldom tells, and is not worth decoding.
_MIN_EPISODE_S = 1.5  # A shorter one holds no window of motion.
# A session's first episodes are read for up to a minute each. That much motion fixes a real camera
# to a few milliseconds, so later ones are read only for long enough to check it.
_FULL_S = 60.0
_ENOUGH_S = 300.0
_GLANCE_S = 6.0
# A figure of recordings that others made gives way to more episodes until it is this narrow. That
# of a rig's own session may settle at any width, since the converter appends to it all day.
_SETTLED_MS = 2.0


class Episode(NamedTuple):
    """A bag, and its place in its session. `is_peer` means that nobody named it."""

    bag: Bag
    member: Member
    is_peer: bool = False


@dataclass(frozen=True)
class Session:
    """Episodes in the order recorded, with each stream's evidence from them and its runs.

    Latencies are against the joints' stamps. `fresh` numbers the episodes that were just decoded,
    and `failures` those that could not be.
    """

    episodes: list[Episode]
    motions: dict[int, Motion]
    fresh: list[int]
    failures: dict[int, Failure]
    evidence: dict[str, list[Evidence]]
    runs: dict[str, list[Run]]

    def result(self, number: int) -> dict[str, Any]:
        """Return the content of the sidecar entry, of kind `latency`, for one episode.

        `number` is its index in the session. `streams` gives each timed stream's latency and
        uncertainty in ms, and the stream that they are against, and `doubts` says why any other has
        none. `shared` names those whose figure rests on other episodes, and `applied` those with no
        latency in the rig file.
        """
        member = self.episodes[number].member
        rig = member.rig
        keys = measurable(rig)
        runs = {name: next(r for r in self.runs[name] if number in r.episodes) for name in keys}
        known = {name: run.estimate for name, run in runs.items() if not run.estimate.doubt}
        basis = moving_streams(rig)[0]
        return {
            "method": METHOD,
            "streams": {n: [e.latency_ms, e.uncertainty_ms, basis] for n, e in known.items()},
            "doubts": {n: doubt.name for n, run in runs.items() if (doubt := run.estimate.doubt)},
            "shared": [name for name in known if number not in runs[name].supporters],
            "leads_ms": {name: self.lead_ms(name, runs[name]) for name in known},
            "keys": keys,
            "applied": [name for name in keys if not rig.streams[name].has_latency],
            "bag": [member.start_ns, member.seconds],
            "limit_ms": rig.checks.max_latency_error_ms,
        }

    def lead_ms(self, name: str, run: Run) -> float:
        """Return how many ms a stream's stamps lie after the arrival of its messages.

        It is negative on a sound clock. The figure is that of the first episode of `run` that has
        one, or else 0.
        """
        key = measurable(self.episodes[-1].member.rig)[name]
        motions = (self.motions[number] for number in run.episodes if number in self.motions)
        return next((motion.leads_ms[key] for motion in motions if key in motion.leads_ms), 0.0)


@dataclass(frozen=True)
class Latencies:
    """What was measured. `Recording.latencies` gives it to a bag after `save` or `apply`."""

    sessions: list[Session] = field(default_factory=list)

    def save(self) -> None:
        """Add the new evidence and latencies to the bags' sidecars, those of unnamed peers too.

        Where a sidecar cannot be written, as on a read-only disk, the `Bag` object keeps the entry
        in memory for this job.
        """
        for bag, kind, content in self._new_entries():
            try:
                bag.append(kind, **content)
            except (DataError, UsageError):
                bag.unsaved.append(new_entry(kind, **content))

    def apply(self) -> None:
        """Give the results to these `Bag` objects alone, and write nothing."""
        for bag, kind, content in self._new_entries():
            bag.unsaved.append(new_entry(kind, **content))

    def _new_entries(self) -> Iterator[tuple[Bag, str, dict[str, Any]]]:
        """Yield the bag, kind and content of each sidecar entry that has yet to be stored."""
        for session in self.sessions:
            for number, (bag, member, _) in enumerate(session.episodes):
                motion = session.motions.get(number)
                if motion and number in session.fresh and member.kept.get(motion.most_s) != motion:
                    yield bag, "motion", member.entry(motion)
                result = session.result(number)
                if not member.result or member.result | result != member.result:
                    yield bag, "latency", result


def cameras_of(sessions: Sequence[Session]) -> list[tuple[Session, str]]:
    """List each session with the name of each of its cameras that has motion to be timed against.

    A camera is listed even if no latency was found for it.
    """
    return [
        (session, name)
        for session in sessions
        for name, stream in session.episodes[-1].member.rig.streams.items()
        if stream.is_image and name in session.runs
    ]


def measure_latencies(
    bags: Sequence[tuple[Bag, Reading]], executor: Executor = map, anew: bool = False
) -> Latencies:
    """Measure these bags' latencies, each pooled over its recording session. Nothing is stored.

    A session that rigsync recorded includes its bags that are not named here. With `anew`, the
    named bags are decoded even if their evidence is kept. A bag with nothing to measure or check is
    left out, and so is one that cannot be read, for its own job to report.
    """
    sessions: dict[str, list[Episode]] = defaultdict(list)
    for (bag, _), member in zip(bags, executor(look_at, bags), strict=True):
        if isinstance(member, Member) and _is_wanted(member):
            if member.checksums:
                bag.checksums = member.checksums  # It spares the job a pass over the bytes.
            sessions[member.session].append(Episode(bag, member))
    whole = [named + _peers(named, executor) for named in sessions.values()]
    return Latencies(measure_sessions(whole, executor, anew))


def measure_sessions(
    sessions: Sequence[Sequence[Episode]], executor: Executor, anew: bool = False
) -> list[Session]:
    """Pool the latency evidence of each session's episodes, and decode those that have none stored.

    With `anew`, all but the unnamed peers are decoded again. Very short episodes and sessions are
    not read, and an episode that cannot be decoded goes into its session's `failures`. Nothing is
    stored.

    For foreign bags and datasets, an appended episode inherits the earlier figure only if that is
    known to within 2 ms.
    """
    ordered = [sorted(episodes, key=lambda e: e.member.start_ns) for episodes in sessions]
    due = [_due(episodes, anew) for episodes in ordered]
    # All sessions are decoded in one go, which keeps every worker busy.
    jobs = [
        (episodes[number].bag, episodes[number].member.reading, most_s)
        for episodes, limits_s in zip(ordered, due, strict=True)
        for number, most_s in limits_s.items()
    ]
    results = iter(list(executor(read_motion, jobs)) if jobs else ())
    return [
        _pooled(episodes, {number: next(results) for number in limits_s})
        for episodes, limits_s in zip(ordered, due, strict=True)
    ]


def _due(episodes: Sequence[Episode], anew: bool) -> dict[int, float]:
    """Return the most seconds to decode of each of a session's episodes that needs decoding."""
    return {
        number: most_s
        for number, most_s in _seconds_to_read(episodes).items()
        if most_s not in episodes[number].member.kept or (anew and not episodes[number].is_peer)
    }


def _pooled(episodes: list[Episode], fresh: dict[int, Motion | Failure]) -> Session:
    """Pool a session's stored evidence with that of the episodes which were just decoded."""
    limits_s = _seconds_to_read(episodes)
    results = {n: fresh.get(n) or episodes[n].member.kept[most_s] for n, most_s in limits_s.items()}
    motions = {number: own for number, own in results.items() if isinstance(own, Motion)}
    failures = {number: own for number, own in results.items() if not isinstance(own, Motion)}
    evidence = {}
    for name, key in measurable(episodes[-1].member.rig).items():
        evidence[name] = [
            Evidence(doubt=Doubt.NO_SAMPLES if number in limits_s else Doubt.SCANT)
            for number in range(len(episodes))
        ]
        for number, motion in motions.items():
            evidence[name][number] = motion.evidence.get(key, evidence[name][number])
    settled_ms = _SETTLED_MS if episodes[-1].member.is_foreign else math.inf
    runs = {name: pool(own, settled_ms) for name, own in evidence.items()}
    return Session(episodes, motions, list(fresh), failures, evidence, runs)


def _seconds_to_read(episodes: Sequence[Episode]) -> dict[int, float]:
    """Return the most seconds to decode of each of a session's episodes, by its number.

    It is 60 until 300 s have been read, and then 6. Episodes under 1.5 s are absent, and so are all
    if they total under 8 s.
    """
    lengths_s = [episode.member.seconds for episode in episodes]
    if sum(lengths_s) < MIN_SESSION_S:
        return {}
    limits_s = {}
    total_s = 0.0
    for number, length_s in enumerate(lengths_s):
        if length_s >= _MIN_EPISODE_S:
            limits_s[number] = _FULL_S if total_s < _ENOUGH_S else _GLANCE_S
            total_s += min(length_s, limits_s[number])
    return limits_s


def _is_wanted(member: Member) -> bool:
    """Tell whether a rig has a latency to measure, or a given one to check."""
    streams = [member.rig.streams[name] for name in measurable(member.rig)]
    is_checked = "latency" not in member.rig.checks.off
    return any(is_checked or not stream.has_latency for stream in streams)


def _peers(named: Sequence[Episode], executor: Executor) -> list[Episode]:
    """Return the other bags of the recording session of `named`, each marked as a peer.

    Only a session that rigsync recorded, or a store's, has any. Unreadable ones are left out.
    """
    paths = {episode.bag.path.resolve() for episode in named}
    first = named[0]
    others = [bag for bag in first.bag.peers() if bag.path.resolve() not in paths]
    jobs = [(bag, first.member.reading) for bag in others]
    return [
        Episode(bag, member, is_peer=True)
        for bag, member in zip(others, executor(look_at, jobs) if jobs else (), strict=True)
        if isinstance(member, Member) and member.session == first.member.session
    ]
