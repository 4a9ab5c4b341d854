"""Stages 4 and 5: load a recording's streams, cut them, and align them into episodes."""

from __future__ import annotations

from typing import Any

from rigsync.bags.bag import Bag
from rigsync.datasets.build import build_episodes
from rigsync.datasets.dataset import check_rows
from rigsync.datasets.episode import Episode
from rigsync.episodes.demonstrations import (
    Demonstration,
    PartFinder,
    marked_demonstrations,
    planned_demonstrations,
)
from rigsync.episodes.parts import find_parts
from rigsync.quality.inspection import Watcher
from rigsync.spec.errors import DataError
from rigsync.spec.options import Options


def load(bag: Bag, options: Options, finder: PartFinder = find_parts) -> list[Demonstration]:
    """Return the demonstrations in a recording: the whole of it, or each part that is cut.

    Their streams are read when they are first needed, and their images one at a time.
    """
    return marked_demonstrations(planned_demonstrations(bag, options), options.marker_topic, finder)


def require_intact(demonstration: Demonstration) -> None:
    """Raise an error if a recording has changed since it was made, or its rig file does not fit."""
    for name in demonstration.bag.changed_files():
        raise DataError(f"{name} has changed since it was recorded", "Restore it from a copy.")
    demonstration.recording().require_span()


def align(
    demonstration: Demonstration,
    settings: dict[str, Any] | None = None,
    watch: Watcher | None = None,
) -> list[Episode]:
    """Sample every stream at the steps. A demonstration gives several episodes if it is split.

    `settings` go into the provenance, and `watch` is shown each image once it has been decoded.
    """
    episodes = build_episodes(demonstration, demonstration.recording(), settings or {}, watch)
    for episode in episodes:
        check_rows(episode)
    return episodes
