"""The recorder's state machine. One thread calls `hear` and `tick`; others give commands."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rigsync.bags.writer import mark_discarded
from rigsync.recorder.capture import Capture
from rigsync.recorder.control import Ending, Mark, Status, checked
from rigsync.recorder.disk import DiskWatch
from rigsync.recorder.episode import OpenEpisode
from rigsync.recorder.logbook import BAGS_FOLDER, Logbook, changed_shift
from rigsync.recorder.protocol import SeatProtocol
from rigsync.recorder.readiness import assess, mixed_streams
from rigsync.recorder.recovery import recover
from rigsync.recorder.sources import Source, rolls_s, sources_of
from rigsync.recorder.time_watch import TimeWatch
from rigsync.spec.camera import load_calibrations
from rigsync.spec.clock import ClockReport
from rigsync.spec.diagnostics import ERROR, OK, Diagnostic
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.record import EpisodeRecord, Guards, Shift
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Reason
from rigsync.sync.topics import RawMessage, live_topic
from rigsync.timing.stalls import StallWatch

# A start waits this long after the recorder's own, while drivers come up and are discovered.
START_UP_S = 5.0
POLL_S = 0.01
RECOVERY_WAIT_S = 30.0
# The alarms of an episode that ended so recently outlive a restart of the recorder.
RESTART_S = 60.0


class Recorder:
    """A `RigControl`. Commands wait for the disk; `hear` and `tick` never do."""

    def __init__(
        self, rig_file: RigFile, data: Path, namespace: str = "", guards: Guards | None = None
    ) -> None:
        """Prepare to record a rig into a data folder, going on from its logbook."""
        self._guards = guards
        self._rig_text, self._rig, self._data = rig_file.text, rig_file.rig, data
        self._cameras = load_calibrations(rig_file)
        self._protocol = SeatProtocol(rig_file)
        self.sources = sources_of(self._rig, namespace)
        self.streams = {
            name: self.sources[live_topic(self._rig, name, namespace)] for name in self._rig.streams
        }
        # All of a rig's handovers are switched together.
        self._handover = self.streams.get(next(iter(self._rig.handovers), ""))
        self._time = TimeWatch(self._rig.clock, self._rig.hosts)
        self._disk = DiskWatch(data, rig_file)
        self._pre_roll_s, self._post_roll_s = rolls_s(self._rig)
        self._logbook = Logbook.load(data)
        self._last = self._logbook.last_episode
        self._episode: OpenEpisode | None = None
        self._mishap = ""  # why the last episode ended by itself
        self._lossy: list[str] = []  # the streams of which the open or last episode lost messages
        if (last := self._last) and time.time_ns() - (last.stop_ns or 0) < RESTART_S * 1e9:
            self._mishap = last.notes if last.outcome is Outcome.INTERRUPTED else ""
            self._lossy = [name for name, stream in last.streams.items() if stream.dropped]
        self._dataset_warnings: list[str] = []
        self._shutting_down = False
        self._recovery: threading.Thread | None = None
        self._born_s, self._stalls = time.monotonic(), StallWatch()
        self._lock = threading.RLock()  # never held while waiting
        self._one_command = threading.Lock()

    def hear(self, source: Source, messages: list[RawMessage]) -> None:
        """Keep a topic's new messages for the pre-roll, and record them if an episode is open."""
        with self._lock:
            source.hear(messages, time.monotonic())
            self._keep(source, messages)

    def hear_status(self, status: Diagnostic, at_ns: int) -> None:
        """Note a status of a clock, a driver or the converter, and ignore any other."""
        with self._lock:
            if isinstance(record := status.record(), ClockReport):
                self._time.hear_clock(record, at_ns, time.monotonic())
            elif record and status.name in self.streams:
                self._time.hear_driver(status.name, record)
                self.streams[status.name].published = record.published, at_ns
            elif status.name == "converter" and status.level in (OK, ERROR):
                trouble = f"episodes are not reaching the dataset: {status.message}"
                self._dataset_warnings = [trouble] if status.level == ERROR else []

    def tick(self) -> None:
        """Advance the recorder: watch the clocks, trim the pre-roll, and tend the open episode.

        It interrupts the episode if the disk is full or a stream has two publishers sending, and
        becomes idle once the bag has closed. Call it after each round of `hear`.
        """
        with self._lock:
            self._stalls.tick(now_s := time.monotonic())
            if not self._stalls.is_catching_up:
                self._time.tick(time.time_ns(), now_s)
            for source in self.sources.values():
                source.forget(now_s - self._pre_roll_s)
            if (episode := self._episode) is None:
                return
            self._lossy = episode.lossy_streams
            if episode.capture.closed.is_set():
                self._retire(episode.capture)
                return
            if episode.capture.is_out_of_space or self._disk.is_full:
                self._interrupt(episode, Reason.DISK_FULL, f"the disk of {self._data} is full")
            elif not episode.ending and (mixed := mixed_streams(self._rig, self.streams, now_s)):
                self._interrupt(episode, Reason.OTHER, "; ".join(mixed))
            episode.tick(now_s, self._stalls.is_catching_up)

    def recover(self, tell: Callable[[str], object]) -> None:
        """Finish, in the background, the bags that an earlier run left open.

        `tell` is called with a sentence on each.
        """
        # A recovery that the end of this process cuts short is done again at the next start.
        self._recovery = threading.Thread(target=self._recover, args=(tell,), daemon=True)
        self._recovery.start()

    def shut_down(self) -> bool:
        """Refuse further starts, interrupt any open episode, and tell whether none is open now.

        It does not wait: go on calling `tick` and this until it returns True.
        """
        with self._lock:
            self._shutting_down = True
            if self._episode:
                self._episode.interrupt(Reason.SHUTDOWN)
            return self._episode is None

    def save(self) -> None:
        """Write the logbook with the last episode, so that it can be discarded after a restart.

        A failure to write is ignored.
        """
        with self._one_command, contextlib.suppress(OSError):
            self._save()

    def status(self) -> Status:
        """Return the recorder's state and episode, with its problems, warnings and alarms."""
        with self._lock:
            problems, warnings = assess(self._rig, self.streams, time.monotonic(), self._pre_roll_s)
            clock_problems, clock_warnings = self._time.assess()
            others = [
                source for source in self.sources.values() if source not in self.streams.values()
            ]
            warnings = [
                *self._dataset_warnings,
                *self._disk.warnings,
                *warnings,
                *self._time.device_warnings(),
                *self._protocol.warnings(self._logbook.shift),
                *(rival.problem for rival in others if rival.problem),
                *clock_warnings,
            ]
            alarms = [self._mishap] if self._mishap else []
            alarms += [f"'{name}' lost messages: record the episode again" for name in self._lossy]
            episode = self._episode
            record = episode.capture.record if episode else self._last
            return Status(
                state="idle" if episode is None else "stopping" if episode.ending else "recording",
                start_ns=record.start_ns if record else None,
                bag=self._folder(record) if record else None,
                episode=record,
                shift=self._logbook.shift,
                problems=(*problems, *clock_problems, *self._disk.problems),
                warnings=(*alarms, *warnings),
                alarms=tuple(alarms),
            )

    def set_shift(self, **shift: str) -> Status:
        """Change and save the labels that later episodes get, and return the status."""
        with self._one_command:
            self._save(shift=self._protocol.completed(changed_shift(self._logbook.shift, shift)))
            return self.status()

    def start(self, **shift: str) -> Status:
        """Start an episode with its pre-roll, and return the status once its bag is open.

        `shift` changes labels such as operator and task, which are saved for later episodes too.

        Raise a `UsageError` if an episode is open, there is no task, or the operator or site has
        withdrawn. Raise a `DataError` if the rig is not ready after a short wait, or the bag cannot
        be opened.
        """
        with self._one_command:
            new_shift = self._protocol.completed(changed_shift(self._logbook.shift, shift))
            if self._episode:
                raise UsageError("An episode is already being recorded", "Stop or discard it.")
            if new_shift.instruction == UNKNOWN:
                raise UsageError("The episode has no task", "Give one with --task TEXT.")
            self._protocol.refuse_withdrawn(new_shift)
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
        """End the open episode, and return the status once its bag is on disk.

        `ending` may give its `outcome`, `reason` and `notes`. Raise an error if no episode is open,
        it has been interrupted already, the reason is unknown, or the bag cannot be written.
        """
        self._await_recovery()
        with self._one_command:
            given_ending = checked(Ending, ending)
            if given_ending.reason not in (known := [*self._rig.console.reasons, *Reason]):
                remedy = suggest(given_ending.reason, list(dict.fromkeys(map(str, known))))
                raise UsageError(f"No reason '{given_ending.reason}'", remedy)
            changes = given_ending.model_dump()
            if given_ending.outcome is Outcome.SUCCESS and "reason" not in ending:
                changes["reason"] = Reason.NONE
            if not self._close(changes):
                cause = self._mishap or "No episode is being recorded"
                raise (DataError if self._mishap else UsageError)(cause, "Start a new episode.")
            return self.status()

    def subtask(self, **mark: str) -> Status:
        """Mark that a subtask begins now, and return the status.

        Without a `text`, it is the next one that the task lists. Raise a `UsageError` if there is
        none, or no episode is being recorded.
        """
        with self._lock:
            if (episode := self._episode) is None or episode.ending:
                raise UsageError("No episode is being recorded", "Start one first.")
            episode.mark(checked(Mark, mark).text, self._protocol.subtasks(episode.capture.record))
            return self.status()

    def discard(self) -> Status:
        """End the open episode as discarded, or else mark the last one so, and return the status.

        Its bag is kept.

        Raise a `UsageError` if there is no episode.
        """
        self._await_recovery()
        with self._one_command:
            was_open = self._close({"discarded": True})
            if self._last is None:
                raise UsageError("There is no episode to discard", "Record one first.")
            if not was_open:  # Even a second time, since the console may have restored it.
                mark_discarded(self._folder(self._last))
                self._last = self._last.changed(discarded=True)
                with contextlib.suppress(OSError):  # The sidecar has it, which is what counts.
                    self._save()
            return self.status()

    def _recover(self, tell: Callable[[str], object]) -> None:
        """Finish the bags that a crash left open, pausing while an episode is recorded.

        `tell` is called with a sentence on each. If one is the session's latest episode, it becomes
        the last episode and raises an alarm. A bag that cannot be recovered raises an alarm too.
        """

        def pause() -> None:
            while self._episode:
                time.sleep(10 * POLL_S)

        for result in recover(self._data / BAGS_FOLDER, pause):
            with self._one_command, self._lock:
                record, session_id = result.record, self._logbook.shift.session_id
                latest = session_id, self._logbook.last_takes.get(session_id)
                if record and (record.session_id, record.take) == latest and not self._episode:
                    self._last = record
                    self._mishap = f"The recorder had died during an episode: {result}"
                elif result.error and not self._episode:
                    self._mishap = str(result)
            tell(str(result))

    def _await_recovery(self) -> None:
        """Wait up to `RECOVERY_WAIT_S` for crash recovery, unless an open or last episode is known.

        A stop or a discard may be meant for the episode that is being recovered.
        """
        if self._recovery and not (self._episode or self._last):
            self._recovery.join(RECOVERY_WAIT_S)

    def _folder(self, record: EpisodeRecord) -> Path:
        """Return the folder of an episode's bag."""
        return self._data / BAGS_FOLDER / record.folder

    def _save(self, **changes: Any) -> None:
        """Update the logbook with these changes and the last episode, and save it if changed."""
        logbook = self._logbook.model_copy(update={"last_episode": self._last, **changes})
        if logbook != self._logbook:
            logbook.save(self._data)
            self._logbook = logbook

    def _require_ready(self) -> None:
        """Wait briefly for the streams and clocks, and raise a `DataError` if a problem remains.

        Too little disk space raises one at once.
        """
        self._disk.look()
        for problem in self._disk.problems:
            remedy = "Free some space, or lower 'reserve_gb' under 'recording'."
            raise DataError(f"Cannot start: {problem}", remedy)
        give_up_s = max(time.monotonic() + 2 * self._pre_roll_s, self._born_s + START_UP_S)
        while problems := self.status().problems:
            if time.monotonic() > give_up_s or self._shutting_down:
                remedy = "Check the device and its topic, or give the stream 'required: false'."
                with self._lock:
                    if self._time.assess()[0]:
                        remedy = "Check the time daemon on each host, and wait for its lock."
                raise DataError(f"Cannot start: {'; '.join(problems)}", remedy)
            time.sleep(POLL_S)

    def _open(self, shift: Shift, take: int) -> Capture:
        """Begin an episode with its pre-roll, clear the last one's alarms, and return its capture.

        The bag is opened in the background. `take` is the episode's number in its session.

        Raise a `DataError` if the recorder is shutting down.
        """
        with self._lock:
            if self._shutting_down:
                raise DataError("The recorder is ending", "Try again once it is back.")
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
                guards=self._guards,
                **shift.model_dump(),
            )
            self._mishap, self._lossy = "", []
            self._time.begin()
            capture = Capture(self._folder(record), self._rig_text, record)
            self._episode = OpenEpisode(capture, self.streams, self._time, self._post_roll_s)
            for source in self.sources.values():
                self._keep(source, source.pre_roll(start_ns - round(self._pre_roll_s * 1e9)))
                capture.tallies[source.live_topic].end_pre_roll()
            return capture

    def _keep(self, source: Source, messages: list[RawMessage]) -> None:
        """Add messages to the open episode's bag, and note any handover of control.

        Do nothing if no episode is open, its bag is being finished, or the topic's type is not yet
        known.
        """
        if self._episode and not self._episode.is_finishing and source.channel and messages:
            self._episode.capture.add(source, source.channel, messages)
            if source is self._handover:
                self._episode.control.hear(messages)

    def _close(self, changes: dict[str, Any]) -> bool:
        """Stop the open episode with these changes to its record, and wait until its bag is closed.

        Return False, with the changes unused, if no episode was open or it was ending already.
        Raise a `DataError` if the bag could not be written.
        """
        with self._lock:
            if (episode := self._episode) is None:
                return False
            if ours := not episode.ending:
                episode.stop(changes)
        self._await_close(episode.capture)
        with contextlib.suppress(OSError):  # The bag is safe, which is what the caller asked.
            self._save()
        return ours

    def _await_close(self, capture: Capture) -> None:
        """Block until an episode's bag is closed. Raise a `DataError` if writing failed."""
        while (episode := self._episode) and episode.capture is capture:
            time.sleep(POLL_S)
        if capture.error:
            remedy = "Check the data folder and its free space, then run `rigsync recover`."
            raise DataError(self._mishap, remedy)

    def _interrupt(self, episode: OpenEpisode, reason: Reason, why: str) -> None:
        """Have an episode end as interrupted, and keep `why` as the alarm.

        One that is ending already keeps its outcome, and only stops waiting for streams that lag.
        """
        if not episode.ending:
            self._mishap = f"The episode was interrupted: {why}"
        episode.interrupt(reason, self._mishap)

    def _retire(self, capture: Capture) -> None:
        """Become idle after an episode's bag has closed, and keep its record or its error."""
        if capture.error:
            self._mishap = (
                f"{capture.folder} could not be written and is unfinished: {capture.error}"
            )
        else:
            self._last = capture.record
        self._episode = None
