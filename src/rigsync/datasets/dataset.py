"""Add, redo and remove episodes in a dataset of any format."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rigsync.bags.sidecar import sha256_of
from rigsync.bags.writer import write_durably
from rigsync.datasets.card import CARD, card
from rigsync.datasets.extra_files import copy_extra_files
from rigsync.datasets.folder import claim
from rigsync.datasets.format import Part
from rigsync.datasets.journal import STAGING, Change, finish_change
from rigsync.datasets.manifest import (
    MANIFEST,
    EpisodeEntry,
    Layout,
    LeftOut,
    Manifest,
    load_index,
    provenance_path,
)
from rigsync.datasets.staging import FORMATS, file_errors
from rigsync.datasets.statistics import Summary, load_summaries, save_summaries
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import require_known

DEFAULT_FORMAT = "lerobot-v3"
_TOTAL_SUMMARY = "provenance/summaries/total.npz"


class Dataset:
    """A dataset folder, locked within `with`. Each change is whole and durable on return.

    Without a `format` it keeps the one that it has. In a `dry_run` changes are only imagined.
    """

    def __init__(self, root: Path | str, format: str | None = None, dry_run: bool = False) -> None:
        """Name a dataset's folder, and refuse an unknown format. Entering it opens it."""
        require_known([format] if format else [], FORMATS, "There is no format")
        self.root = Path(root).resolve()
        self.format = format or ""
        self.staging = self.root / STAGING
        self._dry_run = dry_run
        self._manifest: Manifest | None = None
        self._has_unsaved_entries = False

    def __enter__(self) -> Dataset:
        """Make and lock the folder, finish any interrupted change, and read the manifest.

        Raise a `UsageError` if it is in use, holds other files or another format, or was edited.
        """
        with ExitStack() as stack:
            stack.enter_context(claim(self.root))
            self._load()
            self._writer = FORMATS[self.format]()
            self._claim = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Clear the staging folder, and unlock the dataset."""
        with file_errors(self.root):
            self._claim.close()

    @property
    def sources(self) -> dict[str, str]:
        """Return the fingerprint of each source that has episodes here."""
        return {entry.source: entry.fingerprint for entry in self.entries}

    @property
    def total_episodes(self) -> int:
        return len(self.entries)

    @property
    def total_frames(self) -> int:
        """Return the number of steps in all episodes together, however many cameras there are."""
        return sum(entry.steps for entry in self.entries)

    @property
    def layout(self) -> Layout | None:
        """Return what all its episodes share, or None if it has none."""
        return self._manifest.layout if self._manifest else None

    def fits(self, parts: Sequence[Part]) -> bool:
        """Tell whether these episodes have the dataset's features, rate, cameras and codec.

        Anything fits a dataset that has no episode.
        """
        known = self._manifest
        return not known or not any(known.layout.differences(part.layout) for part in parts)

    def damaged_sources(self, is_thorough: bool = False) -> set[str]:
        """Return the sources with a file that is gone or has another size.

        With `is_thorough`, checksums are compared too.
        """

        def is_sound(path: Path, noted: tuple[int, str] | None) -> bool:
            size = path.stat().st_size if path.is_file() else 0
            if noted is None or size != noted[0]:
                return noted is None and size > 0
            return not is_thorough or sha256_of(path).startswith(noted[1])

        return {
            part.entry.source
            for part in map(self._stored, range(self.total_episodes))
            if not all(is_sound(p, part.entry.files.get(role)) for role, p in part.files.items())
        }

    def put(
        self,
        sources: Mapping[str, tuple[str, Sequence[Part]]],
        recipe: dict[str, Any] | None = None,
    ) -> None:
        """Give each named source its (fingerprint, staged episodes), in one change to the dataset.

        They take the place of its old episodes, or go at the end. A source that is given none is
        removed, and later episodes are renumbered. `recipe` is the options for the dataset to
        remember, and None keeps the old ones.

        All of it happens or none. Raise a `DataError` if an episode does not fit the layout, which
        may change only if no old episode stays. The staged files are used up, even if they are
        refused.
        """
        if recipe is None and self._manifest:
            recipe = self._manifest.recipe
        arriving: dict[str, list[Part]] = {}
        for source, (fingerprint, parts) in sources.items():
            origin = {"source": source, "fingerprint": fingerprint}
            arriving[source] = [replace(p, entry=p.entry.model_copy(update=origin)) for p in parts]
        try:
            self._change(arriving, recipe)
        finally:
            staged = (part for parts in arriving.values() for part in parts if part.files)
            self._discard(part.files["summary"].parent for part in staged)

    def remove(self, sources: Iterable[str]) -> None:
        """Delete all episodes of these sources, renumbering the later episodes only once.

        A source that the dataset does not hold is ignored.
        """
        self.put(dict.fromkeys(sources, ("", ())))

    @property
    def left_out(self) -> dict[str, LeftOut]:
        """Return why sources were left out, by a digest of each one's name."""
        return self._manifest.left_out if self._manifest else {}

    def set_left_out(self, left_out: dict[str, LeftOut]) -> None:
        """Replace the list of excluded sources in the manifest and the card.

        Nothing happens in a dry run, or if the dataset has no episode.
        """
        if self._manifest and left_out != self.left_out and not self._dry_run:
            manifest = self._manifest.model_copy(update={"left_out": left_out})
            with file_errors(self.root):
                self._describe(change := Change(self.root), manifest)
                change.commit()
            self._manifest = manifest

    @property
    def entries(self) -> list[EpisodeEntry]:
        """Return the manifest's entry for each episode, in order. A new dataset has none."""
        return self._manifest.episodes if self._manifest else []

    @property
    def has_recipe(self) -> bool:
        """Tell whether the manifest stores the options that the dataset was made with."""
        return bool(self._manifest and self._manifest.recipe is not None)

    def rename_source(self, old: str, new: str) -> None:
        """Rename a source in its episodes' entries. That is stored with the next change."""
        for entry in self.entries:
            if entry.source == old:
                entry.source = new

    def note_source_datasets(self, marks: Mapping[str, str]) -> None:
        """Note which dataset each of these sources now lies in. The next `put` stores that."""
        for entry in self.entries:
            if (mark := marks.get(entry.source, entry.source_dataset)) != entry.source_dataset:
                entry.source_dataset = mark
                self._has_unsaved_entries = True

    def _load(self) -> None:
        """Read the manifest, if there is one, and refuse another format or changed shared files.

        If no format was named, it becomes the manifest's, or else the default.
        """
        self._manifest = load_index(self.root) if (self.root / MANIFEST).exists() else None
        self.format = self.format or (self._manifest.format if self._manifest else DEFAULT_FORMAT)
        if self._manifest is None:
            return
        if self._manifest.format != self.format:
            cause = f"{self.root} is a {self._manifest.format} dataset, not {self.format}"
            raise UsageError(cause, "Choose another folder.")
        for name, checksum in self._manifest.checksums.items():
            path = self.root / name
            if not path.is_file() or sha256_of(path) != checksum:
                cause = f"{path} was changed or deleted after rigsync wrote it"
                raise UsageError(cause, "Restore it, or convert into a new folder.")

    def _change(self, arriving: dict[str, list[Part]], recipe: dict[str, Any] | None) -> None:
        """Replace, add and remove episodes in one journalled change, and renumber the rest.

        `arriving` has each source's new episodes, and an empty list removes it. `recipe` is stored
        as the remembered options, even if no episode changes. With the last episode, the manifest
        goes too. A dry run changes only the manifest in memory.
        """
        entries, waiting = self.entries, dict(arriving)
        keep = next((n for n, e in enumerate(entries) if e.source in arriving), len(entries))
        parts: list[Part] = []
        for index, entry in enumerate(entries[keep:], keep):
            is_redone = entry.source in arriving
            parts += waiting.pop(entry.source, []) if is_redone else [self._stored(index)]
        parts += [part for new in waiting.values() for part in new]
        if keep == len(entries) and not parts:
            is_due = self._has_unsaved_entries or (
                self._manifest and self._manifest.recipe != recipe
            )
            if self._manifest and is_due and not self._dry_run:
                self._manifest.recipe = recipe
                self._has_unsaved_entries = False
                with file_errors(self.root):
                    write_durably(self.root / MANIFEST, self._manifest.text)
            return
        manifest = None
        if keep or parts:
            any_stays = any(entry.source not in arriving for entry in entries)
            layout = self._stored(0).layout if any_stays else parts[0].layout
            self._check_fit(layout, [part for new in arriving.values() for part in new])
            episodes = entries[:keep] + [part.entry for part in parts]
            layout = layout.model_copy(update={"has_subtasks": any(e.subtasks for e in episodes)})
            if keep and layout != self._stored(0).layout:  # Every episode gains or loses a column.
                keep, parts = 0, [*map(self._stored, range(keep)), *parts]
            manifest = Manifest(format=self.format, layout=layout, recipe=recipe, episodes=episodes)
            manifest.copied_files = list(self._manifest.copied_files) if self._manifest else []
            manifest.left_out = self.left_out
        if self._dry_run:
            self._manifest = manifest
            return
        with file_errors(self.root):
            change, is_done = Change(self.root), False
            try:
                self._cut(change, keep)
                if manifest:
                    copy_extra_files(change, manifest, self.entries, parts)
                    self._append(change, manifest, parts)
                elif self._manifest:
                    for path in self._manifest.copied_files:
                        change.withdraw(path)
                change.commit()
                self._manifest, is_done = manifest, True
            finally:
                self._discard([change.scratch])
                if not is_done:
                    self._load()

    def _check_fit(self, layout: Layout, parts: list[Part]) -> None:
        """Raise an error if any of these episodes has other features than the dataset."""
        for part in parts:
            if differences := layout.differences(part.layout):
                listed = "; ".join(
                    textwrap.shorten(difference, 160) for difference in differences[:3]
                )
                more = f" (and {len(differences) - 3} more)" if len(differences) > 3 else ""
                raise DataError(
                    f"Episode {part.entry.id} does not fit {self.root}: {listed}{more}",
                    "If it is of another robot or rig, convert it into another folder. To change "
                    "a setting, give the bags of all the dataset's episodes too.",
                )

    def _cut(self, change: Change, keep: int) -> None:
        """Plan in `change` to take out the episodes from number `keep` on, with their metadata."""
        if self._manifest is None or keep == self.total_episodes:
            return
        self._writer.cut(change, self._manifest, keep)
        change.must_outlive_us |= not keep  # For a moment, the dataset has no episode.
        for index in range(keep, self.total_episodes):
            for path in _own_files(index).values():
                change.withdraw(path)
        if not keep and self._may_write_card():
            change.withdraw(CARD)
        change.withdraw(_TOTAL_SUMMARY)
        change.withdraw(MANIFEST)

    def _append(self, change: Change, manifest: Manifest, parts: list[Part]) -> None:
        """Plan in `change` to add `parts`, the last episodes of `manifest`, and to update the rest.

        That is the statistics, the card and the manifest, in which the files' checksums are filled
        in.
        """
        keep = len(manifest.episodes) - len(parts)
        if keep and keep == self.total_episodes:
            paths = [self.root / _TOTAL_SUMMARY]
        else:
            paths = [self.root / _own_files(index)["summary"] for index in range(keep)]
        total = _merge(paths + [part.files["summary"] for part in parts])
        for index, part in enumerate(parts, keep):
            for role, path in _own_files(index).items():
                change.add(part.files[role], path)
        shared = self._writer.append(change, manifest, parts, total)
        arriving = change.arriving
        for index, part in enumerate(parts, keep):
            for role, path in self._files(manifest.layout, index).items():
                if arriving[path] != part.files[role] or role not in part.entry.files:
                    part.entry.files[role] = _size_and_sum(arriving[path])
        manifest.checksums = {path: sha256_of(file) for path, file in shared.items()}
        shared[_TOTAL_SUMMARY] = change.new_file()
        save_summaries(shared[_TOTAL_SUMMARY], total)
        for path, file in shared.items():
            change.replace(file, path)
        self._describe(change, manifest)

    def _describe(self, change: Change, manifest: Manifest) -> None:
        """Plan in `change` to write the card, unless a user edited it, and last the manifest."""
        text = card(manifest, self._writer.usage(manifest.layout))
        (draft := change.new_file()).write_text(text, encoding="utf-8")
        manifest.card_checksum = sha256_of(draft)
        if self._may_write_card():
            change.replace(draft, CARD)
        (index := change.new_file()).write_text(manifest.text, encoding="utf-8")
        change.replace(index, MANIFEST)

    def _may_write_card(self) -> bool:
        """Tell whether the card is absent or still as rigsync wrote it."""
        path, ours = self.root / CARD, self._manifest and self._manifest.card_checksum
        return not path.exists() or sha256_of(path) == ours

    def _stored(self, index: int) -> Part:
        """Return an episode that is in the dataset, with the paths of its files."""
        assert self._manifest is not None
        layout = self._manifest.layout
        paths = self._files(layout, index)
        return Part(self.entries[index], layout, {r: self.root / p for r, p in paths.items()})

    def _files(self, layout: Layout, index: int) -> dict[str, str]:
        """Return the relative path of each of an episode's files, by its role."""
        return self._writer.episode_files(layout, index) | _own_files(index)

    def _discard(self, folders: Iterable[Path]) -> None:
        """Finish any interrupted change, and delete these staging folders."""
        with file_errors(self.root):
            finish_change(self.root)  # An interrupted change still needs its files.
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def listed_files(root: Path, manifest: Manifest) -> set[str]:
    """Return the paths, relative to `root`, of the files that make up a dataset.

    The card, a licence and files copied from a source dataset count if they exist. Any other file
    is the user's own.
    """
    writer = FORMATS[manifest.format]()
    paths = {MANIFEST, _TOTAL_SUMMARY, *writer.index_files(manifest)}
    for index in range(len(manifest.episodes)):
        paths.update((writer.episode_files(manifest.layout, index) | _own_files(index)).values())
    # Users may delete the card and the copied files, and add a licence.
    optional = [CARD, *manifest.copied_files, *(path.name for path in root.glob("LICEN[CS]E*"))]
    return paths | {path for path in optional if (root / path).is_file()}


def _own_files(index: int) -> dict[str, str]:
    """Return the paths of an episode's provenance and statistics, which every format has."""
    summary = f"provenance/summaries/{index // 1000:03d}/{index:06d}.npz"
    return {"provenance": provenance_path(index), "summary": summary}


def _size_and_sum(path: Path) -> tuple[int, str]:
    """Return a file's size and the start of its checksum."""
    return path.stat().st_size, sha256_of(path)[:16]


def _merge(paths: list[Path]) -> dict[str, Summary]:
    """Add up the statistics in these files, by feature."""
    total = load_summaries(paths[0])
    for summaries in map(load_summaries, paths[1:]):
        total = {key: total[key] + summaries[key] for key in total}
    return total
