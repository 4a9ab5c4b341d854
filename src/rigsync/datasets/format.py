"""What a format has to do. Locking, the manifest, merged statistics and recovery are shared."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigsync.datasets.episode import Episode
from rigsync.datasets.journal import Change
from rigsync.datasets.manifest import EpisodeEntry, Layout, Manifest
from rigsync.datasets.statistics import Summary

# The files by role, and the summaries by feature.
Staged = tuple[dict[str, Path], dict[str, Summary]]


@dataclass(frozen=True)
class Part:
    """An episode that is written but has no number yet. `files` are keyed by role.

    `extra_files` are those of its source dataset that a copy keeps, by their path in it.
    """

    entry: EpisodeEntry
    layout: Layout
    files: dict[str, Path]
    extra_files: dict[str, Path] = field(default_factory=dict)
    number_in_source: int = 0  # by which those files know the episode

    def add_provenance(self, **more: Any) -> None:
        """Add these keys to the staged provenance file, for what is learnt only while writing."""
        path = self.files["provenance"]
        path.write_text(json.dumps(json.loads(path.read_bytes()) | more, indent=2) + "\n")


class DatasetFormat:
    """A format with one file an episode needs only `suffix`, `write` and a docstring for the card.

    Others override the rest. Every change cuts the dataset back to the episodes that stay as they
    are, then appends. Where the format allows, renames are ordered so that a loader finds whole
    episodes after each.
    """

    suffix = ""

    def write(self, episode: Episode, path: Path) -> None:
        """Write one episode to a file at `path`. A simple format implements only this."""
        raise NotImplementedError

    def encoder(self, episode: Episode, codec: str) -> dict[str, Any]:
        """Return, as JSON data, how an episode's images will be stored. By default it is empty.

        `codec` is the one that the user chose. The result becomes `layout.encoder`, on which all
        episodes of a dataset must agree.
        """
        return {}

    def usage(self, layout: Layout) -> str:
        """Return Markdown for the dataset card: what the format is, and how to open it.

        By default that is the class's docstring.
        """
        return inspect.cleandoc(self.__doc__ or "")

    def stage(
        self, episode: Episode, layout: Layout, folder: Path, on_step: Callable[[], None]
    ) -> Staged:
        """Write an episode into `folder`, and return its files by role and statistics by feature.

        This may run in any process, before the episode has a number. The roles are those of
        `episode_files`. By default it calls `write` for one file, sums up the numeric features
        alone, and never calls `on_step`, which reports the progress of one step.
        """
        self.write(episode, path := folder / f"episode{self.suffix}")
        return {"episode": path}, {key: Summary.of(v.values) for key, v in episode.vectors.items()}

    def episode_files(self, layout: Layout, index: int) -> dict[str, str]:
        """Return the paths within the dataset of the files of episode number `index`, by role."""
        return {"episode": f"episodes/{index:06d}{self.suffix}"}

    def index_files(self, manifest: Manifest) -> list[str]:
        """List the paths within the dataset of the format's files that describe the whole of it.

        By default they are those that `append` last returned.
        """
        return list(manifest.checksums)

    def cut(self, change: Change, manifest: Manifest, keep: int) -> None:
        """Plan in `change` to take out all but the first `keep` episodes of `manifest`.

        If none stays, the files that describe the whole dataset go too.
        """
        for path in [] if keep else reversed(manifest.checksums):
            change.withdraw(path)
        self.withdraw_episodes(change, manifest, keep)

    def withdraw_episodes(self, change: Change, manifest: Manifest, keep: int) -> None:
        """Plan to take out the files of every episode from number `keep` on, the last first."""
        for index in reversed(range(keep, len(manifest.episodes))):
            for path in self.episode_files(manifest.layout, index).values():
                change.withdraw(path)

    def append(
        self, change: Change, manifest: Manifest, parts: list[Part], total: dict[str, Summary]
    ) -> dict[str, Path]:
        """Plan in `change` to add the staged `parts`, which are the last episodes of `manifest`.

        `total` has the whole dataset's statistics by feature. Return the new versions of the files
        that describe the whole dataset, by their paths in it and in the order to publish them. By
        default there are none.
        """
        for index, part in enumerate(parts, len(manifest.episodes) - len(parts)):
            for role, path in self.episode_files(manifest.layout, index).items():
                change.add(part.files[role], path)
        return {}

    def read_sync(self, path: Path, layout: Layout, step: int) -> dict[str, list[Any]]:
        """Return a step's `sync.` columns, from the episode's first file, for `trace`.

        Where a format leaves this out, the stamps go into the provenance.
        """
        raise NotImplementedError
