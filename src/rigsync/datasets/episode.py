"""An aligned episode, as every format's writer takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from rigsync.bags.pictures import Picture
from rigsync.spec.vocabulary import Kind

# The streams of one feature join in the order of the rig file.
FEATURES = {
    "observation.state": (Kind.JOINTS, Kind.GRIPPER, Kind.POSE),
    "observation.wrench": (Kind.WRENCH,),
    "action": (Kind.COMMAND,),
}


@dataclass(frozen=True)
class Vector:
    """One row a step and one column a name: float32, or int64 and bool in `sync.` columns."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    values: NDArray[Any]


@dataclass(frozen=True)
class Camera:
    """`pictures()` reads one picture a step from the bag. Any thread may call it."""

    height: int
    width: int
    is_depth: bool
    pictures: Callable[[], Iterator[Picture]]


@dataclass(frozen=True)
class Episode:
    """`vectors` are keyed by LeRobot feature and `cameras` by stream. `provenance` is JSON.

    `action` is JSON too: what the action means (space, frame, rotation convention, whether it is
    derived). All episodes of a dataset must agree on it.
    """

    id: str
    task: str
    outcome: str
    robot: str
    fps: int
    steps: int
    vectors: dict[str, Vector]
    cameras: dict[str, Camera]
    provenance: dict[str, Any]
    action: dict[str, Any] = field(default_factory=dict)
