"""The action of each step: commands or the next state, absolute or relative to the state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rigsync.datasets.episode import Vector
from rigsync.episodes.commands import Followers
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import POSE_FIELDS
from rigsync.spec.vocabulary import DeltaFrame, Kind, Rotation, Space
from rigsync.timing import rotations
from rigsync.timing.sampling import Values, short_way

_STATE_SPACE = {
    Kind.JOINTS: Space.JOINT_POSITION,
    Kind.GRIPPER: Space.GRIPPER,
    Kind.POSE: Space.POSE,
}
_ROTATIONS: dict[Rotation, tuple[tuple[str, ...], str, Callable[[Values], Values]]] = {
    Rotation.QUATERNION: (("qx", "qy", "qz", "qw"), "1", lambda rotation: rotation),
    Rotation.ROTATION_VECTOR: (("rx", "ry", "rz"), "rad", rotations.to_rotation_vector),
    Rotation.ROLL_PITCH_YAW: (("roll", "pitch", "yaw"), "rad", rotations.to_roll_pitch_yaw),
}


def is_derived(rig: Rig) -> bool:
    """Tell whether any part of the action is the next value of a state, and not a command.

    An episode's last step then has no action, and is left out.
    """
    return any(rig.streams[name].kind is not Kind.COMMAND for name in rig.action_streams)


def build_action(
    rig: Rig, now: dict[str, Values], following: dict[str, Values], followers: Followers
) -> tuple[Vector | None, dict[str, Any]]:
    """Return the action at each step, and what each of its streams means; or None and {} for none.

    `now` has each stream's values at the steps, and `following` those one step later, which a state
    in the action takes. As the rig file asks, rotations are converted, and positions made relative
    to the state that `followers` pairs them with. Each meaning has `space`, `delta` and `derived`,
    and further keys for poses and deltas.

    Raise a `UsageError` if a delta has no state in the same unit and frame.
    """
    names, units, owners, columns, meaning = list[str](), list[str](), [], [], {}
    for name in (name for name in rig.action_streams if name in now):
        stream = rig.streams[name]
        space = stream.space or _STATE_SPACE[stream.kind]
        values = now[name] if stream.space else following[name]
        dimensions, own_units = rig.dimension_names(name), stream.field_units
        delta = rig.action.delta and space in (Space.JOINT_POSITION, Space.POSE)
        about: dict[str, Any] = {"space": space.value, "delta": delta, "derived": not stream.space}
        if space is Space.POSE:
            fields, unit, convert = _ROTATIONS[rig.action.rotation]
            values = (
                _pose_change(rig, name, values, now, followers) if delta else _unit(name, values)
            )
            values = np.hstack([values[:, :3], convert(values[:, 3:])])
            if rig.action.rotation is not Rotation.QUATERNION:
                dimensions = (*dimensions[:3], *(f"{name}.{field}" for field in fields))
                own_units = own_units[:3] + (unit,) * len(fields)
            in_tool = delta and rig.action.frame is DeltaFrame.TOOL
            about |= {"frame": "tool" if in_tool else stream.frame}
            about |= {"rotation": rig.action.rotation.value}
        elif delta:
            absolute = [joint for joint in stream.joints if joint in rig.action.absolute]
            change = short_way(stream, values - _joint_state(rig, name, now, followers, absolute))
            values = np.where(np.isin(stream.joints, absolute), values, change)
            about["absolute_joints"] = absolute
            if absolute:  # The rig file may give the dimensions other names.
                about["absolute_columns"] = list(map(stream.joints.index, absolute))
        names += dimensions
        units += own_units
        owners += [name] * len(dimensions)
        columns.append(values)
        meaning[name] = about
    if not columns:
        return None, {}
    joined = np.hstack(columns).astype(np.float32)
    return Vector(tuple(names), tuple(units), joined, tuple(owners)), meaning


def _joint_state(
    rig: Rig, name: str, now: dict[str, Values], followers: Followers, absolute: list[str]
) -> Values:
    """Return the state to subtract from each joint of a delta action. Absolute joints get zero.

    Raise a `UsageError` if a state's unit differs from its command's.
    """
    stream, state = rig.streams[name], np.zeros_like(now[name])
    for column, joint in enumerate(stream.joints):
        if joint not in absolute:
            source, index = _state_of(rig, name, column, followers)
            if (unit := rig.streams[source].field_units[index]) != stream.field_units[column]:
                cause = f"'{joint}' is in {stream.field_units[column]} in '{name}', but in {unit}"
                raise UsageError(
                    f"{cause} in '{source}'", "A delta needs the same 'units' in both."
                )
            state[:, column] = now[source][:, index]
    return state


def _state_of(rig: Rig, name: str, column: int, followers: Followers) -> tuple[str, int]:
    """Return the stream and column of the state that one column of an action is measured from.

    A state that serves as the action is its own. Raise a `UsageError` unless exactly one fits.
    """
    stream = rig.streams[name]
    state = followers.get((name, column)) if stream.space else (name, column)
    if state is None:
        what = stream.joints[column] if stream.joints else "its pose"
        remedy = "Name its state with 'follows', or list it under 'action: {absolute: [...]}'."
        raise UsageError(f"'{name}' has no one state of {what} for a delta", remedy)
    return state


def _pose_change(
    rig: Rig, name: str, target: Values, now: dict[str, Values], followers: Followers
) -> Values:
    """Return the translation and quaternion from the present pose to `target`, shaped (steps, 7).

    They are along the axes of the base or the tool, as the rig's `action.frame` says. Raise a
    `UsageError` if the command and the state are in different frames.
    """
    source, _ = _state_of(rig, name, 0, followers)
    if rig.streams[source].frame != rig.streams[name].frame:
        raise UsageError(f"'{name}' and '{source}' differ in 'frame'", "A delta needs one frame.")
    state, target = _unit(source, now[source]), _unit(name, target)
    shift, back = target[:, :3] - state[:, :3], rotations.inverse(state[:, 3:])
    if rig.action.frame is DeltaFrame.TOOL:
        shift, turn = rotations.rotate(back, shift), rotations.multiply(back, target[:, 3:])
    else:
        turn = rotations.multiply(target[:, 3:], back)
    return np.hstack([shift, rotations.shortest(turn)])


def _unit(name: str, poses: Values) -> Values:
    """Return poses with unit quaternions, and refuse quaternions that are far from that."""
    length = np.linalg.norm(poses[:, POSE_FIELDS.index("qx") :], axis=1, keepdims=True)
    if np.abs(length - 1).max() > 0.05:
        raise DataError(f"'{name}' holds quaternions that are no rotations", "Check its publisher.")
    return np.hstack([poses[:, :3], poses[:, 3:] / length])
