"""The pose of one frame in another, through the chain of transforms that joins them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rigsync.bags.messages.fields import header_stamp_ns
from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Rule
from rigsync.timing import rotations
from rigsync.timing.sampling import Sampler, Times, Values, blend

TF_TYPES = ("TFMessage", "tfMessage", "FrameTransforms", "FrameTransform")
# A slow link, such as a localiser's, is interpolated over this much. Past it there is no pose.
_BETWEEN = Sampler(Rule.LINEAR, tolerance_ns=500_000_000)
_KEPT_NS = 2 * _BETWEEN.tolerance_ns
_NUMBERS = operator.attrgetter(
    *(f"translation.{a}" for a in "xyz"), *(f"rotation.{a}" for a in "xyzw")
)


def transforms_in(message: Any) -> Iterator[tuple[str, str, Any, Values]]:
    """Yield (parent frame, child frame, stamp in ns, pose) for each transform in a message.

    A pose is x, y, z, qx, qy, qz, qw, and frames lose their leading slash. For a batch, stamps and
    poses have a row for each message.
    """
    for stamped in getattr(message, "transforms", [message]):
        parent = stamped.header.frame_id if hasattr(stamped, "header") else stamped.parent_frame_id
        pose = np.stack(_NUMBERS(getattr(stamped, "transform", stamped)), axis=-1).astype(
            np.float64
        )
        yield parent.lstrip("/"), stamped.child_frame_id.lstrip("/"), header_stamp_ns(stamped), pose


@dataclass
class _Link:
    """A frame in its parent. A row of `times_ns` is the stamp, then the time received."""

    parent: str
    is_fixed: bool
    times_ns: list[Times] = field(default_factory=list)
    poses: list[Values] = field(default_factory=list)

    def history(self) -> tuple[Times, Values]:
        """Return this transform's times and poses, by rising stamp. A static one has only its last.

        A row of times is the stamp and the receive time. Of equal stamps the first counts.
        """
        times_ns, poses = np.vstack(self.times_ns), np.vstack(self.poses)
        rows = [-1] if self.is_fixed else np.unique(times_ns[:, 0], return_index=True)[1]
        return times_ns[rows], poses[rows]

    def forget(self) -> None:
        """Drop the transforms from over a second before the newest, except the last of those.

        That bounds the memory of a live tree.
        """
        times_ns, poses = self.history()
        first = max(int(np.searchsorted(times_ns[:, 0], times_ns[-1, 0] - _KEPT_NS)) - 1, 0)
        self.times_ns, self.poses = [times_ns[first:]], [poses[first:]]


class FrameTree:
    """`add` transforms, then `take` the poses that they settle: once for a bag, or as they come."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._ends = stream.frame.lstrip("/"), str(stream.child_frame).lstrip("/")
        self._links: dict[str, _Link] = {}  # by child
        self._moved: set[str] = set()  # The frames that have had two parents.
        self._taken_ns = 0

    def add(self, message: Any, received_ns: Times, is_fixed: bool) -> None:
        """Remember the transforms in a message. `is_fixed` says that they are static.

        A transform with no stamp takes `received_ns`.

        Raise a `UsageError` if the message holds none.
        """
        try:
            transforms = list(transforms_in(message))
        except AttributeError:
            cause = f"The messages on {self._stream.topic} hold no transforms"
            raise UsageError(
                cause, "Correct the stream's 'topic', or remove 'child_frame'."
            ) from None
        for parent, child, stamps_ns, poses in transforms:
            link = self._links.setdefault(child, _Link(parent, is_fixed))
            if link.parent != parent:
                self._moved.add(child)
            link.is_fixed &= is_fixed
            stamps_ns = np.where(stamps_ns > 0, stamps_ns, received_ns)
            link.times_ns.append(np.column_stack([stamps_ns, received_ns]))
            link.poses.append(poses.reshape(-1, 7))

    @property
    def problem(self) -> UsageError | None:
        """Return the error that says why the stream's pose cannot be worked out, or None if it can.

        One of its two frames is unknown, no chain of transforms joins them, a frame on the chain
        has two parents, or the whole chain is static.
        """
        frames = sorted({*self._links, *(link.parent for link in self._links.values())})
        for name in self._ends:
            if name not in frames:
                return UsageError(
                    f"{self._stream.topic} has no frame '{name}'", suggest(name, frames)
                )
        base, tip = map(self._up_from, self._ends)
        chain, between = set(base) ^ set(tip), "'{}' and '{}'".format(*self._ends)
        if base[-1] != tip[-1]:
            remedy = f"Record {self._stream.topics[1]} too, or pick frames of one tree."
            return UsageError(f"No chain of transforms joins {between}", remedy)
        for name in sorted(chain & self._moved):
            return UsageError(f"The frame '{name}' has two parents", "Let one node publish it.")
        if all(self._links[name].is_fixed for name in chain):
            return UsageError(f"Only fixed transforms join {between}", "Pick a frame that moves.")
        return None

    def take(self) -> tuple[Times, Values]:
        """Return the times and poses of the stream's child frame that are new since the last call.

        There is one at each stamp of a moving transform, once all of the chain is known up to then.
        A row of times is the stamp and the receive time, and a pose is x, y, z, qx, qy, qz, qw.
        Both are empty while there is a `problem`. Old transforms are forgotten either way.
        """
        poses = np.empty((0, 2), np.int64), np.empty((0, 7))
        if self.problem is None:
            poses = self._poses()
        for link in self._links.values():
            link.forget()
        return poses

    def _poses(self) -> tuple[Times, Values]:
        """Return the times and poses of the child frame that are new since the last call.

        They then count as taken. A pose is left out where a transform has a gap of over 0.5 s.
        """
        base, tip = map(self._up_from, self._ends)
        histories = {name: self._links[name].history() for name in set(base) ^ set(tip)}
        moving = [t for name, (t, _) in histories.items() if not self._links[name].is_fixed]
        times_ns = np.vstack(moving)
        times_ns = times_ns[np.unique(times_ns[:, 0], return_index=True)[1]]
        known_ns = min(link_times_ns[-1, 0] for link_times_ns in moving)
        times_ns = times_ns[(times_ns[:, 0] > self._taken_ns) & (times_ns[:, 0] <= known_ns)]
        self._taken_ns = max(self._taken_ns, known_ns)
        valid, ends = np.ones(len(times_ns), bool), []
        for chain in base, tip:
            pose = np.tile([0.0, 0, 0, 0, 0, 0, 1], (len(times_ns), 1))
            for name in filter(histories.__contains__, chain):
                own_ns, link = histories[name]
                if not self._links[name].is_fixed:
                    match = _BETWEEN.match(own_ns[:, 0], times_ns[:, 0])
                    link = blend(self._stream, link[match.before], link[match.after], match.weight)
                    valid &= match.valid
                    times_ns[:, 1] = np.maximum(times_ns[:, 1], own_ns[match.after, 1])
                pose = rotations.compose(np.broadcast_to(link, pose.shape), pose)
            ends.append(pose)
        return times_ns[valid], rotations.relative(*ends)[valid]

    def _up_from(self, frame: str) -> list[str]:
        """Return a frame and all its ancestors, up to the root."""
        chain = [frame]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain
