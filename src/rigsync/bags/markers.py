"""Where the episodes of one long bag begin and end, from a marker topic."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from rigsync.bags.bag import Bag
from rigsync.bags.messages.decoder import Decoder
from rigsync.bags.scans import messages_on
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
_INSTRUCTION_TOPIC = re.compile("task|instruction|language|prompt|annotation", re.IGNORECASE)
# No demonstration is this short, so an instruction that comes so often is being repeated.
_MAX_REPEAT_PERIOD_NS = 2_100_000_000
_SILENT_PERIODS = 3


@dataclass
class Marked:
    """Receive times. An episode that is open at the end of the bag has no `stop_ns`."""

    start_ns: int
    stop_ns: int | None = None
    outcome: Outcome | None = None
    discarded: bool = False
    instruction: str | None = None


def read_markers(bag: Bag, topic: str) -> list[Marked]:
    """Find the episodes that a marker topic delimits.

    A Bool or a String starts and stops episodes, and a String may also give an outcome, discard an
    episode or hold its instruction. A number starts one each time it changes, and any other message
    each time it comes. Times are receive times, and discarded episodes are returned too.

    Raise a `UsageError` if the topic has no message, or a marker's text is not understood.
    """
    marks = [
        (received_ns, getattr(Decoder(channel).one(data), "data", None), channel.type)
        for channel, received_ns, data in messages_on(bag, absolute(topic))
    ]
    if not marks:
        topics = sorted({channel.topic for channel in bag.channels} - {absolute(topic)})
        raise UsageError(f"{bag.path} has no message on {topic}", suggest(topic, topics))
    marks.sort(key=lambda mark: mark[0])
    if _are_instructions(topic, [value for _, value, _ in marks]):
        return _instructed([(time_ns, str(text)) for time_ns, text, _ in marks])
    said = [_meanings(topic, str(bool(v)) if kind.endswith("/Bool") else v) for _, v, kind in marks]
    has_stops = any(words != {"start"} for words in said)
    episodes: list[Marked] = []
    for n, ((time_ns, value, _), words) in enumerate(zip(marks, said, strict=True)):
        # A state may be published over and over.
        is_state = has_stops or isinstance(value, int | float)
        if n and is_state and value == marks[n - 1][1]:
            continue
        if episodes:
            episodes[-1].stop_ns = episodes[-1].stop_ns or time_ns
            _judge(episodes[-1], words)
        if words == {"start"}:
            episodes.append(Marked(time_ns))
    return episodes


def _are_instructions(topic: str, values: list[object]) -> bool:
    """Tell whether a topic's texts are task instructions, and not start and stop markers.

    They are if none means "start" and some have unknown words, provided that the topic's name
    suggests tasks or that each of those texts has several words.
    """
    texts = {value.strip() for value in values if isinstance(value, str)}
    meanings = {text: _word_meanings(text) for text in texts}
    tasks = [text for text, words in meanings.items() if "?" in words]
    if not tasks or {"start"} in meanings.values():
        return False
    return bool(_INSTRUCTION_TOPIC.search(topic)) or all(" " in task for task in tasks)


def _instructed(marks: list[tuple[int, str]]) -> list[Marked]:
    """Turn (time, text) pairs into episodes, each of which starts at a new instruction.

    An empty text or a marker word such as "success" ends one. An instruction that is sent over and
    over starts another episode only after a silence.
    """
    again_ns = [now - then for (then, old), (now, new) in pairwise(marks) if new == old]
    period_ns = median(again_ns) if again_ns else 0
    silence_ns = _SILENT_PERIODS * period_ns if period_ns <= _MAX_REPEAT_PERIOD_NS else 0
    episodes: list[Marked] = []
    for index, (time_ns, text) in enumerate(marks):
        last_ns, last_text = marks[index - 1] if index else (0, None)
        if text == last_text and time_ns - last_ns <= silence_ns:
            continue
        words = _word_meanings(text)
        if episodes and episodes[-1].stop_ns is None:
            has_fallen_silent = silence_ns and time_ns - last_ns > silence_ns
            episodes[-1].stop_ns = last_ns + round(period_ns) if has_fallen_silent else time_ns
        if "?" in words:
            episodes.append(Marked(time_ns, instruction=" ".join(text.split())))
        elif episodes:
            _judge(episodes[-1], words)
    return episodes


def _judge(episode: Marked, words: set[str]) -> None:
    """Set an episode's outcome, or mark it as discarded, in place, by what a marker's words mean.

    Meanings that name no outcome leave the outcome as it was.
    """
    episode.outcome = next((outcome for outcome in Outcome if outcome in words), episode.outcome)
    episode.discarded |= "discard" in words


def _word_meanings(text: str) -> set[str]:
    """Return the meanings of a marker's words, such as "start" or "success", with "?" if unknown.

    Numbers and filler words such as "episode" add nothing.
    """
    return {_WORDS.get(word, "?") for word in re.findall(r"[^\W\d_]+", text.lower())} - {""}


def _meanings(topic: str, value: object) -> set[str]:
    """Return what a marker means, such as "start", "stop" or an outcome. Any non-text is a start.

    Raise a `UsageError` unless every word is known, since "no success" is not a success. Raise it
    too for a text that means nothing, or names several outcomes.
    """
    if not isinstance(value, str):
        return {"start"}
    meanings = _word_meanings(value)
    if not meanings or "?" in meanings or len(meanings & set(Outcome)) > 1:
        remedy = f"Give the times instead. Markers may hold numbers and: {', '.join(_WORDS)}."
        raise UsageError(f"The marker '{value:.40}' on {topic} is not understood", remedy)
    return meanings
