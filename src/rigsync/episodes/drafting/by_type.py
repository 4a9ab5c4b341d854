"""What a topic could be, from its messages alone. `roles` then tells commands from states."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rigsync.bags.images import pixels
from rigsync.bags.images.image import ImageDecoder
from rigsync.bags.messages.fields import joint_names
from rigsync.bags.messages.frames import TF_TYPES, transforms_in
from rigsync.episodes.drafting.survey import (
    GRIPPER,
    IMAGE_TYPES,
    Guess,
    Topic,
    element_path,
    is_prefixed,
)
from rigsync.spec.errors import DataError
from rigsync.spec.kinds import PRESETS
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind

_POSITION = re.compile(r"(joint_?|present_|actual_|target_|goal_)?(q|qpos|pos|positions?|angles?)")
_USUAL_ARRAYS = ("position", "positions", "velocity", "velocities", "effort", "data")
_MAX_JOINTS = 64
_MAX_FRAMES_LISTED = 20


def guess_by_type(topic: Topic) -> list[Guess]:
    """Guess the streams that a topic holds, from its type, its name and its example messages.

    There is always at least one guess. One that is no stream says why in `unused`.
    """
    guesses: list[Guess] = []
    if topic.type in IMAGE_TYPES:
        guesses = [_image(topic)]  # Even one that cannot be read: a camera is never passed over.
    elif topic.examples:
        with contextlib.suppress(AttributeError, TypeError):  # A namesake of a type that we know.
            guesses = list(_numbers(topic))
    why = topic.problem.rstrip(".") or f"{topic.channel.type}, {topic.count} messages"
    return guesses or [Guess(topic.name, {}, unused=why)]


def _numbers(topic: Topic) -> Iterator[Guess]:
    """Yield the streams of numbers that a topic may hold, judging by its type and name."""
    name, first, lower = topic.name, topic.examples[0], topic.name.lower()
    preset = next((key for key, preset in PRESETS.items() if topic.type in preset.types), None)
    if topic.type in TF_TYPES:
        yield _frames(topic)
    elif preset == "twist":
        guess = Guess(name, {"kind": "command", "space": "twist"})
        if guess.sounds_like_command or re.search("servo|delta", lower):
            guess.role = "command"
            yield guess
    elif preset == "imu" and not any(vars(first.orientation).values()):
        _, paths, units = zip(*PRESETS["imu"].dimensions[4:], strict=True)
        names = [f"imu.{dimension.name}" for dimension in PRESETS["imu"].dimensions[4:]]
        keys = {"kind": "vector", "field": list(paths), "names": names, "units": list(units)}
        yield Guess(name, keys, {"kind": "an IMU that gives no orientation"}, role="state")
    elif preset:
        frame = getattr(getattr(first, "header", first), "frame_id", "")
        keys = {"kind": preset} | ({"frame": frame} if frame else {})
        yield Guess(name, keys, role=None if preset == "pose" else "state")
    elif topic.type == "String":
        if re.search("task|instruction|annotation", lower):
            yield Guess(name, {}).set("kind", "text", "from the topic's name")
    elif topic.type == "AudioData":
        guess = _vector(topic, "data", 2)
        yield guess.set("encoding", "s16le", "wave data; MP3 cannot be used")
    else:
        yield from _joints(topic)


def _joints(topic: Topic) -> Iterator[Guess]:
    """Yield a guess for each group of joints that a topic of no fixed meaning may hold.

    Joints without names are numbered. An array on a topic that is named like a touch, force or
    audio sensor gives a vector stream instead.
    """
    first = topic.examples[0]
    if topic.type == "JointTrajectory" or hasattr(first, "reference") or hasattr(first, "desired"):
        yield from _controller_joints(topic)
        return
    arrays = _arrays(topic)
    positions = [key for key in arrays if _POSITION.fullmatch(key.rpartition(".")[2])]
    only = list(arrays) if len(arrays) == 1 else []
    array = next(iter([key for key in _USUAL_ARRAYS if key in arrays] + positions + only), "")
    if array and re.search("tactile|touch|taxel|pressure|skin|force|audio", topic.name.lower()):
        yield _vector(topic, array)
        return
    groups = _joint_groups(topic) if array or hasattr(first, "joints") else []
    labels = (getattr(message, "name", None) for message in topic.examples)
    if arrays.get(array) == 1 and (named := [n for n in labels if isinstance(n, str) and n]):
        groups = [list(dict.fromkeys(named))]  # One topic commands a different joint each time.
    if not groups and not 0 < arrays.get(array, 0) <= _MAX_JOINTS:
        return
    for joints in groups or [[f"joint_{n}" for n in range(arrays[array])]]:
        guess = Guess(
            topic.name, {"kind": "joints", "joints": joints}, array="" if groups else array
        )
        if "[]" in array:
            paths = [element_path(array, index) for index in range(arrays[array])]
            guess.set("field", paths, "the position in each of its messages")
        elif array and array not in _USUAL_ARRAYS:
            guess.set(
                "field", array, "by its name" if positions else "its only field with decimals"
            )
        if _take_role_from_names(guess, topic, array):
            yield guess


def _controller_joints(topic: Topic) -> Iterator[Guess]:
    """Yield a trajectory's or a controller's command, and the state that a controller reports."""
    for joints in _joint_groups(topic):
        guess = Guess(topic.name, {"kind": "joints", "joints": joints}, role="command")
        if any(len(getattr(message, "points", ())) > 1 for message in topic.examples):
            guess.set("points", "next", "the point ahead is the command; or use 'due'")
        yield guess
        if not hasattr(topic.examples[0], "points"):
            yield Guess(topic.name, {"kind": "joints", "joints": joints}, role="state")


def _take_role_from_names(guess: Guess, topic: Topic, array: str) -> bool:
    """Mark a guess of joints as a command or as tentative, by the names of its topic and field.

    Return False if it is to be dropped: for velocities or efforts that are no command, and for one
    or two numbers that nothing marks as joints.
    """
    name = topic.name.lower()
    if re.search(r"/commands?$", name):
        guess.role = "command"
    label = array if array.startswith(("vel", "eff")) else name
    if re.search(r"(?<![a-z])vel|effort|torque", label):
        if not guess.sounds_like_command and topic.type != "JointJog":
            return False
        guess.role = "command"
        guess.keys["space"] = "joint_velocity" if "vel" in label else "joint_effort"
        if array.startswith("position"):
            guess.keys["field"] = array
    is_joints = not guess.array or re.search(
        "joint|qpos|motor", f"{name} {topic.type} {array}".lower()
    )
    guess.is_tentative = not (is_joints or GRIPPER.search(name) or guess.sounds_like_command)
    return not guess.is_tentative or len(guess.keys["joints"]) > 2


def _arrays(topic: Topic) -> dict[str, int]:
    """Return how many numbers each numeric field of a topic's messages holds, by the field's path.

    Outside `data`, only floats count. If the messages name no joints, lists with one message for
    each motor are included, under paths such as `motor_state[].q`.
    """
    sizes: dict[str, int] = {}
    for message in topic.examples:
        for key, value in getattr(message, "__dict__", {}).items():
            is_number = isinstance(value, np.ndarray | int | float) and np.size(value)
            if is_number and (key == "data" or np.asarray(value).dtype.kind == "f"):
                sizes.setdefault(key, int(np.size(value)))
    if joint_names(topic.examples[0]):
        return sizes
    return _motor_arrays(topic.examples) | sizes


def _motor_arrays(messages: list[Any], prefix: str = "") -> dict[str, int]:
    """Find lists with one message for each motor, and count the motors by the path of the position.

    Unitree's `motor_state[i].q` gives the path `motor_state[].q`. Such a list has a fixed length,
    so the slots at its end that always read zero hold no motor.
    """
    sizes: dict[str, int] = {}
    for key, first in getattr(messages[0], "__dict__", {}).items():
        values = [getattr(message, key) for message in messages]
        if hasattr(first, "__dict__"):
            sizes |= _motor_arrays(values, f"{prefix}{key}.")
        elif isinstance(first, list) and first and len(set(map(len, values))) == 1:
            for name, value in getattr(first[0], "__dict__", {}).items():
                if isinstance(value, float) and _POSITION.fullmatch(name):
                    positions = np.array([[getattr(m, name) for m in motors] for motors in values])
                    if len(used := np.flatnonzero(positions.any(axis=0))):
                        sizes[f"{prefix}{key}[].{name}"] = int(used[-1]) + 1
    return sizes


def _vector(topic: Topic, array: str, bytes_each: int = 1) -> Guess:
    """Guess a vector stream from an array field, and mark it unused if its length varies.

    `bytes_each` is how many of the array's elements make one number.
    """
    sizes = {int(np.size(getattr(message, array))) // bytes_each for message in topic.examples}
    guess = Guess(topic.name, {}, role="state").set("kind", "vector", "from the topic's name")
    guess.keys |= {"field": array, "width": max(sizes)}
    guess.unused = "its messages differ in length" if len(sizes) > 1 else ""
    return guess


def _image(topic: Topic) -> Guess:
    """Guess the stream of an image topic: colour or depth, its encoding, and its mount."""
    if not topic.examples:
        return Guess(topic.name, {"kind": "camera"})
    message = topic.examples[0]
    label = getattr(message, "format", None) or getattr(message, "encoding", "")
    depth = pixels.is_depth(label.split(";")[0]) or "compressedDepth" in label
    depth |= "depth" in topic.name.lower() and label.startswith(("mono16", "png"))
    guess = Guess(topic.name, {"kind": "depth" if depth else "camera"})
    if label.upper() in ("8UC3", "8UC4"):
        guess.set("encoding", "bgr8" if "3" in label else "bgra8", f"{label} from OpenCV")
    if re.search("wrist|hand|gripper", topic.name.lower()):
        guess.set("mount", "wrist", "from the topic's name")
    if label.lower().startswith("32fc1") and _is_in_millimetres(message):
        guess.set("mm_per_unit", 1, "as metres, most of its depths would be over 65")
    return guess


def _is_in_millimetres(message: Any) -> bool:
    """Tell whether a depth image of floats is in millimetres, and not in metres.

    It is if that reading gives over ten times as many valid pixels. One that cannot be decoded is
    not.
    """

    def valid_pixels(mm_per_unit: float) -> int:
        stream = Stream(topic="/", kind=Kind.DEPTH, mm_per_unit=mm_per_unit)
        return int(np.count_nonzero(ImageDecoder(stream).decode(message).frame.to_ndarray()))

    try:
        return valid_pixels(1000) < valid_pixels(1) / 10
    except DataError:
        return False


def _frames(topic: Topic) -> Guess:
    """Make an unused guess for a transform topic, which lists the frames that move.

    Nothing in a bag says which of its frames matter, so they are only listed.
    """
    poses: dict[tuple[str, str], set[bytes]] = {}
    for message in topic.examples:
        for parent, child, _, pose in transforms_in(message):
            poses.setdefault((parent, child), set()).add(pose.tobytes())
    moving = [pair for pair, seen in poses.items() if len(seen) > 1]
    if not moving:
        return Guess(topic.name, {}, unused="no frame in it moves")
    listed = ", ".join(f"{child} in {parent}" for parent, child in moving[:_MAX_FRAMES_LISTED])
    keys = f"topic: {topic.name}, kind: pose, frame: {moving[0][0]}, child_frame: {moving[-1][1]}"
    why = f"these frames move: {listed}. To use one, add a stream such as tool: {{{keys}}}"
    return Guess(topic.name, {}, unused=why)


def _joint_groups(topic: Topic) -> list[list[str]]:
    """Group a topic's joint names by the messages in which they come, the largest group first.

    Joints that are published apart, perhaps at other rates, get a stream each. A joint that has no
    finite position, or only repeats another under a prefix, is left out.
    """
    groups: list[list[str]] = []
    for message in topic.examples:
        names = joint_names(message) or []
        values = getattr(message, "position", ())
        if np.size(values) == len(names):
            names = [name for name, ok in zip(names, np.isfinite(values), strict=True) if ok]
        if names := [name for name in names if name and not any(name in g for g in groups)]:
            groups.append(list(dict.fromkeys(names)))
    groups = [_without_prefixed_copies(group, topic.examples) for group in groups]
    return sorted(groups, key=len, reverse=True)


def _without_prefixed_copies(joints: list[str], messages: list[Any]) -> list[str]:
    """Drop each joint that only repeats another in the same messages, under a prefix."""
    readings = [
        dict(zip(names, message.position, strict=True))
        for message in messages
        if np.size(getattr(message, "position", ())) == len(names := joint_names(message) or ()) > 0
    ]

    def is_copy(joint: str, original: str) -> bool:
        both = [reading for reading in readings if joint in reading and original in reading]
        return bool(both) and all(reading[joint] == reading[original] for reading in both)

    return [
        joint
        for joint in joints
        if not any(is_prefixed(joint, sibling) and is_copy(joint, sibling) for sibling in joints)
    ]
