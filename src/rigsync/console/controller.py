"""The console: what each key does and what is shown, once for all fronts."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path

from rigsync.console.alarm import Alarm
from rigsync.console.block import Block, Ended
from rigsync.console.pickers import ShiftChoices
from rigsync.console.presses import Debouncer
from rigsync.console.view import ActionKeys, ConsoleView, Input, LastView, Light, Phase, Tone
from rigsync.console.vitals import Vitals
from rigsync.recorder.control import ArmControl, RigControl, Status
from rigsync.spec.console import OUTCOMES
from rigsync.spec.errors import RigsyncError
from rigsync.spec.program import Program
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import UNKNOWN, Outcome, Reason
from rigsync.timing.stalls import StallWatch

NOTICE_S = 6.0
CONFIRM_S = 4.0
NOT_STARTED = "Not started."
SHOWN_REASONS = 2  # under Not fit; the others are among the warnings
FOLLOWED_EPISODES = 10  # for verdicts that come late
_AT_ONCE = ("mute", "arm", "disarm", "hand_over", "take_over")  # even while an episode is saved
_HEADLINES: dict[Phase, tuple[str, Tone, str]] = {
    "blocked": ("Not ready", "warn", ""),
    "ready": ("Ready", "good", "Start when the scene is set."),
    "recording": ("Recording", "bad", ""),
    "saving": ("Saving", "accent", "The episode is being written to disk."),
    "checking": ("Checking", "accent", "Reset the scene. The verdict comes first."),
    "reset": ("Reset the scene", "accent", "Start as soon as it is set."),
    "block_done": ("Block complete", "warn", "Re-randomise the scene, then go on."),
}


class ConsoleController:
    """It follows the recorder's status, whoever gave the commands. One thread calls it.

    Commands wait for the rig, so they go to `lanes`, of one thread each. The second is the
    followers', where a disarm never waits for the disk.
    """

    def __init__(
        self,
        rig: Rig,
        program: Program | None,
        data: Path,
        controls: tuple[RigControl, ArmControl],
        lanes: tuple[Executor, Executor],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Prepare the console of a rig, going on from the block of episodes saved in `data`.

        `controls` command the recorder and the arms, and `lanes` are the one-thread executors on
        which their calls run, in the same order.
        """
        self.vitals = Vitals(rig, data)
        self.page = ""
        self._rig, self._settings, self._data, self._clock = rig, rig.console, data, clock
        (self._recorder, self._arms), (self._lane, self._arm_lane) = controls, lanes
        self._choices, self._keys = ShiftChoices(rig, program), rig.console.key_map
        self._debouncer, self._alarm, self._block = Debouncer(), Alarm(), Block.load(data)
        self._status = Status(state="idle")
        self._absent: set[str] = set()
        if not self.vitals.followers:
            self._absent |= {"arm", "disarm"}
        if not rig.handovers:
            self._absent |= {"hand_over", "take_over"}
        if not any(task.subtasks for task in (program or rig).tasks.values()):
            self._absent.add("subtask")
        self._ended: deque[Ended] = deque(maxlen=FOLLOWED_EPISODES)
        self._open_id = ""
        self._started_s = self._ended_s = self._arm_asked_s = -math.inf
        self._stalls = StallWatch()
        self._calls: list[Future[object]] = []
        self._command: Future[object] | None = None  # the last that changes the recorder's state
        self._ending: Future[object] | None = None  # the last of those that is no start
        self._held: list[str] = []  # actions that wait for the episode to be saved
        self._notice = "", -math.inf

    def follow(self, status: Status) -> None:
        """Update the console from a status of the recorder, noting an episode's start or end.

        A start resets the alarm. New alarms of the recorder, and an interrupted episode, raise it.
        """
        before, self._status, record = self._status, status, status.episode
        self.vitals.problems = status.problems
        if status.state == "idle":
            self._close(record, status.bag)
        elif record and record.episode_id != self._open_id:
            self._open_id, self._started_s = record.episode_id, self._moment(record.start_ns)
            if self._notice[0].startswith(NOT_STARTED):
                self._tell("")
            self._alarm.begin(self.vitals.faults(self._clock()))
        if status.alarms and status.alarms != before.alarms:
            self._alarm.add("recording", "; ".join(status.alarms))

    def take(self, given: Input) -> None:
        """Act on a key of the operator's, or on a pick of task, operator or scene.

        Picks are refused while an episode is open. A refusal or an error is not raised, but becomes
        the view's notice.
        """
        try:
            if given.key:
                self._press(given.key.lower(), given.released, given.time_s or self._clock())
            elif self._status.state == "idle":
                changes = self._choices.changes(given)
                self._calls.append(self._lane.submit(partial(self._recorder.set_shift, **changes)))
            else:
                self._tell("Picks hold for the whole episode. End it first.")
        except (RigsyncError, OSError) as error:
            self._tell(str(error))

    def tick(self) -> None:
        """Advance the console: collect finished commands, watch for faults, and count episodes.

        It also carries out a key that was pressed during saving, and stops an episode as a failure
        at its task's time limit. Call it several times a second.
        """
        for call in [call for call in self._calls if call.done()]:
            self._calls.remove(call)
            if error := call.exception():
                self._tell(str(error))
        self._count()
        self._release_held()
        self._stalls.tick(now_s := self._clock())
        if self._status.state == "recording":
            if not self._stalls.is_catching_up:
                self._alarm.watch(self.vitals.faults(now_s))
            limit_s = self._choices.time_limit_s(self._status.shift) or math.inf
            if self._clock() - self._started_s >= limit_s and self._phase() == "recording":
                self._send(self._recorder.stop, outcome="failure", reason=Reason.TIME_LIMIT.value)

    def view(self) -> ConsoleView:
        """Return all that the console is to show now."""
        now_s, shift, phase = self._clock(), self._status.shift, self._phase()
        text, tone, hint = self._headline(phase)
        timer_s, limit_s = None, None
        if phase == "recording":
            timer_s, limit_s = int(now_s - self._started_s), self._choices.time_limit_s(shift)
        elif phase in ("checking", "reset") and self._reset_left_s() > 0:
            timer_s, limit_s = math.ceil(self._reset_left_s()), self._settings.reset_s
        task, block, offered = self._choices.task(shift), self._block.of(shift), self._offered()
        subtasks, begun = self._subtasks()
        has_subtask = phase == "recording" and begun <= len(subtasks)
        return ConsoleView(
            rig_id=self._rig.rig.id,
            page=self.page,
            phase=phase,
            headline=Light(text=text, tone=tone),
            hint=hint,
            timer_s=timer_s,
            timer_limit_s=math.ceil(limit_s) if limit_s else None,
            instruction="" if shift.instruction == UNKNOWN else shift.instruction,
            success_rule=task.success if task else "",
            subtask=f"{begun} of {len(subtasks)}: {subtasks[begun - 1]}" if has_subtask else "",
            block=block.number,
            block_episodes=self._settings.block_episodes,
            outcomes=tuple(block.outcomes.values()),
            last=self._last_view(),
            alarms=tuple(fault.text for fault in self._alarm.faults.values()),
            sounding=self._alarm.is_sounding,
            notice=self._notice[0] if now_s < self._notice[1] else "",
            warnings=(
                *(w for w in self._status.warnings if w not in self._status.alarms),
                *(reason for reason in self.vitals.unfit if reason not in hint),
                *self.vitals.timing_warnings(),
            ),
            streams=tuple(self.vitals.streams(now_s)),
            lights=tuple(self.vitals.lights(now_s)),
            pickers=self._choices.pickers(shift),
            can_pick=self._status.state == "idle",
            controls={
                action: ActionKeys(label=_label(action), keys=keys, enabled=action in offered)
                for action, keys in self._keys.items()
                if action not in self._absent
            },
            cameras=tuple(name for name, stream in self._rig.streams.items() if stream.is_image),
            preview_hz=self._settings.preview_hz,
        )

    def _last_view(self) -> LastView | None:
        """Describe the episode that ended last, if there is one."""
        if not self._ended:
            return None
        last = self._ended[-1]
        return last.view(self._awaits_verdict(), self._choices.bars_of(last.record))

    def _close(self, record: EpisodeRecord | None, bag: Path | None) -> None:
        """Note that the recorder is idle, given its last episode's record and bag, if any.

        A new episode is followed for its verdict, and counted in the block. If the one that was
        open was interrupted or has vanished, sound the alarm.
        """
        open_id, self._open_id = self._open_id, ""
        self._alarm.watch({})
        closed = record if record and record.episode_id == open_id else None
        was_interrupted = open_id and (closed is None or closed.outcome is Outcome.INTERRUPTED)
        if was_interrupted and not self._status.alarms:  # which would say why
            self._alarm.add("ended", "The episode was interrupted")
        if record and bag and all(e.record.episode_id != record.episode_id for e in self._ended):
            self._ended.append(Ended(bag, record))
            self._ended_s = self._clock() if closed else self._moment(record.stop_ns)
            self._count()

    def _phase(self) -> Phase:
        """Return where the operator is in the cycle of recording, checking and resetting."""
        if self._status.state != "idle" and self._has_recorder():
            is_ending = self._status.state == "stopping" or self._ending in self._calls
            return "saving" if is_ending else "recording"
        if self._has_recorder() and self._awaits_verdict():
            return "checking"
        if len(self._block.of(self._status.shift).outcomes) >= self._settings.block_episodes:
            return "block_done"
        if self._obstacle():
            return "blocked"
        return "reset" if self._reset_left_s() > 0 else "ready"

    def _headline(self, phase: Phase) -> tuple[str, Tone, str]:
        """Return the console's headline, colour and hint, which name any obstacle to recording.

        Green promises that a good demonstration will be usable.
        """
        text, tone, hint = _HEADLINES[phase]
        reasons = self.vitals.unfit[:SHOWN_REASONS]
        if phase == "blocked" and (self._status.problems or not (reasons and self._has_recorder())):
            return text, tone, self._obstacle()
        if phase in ("blocked", "ready", "reset") and reasons:
            return "Not fit", "bad", " ".join([*reasons, self._obstacle()]).strip()
        if phase == "ready" and (exclusions := self._choices.exclusions(self._status.shift)):
            return text, "warn", f"No release will take these episodes: {exclusions[0].message}."
        if phase == "ready" and not self.vitals.is_proven:
            return text, "accent", "The rig's fitness is still being checked."
        return text, tone, hint

    def _obstacle(self) -> str:
        """Return why no episode can start now, or an empty text."""
        if not self._has_recorder():
            return "The recorder does not answer."
        if self._status.problems:
            return "; ".join(self._status.problems)
        return self._choices.obstacle(self._status.shift)

    def _offered(self) -> set[str]:
        """Return the actions that the operator may take now, such as "start" or "mute"."""
        offered = {"mute"} if self._alarm.faults else set()
        offered |= {"disarm", "hand_over", "take_over"}
        if not self.vitals.is_armed():
            offered.add("arm")
        offered, phase = offered - self._absent, self._phase()
        subtasks, begun = self._subtasks()
        offered |= {"subtask"} if phase == "recording" and begun < len(subtasks) else set()
        if phase in ("recording", "saving"):
            return offered | {*OUTCOMES, *self._settings.reasons, "redo"}
        if self._command in self._calls or not self._has_recorder():
            return offered
        onwards = {"ready": {"start"}, "reset": {"start"}, "block_done": {"next_block"}}
        return offered | self._corrections() | onwards.get(phase, set())

    def _subtasks(self) -> tuple[tuple[str, ...], int]:
        """Return the task's subtasks, and how many have begun.

        The first begins with the episode.
        """
        task, record = self._choices.task(self._status.shift), self._status.episode
        return task.subtasks if task else (), max(len(record.subtasks) if record else 0, 1)

    def _corrections(self) -> set[str]:
        """Return the actions that can change the last episode: undo, redo, outcomes and reasons.

        That is the only episode that the recorder knows. There are none once its block is closed.
        """
        if not (self._ended and self._status.episode):
            return set()
        last = self._ended[-1]
        if self._block.has_closed(last.record.episode_id):
            return set()
        actions, outcome = {"undo"} if last.can_undo else set(), last.record.outcome
        if not last.record.discarded:
            actions.add("redo")
            if outcome is not Outcome.INTERRUPTED:
                actions |= set(OUTCOMES) - {outcome}
            if outcome in (Outcome.FAILURE, Outcome.PARTIAL):
                actions |= set(self._settings.reasons)
        return actions

    def _press(self, key: str, released: bool, time_s: float) -> None:
        """Carry out a key's first action that is on offer. `key` may also be an action's name.

        Releases, bounces and repeats are ignored, except that disarm and take over act on every
        press. While an episode is being saved, most actions are kept for afterwards. A refused
        start or redo shows a notice.
        """
        actions = [action for action, keys in self._keys.items() if key in (action, *keys)]
        if not actions:
            return
        is_press = self._debouncer.counts(key, released, time_s)
        if not (is_press or (actions in (["disarm"], ["take_over"]) and not released)):
            return
        phase, offered = self._phase(), self._offered()
        if phase != "recording" and len(actions) > 1:
            offered -= set(OUTCOMES)  # A pedal that also starts must not relabel the last episode.
        action = next((action for action in actions if action in offered), None)
        if action and phase == "saving" and action not in _AT_ONCE:
            self._held.append(action)
        elif action:
            self._tell("")
            self._act(action)
        elif "start" in actions and self._status.state == "idle":
            if self._command not in self._calls or self._command is self._ending:  # Else it starts.
                self._tell(f"{NOT_STARTED} {self._obstacle() or self.view().hint}")
        elif actions == ["redo"] and self._ended and not self._ended[-1].record.discarded:
            self._tell("Nothing was discarded. That block is closed.")

    def _release_held(self) -> None:
        """Carry out the next action that was pressed while an episode was being saved.

        Do nothing until the saving is over. The action is dropped if it is no longer on offer, and
        all are if the stop failed.
        """
        if self._held and self._phase() != "saving" and self._command not in self._calls:
            action = self._held.pop(0)
            if self._status.state != "idle":  # The stop failed, and the notice says so.
                self._held.clear()
            elif action in self._offered():
                try:
                    self._act(action)
                except OSError as error:
                    self._tell(str(error))

    def _act(self, action: str) -> None:
        """Carry out one of the operator's actions, such as start, success or disarm.

        Commands to the recorder and the arms run in the background. An outcome, or a reason for
        failure, ends the open episode, or else corrects the last one. "redo" discards an episode,
        and starts none. Starting or ending an episode mutes the alarm.
        """
        is_open = self._status.state != "idle"
        if action == "mute":
            self._alarm.mute()
            if not is_open:
                self._alarm.clear()
        elif action == "disarm":
            self._arm_asked_s = -math.inf
            self._calls.append(self._arm_lane.submit(self._arms.disarm))
        elif action == "arm":
            self._arm()
        elif action in ("hand_over", "take_over"):
            self._calls.append(self._arm_lane.submit(getattr(self._arms, action)))
        elif action == "subtask":
            self._calls.append(self._lane.submit(self._recorder.subtask))
        elif action == "next_block":
            last_id = self._ended[-1].record.episode_id if self._ended else ""
            self._keep(self._block.of(self._status.shift).following(last_id))
        elif action in ("start", "redo"):
            self._alarm.mute()
            self._send(self._recorder.start if action == "start" else self._recorder.discard)
        elif is_open:
            self._alarm.mute()
            if action in OUTCOMES:
                self._send(self._recorder.stop, outcome=action)
            else:
                self._send(self._recorder.stop, outcome="failure", reason=action)
        else:
            self._correct(self._ended[-1], action)

    def _correct(self, last: Ended, action: str) -> None:
        """Apply `action` to the last episode: "undo", a new outcome, or else a new reason.

        A new outcome resets the reason. The change is written to the episode's sidecar.
        """
        if action == "undo":
            last.undo()
        elif action in OUTCOMES:
            reason = Reason.NONE if action == Outcome.SUCCESS else Reason.UNKNOWN
            last.correct(outcome=action, reason=reason.value)
            self._tell(f"Take {last.record.take} is now marked {action}. Undo takes that back.")
        else:
            last.correct(reason=action)

    def _arm(self) -> None:
        """Warn on a first press, and arm the followers on a second within `CONFIRM_S`.

        A stray key therefore cannot move a robot.
        """
        if self._clock() - self._arm_asked_s > CONFIRM_S:
            self._arm_asked_s = self._clock()
            self._tell("The follower will move. Stand clear, and press Arm again.", CONFIRM_S)
        else:
            self._arm_asked_s = -math.inf
            self._calls.append(self._arm_lane.submit(self._arms.arm))

    def _send(self, command: Callable[..., object], **arguments: str) -> None:
        """Send a command to the recorder in the background, and remember it as the one under way.

        If an episode is open, the command is taken to end it, and the console shows it as saving.
        """
        self._command = self._lane.submit(command, **arguments)
        self._calls.append(self._command)
        if self._status.state != "idle":
            self._ending = self._command

    def _count(self) -> None:
        """Reread the recent episodes' verdicts, and update and save the block's count."""
        block = self._block
        for ended in self._ended:
            ended.refresh()
            if ended is self._ended[-1] or not ended.counts:
                block = block.with_episode(ended)
        self._keep(block)

    def _keep(self, block: Block) -> None:
        """Make this the current block, and save it in the background if it has changed."""
        if block != self._block:
            self._block = block
            # Behind the commands, because an fsync may take longer than an alarm can wait.
            self._calls.append(self._lane.submit(block.save, self._data))

    def _awaits_verdict(self) -> bool:
        """Tell whether the last episode lacks a verdict, is not discarded, and ended recently.

        Recently means within the console's `verdict_wait_s`.
        """
        if not self._ended or self._clock() - self._ended_s >= self._settings.verdict_wait_s:
            return False
        return self._ended[-1].verdict is None and not self._ended[-1].record.discarded

    def _has_recorder(self) -> bool:
        return self.vitals.has_recorder(self._clock())

    def _reset_left_s(self) -> float:
        """Return the seconds that remain to reset the scene. It is negative afterwards."""
        return self._ended_s + self._settings.reset_s - self._clock()

    def _moment(self, time_ns: int | None) -> float:
        """Convert a past time of the rig clock to the console's clock, which never steps."""
        return self._clock() - max(0, time.time_ns() - (time_ns or 0)) / 1e9

    def _tell(self, text: str, for_s: float = NOTICE_S) -> None:
        """Show the operator a notice for some seconds."""
        self._notice = text, self._clock() + for_s


def _label(action: str) -> str:
    """Spell an action for a button."""
    return action.replace("_", " ").capitalize()
