"""How one stream is sampled at given times. Live and offline alignment both come here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind, Rule

Times = NDArray[np.int64]
Values = NDArray[np.float64]

Flags = NDArray[np.bool_]

FOREVER_NS = 1 << 62


@dataclass(frozen=True)
class Match:
    """For each step: the two samples to blend, the closer of them, and whether the rule held.

    Where it did not, all three indices name the closest sample there is.
    """

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    weight: Values
    closest: NDArray[np.intp]
    skew_ns: Times
    valid: NDArray[np.bool_]

    def __getitem__(self, steps: slice) -> Match:
        """Return the match of only these steps."""
        return Match(*(column[steps] for column in vars(self).values()))


@dataclass(frozen=True)
class Sampler:
    """A stream's rule. The step at t wants the sample that is stamped t + `offset_ns`."""

    rule: Rule
    tolerance_ns: int
    offset_ns: int = 0
    window: int = 1  # How many samples a step takes, up to its own.
    window_ns: int = 0  # How long they may take, beyond the tolerance.

    @classmethod
    def of(cls, rig: Rig, name: str) -> Sampler:
        """Make a stream's sampler, with the rule, tolerance and offset of the rig file.

        The default rule is nearest for images, hold for commands, texts and windows, and else
        linear. The offset is the stream's latency, plus `action_shift_ms` for a command.
        """
        stream = rig.streams[name]
        is_command = stream.kind is Kind.COMMAND
        is_held = is_command or stream.kind is Kind.TEXT or stream.window > 1
        usual = Rule.NEAREST if stream.is_image else Rule.HOLD if is_held else Rule.LINEAR
        rule = stream.rule or usual
        shift_ns = round(rig.action_shift_ms * 1e6) if is_command else 0
        window = stream.window, round((stream.window - 1) * 1e9 / (stream.rate_hz or 1))
        return cls(
            rule, _tolerance_ns(stream, rule, rig.fps), stream.latency_ns + shift_ns, *window
        )

    def match(self, stamps_ns: Times, steps_ns: Times, at_rest: Flags | None = None) -> Match:
        """Choose, by the rule, the samples that give a value at each step's time plus the offset.

        The stamps rise strictly, and there is at least one. A step that the rule cannot serve
        within the tolerance is marked not valid, and gets the closest sample. Under the rule
        `hold`, the samples that are flagged `at_rest` hold however old they are.
        """
        wanted = steps_ns + self.offset_ns
        later = np.searchsorted(stamps_ns, wanted, side="right")
        before, after = np.maximum(later - 1, 0), np.minimum(later, len(stamps_ns) - 1)
        since = np.where(later > 0, wanted - stamps_ns[before], FOREVER_NS + 1)
        until = np.where(later < len(stamps_ns), stamps_ns[after] - wanted, FOREVER_NS + 1)
        closest = np.where(since <= until, before, after)
        weight = np.zeros(len(wanted))
        if self.rule is Rule.NEAREST:
            valid = np.minimum(since, until) <= self.tolerance_ns
            before = after = closest
        elif self.rule is Rule.HOLD:
            valid = since <= self.tolerance_ns
            if at_rest is not None:
                valid |= at_rest[before] & (later > 0)
            if self.window > 1:
                lasted_ns = stamps_ns[before] - stamps_ns[np.maximum(later - self.window, 0)]
                valid &= (later >= self.window) & (lasted_ns <= self.window_ns + self.tolerance_ns)
            before = after = closest = np.where(valid, before, closest)
        else:
            width = stamps_ns[after] - stamps_ns[before]
            between = (since > 0) & (width > 0) & (width <= self.tolerance_ns)
            valid = between | (since == 0)
            np.divide(since, width, out=weight, where=between)
            before, after = np.where(between, before, closest), np.where(between, after, closest)
        return Match(before, after, weight, closest, stamps_ns[closest] - wanted, valid)

    def settled_at(self, step_ns: int, previous_ns: int | None) -> int:
        """Return the stamp up to which the stream must be known before this step's match is final.

        `previous_ns` is the last stamp at or before the step's time plus the offset, or None.
        """
        wanted = step_ns + self.offset_ns
        if self.rule is Rule.NEAREST:
            since = FOREVER_NS if previous_ns is None else wanted - previous_ns
            return wanted + min(since, self.tolerance_ns)
        if self.rule is Rule.LINEAR and previous_ns not in (None, wanted):
            return max(wanted, (previous_ns or 0) + self.tolerance_ns)
        return wanted


def _tolerance_ns(stream: Stream, rule: Rule, fps: int) -> int:
    """Return a stream's tolerance: the rig file's, or the default for its rule and rate."""
    if stream.tolerance_ms is not None:
        return round(stream.tolerance_ms * 1e6)
    if stream.on_change and rule is Rule.HOLD:
        return FOREVER_NS
    period_ms = 1000 / (stream.rate_hz or fps)
    if rule is Rule.NEAREST:
        return round(0.75 * period_ms * 1e6)
    # Healthy buses stall for several periods: 64 ms at 100 Hz has been recorded.
    return round(max(3 * period_ms, min(8 * period_ms, 80), 20) * 1e6)


def blend(stream: Stream, before: Values, after: Values, weight: Values) -> Values:
    """Interpolate rows `weight` of the way from `before` to `after`, rotations the short way."""
    share = weight[:, None]
    blended = before + share * short_way(stream, after - before)
    if turn := stream.preset and stream.preset.quaternion:
        blended[:, turn] = _slerp(before[:, turn], after[:, turn], share)
    return np.where(share > 0, blended, before)


def at_rest(stream: Stream, values: Values) -> Flags | None:
    """Flag the rows of a velocity command that are zero in every column.

    Return None for any other stream.
    """
    return np.asarray(~values.any(axis=1)) if stream.is_velocity else None


def short_way(stream: Stream, change: Values) -> Values:
    """Wrap the changes of a stream's continuous joints to within half a turn, and return `change`.

    That array has a column for each joint, in degrees or radians, and is modified in place.
    """
    turning = [stream.joints.index(joint) for joint in stream.continuous]
    half_turn = np.array([180 if stream.field_units[i] == "deg" else np.pi for i in turning])
    change[:, turning] = (change[:, turning] + half_turn) % (2 * half_turn) - half_turn
    return change


def measured_rate_hz(stamps_ns: Times) -> float:
    """Return the rate that a device runs at, whatever it lost and however it bunched its stamps.

    It is one over the mean interval of two or more rising stamps, without the intervals of losses.
    """
    intervals_ns = np.diff(stamps_ns)
    median_ns, mean_ns = np.median(intervals_ns), intervals_ns.mean()
    steady = np.abs(intervals_ns - median_ns) < median_ns / 2
    if (intervals_ns <= median_ns / 2).mean() > 0.01:
        # Short intervals make up for long ones, so those were delays and not losses.
        steady = intervals_ns < 20 * mean_ns
    return float(1e9 / intervals_ns[steady].mean())


def _slerp(start: Values, end: Values, share: Values) -> Values:
    """Interpolate between rows of unit quaternions, the short way round."""
    cosine = np.sum(start * end, axis=1, keepdims=True)
    # q and -q are one rotation; take the short way.
    end = np.where(cosine < 0, -end, end)
    turns = np.arccos(np.clip(np.abs(cosine), 0, 1)) / np.pi
    # sinc keeps the weights finite as the angle goes to zero.
    mixed = (1 - share) * np.sinc((1 - share) * turns) * start + share * np.sinc(
        share * turns
    ) * end
    result: Values = mixed / np.sinc(turns)
    return result
