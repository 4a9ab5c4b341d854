"""List the episodes of a library, and add reviewers' verdicts and corrections to them."""

from __future__ import annotations

import datetime
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import ValidationError

from rigsync.bags.sidecar import digest
from rigsync.pipeline.library import Entry, Library, Summary
from rigsync.pipeline.playback import playable
from rigsync.pipeline.takes import Take
from rigsync.quality.trail import Standing, Verdict
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import Model, suggest
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN, Tag

# The rest of a record was measured, and is not a reviewer's to change.
CORRECTABLE = (
    "instruction",
    "outcome",
    "reason",
    "notes",
    "operator_id",
    "task_id",
    "scene_id",
    "session_id",
    "site_id",
    "rig_id",
    "kit_serial",
    "protocol_version",
    "recorded_on",
    "discarded",
    "tags",
    "trim_s",
)
# These say something about an episode, and repair nothing.
_REMARKS = {"tags", "notes"}
_MIN_STEPS = 2

State = Literal["passed", "needs_review", "excluded", "repaired", "unchecked", "unreadable"]


class Filter(Model):
    """What is not given matches everything. Dates are inclusive."""

    verdict: State | Literal["queue"] | None = None
    instruction: str | None = None
    operator_id: str | None = None
    rig_id: str | None = None
    since: datetime.date | None = None
    until: datetime.date | None = None


def state_of(summary: Summary) -> str:
    return "unreadable" if summary.problem else str(summary.standing or "unchecked")


def revision_of(entries: list[Entry]) -> int:
    """How many changes people have made."""
    return sum(entry.get("by") == "person" for entry in entries)


class Review:
    """`sample_share` of the episodes that the rules passed are queued too."""

    def __init__(self, library: Library, sample_share: float = 0.1) -> None:
        self.library, self._sample_share = library, sample_share
        self._writing = threading.Lock()

    def is_queued(self, summary: Summary) -> bool:
        if summary.discarded or summary.problem:
            return False
        if summary.standing is Standing.PASSED and not summary.reviewers:
            # Drawn from the id alone, so that every reviewer, on every day, gets the same sample.
            return int(digest("sample", summary.episode_id), 16) < self._sample_share * 16**16
        return summary.standing is Standing.NEEDS_REVIEW

    def select(self, summaries: list[Summary], wanted: Filter) -> list[Summary]:
        """Oldest first."""
        same = wanted.model_dump(
            include={"instruction", "operator_id", "rig_id"}, exclude_none=True
        )
        tests: list[Callable[[Summary], bool]] = [
            lambda each: all(getattr(each, key) == value for key, value in same.items())
        ]
        if wanted.verdict == "queue":
            tests.append(self.is_queued)
        elif wanted.verdict:
            tests.append(lambda each: state_of(each) == wanted.verdict)
        if wanted.since or wanted.until:
            first, last = str(wanted.since or "0"), str(wanted.until or "9999-12-31")
            tests.append(lambda each: each.date != UNKNOWN and first <= each.date <= last)
        chosen = [each for each in summaries if all(test(each) for test in tests)]
        return sorted(chosen, key=lambda each: (each.date, each.start_ns or 0, each.episode_id))

    def judge(
        self, episode_id: str, reviewer: str, accept: bool, why: str = "", seen: int | None = None
    ) -> None:
        """`seen` is the revision that the reviewer had before them."""
        with self._writing:
            entries = self._entries_as_seen(episode_id, seen)
            is_repaired = any(
                entry["changes"].keys() - _REMARKS
                for entry in entries
                if entry["kind"] == "record" and entry.get("by") == "person"
            )
            accepted = Standing.REPAIRED if is_repaired else Standing.PASSED
            standing = accepted if accept else Standing.EXCLUDED
            verdict = Verdict(
                episode_id=episode_id, standing=standing, by="person", name=reviewer, why=why
            )
            store_verdict(self.library, verdict)

    def correct(
        self,
        episode_ids: list[str],
        reviewer: str,
        changes: Mapping[str, Any],
        tags: Mapping[Tag, bool] | None = None,
        seen: int | None = None,
    ) -> int:
        """Returns how many records differed. If one refuses the changes, none is changed.

        `tags` adds or removes those named, and keeps each episode's others.
        """
        for key in changes.keys() - set(CORRECTABLE):
            raise UsageError(f"'{key}' cannot be corrected", suggest(key, list(CORRECTABLE)))
        with self._writing:
            planned = {}
            for episode_id in episode_ids:
                self._entries_as_seen(episode_id, seen)
                planned[episode_id] = _differences(self.library.open(episode_id), changes, tags)
            for episode_id, found in planned.items():
                if found:
                    self.library.append(
                        episode_id, "record", changes=found, by="person", name=reviewer
                    )
        return sum(map(bool, planned.values()))

    def _entries_as_seen(self, episode_id: str, seen: int | None) -> list[Entry]:
        entries = self.library.entries(episode_id)
        if seen is not None and seen < revision_of(entries):
            name = next(e["name"] for e in reversed(entries) if e.get("by") == "person")
            cause = f"{name} has just changed this episode"
            raise DataError(cause, "Look at its history, and repeat yours if it still holds.")
        return entries


def store_verdict(library: Library, verdict: Verdict) -> None:
    """The entry that `quality.trail.add_verdict` writes, wherever the library keeps it."""
    content = verdict.model_dump(mode="json", exclude={"time"})
    library.append(verdict.episode_id, "verdict", **content)


def _differences(
    take: Take, changes: Mapping[str, Any], tags: Mapping[Tag, bool] | None
) -> dict[str, Any]:
    """The changes that change something, checked, and spelt as a record spells them."""
    old = take.record
    try:
        new = old.changed(**changes)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise UsageError(f"The {error['loc'][0]} is not valid", error["msg"]) from None
    if tags:
        new = new.changed(tags=[tag for tag in Tag if tags.get(tag, tag in new.tags)])
    if "instruction" in changes and not new.instruction.strip():
        raise UsageError("The instruction is empty", "Say what the robot is to do.")
    if new.recorded_on != old.recorded_on and old.start_ns is not None:
        raise UsageError(f"The date of {old.episode_id} was recorded", "Leave it as it is.")
    if new.trim_s != old.trim_s and new.trim_s != (None, None):
        _check_trim(take, new)
    before, after = (each.model_dump(mode="json", include=set(CORRECTABLE)) for each in (old, new))
    return {key: value for key, value in after.items() if value != before[key]}


def _check_trim(take: Take, record: EpisodeRecord) -> None:
    recording = playable(take.whole)
    times_s = (recording.alignment.steps_ns - recording.origin_ns) / 1e9
    start_s, end_s = record.trim_s
    kept = (times_s >= (start_s or 0)) & (times_s < (float("inf") if end_s is None else end_s))
    if (start_s or 0) < 0 or kept.sum() < _MIN_STEPS:
        remedy = "Put its start before its end, in seconds from the bag's first message."
        raise UsageError(f"The trim keeps {kept.sum()} of {len(kept)} steps", remedy)
