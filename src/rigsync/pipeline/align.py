"""Stage 5: put steps on a demonstration, and find every stream's value at each."""

from __future__ import annotations

from typing import Any

from rigsync.datasets.build import build_episodes
from rigsync.datasets.dataset import check_rows
from rigsync.datasets.episode import Episode
from rigsync.episodes.demonstrations import (
    Demonstration,
)
from rigsync.quality.inspection import Watcher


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
