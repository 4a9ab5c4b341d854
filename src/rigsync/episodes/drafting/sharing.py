"""Give the foreign bags of one rig one draft, so that their episodes fit one dataset."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import outline_of
from rigsync.episodes.drafting.draft import Draft, draft_rig
from rigsync.episodes.executors import Executor, titled
from rigsync.spec.errors import DataError

_MAX_TRIES = 3
Topics = frozenset[str]


def share_drafts(
    bags: Sequence[Bag], executor: Executor = map, definitions: str | None = None
) -> list[str]:
    """Draft a rig file for the bags that have none, and return lines that tell the user of it.

    Each such bag's `draft` is set to the text. Bags with mostly the same topics share one, so that
    their episodes fit one dataset. A bag that gives no draft is left as it is: reading it will say
    why.
    """
    foreign = [bag for bag in bags if needs_draft(bag)]
    topics = executor(_topics, foreign) if len(foreign) > 1 else [frozenset("/")] * len(foreign)
    alike: dict[Topics, list[Bag]] = defaultdict(list)
    for bag, own in zip(foreign, topics, strict=True):
        alike[own].append(bag)
    drafts: list[tuple[Topics, Draft]] = []
    lines = []
    for own in sorted(filter(None, alike), key=lambda own: (-len(alike[own]), -len(own))):
        members = alike[own]
        fitting = (draft for draft in drafts if _fits(own, *draft))
        if shared := next(fitting, None):
            if more := sorted(own - shared[0]):
                others = f" and {len(members) - 1} more" if len(members) > 1 else ""
                lines.append(f"left out: {', '.join(more)} (only in {members[0]}{others})")
        elif drafted := _first_draft(members, definitions):
            drafts.append(shared := (own, drafted[1]))
            lines += [f"Drafted a rig file from {drafted[0]}:", *drafted[1].summary]
        for bag in members if shared else ():
            bag.draft = shared and shared[1].text
    return lines


def by_rig(bags: Sequence[Bag]) -> list[list[Bag]]:
    """Group bags by their drafted rig file, the largest group first. Those with none are one group.

    The order matters because a dataset takes its layout from its first episode.
    """
    groups: dict[str | None, list[Bag]] = defaultdict(list)
    for bag in bags:
        groups[bag.draft].append(bag)
    return sorted(groups.values(), key=len, reverse=True)


def needs_draft(handle: Bag) -> bool:
    """Tell whether a bag can be read, and has neither a rig file of its own nor a drafted one.

    A bag in a store never needs one.
    """
    if handle.known_id or handle.draft:
        return False
    try:
        with handle.opened() as bag:  # What it unpacks must be gone before the next is opened.
            return not bag.rig_text
    except (DataError, OSError):
        return False


def _fits(topics: Topics, drafted_from: Topics, draft: Draft) -> bool:
    """Tell whether a bag with these topics is of a draft's rig: it has half of the draft's or more.

    A bag that lacks a camera is of the same rig, and must be found wanting, not redrafted. A draft
    with no state or command fits no bag that has topics beyond `drafted_from`.
    """
    if not draft.has_motion and topics - drafted_from:  # Its further topics may be its joints.
        return False
    return 2 * len(draft.topics & topics) >= len(draft.topics)


@titled("Listing topics")
def _topics(handle: Bag) -> Topics:
    """Return the topics that have messages in a bag, or none if it cannot be read."""
    try:
        with handle.opened() as bag:
            outlines = map(outline_of, bag.containers)
            return frozenset(topic for outline in outlines for topic in outline.topics)
    except (DataError, OSError):
        return frozenset()


def _first_draft(bags: list[Bag], definitions: str | None) -> tuple[Bag, Draft] | None:
    """Draft a rig file from the best of these bags, and return that bag and the draft, or None.

    Only the `_MAX_TRIES` largest are tried, since they show the most motion. A draft that leaves no
    question is preferred.
    """
    largest = sorted(bags, key=lambda bag: -sum(file.stat().st_size for file in bag.files))
    doubtful = []
    for handle in largest[:_MAX_TRIES]:
        with contextlib.suppress(DataError, OSError), handle.opened() as bag:
            if not (draft := draft_rig(bag, definitions)).questions:
                return handle, draft
            doubtful.append((handle, draft))
    return next(iter(doubtful), None)
