"""One episode of a dataset, in terms that every format can fill."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

# What is to be done at each row, where that is less than the whole task.
SUBTASK_COLUMN = "language_subtask"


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
