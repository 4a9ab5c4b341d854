"""What one stored episode puts into the catalog's tables."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable

from pydantic import TypeAdapter

from rigsync.episodes.recording import Recording
from rigsync.episodes.takes import Take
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
from rigsync.spec.refusal import Bar, Refusal
from rigsync.spec.vocabulary import LatencyFrom, Reason

_TRAIL = TypeAdapter(Trail)
# What a report calls the loss of an episode. The first that applies is its cause.
_FATES = {
    Bar.DISCARDED: "discarded",
    Bar.TAG: "tagged {subject}",
    Bar.OUTCOME: "{subject}{reason}",
    Bar.REVIEWER: "reviewer: {why}",
    Bar.CHECK: "check: {subject}",
    Bar.UNFIT: "check: {subject}",
    **{bar: f"program: {bar}" for bar in list(Bar)[: list(Bar).index(Bar.DISCARDED)]},
    **{bar: bar.replace("_", " ") for bar in (Bar.NO_PROGRAM, Bar.NO_TASK, Bar.NO_SIDECAR)},
    Bar.UNFINISHED: "unfinished",
    **dict.fromkeys([Bar.REVIEW, Bar.UNCHECKED], PENDING_FATE),
}


def stored_rows(store: Store, stored: Stored, program: Program | None) -> dict[str, list[Row]]:
    bag = StoredBag(store, stored.record.episode_id)
    bag.stored, bag.record = stored, stored.record
    tables = rows_of(Take(Recording(bag), stored.record), program)
    ingested = datetime.datetime.fromisoformat(stored.marker.ingested)
    tables["episodes"][0] |= {
        "size_bytes": sum(file.bytes for file in stored.marker.files.values()),
        "ingested_ns": round(ingested.timestamp() * 1000) * 10**6,
    }
    return tables


def rows_of(take: Take, program: Program | None) -> dict[str, list[Row]]:
    """Return an episode's rows by table. Omitted columns are NULL, and the index adds its id."""
    record, entries, trail = take.record, take.bag.entries, trail_of(take)
    people = [("verdict", v) for v in verdicts_in(entries, record.episode_id) if v.by == "person"]
    people += [("golden", verdict) for verdict in golden_in(entries, record.episode_id).values()]
    texts = {"record": record.model_dump_json(exclude_none=True), "trail": _TRAIL.dump_json(trail)}
    return {
        "episodes": [_episode(take, trail) | program_columns(record, trail, program)],
        "records": [texts],
        "measurements": [each._asdict() for each in camera_measurements(record, entries)],
        "judgements": [
            {"kind": kind, "reviewer": each.name, "standing": each.standing.value}
            for kind, each in people
        ],
    }


def program_columns(record: EpisodeRecord, trail: Trail | bytes, program: Program | None) -> Row:
    """Return the columns that depend on the program file. `trail` may be its stored JSON."""
    trail = _TRAIL.validate_json(trail) if isinstance(trail, bytes) else trail
    against = refusals(record, trail, program, USABLE)
    return {
        "flags": json.dumps(flags(program, record) if program else []),
        "bars": json.dumps(list(dict.fromkeys(each.bar for each in against))),
        "left_out": against[0].bar.value if against else None,
        "refusal": str(against[0]) if against else "",
        "fate": _fate(record, against) if against else USABLE_FATE,
    }


def _fate(record: EpisodeRecord, against: list[Refusal]) -> str:
    first = min(against, key=lambda each: list(_FATES).index(each.bar))
    reason = "" if record.reason in (Reason.NONE, Reason.UNKNOWN) else f": {record.reason}"
    why = first.detail.strip()[:40].lower().rstrip(".")
    return _FATES[first.bar].format(subject=first.subject, reason=reason, why=why)


def _episode(take: Take, trail: Trail) -> Row:
    record, rig = take.record, take.whole.rig
    summary, verdict = Listing.of(take, take.bag.entries, None), trail.verdict
    worst, duration_s = trail.rules and trail.rules.worst, length_s(take)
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
        "kept_s": duration_s and kept_s(take, duration_s),
        "name": summary.name,
        "timing": timing_word(each.origin for each in take.whole.camera_latencies.values()),
        "time_limit_s": rig.thresholds(record.task_id, record.instruction).time_limit_s,
        "is_due": summary.is_due,
        "tags": json.dumps(summary.tags),
        "reviewers": json.dumps(summary.reviewers, ensure_ascii=False),
        "claims": json.dumps(claims(record)),
    }


def timing_word(origins: Iterable[str]) -> str | None:
    """Return the least certain of the ways in which an episode's cameras got their latencies."""
    found = set(origins)
    order = LatencyFrom.UNVERIFIED, LatencyFrom.SHARED, LatencyFrom.MEASURED, LatencyFrom.GIVEN
    return next((each.value for each in order if each in found), None)


def kept_s(take: Take, duration_s: float) -> float:
    """Return the seconds that remain after a reviewer's trim.

    A trim counts from the bag's first message, which comes about a pre-roll before the start.
    """
    pre_roll_s = 0 if take.bag.is_foreign else take.whole.rig.recording.pre_roll_s
    start_s, end_s = take.record.trim_s
    last_s = duration_s if end_s is None else min(duration_s, end_s - pre_roll_s)
    return max(last_s - max((start_s or 0) - pre_roll_s, 0), 0)


def _configuration(record: EpisodeRecord) -> str:
    cameras = "+".join(f"{name}:{mount}" for name, mount in sorted(record.camera_layout.items()))
    spaces = "+".join(sorted({str(space) for space in record.action_space.values()}))
    rate = f"{record.control_rate_hz} Hz" if record.control_rate_hz else ""
    return " ".join(filter(None, (record.embodiment, rate, cameras, spaces)))
