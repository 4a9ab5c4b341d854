"""An aligned episode, as every format's writer takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from pydantic import BaseModel

from rigsync.bags.images.image import Image
from rigsync.spec.vocabulary import UNKNOWN

Subtasks = tuple[tuple[int, str], ...]


def camera_key(stream: str) -> str:
    """Return the usual LeRobot feature for a camera's stream: `observation.images.STREAM`."""
    return f"observation.images.{stream}"


def instructions(task: str, subtasks: Subtasks, steps: int) -> list[str]:
    """Return one text for each step: `task`, until each subtask takes over at its first step."""
    texts = [task] * steps
    for first, text in subtasks:
        texts[first:] = [text] * (steps - first)
    return texts


def runs_of(texts: list[str]) -> Subtasks:
    """Return (first step, text) for each run of equal texts, starting with step 0."""
    return tuple((n, text) for n, text in enumerate(texts) if not n or text != texts[n - 1])


def subtasks_in(task: str, texts: list[str]) -> Subtasks:
    """Group the steps' texts into subtasks, with the task where a step has no text.

    There are none if no step has a text other than the task.
    """
    subtasks = [text or task for text in texts]
    return runs_of(subtasks) if set(subtasks) - {task} else ()


def subtask_marks(subtasks: Subtasks, fps: int) -> list[dict[str, Any]]:
    """Return subtasks as rows of LeRobot's `language_persistent` column, timed in seconds."""
    return [
        {"role": "assistant", "content": text, "style": "subtask", "timestamp": first / fps}
        for first, text in subtasks
    ]


class DatasetOrigin(BaseModel):
    """What a copy keeps of its source dataset as a whole.

    `features` are as the source declared them, `tasks` are its task table in order, and `info` has
    the keys that it added to `info.json`.
    """

    features: dict[str, dict[str, Any]] = {}
    tasks: list[str] = []
    info: dict[str, Any] = {}


class EpisodeOrigin(BaseModel):
    """What a copy keeps of what its source dataset said of one episode.

    `task_columns` are the columns that index the task table, as runs of their texts.
    """

    tasks: list[str] = []
    task_columns: dict[str, Subtasks] = {}
    splits: list[str] = []
    details: dict[str, Any] = {}


@dataclass(frozen=True)
class Vector:
    """One row a step and one column a name: float32, or the type of the dataset that it is from.

    `streams` names the stream of each column, where its name does not start with `<stream>.`.
    `shape` is that of one row, where it has several dimensions. A label, such as a reward, is
    copied from a dataset whatever it holds.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    values: NDArray[Any]
    streams: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    is_label: bool = False


class Packets(NamedTuple):
    """The codec of a camera's own video, and the most frames that one of its keyframes serves."""

    codec: str
    longest_group: int


@dataclass(frozen=True)
class CameraTrack:
    """`pictures()` reads one image a step from the bag. Any thread may call it.

    `pictures(n)` starts at step n. With `packets`, most come with video that can be copied.
    A camera from a dataset keeps its `key`, and stays images and no video if it `is_stills`.
    """

    height: int
    width: int
    is_depth: bool
    pictures: Callable[..., Iterator[Image]]
    packets: Packets | None = None
    far_m: float = 10.0  # Depths up to this are meant, and must be kept.
    crop: tuple[int, ...] | None = None
    key: str = ""
    is_stills: bool = False


@dataclass(frozen=True)
class Episode:
    """`vectors` are keyed by LeRobot feature and `cameras` by stream. `provenance` is JSON.

    `action` is JSON too: for each of the action's streams, a dict of what it means (space, delta,
    frame, rotation, derived). All episodes of a dataset must agree on it. `is_cut_short` marks a
    piece that ends before the demonstration did. `subtasks` are first steps with their texts.
    """

    id: str
    task: str
    outcome: str
    robot: str
    fps: int
    steps: int
    vectors: dict[str, Vector]
    cameras: dict[str, CameraTrack]
    provenance: dict[str, Any]
    action: dict[str, Any] = field(default_factory=dict)
    is_cut_short: bool = False
    texts: dict[str, list[str]] = field(default_factory=dict)  # by feature, one a step
    subtasks: Subtasks = ()
    # These four are for an episode that comes from a dataset. The files are by their path in it.
    origin: EpisodeOrigin | None = None
    dataset_origin: DatasetOrigin = field(default_factory=DatasetOrigin)
    extra_files: dict[str, Path] = field(default_factory=dict)
    number_in_source: int = 0  # by which those files know the episode

    @property
    def step_tasks(self) -> list[str]:
        """Return the task at each step. In a dataset it may change within an episode."""
        runs = self.origin.task_columns.get("task_index", ()) if self.origin else ()
        return instructions(self.task, runs, self.steps)

    @property
    def mounts(self) -> dict[str, str]:
        """Return each camera's mount, such as "wrist", or "unknown" if none is recorded."""
        known = self.provenance.get("record", {}).get("camera_layout", {})
        return {name: known.get(name, UNKNOWN) for name in self.cameras}
