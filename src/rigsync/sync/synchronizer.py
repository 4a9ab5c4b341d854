"""Align messages as they arrive, reading them exactly as a bag's are.

Joints of one stream that come in separate messages are joined only offline. Live, each group needs
a stream of its own on the same topic.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rigsync.bags.containers.container import Batch, Channel, Message
from rigsync.bags.messages.fields import header_stamp_ns
from rigsync.bags.samples import SampleReader, Samples
from rigsync.spec.errors import RigsyncError
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind, Stamps
from rigsync.sync.stamps import LiveStamps, Restamp
from rigsync.timing.live import LiveAligner, LiveSample
from rigsync.timing.rotations import without_flips
from rigsync.timing.sampling import blend

DRAIN_PERIOD_NS = 5_000_000
OFFLINE_ONLY = "points in the future are aligned only offline"


@dataclass(frozen=True)
class SyncedStep:
    """One instant. A stream is in `values`, `stamp_ns` and `skew_ms`, or else in `missed`.

    A value is an array in the rig file's order, a window's samples one after the other, a text,
    or for an image the message as it came.
    """

    time_ns: int
    values: dict[str, Any]
    stamp_ns: dict[str, int]
    skew_ms: dict[str, float]
    missed: dict[str, str]


class Synchronizer:
    def __init__(self, rig: Rig, known: Mapping[str, Restamp] | None = None) -> None:
        """Prepare to align a rig's streams as their messages arrive.

        `known` gives, by stream, a function that corrects the stamps of a bag that is being played.
        Other streams' stamps are corrected from their past alone.
        """
        self.rig = rig
        self._restamps = {n: (known or {}).get(n) or LiveStamps(s) for n, s in rig.streams.items()}
        self.aligner: LiveAligner[Any] = LiveAligner(rig)
        self._readers = {name: SampleReader(stream) for name, stream in rig.streams.items()}
        self.until_ns: int | None = None  # Samples with later stamps are ignored.
        self._problems: dict[str, str] = {}
        self._last_rotations: dict[str, Any] = {}

    def add(self, name: str, channel: Channel, messages: Sequence[Message]) -> None:
        """Read a stream's serialized messages, and keep their samples for alignment.

        Samples that are incomplete or not finite are left out, and so is a whole batch that cannot
        be read or has points in the future. Nothing is raised: the cause shows as the reason for
        the steps that the stream misses.
        """
        stream, reader = self.rig.streams[name], self._readers[name]
        try:
            samples = reader.read(channel, Batch.of(messages), 0)
            samples = self._poses(name) if reader.tree else samples
        except RigsyncError as error:
            self._problems[name] = str(error)
            return
        if samples.delay_ns.any():
            self._problems[name] = OFFLINE_ONLY
            return
        items = [message[3] for message in messages] if stream.is_image else samples.values
        usable = (np.isfinite(samples.values) & samples.present).all(axis=1)
        self._add_all(name, samples, items, usable)
        self._explain(name, usable.any(), samples.present.all(), len(samples) > 0)

    def add_decoded(self, name: str, message: Any, now_ns: int, is_static: bool = False) -> None:
        """Keep one decoded ROS message of a stream, which arrived at `now_ns`, for alignment.

        A message without a stamp is timed by its arrival, and `is_static` marks one from
        /tf_static. One that is incomplete or not finite, or is not a single present point, is left
        out, and shows as the reason for missed steps. Raise a `UsageError` for a message of the
        wrong type.
        """
        stream, item = self.rig.streams[name], message
        if tree := self._readers[name].tree:
            tree.add(message, np.array([now_ns]), is_static)
            poses = self._poses(name)
            self._add_all(name, poses, poses.values, poses.present[:, 0])
            return
        if not stream.is_image:
            readings = self._readers[name].values_of(message)
            if len(readings) != 1 or readings[0].delay_ns:
                self._problems[name] = OFFLINE_ONLY
                return
            columns, item, _ = readings[0]
            whole = len(columns) == len(stream.fields)
            usable = whole and bool(np.isfinite(item).all())
            self._explain(name, usable, whole or not columns, bool(columns))
            if not usable:
                return
        stamp_ns = int(header_stamp_ns(message)) if stream.stamps is not Stamps.RECEIVED else 0
        self._add(name, stamp_ns if stamp_ns > 0 else now_ns, now_ns, item)

    def poll(self, now_ns: int) -> Iterator[SyncedStep]:
        """Yield, once each, the steps that no later message can change by the time `now_ns`.

        A step waits up to the rig's `max_wait_ms` for a stream, and then lists it under `missed`
        with the reason.
        """
        for step in self.aligner.poll(now_ns):
            yield SyncedStep(
                step.time_ns,
                {name: self._value(name, pick) for name, pick in step.picks.items()},
                {name: pick.stamp_ns for name, pick in step.picks.items()},
                {name: pick.skew_ns / 1e6 for name, pick in step.picks.items()},
                {name: self._problems.get(name, why) for name, why in step.missed.items()},
            )

    def _poses(self, name: str) -> Samples:
        """Return the new poses of a transform stream, and note any problem of its tree."""
        reader = self._readers[name]
        self._problems.pop(name, None)
        if reader.tree and (problem := reader.tree.problem):
            self._problems[name] = str(problem)
        return reader.poses()

    def _add_all(self, name: str, samples: Samples, items: Any, usable: Any) -> None:
        """Add each usable sample of a stream to the aligner."""
        times_ns = samples.stamps_ns.tolist(), samples.received_ns.tolist()
        for stamp_ns, received_ns, item, ok in zip(*times_ns, items, usable, strict=True):
            if ok:
                self._add(name, stamp_ns, received_ns, item)

    def _add(self, name: str, stamp_ns: int, received_ns: int, item: Any) -> None:
        """Correct a sample's stamp and the sign of its quaternion, and give it to the aligner.

        The quaternion is flipped in place where needed to follow on from the last. A sample stamped
        after `until_ns` is dropped.
        """
        stamp_ns = self._restamps[name](stamp_ns, received_ns)
        if self.until_ns is not None and stamp_ns > self.until_ns:
            return
        preset = self.rig.streams[name].preset
        if turn := preset and preset.quaternion:
            item[turn] = without_flips(item[None, turn], self._last_rotations.get(name))[0]
            self._last_rotations[name] = item[turn]
        self.aligner.add(name, stamp_ns, item)

    def _value(self, name: str, pick: LiveSample[Any]) -> Any:
        """Return a stream's value at a step: its text, image, window or interpolated numbers."""
        if self.rig.streams[name].kind is Kind.TEXT:
            return list(self._readers[name].texts)[int(pick.before[0])]
        if self.rig.streams[name].window > 1:
            return np.concatenate(pick.window)
        if not pick.weight:
            return pick.before
        rows = pick.before[None], pick.after[None], np.array([pick.weight])
        return blend(self.rig.streams[name], *rows)[0]

    def _explain(self, name: str, usable: object, whole: object, ours: bool) -> None:
        """Note why a stream's latest messages gave no usable sample, or clear that note.

        `usable` says that some sample could be used, `whole` that none lacked a part, and `ours`
        that the messages held anything of this stream. The note becomes the reason for the steps
        that it misses.
        """
        stream, seen = self.rig.streams[name], self._readers[name].joints_seen
        if usable:
            self._problems.pop(name, None)
        elif seen and (absent := [joint for joint in stream.joints if joint not in seen]):
            self._problems[name] = f"{stream.topic} has no joint '{absent[0]}'"
        elif not whole and stream.is_image:
            self._problems[name] = "its images are cut short"
        elif not whole:
            self._problems[name] = "its joints are published apart: give each group a stream"
        elif ours:
            self._problems[name] = "its values are not finite"
