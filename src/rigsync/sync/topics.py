"""Where a running rig's topics are, and what is heard on them."""

from __future__ import annotations

import struct
from typing import NamedTuple

from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute

# Relative to the rig's namespace.
DIAGNOSTICS_TOPIC = "diagnostics"
STATUS_TOPIC = "episode/status"

REPLAY_NAMESPACE = "/replay"

_TRANSPORTS = ("compressed", "compressedDepth", "theora", "zstd", "ffmpeg")


class RawMessage(NamedTuple):
    """One message, still serialised. Zero or empty means that the middleware does not tell."""

    data: bytes
    publish_ns: int
    receive_ns: int
    sequence: int
    publisher: bytes = b""

    @property
    def sent_ns(self) -> int:
        """Return when the message was published or, if that is unknown, received."""
        return self.publish_ns or self.receive_ns

    @property
    def stamp_ns(self) -> int:
        """Return the stamp of a message that begins with a header, or `sent_ns` if it is 0."""
        sec, nanosec = struct.unpack_from("<iI" if self.data[1] else ">iI", self.data, 4)
        return int(sec * 10**9 + nanosec) or self.sent_ns

    @property
    def frame(self) -> str:
        """Read the frame id straight from the bytes of a message that begins with a header."""
        (size,) = struct.unpack_from("<I" if self.data[1] else ">I", self.data, 12)
        return self.data[16 : 15 + size].decode(errors="replace")

    def is_from_another_than(self, last: RawMessage) -> bool:
        """Tell whether another publisher, or a restarted one, sent this than sent `last`.

        Jazzy does not name publishers, but each numbers its messages from one.

        It is false where the middleware gives neither names nor numbers.
        """
        return self.publisher != last.publisher or 0 < self.sequence <= last.sequence


def driven_topics(rig: Rig) -> set[str]:
    """Return the topics that this rig's own drivers and policies publish, without its namespace.

    That is how bags name them.
    """
    policies = [stream.policy for stream in rig.handovers.values()]
    return {absolute(s.topic) for name, s in rig.streams.items() if s.driver or name in policies}


def live_topic(rig: Rig, stream: str, namespace: str) -> str:
    """Return the topic on which a stream is found while the rig runs.

    Our drivers publish under the rig's namespace. Other nodes' topics stay where they are.
    """
    topic = absolute(rig.streams[stream].topic)
    return namespace.rstrip("/") + topic if topic in driven_topics(rig) else topic


def arm_service(stream: str) -> str:
    """Return the name of the service that arms a stream's follower, or switches its handover.

    It is relative to the rig's namespace.
    """
    return f"arm/{stream}"


def reconnect_service(stream: str) -> str:
    """Return the name of the service by which an operator lets a stream's robot connect again.

    It is relative to the rig's namespace.
    """
    return f"reconnect/{stream}"


def camera_info_topic(image_topic: str) -> str:
    """Return the CameraInfo topic that image_transport pairs with an image topic.

    Both /cam/image and /cam/image/compressed give /cam/camera_info.
    """
    parts = image_topic.split("/")
    if parts[-1] in _TRANSPORTS and len(parts) > 2:
        parts.pop()
    return "/".join([*parts[:-1], "camera_info"])
