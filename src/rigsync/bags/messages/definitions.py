"""The fields of ROS message types: from the user's files, from the bag, or else as we know them."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from rigsync.spec.errors import UsageError
from rigsync.spec.yaml_file import read_text

Types = dict[str, Any]

_HEADER, _POINT = "std_msgs/Header header", "trajectory_msgs/JointTrajectoryPoint"


def _controller_state(*points: str) -> str:
    """Write the definition of a controller's state message that has these trajectory points."""
    return ";".join([_HEADER, "string[] joint_names", *(f"{_POINT} {name}" for name in points)])


# Bags from Humble and before define nothing. These are the leading fields of the types that robots
# record beside the standard ones. Where releases differ, the first layout that fits is taken.
_KNOWN = {
    "control_msgs/msg/JointTrajectoryControllerState": (
        _controller_state("reference", "feedback", "error", "output", "desired", "actual")
        + ";string[] multi_dof_joint_names"
        + "".join(f";trajectory_msgs/MultiDOFJointTrajectoryPoint more{n}" for n in range(6)),
        _controller_state("reference", "feedback"),
    ),
    "control_msgs/msg/JointJog": (
        f"{_HEADER};string[] joint_names;float64[] displacements;float64[] velocities",
    ),
    "control_msgs/msg/GripperCommand": ("float64 position;float64 max_effort",),
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp;string frame_id;uint8[] data;string format",
    ),
    "audio_common_msgs/msg/AudioData": ("uint8[] data",),
}


class _WithStandard(Types):
    def __missing__(self, kind: str) -> Any:
        """Take a type that the bag does not define from the standard ones."""
        return _standard_types()[kind]  # They are slow to load, and most bags define their own.


@functools.lru_cache(maxsize=256)
def layouts_of(kind: str, text: str, files: str | None) -> tuple[Types, ...]:
    """Return the possible definitions of a message type, each with every type that it refers to.

    The bag's own definition `text` is used if it is not blank. Otherwise `files` is searched, a
    .msg file or a folder that holds some, and then the built-in types. The result is empty if the
    type is unknown.
    """
    if text.strip():
        parts = re.split(r"^={80}\nIDL: .*\n", text, flags=re.MULTILINE)
        layouts = list(map(get_types_from_idl, parts[1:])) or [get_types_from_msg(text, kind)]
        return (_WithStandard({name: own for types in layouts for name, own in types.items()}),)
    if files and (types := _from_files(kind, Path(files))):
        return (types,)
    if kind in _KNOWN:
        texts = (fields.replace(";", "\n") for fields in _KNOWN[kind])
        return tuple(_WithStandard(get_types_from_msg(text, kind)) for text in texts)
    return (_WithStandard(),) if kind in _standard_types() else ()


def _from_files(kind: str, root: Path) -> Types:
    """Read the definitions of a type and those it refers to, from the .msg files at `root`.

    A file in the type's own package is preferred. The result is empty if no file defines the type.

    Raise a `UsageError` if the folder holds no .msg file.
    """
    paths = sorted(root.rglob("*.msg")) if root.is_dir() else [root]
    if not (paths and paths[0].is_file()):
        raise UsageError(f"{root} holds no .msg file", "Correct 'definitions'.")
    types, wanted = _WithStandard(), [kind]
    while wanted:
        package, _, name = (type_name := wanted.pop()).split("/")
        named = [path for path in paths if path.stem == name]
        own = [path for path in named if package in path.parts]
        if own or type_name in _standard_types():  # Only its own package may redefine a type.
            named = own
        if type_name in types or not named:
            continue
        types |= get_types_from_msg("\n".join(read_text(named[0]).splitlines()), type_name)
        wanted += re.findall(r"\w+/msg/\w+", str(types[type_name]))
    return types


@functools.cache
def _standard_types() -> Types:
    """Return the field definitions of ROS 2's standard message types."""
    return dict(get_typestore(Stores.ROS2_JAZZY).fielddefs)
