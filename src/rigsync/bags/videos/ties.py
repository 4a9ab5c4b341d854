"""Put every device of a take on the clock of its first camera, or say why that is not possible.

Only what was recorded counts. When a file starts, or says that it was made, is never used.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from rigsync.bags.videos.activity import activity_between, activity_of
from rigsync.bags.videos.audio import sound_of
from rigsync.bags.videos.clip import Clip
from rigsync.bags.videos.log import Log
from rigsync.spec.vocabulary import LatencyFrom
from rigsync.timing.clock_fit import ClockFit, NoTieError, overlap
from rigsync.timing.lag import Signal, event_offset
from rigsync.timing.shared_motion import fit_by_flash, fit_by_motion
from rigsync.timing.sound import Sound, claps_s, fit_by_sound

# The revision of the way in which devices are tied. Results of another one are worked out again.
METHOD = 1
HANDHELD_NAME = "grip|wrist|hand"
# A flash fixes two cameras at 15 fps to about this. Anything vaguer is no synchronisation.
_MAX_UNCERTAINTY_S = 0.05
_AROUND_CLAP_S = 0.7  # The search for a visible clap reaches 0.5 s, and needs frames beyond that.
_MIN_FRAMES_AROUND_CLAP = 8


class Tie(NamedTuple):
    """How a device's clock relates to the first camera's, and `how` that is known, in words."""

    fit: ClockFit
    method: LatencyFrom
    how: str = ""


class Ties(BaseModel):
    """Each camera and log is in `tied` or in `untied`, which gives the reason.

    `claps_s` are the loudest sudden sounds while all cameras ran, on the first camera's clock.
    """

    tied: dict[str, Tie]
    untied: dict[str, str]
    claps_s: list[float]


def log_key(device: str) -> str:
    """Return the key of a device's log in `Ties`: its name with `.csv`.

    The device may have a camera of the same name.
    """
    return f"{device}.csv"


def tie_devices(clips: Mapping[str, Clip], logs: Mapping[str, Log]) -> Ties:
    """Find how the clock of each camera and log relates to that of the first camera in `clips`.

    A camera is matched by sound, else by a flash, else by motion, if need be through another
    camera. A log is matched by its motion. A device that cannot be is listed in the result's
    `untied` with the reason, and raises no error.
    """
    tied = {next(iter(clips)): Tie(ClockFit(), LatencyFrom.REFERENCE)}
    reasons: dict[str, dict[str, str]] = {name: {} for name in [*clips, *map(log_key, logs)]}
    with contextlib.ExitStack() as stack:
        sounds = {name: stack.enter_context(sound_of(clip)) for name, clip in clips.items()}
        methods: dict[str, Callable[[str, str], Tie]] = {
            "the sound": partial(_by_sound, clips, sounds),
            "a flash": partial(_by_flash, clips),
            "the motion": partial(_by_motion, clips),
        }

        @cache
        def attempt(what: str, base: str, name: str) -> Tie | None:
            try:
                return _chained(methods[what](base, name), tied[base])
            except NoTieError as error:
                reasons[name].setdefault(what, str(error))
                return None

        # A camera that shares nothing with the first may share something with another.
        for _ in clips:
            attempts = (
                (name, tie)
                for what in methods
                for base in tied
                for name in clips
                if name not in tied and (tie := attempt(what, base, name))
            )
            if newly_tied := next(attempts, None):
                tied[newly_tied[0]] = newly_tied[1]
        claps = _claps_s(clips, sounds, tied)
    cameras = dict(tied)
    for device, log in logs.items():
        try:
            tied[log_key(device)] = _tie_log(device, log, clips, cameras)
        except NoTieError as error:
            reasons[log_key(device)]["the motion"] = str(error)
    untied = {
        name: "; ".join(f"{what} {reason}" for what, reason in own.items())
        for name, own in reasons.items()
        if name not in tied
    }
    return Ties(tied=tied, untied=untied, claps_s=claps)


def _chained(tie: Tie, base: Tie) -> Tie:
    """Turn a clock fit against the camera of `base` into one against the reference camera.

    Raise a `NoTieError` if it is then uncertain by over 50 ms.
    """
    fit = tie.fit.through(base.fit)
    if fit.uncertainty_s > _MAX_UNCERTAINTY_S:
        raise NoTieError(f"fixes it only to +/- {fit.uncertainty_s * 1e3:.0f} ms over the take")
    return tie._replace(fit=fit)


def _by_sound(
    clips: Mapping[str, Clip], sounds: Mapping[str, Sound | None], base: str, name: str
) -> Tie:
    """Fit the clock of the camera `name` to that of `base`, by the sound that both recorded.

    A camera's own sound and video can be apart, so a clap that both see overrides the offset if it
    disagrees. Raise a `NoTieError` if either has no sound, or the two match at no single offset.
    """
    ours, theirs = sounds[base], sounds[name]
    if ours is None or theirs is None:
        raise NoTieError(f"is missing in '{name if ours else base}'")
    fit, how = fit_by_sound(ours, theirs), f"by the sound, against {base}"
    claps = claps_s(ours, overlap(ours.span, theirs.span, fit.offset_s))
    pairs = []
    for clap_s in sorted({*claps[:1], *claps[-1:]}):
        pair = _changes(clips[base], ClockFit(), clap_s), _changes(clips[name], fit, clap_s)
        if min(len(signal.values) for signal in pair) >= _MIN_FRAMES_AROUND_CLAP:
            pairs.append(pair)
    seen = event_offset(pairs)
    if seen.latency_ms is None or seen.uncertainty_ms is None:
        return Tie(fit, LatencyFrom.SOUND, f"{how}; no clap is visible in both to check it by")
    figure = f"{seen.latency_ms:.0f} +/- {seen.uncertainty_ms:.0f} ms"
    if abs(seen.latency_ms) <= seen.uncertainty_ms:
        return Tie(fit, LatencyFrom.SOUND, f"{how}; the visible clap agrees ({figure})")
    offset_s = fit.offset_s + seen.latency_ms / 1e3
    moved = replace(fit, offset_s=offset_s, uncertainty_s=seen.uncertainty_ms / 1e3)
    how = f"by the visible clap, against {base}, which is {figure} off what the sound says"
    return Tie(moved, LatencyFrom.FLASH, how)


def _changes(clip: Clip, fit: ClockFit, around_s: float) -> Signal:
    """Return how much a clip's frames change around one time, on the reference clock."""
    start_s, end_s = fit.to_device([around_s - _AROUND_CLAP_S, around_s + _AROUND_CLAP_S])
    activity = activity_between(clip, start_s, end_s)
    times_ns = np.rint(fit.to_reference(activity.times_s) * 1e9).astype(np.int64)
    return Signal(times_ns, activity.changes[1:])


def _by_flash(clips: Mapping[str, Clip], base: str, name: str) -> Tie:
    """Fit the clock of camera `name` to that of `base` by a flash, or raise a `NoTieError`."""
    fit = fit_by_flash(activity_of(clips[base]).brightness, activity_of(clips[name]).brightness)
    return Tie(fit, LatencyFrom.FLASH, f"by a flash, against {base}")


def _by_motion(clips: Mapping[str, Clip], base: str, name: str) -> Tie:
    """Fit the clock of camera `name` to that of `base` by motion, or raise a `NoTieError`."""
    fit = fit_by_motion(activity_of(clips[base]).speed, activity_of(clips[name]).speed)
    return Tie(fit, LatencyFrom.MOTION, f"by the shared motion, against {base}")


def _tie_log(device: str, log: Log, clips: Mapping[str, Clip], tied: Mapping[str, Tie]) -> Tie:
    """Fit a log's clock to the reference clock, through the first of the `tied` cameras that works.

    Those whose names suggest that they are on the gripper are tried first. If none shows the log's
    motion, raise the first one's `NoTieError`.
    """
    from rigsync.bags.videos.log_clock import fit_log  # OpenCV is slow to load.

    errors = []
    for name in sorted(tied, key=lambda name: (name != device, not re.search(HANDHELD_NAME, name))):
        try:
            fit, is_exact = fit_log(clips[name], log)
            if is_exact:
                tie = Tie(fit, LatencyFrom.MEASURED, f"by the latency method, against {name}")
            else:
                tie = Tie(fit, LatencyFrom.MOTION, f"by the shared motion, against {name}")
            return _chained(tie, tied[name])
        except NoTieError as error:
            errors.append(error)
    raise errors[0]


def _claps_s(
    clips: Mapping[str, Clip], sounds: Mapping[str, Sound | None], tied: Mapping[str, Tie]
) -> list[float]:
    """Return the times of the claps on the reference clock, from the first camera with sound.

    Only claps while all `tied` cameras ran count. The list is empty if none has sound.
    """
    spans = [tie.fit.to_reference(clips[name].times_s[[0, -1]]) for name, tie in tied.items()]
    shared_s = max(span[0] for span in spans), min(span[1] for span in spans)
    for name, tie in tied.items():
        if sound := sounds[name]:
            start_s, end_s = tie.fit.to_device(shared_s)
            return list(map(float, tie.fit.to_reference(claps_s(sound, (start_s, end_s)))))
    return []
