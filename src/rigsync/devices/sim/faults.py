"""Faults that a simulated device can be given, to try checks and alarms on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from pydantic import Field, model_validator

from rigsync.devices.device import CameraFrame, Measurement, Sample
from rigsync.spec.model import Model, problem
from rigsync.spec.vocabulary import Word

Due = tuple[int, Sample]


class FaultKind(Word):
    SILENT = "silent"
    LOSS = "loss"
    DUPLICATES = "duplicates"
    BACKWARD = "backward"
    ZERO_STAMPS = "zero_stamps"
    CLOCK_JUMP = "clock_jump"
    CLOCK_DRIFT = "clock_drift"
    FROZEN = "frozen"
    NAN = "nan"
    OFFSET = "offset"
    SWELL = "swell"
    BLACK = "black"
    SATURATED = "saturated"
    RESIZED = "resized"
    CUT_SHORT = "cut_short"
    CORRUPT = "corrupt"


OF_NUMBERS = FaultKind.NAN, FaultKind.OFFSET, FaultKind.SWELL
OF_IMAGES = (
    FaultKind.BLACK,
    FaultKind.SATURATED,
    FaultKind.RESIZED,
    FaultKind.CUT_SHORT,
    FaultKind.CORRUPT,
)


class PlantedFault(Model):
    """A fault that a simulated device shows at regular times.

    Attributes:
        kind: `silent` sends no samples, `frozen` the same one again, and `zero_stamps` no stamps.
            `black` and those after it spoil images.
        start_s, end_s, every_s: It strikes from `start_s` to `end_s` of every `every_s` seconds on
            the rig clock.
        every_nth: For `loss`, `duplicates` and `backward`, which samples are lost, sent twice, or
            sent after the next.
        size: For `clock_jump` and `clock_drift`, the seconds that stamps are ahead, or gain each
            second. For `offset` and `swell`, how far the value is off, at once or smoothly.
        dimension: The index of the value that `nan`, `offset` and `swell` spoil.
    """

    kind: FaultKind
    start_s: float = Field(0.0, ge=0)
    end_s: float = 2.0
    every_s: float = Field(10.0, gt=0.001, le=1e6)
    every_nth: int = Field(13, ge=2)
    size: float = Field(1.0, ge=-1e6, le=1e6)
    dimension: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_a_span(self) -> PlantedFault:
        """Refuse a fault whose span is empty or longer than its period."""
        if not self.start_s < self.end_s <= self.every_s:
            raise problem("end_s", "the fault has no span", "Keep start_s < end_s <= every_s.")
        return self


class FaultPlanter:
    """Remembers what a fault needs of earlier samples, from one block to the next."""

    def __init__(self, fault: PlantedFault) -> None:
        self._fault, self._count = fault, 0
        self._first: Sample | None = None
        self._held: list[Sample] = []

    def plant(self, samples: Iterable[Due]) -> Iterator[Due]:
        """Yield the (due time, sample) pairs, with the fault applied to those stamped in its span.

        A fault may change, drop or repeat a sample, or hold it back until after the next.
        """
        fault = self._fault
        for due_ns, sample in samples:
            held, self._held = self._held, []
            at_s = sample.stamp_ns % round(fault.every_s * 1e9) / 1e9
            if fault.start_s <= at_s < fault.end_s:
                self._first, self._count = self._first or sample, self._count + 1
                sent = self._struck(sample, at_s - fault.start_s)
            else:
                self._first, self._count, sent = None, 0, [sample]
            yield from ((due_ns, sample) for sample in sent + held)

    def _struck(self, sample: Sample, since_s: float) -> list[Sample]:
        """Return what the fault leaves of one sample: nothing, a changed one, or several.

        `since_s` is the time since the fault's span began. A sample that is to come out of order is
        kept for `plant` to send later.
        """
        fault, is_nth = self._fault, self._count % self._fault.every_nth == 0
        match fault.kind:
            case FaultKind.SILENT:
                return []
            case FaultKind.LOSS:
                return [] if is_nth else [sample]
            case FaultKind.DUPLICATES:
                return [sample, sample] if is_nth else [sample]
            case FaultKind.BACKWARD:
                self._held = [sample] if is_nth else []
                return [] if is_nth else [sample]
            case FaultKind.ZERO_STAMPS:
                return [replace(sample, stamp_ns=0)]
            case FaultKind.CLOCK_JUMP | FaultKind.CLOCK_DRIFT:
                error_s = fault.size * (since_s if fault.kind is FaultKind.CLOCK_DRIFT else 1)
                return [replace(sample, stamp_ns=sample.stamp_ns + round(error_s * 1e9))]
            case FaultKind.FROZEN:
                return [replace(self._first or sample, stamp_ns=sample.stamp_ns)]
        if isinstance(sample, CameraFrame):
            return [_spoilt_image(sample, fault.kind)]
        return [_spoilt_reading(sample, fault, since_s / (fault.end_s - fault.start_s))]


def _spoilt_reading(reading: Measurement, fault: PlantedFault, progress: float) -> Measurement:
    """Return a copy of a reading with the fault added to one of its numbers.

    The number becomes NaN, or is offset by the fault's size. A swell rises to that size and falls
    again as `progress` goes from 0 to 1.
    """
    shares = {FaultKind.NAN: math.nan, FaultKind.SWELL: math.sin(math.pi * progress)}
    values = list(reading.values)
    values[fault.dimension] += fault.size * shares.get(fault.kind, 1.0)
    return replace(reading, values=values)


def _spoilt_image(frame: CameraFrame, kind: FaultKind) -> CameraFrame:
    """Return a frame with a simulated fault, such as a cut-off JPEG or a black image."""
    if kind in (FaultKind.CUT_SHORT, FaultKind.CORRUPT):
        end_marker = frame.data[-2:] if kind is FaultKind.CORRUPT else b""
        return replace(frame, data=frame.data[:100] + end_marker)
    scale = 2 if kind is FaultKind.RESIZED else 1
    width, height = frame.width * scale, frame.height * scale
    level = {FaultKind.BLACK: 2, FaultKind.SATURATED: 253}.get(kind, 100)
    # A real sensor has noise even then, so the images are not frozen as well.
    noise = np.random.default_rng(frame.stamp_ns).integers(-2, 3, (height, width, 3))
    pixels = (level + noise).astype(np.uint8)
    data = cv2.imencode(".jpg", pixels)[1] if frame.encoding == "jpeg" else pixels
    return replace(frame, data=data.tobytes(), width=width, height=height)
