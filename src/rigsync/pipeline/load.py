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

    Their streams are read when they are first needed, and their images one at a time.
    """
    return marked_demonstrations(planned_demonstrations(bag, options), options.marker_topic, finder)


def require_intact(demonstration: Demonstration) -> None:
    """Raise an error if a recording has changed since it was made, or its rig file does not fit."""
    for name in demonstration.bag.changed_files():
        raise DataError(f"{name} has changed since it was recorded", "Restore it from a copy.")
    demonstration.recording().require_span()
