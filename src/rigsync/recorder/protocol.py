"""What a seat knows of its tasks and its program, as it was when the rig started."""

from __future__ import annotations

import datetime
import functools

from rigsync.spec.checks import find_task
from rigsync.spec.errors import UsageError
from rigsync.spec.program import load_program
from rigsync.spec.program_rules import Flag, flags, seat_flags, withdrawals
from rigsync.spec.record import EpisodeRecord, ProgramRecord, Shift
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN


class SeatProtocol:
    def __init__(self, rig_file: RigFile) -> None:
        """Load the program file that a rig names, if any, and take its tasks or the rig's."""
        self.program = load_program(rig_file)
        self._rig = rig_file.rig
        self._tasks = (self.program or self._rig).tasks
        # The status asks many times a second.
        self._flags = functools.lru_cache(1)(self._find_flags)

    def completed(self, shift: Shift) -> Shift:
        """Return the labels with a listed task's instruction or id filled in from the other.

        They are returned unchanged if both are given, or the task is not listed.
        """
        task_id = find_task(self._tasks, shift.task_id, shift.instruction)
        if task_id and shift.instruction == UNKNOWN:
            return shift.model_copy(update={"instruction": self._tasks[task_id].instruction})
        if task_id and shift.task_id == UNKNOWN:
            return shift.model_copy(update={"task_id": task_id})
        return shift

    def subtasks(self, shift: Shift) -> tuple[str, ...]:
        """Return the subtasks of the shift's task, or none if the task is unknown."""
        task_id = find_task(self._tasks, shift.task_id, shift.instruction)
        return self._tasks[task_id].subtasks if task_id else ()

    def refuse_withdrawn(self, shift: Shift) -> None:
        """Raise a `UsageError` if this operator or the rig's site has withdrawn consent.

        Do nothing if the rig has no program file.
        """
        site_id = self._rig.rig.site
        withdrawn = withdrawals(self.program, site_id, shift.operator_id) if self.program else {}
        for flag in withdrawn.values():
            remedy = "Pick another operator, or correct the program file and restart the rig."
            raise UsageError(f"Cannot start: {flag.message}", remedy)

    def for_record(self, shift: Shift) -> ProgramRecord | None:
        """Return the program's id, version and this task for a bag, or None with no program."""
        if self.program is None:
            return None
        task_id = find_task(self._tasks, shift.task_id, shift.instruction)
        tasks = {task_id: self._tasks[task_id]} if task_id else {}
        return ProgramRecord(id=self.program.id, version=self.program.version, tasks=tasks)

    def warnings(self, shift: Shift | None = None) -> list[str]:
        """Return a message for each rule of the program that an episode started now would break.

        Without a `shift`, which names the operator and the task, only the rig and its site are
        judged. The list is empty if the rig has no program file.
        """
        today = datetime.datetime.now(datetime.timezone.utc).date()
        return [flag.message for flag in self._flags(shift, today)]

    def _find_flags(self, shift: Shift | None, day: datetime.date) -> list[Flag]:
        """Return the program's objections to an episode on `day` with the labels in `shift`.

        With None for `shift`, only the rig and its site are judged. A task that is not yet picked
        is no objection, and without a program there are none.
        """
        if self.program is None:
            return []
        known = shift.model_dump() if shift else {}
        record = EpisodeRecord.of_rig(self._rig, episode_id="next", recorded_on=day, **known)
        if shift is None:
            return seat_flags(self.program, record)
        has_task = shift.instruction != UNKNOWN or shift.task_id != UNKNOWN
        return [flag for flag in flags(self.program, record) if has_task or flag.code != "task"]
