"""From a dataset's episode and frame to the bag and the messages that it was made of."""

from __future__ import annotations

import contextlib
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.datasets.manifest import MANIFEST, Manifest, damaged, load_index, load_provenance
from rigsync.datasets.staging import FORMATS
from rigsync.episodes.recording import own_rig_file
from rigsync.fleet.releases.release import load_release
from rigsync.fleet.store.store import Store, is_store
from rigsync.spec.errors import DataError, UsageError


@dataclass(frozen=True)
class TracedSample:
    """The message closest to the step. What the dataset does not tell is None."""

    topic: str | None
    stamp_ns: int
    latency_ms: float
    skew_ms: float | None
    valid: bool | None


@dataclass(frozen=True)
class FrameOrigin:
    """`source_id` is the episode's id in bags and stores, and `files` are its bag's checksums."""

    episode: int
    frame: int
    episode_id: str
    source_id: str
    release: str | None
    bag: str
    files: dict[str, str]
    streams: dict[str, TracedSample]


def trace(root: Path, episode: str, frame: int, source: str | None = None) -> FrameOrigin:
    """Find the bag, and each stream's topic and stamp, that one frame of a dataset was made from.

    `root` is the dataset's folder, `episode` an index or an id, and `frame` counts from 0 in that
    episode. With a `source`, a store or a folder of bags, the bag is looked up there by its
    checksums, and the result's `bag` is its location in place of its name. Raise a `UsageError` if
    the dataset has no such episode or frame, and a `DataError` if the source lacks the bag.
    """
    for manifest_path in [] if (root / MANIFEST).exists() else root.glob(f"*/{MANIFEST}"):
        raise UsageError(f"{root} holds datasets", f"Name one, such as {manifest_path.parents[1]}.")
    manifest = load_index(root)
    index = _index(manifest, episode)
    entry = manifest.episodes[index]
    if not 0 <= frame < entry.steps:
        raise UsageError(f"Episode {index} has no frame {frame}", f"Give 0 to {entry.steps - 1}.")
    provenance = load_provenance(root, index)
    bag, release = provenance["bag"], provenance["settings"].get("release")
    origin = FrameOrigin(
        index, frame, entry.id, entry.source, release, bag["name"], bag["sha256"], {}
    )
    rig_text = None
    if source:
        find = _in_store if is_store(source) else _in_folder
        origin, rig_text = find(origin, source)
    if rig_text is None or "dropped" not in provenance:  # A dropped value may have been in a topic.
        rig_text = provenance.get("rig_file")
    rig = own_rig_file(rig_text, tuple(provenance.get("rig_changes", ()))).rig if rig_text else None
    topics = {name: stream.topic for name, stream in rig.streams.items()} if rig else {}
    columns = _columns(root, manifest, index, frame, provenance)
    streams = {
        name: TracedSample(topics.get(name), stamp_ns, about["latency_ms"], skew_ms, valid)
        for (name, about), stamp_ns, skew_ms, valid in zip(
            provenance["streams"].items(), *columns, strict=True
        )
    }
    return replace(origin, streams=streams)


def _index(manifest: Manifest, episode: str) -> int:
    """Return the index of the episode that is named by its index or by its id.

    Raise a `UsageError` if there is none.
    """
    ids = [entry.id for entry in manifest.episodes]
    if episode.isdecimal() and int(episode) < len(ids):
        return int(episode)
    if episode not in ids:
        remedy = f"Give an index from 0 to {len(ids) - 1}, or a value of sync.episode_id."
        raise UsageError(f"The dataset has no episode '{episode}'", remedy)
    return ids.index(episode)


def _columns(
    root: Path, manifest: Manifest, index: int, frame: int, provenance: dict[str, Any]
) -> tuple[list[Any], ...]:
    """Return three lists, of every stream's stamp in ns, skew in ms and validity at one frame.

    For a dataset without `sync.` columns, the stamps come from `provenance`, and each skew and
    validity is None. Raise a `DataError` if the episode's file is damaged.
    """
    if "stamps_ns" in provenance:
        stamps_ns = provenance["stamps_ns"][frame]
        return stamps_ns, [None] * len(stamps_ns), [None] * len(stamps_ns)
    format = FORMATS[manifest.format]()
    path = root / next(iter(format.episode_files(manifest.layout, index).values()))
    try:
        row = format.read_sync(path, manifest.layout, frame)
    except (OSError, ValueError, LookupError, struct.error) as error:
        raise damaged(path) from error
    return row["sync.stamp_ns"], row["sync.skew_ms"], list(map(bool, row["sync.valid"]))


def _in_store(origin: FrameOrigin, source: str) -> tuple[FrameOrigin, str | None]:
    """Find a frame's bag in the store at `source`, by its id or else through its release.

    Return `origin` with the bag's real id, location and file names, and the text of its rig file.
    Raise a `DataError` if the store has no such bag with the same checksums.
    """
    store, name, wanted = Store(source), origin.source_id, set(origin.files.values())
    store.require_header()
    # A release may have hidden the id, but never the checksums.
    for released in load_release(store, origin.release).episodes if origin.release else ():
        name = released.episode_id if wanted <= set(released.files.values()) else name
    if store.exists(f"episodes/{name}/episode.json"):
        marker = store.episode(name).marker
        files = {
            file: stored.sha256 for file, stored in marker.files.items() if stored.sha256 in wanted
        }
        if wanted == set(files.values()):
            copies = [copy for copy in store.copies(name) if store.exists(f"{copy}/{min(files)}")]
            bag = f"{store.name}/{copies[-1] if copies else f'episodes/{name}'}"
            return replace(origin, source_id=name, bag=bag, files=files), marker.rig
    raise _not_in(store.name)


def _in_folder(origin: FrameOrigin, source: str) -> tuple[FrameOrigin, str | None]:
    """Find a frame's bag by its checksums in the folder `source`, passing over damaged bags.

    Return `origin` with the bag's real id, path and file names, and the text of its rig file, which
    is None for a bag that rigsync did not record. Raise a `DataError` if no bag has those
    checksums.
    """
    wanted = set(origin.files.values())
    bags = list(map(open_bag, find_episodes([Path(source)])))
    for bag in sorted(
        bags,
        key=lambda bag: bag.is_of_videos or {file.name for file in bag.files} != set(origin.files),
    ):
        with contextlib.suppress(DataError):  # Another bag's damage is not the point.
            could_be = not bag.record or wanted <= set(bag.record.checksums.values())
            if could_be and wanted == set(bag.checksums.values()):
                located = replace(origin, source_id=bag.id, bag=str(bag.path), files=bag.checksums)
                return located, bag.rig_text
    raise _not_in(source)


def _not_in(source: str) -> DataError:
    """Make the error for a source that lacks the bag from which an episode came."""
    cause = f"{source} has no bag with the checksums that this episode was made from"
    return DataError(cause, "Name the store or the folder that the dataset came from.")
