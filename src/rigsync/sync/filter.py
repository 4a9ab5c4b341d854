"""The live alignment rule as a message_filters filter, for policy nodes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rigsync.spec.errors import UsageError
from rigsync.spec.model import suggest
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.sync.observer import Observer
from rigsync.sync.synchronizer import SyncedStep, Synchronizer

MAX_EXCUSE_NS = 500_000_000


class AlignedSynchronizer:
    """Calls back with a `SyncedStep` at each step for which every required input has a sample.

    `rig` is an `Observer`, whose latencies it then follows, or a rig file's path. `inputs` maps
    stream names to `message_filters.Subscriber`s, or to anything else with `registerCallback`;
    streams that it leaves out, such as commands, are not waited for. `on_missed` gets the other
    steps. `clock` gives the rig's time in nanoseconds. Any thread may deliver messages. A pose from
    /tf takes /tf_static as the further input `<stream>_static`.

    Time spent in callbacks, up to 0.5 s, does not count against `max_wait_ms`. A policy that is
    always slower than `fps` must skip steps or run in a thread. Subscribe with
    `qos_profile_sensor_data` to a camera that publishes best effort.
    """

    def __init__(
        self,
        rig: Observer | Rig | Path | str,
        inputs: Mapping[str, Any],
        *,
        on_missed: Callable[[SyncedStep], object] | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        """Register with each of `inputs`, by stream name, to align their messages live.

        Streams without an input are not waited for. `on_missed` gets the steps that lack a required
        stream, and `clock` gives the time in ns.

        Raise a `UsageError` for an input that the rig does not name, or if the camera on whose
        frames the steps fall has none.
        """
        self._observer = rig if isinstance(rig, Observer) else None
        rig = rig.rig if isinstance(rig, Observer) else rig
        rig = rig if isinstance(rig, Rig) else RigFile.load(Path(rig)).rig
        statics = {
            f"{n}_static": n for n in inputs if n in rig.streams and rig.streams[n].child_frame
        }
        for name in inputs.keys() - rig.streams.keys() - statics.keys():
            raise UsageError(f"The rig has no stream '{name}'", suggest(name, list(rig.streams)))
        if rig.lead and rig.lead not in inputs:
            cause = f"Steps fall on the frames of '{rig.lead}', which is not among the inputs"
            raise UsageError(cause, "Add it.")
        streams = {name: stream for name, stream in rig.streams.items() if name in inputs}
        self._synchronizer = Synchronizer(rig.model_copy(update={"streams": streams}))
        self._required = {name for name, stream in streams.items() if stream.required}
        self._on_missed, self._clock = on_missed, clock
        self._callbacks: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        self._polled_ns = self._excused_ns = 0
        self._adding, self._delivering = threading.Lock(), threading.Lock()
        for name, source in inputs.items():
            source.registerCallback(partial(self._add, statics.get(name, name), name in statics))

    def registerCallback(self, callback: Callable[..., object], *args: object) -> int:  # noqa: N802
        """Have `callback(step, *args)` called at each step that has every required stream.

        Return the callback's index among those registered.
        """
        self._callbacks.append((callback, args))
        return len(self._callbacks) - 1

    def poll(self) -> None:
        """Pass each due step to the callbacks, or to `on_missed` if it lacks a required stream.

        Every message does this too. Call it from a timer so that `on_missed` is heard even when all
        inputs fall silent. It does nothing while another call is delivering.
        """
        # While a slow callback runs, other threads go on adding, and steps stay in order.
        if not self._delivering.acquire(blocking=False):
            return
        try:
            now_ns = self._clock()
            # Messages queue unseen while callbacks run, so that time is not held against them.
            # The excuse wears off at half speed, as the queues empty.
            worn_off_ns = max(now_ns - self._polled_ns, 0) // 2
            excused_ns = max(self._excused_ns - worn_off_ns, 0)
            with self._adding:
                if self._observer and self._observer.refresh():
                    self._synchronizer.aligner.retime(self._observer.rig)
                steps = list(self._synchronizer.poll(now_ns - excused_ns))
            for step in steps:
                if self._required.isdisjoint(step.missed):
                    for callback, args in self._callbacks:
                        callback(step, *args)
                elif self._on_missed:
                    self._on_missed(step)
            self._polled_ns = self._clock()
            self._excused_ns = min(excused_ns + max(self._polled_ns - now_ns, 0), MAX_EXCUSE_NS)
        finally:
            self._delivering.release()

    def _add(self, name: str, is_static: bool, message: Any) -> None:
        """Take in a stream's message, and pass on any steps that it completes."""
        with self._adding:
            self._synchronizer.add_decoded(name, message, self._clock(), is_static)
        self.poll()
