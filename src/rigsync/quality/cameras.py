"""Whether the cameras are as late as the rig file says, and still where they were scanned.

A session shares one measurement of latency. Both measurements go to the sidecar, for reports.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import Entry
from rigsync.episodes.recording import Recording
from rigsync.quality.finding import Evidence, Finding, NotApplicable, Skip
from rigsync.spec.camera import load_calibration
from rigsync.spec.checks import Thresholds
from rigsync.spec.errors import DataError, RigsyncError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Mount

MIN_EPISODE_S = 10.0
MAX_TRIES = 3


class Measurement(NamedTuple):
    camera: str
    measure: str  # latency_ms or shift_px
    value: float
    expected: float
    is_off: bool
    uncertainty: float | None = None


def latency_findings(
    episode: Evidence, recording: Recording, measure: bool | None
) -> Iterator[Finding]:
    """With `measure` None, only if the session has no result yet; with False, never."""
    if measure is not False:
        measure_movement(recording.bag, recording.rig_file)
    if measure or (measure is None and is_latency_due(recording.bag)):
        conclusive = [_measure(recording, episode.limits)]
    else:
        conclusive = [streams for streams in _of_session(recording.bag).values() if streams]
    if not any(conclusive):
        raise NotApplicable(Skip.INCONCLUSIVE if measure else Skip.NOT_MEASURED)
    for name, (latency_ms, uncertainty_ms, reference) in conclusive[0].items():
        if {name, reference} <= episode.rig.streams.keys():
            latency_ms += episode.rig.streams[reference].latency_ms
            error_ms = latency_ms - episode.rig.streams[name].latency_ms
            limit_ms = _limit_ms(episode.limits.max_latency_error_ms, uncertainty_ms)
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
    return not any(tried.values()) and bag.path not in tried and len(tried) < MAX_TRIES


def measure_movement(bag: Bag, rig_file: RigFile) -> None:
    """Note, once, how far each fixed camera is from the reference picture beside `rig_file`."""
    cameras = rig_file.rig.of_kind(Kind.CAMERA)
    names = [n for n, s in cameras.items() if s.mount is Mount.FIXED and s.camera_info]
    if not names:
        return
    from rigsync.devices.camera_moved import camera_moved, reference_path  # It loads OpenCV.

    # A bag or a reference that cannot be read is reported by the checks and by preflight.
    with contextlib.suppress(RigsyncError, OSError):
        if not (bag.record and bag.record.checksums):
            return
        if any(entry["kind"] == "movement" for entry in bag.entries):
            return
        recording, found = Recording(bag), {}
        for name in names:
            reference, stored = reference_path(rig_file, name), bag.record.streams.get(name)
            # After a new scan, the picture on disk is no longer this episode's reference.
            is_own = stored and stored.camera_info == load_calibration(rig_file, name)
            if reference and is_own and name in recording.series:
                (picture,) = recording.pictures(name, [len(recording.series[name].stamps_ns) - 1])
                movement = camera_moved(reference, picture.frame.to_ndarray(format="rgb24"))
                found[name] = {"shift_px": movement.shift_px, "moved": movement.moved}
        if found:
            bag.append("movement", streams=found)


def camera_measurements(record: EpisodeRecord, entries: list[Entry]) -> list[Measurement]:
    """Those in one episode's sidecar."""
    last = {entry["kind"]: entry for entry in entries}
    found, latency = [], last.get("latency", {})
    allowed_ms = latency.get("limit_ms") or Thresholds().max_latency_error_ms
    for name, (later_ms, uncertainty_ms, reference) in latency.get("streams", {}).items():
        if {name, reference} <= record.streams.keys():
            latency_ms = later_ms + record.streams[reference].latency_ms
            assumed_ms = record.streams[name].latency_ms
            is_off = abs(latency_ms - assumed_ms) > _limit_ms(allowed_ms, uncertainty_ms)
            figures = round(latency_ms, 2), assumed_ms, is_off, uncertainty_ms
            found.append(Measurement(name, "latency_ms", *figures))
    for name, movement in last.get("movement", {}).get("streams", {}).items():
        if (shift_px := movement["shift_px"]) is not None:
            found.append(Measurement(name, "shift_px", round(shift_px, 2), 0, movement["moved"]))
    return found


def _limit_ms(allowed_ms: float, uncertainty_ms: float) -> float:
    return max(allowed_ms, 3 * uncertainty_ms)


def _measure(recording: Recording, limits: Thresholds) -> dict[str, Any]:
    """By camera: how much later than the reference it is, the uncertainty, and the reference."""
    from rigsync.calibration import motion  # OpenCV is slow to load, and most checks need none.
    from rigsync.timing.latency import estimate_latency

    rig, found = recording.rig, {}
    if joints := motion.read_joints(recording):
        reference = motion.moving_streams(rig)[0]
        for name in rig.of_kind(Kind.CAMERA):
            trace = motion.read_trace(recording, name, joints)
            if trace and (estimate := estimate_latency([trace])).latency_ms is not None:
                later_ms = estimate.latency_ms - rig.streams[reference].latency_ms
                found[name] = later_ms, estimate.uncertainty_ms, reference
    if recording.bag.record:
        with contextlib.suppress(DataError):  # A read-only disk can still be checked.
            content = {"session": _session(recording.bag), "limit_ms": limits.max_latency_error_ms}
            recording.bag.append("latency", streams=found, **content)
    return found


def _of_session(bag: Bag) -> dict[Path, dict[str, Any]]:
    """By bag, up to the first that tells anything."""
    found: dict[Path, dict[str, Any]] = {}
    for each in [bag, *bag.peers()] if bag.record else ():
        with contextlib.suppress(DataError):  # Another take's damage is reported with that take.
            for entry in each.entries:
                if entry["kind"] == "latency" and entry["session"] == _session(bag):
                    found[each.path] = entry["streams"]
        if any(found.values()):
            break
    return found


def _session(bag: Bag) -> str:
    return str(bag.record and bag.record.folder.parent)
