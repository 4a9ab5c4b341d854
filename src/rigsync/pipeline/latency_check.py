"""Whether the cameras are as late as the rig file says. A session shares one measurement."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import SIDECAR_NAME, append_entry, read_entries
from rigsync.pipeline.recording import Recording
from rigsync.quality.finding import Evidence, Finding, NotApplicable
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import Kind

MIN_EPISODE_S = 10.0
MAX_TRIES = 3


def latency_findings(
    episode: Evidence, recording: Recording, measure: bool | None
) -> Iterator[Finding]:
    """With `measure` None, only if the session has no result yet; with False, never."""
    if measure or (measure is None and is_latency_due(recording.bag)):
        conclusive = [_measure(recording)]
    else:
        conclusive = [streams for streams in _of_session(recording.bag).values() if streams]
    if not any(conclusive):
        raise NotApplicable(
            "the motion does not tell" if measure else "not measured; add --latency"
        )
    for name, (latency_ms, uncertainty_ms, reference) in conclusive[0].items():
        if {name, reference} <= episode.rig.streams.keys():
            latency_ms += episode.rig.streams[reference].latency_ms
            error_ms = latency_ms - episode.rig.streams[name].latency_ms
            limit_ms = max(episode.limits.max_latency_error_ms, 3 * uncertainty_ms)
            if abs(error_ms) > limit_ms:
                what = f"its latency is {latency_ms:.1f} ms, off the rig file's by"
                remedy = "Run `rigsync calibrate` with --write and --apply-to."
                measured = error_ms, limit_ms, "ms"
                yield episode.finding("latency", "review", name, None, measured, what, remedy)


def is_latency_due(bag: Bag) -> bool:
    """Whether this is a long enough episode of ours, in a session that has no result yet."""
    record = bag.record
    if not record or (record.stop_ns or 0) - (record.start_ns or 0) < MIN_EPISODE_S * 1e9:
        return False
    tried = _of_session(bag)
    return not any(tried.values()) and bag.sidecar not in tried and len(tried) < MAX_TRIES


def _measure(recording: Recording) -> dict[str, Any]:
    """By camera: how much later than the reference it is, the uncertainty, and the reference."""
    from rigsync.pipeline import motion  # OpenCV is slow to load, and most checks need none.
    from rigsync.timing.latency import estimate_latency

    rig, found = recording.rig, {}
    if joints := motion.read_joints(recording):
        reference = motion.moving_streams(rig)[0]
        for name in rig.of_kind(Kind.CAMERA):
            trace = motion.read_trace(recording, name, joints)
            if trace and (estimate := estimate_latency([trace])).latency_ms is not None:
                later_ms = estimate.latency_ms - rig.streams[reference].latency_ms
                found[name] = later_ms, estimate.uncertainty_ms, reference
    record = recording.bag.record
    if record and record.checksums and recording.bag.sidecar:
        with contextlib.suppress(OSError):
            append_entry(
                recording.bag.sidecar, "latency", session=_session(recording.bag), streams=found
            )
    return found


def _of_session(bag: Bag) -> dict[Path, dict[str, Any]]:
    """By sidecar, up to the first that tells anything. A session's takes lie side by side."""
    found: dict[Path, dict[str, Any]] = {}
    if bag.sidecar and bag.record:
        for sidecar in [bag.sidecar, *sorted(bag.sidecar.parent.parent.glob(f"*/{SIDECAR_NAME}"))]:
            with contextlib.suppress(
                DataError
            ):  # Another take's damage is reported with that take.
                for entry in read_entries(sidecar):
                    if entry["kind"] == "latency" and entry["session"] == _session(bag):
                        found[sidecar] = entry["streams"]
            if any(found.values()):
                break
    return found


def _session(bag: Bag) -> str:
    return str(bag.record and bag.record.folder.parent)
