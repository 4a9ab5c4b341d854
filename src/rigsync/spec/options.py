"""What a user asks for: which episodes to take, how to read them, and how to write them.

The command line, the library and a dataset's recipe all hold this one type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from rigsync.spec.labels import LabelRow
from rigsync.spec.model import Model
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.rig_file import RigFile
from rigsync.spec.splits import Split
from rigsync.spec.template import Template
from rigsync.spec.vocabulary import Outcome, Tag

# The start and end of a cut, in seconds from the recording's first message. None is open.
Bounds = tuple[float | None, float | None]
CUT_AT_RESTS = "idle"  # It stands in place of a marker topic.
USUAL_OUTCOMES = (Outcome.SUCCESS, Outcome.UNKNOWN)


class Selection(Model):
    """Which episodes to take. `where` picks those that come to the gate, and the rest widen it."""

    where: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = USUAL_OUTCOMES
    tags: tuple[Tag, ...] = ()
    allow: tuple[ExclusionReason, ...] = ()

    def allowing(self, *reasons: ExclusionReason) -> Selection:
        """Return a copy that also admits episodes left out for these reasons."""
        return self.model_copy(update={"allow": tuple(sorted({*self.allow, *reasons}))})


class Options(Model):
    """One call's options. One that is None or empty takes the value that the output remembers."""

    # Which episodes there are, and which are taken.
    selection: Selection = Selection()
    sidecars: Path | None = None
    program: Path | None = None

    # How each is read. Its label wins over the rest, and the rest over what was recorded.
    rig: tuple[str, str] | None = None  # a rig file's text and its origin
    changes: tuple[str, ...] = ()  # KEY=VALUE edits to each rig file
    definitions: Path | None = None
    task: str | None = None
    wordings: dict[str, str] = {}  # from a task, as `plain_wording` gives it, to its new text
    labels_file: Path | None = None
    labels: tuple[LabelRow, ...] = ()  # one recording's rows of that file, which `plan` fills in
    times: tuple[Bounds, ...] = ()
    marker_topic: str | None = None
    # Gives the RGB pixels of an image whose encoding we do not know.
    fallback: Callable[[Any], Any] | None = Field(default=None, exclude=True)

    # How they are written. A release is its own recipe, and its episodes have passed the gate.
    format: str | None = None
    codec: str | None = None
    sync_columns: bool | None = None
    identities: bool | None = None
    template: Template | None = None  # of the dataset that --like names
    split: Split | None = None
    spellings: dict[str, str] = {}  # from a task to the spelling that other episodes give it
    release: str = ""
    forget: bool = False
    dry_run: bool = False

    @property
    def rig_file(self) -> RigFile | None:
        """Return the given rig file, parsed, or None if none was given."""
        return _rig_file(*self.rig) if self.rig else None

    def with_rig(self, rig_file: RigFile | None) -> Options:
        """Return a copy of the options with this rig file, or with none."""
        return self.changed(rig=rig_file and (rig_file.text, rig_file.origin))

    def changed(self, **fields: Any) -> Options:
        """Return a copy of the options with these fields changed, without validating them."""
        return self.model_copy(update=fields)


def plain_wording(task: str) -> str:
    """Return a task's text for comparing: in lower case, single-spaced, with no full stop."""
    return " ".join(task.casefold().split()).rstrip(".")


def first_spellings(tasks: Sequence[str]) -> dict[str, str]:
    """Return the first spelling of each task, by its plain wording."""
    return {plain_wording(task): task for task in reversed(tasks)}


@lru_cache(maxsize=16)
def _rig_file(text: str, origin: str) -> RigFile:
    """Parse the text of a stored rig file."""
    return RigFile(text, origin, is_stored=True)
