"""The parts of a long recording: where they lie, and what people have decided about each.

A part has no file of its own, so decisions on it lie in its recording's sidecar, under its id.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rigsync.bags.markers import read_markers
from rigsync.bags.sidecar import Entry
from rigsync.episodes.recording import Recording
from rigsync.episodes.rests import demonstrations_in
from rigsync.spec.errors import RejectedError
from rigsync.spec.options import CUT_AT_RESTS, Bounds
from rigsync.spec.vocabulary import Outcome, Standing

# The kind of a sidecar entry that corrects the record of one part alone.
PART_RECORD = "part_record"


class Part(NamedTuple):
    """One demonstration in a long recording, with whatever its markers say of it."""

    bounds: Bounds
    outcome: Outcome | None = None
    instruction: str | None = None
    discarded: bool = False


def find_parts(whole: Recording, topic: str) -> list[Part]:
    """Find the parts that a marker topic delimits, or with `idle` those between the rests."""
    if topic == CUT_AT_RESTS:
        return [Part(bounds) for bounds in demonstrations_in(whole)]
    parts = []
    for marked in read_markers(whole.bag, topic):
        times_ns = np.array([marked.start_ns, marked.stop_ns or marked.start_ns])
        start_s, stop_s = (whole.clock.from_received(times_ns) - whole.origin_ns) / 1e9
        bounds = float(start_s), float(stop_s) if marked.stop_ns else None
        parts.append(Part(bounds, marked.outcome, marked.instruction, marked.discarded))
    if not parts:
        raise RejectedError(f"No marker on {topic} starts an episode", "Give the times instead.")
    return parts


def as_entry_on_part(
    kind: str, content: dict[str, Any], episode_id: str, bounds: Bounds
) -> tuple[str, dict[str, Any]]:
    """Return the kind and content under which an entry is stored if it concerns one part alone."""
    if kind == "record":
        return PART_RECORD, content | {"episode_id": episode_id}
    if content.get("by") == "person":
        return kind, content | {"bounds_s": list(bounds)}
    return kind, content


def has_decisions_on_parts(entries: list[Entry]) -> bool:
    """Tell whether a person has judged or corrected any one part of a recording."""
    return any(entry["kind"] == PART_RECORD or "bounds_s" in entry for entry in entries)


def corrections_of_part(entries: list[Entry], episode_id: str) -> list[Entry]:
    """Return the corrections of one part, in the form of those of a whole recording."""
    return [
        entry | {"kind": "record"}
        for entry in entries
        if entry["kind"] == PART_RECORD and entry["episode_id"] == episode_id
    ]


def entries_about(
    entries: list[Entry], bag_id: str, episode_id: str, bounds: Bounds
) -> list[Entry]:
    """Return those of a recording's entries that count for one episode of it, under that one's id.

    A person's verdict on the whole recording counts for each part. A part's rejection counts for
    any episode that holds the middle of that part, so another cut does not bring it back.
    """
    last_verdicts = {entry["episode_id"]: entry for entry in entries if "bounds_s" in entry}
    about = []
    for entry in entries:
        subject = entry.get("episode_id", episode_id)
        if subject == episode_id:
            about.append(entry | {"kind": "record"} if entry["kind"] == PART_RECORD else entry)
        elif entry.get("by") == "person" and (
            subject == bag_id or (entry is last_verdicts.get(subject) and _rejects(entry, bounds))
        ):
            about.append(entry | {"episode_id": episode_id})
    return about


def _rejects(verdict: Entry, bounds: Bounds) -> bool:
    """Tell whether a verdict rejects a part whose middle lies within these bounds."""
    first_s, last_s = verdict["bounds_s"]
    # Where a part runs on to the end of its recording, its start has to stand for it.
    middle_s = (first_s or 0) if last_s is None else ((first_s or 0) + last_s) / 2
    start_s, end_s = bounds
    is_within = (start_s or 0) <= middle_s < (math.inf if end_s is None else end_s)
    return is_within and verdict["standing"] == Standing.EXCLUDED
