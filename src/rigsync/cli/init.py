"""`rigsync init`."""

from __future__ import annotations

import sys

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.cli.options import Definitions, OneBag
from rigsync.episodes.drafting.draft import draft_rig
from rigsync.library.reading import draft_for


def command(path: OneBag, definitions: Definitions = None) -> None:
    """Print the rig file that `convert` would draft for a bag, or for a folder of bags."""
    bags = list(map(open_bag, find_episodes([path])))
    draft_for(bags, definitions=definitions)
    texts = [bag.draft for bag in bags if bag.draft] or [bags[0].rig_text or ""]
    text = max(dict.fromkeys(texts), key=texts.count) or draft_rig(bags[0]).text
    print(text, end="")
    if "    undecided: " in text:
        print("Decide what it marks 'undecided' before you use it.", file=sys.stderr)
