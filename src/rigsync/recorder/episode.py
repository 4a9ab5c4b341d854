"""An episode from its start until its bag is closed: when it may end, and what its record says."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from rigsync.recorder.capture import Capture
from rigsync.recorder.control import Ending, checked
from rigsync.recorder.rollout import ControlLog
from rigsync.recorder.sources import Source
from rigsync.recorder.time_watch import TimeWatch
from rigsync.spec.errors import UsageError
from rigsync.spec.record import EpisodeRecord, Rollout, Subtask
from rigsync.spec.vocabulary import Outcome, Reason
from rigsync.timing.stalls import CATCH_UP_S

NOTE_PERIOD_S = 0.1
LONGEST_WAIT_S = 30.0  # For the post-roll, however often the recorder stalls meanwhile.


class OpenEpisode:
    """`streams` are by name. Times in seconds are monotonic."""

    def __init__(
        self, capture: Capture, streams: Mapping[str, Source], watch: TimeWatch, post_roll_s: float
    ) -> None:
        """Start following an episode that is being recorded."""
        self.capture = capture
        self.ending: dict[str, Any] = {}  # changes to the record; empty until it is to stop
        self.is_finishing = False
        self._streams, self._watch, self._post_roll_s = streams, watch, post_roll_s
        self._start_ns = capture.record.start_ns or 0
        self.control = ControlLog(self._start_ns)
        self._noted: object = None
        self._needed_ns = 0  # every stream should reach this far
        self._note_at_s = self._ends_s = self._give_up_s = time.monotonic()

    @property
    def lossy_streams(self) -> list[str]:
        """Name the streams of which the recorder itself has dropped messages in this episode."""
        tallies = self.capture.tallies
        return [
            name for name, stream in self._streams.items() if tallies[stream.live_topic].dropped
        ]

    def mark(self, text: str, listed: Sequence[str]) -> None:
        """Add to the record that the subtask `text`, or else the next one `listed`, begins now.

        The first listed subtask began with the episode, but only a mark shows that anyone kept
        count. So a first mark without text adds both that one, at the episode's start, and the
        second.

        Raise a `UsageError` if no text is given and the list has run out.
        """
        record = self.capture.record
        marks = list(record.subtasks)
        if not text:
            if len(listed) <= max(len(marks), 1):
                raise UsageError("The task has no further subtask", "Give its text, or list it.")
            marks = marks or [checked(Subtask, {"start_ns": self._start_ns, "text": listed[0]})]
        mark = {"start_ns": time.time_ns(), "text": text or listed[len(marks)]}
        self.capture.record = record.changed(subtasks=[*marks, checked(Subtask, mark)])

    def stop(self, changes: dict[str, Any]) -> None:
        """Set the episode's stop to now, with `changes` for its record, and return at once.

        Recording goes on for the post-roll, the margin after the stop. `tick` then finishes the
        bag.
        """
        self.ending = {"stop_ns": time.time_ns(), **changes}
        self._needed_ns = self.ending["stop_ns"] + round(self._post_roll_s * 1e9)
        self._ends_s = time.monotonic() + self._post_roll_s
        self._give_up_s = self._ends_s + CATCH_UP_S

    def interrupt(self, reason: Reason, notes: str = "") -> None:
        """Have `tick` end the episode as interrupted, without waiting for streams that lag.

        Its stop is dated one post-roll back, since drivers may be stopping too. A stop that is
        under way keeps its time, its outcome and its post-roll.
        """
        if not self.ending:
            # Drivers may be stopping too, so the post-roll is taken from what is already there.
            self._needed_ns = time.time_ns() - round(self._post_roll_s * 1e9)
            interruption = Ending(outcome=Outcome.INTERRUPTED, reason=reason, notes=notes)
            self.ending = {
                "stop_ns": max(self._start_ns, self._needed_ns),
                **interruption.model_dump(),
            }
        self._give_up_s = self._ends_s

    def tick(self, now_s: float, is_catching_up: bool) -> None:
        """Have the bag finished once the episode has stopped and its post-roll has been recorded.

        Streams that lag get a little longer, and more while the recorder itself `is_catching_up`
        after a stall. Until then, store the record in the bag whenever it changes.
        """
        if is_catching_up and self._ends_s < self._give_up_s < self._ends_s + LONGEST_WAIT_S:
            self._give_up_s = max(self._give_up_s, now_s + NOTE_PERIOD_S)  # It was we who lagged.
        if self.is_finishing:
            return
        if self.ending and now_s >= self._ends_s and self._has_waited_enough(now_s):
            self.is_finishing = True
            self._count_missing_tails()
            self.capture.finish(self._record(self._faults(), counted=True, **self.ending))
        elif now_s >= self._note_at_s:
            self._note_at_s = now_s + NOTE_PERIOD_S
            faults = self._faults()
            known = faults, dict(self._watch.clocks), self._rollout, self.capture.record
            if known != self._noted:
                self._noted = known
                self.capture.note(self._record(faults, counted=False))

    @property
    def _rollout(self) -> Rollout | None:
        """Return when a policy had control up to the stop, or to now. It is None if none had."""
        return self.control.rollout(self.ending.get("stop_ns") or time.time_ns())

    def _has_waited_enough(self, now_s: float) -> bool:
        """Tell whether every stream has caught up with the stop, or the wait is over."""
        behind = (source.is_behind(self._needed_ns) for source in self._streams.values())
        return now_s >= self._give_up_s or not any(behind)

    def _count_missing_tails(self) -> None:
        """Count, into each stream's tally, the last messages that never arrived."""
        for source in self._streams.values():
            tally, owed = self.capture.tallies[source.live_topic], source.owed(self._needed_ns)
            tally.undelivered = owed
            # A driver that still reports and keeps up has told us all. Of others we know the rate.
            if source.published[1] < self.ending["stop_ns"] or source.lag_ns > CATCH_UP_S * 1e9:
                overdue = source.overdue(self._start_ns, self.ending["stop_ns"])
                tally.overdue = max(0, overdue - owed)

    def _faults(self) -> dict[str, dict[str, Any]]:
        """Return by stream its `lost` and `dropped` counts so far, and what its driver reported.

        `dropped` is the part that is the recorder's own fault, and `lost` is None if it cannot be
        told. Only a stream with a rigsync driver has `stamp_source` and `stamp_faults`.
        """
        tallies = {
            n: self.capture.tallies[stream.live_topic] for n, stream in self._streams.items()
        }
        return {
            name: {"lost": tally.lost, "dropped": tally.dropped, **self._watch.of_stream(name)}
            for name, tally in tallies.items()
        }

    def _record(
        self, faults: dict[str, dict[str, Any]], counted: bool, **changes: Any
    ) -> EpisodeRecord:
        """Return a copy of the record with these faults, the clocks, the rollout and `changes`.

        `faults` is by stream. Each stream's message count is filled in with `counted`, and is
        otherwise None.
        """
        record, streams = self.capture.record, {}
        for name, source in self._streams.items():
            kept = self.capture.tallies[source.live_topic].kept if counted else None
            streams[name] = record.streams[name].model_dump() | faults[name] | {"messages": kept}
        changes |= {"clocks": self._watch.clocks, "rollout": self._rollout}
        return record.changed(streams=streams, **changes)
