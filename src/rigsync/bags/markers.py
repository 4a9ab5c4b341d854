"""Where the episodes of one long bag begin and end, from a marker topic."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.wire import Decoder
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.rig import absolute
from rigsync.spec.vocabulary import Outcome

_STARTS = {"start", "begin", "recording", "true"}
_STOPS = {"stop", "end", "done", "idle", "false"}


@dataclass
class Marked:
    """Receive times. An episode that is open at the end of the bag has no `stop_ns`."""

    start_ns: int
    stop_ns: int | None = None
    outcome: Outcome | None = None
    discarded: bool = False


def read_markers(bag: Bag, topic: str) -> list[Marked]:
    """A Bool or a String starts and stops episodes. A number starts one each time it changes, and
    any other message each time it comes."""
    marks = [
        (received_ns, getattr(Decoder(channel).one(data), "data", None), channel.type)
        for container in bag.containers
        for channel, received_ns, _, data, _ in container.messages()
        if channel.topic == absolute(topic)
    ]
    if not marks:
        topics = sorted({channel.topic for channel in bag.channels} - {absolute(topic)})
        raise UsageError(f"{bag.path} has no message on {topic}", suggest(topic, topics))
    episodes: list[Marked] = []
    last: Any = None
    for time_ns, value, kind in sorted(marks, key=lambda mark: mark[0]):
        value = str(bool(value)) if kind.endswith("/Bool") else value
        # A state may be published over and over.
        if isinstance(value, str | int | float) and value == last and value != "start":
            continue
        last = value
        words = set(re.split(r"[\W_]+", value.lower())) if isinstance(value, str) else {"start"}
        outcome = next((outcome for outcome in Outcome if outcome.value in words), None)
        starts = bool(words & _STARTS) and not words & _STOPS
        if not (starts or outcome or words & {*_STOPS, "discard"}):
            known = ", ".join(sorted({*_STARTS, *_STOPS, *Outcome, "discard"}))
            remedy = f"Give the times instead, or publish one of: {known}."
            raise UsageError(f"The marker '{value:.40}' on {topic} means nothing here", remedy)
        if episodes:
            episodes[-1].stop_ns = episodes[-1].stop_ns or time_ns
            if not starts:
                episodes[-1].outcome = outcome or episodes[-1].outcome
                episodes[-1].discarded |= "discard" in words
        if starts:
            episodes.append(Marked(time_ns))
    return episodes
