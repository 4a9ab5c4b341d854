"""The way back from a dataset's action to commands: the inverse of `datasets/actions.py`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rigsync.spec.errors import UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import DeltaFrame, Rotation, Space
from rigsync.timing import rotations
from rigsync.timing.sampling import Values


def command_of(
    rig: Rig, name: str, about: Mapping[str, Any], action: Values, states: Mapping[str, Values]
) -> Values:
    """Turn one stream's part of a dataset's action into an absolute command, in its fields' order.

    `about` is the manifest's description of that part: its space, its form of rotation, and whether
    it is a delta. A delta is applied to the matching state in `states`, which is by stream. A pose
    comes back as a position and a quaternion.

    Raise a `UsageError` unless exactly one state can be a delta's base.
    """
    if about["space"] == Space.POSE:
        shift, turn = action[None, :3], _QUATERNIONS[Rotation(about["rotation"])](action[None, 3:])
        if about["delta"]:
            state = states[_state_of(rig, name, 0)[0]][None]
            facing = _unit(state[:, 3:])
            if rig.action.frame is DeltaFrame.TOOL:
                shift, turn = rotations.rotate(facing, shift), rotations.multiply(facing, turn)
            else:
                turn = rotations.multiply(turn, facing)
            shift = state[:, :3] + shift
        return np.concatenate([shift[0], turn[0]])
    command = action.copy()
    for column, joint in enumerate(rig.streams[name].joints if about["delta"] else ()):
        if joint not in about["absolute_joints"]:
            source, index = _state_of(rig, name, column)
            command[column] += states[source][index]
    return command


def _state_of(rig: Rig, name: str, column: int) -> tuple[str, int]:
    """Return the state stream, and the index in it, that a column of a delta command counts from.

    Raise a `UsageError` unless there is exactly one.
    """
    if len(states := rig.states_for(name, column)) != 1:
        cause = f"The action of '{name}' is a delta, and {len(states)} states could be its base"
        raise UsageError(cause, "Name one with 'follows' in this seat's rig file.")
    return states[0]


def _unit(rotation: Values) -> Values:
    """Scale a quaternion to unit length.

    A policy's quaternion is only near a rotation.
    """
    return np.asarray(rotation / np.linalg.norm(rotation))


def _of_rotation_vector(vector: Values) -> Values:
    """Convert rows of rotation vectors to quaternions, as x, y, z, w."""
    half = np.linalg.norm(vector, axis=1, keepdims=True) / 2
    return np.hstack([vector / 2 * np.sinc(half / np.pi), np.cos(half)])


def _of_roll_pitch_yaw(angles: Values) -> Values:
    """Convert one row of roll, pitch and yaw in radians to a quaternion."""
    roll, pitch, yaw = _of_rotation_vector(np.diag(angles[0]))[:, None]
    return rotations.multiply(yaw, rotations.multiply(pitch, roll))


_QUATERNIONS: dict[Rotation, Callable[[Values], Values]] = {
    Rotation.QUATERNION: _unit,
    Rotation.ROTATION_VECTOR: _of_rotation_vector,
    Rotation.ROLL_PITCH_YAW: _of_roll_pitch_yaw,
}
