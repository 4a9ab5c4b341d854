"""What one stored episode puts into the catalog's tables."""

from __future__ import annotations

import datetime
import json

from rigsync.episodes.recording import Recording
from rigsync.episodes.takes import Take
from rigsync.fleet.store.store import Store, Stored
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.fleet.store.tables import TABLES, Row
from rigsync.quality.cameras import camera_measurements
from rigsync.quality.trail import Verdict, in_force, last_of_rules, verdicts_in
from rigsync.review.library import Listing, golden_in
from rigsync.spec.program import Program
from rigsync.spec.program_rules import claims, flags, release_bars
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import Kind


def rows_of(store: Store, stored: Stored, program: Program | None) -> dict[str, list[Row]]:
    """By table. A column that is left out is NULL, and the catalog adds `episode_id`."""
    record, entries = stored.record, stored.entries
    bag = StoredBag(store, record.episode_id)
    bag.stored, bag.record = stored, record
    trail = verdicts_in(entries, record.episode_id)
    people = [("verdict", verdict) for verdict in trail if verdict.by == "person"]
    people += [("golden", verdict) for verdict in golden_in(entries, record.episode_id).values()]
    return {
        "episodes": [
            _episode(stored, Take(Recording(bag), record), trail) | program_columns(record, program)
        ],
        "records": [{"record": record.model_dump_json(exclude_none=True)}],
        "cameras": _cameras(record),
        "measurements": [each._asdict() for each in camera_measurements(record, entries)],
        "judgements": [
            {"kind": kind, "reviewer": each.name}
            | each.model_dump(mode="json", include={"standing", "why", "time"})
            for kind, each in people
        ],
    }


def program_columns(record: EpisodeRecord, program: Program | None) -> Row:
    """What changes with a new version of the program."""
    if program is None:
        return {"flags": "[]", "bars": "[]"}
    bars = sorted({bar.code for bar in release_bars(program, record)})
    return {"flags": json.dumps(flags(program, record)), "bars": json.dumps(bars)}


def _episode(stored: Stored, take: Take, trail: list[Verdict]) -> Row:
    record, rig = take.record, take.whole.rig
    summary, verdict = Listing.of(take, stored.entries), in_force(trail)
    worst = rules.worst if (rules := last_of_rules(trail)) else None
    ingested = datetime.datetime.fromisoformat(stored.marker.ingested)
    return record.model_dump(mode="json", include=set(TABLES["episodes"])) | {
        "day": record.date,
        "configuration": _configuration(record),
        "standing": verdict and verdict.standing.value,
        "verdict_by": verdict and verdict.by,
        "verdict_why": summary.why,
        "rejected_for": worst and worst.check,
        "duration_s": summary.duration_s,
        "kept_s": _kept_s(summary.duration_s, record.trim_s, rig.recording.pre_roll_s),
        "time_limit_s": rig.thresholds(record.task_id, record.instruction).time_limit_s,
        "size_bytes": sum(file.bytes for file in stored.marker.files.values()),
        "ingested_ns": round(ingested.timestamp() * 1000) * 10**6,
        "is_due": summary.is_due,
        "tags": json.dumps(summary.tags),
        "reviewers": json.dumps(summary.reviewers, ensure_ascii=False),
        "claims": json.dumps(claims(record)),
    }


def _kept_s(
    duration_s: float | None, trim_s: tuple[float | None, float | None], pre_roll_s: float
) -> float | None:
    """A trim counts from the bag's first message, which is about a pre-roll before the start."""
    if duration_s is None:
        return None
    start_s, end_s = trim_s
    last_s = duration_s if end_s is None else min(duration_s, end_s - pre_roll_s)
    return max(last_s - max((start_s or 0) - pre_roll_s, 0), 0)


def _configuration(record: EpisodeRecord) -> str:
    cameras = "+".join(f"{name}:{mount}" for name, mount in sorted(record.camera_layout.items()))
    spaces = "+".join(sorted({str(space) for space in record.action_space.values()}))
    rate = f"{record.control_rate_hz} Hz" if record.control_rate_hz else ""
    return " ".join(filter(None, (record.embodiment, rate, cameras, spaces)))


def _cameras(record: EpisodeRecord) -> list[Row]:
    rows = []
    for name, stream in record.streams.items():
        if stream.kind in (Kind.CAMERA, Kind.DEPTH):
            scan = stream.camera_info and stream.camera_info.scan
            row = {
                "camera": name,
                "mount": record.camera_layout.get(name),
                "latency_ms": stream.latency_ms,
                "calibration_id": stream.calibration and stream.calibration.id,
                "scan_id": scan and scan.id,
                "position_m": scan and json.dumps(scan.position_m),
                "orientation_xyzw": scan and json.dumps(scan.orientation_xyzw),
            }
            rows.append(row)
    return rows
