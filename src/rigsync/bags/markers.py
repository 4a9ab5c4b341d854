"""Where the episodes of one long bag begin and end, from a marker topic."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rigsync.bags.bag import Bag
from rigsync.bags.messages.decoder import Decoder
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.stream import absolute
from rigsync.spec.vocabulary import Outcome

_MEANINGS = {
    "start": "start started begin recording true",
    "stop": "stop stopped end ended done finished idle false",
    "discard": "discard discarded",
    "success": "success succeeded",
    "partial": "partial",
    "failure": "failure failed fail",
    "interrupted": "interrupted aborted",
    "": "episode demo take unknown",
}
_WORDS = {word: meaning for meaning, words in _MEANINGS.items() for word in words.split()}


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
    marks.sort(key=lambda mark: mark[0])
    said = [_meanings(topic, str(bool(v)) if kind.endswith("/Bool") else v) for _, v, kind in marks]
    has_stops = any(words != {"start"} for words in said)
    episodes: list[Marked] = []
    for n, ((time_ns, value, _), words) in enumerate(zip(marks, said, strict=True)):
        # A state may be published over and over.
        is_state = has_stops or isinstance(value, int | float)
        if n and is_state and value == marks[n - 1][1]:
            continue
        if episodes:
            last = episodes[-1]
            last.stop_ns = last.stop_ns or time_ns
            last.outcome = next((each for each in Outcome if each in words), last.outcome)
            last.discarded |= "discard" in words
        if words == {"start"}:
            episodes.append(Marked(time_ns))
    return episodes


def _meanings(topic: str, value: object) -> set[str]:
    """Every word must be known: "no success" is not a success."""
    if not isinstance(value, str):
        return {"start"}
    meanings = {_WORDS.get(word, "?") for word in re.findall(r"[^\W\d_]+", value.lower())} - {""}
    if not meanings or "?" in meanings or len(meanings & set(Outcome)) > 1:
        remedy = f"Give the times instead. Markers may hold numbers and: {', '.join(_WORDS)}."
        raise UsageError(f"The marker '{value:.40}' on {topic} is not understood", remedy)
    return meanings
