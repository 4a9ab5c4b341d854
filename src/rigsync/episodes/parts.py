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
    """Find the parts of a recording that the markers on a topic delimit.

    The topic "idle" stands for cutting at the robot's rests. Raise a `RejectedError` if no part is
    found.
    """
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
    """Return the kind and content under which to store a sidecar entry on one part of a bag.

    A correction becomes a `part_record` with the part's id and bounds, and a person's verdict gains
    the bounds. Any other entry stays as it is.
    """
    if kind == "record":
        return PART_RECORD, content | {"episode_id": episode_id, "part_s": list(bounds)}
    if content.get("by") == "person":
        return kind, content | {"bounds_s": list(bounds)}
    return kind, content


def has_decisions_on_parts(entries: list[Entry]) -> bool:
    """Tell whether a person has judged or corrected any one part of a recording."""
    return any(entry["kind"] == PART_RECORD or "bounds_s" in entry for entry in entries)


def corrections_of_part(entries: list[Entry], bounds: Bounds) -> list[Entry]:
    """Return the sidecar entries that correct the part with these bounds, as of the kind `record`.

    The cuts may have moved since, as long as the old and the new part hold each other's middle.
    """
    return [entry | {"kind": "record"} for entry in entries if _corrects(entry, bounds)]


def entries_about(
    entries: list[Entry], bag_id: str, episode_id: str, bounds: Bounds, trimmed: Bounds
) -> list[Entry]:
    """Return those of a recording's entries that count for one episode of it, under that one's id.

    A part's rejection counts for any episode that keeps the middle of that part, so another cut
    does not bring it back. A verdict on the whole recording counts for each part, but accepting the
    whole overrules no verdict on a part.
    """
    on_parts = [entry for entry in entries if "bounds_s" in entry]
    last_verdicts = {tuple(entry["bounds_s"]): entry for entry in on_parts}
    counted = [entry for entry in on_parts if tuple(entry["bounds_s"]) == bounds]
    counted += [entry for entry in last_verdicts.values() if _rejects(entry, trimmed)]
    about = []
    for entry in entries:
        subject = entry.get("episode_id", episode_id)
        if entry["kind"] == PART_RECORD:
            counts = episode_id != bag_id and _corrects(entry, bounds)
        elif "bounds_s" in entry:
            counts = entry in counted
        elif subject == bag_id != episode_id:
            is_rejection = entry.get("standing") == Standing.EXCLUDED
            counts = entry.get("by") == "person" and (is_rejection or not counted)
        else:
            counts = subject == episode_id
        if counts and entry["kind"] == PART_RECORD:
            about.append(entry | {"kind": "record"})
        elif counts:
            about.append(entry if subject == episode_id else entry | {"episode_id": episode_id})
    return about


def _corrects(entry: Entry, bounds: Bounds) -> bool:
    """Tell whether an entry corrects the part with these bounds, even if its cuts have moved."""
    if entry["kind"] != PART_RECORD:
        return False
    return _holds_middle(bounds, entry["part_s"]) and _holds_middle(entry["part_s"], bounds)


def _rejects(verdict: Entry, bounds: Bounds) -> bool:
    """Tell whether a verdict rejects a part whose middle lies within these bounds."""
    return verdict["standing"] == Standing.EXCLUDED and _holds_middle(bounds, verdict["bounds_s"])


def _holds_middle(bounds: Bounds, part: Bounds) -> bool:
    """Tell whether the middle of a part lies within these bounds."""
    first_s, last_s = part
    # Where a part runs on to the end of its recording, its start has to stand for it.
    middle_s = (first_s or 0) if last_s is None else ((first_s or 0) + last_s) / 2
    start_s, end_s = bounds
    return (start_s or 0) <= middle_s < (math.inf if end_s is None else end_s)
