"""What every device gives to the driver node: stamped samples, free of ROS."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

from rigsync.spec.model import Model
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, StampSource
from rigsync.timing.device_clock import DeviceClock

MAX_BLOCK_S = 0.1


@dataclass(frozen=True)
class Reading:
    """Numbers, in the order of the stream's `fields`."""

    stream: str
    stamp_ns: int
    values: list[float]


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera in pixels, with OpenCV's five distortion coefficients."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5


@dataclass(frozen=True)
class Frame:
    """A JPEG file, or rows of pixels with no padding."""

    stream: str
    stamp_ns: int
    data: bytes
    encoding: Literal["jpeg", "rgb8", "16UC1"]
    width: int
    height: int
    intrinsics: Intrinsics | None = None


Sample = Reading | Frame


class Options(Model):
    """The keys under a stream's `driver:`. Each device adds its own."""

    type: str

    @property
    def address(self) -> str | None:
        """A port or serial number. Streams of one type and address share one device."""
        return None


OptionsT = TypeVar("OptionsT", bound=Options)


class Device(ABC, Generic[OptionsT]):
    """One piece of hardware, which feeds one stream or several.

    The constructor checks the rig file and touches no hardware; `open` does that. Stamps are on
    the rig clock, and the stream's `latency_ms` is never subtracted from them.
    """

    options_model: type[OptionsT]
    kinds: ClassVar[tuple[Kind, ...]]
    stamp_source = StampSource.UNKNOWN

    def __init__(self, rig_file: RigFile, options: dict[str, OptionsT]) -> None:
        self.options = options
        self.streams = {name: rig_file.rig.streams[name] for name in options}
        self.lost: Counter[str] = Counter()  # Samples known to be missing, by stream.
        self.clocks: dict[str, DeviceClock] = {}  # For each stream that is stamped by a counter.

    @abstractmethod
    def open(self) -> None:
        """Start sampling, or raise a `RigsyncError` that says why not."""

    @abstractmethod
    def read(self) -> list[Sample]:
        """The next samples, oldest first. Returns within about `MAX_BLOCK_S`, empty if need be."""

    def close(self) -> None:
        """Release the hardware."""
