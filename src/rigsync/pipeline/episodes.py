"""Build the episodes of a recording: features, pictures and provenance."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rigsync.bags.footage import read_pictures
from rigsync.bags.pictures import Picture, fit
from rigsync.datasets.episode import FEATURES, Camera, Episode, Vector
from rigsync.pipeline.recording import Recording
from rigsync.spec.errors import DataError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import Kind, OnGap
from rigsync.timing.align import Alignment
from rigsync.timing.sampling import blend

MIN_STEPS = 2
# Steps follow the lead's frames, so a wrong rate_hz would stretch or shrink time by this much.
MAX_TIME_ERROR = 0.05


class RejectedError(DataError):
    """The bag can be read, but its episode is unfit for a dataset."""


def build_episodes(recording: Recording, record: EpisodeRecord, settings: Any) -> list[Episode]:
    """One episode, or one for each stretch between gaps where the rig file says to split."""
    rig, whole = recording.rig, recording.alignment
    _check_rate(recording)
    gaps = whole.gaps(rig)
    if gaps and rig.on_gap is OnGap.REJECT:
        gap = min(gaps, key=lambda gap: gap.first)
        at_s = (whole.steps_ns[gap.first] - recording.origin_ns) / 1e9
        cause = f"'{gap.stream}' has no sample for {gap.end - gap.first} steps from {at_s:.2f} s"
        raise RejectedError(cause, "Set 'on_gap: split' in the rig file to keep the rest.")
    parts = [part for part in whole.split(gaps) if len(part.steps_ns) >= MIN_STEPS]
    if not parts:
        raise RejectedError(f"It has fewer than {MIN_STEPS} usable steps", "Record it again.")
    return [
        Episode(
            id=f"{record.episode_id}.{number}" if gaps else record.episode_id,
            task=record.instruction,
            outcome=record.outcome.value,
            robot=rig.rig.robot,
            fps=rig.fps,
            steps=len(part.steps_ns),
            vectors=_features(recording, part) | _sync_columns(recording, part),
            cameras=_cameras(recording, part),
            provenance=_provenance(recording, part, record, settings),
        )
        for number, part in enumerate(parts)
    ]


def _check_rate(recording: Recording) -> None:
    rig, steps_ns = recording.rig, recording.alignment.steps_ns
    elapsed = (steps_ns[-1] - steps_ns[0]) / 1e9 * rig.fps if len(steps_ns) else 0
    if rig.lead and abs(len(steps_ns) - 1 - elapsed) > MAX_TIME_ERROR * elapsed + 1:
        rate_hz = 1e9 / np.median(np.diff(recording.series[rig.lead].stamps_ns))
        declared_hz = rig.streams[rig.lead].rate_hz
        cause = f"The lead '{rig.lead}' runs at {rate_hz:.1f} Hz, not at {declared_hz:g} Hz"
        raise RejectedError(cause, "Correct its 'rate_hz', and keep 'fps' at or below it.")


def _features(recording: Recording, part: Alignment) -> dict[str, Vector]:
    rig, vectors = recording.rig, {}
    for feature, kinds in FEATURES.items():
        streams = {name: s for name, s in rig.of_kind(*kinds).items() if name in part.matches}
        columns = []
        for name, stream in streams.items():
            match, values = part.matches[name], recording.series[name].values
            columns.append(blend(stream, values[match.before], values[match.after], match.weight))
        if columns:
            vectors[feature] = Vector(
                tuple(dimension for name in streams for dimension in rig.dimension_names(name)),
                tuple(unit for stream in streams.values() for unit in stream.field_units),
                np.hstack(columns).astype(np.float32),
            )
    return vectors


def _sync_columns(recording: Recording, part: Alignment) -> dict[str, Vector]:
    names, matches = tuple(part.matches), part.matches.values()
    stamps = [recording.series[name].stamps_ns[part.matches[name].closest] for name in names]
    columns: dict[str, tuple[str, list[Any]]] = {
        "sync.stamp_ns": ("ns", stamps),
        "sync.skew_ms": ("ms", [(match.skew_ns / 1e6).astype(np.float32) for match in matches]),
        "sync.valid": ("1", [match.valid for match in matches]),
    }
    return {
        key: Vector(names, (unit,) * len(names), np.stack(values, axis=1))
        for key, (unit, values) in columns.items()
    }


def _cameras(recording: Recording, part: Alignment) -> dict[str, Camera]:
    cameras = {}
    for name, match in part.matches.items():
        stream = recording.rig.streams[name]
        if stream.is_picture:
            pictures = partial(_pictures, recording, name, match.closest.tolist())
            frame = next(pictures()).frame
            cameras[name] = Camera(frame.height, frame.width, stream.kind is Kind.DEPTH, pictures)
    return cameras


def _pictures(recording: Recording, name: str, indices: list[int]) -> Iterator[Picture]:
    for picture in read_pictures(recording.bag, name, recording.series[name], indices):
        yield fit(picture, recording.rig.streams[name])


def _provenance(
    recording: Recording, part: Alignment, record: EpisodeRecord, settings: Any
) -> dict[str, Any]:
    streams = {}
    for name, match in part.matches.items():
        streams[name] = {
            "stamps_from": recording.samples[name].stamp_sources,
            "latency_ms": recording.rig.streams[name].latency_ms,
            "invalid_steps": int((~match.valid).sum()),
        }
        if recording.rig.streams[name].is_picture:
            reused = (np.diff(match.closest) == 0) & match.valid[1:]
            streams[name]["reused_frames"] = int(reused.sum())
    return {
        "bag": {"name": recording.bag.path.resolve().name, "sha256": recording.bag.checksums},
        "record": record.model_dump(mode="json"),
        "rig_file": recording.rig_file.text,
        "settings": settings,
        "first_step_ns": int(part.steps_ns[0]),
        "last_step_ns": int(part.steps_ns[-1]),
        "streams": streams,
        "notes": recording.notes,
    }
