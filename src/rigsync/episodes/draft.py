"""Write a rig file for a foreign bag, with every guess marked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import yaml

from rigsync.bags.bag import Bag
from rigsync.bags.one_clock import ClockError
from rigsync.episodes.recording import Recording
from rigsync.episodes.topic_roles import Guess, guess_streams, survey
from rigsync.spec.errors import DataError
from rigsync.spec.rig import RATE_MATCH
from rigsync.spec.rig_file import RigFile
from rigsync.timing.sampling import Times, measured_rate_hz

USUAL_FPS = 30
_KIND_ORDER = ("camera", "depth", "joints", "pose", "gripper", "wrench", "command")
_MIN_SHARE_OF_SPAN = 0.5


def draft_rig_file(bag: Bag) -> str:
    if bag.rig_text is not None:
        return bag.rig_text
    guesses = guess_streams(survey(bag))
    used = [guess for guess in guesses if not guess.unused]
    used.sort(key=lambda guess: _KIND_ORDER.index(guess.keys["kind"]))
    if not used:
        cause = f"{bag.path} has no camera, joints, pose, wrench or command that rigsync knows"
        raise DataError(
            cause, "See its topics with `rigsync inspect`, and name numbers by 'field'."
        )
    top = Guess("", {"fps": 1})
    stamps = _stamps(bag, top, used)
    longest_ns = max((times[-1] - times[0] for times in stamps.values()), default=0)
    for guess in used:
        times = stamps.get(guess.name, np.zeros(1, np.int64))
        holds = guess.keys.get("space") in ("joint_position", "gripper", "pose")
        intervals = np.diff(times)
        is_steady = len(times) > 20 and intervals.max() < 3 * np.median(intervals)
        if holds and guess.name in stamps and not is_steady:
            continue  # It is sent on change, and holds until it is replaced.
        if len(times) < 3:
            guess.unused = "too few usable messages"
            continue
        guess.set("rate_hz", _round(measured_rate_hz(times)), f"from {len(times)} stamps")
        if "space" not in guess.keys and times[-1] - times[0] < _MIN_SHARE_OF_SPAN * longest_ns:
            guess.set("required", False, "it covers under half of the bag")
    used = [guess for guess in used if not guess.unused]
    if not used:
        raise DataError(f"{bag.path} has too few messages to go by", "Give a longer bag.")
    _choose_steps(top, used)
    kinds = {guess.keys["kind"] for guess in used}
    if "command" not in kinds:
        source = "joints" if "joints" in kinds else "pose"
        if names := [guess.name for guess in used if guess.keys["kind"] in (source, "gripper")]:
            why = "the bag has no command, so the action is the next state"
            top.set("action", {"streams": names}, why)
    left_out = [f"#   {guess.topic} ({guess.unused})" for guess in guesses if guess.unused]
    text = _text(top, used) + "".join(
        f"{line}\n" for line in ["# Not used:"] * bool(left_out) + left_out
    )
    return RigFile(text, "The drafted rig file").text


def _stamps(bag: Bag, top: Guess, used: list[Guess]) -> dict[str, Times]:
    try:
        series = Recording(bag, RigFile(_text(top, used))).series
    except ClockError as error:
        for guess in used:
            if guess.name in error.streams:
                guess.set("stamps", "translate", "it is on another clock than the rest")
        series = Recording(bag, RigFile(_text(top, used))).series
    return {name: each.stamps_ns for name, each in series.items()}


def _round(rate_hz: float) -> float:
    """Devices are set to round rates, and run a little off them."""
    for candidate in (5 * round(rate_hz / 5), round(rate_hz)):
        if abs(candidate - rate_hz) <= RATE_MATCH * rate_hz:
            return min(candidate, 100_000)
    return min(max(float(f"{rate_hz:.3g}"), 0.01), 100_000)


def _choose_steps(top: Guess, used: list[Guess]) -> None:
    required = [guess for guess in used if "rate_hz" in guess.keys and "required" not in guess.keys]
    cameras = [
        g for g in required if g.keys["kind"] in ("camera", "depth") and g.keys["rate_hz"] >= 1
    ]
    if not cameras:
        slowest_hz = min((guess.keys["rate_hz"] for guess in required), default=USUAL_FPS)
        top.set("fps", max(1, min(USUAL_FPS, int(slowest_hz))), "no camera to follow")
        return
    # Steps on the slowest camera's frames need no frame of any camera twice.
    lead = min(cameras, key=lambda g: (g.keys["rate_hz"], g.keys["kind"], "mount" in g.keys))
    rate_hz = lead.keys["rate_hz"]
    stride = math.ceil(rate_hz / (1.2 * USUAL_FPS))
    top.set("fps", int(rate_hz / stride * (1 + RATE_MATCH)), "from the lead's rate")
    top.set("lead", lead.name, "steps fall on this camera's frames")


def _text(top: Guess, used: list[Guess]) -> str:
    lines = [
        "# Drafted by `rigsync init`. Check each guess.",
        "# Latencies are not known yet: `rigsync calibrate BAG --rig FILE --write` sets them.",
        "schema: 1",
        "rig: {id: rig1, robot: unknown}  # guess: name your rig and your robot",
        *_lines(top, ""),
        "streams:",
    ]
    for guess in used:
        lines += [f"  {_flow(guess.name)}:  # guess: named after the topic"]
        lines += [f"    topic: {_flow(guess.topic)}", *_lines(guess, "    ")]
    return "\n".join(lines) + "\n"


def _lines(guess: Guess, indent: str) -> list[str]:
    notes = {key: f"  # guess: {why}" for key, why in guess.why.items()}
    return [
        f"{indent}{key}: {_flow(value)}{notes.get(key, '')}" for key, value in guess.keys.items()
    ]


def _flow(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=1 << 20).strip()[1:-1]
