"""`rigsync inspect`."""

from __future__ import annotations

import json
import sys
from collections import Counter

from rigsync.bags.opening import find_episodes, open_bag
from rigsync.cli.options import AsJson, OneBag


def command(path: OneBag, as_json: AsJson = False) -> None:
    """List a bag's topics, with counts as really read, and its episode record."""
    bags = [open_bag(found) for found in find_episodes([path])]
    counts: Counter[tuple[str, str]] = Counter()
    for bag in bags:
        counts.update(bag.count())
    topics = [{"topic": t, "type": kind, "count": n} for (t, kind), n in sorted(counts.items())]
    warnings = [warning for bag in bags for warning in bag.warnings]
    record = bags[0].record if len(bags) == 1 else None
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        stored = record.model_dump(mode="json") if record else None
        print(json.dumps({"topics": topics, "record": stored, "warnings": warnings}))
        return
    width = max((len(topic) for topic, _ in counts), default=0)
    for (topic, kind), count in sorted(counts.items()):
        print(f"{topic:{width}}  {count:9,}  {kind}")
    print(f"{counts.total():,} messages" + (f" in {len(bags)} bags" if len(bags) > 1 else ""))
    if record:
        lost = {name: stream.lost for name, stream in record.streams.items() if stream.lost}
        print(f"Episode {record.episode_id}, take {record.take} by {record.operator_id}")
        print(f"Task: {record.instruction}")
        print(f"Outcome: {record.outcome}{' (discarded)' * record.discarded}")
        print(
            f"Lost messages: {', '.join(f'{n} {name}' for name, n in lost.items()) or 'none seen'}"
        )
