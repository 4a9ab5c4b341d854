"""One bag, read and aligned under one rig: the start of every job."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.footage import read_series
from rigsync.bags.one_clock import OneClock, on_one_clock
from rigsync.bags.samples import Samples, read_samples
from rigsync.bags.series import Series
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.record import StreamRecord
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.timing.align import Alignment, align, shared_span
from rigsync.timing.sampling import Times


class Recording:
    """Each stage is worked out when it is first asked for."""

    def __init__(self, bag: Bag, rig_file: RigFile | None = None) -> None:
        self._is_override = rig_file is not None
        if rig_file is None:
            if bag.rig_text is None:
                raise UsageError(f"{bag.path} holds no rig file", "Give one with --rig.")
            rig_file = RigFile(bag.rig_text, f"The rig file in {bag.path}")
        self.bag = bag
        self.rig_file = rig_file

    @cached_property
    def rig(self) -> Rig:
        """The rig file that was given; or the bag's own, with the latencies of its sidecar."""
        rig = self.rig_file.rig
        if self._is_override:
            return rig
        streams = rig.streams | {
            name: rig.streams[name].model_copy(
                update={"latency_ms": stored.latency_ms, "calibration": stored.calibration}
            )
            for name, stored in self._calibrated.items()
        }
        return rig.model_copy(update={"streams": streams})

    @cached_property
    def _read(self) -> tuple[dict[str, Samples], int]:
        return read_samples(self.bag, self.rig)

    @property
    def samples(self) -> dict[str, Samples]:
        """As they arrived, each on whatever clock it was stamped with."""
        return self._read[0]

    @cached_property
    def clock(self) -> OneClock:
        return on_one_clock(self.rig, self.samples)

    @cached_property
    def series(self) -> dict[str, Series]:
        """The streams that have a usable sample."""
        every = {n: read_series(self.bag, self.rig, n, s) for n, s in self.clock.samples.items()}
        return {name: series for name, series in every.items() if len(series.stamps_ns)}

    @cached_property
    def origin_ns(self) -> int:
        """When the bag's first message came. Times that users read and type count from here."""
        return int(self.clock.from_received(np.array([self._read[1]]))[0])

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
        for name, stored in self._calibrated.items():
            filed_ms = self.rig_file.rig.streams[name].latency_ms
            if filed_ms != stored.latency_ms:
                winner = "the rig file given" if self._is_override else "the calibration"
                notes.append(
                    f"{name}: calibrated to {stored.latency_ms:g} ms where the rig file says "
                    f"{filed_ms:g} ms; {winner} was used"
                )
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
        return self.bag.warnings + self.clock.notes + notes

    @property
    def _calibrated(self) -> dict[str, StreamRecord]:
        stored = self.bag.record.streams if self.bag.record else {}
        return {n: s for n, s in stored.items() if s.calibration and n in self.rig_file.rig.streams}

    @property
    def _stamps_ns(self) -> dict[str, Times]:
        return {name: series.stamps_ns for name, series in self.series.items()}
