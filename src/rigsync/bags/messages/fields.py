"""Take a stream's stamp and numbers from a message: one from rclpy, or a batch from a bag."""

from __future__ import annotations

import array
import operator
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.stream import POSE_FIELDS, Stream
from rigsync.spec.vocabulary import Kind, Points, Space

_JOINT_FIELD = {Space.JOINT_VELOCITY: "velocity", Space.JOINT_EFFORT: "effort"}
_POINT_FIELD = {"position": "positions", "velocity": "velocities", "effort": "effort"}


class FieldValues(NamedTuple):
    """Values for some of a stream's fields, along the last axis, `delay_ns` after the stamp."""

    columns: list[int]
    values: NDArray[np.float64]
    delay_ns: Any = 0


def header_stamp_ns(message: Any) -> Any:
    """Return a message's header stamp, or Foxglove's `timestamp`, in ns; for a batch, an array.

    Return -1 if it has no such field, and for a trajectory stamped zero, which means "now". Any
    other stamp that is zero or negative gives 0.
    """
    time = getattr(
        getattr(message, "header", message), "stamp", getattr(message, "timestamp", None)
    )
    if not (hasattr(time, "sec") and hasattr(time, "nanosec")):
        return -1
    stamp_ns = np.maximum(_nanoseconds(time), 0)
    # For a trajectory, zero is the usual way to say "now".
    return np.where(stamp_ns == 0, -1, stamp_ns) if hasattr(message, "points") else stamp_ns


def joint_field(stream: Stream) -> str:
    """Name the JointState array that holds a stream's numbers: position, velocity or effort."""
    return _JOINT_FIELD.get(stream.space or Space.JOINT_POSITION, "position")


def joint_names(message: Any) -> list[str] | None:
    """Return the joint names in a message, or None if it has none or only blank ones."""
    if isinstance(joints := getattr(message, "joints", None), list):  # Foxglove's JointStates
        return [str(getattr(joint, "name", joint)) for joint in joints]
    lists = (getattr(message, key, None) for key in ("name", "joint_names", "names"))
    # A name that is blank names nothing.
    return next((names for names in lists if isinstance(names, list) and any(names)), None)


def read_text(stream: Stream, message: Any) -> str:
    """Return the text in the stream's `field` of a message, which by default is `data`.

    Raise a `UsageError` if that field is missing or holds no text.
    """
    text = _follow(stream, message, stream.field[0] if stream.field else "data")
    if not isinstance(text, str):
        cause = f"The messages on {stream.topic} hold no text"
        raise UsageError(cause, "Correct the stream's 'topic' or 'kind', or name it with 'field'.")
    return text


def read_values(stream: Stream, message: Any, rows: tuple[int, ...] = ()) -> list[FieldValues]:
    """Read a stream's numbers from a message: once, or once for each point of a trajectory.

    Each reading says which of the stream's columns it fills, and a trajectory's come last point
    first. A batch of messages has the shape `rows`.

    Raise a `UsageError` if the message does not hold the stream's kind of values.
    """
    try:
        return _read_values(stream, message, rows)
    except (AttributeError, TypeError, ValueError):
        cause = f"The messages on {stream.topic} hold no {stream.space or stream.kind} values"
        remedy = "Correct the stream's 'topic' or 'kind', or name the numbers with 'field'."
        raise UsageError(cause, remedy) from None


def _read_values(stream: Stream, message: Any, rows: tuple[int, ...]) -> list[FieldValues]:
    """Take a stream's numbers out of a message. A trajectory gives a reading for each point.

    A pose whose quaternion is not of unit length, as from a tracker that lost sight, gives NaN.
    """
    names, columns = joint_names(message), [_follow(stream, message, p) for p in stream.field]
    if columns and all(
        isinstance(item, np.ndarray | array.array | int | float) for item in columns
    ):
        numbers = np.concatenate([_numbers(item, rows) for item in columns], axis=-1)
        numbers = _as_encoded(stream, numbers)
        label = getattr(message, "name", None)
        if isinstance(label, str) and numbers.shape[-1] == 1 and stream.joints:
            names = [label]  # One topic that commands a different joint each time.
        whole_array = len(columns) == 1 and not stream.field[0].endswith("]")
        by_name = whole_array and stream.joints and numbers.shape[-1] in (0, len(names or ()))
        return [_pick(stream, numbers, names if by_name else None)]
    if columns:
        (message,) = columns
        names = joint_names(message) or names
    if (preset := stream.preset) and not hasattr(message, "data"):
        while hasattr(message, preset.wrapper):
            message = getattr(message, preset.wrapper)
        parts = operator.attrgetter(*(dimension.path for dimension in preset.dimensions))(message)
        numbers = np.stack(parts, axis=-1).astype(np.float64)
        if stream.fields == POSE_FIELDS:
            # Trackers send a zero quaternion when they have lost sight.
            numbers[np.abs(np.hypot.reduce(numbers[..., 3:], axis=-1) - 1) > 0.05] = np.nan
        return [_pick(stream, numbers, None)]
    if hasattr(message, "points"):
        return _trajectory(stream, message.points, names, rows)
    return [_pick(stream, _as_encoded(stream, _joint_numbers(stream, message, rows)), names)]


def _as_encoded(stream: Stream, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn bytes into audio samples from -1 to 1 if the stream's `encoding` is s16le.

    Otherwise return the numbers as they are.
    """
    if (stream.encoding or "").lower() != "s16le":
        return numbers
    return np.asarray(np.ascontiguousarray(numbers, np.uint8).view("<i2") / 32768)


def _joint_numbers(stream: Stream, message: Any, rows: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the positions, velocities or efforts in a message of any of the usual joint types."""
    field = joint_field(stream)
    # A controller's state has both the command and the state, under a new and an old name.
    roles = ("reference", "desired") if stream.kind is Kind.COMMAND else ("feedback", "actual")
    if points := [getattr(message, role) for role in roles if hasattr(message, role)]:
        arrays = [_joint_numbers(stream, point, rows) for point in points]
        return max(arrays, key=lambda numbers: numbers.shape[-1])
    if hasattr(message, "joints") and not hasattr(message, field):
        return np.concatenate([_numbers(getattr(j, field), rows) for j in message.joints], axis=-1)
    key = next((key for key in (field, _POINT_FIELD[field]) if hasattr(message, key)), "data")
    return _numbers(getattr(message, key), rows)


def _trajectory(
    stream: Stream, points: list[Any], names: list[str] | None, rows: tuple[int, ...]
) -> list[FieldValues]:
    """Turn a trajectory's points into readings, last first, each with the delay until it applies.

    With `points: due` that is its own `time_from_start`, and otherwise that of the point before. An
    empty trajectory gives one reading of NaN if the stream sets `points`, and else none.

    Raise a `UsageError` if there are several and the stream does not say which to take.
    """
    if len(points) > 1 and stream.points is None:
        raise UsageError(
            f"The trajectories on {stream.topic} have several points",
            "Set 'points: next' to make the point that the arm is heading for the command, or "
            "'points: due' to make each the command from its time_from_start on.",
        )
    if not points and stream.points:
        # It cancels the points before it, and nothing says what the command then is.
        return [_pick(stream, np.full((*rows, len(stream.fields)), np.nan), None)]
    due_ns = [_nanoseconds(point.time_from_start) for point in points]
    delays_ns = due_ns if stream.points is Points.DUE else [0, *due_ns]
    readings = [
        _pick(stream, _joint_numbers(stream, point, rows), names)._replace(delay_ns=delay_ns)
        for point, delay_ns in zip(points, delays_ns, strict=False)
    ]
    # Of points that apply at one time the first to be read counts, and that should be the last.
    return readings[::-1]


def _pick(stream: Stream, numbers: NDArray[np.float64], names: list[str] | None) -> FieldValues:
    """Select a stream's own joints from a message's numbers: by name, or else by position.

    Joints that the message does not name are left out of the result's `columns`. If it has another
    number of values than of names, the values are NaN.

    Raise a `UsageError` if the choice is ambiguous, or if unnamed values have the wrong count.
    """
    width, count = len(stream.fields), numbers.shape[-1]
    if not names or (stream.is_vector and not stream.joints):
        if count not in (0, width):
            cause = f"{stream.topic} holds {count} unnamed values, not {width}"
            key = "Give the 'width'" if stream.is_vector else "Name them all in 'joints'"
            raise UsageError(cause, f"{key}, or pick some with 'field'.")
        return FieldValues(list(range(count)), numbers)
    if not stream.joints and len(names) > 1:
        raise UsageError(f"{stream.topic} holds {', '.join(names)}", "Pick one with 'joints'.")
    wanted = stream.joints or names
    columns = [column for column in range(width) if wanted[column] in names]
    if count != len(names):
        # A message may leave a field empty. It then says nothing about these joints.
        return FieldValues(columns, np.full((*numbers.shape[:-1], len(columns)), np.nan))
    return FieldValues(columns, numbers[..., [names.index(wanted[column]) for column in columns]])


def _follow(stream: Stream, value: Any, path: str) -> Any:
    """Return the part of a message that a path such as `pose.position[2]` names.

    Raise a `UsageError` if the message has no such part.
    """
    for name, index in re.findall(r"(\w+)(?:\[(\d+)\])?", path):
        if not hasattr(value, name):
            fields = [key for key in dir(value) if key[0] != "_"]
            raise UsageError(f"{stream.topic} has no field '{name}'", suggest(name, fields))
        value = getattr(value, name)
        if index:
            try:
                value = (
                    value[..., int(index)] if isinstance(value, np.ndarray) else value[int(index)]
                )
            except IndexError:
                cause = f"'{name}' on {stream.topic} has no element {index}"
                raise UsageError(cause, "Correct the stream's 'field'.") from None
    return value


def _numbers(value: Any, rows: tuple[int, ...]) -> NDArray[np.float64]:
    """Return a field as floats, with a last axis for its dimensions.

    Raise a `TypeError` for text.
    """
    if isinstance(value, str):
        raise TypeError
    with np.errstate(invalid="ignore"):
        numbers = np.asarray(value, np.float64)
    return numbers[..., None] if numbers.shape == rows else numbers


def _nanoseconds(time: Any) -> Any:
    """Turn a ROS time or duration into nanoseconds."""
    return np.asarray(time.sec, np.int64) * 10**9 + time.nanosec
