"""What one stored episode puts into the catalog's tables."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable

from pydantic import TypeAdapter

from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import Recording
from rigsync.fleet.store.store import Store, Stored
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.fleet.store.tables import PENDING_FATE, TABLES, USABLE_FATE, Row
from rigsync.quality.cameras import camera_measurements
from rigsync.quality.gate import USABLE, refusals
from rigsync.quality.inspection import trail_of
from rigsync.quality.trail import Trail, golden_in, verdicts_in
from rigsync.review.library import Listing, length_s
from rigsync.spec.program import Program
from rigsync.spec.program_rules import claims, flags
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.refusal import ExclusionReason, Refusal
from rigsync.spec.vocabulary import LatencyFrom, Reason

_TRAIL = TypeAdapter(Trail)
# What a report calls the loss of an episode. The first that applies is its cause.
_FATES = {
    ExclusionReason.DISCARDED: "discarded",
    ExclusionReason.TAG: "tagged {subject}",
    ExclusionReason.OUTCOME: "{subject}{reason}",
    ExclusionReason.REVIEWER: "reviewer: {why}",
    ExclusionReason.CHECK: "check: {subject}",
    ExclusionReason.UNFIT: "check: {subject}",
    **{
        reason: f"program: {reason}"
        for reason in list(ExclusionReason)[
            : list(ExclusionReason).index(ExclusionReason.DISCARDED)
        ]
    },
    **{
        reason: reason.replace("_", " ")
        for reason in (
            ExclusionReason.NO_PROGRAM,
            ExclusionReason.NO_TASK,
            ExclusionReason.NO_SIDECAR,
        )
    },
    ExclusionReason.UNFINISHED: "unfinished",
    **dict.fromkeys([ExclusionReason.REVIEW, ExclusionReason.UNCHECKED], PENDING_FATE),
}


def stored_rows(store: Store, stored: Stored, program: Program | None) -> dict[str, list[Row]]:
    bag = StoredBag(store, stored.record.episode_id)
    bag.stored, bag.record = stored, stored.record
    tables = rows_of(Demonstration(Recording(bag), stored.record), program)
    ingested = datetime.datetime.fromisoformat(stored.marker.ingested)
    tables["episodes"][0] |= {
        "size_bytes": sum(file.bytes for file in stored.marker.files.values()),
        "ingested_ns": round(ingested.timestamp() * 1000) * 10**6,
    }
    return tables


def rows_of(demonstration: Demonstration, program: Program | None) -> dict[str, list[Row]]:
    """Return an episode's rows by table. Omitted columns are NULL, and the index adds its id."""
    record, entries, trail = (
        demonstration.record,
        demonstration.bag.entries,
        trail_of(demonstration),
    )
    people = [("verdict", v) for v in verdicts_in(entries, record.episode_id) if v.by == "person"]
    people += [("golden", verdict) for verdict in golden_in(entries, record.episode_id).values()]
    texts = {"record": record.model_dump_json(exclude_none=True), "trail": _TRAIL.dump_json(trail)}
    return {
        "episodes": [_episode(demonstration, trail) | program_columns(record, trail, program)],
        "records": [texts],
        "measurements": [figure._asdict() for figure in camera_measurements(record, entries)],
        "judgements": [
            {"kind": kind, "reviewer": vote.name, "standing": vote.standing.value}
            for kind, vote in people
        ],
    }


def program_columns(record: EpisodeRecord, trail: Trail | bytes, program: Program | None) -> Row:
    """Return the columns that depend on the program file. `trail` may be its stored JSON."""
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
    first = min(against, key=lambda refusal: list(_FATES).index(refusal.reason))
    reason = "" if record.reason in (Reason.NONE, Reason.UNKNOWN) else f": {record.reason}"
    why = first.detail.strip()[:40].lower().rstrip(".")
    return _FATES[first.reason].format(subject=first.subject, reason=reason, why=why)


def _episode(demonstration: Demonstration, trail: Trail) -> Row:
    record, rig = demonstration.record, demonstration.whole.rig
    summary, verdict = Listing.of(demonstration, demonstration.bag.entries, None), trail.verdict
    worst, duration_s = trail.rules and trail.rules.worst, length_s(demonstration)
    return record.model_dump(mode="json", include=set(TABLES["episodes"])) | {
        "day": record.date,
        "checkpoint": record.rollout and record.rollout.checkpoint,
        "takeovers": record.rollout and record.rollout.takeovers,
        "configuration": _configuration(record),
        "standing": verdict and verdict.standing.value,
        "verdict_by": verdict and verdict.by,
        "verdict_why": summary.why,
        "rejected_for": worst.check if worst and worst.severity != "note" else None,
        "duration_s": duration_s,
        "kept_s": duration_s and kept_s(demonstration, duration_s),
        "name": summary.name,
        "timing": timing_word(
            camera_latency.origin
            for camera_latency in demonstration.whole.camera_latencies.values()
        ),
        "time_limit_s": rig.thresholds(record.task_id, record.instruction).time_limit_s,
        "is_due": summary.is_due,
        "tags": json.dumps(summary.tags),
        "reviewers": json.dumps(summary.reviewers, ensure_ascii=False),
        "claims": json.dumps(claims(record)),
    }


def timing_word(origins: Iterable[str]) -> str | None:
    """Return the least certain of the ways in which an episode's cameras got their latencies."""
    present = set(origins)
    order = LatencyFrom.UNVERIFIED, LatencyFrom.SHARED, LatencyFrom.MEASURED, LatencyFrom.GIVEN
    return next((origin.value for origin in order if origin in present), None)


def kept_s(demonstration: Demonstration, duration_s: float) -> float:
    """Return the seconds that remain after a reviewer's trim.

    A trim counts from the bag's first message, which comes about a pre-roll before the start.
    """
    pre_roll_s = 0 if demonstration.bag.is_foreign else demonstration.whole.rig.recording.pre_roll_s
    start_s, end_s = demonstration.record.trim_s
    last_s = duration_s if end_s is None else min(duration_s, end_s - pre_roll_s)
    return max(last_s - max((start_s or 0) - pre_roll_s, 0), 0)


def _configuration(record: EpisodeRecord) -> str:
    cameras = "+".join(f"{name}:{mount}" for name, mount in sorted(record.camera_layout.items()))
    spaces = "+".join(sorted({str(space) for space in record.action_space.values()}))
    rate = f"{record.control_rate_hz} Hz" if record.control_rate_hz else ""
    return " ".join(filter(None, (record.embodiment, rate, cameras, spaces)))
