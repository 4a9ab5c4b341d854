"""Find bags on disk, and open each file as what it really is."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from rigsync.bags.containers import mcap_file, mcap_format, ros1_file, sqlite_file
from rigsync.bags.containers.compression import ZSTD_MAGIC, scratch_folder, unpack_file
from rigsync.bags.containers.container import Container, damaged, outline_of
from rigsync.bags.metadata import METADATA_NAME
from rigsync.bags.sidecar import SIDECAR_NAME
from rigsync.spec.errors import DataError, UsageError

_SUFFIXES = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")
_CONTAINERS: dict[bytes, type[Container]] = {
    mcap_format.MAGIC: mcap_file.McapFile,
    sqlite_file.MAGIC: sqlite_file.SqliteFile,
    ros1_file.MAGIC: ros1_file.Ros1File,
}
# A recorder that splits its output goes straight on in the next file.
_MAX_SEAM_NS = 500_000_000
_OTHER_FORMATS = {
    r"\.tfrecord|^dataset_info\.json$": "an RLDS dataset",
    r"\.lance$": "a Lance dataset",
    r"\.zarr(\.zip)?$|^\.z(group|array)$|^zarr\.json$": "a Zarr store",
    r"\.parquet$": "Parquet files without LeRobot's meta/info.json",
    r"\.(avi|webm)$": "AVI or WebM videos",
    r"\.(npz|npy|pkl|pickle)$": "NumPy or pickle files",
}
_MAX_FOLDERS_TO_IDENTIFY = 200


def open_container(path: Path, scratch: Callable[[], Path]) -> Container:
    """Return a reader for an MCAP, sqlite3 or ROS 1 bag file, chosen by the file's first bytes.

    A zstd file is first unpacked into the folder that `scratch()` returns.

    Raise a `DataError` if it is no bag, or only a Git LFS pointer, and a `UsageError` if its name
    shows a dataset format that rigsync does not read.
    """
    if _start(path).startswith(ZSTD_MAGIC):
        path = unpack_file(path, scratch())
    for magic, container in _CONTAINERS.items():
        if _start(path).startswith(magic):
            return container(path)
    if _start(path).startswith(b"version https://"):
        raise DataError(f"{path} is a Git LFS pointer", "Run `git lfs pull` to get the file.")
    refuse_other_formats(path)
    raise damaged(path, "it does not begin as an MCAP, sqlite3 or ROS 1 bag does")


def find_bags(paths: Iterable[Path]) -> list[Path]:
    """Find every bag in `paths`, once each: bag files, bag folders, and folders of those.

    Folders are searched to any depth. A path to `metadata.yaml` stands for its folder, and any
    other file is taken for a bag without being checked.

    Raise a `UsageError` if a path is missing or holds no bag.
    """
    by_place: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist", "Check the path.")
        path = path.parent if path.name == METADATA_NAME else path
        bags = list(_bags_under(path)) if path.is_dir() else [path]
        if not bags:
            remedy = (
                "Give a bag folder, a bag file (.mcap, .db3, .bag), a folder of bags or a dataset."
            )
            raise UsageError(f"{path} holds no bag", remedy)
        for bag in bags:
            by_place.setdefault(bag.resolve(), bag)
    return list(by_place.values())


def bag_files(folder: Path) -> list[Path]:
    """List the bag files directly in a folder, by their suffixes, in natural order.

    Hidden files are left out, and so is a `.zstd` file whose unpacked copy lies beside it. The
    paths in metadata.yaml are not used, since renaming a bag outdates them.
    """
    names = {f.name for f in folder.iterdir() if f.name.endswith(_SUFFIXES) and f.is_file()}
    # Playing a compressed bag leaves the unpacked files beside the packed ones.
    names -= {f"{name}.zstd" for name in names}
    return [folder / name for name in sorted(names, key=natural_order) if name[0] != "."]


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth under a folder in natural order, following symbolic links.

    Hidden files and folders are skipped.
    """
    for root, _, names in walk(folder):
        yield from (root / name for name in sorted(names, key=natural_order) if name[0] != ".")


def refuse_other_formats(path: Path) -> None:
    """Raise a `UsageError` if `path` is or holds a known format that rigsync does not read.

    Formats such as RLDS or Zarr are known by file and folder names alone, in the first 200 folders.
    The error names the format. If none is found, do nothing.
    """
    names = [path.resolve().name]
    for _, folders, files in islice(walk(path), _MAX_FOLDERS_TO_IDENTIFY):
        names += [*folders, *files]
    for pattern, what in _OTHER_FORMATS.items():
        if any(re.search(pattern, name.lower()) for name in names):
            remedy = (
                "It reads ROS bags, LeRobot datasets, HDF5 as ALOHA or robomimic write it, and "
                "MP4, MOV or MKV videos."
            )
            raise UsageError(f"{path} holds {what}, which rigsync does not read", remedy)


def walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk as `os.walk` does, following symbolic links, with the folders in natural order.

    Hidden folders and links back up to `folder` or above it are skipped. A folder that several
    links lead to comes once. File names are neither sorted nor filtered.
    """
    seen = {folder.resolve()}
    for root, folders, names in os.walk(folder, followlinks=True):
        kept = []
        for name in sorted(folders, key=natural_order):
            target = Path(root, name).resolve()
            is_above = folder.resolve().is_relative_to(target)
            if name[0] != "." and target not in seen and not is_above:
                seen.add(target)
                kept.append(name)
        folders[:] = kept
        yield Path(root), folders, names


def _bags_under(folder: Path) -> Iterator[Path]:
    """Yield each bag below a folder: a bag folder as a whole, and any loose bag file alone."""
    for root, folders, names in walk(folder):
        files = bag_files(root)
        marked = SIDECAR_NAME in names or METADATA_NAME in names
        if (files and (marked or _is_split(files))) or (METADATA_NAME in names and not folders):
            yield root
        else:
            yield from files


def _is_split(files: list[Path]) -> bool:
    """Tell whether files named NAME_0, NAME_1, ... are the parts of one recording.

    Separate episodes get such names too, so the second file must also begin within 0.5 s of the
    first one's end. A single file, or one that cannot be read, gives False.
    """
    stems = {re.sub(r"_\d+(?=\.[a-z])", "/", file.name) for file in files}
    if len(files) < 2 or len(stems) > 1:
        return False
    scratch = partial(scratch_folder, set[None]())  # Its folders last until this returns.
    try:
        first, second = (open_container(file, scratch) for file in files[:2])
        seam_ns = next(second.messages())[1] - outline_of(first).last_received_ns
    except (DataError, OSError, StopIteration, ValueError):
        return False
    return abs(seam_ns) < _MAX_SEAM_NS


def _start(path: Path) -> bytes:
    """Return a file's first bytes, by which its format is known."""
    with path.open("rb") as file:
        return file.read(16)


def natural_order(name: str) -> list[str]:
    """Return a sort key under which `take_2` comes before `take_10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
