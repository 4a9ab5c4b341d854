"""The errors that users see. Each names a cause and a remedy."""

from __future__ import annotations

from typing import Any


class RigsyncError(Exception):
    """Base class. `exit_code` is what the command line returns."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str) -> None:
        # Both go to the base class so that the error survives pickling between processes.
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


class DataError(RigsyncError):
    """The recorded or live data has a problem."""


class RejectedError(DataError):
    """A bag can be read, but its episode is unfit for a dataset."""


class StoreError(RigsyncError):
    """The store does not answer, or refuses. It says nothing about any episode."""


class UsageError(RigsyncError):
    """The call or the rig file is wrong."""

    exit_code = 2


class UnknownEpisodeError(UsageError):
    """A folder or a store has no episode of that id."""

    def __init__(self, cause: str, remedy: str = "Pick one from the list.") -> None:
        super().__init__(cause, remedy)


def error_of(reply: dict[str, Any]) -> RigsyncError:
    """Make the error that a recorder's reply describes by `error`, `remedy` and `exit_code`.

    It is a `UsageError` for that class's exit code, and else a `DataError`.
    """
    kind = UsageError if reply["exit_code"] == UsageError.exit_code else DataError
    return kind(reply["error"], reply["remedy"])
