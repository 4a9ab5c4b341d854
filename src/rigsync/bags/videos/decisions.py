"""Keep people's decisions on a take when it gains or loses a video, and with that a new id.

Each decision is also filed under every video of the take, where a later take finds it.
"""

from __future__ import annotations

from collections.abc import Iterable

from rigsync.bags.sidecar import Entry, digest, read_entries
from rigsync.bags.sidecar_places import SidecarPlaces
from rigsync.spec.vocabulary import Standing

# These count from the take's first frame, which another set of cameras moves.
_TIMED_FIELDS = {"trim_s", "subtasks"}


def inherited_decisions(videos: Iterable[SidecarPlaces], take_id: str) -> list[Entry]:
    """Return the review decisions that still hold from earlier groupings of these video files.

    A take is one demonstration's set of files, and gets a new id when it gains or loses a video.
    The result is sidecar entries for `take_id`: the corrections oldest first, and then any verdict.

    A rejection and a correction hold. An acceptance does not, since nobody has seen the new files.
    Trims, cuts and subtasks cannot be placed any more, and so give a verdict of `needs_review`.
    """
    filed = (entry for video in videos for file in video.files for entry in read_entries(file))
    earlier = {digest(entry): entry for entry in filed if entry["take_id"] != take_id}
    decisions = []
    verdict = None
    lost_times = None
    for entry in sorted(earlier.values(), key=lambda entry: str(entry["time"])):
        is_of_part = entry.get("episode_id", entry["take_id"]) != entry["take_id"]
        if is_of_part or entry.get("changes", {}).keys() & _TIMED_FIELDS:
            lost_times = entry
        if entry["kind"] == "record":
            changes = {k: v for k, v in entry["changes"].items() if k not in _TIMED_FIELDS}
            decisions.append(entry | {"changes": changes})
        elif entry["kind"] == "verdict" and not is_of_part:
            verdict = entry
    if verdict and verdict["standing"] == Standing.EXCLUDED:
        decisions.append(verdict | {"episode_id": take_id})
    elif lost_times:
        why = "its files have changed since it was trimmed, cut or given subtasks"
        signature = {key: lost_times[key] for key in ("version", "time", "by", "name")}
        held = {"kind": "verdict", "standing": Standing.NEEDS_REVIEW.value, "why": why}
        decisions.append(signature | held | {"episode_id": take_id})
    return decisions
