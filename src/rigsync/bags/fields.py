"""Take a stream's stamp and numbers from a message: one from rclpy, or a batch from `wire`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.errors import UsageError
from rigsync.spec.rig import POSE_FIELDS, TWIST_FIELDS, WRENCH_FIELDS, Stream
from rigsync.spec.vocabulary import Space


def _axes(**parts: str) -> list[tuple[str, str]]:
    return [(part, axis) for part, axes in parts.items() for axis in axes]


# For each geometry message: the field that wraps it in its stamped form, and where its numbers are.
GEOMETRY: dict[tuple[str, ...], tuple[str, list[tuple[str, str]]]] = {
    POSE_FIELDS: ("pose", _axes(position="xyz", orientation="xyzw")),
    WRENCH_FIELDS: ("wrench", _axes(force="xyz", torque="xyz")),
    TWIST_FIELDS: ("twist", _axes(linear="xyz", angular="xyz")),
}
_JOINT_FIELD = {Space.JOINT_VELOCITY: "velocity", Space.JOINT_EFFORT: "effort"}


def header_stamp_ns(message: Any) -> Any:
    """The header stamp; 0 if there is none."""
    header = getattr(message, "header", None)
    if not hasattr(header, "stamp"):
        return 0
    return np.asarray(message.header.stamp.sec, np.int64) * 10**9 + message.header.stamp.nanosec


def joint_field(stream: Stream) -> str:
    """The array of a JointState that holds this stream's numbers."""
    return _JOINT_FIELD.get(stream.space or Space.JOINT_POSITION, "position")


def joint_names(message: Any) -> list[str] | None:
    """The joints that a message names, if it is of a type that names them."""
    names = getattr(message, "name", None)
    return names if isinstance(names, list) else None


def read_values(stream: Stream, message: Any) -> tuple[list[int], NDArray[np.float64]]:
    """Which of the stream's fields the message holds, and their values along the last axis."""
    try:
        return _read_values(stream, message)
    except (AttributeError, TypeError, ValueError):
        cause = f"The messages on {stream.topic} hold no {stream.space or stream.kind} values"
        raise UsageError(cause, "Correct the stream's 'topic' or 'kind'.") from None


def _read_values(stream: Stream, message: Any) -> tuple[list[int], NDArray[np.float64]]:
    every = list(range(len(stream.fields)))
    if stream.fields in GEOMETRY:
        wrapper, axes = GEOMETRY[stream.fields]
        while hasattr(message, wrapper):
            message = getattr(message, wrapper)
        numbers = [getattr(getattr(message, part), axis) for part, axis in axes]
        return every, np.stack(numbers, axis=-1).astype(np.float64)
    names = joint_names(message)
    if names is None:
        raise TypeError
    values = np.asarray(getattr(message, joint_field(stream)), np.float64)
    if not stream.joints and len(names) != 1:
        raise UsageError(f"{stream.topic} holds {', '.join(names)}", "Pick one with 'joints'.")
    wanted = stream.joints or names
    columns = [column for column in every if wanted[column] in names]
    if columns and values.shape[-1] != len(names):
        # A message may leave a field empty. It then says nothing about these joints.
        return columns, np.full((*values.shape[:-1], len(columns)), np.nan)
    return columns, values[..., [names.index(wanted[column]) for column in columns]]
