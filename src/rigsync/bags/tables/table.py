"""A dataset's episodes as tables, in terms that every input format can fill."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.containers.container import MAX_RECORD_BYTES
from rigsync.spec.errors import DataError
from rigsync.spec.vocabulary import UNKNOWN

if TYPE_CHECKING:
    from rigsync.bags.images.image import Image
    from rigsync.bags.images.video import VideoIndex
    from rigsync.spec.stream import Stream

# What is to be done at each row, where that is less than the whole task.
SUBTASK_COLUMN = "language_subtask"
TASK_COLUMN = "task_index"

MAX_ROWS = 1_000_000
MAX_RATIO = 50


class Camera(ABC):
    """One camera's frames in one episode, one for each row."""

    is_depth = False
    mm_per_unit: float | None = None

    def require_frames(self) -> tuple[str, ...]:
        """Raise a `RejectedError` unless every row has its frame, and return any notes on that.

        By default there is one image a row, so nothing is checked and there are no notes.
        """
        return ()

    @property
    def assumption(self) -> str | None:
        """Say what its images are taken to be where the dataset does not, or else return None."""
        return None

    @property
    def video(self) -> VideoIndex | None:
        """Return its keyframes by row, or None if the frames are separate images."""
        return None

    @abstractmethod
    def signature(self) -> str:
        """Return a cheap digest of its frames, without decoding them. It may miss a change."""

    @abstractmethod
    def reader(self, stream: Stream, halvings: int, defer: bool) -> Callable[[int], Image]:
        """Return a function, for one thread, from a row to its frame.

        A JPEG's size is halved `halvings` times. With `defer`, decoding may wait until the pixels
        are asked for.
        """


@dataclass(frozen=True)
class Table:
    """One episode. Each of `columns` is rows x width, with text as Python objects.

    `times_s` count from the first row, and are None where the dataset holds no usable times.
    `task_columns` are those that index the dataset's task table, with each row's text.
    `details` are the other facts that the dataset lists for the episode, as JSON.
    """

    rows: int
    times_s: NDArray[np.float64] | None
    columns: dict[str, NDArray[Any]]
    cameras: dict[str, Camera]
    files: list[Path]
    task: str
    task_columns: dict[str, list[str]] = field(default_factory=dict)
    listed_tasks: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # These two are there where rigsync wrote the episode.
    episode_id: str | None = None
    outcome: str | None = None


@dataclass(frozen=True)
class Description:
    """What a dataset says of all its episodes.

    `features` are declared as in LeRobot's `info.json`, and `info` is the rest of that file that
    is not LeRobot's own. `extra_files` are for the copy, by their path in it.
    """

    fps: float | None
    robot: str = UNKNOWN
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    tasks: list[str] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)
    extra_files: dict[str, Path] = field(default_factory=dict)


class InputDataset(ABC):
    """A dataset that is read. Each episode goes by a path, which need not exist as a file."""

    path: Path
    format: str
    usual_fps: float  # for a dataset that gives neither a rate nor times

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @property
    @abstractmethod
    def episodes(self) -> list[Path]:
        """Return the episodes whose rows are here, in order."""

    @abstractmethod
    def read(self, episode: Path) -> Table:
        """Read an episode's rows. Its frames stay on disk."""

    def possible_twins(self, episode: Path) -> list[Path]:
        """List, in order and with this one, the episodes that may have the very same rows.

        By default that is all of them. The list is empty for an episode that it does not have.
        """
        return self.episodes if episode in self.episodes else []

    @property
    def is_whole(self) -> bool:
        """Tell whether it lists its episodes and has them all, so that any other was removed.

        A format that has no list of episodes gives False.
        """
        return False

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """Return what is absent or had to be assumed, for the dataset as a whole."""


def elapsed_s(times: NDArray[Any], rate_hz: float) -> NDArray[np.float64] | None:
    """Convert a time column in s, ms, µs or ns to seconds from its first row.

    The unit is guessed: it is the one in which the rows come at the rate nearest to `rate_hz`.
    Return None for fewer than two rows, or a column that does not rise from each row to the next.
    """
    times = times.reshape(len(times), -1)[:, 0]
    elapsed: NDArray[np.float64] = (times - times[:1]).astype(np.float64)
    if len(times) < 2 or not (np.diff(elapsed) > 0).all():
        return None
    period = float(np.median(np.diff(elapsed)))
    units_per_s = min((1e9, 1e6, 1e3, 1.0), key=lambda units: abs(np.log(period / units * rate_hz)))
    return elapsed / units_per_s


def check_claim(path: Path, size_bytes: int, rows: int = 0) -> None:
    """Raise a `DataError` if a file states more data than is safe to read.

    That is over a million `rows`, or a `size_bytes` over both 512 MiB and 50 times the file's size.
    Call it before reading, since a small file can claim any amount.
    """
    if rows > MAX_ROWS:
        cause = f"{path} claims {rows:,} rows, and an episode may have {MAX_ROWS:,}"
    elif size_bytes > max(MAX_RECORD_BYTES, MAX_RATIO * path.stat().st_size):
        cause = f"{path} claims {size_bytes >> 20:,} MiB, over {MAX_RATIO} times its own size"
    else:
        return
    raise DataError(cause, "If it is not damaged, split it into smaller files.")


def is_lfs_pointer(path: Path) -> bool:
    """Tell whether a file is the short text that Git LFS leaves in place of the real one."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(23) == b"version https://git-lfs"
    return False


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn an I/O or parsing error in the block into a `DataError` that says what ails `path`.

    `kind` is what the file should be, such as "Parquet file".
    """
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise unreadable(path, kind, error) from error


def unreadable(path: Path, kind: str, error: Exception | None = None) -> DataError:
    """Return, without raising it, the error that says why a file cannot be read.

    It is absent, a Git LFS pointer, forbidden by `error`, or else damaged or no `kind` of file.
    """
    if not path.exists():
        return DataError(f"{path} is absent", "Copy or download it.")
    if is_lfs_pointer(path):
        return DataError(f"{path} is a Git LFS pointer", "Run `git lfs pull` to get the file.")
    if isinstance(error, PermissionError):
        return DataError(f"{path} may not be read", "Check its permissions.")
    return DataError(f"{path} is cut short, damaged or no {kind}", "Copy or download it again.")


def number_ranges(numbers: list[int], most: int = 6) -> str:
    """Write rising numbers briefly, as in "3, 6-20, 24".

    With more than `most` + 1 ranges, the first `most` are written and then "...".
    """
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(parts if len(parts) <= most + 1 else [*parts[:most], "..."])
