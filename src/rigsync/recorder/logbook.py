"""What a data folder remembers between episodes and restarts: the shift and the take numbers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from rigsync.bags.writer import write_durably
from rigsync.recorder.control import checked
from rigsync.spec.errors import UsageError
from rigsync.spec.model import Model
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.vocabulary import UNKNOWN

BAGS_FOLDER = "bags"
LOGBOOK_NAME = "shift.json"


class Logbook(Model):
    version: Literal[1] = 1
    shift: Shift = Shift()
    last_takes: dict[str, int] = {}  # by recording session
    last_episode: EpisodeRecord | None = None

    @classmethod
    def load(cls, data: Path) -> Logbook:
        """Read the labels, take numbers and last episode that a data folder remembers.

        Return an empty logbook if there is no file. Raise a `UsageError` if it is not valid.
        """
        path = data / LOGBOOK_NAME
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as errors:
            cause = f"{path} cannot be read ({errors.errors()[0]['msg']})"
            remedy = "If a newer rigsync wrote it, upgrade; otherwise move it away."
            raise UsageError(cause, remedy) from None

    def save(self, data: Path) -> None:
        """Write the logbook into a data folder, so that it survives a crash."""
        write_durably(data / LOGBOOK_NAME, self.model_dump_json(indent=2) + "\n")

    def next_take(self, data: Path, session_id: str) -> int:
        """Return the number of a session's next episode, above any on disk or in the logbook.

        Numbers start at 1. This call does not reserve it.
        """
        folders = (data / BAGS_FOLDER).glob(f"*/*/{session_id}/*/take_*")
        numbers = (folder.name.removeprefix("take_") for folder in folders)
        on_disk = max((int(number) for number in numbers if number.isdecimal()), default=0)
        return max(on_disk, self.last_takes.get(session_id, 0)) + 1


def changed_shift(shift: Shift, changes: Mapping[str, str]) -> Shift:
    """Return a copy of the episode labels in `shift` with these changes, stripped of outer spaces.

    A task's id and instruction belong together: replacing only one makes the other unknown. Raise a
    `UsageError` for an unknown key or an invalid value.
    """
    old = shift.model_dump()
    new = old | {key: value.strip() for key, value in changes.items()}
    new["instruction"] = new["instruction"] or UNKNOWN
    for changed_key, paired_key in ("task_id", "instruction"), ("instruction", "task_id"):
        if (
            changed_key in changes
            and paired_key not in changes
            and old[changed_key] not in (UNKNOWN, new[changed_key])
        ):
            new[paired_key] = UNKNOWN
    return checked(Shift, new)
