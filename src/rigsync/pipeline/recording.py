"""One bag, read and aligned under one rig: the start of every job."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.samples import Samples, read_samples
from rigsync.bags.series import Series, to_series
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.timing.align import Alignment, align, shared_span
from rigsync.timing.sampling import Times


class Recording:
    """Each stage is worked out when it is first asked for."""

    def __init__(self, bag: Bag, rig_file: RigFile | None = None) -> None:
        if rig_file is None:
            if bag.rig_text is None:
                raise UsageError(f"{bag.path} holds no rig file", "Give one with --rig.")
            rig_file = RigFile(bag.rig_text, f"The rig file in {bag.path}")
        self.bag = bag
        self.rig_file = rig_file
        self.rig = rig_file.rig

    @cached_property
    def samples(self) -> dict[str, Samples]:
        return read_samples(self.bag, self.rig)

    @cached_property
    def series(self) -> dict[str, Series]:
        """The streams that have a usable sample."""
        every = {name: to_series(self.rig, name, found) for name, found in self.samples.items()}
        return {name: series for name, series in every.items() if len(series.stamps_ns)}

    @cached_property
    def origin_ns(self) -> int:
        """The first stamp. Times in messages to the user count from here."""
        return min(int(series.stamps_ns[0]) for series in self.series.values())

    @cached_property
    def span_ns(self) -> tuple[int, int]:
        """The episode's `[start, stop)`: as recorded, or else what the streams share."""
        for name, stream in self.rig.streams.items():
            if stream.required and name not in self.series:
                cause = f"The stream '{name}' has no usable sample on {stream.topic}"
                raise DataError(cause, "Record it again, or set 'required: false'.")
        start_ns, stop_ns = shared_span(self.rig, self._stamps_ns)
        record = self.bag.record
        if record and record.start_ns is not None:
            return record.start_ns, record.stop_ns or stop_ns
        if stop_ns <= start_ns:
            raise DataError("The streams share no span of time", "Put them on one clock.")
        return start_ns, stop_ns

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.rig, self._stamps_ns, *self.span_ns)

    @property
    def notes(self) -> list[str]:
        """Everything that reading left out or had to assume."""
        notes = [note for series in self.series.values() for note in series.notes]
        for name in self.rig.streams:
            if name not in self.series:
                notes.append(f"{name}: no samples, so it is left out")
            elif set(sources := self.samples[name].stamp_sources) != {"header"}:
                counts = ", ".join(f"{count} {source}" for source, count in sources.items())
                notes.append(f"{name}: not every message has a stamp; times used: {counts}")
        if self.bag.record is None:
            events = [
                s[[0, -1]] - self.rig.streams[n].latency_ns for n, s in self._stamps_ns.items()
            ]
            head_s = max(self.span_ns[0] - int(np.min(events)), 0) / 1e9
            tail_s = max(int(np.max(events)) - self.span_ns[1], 0) / 1e9
            notes.append(
                f"cut to the span that the streams share: {head_s:.2f} s from the start "
                f"and {tail_s:.2f} s from the end"
            )
        return self.bag.warnings + notes

    @property
    def _stamps_ns(self) -> dict[str, Times]:
        return {name: series.stamps_ns for name, series in self.series.items()}
