"""Whether the cameras are as late as the rig file says, and still where they were scanned.

Both measurements lie in the sidecar, where reports find them too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import Entry
from rigsync.episodes.recording import Recording
from rigsync.quality.finding import Evidence, Finding, NotApplicable, Skip
from rigsync.spec.camera import load_calibration
from rigsync.spec.checks import Thresholds
from rigsync.spec.errors import RigsyncError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, LatencyFrom, Mount
from rigsync.timing.estimate import Doubt, Estimate


class CameraFigure(NamedTuple):
    camera: str
    measure: str  # latency_ms or shift_px
    value: float
    expected: float
    is_off: bool
    uncertainty: float | None = None


def latency_findings(episode: Evidence, recording: Recording) -> Iterator[Finding]:
    """Find the streams whose latency in the rig file disagrees with the one that was measured.

    The measurement is that of the episode's session, and is not made here. Raise `NotApplicable` if
    no stream has one.
    """
    known = {n: latency for n, latency in recording.latencies.items() if n in episode.rig.streams}
    if all(latency.found.doubt for latency in known.values()):
        is_tried = any(latency.found.doubt is not Doubt.UNMEASURED for latency in known.values())
        raise NotApplicable(Skip.INCONCLUSIVE if is_tried else Skip.NOT_MEASURED)
    allowed_ms = episode.limits.max_latency_error_ms
    for name, stream_latency in known.items():
        if stream_latency.origin is LatencyFrom.GIVEN and stream_latency.is_off(allowed_ms):
            found_ms = stream_latency.found.latency_ms or 0.0
            what = f"its latency is {found_ms:.1f} ms, off the rig file's by"
            remedy = (
                "Remove its 'latency_ms', or run `rigsync calibrate` with --write and --apply-to."
            )
            measured = (
                found_ms - stream_latency.latency_ms,
                stream_latency.found.limit_ms(allowed_ms),
                "ms",
            )
            yield episode.finding("latency", "review", name, None, measured, what, remedy)


def measure_movement(bag: Bag, rig_file: RigFile) -> None:
    """Add to a bag's sidecar how far each fixed camera's last image is from its reference image.

    The reference is that of the board scan beside `rig_file`. A camera that has none, or has been
    scanned again since, is passed over. Nothing is done for a bag that is already measured or has
    no stored checksums, and errors in reading or writing are ignored.
    """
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
        recording, movements = Recording(bag), {}
        for name in names:
            reference, stored = reference_path(rig_file, name), bag.record.streams.get(name)
            # After a new scan, the image on disk is no longer this episode's reference.
            is_own = stored and stored.camera_info == load_calibration(rig_file, name)
            if reference and is_own and name in recording.series:
                (image,) = recording.images(name, [len(recording.series[name].stamps_ns) - 1])
                movement = camera_moved(reference, image.frame.to_ndarray(format="rgb24"))
                movements[name] = {"shift_px": movement.shift_px, "moved": movement.moved}
        if movements:
            bag.append("movement", streams=movements)


def camera_measurements(record: EpisodeRecord, entries: list[Entry]) -> list[CameraFigure]:
    """List the latest measured latencies and image shifts among one episode's sidecar entries.

    Each comes with the value that was expected, and with whether it is too far off that. Latencies
    are in ms, and shifts in pixels. What was not measured is left out.
    """
    last = {entry["kind"]: entry for entry in entries}
    measurements, latency = [], last.get("latency", {})
    allowed_ms = latency.get("limit_ms") or Thresholds().max_latency_error_ms
    for name, (later_ms, uncertainty_ms, reference) in latency.get("streams", {}).items():
        if {name, reference} <= record.streams.keys():
            latency_ms = later_ms + record.streams[reference].latency_ms
            stored = record.streams[name]
            is_applied = name in latency.get("applied", ()) and not stored.calibration
            assumed_ms = round(latency_ms, 2) if is_applied else stored.latency_ms
            is_off = abs(latency_ms - assumed_ms) > Estimate(0, uncertainty_ms).limit_ms(allowed_ms)
            figures = round(latency_ms, 2), assumed_ms, is_off, uncertainty_ms
            measurements.append(CameraFigure(name, "latency_ms", *figures))
    for name, movement in last.get("movement", {}).get("streams", {}).items():
        if (shift_px := movement["shift_px"]) is not None:
            measurements.append(
                CameraFigure(name, "shift_px", round(shift_px, 2), 0, movement["moved"])
            )
    return measurements
