"""Tell the user how the videos in a folder were grouped, and how their logs are read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from rigsync.bags.bag import Bag
from rigsync.bags.videos.csv_table import read_header
from rigsync.bags.videos.episode import VideoEpisode
from rigsync.bags.videos.log import read_log
from rigsync.bags.videos.takes import survey
from rigsync.spec.errors import DataError


def describe_takes(paths: Sequence[Path], bags: Sequence[Bag]) -> Iterator[str]:
    """Yield messages for the user on the demonstrations on video among `bags`.

    They name each video or log in the folders of `paths` that belongs to no demonstration, and say
    once for each set of column titles how such a log is read. A log that is unreadable is skipped.
    """
    takes = [bag.take for bag in bags if isinstance(bag, VideoEpisode)]
    places = {take.path.resolve() for take in takes}
    for folder in filter(Path.is_dir, paths):
        contents = survey(folder)
        if places & contents.takes.keys():
            yield from (f"left out: {path}, which fits no take" for path in contents.strays)
    described = set()
    for take in takes:
        with contextlib.suppress(DataError, OSError):  # Its episode reports that.
            for files in take.logs.values():
                if (titles := tuple(read_header(files[0]).titles)) not in described:
                    described.add(titles)
                    yield "\n  ".join([f"{files[0]}:", *read_log(files).notes])
