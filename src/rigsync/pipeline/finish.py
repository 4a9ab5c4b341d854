"""End a conversion in all of its splits together, so that they stay one training set."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from rigsync.pipeline.commit import DatasetResult, Update


def wait_together(updates: Mapping[Path, Update]) -> None:
    """If new options must hold for all episodes of one split or for none, make that so for all."""
    if any(update.is_all_or_none for update in updates.values()):
        for update in updates.values():
            update.is_all_or_none = True


def finish_together(updates: Mapping[Path, Update]) -> dict[Path, DatasetResult]:
    """Commit what has waited in each dataset, and return the results by folder.

    New options change none of them if they fail on a source that any holds, or if the splits would
    then differ in their layout.
    """
    obstacle = next(filter(None, (update.obstacle for update in updates.values())), "")
    layouts = [layout for update in updates.values() for layout in update.coming_layouts]
    if len(updates) > 1 and not obstacle and any(layouts[0].differences(own) for own in layouts):
        obstacle = "its episodes would no longer fit each other"
    marks = {mark for update in updates.values() for mark in update.confirmed_marks}
    return {out: update.finish(obstacle, marks) for out, update in updates.items()}
