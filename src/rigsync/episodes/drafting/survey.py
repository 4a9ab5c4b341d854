"""What a foreign bag holds, and the guesses that are made about it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Batch, Channel
from rigsync.bags.messages.decoder import Decoder
from rigsync.spec.errors import DataError

IMAGE_TYPES = ("Image", "RawImage", "CompressedImage", "CompressedVideo", "FFMPEGPacket")
_EXAMPLES = 64
_EXAMPLE_STRIDE = 97  # A prime meets every one of several publishers that take turns.
_LARGE_MESSAGE_BYTES = 8192
_COMMAND = re.compile(
    r"command|cmd|lead|master|target|goal|desired|action|teleop|setpoint|gello|reference"
)
GRIPPER = re.compile("grip|finger|jaw", re.IGNORECASE)
# A hand's digits open and close as a gripper does: at once, and only as far as an object lets them.
GRIPPER_OR_DIGIT = re.compile(
    rf"{GRIPPER.pattern}|thumb|pinky|hand[._]?(index|middle|ring|little|\d)"
    "|(index|middle|ring)_(proximal|intermediate|distal)",
    re.IGNORECASE,
)


@dataclass
class Topic:
    """`examples` are decoded messages from all through the bag; for a large type only the first."""

    channel: Channel
    count: int = 0
    examples: list[Any] = field(default_factory=list)
    problem: str = ""

    @property
    def name(self) -> str:
        """Return the topic's name."""
        return self.channel.topic

    @property
    def type(self) -> str:
        """Return its message type without the package."""
        return short_type(self.channel)

    def add(self, channel: Channel, batch: Batch, definitions: str | None) -> None:
        """Count a batch of the topic's messages, and decode some of them into `examples`.

        Those are the first few, and then one at regular intervals. A message that cannot be decoded
        sets `problem`, and no more are tried.
        """
        numbers = range(self.count + 1, self.count + 1 + len(batch.payloads))
        self.count += len(numbers)
        rows = [row for row, n in enumerate(numbers) if n <= _EXAMPLES or n % _EXAMPLE_STRIDE == 0]
        for data in map(batch.payloads.__getitem__, rows):
            if not self.problem and not (self.examples and len(data) > _LARGE_MESSAGE_BYTES):
                try:
                    self.examples.append(Decoder(channel, definitions).one(data))
                except DataError as error:
                    self.problem = str(error)


@dataclass(eq=False)
class Guess:
    """A stream's keys, and why each that is a guess was chosen.

    `role` is set where the type leaves no doubt. `array` is the field that holds joints which the
    messages do not name. One that `is_tentative` is used only if it moves like another.
    In `array`, `[]` stands for the index of a message in a list. `detail` is for the summary.
    """

    topic: str
    keys: dict[str, Any]
    why: dict[str, str] = field(default_factory=dict)
    name: str = ""
    unused: str = ""
    role: Literal["command", "state"] | None = None
    array: str = ""
    is_tentative: bool = False
    is_on_change: bool = False
    detail: str = ""

    def set(self, key: str, value: Any, why: str) -> Guess:
        """Set one rig file key of the guess, with the reason for it, and return the guess."""
        self.keys[key], self.why[key] = value, why
        return self

    @property
    def kind(self) -> str:
        """Return the guessed kind of stream, such as 'camera'."""
        return str(self.keys["kind"])

    @property
    def is_image(self) -> bool:
        """Tell whether the guess is a colour or depth camera."""
        return self.kind in ("camera", "depth")

    @property
    def sounds_like_command(self) -> bool:
        """Tell whether its known role, or else its topic's name, suggests a command."""
        return self.role == "command" if self.role else bool(_COMMAND.search(self.topic.lower()))


def short_type(channel: Channel) -> str:
    """Return a channel's message type without the package."""
    return re.split("[/.]", channel.type)[-1]


def element_path(array: str, index: int) -> str:
    """Return the path of one element of an array field, such as `data[2]` or `motors[2].q`.

    The index goes into the `[]` in `array`, or else at its end.
    """
    return array.replace("[]", f"[{index}]") if "[]" in array else f"{array}[{index}]"


def is_prefixed(joint: str, plain: str) -> bool:
    """Tell whether a joint's name is another's after a prefix, as in `arm/elbow` and `elbow`."""
    return joint.endswith(plain) and joint[: -len(plain)][-1:] in ("_", "/", ".", ":", "-")


def survey(
    bag: Bag, batches: Iterable[tuple[Channel, Batch]], definitions: str | None = None
) -> list[Topic]:
    """List a bag's topics, sorted by name, each with its count and some decoded example messages.

    `batches` are the bag's messages, and `definitions` is where its .msg files lie. Topics with no
    message are listed too.
    """
    topics: dict[str, Topic] = {}
    for channel, batch in batches:
        topics.setdefault(channel.topic, Topic(channel)).add(channel, batch, definitions)
    for channel in bag.channels:
        topics.setdefault(channel.topic, Topic(channel))
    return sorted(topics.values(), key=lambda topic: topic.name)
