"""Which changes a reviewer may make to a record."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from rigsync.datasets.build import MIN_STEPS
from rigsync.episodes.demonstrations import Demonstration
from rigsync.review.playback import playable
from rigsync.spec.errors import UsageError
from rigsync.spec.model import plain_text, suggest
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import Tag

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
    "subtasks",
)


def differences(
    demonstration: Demonstration,
    old: EpisodeRecord,
    changes: Mapping[str, Any],
    tags: Mapping[Tag, bool] | None,
) -> dict[str, Any]:
    """Validate corrections to the record `old`, and return those that differ, as JSON values.

    `tags` adds each tag that maps to True and removes each that maps to False. Nothing is stored,
    and a new trim is checked by reading the demonstration. Raise a `UsageError` for a key that
    cannot be corrected or a value that is not valid, such as an empty instruction or a new date for
    an episode that recorded its own.
    """
    for key in changes.keys() - set(CORRECTABLE):
        raise UsageError(f"{key!r} cannot be corrected", suggest(key, list(CORRECTABLE)))
    for key, value in changes.items():
        # JSON can hold half of a surrogate pair, which no dataset or page could then spell.
        if re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False, default=str)):
            raise UsageError(f"The {key} is not valid", "It holds a broken character; retype it.")
    try:
        new = old.changed(**{key: _tidy(key, value) for key, value in changes.items()})
    except ValidationError as errors:
        error = errors.errors()[0]
        remedy = error["msg"].rstrip(".") + "."
        raise UsageError(f"The {error['loc'][0]} is not valid", remedy) from None
    if tags:
        new = new.changed(tags=[tag for tag in Tag if tags.get(tag, tag in new.tags)])
    if "instruction" in changes and not str(changes["instruction"] or "").strip():
        raise UsageError("The instruction is empty", "Say what the robot is to do.")
    if new.recorded_on != old.recorded_on and old.start_ns is not None:
        raise UsageError(f"The date of {old.episode_id} was recorded", "Leave it as it is.")
    if new.trim_s != old.trim_s and new.trim_s != (None, None):
        _check_trim(demonstration, new)
    before, after = (
        record.model_dump(mode="json", include=set(CORRECTABLE)) for record in (old, new)
    )
    return {key: value for key, value in after.items() if value != before[key]}


def _tidy(key: str, value: Any) -> Any:
    """Return a field's text with single spaces, or None, which means the default, if it is blank.

    Notes are only stripped at their ends, and a value that is no text is returned as it is. Raise a
    `UsageError` if any other text has a control character.
    """
    if not isinstance(value, str):
        return value
    try:
        return (value.strip() if key == "notes" else plain_text(value)) or None
    except ValueError as error:
        raise UsageError(f"The {key} is not valid", str(error)) from None


def _check_trim(demonstration: Demonstration, record: EpisodeRecord) -> None:
    """Raise a `UsageError` if the record's trim starts before 0, or keeps fewer than two steps."""
    recording = playable(demonstration.untrimmed)
    times_s = (recording.alignment.steps_ns - recording.origin_ns) / 1e9
    start_s, end_s = record.trim_s
    kept = (times_s >= (start_s or 0)) & (times_s < (float("inf") if end_s is None else end_s))
    if (start_s or 0) < 0 or kept.sum() < MIN_STEPS:
        remedy = "Put its start before its end, in seconds from the bag's first message."
        raise UsageError(f"The trim keeps {kept.sum()} of {len(kept)} steps", remedy)
