"""What a dataset holds and where each episode came from, the same in every format.

The index is small and is rewritten with every change. Provenance is large, so it has one file an
episode, which is written once.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from rigsync.datasets.episode import DatasetOrigin, Episode, EpisodeOrigin, Subtasks, camera_key
from rigsync.spec.errors import DataError, UsageError

VERSION = 1
MANIFEST = "provenance/manifest.json"


class VectorLayout(BaseModel):
    dtype: str
    names: list[str]
    units: list[str]
    streams: list[str] = []
    shape: tuple[int, ...] = ()


class CameraLayout(BaseModel):
    height: int
    width: int
    is_depth: bool
    crop: tuple[int, ...] | None = None
    key: str = ""  # in LeRobot, where that is not the usual one for its stream
    is_stills: bool = False


class Layout(BaseModel):
    """What all episodes of a dataset must share. It `has_subtasks` if any of them has."""

    robot: str
    fps: int
    vectors: dict[str, VectorLayout]
    cameras: dict[str, CameraLayout]
    encoder: dict[str, Any]
    action: dict[str, Any] = {}
    texts: list[str] = []
    has_subtasks: bool = False
    origin: DatasetOrigin = DatasetOrigin()

    @classmethod
    def of(cls, episode: Episode, encoder: dict[str, Any]) -> Layout:
        """Return the layout of a dataset that would hold this episode."""
        vectors = {
            key: VectorLayout(
                dtype=v.values.dtype.name,
                names=[*v.names],
                units=[*v.units],
                streams=[*v.streams],
                shape=v.shape,
            )
            for key, v in episode.vectors.items()
        }
        cameras = {
            name: CameraLayout(
                height=c.height,
                width=c.width,
                is_depth=c.is_depth,
                crop=c.crop,
                key="" if c.key == camera_key(name) else c.key,
                is_stills=c.is_stills,
            )
            for name, c in episode.cameras.items()
        }
        return cls(
            robot=episode.robot,
            fps=episode.fps,
            vectors=vectors,
            cameras=cameras,
            encoder=encoder,
            action=json.loads(json.dumps(episode.action)),  # As it will be once it is stored.
            texts=list(episode.texts),
            origin=episode.dataset_origin,
        )

    @property
    def camera_keys(self) -> dict[str, str]:
        """Return each camera's feature in LeRobot, by stream."""
        return {name: camera.key or camera_key(name) for name, camera in self.cameras.items()}

    def differences(self, other: Layout) -> list[str]:
        """Describe each way in which `other` differs from this layout. With none, the two fit.

        Having subtasks, and what a source dataset declared, do not count.
        """
        ours, theirs = (
            layout.model_dump(exclude={"has_subtasks", "origin"}) for layout in (self, other)
        )
        return list(_differences("", ours, theirs))


class SourceFile(NamedTuple):
    head: str
    size: int
    sha256: str


class EpisodeEntry(BaseModel):
    """One episode. Its place in the list is its index in the dataset.

    `revision` is that of the code that made it. `files` are its own, by role, each with its size
    and the start of its SHA-256. `bag_files` are those of a foreign bag.
    """

    id: str
    task: str
    outcome: str
    steps: int
    subtasks: Subtasks = ()
    source: str = ""
    fingerprint: str = ""
    mounts: dict[str, str] = {}
    transforms: list[str] = []
    timing: dict[str, dict[str, Any]] = {}
    revision: str = ""
    needs_review: bool = False
    is_held_out: bool = False
    files: dict[str, tuple[int, str]] = {}
    bag_files: list[SourceFile] = []
    origin: EpisodeOrigin | None = None
    source_dataset: str = ""  # a digest of the way to the LeRobot dataset that it is from

    @property
    def tasks(self) -> list[str]:
        """Return its task, and every other text of the task table that it refers to."""
        if self.origin is None:
            return [self.task]
        used = (text for runs in self.origin.task_columns.values() for _, text in runs)
        return list(dict.fromkeys([self.task, *self.origin.tasks, *used]))

    @property
    def crops(self) -> dict[str, tuple[int, ...]]:
        """Return (left, top, width, height) for each cropped camera, from the listed transforms.

        Version 0.1.0 stored a crop only there.
        """
        crops = (
            re.fullmatch(r"(\w+): cropped to (\d+)x(\d+) from .(\d+), (\d+).", t)
            for t in self.transforms
        )
        return {m[1]: (int(m[4]), int(m[5]), int(m[2]), int(m[3])) for m in crops if m}

    @classmethod
    def of(cls, episode: Episode) -> EpisodeEntry:
        """Make an episode's entry for the manifest. Its source and files are filled in later."""
        return cls(
            id=episode.id,
            task=episode.task,
            outcome=episode.outcome,
            steps=episode.steps,
            subtasks=episode.subtasks,
            origin=episode.origin,
            mounts=episode.mounts,
            transforms=episode.provenance.get("transforms", []),
            timing=episode.provenance.get("timing", {}),
        )


class LeftOut(BaseModel):
    """Why a source, or each of its parts, stays out. It is named only where privacy allows."""

    reasons: list[str]
    name: str = ""


class Manifest(BaseModel):
    """The index of a dataset: its format, layout, remembered options and episodes.

    `checksums` covers the files that a change overwrites, to notice others' edits first. The card
    has its own, because users may edit it. `copied_files` came with a source dataset.
    `left_out` is by a digest of each source's name.
    """

    version: int = VERSION
    format: str
    layout: Layout
    checksums: dict[str, str] = {}
    card_checksum: str = ""
    copied_files: list[str] = []
    recipe: dict[str, Any] | None = None
    left_out: dict[str, LeftOut] = {}
    episodes: list[EpisodeEntry]

    @property
    def text(self) -> str:
        """Return the manifest as the JSON text of its file.

        An empty `left_out` is omitted, so that old releases rebuild exactly.
        """
        omitted = None if self.left_out else {"left_out"}
        return self.model_dump_json(indent=2, exclude=omitted) + "\n"


def provenance_path(index: int) -> str:
    """Return the path, within a dataset, of the provenance file of episode number `index`."""
    return f"provenance/episodes/{index // 1000:03d}/{index:06d}.json"


def load_index(root: Path) -> Manifest:
    """Read a dataset's manifest, without the provenance files of its episodes.

    Raise an error if it is missing, damaged or of a newer version.
    """
    path = root / MANIFEST
    if not path.is_file():
        raise UsageError(f"{root} has no {MANIFEST}", "Name a dataset that rigsync wrote.")
    try:
        content = json.loads(path.read_bytes())
        if content["version"] > VERSION:
            raise UsageError(f"A newer rigsync wrote {path}", "Upgrade rigsync.")
        manifest = Manifest.model_validate(content)
        for name, crop in manifest.episodes[0].crops.items():
            manifest.layout.cameras[name].crop = crop
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(path) from error
    return manifest


def load_provenance(root: Path | str, index: int) -> dict[str, Any]:
    """Read an episode's provenance, or raise a `DataError` if it is missing or damaged."""
    path = Path(root, provenance_path(index))
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise damaged(path) from error


def read_manifest(root: Path | str) -> dict[str, Any]:
    """Return the manifest as JSON data, with each episode's `index` and `provenance` added."""
    manifest = load_index(Path(root)).model_dump()
    for index, episode in enumerate(manifest["episodes"]):
        episode.update(index=index, provenance=load_provenance(root, index))
    return manifest


def damaged(path: Path) -> DataError:
    """Return the error for a dataset file that is missing or damaged."""
    remedy = "Restore it, or convert the bags into a new folder."
    return DataError(f"{path} is missing or damaged", remedy)


def _differences(name: str, ours: Any, theirs: Any) -> Iterator[str]:
    """Yield a phrase for each place where two nested dicts differ."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            path = f"{name} {key}".strip()
            if key not in theirs:
                yield f"{path} is missing"
            elif key not in ours:
                yield f"{path} is extra"
            else:
                yield from _differences(path, ours[key], theirs[key])
    elif ours != theirs:
        yield f"{name} is {theirs!r}, not {ours!r}"
