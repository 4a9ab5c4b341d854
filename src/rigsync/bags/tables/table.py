"""One episode of a dataset, in terms that every format can fill."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rigsync.bags.containers.container import MAX_RECORD_BYTES
from rigsync.spec.errors import DataError

# What is to be done at each row, where that is less than the whole task.
SUBTASK_COLUMN = "language_subtask"


MAX_ROWS = 1_000_000
MAX_RATIO = 50


def check_claim(path: Path, size_bytes: int, rows: int = 0) -> None:
    """Before reading: a small file can claim any amount."""
    if rows > MAX_ROWS:
        cause = f"{path} claims {rows:,} rows, and an episode may have {MAX_ROWS:,}"
    elif size_bytes > max(MAX_RECORD_BYTES, MAX_RATIO * path.stat().st_size):
        cause = f"{path} claims {size_bytes >> 20:,} MiB, over {MAX_RATIO} times its own size"
    else:
        return
    raise DataError(cause, "If it is not damaged, split it into smaller files.")


class Frame(NamedTuple):
    """The picture of a row: compressed bytes of that `format`, or else RGB or millimetres."""

    row: int
    format: str
    data: bytes | NDArray[Any]


@dataclass(frozen=True)
class Table:
    """`columns` have a row for each of `times_s`. `cameras` give frames in decoding order."""

    robot: str
    fps: float
    task: str
    times_s: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    names: dict[str, list[str]]
    cameras: dict[str, Callable[[], Iterator[Frame]]]
    depths: set[str]
    files: list[Path]
