"""`rigsync init`."""

from __future__ import annotations

import sys

from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.cli.options import OneBag
from rigsync.episodes.draft import draft_rig_file


def command(path: OneBag) -> None:
    """Print a rig file for a bag that rigsync did not record."""
    first, *others = find_bags([path])
    bag = Bag(first)
    print(draft_rig_file(bag), end="")
    for note in [f"drafted from {first}, the first bag"] * bool(others) + bag.warnings:
        print(f"note: {note}", file=sys.stderr)
