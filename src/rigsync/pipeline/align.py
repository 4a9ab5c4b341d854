"""Stage 5: put steps on a demonstration, and find every stream's value at each."""

from __future__ import annotations

from typing import Any

from rigsync.datasets.build import build_episodes
from rigsync.datasets.episode import Episode
from rigsync.datasets.staging import check_rows
from rigsync.episodes.demonstrations import (
    Demonstration,
)
from rigsync.quality.inspection import Watcher


def align(
    demonstration: Demonstration,
    settings: dict[str, Any] | None = None,
    watch: Watcher | None = None,
) -> list[Episode]:
    """Sample a demonstration's streams at its steps, and return the episodes that result.

    There are several if it is split, as at gaps. `settings` go into the provenance. Images are read
    only when an episode is written, and `watch` is then shown each one.

    Raise a `RejectedError` if it has a gap that is not allowed or too few steps, and a `DataError`
    if a value is not finite or is absurdly large.
    """
    episodes = build_episodes(demonstration, demonstration.recording(), settings or {}, watch)
    for episode in episodes:
        check_rows(episode)
    return episodes
