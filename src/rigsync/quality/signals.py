"""Checks on what joints, poses and force sensors read. Without limits, each is its own scale."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigsync.episodes.drafting.survey import GRIPPER_OR_DIGIT
from rigsync.quality.finding import (
    Evidence,
    Finding,
    NotApplicable,
    Severity,
    Skip,
    seconds,
    stretches,
)
from rigsync.spec.checks import ABSURD
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind, Space
from rigsync.timing.activity import moving
from rigsync.timing.likeness import Track
from rigsync.timing.sampling import Flags, Values, short_way

_STATES = Kind.JOINTS, Kind.GRIPPER, Kind.POSE
_SENSOR = "Check the sensor and its driver."
_APPROACH_NS = 3 * 10**9
_MAX_LAG_S = 0.5  # An arm may trail its command by this long.
_JUMP_FACTOR = 8
# Of the widest joint's range. A dataset has a row only every step, so its joints move in leaps.
_MIN_JUMP_SHARE, _MIN_DATASET_JUMP_SHARE = 0.03, 0.15
_MIN_LEAD_MS = 2.0
# Two grippers may switch at one step, so it takes more to show that a new demonstration begins.
_JOINTS_OF_A_CUT = 3
_CUT = "If another demonstration begins there, convert that episode with --cut and those times."


def not_finite(episode: Evidence) -> Iterator[Finding]:
    """Find samples that hold NaN or infinity."""
    for name, samples in episode.samples.items():
        bad = (samples.present & ~np.isfinite(samples.values)).any(axis=1)
        bad &= episode.inside(name, samples.stamps_ns)
        for rows, span in stretches(bad, samples.stamps_ns, join_s=1):
            what, count = "the number of samples with NaN or infinity is", bad[rows].sum()
            # A command that is sent on change would otherwise hold its last good value.
            fatal = episode.rig.streams[name].on_change and count > episode.rig.max_fill_steps
            severity: Severity = "reject" if fatal else "review"
            yield episode.finding("not_finite", severity, name, span, (count, 0, ""), what, _SENSOR)


def absurd_value(episode: Evidence) -> Iterator[Finding]:
    """Find values far beyond a stream's usual size.

    One such value ruins the statistics by which a trainer scales all the others.
    """
    for name, series in episode.series.items():
        if series.stream.is_image:
            continue
        sizes = np.abs(series.values).max(axis=1, initial=0)
        limit = min(ABSURD, 1e4 * max(float(np.median(sizes)), 10))
        bad = (sizes >= limit) & episode.inside(name, series.stamps_ns)
        for rows, span in stretches(bad, series.stamps_ns, join_s=1):
            what, measured = "it reads", (sizes[rows].max(), limit, "")
            severity: Severity = "reject" if measured[0] >= ABSURD else "review"
            yield episode.finding("absurd_value", severity, name, span, measured, what, _SENSOR)


def out_of_range(episode: Evidence) -> Iterator[Finding]:
    """Find values outside the limits that the rig file gives.

    Raise `NotApplicable` if it gives none.
    """
    if not episode.limits.limits:
        raise NotApplicable(Skip.NO_LIMITS)
    for name, stamps_ns, values in episode.numbers(*set(Kind) - {Kind.CAMERA, Kind.DEPTH}):
        for column, dimension in zip(values.T, episode.rig.dimension_names(name), strict=True):
            low, high = episode.limits.limits.get(dimension, (-np.inf, np.inf))
            excess = np.maximum(low - column, column - high)
            for rows, span in stretches(excess > 0, stamps_ns, join_s=1):
                worst = column[rows][np.argmax(excess[rows])]
                measured, what = (worst, low if worst < low else high, ""), f"{dimension} reaches"
                remedy = "Check its calibration and units, or widen its 'limits'."
                yield episode.finding("out_of_range", "reject", name, span, measured, what, remedy)


def frozen_reading(episode: Evidence) -> Iterator[Finding]:
    """Find joints, poses and force sensors whose values all stay the same when they should not.

    An encoder at rest repeats itself too, so something must show that it should have moved: a
    command, a dead stop, or a leap afterwards. A force sensor is reported without that.
    """
    limit_s = episode.limits.max_frozen_s
    for name, stamps_ns, values in episode.numbers(Kind.JOINTS, Kind.POSE, Kind.WRENCH):
        steps = np.abs(np.diff(values, axis=0))
        sizes = (steps / np.maximum(np.ptp(values, axis=0), 1e-12)).max(axis=1)
        is_wrench = episode.rig.streams[name].kind is Kind.WRENCH
        for rows, span in stretches(sizes == 0, stamps_ns[1:], limit_s):
            before, after = sizes[max(rows.start - 3, 0) : rows.start], sizes[rows.stop :][:6]
            caught_up = len(after) > 3 and after[0] > max(0.02, 5 * after[1:].max())
            period_s = seconds(span) / (rows.stop - rows.start)
            stopped_dead = period_s < 0.015 and len(before) and before.min() > 0.3 * period_s
            stopped_dead = stopped_dead and before[-1] > 0.8 * before[0] and not len(after)
            was_commanded = _was_commanded_to_move(episode, name, span)
            certain = caught_up or stopped_dead or was_commanded
            if certain or is_wrench:
                severity: Severity = "reject" if certain else "review"
                what, measured = "every value stays the same for", (seconds(span), limit_s, "s")
                remedy = (
                    f"See whether the follower was armed. {_SENSOR}" if was_commanded else _SENSOR
                )
                yield episode.finding("frozen", severity, name, span, measured, what, remedy)


def second_publisher(episode: Evidence) -> Iterator[Finding]:
    """Find spikes in the joints that suggest a second publisher on their topic.

    Another node's message takes many joints far away, and the next brings them back.
    """
    for name, stamps_ns, values in episode.numbers(*_STATES):
        steps = short_way(episode.rig.streams[name], np.diff(values, axis=0))
        usual = _JUMP_FACTOR * np.quantile(np.abs(steps), 0.4, axis=0) + 1e-3
        out, back = steps[:-1], steps[1:]
        is_spike = (np.abs(out) > usual) & (np.abs(out + back) < np.abs(out) / 4)
        rows = np.flatnonzero(is_spike.mean(axis=1) >= 0.5) + 1
        if len(rows) >= 5 and is_spike.shape[1] > 1:
            span = int(stamps_ns[rows[0]]), int(stamps_ns[rows[-1]])
            what = "a second publisher seems to be on its topic: the number of stray samples is"
            remedy = "Find it with `ros2 topic info -v`; often it is joint_state_publisher. Redo."
            measured = len(rows), 4, ""
            yield episode.finding("second_publisher", "reject", name, span, measured, what, remedy)


def dead_dimension(episode: Evidence) -> Iterator[Finding]:
    """Find the dimensions that hardly change. An episode in which nothing moves gives no finding.

    Trainers divide by a dimension's range, or by that between its 1% and 99% quantiles.
    """
    if episode.is_moving is None or not episode.is_moving.any():
        return
    remedy = "If no episode moves it, leave it out: trainers divide by its range."
    for name in episode.rig.of_kind(*_STATES, Kind.COMMAND):
        values, names = episode.at_steps[name], np.array(episode.rig.dimension_names(name))
        low, high = np.quantile(values, [0.01, 0.99], axis=0, method="nearest")
        is_still = np.ptp(values, axis=0) == 0
        is_rare = (low == high) & ~is_still
        parts = {"never changes": is_still, "changes in under 1% of steps": is_rare}
        if message := "; ".join(
            f"{', '.join(names[f])} {what}" for what, f in parts.items() if f.any()
        ):
            yield Finding(
                check="dead_dimension", severity="note", stream=name, message=message, remedy=remedy
            )


def jump(episode: Evidence) -> Iterator[Finding]:
    """Find joints and positions that leap from one sample to the next.

    A speed above the dimension's `max_speeds` rejects the episode. Without that limit, a speed is
    compared with those around it, and grippers are passed over.
    """
    for name, stamps_ns, values in episode.numbers(Kind.JOINTS, Kind.POSE):
        stream, names = episode.rig.streams[name], episode.rig.dimension_names(name)
        values = values[:, :3] if stream.kind is Kind.POSE else values
        steps, intervals_s = np.diff(values, axis=0), np.diff(stamps_ns) / 1e9
        steps = np.abs(short_way(stream, steps))
        if episode.series[name].may_leap:
            steps[_is_same_rotation(values)] = 0
        speeds = steps / np.maximum(intervals_s, np.median(intervals_s))[:, None]
        least_share = _MIN_DATASET_JUMP_SHARE if episode.is_dataset else _MIN_JUMP_SHARE
        least = least_share * np.subtract(*np.percentile(values, [99, 1], axis=0)).max()
        limits = np.full(speeds.shape, np.inf)
        for column, speed in enumerate(speeds.T):
            if given := episode.limits.max_speeds.get(names[column]):
                limits[:, column] = given
            elif not _is_gripper(episode.rig, name, column):
                rows = np.flatnonzero(steps[:, column] > max(least, 1e-3))
                # The third fastest nearby: a spike is two fast steps, out and back.
                around = sliding_window_view(np.pad(speed, 5), 11)[rows]
                limits[rows, column] = _JUMP_FACTOR * np.sort(around, axis=1)[:, -3]
        is_jump = speeds > limits
        # A dataset does not say which of its dimensions are switches. But once its whole arm
        # has jumped, any other jump may be a cut as well.
        has_cut = is_jump.sum(axis=1).max() >= np.clip(len(names) // 2, 2, _JOINTS_OF_A_CUT)
        for column in np.flatnonzero(is_jump.any(axis=0)).tolist():
            speed, limit = speeds[:, column], limits[:, column]
            for part, span in stretches(is_jump[:, column], stamps_ns[1:], join_s=0.2):
                worst = part.start + int(np.argmax(speed[part] - limit[part]))
                severity: Severity = "review"
                remedy = _SENSOR
                if names[column] in episode.limits.max_speeds:
                    severity = "reject"
                elif episode.is_dataset:
                    severity, remedy = "review" if has_cut else "note", _CUT
                measured, what = (
                    (speed[worst], limit[worst], "a second"),
                    f"{names[column]} jumps by",
                )
                yield episode.finding("jump", severity, name, span, measured, what, remedy)


def _is_same_rotation(values: Values) -> Flags:
    """Flag the changes between rows by which an angle wraps or flips, or a quaternion changes sign.

    The result has the columns of `values`, and one row fewer.
    """
    steps = np.abs(np.diff(values, axis=0))
    is_wrap = np.zeros(steps.shape, bool)
    for half_turn in np.pi, 180:
        is_angle = np.abs(values).max(axis=0) <= 2.02 * half_turn
        for turn in half_turn, 2 * half_turn:
            is_wrap |= is_angle & (np.abs(steps - turn) < 0.1 * half_turn)
    is_negated = (np.abs(values[1:] + values[:-1]) < 0.2 * steps) & (steps <= 2)
    return is_wrap | is_negated


def force(episode: Evidence) -> Iterator[Finding]:
    """Find forces and torques that pass their limit, or spike within one sample.

    Raise `NotApplicable` if the rig has no force sensor.
    """
    limits = episode.limits
    if not episode.rig.of_kind(Kind.WRENCH):
        raise NotApplicable(Skip.NO_FORCE_SENSOR)
    for name, stamps_ns, values in episode.numbers(Kind.WRENCH):
        for part, limit, unit in (
            (values[:, :3], limits.max_force_n, "N"),
            (values[:, 3:], limits.max_torque_nm, "N m"),
        ):
            sizes = np.linalg.norm(part, axis=1)
            leaps = np.linalg.norm(np.diff(part, axis=0, prepend=part[:1]), axis=1)
            for check, magnitudes, most, what in (
                ("force_envelope", sizes, limit, "it reaches"),
                ("force_spike", leaps, limit * limits.max_spike_share, "in one sample it leaps"),
            ):
                for rows, span in stretches(magnitudes > most, stamps_ns, join_s=0.5):
                    measured, remedy = (magnitudes[rows].max(), most, unit), "Look for a collision."
                    yield episode.finding(check, "review", name, span, measured, what, remedy)


def tracking(episode: Evidence) -> Iterator[Finding]:
    """Find joints that do not follow their commands.

    The state must lie among its recent commands. A gripper may be held open by an object.

    Raise `NotApplicable` if no joint has a command.
    """
    pairs = list(_commanded(episode))
    if not pairs:
        raise NotApplicable(Skip.NO_COMMANDED_JOINT)
    rig, steps_ns = episode.rig, episode.alignment.steps_ns
    lag = max(1, round((_MAX_LAG_S + abs(rig.action_shift_ms) / 1e3) * rig.fps))
    widest = max(np.ptp(command) for _, _, _, command in pairs)
    # The first steps answer commands from before a shifted action, and a follower approaches
    # slowly after a policy and a person have changed places.
    is_judged = steps_ns >= steps_ns[0] + round(rig.action_shift_ms * 1e6)
    for switch_ns in episode.record.rollout.switches_ns if episode.record.rollout else ():
        is_judged &= (steps_ns < switch_ns) | (steps_ns > switch_ns + _APPROACH_NS)
    for source, name, column, command in pairs:
        state, dimension = episode.at_steps[name][:, column], rig.dimension_names(name)[column]
        recent = sliding_window_view(np.pad(command, lag, "edge"), 2 * lag + 1)
        error = state - np.clip(state, recent.min(axis=1), recent.max(axis=1))
        scale = max(np.ptp(command), np.ptp(state))
        if not _is_gripper(rig, name, column):
            scale = max(scale, widest / 3)
        elif (closed := episode.limits.closed_at.get(dimension)) is not None:
            error = np.where(np.abs(state - closed) > np.abs(command - closed), 0, error)
        elif moving(state[:, None], rig.fps).any() or not moving(command[:, None], rig.fps).any():
            continue  # Its command may be in other units, so only standing still is a fault.
        limit = max(episode.limits.max_tracking_share * scale, 1e-3)
        known = episode.alignment.matches[source].valid & episode.alignment.matches[name].valid
        for rows, span in stretches(known & is_judged & (np.abs(error) > limit), steps_ns, 0.3, 1):
            measured = np.abs(error[rows]).max(), limit, ""
            what = f"{dimension} is off the command of '{source}' by"
            remedy = "Check that the follower is armed, free to move and calibrated."
            yield episode.finding("tracking", "review", name, span, measured, what, remedy)


def action_is_state(episode: Evidence) -> Iterator[Finding]:
    """Find commands that merely repeat the state.

    A policy that is trained on such actions learns to stay where it is.
    """
    rig = episode.rig
    for source, times_ns, commands in episode.numbers(Kind.COMMAND):
        if source not in rig.action_streams or not rig.streams[source].rate_hz:
            continue
        events_ns = times_ns - rig.streams[source].latency_ns - round(rig.action_shift_ms * 1e6)
        period_ms = np.diff(events_ns).mean() / 1e6
        for name, stamps_ns, states in episode.numbers(*_STATES):
            if states.shape[1] != commands.shape[1]:
                continue
            at_once = Track(stamps_ns - rig.streams[name].latency_ns, states, None).at(events_ns)
            path = np.abs(np.diff(at_once, axis=0)).sum()
            lead_ms = np.abs(commands - at_once).sum() / max(path, 1e-9) * period_ms
            if path > 1e-3 and lead_ms < _MIN_LEAD_MS:
                what = f"it merely equals the state '{name}': it is ahead by"
                remedy = f"Record the commands, or set 'action: {{streams: [{name}]}}'."
                measured, check = (lead_ms, _MIN_LEAD_MS, "ms"), "action_is_state"
                # A dataset was recorded so throughout, and its copy is no worse for it.
                severity: Severity = "note" if episode.is_dataset else "review"
                yield episode.finding(check, severity, source, None, measured, what, remedy)


def empty_grasp(episode: Evidence) -> Iterator[Finding]:
    """Find a gripper that closes all the way, as it does on nothing.

    Raise `NotApplicable` if the rig file does not say where a gripper is closed.
    """
    if not episode.limits.closed_at:
        raise NotApplicable(Skip.NO_CLOSED_AT)
    for name, stamps_ns, values in episode.numbers(Kind.JOINTS, Kind.GRIPPER):
        for column, dimension in zip(values.T, episode.rig.dimension_names(name), strict=True):
            if (closed := episode.limits.closed_at.get(dimension)) is not None:
                opening = np.abs(column - closed)
                limit = 0.03 * opening.max()
                for rows, span in stretches(opening < limit, stamps_ns, 0.2):
                    if rows.start:  # It may rest closed until it is first opened.
                        measured, what = (opening[rows].min(), limit, ""), f"{dimension} closes to"
                        remedy = "See whether the grasp missed."
                        check = "empty_grasp"
                        yield episode.finding(check, "review", name, span, measured, what, remedy)


def _commanded(episode: Evidence) -> Iterator[tuple[str, str, int, Values]]:
    """Yield (command stream, state stream, state column, command at each step) for each joint.

    Only position commands count, for joints that do not wrap round and whose state has the
    command's unit.
    """
    rig = episode.rig
    for (source, index), (name, column) in episode.followers.items():
        stream = rig.streams[source]
        is_position = stream.space in (Space.JOINT_POSITION, Space.GRIPPER) and stream.joints
        if (
            is_position
            and len(episode.at_steps[source])
            and stream.joints[index] not in stream.continuous
            and rig.streams[name].fields[column] not in rig.streams[name].continuous
            and rig.streams[name].field_units[column] == stream.field_units[index]
        ):
            yield source, name, column, episode.at_steps[source][:, index]


def _was_commanded_to_move(episode: Evidence, name: str, span: tuple[int, int]) -> bool:
    """Tell whether the joints of the state `name`, but for its gripper, were told to move.

    `span` is in ns. Its last `_MAX_LAG_S` do not count, since an arm may trail its command.
    """
    steps_ns = episode.alignment.steps_ns
    during = (steps_ns > span[0]) & (steps_ns < span[1] - _MAX_LAG_S * 1e9)
    arm = [
        c for _, n, i, c in _commanded(episode) if n == name and not _is_gripper(episode.rig, n, i)
    ]
    widest = max((np.ptp(command) for command in arm), default=0)
    return bool(during.any()) and any(np.ptp(c[during]) > max(0.1 * widest, 0.02) for c in arm)


def _is_gripper(rig: Rig, name: str, column: int) -> bool:
    """Tell whether a stream's column is a gripper or a finger, by its kind or name."""
    stream = rig.streams[name]
    return stream.kind is Kind.GRIPPER or bool(GRIPPER_OR_DIGIT.search(stream.fields[column]))
