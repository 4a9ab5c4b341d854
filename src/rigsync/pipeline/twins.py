"""Keep apart the episodes of different datasets that have one motion, and so one id.

Within a dataset, `bags/tables/twins.py` does that. Here they meet those of other datasets, and
those that the output already holds.
"""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rigsync.bags.bag import Bag
from rigsync.bags.opening import dataset_of
from rigsync.bags.sidecar import digest
from rigsync.bags.tables.episode import DatasetEpisode
from rigsync.bags.tables.identity import appearance_in, carried_id, motion_id, twins_of
from rigsync.bags.tables.twins import matched_ids
from rigsync.episodes.executors import Executor, titled
from rigsync.pipeline.recipe import Sighting
from rigsync.spec.errors import DataError


class _Ids(NamedTuple):
    """An episode's ids within its dataset. It `is_alone` if it has no twin there, and had none."""

    motion: str
    own: str
    is_alone: bool


def tell_twins_apart(
    bags: Sequence[Bag], held: Mapping[str, Sighting], out: Path, executor: Executor
) -> None:
    """Give an `alias` to each dataset's episode whose id belongs to one with other images.

    `held` are the episodes that the dataset in `out` has, by id. An episode that looks like one of
    those gets its id. Images are decoded only where episodes share their motion.
    """
    handles = [bag for bag in bags if isinstance(bag, DatasetEpisode)]
    if not held and len({handle.path.parent for handle in handles}) < 2:
        return
    by_motion: dict[str, dict[Path, dict[DatasetEpisode, _Ids]]] = defaultdict(dict)
    for handle, ids in zip(handles, executor(_ids_of, handles), strict=True):
        if ids:
            by_motion[ids.motion].setdefault(handle.path.parent, {})[handle] = ids
    held_by_motion: dict[str, dict[str, Sighting]] = defaultdict(dict)
    for held_id, sighting in held.items():
        held_by_motion[sighting.motion][held_id] = sighting
    for motion, by_dataset in by_motion.items():
        if held_by_motion[motion] or len(by_dataset) > 1:
            _match(by_dataset, held_by_motion[motion], out)


def sighting_of(bag: Bag) -> Sighting | None:
    """Describe a dataset's episode whose id comes from its motion. Any other source gives None."""
    if not isinstance(bag, DatasetEpisode) or carried_id(bag.path, bag.table):
        return None
    return Sighting(motion=motion_id(bag.table), appearance=appearance_in(bag.dataset, bag.path))


def mark_of(source_root: Path, out: Path) -> str:
    """Return a digest of the relative path from the output to a source dataset.

    It identifies that dataset, and stays the same when both folders are copied together.
    """
    return digest(os.path.relpath(source_root.resolve(), out.resolve()))


def _match(
    by_dataset: Mapping[Path, dict[DatasetEpisode, _Ids]], held: Mapping[str, Sighting], out: Path
) -> None:
    """Set the aliases of the episodes that have one motion, a dataset at a time."""
    known = {held_id: sighting.appearance for held_id, sighting in held.items()}
    for root, episodes in by_dataset.items():
        earlier_ids = [key for key in held if held[key].dataset == mark_of(root, out)]
        first = next(iter(episodes))
        if len(earlier_ids) == 1 and episodes[first].is_alone:
            # It is the episode that this dataset gave before, even if its images were edited since.
            first.alias = earlier_ids[0]
            continue
        twins = [
            (ids.own, appearance_in(dataset_of(handle.path), handle.path))
            for handle, ids in episodes.items()
        ]
        aliases = matched_ids(twins, known)
        for handle, (_, appearance), alias in zip(episodes, twins, aliases, strict=True):
            handle.alias = alias
            known.setdefault(alias, appearance)


@titled("Identifying")
def _ids_of(handle: DatasetEpisode) -> _Ids | None:
    """Return an episode's ids, or None if it carries an id or is unreadable."""
    with contextlib.suppress(DataError, OSError), handle.opened() as bag:
        assert isinstance(bag, DatasetEpisode)
        if not carried_id(bag.path, bag.table):
            motion, twins = motion_id(bag.table), twins_of(bag.dataset, bag.path, bag.table)
            return _Ids(motion, bag.own_id, len(twins) == 1 and bag.own_id == motion)
    return None
