"""Checks on the episode's record, and on how the demonstration went."""

from __future__ import annotations

from collections.abc import Iterator

from rigsync.quality.finding import (
    Evidence,
    Finding,
    NotApplicable,
    Severity,
    Skip,
    seconds,
    stretches,
)
from rigsync.spec.model import suggest
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Reason


def record(episode: Evidence) -> Iterator[Finding]:
    """Find an episode that never ended, was interrupted, or lacks a required field.

    Raise `NotApplicable` for a bag that rigsync did not record.
    """
    if not episode.is_ours:
        raise NotApplicable(Skip.FOREIGN)
    stored = episode.record
    if stored.stop_ns is None:
        yield _plain("record", "reject", "the recording never ended", "Run `rigsync recover`.")
    elif stored.outcome is Outcome.INTERRUPTED:
        message = f"it was interrupted ({stored.reason})"
        yield _plain("record", "review", message, "Record it again.")
    if unknown := [f for f in episode.limits.required_fields if getattr(stored, f) == UNKNOWN]:
        remedy = "Set it for the shift or in the rig file, and correct this episode in review."
        yield _plain("record", "review", f"{', '.join(unknown)} is unknown", remedy)


def recording(episode: Evidence) -> Iterator[Finding]:
    """Find the faults that the recorder and the drivers themselves reported.

    Raise `NotApplicable` for a bag that rigsync did not record.
    """
    if not episode.is_ours:
        raise NotApplicable(Skip.FOREIGN)
    for name, stream in episode.record.streams.items():
        if stream.dropped:
            what = "the number of messages that the recorder lost is"
            remedy = "Record it again. If this recurs, free the host's CPU or use a faster disk."
            measured = stream.dropped, 0, ""
            yield episode.finding("dropped", "reject", name, None, measured, what, remedy)
        faults = stream.stamp_faults
        if count := faults and faults.device_resets + faults.disconnects + faults.clock_steps:
            what = "the number of device resets, disconnections and clock steps is"
            remedy = "Check the device's cable and power."
            yield episode.finding("device", "review", name, None, (count, 0, ""), what, remedy)
        elif count := faults and faults.disarms:
            what, remedy = "the number of times that it was disarmed is", "Arm it, and redo."
            yield episode.finding("device", "review", name, None, (count, 0, ""), what, remedy)


def task(episode: Evidence) -> Iterator[Finding]:
    """Find an episode that has no task, or one in another wording than the protocol's.

    Raise `NotApplicable` if it has none and rigsync did not record it.
    """
    stored, tasks = episode.record, episode.rig.tasks
    if stored.instruction.strip() in ("", UNKNOWN):
        if not episode.is_ours:
            raise NotApplicable(Skip.NO_TASK)
        yield _plain("task", "review", "it has no task text", "Add one in review.")
    elif tasks:
        known = [tasks[stored.task_id]] if stored.task_id in tasks else tasks.values()
        if stored.instruction not in (wordings := [task.instruction for task in known]):
            message = f"'{stored.instruction}' is not the protocol's wording"
            yield _plain("task", "note", message, suggest(stored.instruction, wordings))


def duration(episode: Evidence) -> Iterator[Finding]:
    """Find an episode that is too short, or ran into its time limit."""
    lasted_s, limits = seconds(episode.span_ns), episode.limits
    if lasted_s < limits.min_duration_s or len(episode.alignment.steps_ns) < 2:
        measured = lasted_s, limits.min_duration_s, "s"
        severity: Severity = "reject" if len(episode.alignment.steps_ns) < 2 else "note"
        remedy = "Discard it if it was started by mistake."
        if episode.is_whole and not episode.is_ours:
            remedy = "That is all the time that its streams share: see which starts or ends it."
        yield episode.finding("too_short", severity, None, None, measured, "it lasts", remedy)
    if episode.record.reason is Reason.TIME_LIMIT or lasted_s >= (limits.time_limit_s or 1e99):
        measured = lasted_s, limits.time_limit_s or lasted_s, "s"
        what, remedy = "it ran into the time limit after", "See whether the task was finished."
        severity = "review" if episode.record.outcome is Outcome.UNKNOWN else "note"
        yield episode.finding("time_limit", severity, None, None, measured, what, remedy)


def idle(episode: Evidence) -> Iterator[Finding]:
    """Find the stretches in which nothing moves for at least `max_idle_s`. They are only notes.

    Raise `NotApplicable` if the rig has no joints, gripper, pose or command.
    """
    if episode.is_moving is None:
        raise NotApplicable(Skip.NO_MOTION)
    limit_s = episode.limits.max_idle_s
    for _, span in stretches(~episode.is_moving, episode.alignment.steps_ns, limit_s):
        measured, remedy = (seconds(span), limit_s, "s"), "Trim it, or set 'trim_idle_s'."
        yield episode.finding("idle", "note", None, span, measured, "nothing moves for", remedy)


def _plain(check: str, severity: Severity, message: str, remedy: str) -> Finding:
    """Make a finding about a whole episode."""
    return Finding(check=check, severity=severity, message=message, remedy=remedy)
