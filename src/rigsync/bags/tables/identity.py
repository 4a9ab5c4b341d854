"""Name a dataset's episode by its own content, and find what rigsync knew of it when writing it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rigsync.bags.sidecar import digest
from rigsync.bags.tables.roles import is_state_or_action
from rigsync.bags.tables.table import InputDataset, Table
from rigsync.bags.tables.twins import Appearance, appearance_of
from rigsync.spec.errors import DataError

_VALID_ID = r"[^\W_][\w.-]{0,63}"
_HELD_OUT_SPLIT = "held_out"


class Ancestry(NamedTuple):
    """What the provenance of a dataset that rigsync wrote says of one episode."""

    record: dict[str, Any]
    program_file: str | None  # its name alone
    is_released: bool
    is_held_out: bool
    transforms: list[str]


def motion_id(table: Table) -> str:
    """Return an id from an episode's states and actions. It is its own, unless it has a twin.

    It does not change when episodes are renumbered, appended, merged or encoded again.
    """
    return _numbered_id(_motion_digest(table), 0)


def twins_of(dataset: InputDataset, episode: Path, table: Table) -> dict[Path, str]:
    """Return the episodes of a dataset that move as this one does, itself included.

    Each has its usual id, which comes from that motion and its place among them.
    """
    own = _motion_digest(table)
    twins = [
        twin
        for twin in dataset.possible_twins(episode)
        if twin == episode or _digest_of(dataset, twin) == own
    ]
    return {twin: _numbered_id(own, place) for place, twin in enumerate(twins or [episode])}


def usual_id(dataset: InputDataset, episode: Path, table: Table) -> str:
    """Return an episode's id as `twins_of` gives it, without reading any later episode."""
    own = _motion_digest(table)
    earlier = takewhile(lambda twin: twin != episode, dataset.possible_twins(episode))
    return _numbered_id(own, sum(_digest_of(dataset, twin) == own for twin in earlier))


@lru_cache(maxsize=1 << 12)
def appearance_in(dataset: InputDataset, episode: Path) -> Appearance:
    """Return the appearance of a dataset's episode, from a cache."""
    return appearance_of(dataset.read(episode))


def _numbered_id(motion_digest: str, earlier_twins: int) -> str:
    """Return the id of an episode with this motion, and so many earlier twins in its dataset."""
    return f"episode-{digest(motion_digest, earlier_twins)}"


def carried_id(episode: Path, table: Table) -> str | None:
    """Return the id that rigsync gave an episode when it wrote it, or None if it has no valid one.

    It is taken from the episode's rows, or else from the dataset's manifest.
    """
    carried = table.episode_id or _manifest_entry(episode, table).get("id")
    return carried if isinstance(carried, str) and re.fullmatch(_VALID_ID, carried) else None


def content_key(table: Table) -> str:
    """Digest an episode's times, columns, tasks, splits, details and each camera's `signature`.

    Unlike its id, this changes with any of those.
    """
    hashed = hashlib.sha256(table.times_s.tobytes() if table.times_s is not None else b"")
    for key, values in table.columns.items():
        hashed.update(key.encode())
        hashed.update(
            repr(values.tolist()).encode() if values.dtype == object else values.tobytes()
        )
    frames = {key: camera.signature() for key, camera in table.cameras.items()}
    facts = table.task_columns, table.splits, repr(table.details)
    return digest(hashed.hexdigest(), frames, facts)


def ancestry(episode: Path, table: Table) -> Ancestry | None:
    """Read what the provenance of a dataset that rigsync wrote says of an episode.

    Return None if there is no manifest, or it does not list the episode. Raise a `DataError` if the
    manifest is damaged, or the episode's provenance file is missing or damaged.
    """
    if not (entry := _manifest_entry(episode, table)):
        return None
    root, index = episode.parent, entry["index"]
    provenance = _json_object(root / f"provenance/episodes/{index // 1000:03d}/{index:06d}.json")
    program = re.search(r"^program: *['\"]?([^'\"\n]+)", str(provenance.get("rig_file")), re.M)
    is_released = "release" in provenance.get("settings", {})
    return Ancestry(
        record=provenance.get("record", {}),
        program_file=Path(program[1]).name if program else None,
        is_released=is_released,
        transforms=provenance.get("transforms", []),
        is_held_out=bool(entry.get("is_held_out"))
        or (is_released and root.resolve().name == _HELD_OUT_SPLIT),
    )


def _manifest_entry(episode: Path, table: Table) -> dict[str, Any]:
    """Return an episode's entry in the manifest that rigsync wrote, with its `index`, or {}.

    It is found by the id in the episode's rows. Without an id it is found by number, and must then
    have as many steps as there are rows.
    """
    manifest = episode.parent / "provenance/manifest.json"
    if not manifest.is_file():
        return {}
    by_id, by_name = _manifest_entries(manifest, manifest.stat().st_mtime_ns)
    entry = by_id.get(table.episode_id) if table.episode_id else by_name.get(episode.name)
    return entry if entry and (table.episode_id or entry.get("steps") == table.rows) else {}


@lru_cache(maxsize=4)
def _manifest_entries(manifest: Path, modified_ns: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Index a manifest's episodes by id, and by name. `modified_ns` keeps the cache fresh."""
    entries = [e | {"index": n} for n, e in enumerate(_json_object(manifest).get("episodes", ()))]
    return {e.get("id"): e for e in entries}, {f"episode_{e['index']:06d}": e for e in entries}


def _json_object(path: Path) -> dict[str, Any]:
    """Read a provenance file as a JSON object.

    Raise a `DataError` if it is missing or damaged, since it may hold a reason against an episode.
    """
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise DataError(f"{path} is missing or damaged", "Copy the whole dataset again.") from None


def _motion_digest(table: Table) -> str:
    """Digest an episode's states and actions. If none of them moves, digest all of its content."""
    hashed, moves = hashlib.sha256(), False
    for key in sorted(filter(is_state_or_action, table.columns)):
        if (values := table.columns[key]).dtype != object:
            hashed.update(values.astype(np.float32).tobytes())
            moves |= bool((values != values[:1]).any())
    return hashed.hexdigest() if moves else content_key(table)


@lru_cache(maxsize=1 << 16)
def _digest_of(dataset: InputDataset, episode: Path) -> str | None:
    """Digest an episode's states and actions, or return None if it cannot be read."""
    with contextlib.suppress(DataError):
        return _motion_digest(dataset.read(episode))
    return None
