"""The form of a dataset that `--like` names, which every episode of the output is given."""

from __future__ import annotations

from typing import Any

from rigsync.spec.model import Model


class Dimension(Model):
    """One column of a state or an action. `size` is about its largest value, without its sign."""

    name: str
    unit: str
    size: float


class TemplateVector(Model):
    dtype: str
    dimensions: tuple[Dimension, ...]


class TemplateCamera(Model):
    key: str
    width: int
    height: int
    is_depth: bool
    is_stills: bool


class Template(Model):
    """`vectors` are by feature, and `cameras` by stream. `features` are as LeRobot declares them.

    `tasks` are the dataset's wordings, which replace any that differ only in case or a full stop.
    """

    fps: int
    robot: str
    codec: str
    vectors: dict[str, TemplateVector]
    cameras: dict[str, TemplateCamera]
    features: dict[str, dict[str, Any]]
    tasks: tuple[str, ...]
