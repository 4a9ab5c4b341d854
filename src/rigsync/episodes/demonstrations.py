"""The would-be episodes of a bag, each with its record: the whole bag, or the parts marked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import Entry, apply_changes
from rigsync.episodes.parts import Part, corrections_of_part, entries_about, find_parts
from rigsync.episodes.recording import Recording
from rigsync.spec.camera import load_calibrations
from rigsync.spec.errors import RejectedError
from rigsync.spec.labels import LabelRow
from rigsync.spec.options import Bounds, Options, plain_wording
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, LatencyFrom

# Finds the parts of a recording by a marker topic. A caller may remember what it found.
PartFinder = Callable[[Recording, str], list[Part]]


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
    part_number: int | None = None  # from 1, if it was cut from a longer recording

    @property
    def bag(self) -> Bag:
        """Return the bag that holds the demonstration."""
        return self.whole.bag

    @property
    def entries(self) -> list[Entry]:
        """Return those of its bag's sidecar entries that count for it, oldest first."""
        bag, episode_id = self.bag, self.record.episode_id
        return entries_about(bag.entries, bag.id, episode_id, self.bounds, self.trimmed)

    @property
    def record_for_gate(self) -> EpisodeRecord:
        """Return its record under its whole bag's id, for deciding whether it may enter a dataset.

        A program file names episodes by that id, and not by that of a part which was cut from one.
        """
        return self.record.model_copy(update={"episode_id": self.bag.id})

    @property
    def untrimmed(self) -> Recording:
        """Return the part of the recording that this demonstration covers, before any trim."""
        return self.whole.between(*self.bounds)

    def recording(self) -> Recording:
        """Return the part of the recording that this demonstration covers, after any trim.

        Raise a `RejectedError` if it is to start after the bag's end, or if a given time has it end
        well after that.
        """
        part, end_s = self.whole.between(*self.trimmed), self.bounds[1]
        if end_s and self.marker_topic is None:
            last_s = (self.whole.span_ns[1] - self.whole.origin_ns) / 1e9
            if end_s > last_s + max(2, last_s / 10):  # It may be in frames, or of another bag.
                cause = f"It is to end at {end_s:g} s, but the bag ends at {last_s:.1f} s"
                raise RejectedError(cause, "Give seconds, or leave the end empty.")
        return part

    @property
    def trimmed(self) -> Bounds:
        """Return its start and end, narrowed by a reviewer's trim. None is an open end.

        Both are in seconds from the bag's first message.
        """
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
    """Return a bag's demonstrations: the whole bag, or the parts that labels and given times cut.

    Each has the bag's record, or one made from the rig file. The options' task overrides that, a
    label overrides both, and a reviewer's correction overrides them all. No message is read, unless
    a rig file has to be drafted. Cutting by markers or rests is left to `marked_demonstrations`.
    """
    labels = options.labels or [LabelRow("", "", None, None, None, {})]
    recordings: dict[Path | None, Recording] = {}
    demonstrations: list[Demonstration] = []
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
        record = _on_reviewed_frames(bag.corrected(record), bag.entries, whole)
        uncut = _worded(Demonstration(whole, record, wordings=options.wordings))
        own = (label.start_s, label.end_s)
        for bounds in options.times if options.times and own == (None, None) else [own]:
            demonstrations.append(_cut(uncut, bounds, len(demonstrations) + 1))
    return demonstrations


def marked_demonstrations(
    demonstrations: list[Demonstration], topic: str | None, finder: PartFinder = find_parts
) -> list[Demonstration]:
    """Cut a bag's one uncut demonstration into the parts that the markers on `topic` delimit.

    The topic "idle" cuts at the robot's rests. A marker may give a part its outcome and task, or
    discard it. The list is returned as it is if `topic` is None, or if it is cut already.

    Raise a `RejectedError` if no part is found.
    """
    if topic is None or demonstrations[0].bounds != (None, None):
        return demonstrations
    (uncut,) = demonstrations
    cut = []
    for number, part in enumerate(finder(uncut.whole, topic), 1):
        marked = uncut.record.changed(
            outcome=part.outcome or uncut.record.outcome,
            instruction=part.instruction or uncut.record.instruction,
        )
        corrected = uncut.bag.corrected(marked)  # A reviewer outranks a marker.
        record = _on_reviewed_frames(corrected, uncut.bag.entries, uncut.whole)
        record = record.changed(discarded=record.discarded or part.discarded)
        cut.append(_cut(_worded(replace(uncut, record=record)), part.bounds, number, topic))
    return cut


def _worded(demonstration: Demonstration) -> Demonstration:
    """Return a demonstration with its task reworded as its `wordings` say, and with single spaces.

    If that changes the words, `reworded_from` keeps the old ones.
    """
    task = " ".join(demonstration.record.instruction.split())
    wording = demonstration.wordings.get(plain_wording(task), task)
    return replace(
        demonstration,
        record=demonstration.record.changed(instruction=wording),
        reworded_from=task if wording != task else demonstration.reworded_from,
    )


def _on_reviewed_frames(
    record: EpisodeRecord, entries: list[Entry], whole: Recording
) -> EpisodeRecord:
    """Return the record with its trim and subtasks moved to stay on the frames that a reviewer saw.

    They move by as much as the lead camera's latency has changed since the correction in `entries`
    that set them.
    """
    entries = [entry for entry in entries if entry["kind"] == "record"]
    if record.trim_s == (None, None) and not record.subtasks:
        return record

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


def _cut(
    uncut: Demonstration, bounds: Bounds, number: int, topic: str | None = None
) -> Demonstration:
    """Return one part of a demonstration, with an id and any corrections of its own.

    `bounds` are seconds from the bag's first message, and the id ends with the start in ms.
    `number` counts the parts from 1, and `topic` is that of the markers, if any. If both bounds are
    None, `uncut` itself is returned.
    """
    if bounds == (None, None):
        return uncut
    episode_id = f"{uncut.record.episode_id[:50]}-{round((bounds[0] or 0) * 1000)}ms"
    corrections = corrections_of_part(uncut.bag.entries, bounds)
    record = uncut.record.changed(episode_id=episode_id)
    record = apply_changes(record, corrections, f"The sidecar of {uncut.bag}")
    record = _on_reviewed_frames(record, corrections, uncut.whole)
    transforms = (*uncut.transforms, f"Cut from a longer bag by {topic or 'given times'}")
    part = replace(uncut, record=record, bounds=bounds, transforms=transforms)
    return _worded(replace(part, marker_topic=topic, part_number=number))
