"""Stage 4: open a recording's streams, and cut it into demonstrations."""

from __future__ import annotations

from rigsync.bags.bag import Bag
from rigsync.episodes.demonstrations import (
    Demonstration,
    PartFinder,
    marked_demonstrations,
    planned_demonstrations,
)
from rigsync.episodes.parts import find_parts
from rigsync.spec.errors import DataError
from rigsync.spec.options import Options


def load(bag: Bag, options: Options, finder: PartFinder = find_parts) -> list[Demonstration]:
    """Return the demonstrations in a recording: the whole of it, or each part that is cut.

    The cuts come from the options' labels, times or marker topic. For a marker topic, `finder`
    reads the bag to find the parts. Otherwise the streams are read when they are first needed, and
    their images one at a time.
    """
    return marked_demonstrations(planned_demonstrations(bag, options), options.marker_topic, finder)


def require_intact(demonstration: Demonstration) -> None:
    """Raise an error if a recording's files differ from their stored checksums, or it is unusable.

    It is unusable if its rig file does not fit it, a required stream is empty, or the streams share
    no time. Finding that out reads its samples.
    """
    for name in demonstration.bag.changed_files():
        raise DataError(f"{name} has changed since it was recorded", "Restore it from a copy.")
    demonstration.recording().require_span()
