"""The would-be episodes of a bag, each with its record: the whole bag, or the parts marked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.markers import read_markers
from rigsync.episodes.recording import Recording
from rigsync.episodes.rests import demonstrations_in
from rigsync.spec.camera import load_calibrations
from rigsync.spec.errors import RejectedError
from rigsync.spec.labels import LabelRow
from rigsync.spec.options import CUT_AT_RESTS, Bounds, Options, plain_wording
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, LatencyFrom


@dataclass(frozen=True)
class Demonstration:
    """One demonstration in a recording, with its record, before it is checked or aligned.

    `bounds` are seconds from the bag's first message. `transforms` lists what was done to it so
    far.
    """

    whole: Recording
    record: EpisodeRecord
    bounds: Bounds = (None, None)
    transforms: tuple[str, ...] = ()
    reworded_from: str | None = None
    marker_topic: str | None = None  # if that gave the bounds
    wordings: Mapping[str, str] = field(default_factory=dict)  # for the tasks that markers give

    @property
    def bag(self) -> Bag:
        return self.whole.bag

    def recording(self) -> Recording:
        """Return the part of the recording that this demonstration covers, after any trim."""
        part, end_s = self.whole.between(*self.trimmed), self.bounds[1]
        if end_s and self.marker_topic is None:
            last_s = (self.whole.span_ns[1] - self.whole.origin_ns) / 1e9
            if end_s > last_s + max(2, last_s / 10):  # It may be in frames, or of another bag.
                cause = f"It is to end at {end_s:g} s, but the bag ends at {last_s:.1f} s"
                raise RejectedError(cause, "Give seconds, or leave the end empty.")
        return part

    @property
    def trimmed(self) -> Bounds:
        """Return its start and end in seconds, narrowed by a reviewer's trim."""
        starts, ends = (
            [t for t in pair if t is not None]
            for pair in zip(self.bounds, self.record.trim_s, strict=True)
        )
        return max(starts, default=None), min(ends, default=None)

    @property
    def fingerprint(self) -> object:
        """Return everything besides its samples that decides the episode, as JSON data.

        Defaults are left out, so that a new setting in a later release changes nothing.
        """
        record = self.record.model_dump(mode="json", exclude_defaults=True)
        # Drivers are done once the bag is written, and a store has them without their secrets.
        live = {"streams": {"__all__": {"driver"}}}
        rig = self.whole.rig.model_dump(mode="json", exclude_defaults=True, exclude=live)
        allowed_ms = self.whole.rig.checks.max_latency_error_ms
        latencies = {
            name: [
                latency.origin,
                latency.origin is LatencyFrom.GIVEN and latency.is_off(allowed_ms),
            ]
            for name, latency in self.whole.latencies.items()
        }
        # An episode of a dataset keeps its id when it is edited or written anew.
        content = [self.bag.content_key] if self.bag.content_key != self.bag.id else []
        return record, rig, self.bounds, latencies, *content


def planned_demonstrations(bag: Bag, options: Options) -> list[Demonstration]:
    """Return a bag's demonstrations, as far as labels and given times cut it.

    No message is read. `marked_demonstrations` then cuts by markers or rests.
    """
    labels = options.labels or [LabelRow("", "", None, None, None, {})]
    recordings: dict[Path | None, Recording] = {}
    demonstrations = []
    for label in labels:
        if label.rig not in recordings:
            rig_file = RigFile.load(label.rig) if label.rig else options.rig_file
            recordings[label.rig] = Recording(bag, rig_file, options.changes, options.fallback)
        whole = recordings[label.rig]
        record = bag.record or EpisodeRecord.of_rig(
            whole.rig,
            load_calibrations(whole.rig_file),
            episode_id=bag.id,
            software_version=UNKNOWN,
        )
        overrides: dict[str, Any] = {"instruction": options.task} if options.task else {}
        record = record.changed(**overrides | label.changes)
        # A reviewer has seen the episode, and a label was only typed for it.
        record = _on_reviewed_frames(bag.corrected(record), whole)
        record = record.changed(instruction=" ".join(record.instruction.split()))
        wording = options.wordings.get(plain_wording(record.instruction), record.instruction)
        was = record.instruction if wording != record.instruction else None
        own = (label.start_s, label.end_s)
        for bounds in options.times if options.times and own == (None, None) else [own]:
            worded = record.changed(instruction=wording)
            demonstrations.append(
                Demonstration(whole, worded, bounds, reworded_from=was, wordings=options.wordings)
            )
    return [_cut(demonstration, demonstration.bounds) for demonstration in demonstrations]


def marked_demonstrations(
    demonstrations: list[Demonstration], topic: str | None
) -> list[Demonstration]:
    """Cut a demonstration that has no bounds yet by a marker topic, or at its rests."""
    if topic is None or demonstrations[0].bounds != (None, None):
        return demonstrations
    (demonstration,), cut = demonstrations, []
    if topic == CUT_AT_RESTS:
        return [
            _cut(demonstration, bounds, topic) for bounds in demonstrations_in(demonstration.whole)
        ]
    for marked in read_markers(demonstration.whole.bag, topic):
        times_ns = np.array([marked.start_ns, marked.stop_ns or marked.start_ns])
        start_s, stop_s = (
            demonstration.whole.clock.from_received(times_ns) - demonstration.whole.origin_ns
        ) / 1e9
        outcome = marked.outcome or demonstration.record.outcome
        instruction = marked.instruction or demonstration.record.instruction
        wording = demonstration.wordings.get(plain_wording(instruction), instruction)
        record = demonstration.bag.corrected(
            demonstration.record.changed(outcome=outcome, instruction=wording)
        )
        record = record.changed(discarded=record.discarded or marked.discarded)
        bounds = float(start_s), float(stop_s) if marked.stop_ns else None
        was = instruction if wording != instruction else demonstration.reworded_from
        cut.append(_cut(replace(demonstration, record=record, reworded_from=was), bounds, topic))
    if not cut:
        raise RejectedError(f"No marker on {topic} starts an episode", "Give the times instead.")
    return cut


def _on_reviewed_frames(record: EpisodeRecord, whole: Recording) -> EpisodeRecord:
    """Keep trims and subtasks on the frames that the reviewer saw, whatever was measured since."""
    if record.trim_s == (None, None) and not record.subtasks:
        return record
    entries = [entry for entry in whole.bag.entries if entry["kind"] == "record"]

    def shift_s(field: str) -> float:
        last = next((entry for entry in reversed(entries) if field in entry["changes"]), {})
        return (
            float(last.get("lead_latency_ms", whole.lead_latency_ms) - whole.lead_latency_ms) / 1e3
        )

    start_s, end_s = record.trim_s
    trim_s = start_s and max(start_s + shift_s("trim_s"), 0), end_s and end_s + shift_s("trim_s")
    subtasks = [
        subtask.model_dump() | {"start_ns": subtask.start_ns + round(shift_s("subtasks") * 1e9)}
        for subtask in record.subtasks
    ]
    return record.changed(trim_s=trim_s, subtasks=subtasks)


def _cut(demonstration: Demonstration, bounds: Bounds, topic: str | None = None) -> Demonstration:
    if bounds == (None, None):
        return demonstration
    episode_id = f"{demonstration.record.episode_id[:50]}-{round((bounds[0] or 0) * 1000)}ms"
    transforms = (*demonstration.transforms, f"Cut from a longer bag by {topic or 'given times'}")
    record = demonstration.record.changed(episode_id=episode_id)
    return replace(
        demonstration, record=record, bounds=bounds, transforms=transforms, marker_topic=topic
    )
