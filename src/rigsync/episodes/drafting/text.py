"""A draft in words: as a rig file with every guess marked, and in a few lines for a terminal."""

from __future__ import annotations

from typing import Any

import yaml

from rigsync.episodes.drafting.roles import Pair
from rigsync.episodes.drafting.survey import GRIPPER, Guess
from rigsync.episodes.drafting.twins import telling_words
from rigsync.spec.vocabulary import UNKNOWN

_MAX_LEFT_OUT = 8
_CHATTER = ("rosout", "parameter_events", "camera_info", "diagnostics", "/events/", "no messages")


def name_streams(guesses: list[Guess]) -> None:
    """Set each guessed stream's `name` to a unique one, made from its topic.

    A name that is taken gets `_gripper` or `_command` where that fits, or else a number.
    """
    taken: set[str] = set()
    for guess in guesses:
        words = dict.fromkeys(telling_words(guess.topic))
        stem = "_".join(words)[:50].rstrip("_") or guess.kind
        stem = stem if stem[0].isalpha() else f"{guess.kind}_{stem}"
        is_gripper = all(map(GRIPPER.search, guess.keys.get("joints", [""])))
        second = "gripper" if is_gripper else ("command" if guess.kind == "command" else "")
        names = [stem, *([f"{stem}_{second}"] if second else [])]
        names += [f"{stem}_{n}" for n in range(2, len(guesses) + 2)]
        guess.name = next(name for name in names if name not in taken)
        taken.add(guess.name)


def rig_text(top: Guess, streams: list[Guess], left_out: dict[str, str]) -> str:
    """Return a draft as the text of a rig file, with the reason for each guess in a comment.

    `top` holds the top-level keys. `left_out` gives the reason for each unused topic, and is listed
    in comments at the end.
    """
    lines = [
        "# Drafted by rigsync. Check each guess, and pass this file back with --rig.",
        "schema: 1",
        f"rig: {{id: rig1, robot: {UNKNOWN}}}  # guess: name your rig and your robot",
        *_lines(top, ""),
        "streams:",
    ]
    for guess in streams:
        lines += [f"  {_flow(guess.name)}:", f"    topic: {_flow(guess.topic)}"]
        lines += _lines(guess, "    ")
    if left_out:
        lines.append("# Not used:")
    lines += [_one_line(f"#   {topic} ({why})") for topic, why in left_out.items()]
    return "\n".join(lines) + "\n"


def summary(streams: list[Guess], pairs: list[Pair], left_out: dict[str, str]) -> list[str]:
    """Return lines that tell the user what a draft takes as cameras, state and action."""

    def describe(guess: Guess) -> str:
        joints = guess.keys.get("joints", ())
        what = f"{len(joints)} joints" if len(joints) > 1 else "".join(joints)
        what = what or guess.keys.get("space") or guess.kind
        details = [what] if what != "camera" else []
        details += [f"{guess.keys['rate_hz']:g} Hz"] if "rate_hz" in guess.keys else []
        details += [guess.detail] if guess.detail else []
        if "stamps" in guess.keys:
            details.append("timed by arrival")
        return f"{guess.topic} ({', '.join(details) or 'too few images'})"

    states = [pair.state for pair in pairs if pair.state]
    cameras = [guess for guess in streams if guess.is_image]
    sources = (pair.action for pair in pairs)
    actions = [
        ("derived from the next state of " if g in states else "") + describe(g)
        for g in sources
        if g
    ]
    more = [g for g in streams if g not in cameras + states and g.kind != "command"]
    rows = {
        "cameras": map(describe, cameras),
        "state": map(describe, states),
        "action": iter(actions),
    }
    lines = [f"{title + ':':10}{', '.join(items) or 'none'}" for title, items in rows.items()]
    if more:
        lines.append(f"{'also:':10}{', '.join(map(describe, more))}")
    # What might have been wanted comes first.
    listed = [f"{topic} ({why})" for topic, why in left_out.items()]
    listed.sort(
        key=lambda text: (any(word in text for word in _CHATTER), text.endswith("messages)"))
    )
    lines += [f"left out: {text}" for text in listed[:_MAX_LEFT_OUT]]
    if len(listed) > _MAX_LEFT_OUT:
        lines.append(f"left out: {len(listed) - _MAX_LEFT_OUT} more, which the rig file lists")
    return list(map(_one_line, lines))


def _lines(guess: Guess, indent: str) -> list[str]:
    """Return a guessed stream's keys as YAML lines, each with its reason as a comment."""
    notes = {key: _one_line(f"  # guess: {why}") for key, why in guess.why.items()}
    return [
        f"{indent}{key}: {_flow(value)}{notes.get(key, '')}" for key, value in guess.keys.items()
    ]


def _flow(value: Any) -> str:
    """Write a value as YAML on one line. A guessed stream is written as its name."""
    value = value.name if isinstance(value, Guess) else value
    return yaml.safe_dump([value], default_flow_style=True, width=1 << 20).strip()[1:-1]


def _one_line(text: str) -> str:
    """Replace each character that cannot be printed by a space.

    Names come from the bag, and must neither start a line of YAML nor steer a terminal.
    """
    return "".join(character if character.isprintable() else " " for character in text)
