"""Find the foreign bags that a dataset was made from, where they lie beside those being added.

A foreign bag does not know the others of its session. With these, one that is added alone is timed
as well as if all had been given at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import bag_files, natural_order
from rigsync.bags.sidecar import cached_sha256
from rigsync.datasets.manifest import EpisodeEntry


def converted_neighbours(bags: Sequence[Bag], entries: Iterable[EpisodeEntry]) -> list[Bag]:
    """Return the other bags in the folders of `bags` that gave any of these episodes.

    They are recognised by the sizes and checksums of their files, which a dataset keeps only for
    bags that rigsync did not record. Files that cannot be read are passed over.
    """
    held = {(file.size, file.sha256) for entry in entries for file in entry.bag_files}
    if not held:
        return []
    named = {bag.path.resolve() for bag in bags}
    folders = dict.fromkeys(bag.path.resolve().parent for bag in bags if bag.known_id is None)
    sizes = {size for size, _ in held}
    neighbours = []
    for path in (path for folder in folders for path in _children(folder) if path not in named):
        with contextlib.suppress(OSError):
            files = bag_files(path) if path.is_dir() else [path]
            # The size rules out nearly every other file without reading it.
            is_alike = files and all(file.stat().st_size in sizes for file in files)
            if is_alike and all((f.stat().st_size, cached_sha256(f)) in held for f in files):
                neighbours.append(Bag(path))
    return neighbours


def _children(folder: Path) -> Iterator[Path]:
    """Yield what lies in a folder, in natural order, or nothing if it cannot be listed."""
    with contextlib.suppress(OSError):
        yield from sorted(folder.iterdir(), key=lambda path: natural_order(path.name))
