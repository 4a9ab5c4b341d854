"""Add, redo and remove episodes in a dataset of any format."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rigsync.bags.sidecar import sha256_of
from rigsync.datasets.card import CARD, card
from rigsync.datasets.episode import Episode
from rigsync.datasets.folder import claim
from rigsync.datasets.format import DatasetFormat, Part
from rigsync.datasets.journal import STAGING, Change, finish_change
from rigsync.datasets.lerobot.video import CODECS
from rigsync.datasets.manifest import (
    MANIFEST,
    Entry,
    Layout,
    Manifest,
    load_index,
    provenance_path,
    read_manifest,
)
from rigsync.datasets.statistics import Summary, load_summaries, save_summaries
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.plugins import Plugins

__all__ = ["CODECS", "FORMATS", "Dataset", "Part", "read_manifest", "stage"]

FORMATS = Plugins[type[DatasetFormat]]("rigsync.formats")

_TOTAL_SUMMARY = "provenance/summaries/total.npz"


def stage(
    episode: Episode,
    format: str,
    staging: Path,
    on_step: Callable[[], None] | None = None,
    codec: str = "h264",
) -> Part:
    """Do an episode's heavy work, in any process that can write to `staging`.

    `on_step` is called once a step, when every camera has done it; from any thread, one at a time.
    `codec`, one of `CODECS`, is for colour videos; a format that has none ignores it.
    """
    _check_rows(episode)
    if codec not in CODECS:
        raise UsageError(f"There is no codec '{codec}'", suggest(codec, list(CODECS)))
    writer = FORMATS[format]()
    layout = Layout.of(episode, writer.encoder(episode, codec))
    with _file_errors(staging.parent), ExitStack() as on_failure:
        folder = Path(tempfile.mkdtemp(prefix="part-", dir=staging))
        on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        files, summaries = writer.stage(episode, layout, folder, on_step or (lambda: None))
        files |= {"summary": folder / "summary.npz", "provenance": folder / "provenance.json"}
        save_summaries(files["summary"], summaries)
        files["provenance"].write_text(json.dumps(episode.provenance, indent=2) + "\n")
        on_failure.pop_all()
    return Part(Entry.of(episode), layout, files)


class Dataset:
    """A dataset folder, locked within `with`. Each change is whole and durable on return."""

    def __init__(self, root: Path | str, format: str) -> None:
        if format not in FORMATS:
            raise UsageError(f"There is no format '{format}'", suggest(format, list(FORMATS)))
        self.root = Path(root).resolve()
        self.format = format
        self.staging = self.root / STAGING
        self._writer = FORMATS[format]()
        self._manifest: Manifest | None = None

    def __enter__(self) -> Dataset:
        with ExitStack() as stack:
            stack.enter_context(claim(self.root))
            self._load()
            self._claim = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with _file_errors(self.root):
            self._claim.close()

    @property
    def sources(self) -> dict[str, str]:
        """The fingerprint of each source that has episodes here."""
        return {entry.source: entry.fingerprint for entry in self._entries}

    @property
    def total_episodes(self) -> int:
        return len(self._entries)

    @property
    def total_frames(self) -> int:
        return sum(entry.steps for entry in self._entries)

    def put(self, sources: Mapping[str, tuple[str, Sequence[Part]]]) -> None:
        """Give each source its (fingerprint, parts): in place of its old episodes, or at the end.

        All of it happens or none. The layout may change if no old episode stays. The parts are
        used up, even if they are refused.
        """
        arriving: dict[str, list[Part]] = {}
        for source, (fingerprint, parts) in sources.items():
            origin = {"source": source, "fingerprint": fingerprint}
            arriving[source] = [replace(p, entry=p.entry.model_copy(update=origin)) for p in parts]
        try:
            self._change(arriving)
        finally:
            self._discard(p.files["summary"].parent for ps in arriving.values() for p in ps)

    def remove(self, sources: Iterable[str]) -> None:
        """Take out many sources, renumbering the later episodes only once."""
        self.put(dict.fromkeys(sources, ("", ())))

    @property
    def _entries(self) -> list[Entry]:
        return self._manifest.episodes if self._manifest else []

    def _load(self) -> None:
        self._manifest = load_index(self.root) if (self.root / MANIFEST).exists() else None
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

    def _change(self, arriving: dict[str, list[Part]]) -> None:
        entries, waiting = self._entries, dict(arriving)
        keep = next((n for n, e in enumerate(entries) if e.source in arriving), len(entries))
        parts: list[Part] = []
        for index, entry in enumerate(entries[keep:], keep):
            is_redone = entry.source in arriving
            parts += waiting.pop(entry.source, []) if is_redone else [self._stored(index)]
        parts += [part for new in waiting.values() for part in new]
        if keep == len(entries) and not parts:
            return
        manifest = None
        if keep or parts:
            any_stays = any(entry.source not in arriving for entry in entries)
            layout = self._stored(0).layout if any_stays else parts[0].layout
            self._check_fit(layout, [part for new in arriving.values() for part in new])
            episodes = entries[:keep] + [part.entry for part in parts]
            manifest = Manifest(format=self.format, layout=layout, episodes=episodes)
        with _file_errors(self.root):
            change, is_done = Change(self.root), False
            try:
                self._cut(change, keep)
                if manifest:
                    self._append(change, manifest, parts)
                change.commit()
                self._manifest, is_done = manifest, True
            finally:
                self._discard([change.scratch])
                if not is_done:
                    self._load()

    def _check_fit(self, layout: Layout, parts: list[Part]) -> None:
        for part in parts:
            if differences := layout.differences(part.layout):
                raise DataError(
                    f"Episode {part.entry.id} does not fit {self.root}: {'; '.join(differences)}",
                    "Convert it into another folder, or with a rig file that matches.",
                )

    def _cut(self, change: Change, keep: int) -> None:
        if self._manifest is None or keep == self.total_episodes:
            return
        self._writer.cut(change, self._manifest, keep)
        for index in range(keep, self.total_episodes):
            for path in _own_files(index).values():
                change.withdraw(path)
        if not keep and self._may_write_card():
            change.withdraw(CARD)
        change.withdraw(_TOTAL_SUMMARY)
        change.withdraw(MANIFEST)

    def _append(self, change: Change, manifest: Manifest, parts: list[Part]) -> None:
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
        manifest.checksums = {path: sha256_of(file) for path, file in shared.items()}
        if self._may_write_card():
            shared[CARD] = change.new_file()
            text = card(manifest, self._writer.usage(manifest.layout))
            shared[CARD].write_text(text, encoding="utf-8")
            manifest.card_checksum = sha256_of(shared[CARD])
        shared |= {_TOTAL_SUMMARY: change.new_file(), MANIFEST: change.new_file()}
        save_summaries(shared[_TOTAL_SUMMARY], total)
        shared[MANIFEST].write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for path, file in shared.items():
            change.replace(file, path)

    def _may_write_card(self) -> bool:
        path, ours = self.root / CARD, self._manifest and self._manifest.card_checksum
        return not path.exists() or sha256_of(path) == ours

    def _stored(self, index: int) -> Part:
        assert self._manifest is not None
        layout = self._manifest.layout
        paths = self._writer.episode_files(layout, index) | _own_files(index)
        return Part(self._entries[index], layout, {r: self.root / p for r, p in paths.items()})

    def _discard(self, folders: Iterable[Path]) -> None:
        with _file_errors(self.root):
            finish_change(self.root)  # An interrupted change still needs its files.
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _own_files(index: int) -> dict[str, str]:
    summary = f"provenance/summaries/{index // 1000:03d}/{index:06d}.npz"
    return {"provenance": provenance_path(index), "summary": summary}


def _merge(paths: list[Path]) -> dict[str, Summary]:
    total = load_summaries(paths[0])
    for summaries in map(load_summaries, paths[1:]):
        total = {key: total[key] + summaries[key] for key in total}
    return total


def _check_rows(episode: Episode) -> None:
    if episode.steps < 1:
        raise DataError(f"Episode {episode.id} has no steps", "Leave it out.")
    for key, vector in episode.vectors.items():
        shape = (episode.steps, len(vector.names))
        if vector.values.shape != shape:
            raise ValueError(f"{key} has the shape {vector.values.shape}, not {shape}")
        for step, column in np.argwhere(~np.isfinite(vector.values))[:1]:
            raise DataError(
                f"{vector.names[column]} in {key} is {vector.values[step, column]} at step {step}",
                "It would spoil training: leave out this episode, or that field in the rig file.",
            )


@contextmanager
def _file_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, zipfile.BadZipFile) as error:
        remedy = "Free some space if the disk is full, or restore the file; then convert again."
        raise DataError(f"Cannot write the dataset {root}: {error}", remedy) from error
