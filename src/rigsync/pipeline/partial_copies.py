"""Recognise a foreign bag that was converted while it was still being copied."""

from __future__ import annotations

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import cached_sha256, sha256_of
from rigsync.datasets.manifest import EpisodeEntry, SourceFile


def bag_files_of(bag: Bag) -> list[SourceFile]:
    """Describe a bag's files, so that a longer copy of them can be recognised later."""
    return [SourceFile(h, f.stat().st_size, cached_sha256(f)) for f, h in bag.heads.items()]


def is_part_of(entry: EpisodeEntry | None, bag: Bag) -> bool:
    """Tell whether an episode was made from files that are each the start of a file of this bag.

    That shows a bag that was converted before all of it had been copied, but holds for an identical
    copy too. The answer is False if there is no entry, or it lists no bag files.
    """
    if not (entry and entry.bag_files):
        return False
    return all(
        any(
            head == old.head and sha256_of(file, old.size) == old.sha256
            for file, head in bag.heads.items()
        )
        for old in entry.bag_files
    )
