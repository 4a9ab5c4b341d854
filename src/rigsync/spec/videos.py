"""How the files of a human demonstration are named. A program file can change that."""

from __future__ import annotations

import re

from pydantic import field_validator

from rigsync.spec.model import Model, problem, suggest

USUAL_PATTERN = "{site}_{date}_{session}_{camera}_{take}"
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
LOG_SUFFIX = ".csv"
CHAPTER_MARK = r"[_. -](?:ch|chapter|part)[_ -]?(?P<marked_chapter>\d{1,4})"

_WORD = r"[^_/]+?"
_FIELDS = {
    **dict.fromkeys(["site", "session", "operator", "rig", "scene", "task", "take"], _WORD),
    "camera": _WORD,
    "date": r"\d{4}-?\d\d-?\d\d",
    "chapter": r"\d{1,4}",
    "any": r"[^/]*?",
}
_PLACEHOLDER = r"\{([^{}]*)\}"


class VideoSettings(Model):
    """`pattern` names a video or a log without its suffix. Before a `/` it names their folder."""

    pattern: str = USUAL_PATTERN

    @field_validator("pattern")
    @classmethod
    def _check(cls, pattern: str) -> str:
        """Validate a pattern for the names of video files, which needs a camera and a take."""
        fields = re.findall(_PLACEHOLDER, pattern)
        for field in fields:
            if field not in _FIELDS:
                raise problem((), f"there is no field {{{field}}}", suggest(field, list(_FIELDS)))
            if fields.count(field) > 1 and field != "any":
                raise problem((), f"{{{field}}} comes twice", "Write {any} for one of them.")
        if not {"camera", "take"} <= set(fields):
            raise problem((), "it must tell cameras and takes apart", "Add {camera} and {take}.")
        suffix = next((end for end in VIDEO_SUFFIXES if pattern.lower().endswith(end)), "")
        return pattern[: len(pattern) - len(suffix)]


def without_camera(pattern: str) -> str:
    """Return the pattern of what belongs to a whole take: its folder, or its only log."""
    return re.sub(r"[^{}]\{camera\}|\{camera\}[^{}]?", "", pattern, count=1)


def name_fields(pattern: str, path: str) -> dict[str, str] | None:
    """Return the fields in a path that has no suffix, or None if its end does not fit."""
    pieces = re.split(_PLACEHOLDER, pattern)
    expression = re.escape(pieces[0])
    for field, literal in zip(pieces[1::2], pieces[2::2], strict=True):
        group = _FIELDS[field] if field == "any" else f"(?P<{field}>{_FIELDS[field]})"
        expression += group + re.escape(literal)
    match = re.search(f"(?:^|/){expression}(?:{CHAPTER_MARK})?$", path, re.IGNORECASE)
    return {field: text for field, text in match.groupdict().items() if text} if match else None
