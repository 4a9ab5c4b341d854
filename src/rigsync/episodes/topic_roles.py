"""Guess the streams of a foreign bag, one topic at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Channel
from rigsync.bags.messages.decoder import Decoder
from rigsync.bags.messages.fields import joint_names
from rigsync.bags.pictures import pixels
from rigsync.bags.pictures.video import is_video
from rigsync.spec.errors import DataError

_COMMAND = re.compile(r"command|cmd|leader|master|target|goal|desired|action|teleop|setpoint|gello")
_FILLER = re.compile(r"images?|raw|rect|colou?r|rgb|compressed(depth)?|ffmpeg|h264|video|data")
_EXAMPLES = 64


@dataclass
class Topic:
    """`examples` are decoded messages from all through the bag; for a large type only the first."""

    channel: Channel
    count: int = 0
    examples: list[Any] = field(default_factory=list)
    problem: str = ""


@dataclass
class Guess:
    """A stream's keys, and why each that is a guess was chosen."""

    topic: str
    keys: dict[str, Any]
    why: dict[str, str] = field(default_factory=dict)
    name: str = ""
    unused: str = ""

    def set(self, key: str, value: Any, why: str) -> Guess:
        self.keys[key], self.why[key] = value, why
        return self


def survey(bag: Bag) -> list[Topic]:
    topics: dict[str, Topic] = {}
    for container in bag.containers:
        for channel, _, _, data, _ in container.messages():
            topic = topics.get(channel.topic) or topics.setdefault(channel.topic, Topic(channel))
            topic.count += 1
            # A prime stride meets every one of several publishers that take turns.
            wanted = topic.count <= _EXAMPLES or topic.count % 97 == 0
            if wanted and not topic.problem and not (topic.examples and len(data) > 8192):
                try:
                    topic.examples.append(Decoder(channel).one(data))
                except DataError as error:
                    topic.problem = error.cause
    for channel in bag.channels:
        topics.setdefault(channel.topic, Topic(channel, problem="no messages"))
    return sorted(topics.values(), key=lambda topic: topic.channel.topic)


def guess_streams(topics: list[Topic]) -> list[Guess]:
    """A guess for every topic; those that are no stream say why in `unused`."""
    guesses = []
    for topic in topics:
        try:
            found = [] if topic.problem else list(_guess(topic))
        except DataError as error:
            found, topic.problem = [], error.cause
        unused = f"{topic.channel.type}: {topic.problem or f'{topic.count} messages'}"
        guesses += found or [Guess(topic.channel.topic, {}, unused=unused)]
    _drop_repeats(guesses)
    used = [guess for guess in guesses if not guess.unused]
    states = [guess.keys["joints"] for guess in used if guess.keys["kind"] == "joints"]
    for guess in used:
        if isinstance(count := guess.keys.get("joints"), int):
            same = [joints for joints in states if len(joints) == count]
            names = same[0] if len(same) == 1 else [f"joint_{n}" for n in range(count)]
            guess.set("joints", names, "the messages name none; check the controller's order")
    _name(used)
    return guesses


def _guess(topic: Topic) -> Iterator[Guess]:
    name, kind = topic.channel.topic, topic.channel.type.rpartition("/")[2]
    first, is_command = topic.examples[0], bool(_COMMAND.search(name.lower()))

    def stream(state: str, space: str, **keys: Any) -> Guess:
        if is_command or not state:
            guess = Guess(name, {}).set("kind", "command", "from the topic's name and type")
            guess.set("space", space, "from the topic's name and type").keys.update(keys)
            return guess
        guess = Guess(name, {}).set("kind", state, "from the topic's name and type")
        guess.keys.update(keys)
        return guess

    joint_space = "joint_velocity" if re.search(r"(?<![a-z])vel", name) else "joint_position"
    joint_space = "joint_effort" if re.search("effort|torque", name) else joint_space
    if kind in ("Image", "CompressedImage", "CompressedVideo", "FFMPEGPacket"):
        yield _picture(name, first)
    elif kind in ("Wrench", "WrenchStamped"):
        yield Guess(name, {"kind": "wrench"})
    elif kind in ("Pose", "PoseStamped"):
        frame = getattr(getattr(first, "header", None), "frame_id", "")
        yield stream("pose", "pose", **{"frame": frame} if frame else {})
    elif kind in ("Twist", "TwistStamped"):
        if is_command or "servo" in name or "delta" in name:
            yield stream("", "twist")
    elif kind in ("Float32", "Float64", "Bool") and "grip" in name.lower():
        yield stream("gripper", "gripper")
    elif kind.startswith("Float") and kind.endswith("MultiArray") and is_command:
        yield stream("", joint_space, joints=len(first.data))
    elif kind == "JointState":
        positions = any(len(message.position) for message in topic.examples)
        speeds = any(len(message.velocity) for message in topic.examples)
        space = "joint_position" if positions else "joint_velocity" if speeds else "joint_effort"
        for joints in _joint_groups(topic) if positions or is_command else ():
            yield stream("joints", space, joints=joints)
    elif kind == "JointTrajectory" or kind.endswith("ControllerState"):
        for joints in _joint_groups(topic):
            guess = stream("", "joint_position", joints=joints)
            if any(len(getattr(message, "points", ())) > 1 for message in topic.examples):
                guess.set("points", "next", "the point ahead is the command; or use 'due'")
            yield guess
    elif is_command:
        numbers = {k: v for k, v in vars(first).items() if np.asarray(v).dtype.kind == "f"}
        if len(numbers) == 1:
            ((key, value),) = numbers.items()
            labels = [getattr(message, "name", None) for message in topic.examples]
            named = list(dict.fromkeys(label for label in labels if isinstance(label, str)))
            known = joint_names(first) or (named if np.ndim(value) == 0 else [])
            guess = stream("", joint_space, joints=known or np.size(value))
            yield guess.set("field", key, "its only field with decimals")


def _picture(name: str, message: Any) -> Guess:
    is_video(message)  # Raises for a codec that cannot be read.
    label = getattr(message, "format", None) or getattr(message, "encoding", "")
    depth = pixels.is_depth(label.split(";")[0]) or "compressedDepth" in label
    depth |= "depth" in name.lower() and label.startswith(("mono16", "png"))
    guess = Guess(name, {"kind": "depth" if depth else "camera"})
    if label.upper() in ("8UC3", "8UC4"):
        guess.set("encoding", "bgr8" if "3" in label else "bgra8", f"{label} from OpenCV")
    if re.search("wrist|hand|gripper", name.lower()):
        guess.set("mount", "wrist", "from the topic's name")
    return guess


def _joint_groups(topic: Topic) -> list[list[str]]:
    """Joints that are published apart, perhaps at other rates, get a stream each."""
    groups: list[list[str]] = []
    for message in topic.examples:
        names = [name for name in joint_names(message) or () if not any(name in g for g in groups)]
        values = getattr(message, "position", ())
        if len(values) == len(names):
            names = [name for name, value in zip(names, values, strict=True) if np.isfinite(value)]
        if names:
            groups.append(list(dict.fromkeys(names)))
    return sorted(groups, key=len, reverse=True)


def _drop_repeats(guesses: list[Guess]) -> None:
    """One camera in two transports, and a controller's echo of a command, are used once."""
    first_of: dict[object, Guess] = {}
    for guess in sorted(guesses, key=lambda g: ("state" in g.topic, "compressed" not in g.topic)):
        key: object = None
        if guess.keys.get("kind") in ("camera", "depth"):
            key = re.sub(r"/(compressed|compressedDepth|ffmpeg|h264)$", "", guess.topic)
        elif isinstance(joints := guess.keys.get("joints"), list) and "space" in guess.keys:
            key = guess.topic.split("/")[1], frozenset(joints)
            key = key if "controller" in guess.topic else None
        if key and first_of.setdefault(key, guess) is not guess:
            guess.unused = f"repeats {first_of[key].topic}"


def _name(guesses: list[Guess]) -> None:
    taken: set[str] = set()
    for guess in guesses:
        words = [
            w for w in re.findall(r"[a-z0-9]+", guess.topic.lower()) if not _FILLER.fullmatch(w)
        ]
        stem = "_".join(dict.fromkeys(words))[:50].rstrip("_") or guess.keys["kind"]
        stem = stem if stem[0].isalpha() else f"{guess.keys['kind']}_{stem}"
        numbered = (f"{stem}_{n}" for n in range(2, len(guesses) + 2))
        guess.name = next(name for name in (stem, *numbered) if name not in taken)
        taken.add(guess.name)
