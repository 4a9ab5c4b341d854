"""`rigsync inspect`."""

from __future__ import annotations

import sys
from collections import Counter

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.cli.options import AsJson, OneBag, show


def command(path: OneBag, as_json: AsJson = False) -> None:
    """List a bag's topics, with counts as really read, and its episode record.

    For a folder of several bags, the counts are summed and no record is shown.
    """
    bags = [open_bag(episode) for episode in find_episodes([path])]
    counts: Counter[tuple[str, str]] = Counter()
    for bag in bags:
        counts.update(bag.count())
    topics = [{"topic": t, "type": kind, "count": n} for (t, kind), n in sorted(counts.items())]
    warnings = [warning for bag in bags for warning in bag.warnings]
    record = bags[0].record if len(bags) == 1 else None
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    width = max((len(topic) for topic, _ in counts), default=0)
    lines = [f"{topic:{width}}  {n:9,}  {kind}" for (topic, kind), n in sorted(counts.items())]
    lines.append(
        f"{counts.total():,} messages" + (f" in {len(bags)} bags" if len(bags) > 1 else "")
    )
    if record:
        lost = ", ".join(f"{s.lost} {name}" for name, s in record.streams.items() if s.lost)
        lines += [
            f"Episode {record.episode_id}, take {record.take} by {record.operator_id}",
            f"Task: {record.instruction}",
            f"Outcome: {record.outcome}{' (discarded)' if record.discarded else ''}",
            f"Lost messages: {lost or 'none seen'}",
        ]
    stored = record and record.model_dump(mode="json")
    show(as_json, {"topics": topics, "record": stored, "warnings": warnings}, lines)
