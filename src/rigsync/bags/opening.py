"""Whatever a user can name in place of a bag: bags, folders of them, and datasets."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags, natural_order
from rigsync.bags.hub import fetched
from rigsync.spec.errors import DataError, UsageError

LEROBOT_INFO = "meta/info.json"
_HDF5_SUFFIXES = (".hdf5", ".h5")


def find_episodes(paths: Iterable[Path]) -> list[Path]:
    """As `find_bags`. An episode of a LeRobot dataset goes by the name `DATASET/episode_N`."""
    found: dict[Path, Path] = {}
    for path in paths:
        for each in _episodes_in(fetched(path)):
            found.setdefault(each.resolve(), each)
    return list(found.values())


def open_bag(path: Path, sidecars: Path | None = None) -> Bag:
    if not is_of_dataset(path):
        return Bag(path, sidecars)
    from rigsync.bags.tables.table_bag import TableBag

    return TableBag(path, sidecars)


def is_lerobot(folder: Path) -> bool:
    return (folder / LEROBOT_INFO).is_file()


def is_of_dataset(path: Path) -> bool:
    is_numbered = re.fullmatch(r"episode_\d+", path.name) and is_lerobot(path.parent)
    return bool(is_numbered) or path.suffix.lower() in _HDF5_SUFFIXES


def datasets_under(folder: Path) -> list[Path]:
    """Other people's, which are read only when they are named. Ours often lie beside their bags."""
    roots = (info.parents[1] for up in ("*/", "*/*/") for info in folder.glob(up + LEROBOT_INFO))
    return sorted(root for root in roots if not (root / "provenance").is_dir())


def _episodes_in(path: Path) -> list[Path]:
    if is_lerobot(path):
        from rigsync.bags.tables.lerobot import episode_numbers

        try:
            return [path / f"episode_{number:06d}" for number in episode_numbers(path)]
        except (OSError, ValueError, LookupError, TypeError) as error:
            remedy = "Copy the whole dataset again."
            raise DataError(f"Cannot read {path / 'meta'}: {error!r}", remedy) from None
    if is_of_dataset(path):
        return [path]
    try:
        return find_bags([path])
    except UsageError:
        files = [file for file in path.rglob("*") if file.suffix.lower() in _HDF5_SUFFIXES]
        if not files:
            above = [each for each in path.resolve().parents if is_lerobot(each)]
            for dataset in above or datasets_under(path):
                remedy = f"Name the dataset itself: {dataset}."
                raise UsageError(f"{path} holds no bag, and is no dataset", remedy) from None
            raise
        return sorted(files, key=lambda file: natural_order(str(file)))
