"""The recorder's state machine. One thread calls `hear` and `tick`; others give commands."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rigsync.bags.writer import mark_discarded
from rigsync.live.capture import Capture, Tally
from rigsync.live.control import Ending, Status, checked
from rigsync.live.logbook import BAGS_FOLDER, Logbook, changed_shift
from rigsync.live.protocol import SeatProtocol
from rigsync.live.readiness import assess, mixed_streams
from rigsync.live.sources import Source, rolls_s, sources_of
from rigsync.live.time_watch import TimeWatch
from rigsync.live.topics import RawMessage, live_topic
from rigsync.spec.camera import load_calibrations
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Reason

# A start waits this long after the recorder's own, while drivers come up and are discovered.
START_UP_S = 5.0
# Fast DDS may take one heartbeat, 3 s, to send again what a stalled reader missed.
CATCH_UP_S = 3.5
POLL_S = 0.01


@dataclass
class _Stop:
    """A stop that waits for its post-roll."""

    changes: dict[str, Any]
    post_roll_ends_s: float
    give_up_s: float
    finishing: bool = False


class Recorder:
    """A `RigControl`. Commands wait for the disk; `hear` and `tick` never do."""

    def __init__(self, rig_file: RigFile, data: Path, namespace: str = "") -> None:
        self._rig_text, self._rig, self._data = rig_file.text, rig_file.rig, data
        self._cameras = load_calibrations(rig_file)
        self._protocol = SeatProtocol(rig_file)
        self.sources = sources_of(self._rig, namespace)
        self._time = TimeWatch(self._rig.clock, self._rig.hosts)
        self._streams = {
            name: self.sources[live_topic(self._rig, name, namespace)] for name in self._rig.streams
        }
        self._pre_roll_s, self._post_roll_s = rolls_s(self._rig)
        self._logbook = Logbook.load(data)
        self._last = self._logbook.last_episode
        self._capture: Capture | None = None
        self._stop: _Stop | None = None
        self._mishap = ""  # why the last episode ended by itself
        self._shutting_down = False
        self._born_s = time.monotonic()
        self._lock = threading.RLock()  # never held while waiting
        self._one_command = threading.Lock()

    def hear(self, source: Source, messages: list[RawMessage]) -> None:
        with self._lock:
            source.hear(messages, time.monotonic())
            if not (self._stop and self._stop.finishing):
                self._keep(source, messages)

    def hear_status(self, name: str, message: str, values: Mapping[str, str], at_ns: int) -> None:
        """One status from the rig's `diagnostics`."""
        with self._lock:
            self._time.hear(name, message, values, at_ns, time.monotonic())

    def tick(self) -> None:
        """Call after each round of `hear`."""
        with self._lock:
            now_s = time.monotonic()
            self._time.tick(time.time_ns(), now_s)
            for source in self.sources.values():
                source.forget(now_s - self._pre_roll_s)
            if self._capture is None:
                return
            if self._capture.closed.is_set():
                self._retire(self._capture)
            elif self._stop is None:
                if mixed := mixed_streams(self._rig, self._streams, now_s):
                    self._mishap = f"The episode was interrupted: {'; '.join(mixed)}"
                    self._interrupt(Reason.OTHER, self._mishap)
            elif not self._stop.finishing and self._has_post_roll(self._stop, now_s):
                self._stop.finishing = True
                self._capture.finish(self._final_record(self._capture, self._stop.changes))

    def shut_down(self) -> bool:
        """Refuse further starts and interrupt an open episode. True once nothing is open."""
        with self._lock:
            self._shutting_down = True
            if self._stop:
                self._stop.give_up_s = self._stop.post_roll_ends_s
            elif self._capture:
                self._interrupt(Reason.SHUTDOWN)
            return self._capture is None

    def save(self) -> None:
        """Remember the last episode, so that it can be discarded after a restart."""
        with self._one_command:
            self._save()

    def status(self) -> Status:
        with self._lock:
            problems, warnings = assess(
                self._rig, self._streams, time.monotonic(), self._pre_roll_s
            )
            clock_problems, clock_warnings = self._time.assess()
            warnings += self._time.device_warnings()
            warnings += self._protocol.warnings(self._logbook.shift)
            of_streams = self._streams.values()
            warnings += [
                s.problem for s in self.sources.values() if s.problem and s not in of_streams
            ]
            record = self._capture.record if self._capture else self._last
            state: Literal["idle", "recording", "stopping"] = (
                "stopping" if self._stop else "recording" if self._capture else "idle"
            )
            return Status(
                state=state,
                start_ns=record.start_ns if record else None,
                bag=self._folder(record) if record else None,
                episode=record,
                shift=self._logbook.shift,
                problems=(*problems, *clock_problems),
                warnings=tuple(filter(None, [self._mishap, *warnings, *clock_warnings])),
            )

    def set_shift(self, **shift: str) -> Status:
        with self._one_command:
            self._save(shift=self._protocol.completed(changed_shift(self._logbook.shift, shift)))
            return self.status()

    def start(self, **shift: str) -> Status:
        with self._one_command:
            new_shift = self._protocol.completed(changed_shift(self._logbook.shift, shift))
            if self._capture:
                raise UsageError("An episode is already being recorded", "Stop or discard it.")
            if new_shift.instruction == UNKNOWN:
                raise UsageError("The episode has no task", "Give one with --task TEXT.")
            self._require_ready()
            take = self._logbook.next_take(self._data, new_shift.session_id)
            last_takes = self._logbook.last_takes | {new_shift.session_id: take}
            # Until this episode is closed, a discard after a crash must not hit the one before.
            self._last = None
            self._save(shift=new_shift, last_takes=last_takes)
            capture = self._open(new_shift, take)
            capture.opened.wait()
            if capture.error:
                self._await_close(capture)
            return self.status()

    def stop(self, **ending: str) -> Status:
        with self._one_command:
            told = checked(Ending, ending)
            changes = told.model_dump()
            if told.outcome is Outcome.SUCCESS and "reason" not in ending:
                changes["reason"] = Reason.NONE
            if not self._close(changes):
                cause = self._mishap or "No episode is being recorded"
                raise (DataError if self._mishap else UsageError)(cause, "Start a new episode.")
            return self.status()

    def discard(self) -> Status:
        with self._one_command:
            self._close({"discarded": True})
            if self._last is None:
                raise UsageError("There is no episode to discard", "Record one first.")
            if not self._last.discarded:
                mark_discarded(self._folder(self._last))
                self._last = self._last.changed(discarded=True)
                self._save()
            return self.status()

    def _folder(self, record: EpisodeRecord) -> Path:
        return self._data / BAGS_FOLDER / record.folder

    def _save(self, **changes: Any) -> None:
        logbook = self._logbook.model_copy(update={"last_episode": self._last, **changes})
        if logbook != self._logbook:
            logbook.save(self._data)
            self._logbook = logbook

    def _require_ready(self) -> None:
        give_up_s = max(time.monotonic() + 2 * self._pre_roll_s, self._born_s + START_UP_S)
        while problems := self.status().problems:
            if time.monotonic() > give_up_s or self._shutting_down:
                remedy = "Check the device and its topic, or give the stream 'required: false'."
                with self._lock:
                    if self._time.assess()[0]:
                        remedy = "Check the time daemon, or remove 'require_lock' under 'clock'."
                raise DataError(f"Cannot start: {'; '.join(problems)}", remedy)
            time.sleep(POLL_S)

    def _open(self, shift: Shift, take: int) -> Capture:
        with self._lock:
            if self._shutting_down:
                raise UsageError("The rig is shutting down", "Start it again.")
            start_ns = time.time_ns()
            moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(start_ns // 10**9))
            episode_id = f"{self._rig.rig.id[:32]}_{moment}_{secrets.token_hex(4)}"
            record = EpisodeRecord.of_rig(
                self._rig,
                self._cameras,
                episode_id=episode_id,
                take=take,
                program=self._protocol.for_record(shift),
                start_ns=start_ns,
                **shift.model_dump(),
            )
            self._mishap = ""
            self._time.begin()
            self._capture = Capture(self._folder(record), self._rig_text, record)
            for source in self.sources.values():
                self._keep(source, source.pre_roll(start_ns - round(self._pre_roll_s * 1e9)))
            return self._capture

    def _keep(self, source: Source, messages: list[RawMessage]) -> None:
        if self._capture and source.channel and messages:
            self._capture.add(source.live_topic, source.channel, messages, source.publishers)

    def _close(self, changes: dict[str, Any]) -> bool:
        """Wait until nothing is open. False unless it was this call that ended an episode."""
        with self._lock:
            capture, ours = self._capture, self._stop is None
            if capture is None:
                return False
            if ours:
                ends_s = time.monotonic() + self._post_roll_s
                changes = {"stop_ns": time.time_ns(), **changes}
                self._stop = _Stop(changes, ends_s, ends_s + CATCH_UP_S)
        self._await_close(capture)
        self._save()
        return ours

    def _await_close(self, capture: Capture) -> None:
        while self._capture is capture:
            time.sleep(POLL_S)
        if capture.error:
            raise DataError(self._mishap, "Check the data folder and its free space.")

    def _interrupt(self, reason: Reason, notes: str = "") -> None:
        # Drivers may be stopping too, so the post-roll is taken from what is already there.
        start_ns = self._capture.record.start_ns if self._capture else None
        stop_ns = max(start_ns or 0, time.time_ns() - round(self._post_roll_s * 1e9))
        ending = Ending(outcome=Outcome.INTERRUPTED, reason=reason, notes=notes)
        now_s = time.monotonic()
        self._stop = _Stop({"stop_ns": stop_ns, **ending.model_dump()}, now_s, now_s)

    def _has_post_roll(self, stop: _Stop, now_s: float) -> bool:
        if now_s < stop.post_roll_ends_s:
            return False
        # Sequence numbers cannot show a missing tail, so wait for a message from beyond the end.
        end_ns = stop.changes["stop_ns"] + round(self._post_roll_s * 1e9)
        return now_s >= stop.give_up_s or all(
            (source.newest.publish_ns or source.newest.receive_ns) >= end_ns
            for source in self._streams.values()
            if source.rate_hz and source.publishers and source.newest
        )

    def _final_record(self, capture: Capture, changes: dict[str, Any]) -> EpisodeRecord:
        streams = {}
        for name, source in self._streams.items():
            tally = capture.tallies.get(source.live_topic, Tally())
            streams[name] = capture.record.streams[name].model_dump() | {
                "messages": tally.kept,
                "lost": tally.lost if tally.kept or tally.dropped else None,
                **self._time.of_stream(name),
            }
        return capture.record.changed(streams=streams, clocks=self._time.clocks, **changes)

    def _retire(self, capture: Capture) -> None:
        if capture.error:
            self._mishap = (
                f"{capture.folder} could not be written and is unfinished: {capture.error}"
            )
        else:
            self._last = capture.record
        self._capture = self._stop = None
