"""Keep a calibration: in the rig file, and in the sidecars of episodes recorded before it."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.calibration.calibrate import LatencyReport
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_edit import replace_text, with_values


def write_rig_file(path: Path, report: LatencyReport) -> list[str]:
    """Write the measured latencies into a rig file, and return the names of those streams.

    Each also gets the date, method and uncertainty under `calibration`, and nothing else changes. A
    stream without a figure is skipped, and with none the file is not touched.
    """
    values: dict[tuple[str, ...], object] = {}
    for name, (latency_ms, calibration) in (measured := _measured(report)).items():
        values["streams", name, "latency_ms"] = latency_ms
        values |= {("streams", name, "calibration", k): v for k, v in calibration.items()}
    if values:
        replace_text(path, RigFile(with_values(RigFile.load(path), values), str(path)).text)
    return list(measured)


def apply_to_episodes(
    bags: Iterable[Bag],
    report: LatencyReport,
    since: datetime.date = datetime.date.min,
    until: datetime.date = datetime.date.max,
) -> list[Path]:
    """Add the measured latencies to the sidecars of earlier bags, and return the changed paths.

    Only finished episodes of the report's rig count, if they have its reference stream and are of
    the UTC days `since` to `until`, both included. Each latency is shifted by the difference
    between the episode's latency of the reference and the report's.
    """
    # All are read before any is changed, so that a damaged bag leaves no job half done.
    records = [(bag, bag.record) for bag in bags]
    corrected = []
    for bag, record in records:
        if record is None or not record.checksums or record.rig_id != report.rig.rig.id:
            continue
        is_any_day = (since, until) == (datetime.date.min, datetime.date.max)
        is_chosen = is_any_day or str(since) <= record.date <= str(until)
        if report.reference not in record.streams or not is_chosen:
            continue
        # Latencies are differences, so they move with what that day took the reference's to be.
        shift_ms = record.streams[report.reference].latency_ms
        shift_ms -= report.rig.streams[report.reference].latency_ms
        streams = record.model_dump(mode="json")["streams"]
        for name, (latency_ms, calibration) in _measured(report).items():
            if stream := streams.get(name):
                stream["latency_ms"] = round(latency_ms + shift_ms, 2)
                stream["calibration"] = (stream["calibration"] or {}) | calibration
        if record.changed(streams=streams) != record:
            bag.append("record", changes={"streams": streams})
            corrected.append(bag.path)
    return corrected


def _measured(report: LatencyReport) -> dict[str, tuple[float, dict[str, Any]]]:
    """Return each measured latency in ms with its date, method and uncertainty, by stream."""
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    origin = {"date": today, "method": report.method}
    return {
        name: (estimate.latency_ms, origin | {"uncertainty_ms": estimate.uncertainty_ms})
        for name, estimate in report.streams.items()
        if estimate.latency_ms is not None
    }
