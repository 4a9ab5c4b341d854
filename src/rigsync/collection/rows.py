"""What one episode puts into the tables of a collection."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable

from pydantic import TypeAdapter

from rigsync.bags.sidecar import Entry
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.collection.tables import PENDING_FATE, TABLES, USABLE_FATE, Row
from rigsync.episodes.demonstrations import Demonstration
from rigsync.quality.cameras import camera_measurements
from rigsync.quality.gate import USABLE, refusals
from rigsync.quality.inspection import trail_of
from rigsync.quality.trail import Trail, Verdict, golden_in, verdicts_in
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.program import Program
from rigsync.spec.program_rules import claims, flags
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import LatencyFrom, Reason, Standing

_TRAIL = TypeAdapter(Trail)
# What a report calls the loss of an episode. The first that applies is its cause.
_FATES = {
    ExclusionReason.DISCARDED: "discarded",
    ExclusionReason.TAG: "tagged {subject}",
    ExclusionReason.OUTCOME: "{subject}{reason}",
    ExclusionReason.REVIEWER: "reviewer: {why}",
    ExclusionReason.CHECK: "check: {subject}",
    ExclusionReason.UNFIT: "check: {subject}",
    ExclusionReason.WITHDRAWN: "program: withdrawn",
    ExclusionReason.RIGHTS: "program: rights",
    ExclusionReason.PILOT: "program: pilot",
    ExclusionReason.CONSENT: "program: consent",
    ExclusionReason.DEVIATION: "program: deviation",
    ExclusionReason.CORRECTED: "program: corrected",
    ExclusionReason.NO_PROGRAM: "no program",
    ExclusionReason.NO_TASK: "no task",
    ExclusionReason.NO_SIDECAR: "no sidecar",
    ExclusionReason.UNFINISHED: "unfinished",
    **dict.fromkeys([ExclusionReason.REVIEW, ExclusionReason.UNCHECKED], PENDING_FATE),
}


def rows_of(
    demonstration: Demonstration, program: Program | None, duration_s: float | None
) -> dict[str, list[Row]]:
    """Return an episode's rows for `episodes`, `records`, `measurements` and `judgements`.

    `duration_s` is its length before any trim, or None if that is unknown. Omitted columns are
    NULL, and the caller adds its id.
    """
    record, entries = demonstration.record, demonstration.entries
    trail = trail_of(demonstration, entries)
    lengths = {"duration_s": duration_s, "kept_s": duration_s and kept_s(demonstration, duration_s)}
    texts = {"record": record.model_dump_json(exclude_none=True), "trail": _TRAIL.dump_json(trail)}
    return {
        "episodes": [episode_row(demonstration, entries, trail, program) | lengths],
        "records": [texts],
        "measurements": [figure._asdict() for figure in camera_measurements(record, entries)],
        "judgements": [
            {"kind": kind, "reviewer": vote.name, "standing": vote.standing.value}
            for kind, vote in _votes(entries, record.episode_id)
        ],
    }


def episode_row(
    demonstration: Demonstration, entries: list[Entry], trail: Trail, program: Program | None
) -> Row:
    """Return an episode's row of the table `episodes`, without reading its messages.

    `entries` are its sidecar's, and `trail` its current verdicts. Its lengths, size, rank and the
    like are None, for the caller to fill in.
    """
    record, verdict, whole = demonstration.record, trail.verdict, demonstration.whole
    worst = trail.rules and trail.rules.worst
    is_rejected = trail.person is not None and trail.person.standing is Standing.EXCLUDED
    reviewers = dict.fromkeys(vote.name for _, vote in _votes(entries, record.episode_id))
    start_ns = record.start_ns and record.start_ns + round((demonstration.bounds[0] or 0) * 1e9)
    row = dict.fromkeys(TABLES["episodes"])
    row |= record.model_dump(mode="json", include=set(row))
    row |= program_columns(demonstration.record_for_gate, trail, program)
    return row | {
        "start_ns": start_ns,
        "day": record.date,
        "checkpoint": record.rollout and record.rollout.checkpoint,
        "takeovers": record.rollout and record.rollout.takeovers,
        "configuration": _configuration(record),
        "standing": verdict and verdict.standing.value,
        "verdict_by": verdict and verdict.by,
        "verdict_why": verdict.why if verdict else "",
        "rejected_for": worst.check if worst and worst.severity != "note" else None,
        "name": _name(demonstration),
        "timing": _timing(demonstration, trail),
        "time_limit_s": whole.rig.thresholds(record.task_id, record.instruction).time_limit_s,
        "is_due": trail.is_due and not is_rejected,
        "tags": json.dumps([tag.value for tag in record.tags]),
        "reviewers": json.dumps(list(reviewers), ensure_ascii=False),
        "claims": json.dumps(claims(record)),
    }


def program_columns(record: EpisodeRecord, trail: Trail | bytes, program: Program | None) -> Row:
    """Return the columns of an episode that depend on the program file.

    `flags` are its departures from the program and `bars` its exclusion reasons, both as JSON.
    `left_out` is the gravest reason or None, `refusal` its wording, and `fate` is "usable",
    "pending" or the cause under which reports count it. `trail` holds its verdicts, and may be
    their stored JSON.
    """
    trail = _TRAIL.validate_json(trail) if isinstance(trail, bytes) else trail
    against = refusals(record, trail, program, USABLE)
    return {
        "flags": json.dumps(flags(program, record) if program else []),
        "bars": json.dumps(list(dict.fromkeys(refusal.reason for refusal in against))),
        "left_out": against[0].reason.value if against else None,
        "refusal": str(against[0]) if against else "",
        "fate": _fate(record, against) if against else USABLE_FATE,
    }


def _fate(record: EpisodeRecord, against: list[Refusal]) -> str:
    """Name the cause under which reports count an excluded episode, such as "check: gap".

    `against` are its exclusion reasons, and the first in the order of `_FATES` decides. It is
    "pending" if the episode only awaits a check or a review.
    """
    first = min(against, key=lambda refusal: list(_FATES).index(refusal.reason))
    reason = "" if record.reason in (Reason.NONE, Reason.UNKNOWN) else f": {record.reason}"
    why = first.detail.strip()[:40].lower().rstrip(".")
    return _FATES[first.reason].format(subject=first.subject, reason=reason, why=why)


def _votes(entries: list[Entry], episode_id: str) -> list[tuple[str, Verdict]]:
    """Return the verdicts that people gave on an episode, each after the kind of its entry.

    Every open one comes as "verdict", and then each reviewer's last blind one as "golden".
    """
    votes = [("verdict", v) for v in verdicts_in(entries, episode_id) if v.by == "person"]
    return votes + [("golden", verdict) for verdict in golden_in(entries, episode_id).values()]


def _name(demonstration: Demonstration) -> str:
    """Return the file or folder name that people know an episode by, beside its id.

    A part of a cut bag is NAME#NUMBER. A whole bag that rigsync recorded gives ''.
    """
    bag = demonstration.bag
    name = next(iter(bag.checksums), "") if bag.known_id else bag.path.resolve().name
    if demonstration.part_number:
        return f"{name}#{demonstration.part_number}"
    return name if bag.is_foreign else ""


def _timing(demonstration: Demonstration, trail: Trail) -> str | None:
    """Say in a word, such as "measured", how an episode's least certain camera was timed.

    No message is read, and it is None without cameras. An episode of video files is "measured" if
    the checks have run and tied all its devices together, and else "unverified".
    """
    if not demonstration.bag.is_of_videos:
        latencies = demonstration.whole.camera_latencies.values()
        return timing_word(latency.origin for latency in latencies)
    # The checks tie a take's devices together, and report one that nothing ties as missing.
    is_tied = trail.rules and not any(
        finding.check in ("missing_stream", "unreadable") for finding in trail.rules.findings
    )
    return LatencyFrom.MEASURED.value if is_tied else LatencyFrom.UNVERIFIED.value


def timing_word(origins: Iterable[str]) -> str | None:
    """Return the least certain of the ways in which an episode's cameras got their latencies.

    From least to most certain they are unverified, shared, measured and given. The result is None
    if `origins` has none of those.
    """
    present = set(origins)
    order = LatencyFrom.UNVERIFIED, LatencyFrom.SHARED, LatencyFrom.MEASURED, LatencyFrom.GIVEN
    return next((origin.value for origin in order if origin in present), None)


def length_s(demonstration: Demonstration) -> float | None:
    """Return an episode's seconds before any trim, or None if they cannot be found.

    The record's start and stop give them. A part of a cut bag, or a bag without a record, is read
    for it.
    """
    record, bag = demonstration.record, demonstration.bag
    if record.start_ns and record.stop_ns and not demonstration.part_number:
        return (record.stop_ns - record.start_ns) / 1e9
    with contextlib.suppress(DataError, UsageError):
        if isinstance(bag, DatasetEpisode) and not demonstration.part_number:
            return float(bag.stamps_ns[-1] - bag.stamps_ns[0]) / 1e9 + 1 / bag.roles.rate_hz
        if demonstration.part_number or not bag.recorded:
            start_ns, stop_ns = demonstration.untrimmed.span_ns
            return (stop_ns - start_ns) / 1e9
    return None


def kept_s(demonstration: Demonstration, duration_s: float) -> float:
    """Return how many of an episode's `duration_s` seconds remain after a reviewer's trim.

    A trim counts from the bag's first message, which comes about a pre-roll before the start. So
    the result is an estimate, and is never below 0.
    """
    pre_roll_s = 0 if demonstration.bag.is_foreign else demonstration.whole.rig.recording.pre_roll_s
    begins_s = max(pre_roll_s, demonstration.bounds[0] or 0)
    start_s, end_s = demonstration.record.trim_s
    last_s = duration_s if end_s is None else min(duration_s, end_s - begins_s)
    return max(last_s - max((start_s or 0) - begins_s, 0), 0)


def _configuration(record: EpisodeRecord) -> str:
    """Describe an episode's robot, rate, cameras and action spaces in one text."""
    cameras = "+".join(f"{name}:{mount}" for name, mount in sorted(record.camera_layout.items()))
    spaces = "+".join(sorted({str(space) for space in record.action_space.values()}))
    rate = f"{record.control_rate_hz} Hz" if record.control_rate_hz else ""
    return " ".join(filter(None, (record.embodiment, rate, cameras, spaces)))
