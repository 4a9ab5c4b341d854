"""Whatever a user can name as a source of episodes: bags, folders, datasets and videos."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import bag_files, files_under, find_bags, refuse_other_formats
from rigsync.bags.hub import fetched
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.upgrade import adopt_decisions
from rigsync.bags.videos.takes import TAKE_SUFFIX, Take, is_video, survey, take_at
from rigsync.spec.errors import DataError, UsageError

if TYPE_CHECKING:
    from rigsync.bags.tables.table import InputDataset

LEROBOT_INFO = "meta/info.json"
HDF5_SUFFIXES = (".hdf5", ".h5")
# A change to any of these means that a LeRobot dataset has other episodes or files.
_WATCHED = ("meta/*", "meta/episodes/*/*", "data/*/", "videos/*/*/")


def find_episodes(paths: Iterable[Path]) -> list[Path]:
    """List every bag, dataset episode and demonstration on video in `paths`, once each.

    An episode that is no file of its own goes by a name such as `DATASET/episode_000003`. An hf://
    address is downloaded first. Raise a `UsageError` if a path is missing or holds no episode.
    """
    episodes: dict[Path, Path] = {}
    for path in paths:
        for episode in _episodes_in(fetched(path)):
            episodes.setdefault(episode.resolve(), episode)
    return list(episodes.values())


def open_bag(path: Path, sidecars: Path | None = None) -> Bag:
    """Return the handle of a bag, a dataset's episode or a demonstration on video.

    `sidecars` is a shared folder in which decisions and results are also read and written. Any
    decisions on the recording that lie in the user's home are first copied beside its data.
    """
    if is_of_dataset(path):
        from rigsync.bags.tables.episode import DatasetEpisode

        bag: Bag = DatasetEpisode(path, sidecars)
    elif take := _take_named(path):
        from rigsync.bags.videos.episode import VideoEpisode

        bag = VideoEpisode(take, sidecars)
    else:
        bag = Bag(path, sidecars)
    adopt_decisions(bag)
    return bag


def find_takes(path: Path) -> list[Path]:
    """List the demonstrations on video under a folder, or the one that a video belongs to.

    One with no folder of its own may go by a made-up path that ends in `.take`. The list is empty
    if there is none.
    """
    if not path.is_dir():
        take = take_at(path)
        return [take.path] if take else []
    return [path / take.path.relative_to(path.absolute()) for take in survey(path).takes.values()]


def is_virtual(path: Path) -> bool:
    """Tell whether a path names an episode that need not be a file or a folder of its own."""
    return path.suffix == TAKE_SUFFIX or is_of_dataset(path)


def is_lerobot(folder: Path) -> bool:
    return (folder / LEROBOT_INFO).is_file()


def is_of_dataset(path: Path) -> bool:
    """Tell whether a path is an HDF5 file, a name inside one, or a LeRobot dataset's `episode_N`.

    Whether that episode exists is not checked.
    """
    is_numbered = re.fullmatch(r"episode_\d+", path.name) and is_lerobot(path.parent)
    return bool(is_numbered) or _is_hdf5(path) or _is_hdf5(path.parent)


def dataset_of(episode: Path) -> InputDataset:
    """Open the LeRobot or HDF5 dataset that holds an episode.

    The same object is returned again until the dataset's files are modified. Raise a `DataError` if
    it cannot be read.
    """
    file = next((path for path in (episode, episode.parent) if _is_hdf5(path)), None)
    root = file or episode.parent
    watched = [file] if file else [path for pattern in _WATCHED for path in root.glob(pattern)]
    states = tuple(path.stat().st_mtime_ns for path in watched if path.exists())
    return _open_dataset(root, root.resolve(), states)


def datasets_under(folder: Path) -> list[Path]:
    """Find the LeRobot datasets one or two levels below a folder, except those rigsync wrote."""
    roots = (info.parents[1] for up in ("*/", "*/*/") for info in folder.glob(up + LEROBOT_INFO))
    return sorted(root for root in roots if not (root / "provenance").is_dir())


@lru_cache(maxsize=16)
def _open_dataset(root: Path, resolved: Path, states: tuple[int, ...]) -> InputDataset:
    """Open a LeRobot or HDF5 dataset.

    The last two arguments only keep the cache fresh. Both readers are slow to import.
    """
    if root.is_dir():
        from rigsync.bags.tables.lerobot import LeRobotDataset

        return LeRobotDataset(root)
    from rigsync.bags.tables.hdf5 import open_hdf5

    return open_hdf5(root)


def _take_named(path: Path) -> Take | None:
    """Return the videos and logs of the demonstration that `path` stands for, under that path.

    Return None if it stands for none, or is a folder that holds a ROS bag.
    """
    if path.is_dir() and ((path / METADATA_NAME).exists() or bag_files(path)):
        return None
    take = take_at(path)
    return replace(take, path=path) if take else None


def state_of_take(path: Path) -> object:
    """Return the path, size and modification time of each file of a demonstration on video.

    The value changes whenever the files do. It is None if `path` is no such demonstration, or if
    its files cannot be examined.
    """
    with contextlib.suppress(OSError, UsageError):
        if take := _take_named(path):
            statuses = {member.path: member.path.stat() for member in take.members}
            return [(file, status.st_size, status.st_mtime_ns) for file, status in statuses.items()]
    return None


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES and path.is_file()


def _episodes_in(path: Path) -> list[Path]:
    """List the episodes that one path names or holds.

    In a plain folder, bags are sought first, then HDF5 files, then videos, and only the first kind
    found is listed. With none, raise a `UsageError` that says what the path is instead.
    """
    if is_lerobot(path):
        return dataset_of(path / "episode_0").episodes
    if _is_hdf5(path):
        return _episodes_in_hdf5(path)
    if is_of_dataset(path):
        return [path]
    if (is_video(path) or path.suffix == TAKE_SUFFIX) and (takes := find_takes(path)):
        return takes
    try:
        return find_bags([path])
    except UsageError:
        if files := list(filter(_is_hdf5, files_under(path))):
            return [episode for file in files for episode in _episodes_in_hdf5(file)]
        above = [folder for folder in path.resolve().parents if is_lerobot(folder)]
        if not above and (takes := find_takes(path)):
            return takes
        for dataset in above or datasets_under(path):
            remedy = f"Name the dataset itself: {dataset}."
            raise UsageError(f"{path} holds no bag, and is no dataset", remedy) from None
        refuse_other_formats(path)
        raise


def _episodes_in_hdf5(file: Path) -> list[Path]:
    """List the episodes of a robomimic file, or else the file itself as one episode.

    A file that cannot be read counts as one episode too, so that it stops no other.
    """
    with contextlib.suppress(DataError):
        if (dataset := dataset_of(file)).path == file:
            return dataset.episodes
    return [file]
