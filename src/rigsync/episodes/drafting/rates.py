"""The rates of a draft: each stream's, and that of the steps."""

from __future__ import annotations

import math

import numpy as np

from rigsync.bags.series import Series
from rigsync.episodes.drafting.survey import Guess
from rigsync.spec.rig import RATE_MATCH
from rigsync.timing.sampling import measured_rate_hz

USUAL_FPS = 30
_MAX_ROUNDING = 0.025  # Of a lead's rate to a whole number. The check `rate` allows a little more.


def set_rate(guess: Guess, series: Series) -> None:
    """Set a guess's `rate_hz` from its stamps, unless it is text or has fewer than 3 samples.

    Joints and poses that look as if they were sent only on change are also marked `is_on_change`.
    `choose_steps` takes the rate away again from those that turn out to be commands.
    """
    stamps_ns = series.stamps_ns
    if len(stamps_ns) < 3 or guess.kind == "text":
        return
    rate_hz = _round(measured_rate_hz(stamps_ns))
    guess.set("rate_hz", rate_hz, f"from {len(stamps_ns)} stamps")
    if guess.kind in ("joints", "pose") and "space" not in guess.keys:
        intervals_ns = np.diff(stamps_ns)
        is_pause = intervals_ns > 3 * np.median(intervals_ns)
        leaps = np.abs(np.diff(series.values, axis=0)).max(axis=1)
        # A stream that went on unheard has moved far when it is back. One that paused has not.
        was_lost = is_pause.any() and (leaps[is_pause] > 2 * leaps[~is_pause].max()).any()
        guess.is_on_change = (
            len(stamps_ns) <= 20 or is_pause.mean() > 0.1 or (is_pause.any() and not was_lost)
        )


def choose_steps(top: Guess, streams: list[Guess]) -> None:
    """Set a draft's `fps`, and its `lead` camera if one fits, in its top-level keys `top`.

    Steps are always evenly spaced: on every nth frame of the slowest camera, or else on ticks. The
    streams change too: a command that is sent on change loses its rate, and audio gets a window of
    one step.
    """
    for guess in streams:
        if guess.is_on_change and guess.kind == "command":
            guess.keys.pop("rate_hz", None)
    paced = [guess for guess in streams if "rate_hz" in guess.keys]
    cameras = [g for g in paced if g.is_image and g.keys["rate_hz"] >= 1]
    if cameras:
        # Steps on the slowest camera's frames need no frame of any camera twice.
        lead = min(cameras, key=lambda g: (round(g.keys["rate_hz"]), g.kind, "mount" in g.keys))
        _follow(top, lead)
    else:
        slowest_hz = min((guess.keys["rate_hz"] for guess in paced), default=USUAL_FPS)
        top.set("fps", max(1, min(USUAL_FPS, int(slowest_hz))), "no camera to follow")
    for guess in paced:
        if "encoding" in guess.keys and guess.kind == "vector":
            window = math.ceil(guess.keys["rate_hz"] / top.keys["fps"])
            guess.set("window", window, "the messages of one step")


def _follow(top: Guess, lead: Guess) -> None:
    """Set `fps` in `top` to a whole rate near `USUAL_FPS` that divides a camera's, and let it lead.

    The camera's `rate_hz` is rounded to match. If no rate divides it, no lead is set, and `fps` is
    its rate rounded down, or `USUAL_FPS` if that is less.
    """
    rate_hz = lead.keys["rate_hz"]
    strides = sorted(
        range(1, math.ceil(rate_hz / 10) + 1), key=lambda n: abs(math.log(rate_hz / n / USUAL_FPS))
    )
    for tolerance in RATE_MATCH, _MAX_ROUNDING:
        for stride in strides[:3]:
            fps = round(rate_hz / stride)
            if abs(fps * stride - rate_hz) <= tolerance * rate_hz:
                lead.keys["rate_hz"] = fps * stride
                top.set("fps", fps, "from the lead's rate")
                top.set("lead", lead, "steps fall on this camera's frames")
                return
    why = f"no whole rate divides the camera's {rate_hz:g} Hz"
    top.set("fps", min(int(rate_hz), USUAL_FPS), why)


def _round(rate_hz: float) -> float:
    """Round a measured rate to a multiple of 5 or a whole number if near, else to 3 digits.

    Devices are set to round rates, and run a little off them.
    """
    for candidate in (5 * round(rate_hz / 5), round(rate_hz)):
        if abs(candidate - rate_hz) <= RATE_MATCH * rate_hz:
            return min(candidate, 100_000)
    return min(max(float(f"{rate_hz:.3g}"), 0.01), 100_000)
