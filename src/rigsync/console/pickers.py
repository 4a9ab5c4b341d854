"""What an operator may pick: task, operator and scene."""

from __future__ import annotations

import datetime

from rigsync.console.view import Input, Picker
from rigsync.spec.checks import Task, find_task
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.program import Program
from rigsync.spec.program_rules import Flag, release_exclusions
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import UNKNOWN


class ShiftChoices:
    def __init__(self, rig: Rig, program: Program | None) -> None:
        """Gather the tasks, operators and scenes that the console offers.

        A program's tasks replace the rig's. If it lists operators, only those who have not
        withdrawn are offered.
        """
        self._rig = rig.model_copy(update={"tasks": program.tasks}) if program else rig
        self._program, self._blank = program, EpisodeRecord.of_rig(rig, episode_id="next")
        operators = list(rig.console.operators)
        if program and program.operators:
            active = [
                name for name, operator in program.operators.items() if not operator.withdrawn
            ]
            operators = [name for name in operators if name in active] or active
        self._options = {
            "task": {name: task.instruction for name, task in self._rig.tasks.items()},
            "operator": {name: name for name in operators},
            "scene": {name: name for name in rig.console.scenes},
        }

    def task(self, shift: Shift) -> Task | None:
        """Return the rig's or the program's definition of the shift's task, if it has one."""
        return self._rig.tasks.get(self._task_id(shift))

    def time_limit_s(self, shift: Shift) -> float | None:
        """Return the seconds that an episode of this task may last, or None for no limit."""
        return self._rig.thresholds(shift.task_id, shift.instruction).time_limit_s

    def pickers(self, shift: Shift) -> dict[str, Picker]:
        """Return the menus for task, operator and scene, each set to the shift's value."""
        values = self._task_id(shift) or shift.instruction, shift.operator_id, shift.scene_id
        pickers = {}
        for (name, options), value in zip(self._options.items(), values, strict=True):
            if options and value not in (*options, UNKNOWN):
                options = options | {value: f"{value} (not on offer)"}
            value = "" if value == UNKNOWN else value
            pickers[name] = Picker(value=value, options=tuple(options.items()))
        return pickers

    def obstacle(self, shift: Shift) -> str:
        """Return a sentence on the task or operator that must be picked before recording, or ''.

        An operator who has no consent in force, or has withdrawn, must be replaced.
        """
        if shift.instruction == UNKNOWN:
            return "Pick a task."
        if shift.operator_id == UNKNOWN and (self._program or self._options["operator"]):
            return "Pick an operator."
        personal = [
            flag for flag in self.exclusions(shift) if flag.code in ("withdrawn", "consent")
        ]
        return f"Pick another operator: {personal[0].message}." if personal else ""

    def exclusions(self, shift: Shift) -> list[Flag]:
        """Return the program's reasons to keep an episode with these labels out of every release.

        It is judged as if recorded today. The list is empty if there is no program.
        """
        today = datetime.datetime.now(datetime.timezone.utc).date()
        known = {"episode_id": "next", "recorded_on": today, **shift.model_dump()}
        return self.bars_of(self._blank.model_copy(update=known))

    def bars_of(self, record: EpisodeRecord) -> list[Flag]:
        """Return the program's reasons to keep an episode out of releases, if there are any."""
        return release_exclusions(self._program, record) if self._program else []

    def changes(self, picked: Input) -> dict[str, str]:
        """Return the episode labels that an operator's picks set, as keywords for `set_shift`.

        A task sets both `task_id` and `instruction`. Where no choices are listed any text is taken,
        and a task then has an unknown id. An empty value becomes unknown.

        Raise a `UsageError` for a value that is not among the offered choices.
        """
        changes = {}
        for name, options in self._options.items():
            if (value := getattr(picked, name)) is None:
                continue
            if options and value not in options:
                raise UsageError(f"No {name} '{value}'", suggest(value, list(options)))
            if name == "task":
                changes["instruction"] = options.get(value, value)
            changes[f"{name}_id"] = value.strip() if options or name != "task" else ""
        return {key: value or UNKNOWN for key, value in changes.items()}

    def _task_id(self, shift: Shift) -> str:
        """Return the id of the shift's task, or an empty text if it is not a listed one."""
        return find_task(self._rig.tasks, shift.task_id, shift.instruction) or ""
