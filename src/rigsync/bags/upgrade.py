"""Find the decisions that earlier releases kept in the user's home, and put them by the data."""

from __future__ import annotations

import contextlib

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import SIDECAR_NAME, Entry, digest, read_entries
from rigsync.bags.sidecar_places import is_decision, spare_folder
from rigsync.spec.errors import DataError
from rigsync.spec.home import is_dry_run


def adopt_decisions(handle: Bag) -> None:
    """Copy the review decisions on a recording from the user's home to beside its data.

    The originals stay, since other copies of the recording may need them too. Those filed under a
    dataset episode's former id are also added to `handle.adopted`. A bag with its own sidecar is
    left alone, a dry run writes nothing, and failures to read or write are ignored.
    """
    if (handle.path / SIDECAR_NAME).exists() or not any(spare_folder().glob("*")):
        return
    with contextlib.suppress(DataError, OSError), handle.opened() as bag:
        if not (places := bag.sidecar_places):
            return
        decisions = list(filter(is_decision, read_entries(places.spare)))
        for folder in dict.fromkeys(file.parent for file in [places.spare, *places.remembered]):
            if bag.holds_latest_frames and any(folder.glob("episode-*-*.jsonl")):
                handle.adopted += _renamed(read_entries(folder / f"{former_id(bag)}.jsonl"), bag.id)
        beside = set(map(digest, read_entries(places.decisions)))
        for entry in decisions + handle.adopted:
            if digest(entry) not in beside and not is_dry_run():
                places.write_beside_data(entry)


def former_id(episode: Bag) -> str:
    """Return the id that earlier releases gave a dataset's episode, from its number and files."""
    number = getattr(episode, "number", 0)
    return f"episode-{number}-{digest(*episode.checksums.values())}"


def _renamed(entries: list[Entry], episode_id: str) -> list[Entry]:
    """Return the decisions among these entries, under the episode's new id."""
    return [
        entry | {"episode_id": episode_id} if "episode_id" in entry else entry
        for entry in entries
        if is_decision(entry)
    ]
