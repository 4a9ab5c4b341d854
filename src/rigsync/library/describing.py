"""Say in one line what the data is, before the work on it begins."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence

from rigsync.bags.bag import Bag
from rigsync.bags.opening import is_of_dataset
from rigsync.episodes.recording import Recording
from rigsync.library.notes import counted, of_robot
from rigsync.pipeline.plan import Source
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig


def introduce_bags(
    shows_draft: bool, sources: Sequence[Source], draft_summary: Sequence[str]
) -> None:
    """Print on stderr the number of bags, with the robot, rate and streams of the first.

    Datasets and local video files are not counted, and nothing is printed if there is no other
    source. `draft_summary` describes a newly drafted rig file. It follows with `shows_draft`, and
    is otherwise only mentioned.
    """
    bags = [source for source in sources if not _is_described_when_found(source.bag)]
    if not bags:
        return
    line = counted(len(bags), "bag")
    if rig := _rig_of(bags[0]):
        cameras = [name for name, stream in rig.streams.items() if stream.is_image]
        rest = [name for name in rig.streams if name not in cameras]
        line += f"{of_robot(rig.rig.robot)} at {rig.fps} fps"
        line += f"; cameras: {', '.join(cameras) or 'none'}"
        line += f"; other streams: {', '.join(rest) or 'none'}"
    if draft_summary and not shows_draft:
        line += "; read by a drafted rig file, which --verbose shows"
    print(line, *(draft_summary if shows_draft else ()), sep="\n", file=sys.stderr)


def _is_described_when_found(bag: Bag) -> bool:
    """Tell whether a source is of a dataset or of local video files, which have their own lines."""
    return is_of_dataset(bag.path) or (not bag.known_id and bag.is_of_videos)


def _rig_of(source: Source) -> Rig | None:
    """Return the rig that a bag is read by, or None if it has no rig file or cannot be read.

    No error is raised, since the bag's own job will say why.
    """
    options = source.options
    with contextlib.suppress(DataError, UsageError, OSError), source.bag.opened() as bag:
        if options.rig or bag.rig_text or bag.draft:
            return Recording(bag, options.rig_file, options.changes).rig_file.rig
    return None
