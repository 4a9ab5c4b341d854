"""An aligned episode, as every format's writer takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from rigsync.bags.pictures.picture import Picture
from rigsync.spec.vocabulary import UNKNOWN

Subtasks = tuple[tuple[int, str], ...]


def instructions(task: str, subtasks: Subtasks, steps: int) -> list[str]:
    """What is to be done at each step."""
    texts = [task] * steps
    for first, text in subtasks:
        texts[first:] = [text] * (steps - first)
    return texts


def subtasks_in(task: str, texts: list[str]) -> Subtasks:
    """They cover every step, or none: the task stands where a step has no text."""
    found = [text or task for text in texts]
    changes = tuple((n, text) for n, text in enumerate(found) if not n or text != found[n - 1])
    return changes if set(found) - {task} else ()


@dataclass(frozen=True)
class Vector:
    """One row a step and one column a name: float32, or int64 and bool in `sync.` columns.

    `streams` names the stream of each column, where its name does not start with `<stream>.`.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    values: NDArray[Any]
    streams: tuple[str, ...] = ()


@dataclass(frozen=True)
class CameraTrack:
    """`pictures()` reads one picture a step from the bag. Any thread may call it.

    `pictures(n)` starts at step n. With `has_packets`, most come with H.264 that can be copied.
    """

    height: int
    width: int
    is_depth: bool
    pictures: Callable[..., Iterator[Picture]]
    has_packets: bool = False
    far_m: float = 10.0  # Depths up to this are meant, and must be kept.
    crop: tuple[int, ...] | None = None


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

    @property
    def mounts(self) -> dict[str, str]:
        """Where each camera sat."""
        known = self.provenance.get("record", {}).get("camera_layout", {})
        return {name: known.get(name, UNKNOWN) for name in self.cameras}
