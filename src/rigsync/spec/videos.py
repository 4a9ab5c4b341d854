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
    """How the files of a take of videos are named.

    Attributes:
        pattern: It matches a video or a log without its suffix, and a part before a `/` matches its
            folder. `{camera}` and `{take}` are needed. The other fields are `site`, `date`,
            `session`, `operator`, `rig`, `scene`, `task`, `chapter`, and `any` for text that means
            nothing. No field holds an underscore, and a log may leave out `{camera}`.
    """

    pattern: str = USUAL_PATTERN

    @field_validator("pattern")
    @classmethod
    def _check(cls, pattern: str) -> str:
        """Return a pattern for the names of video files, without any suffix such as `.mp4`.

        Refuse one that has an unknown or repeated field, or lacks `{camera}` or `{take}`.
        """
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
    """Remove `{camera}` and one separator beside it from a pattern for the names of video files.

    What is left names that which all cameras of a recording share: its folder, or its only log.
    """
    return re.sub(r"[^{}]\{camera\}|\{camera\}[^{}]?", "", pattern, count=1)


def name_fields(pattern: str, path: str) -> dict[str, str] | None:
    """Match the end of a path to a pattern such as `{camera}_{take}`, and return its fields.

    The path must have no suffix, and letter case is ignored. An ending such as `_part2` is returned
    as `marked_chapter`. Return None if it does not fit.
    """
    pieces = re.split(_PLACEHOLDER, pattern)
    expression = re.escape(pieces[0])
    for field, literal in zip(pieces[1::2], pieces[2::2], strict=True):
        group = _FIELDS[field] if field == "any" else f"(?P<{field}>{_FIELDS[field]})"
        expression += group + re.escape(literal)
    match = re.search(f"(?:^|/){expression}(?:{CHAPTER_MARK})?$", path, re.IGNORECASE)
    return {field: text for field, text in match.groupdict().items() if text} if match else None
