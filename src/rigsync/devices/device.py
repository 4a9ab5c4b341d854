"""What every device gives to the driver node: stamped samples, free of ROS."""

from __future__ import annotations

import errno
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from rigsync.devices.host_clock import HostClock
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.model import Model
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, StampSource
from rigsync.timing.device_clock import DeviceClock

MAX_BLOCK_S = 0.1


class DeviceError(DataError):
    """A device is unplugged, busy, missing or forbidden, which may pass.

    The driver node shows it on diagnostics, calls `close`, and tries `open` again until it works.
    """

    @classmethod
    def of_path(cls, path: object, error: OSError, group: str) -> DeviceError:
        """Return an error with a remedy for an `OSError` on the device file at `path`.

        `group` is the Unix group that usually owns such files, dialout or video. A user who lacks
        permission is told to join it.
        """
        if error.errno == errno.ENOENT:
            return cls(f"{path} is missing", "Plug it in, or find its path with: rigsync devices")
        if error.errno in (errno.EACCES, errno.EPERM):
            remedy = f"Run 'sudo usermod -aG {group} $USER', then log in again."
            return cls(f"This user may not open {path}", remedy)
        if error.errno in (errno.EBUSY, errno.EAGAIN):
            return cls(f"{path} is busy", f"End the program that holds it. See: fuser -v {path}")
        if error.errno in (errno.ENOTTY, errno.EISDIR):
            return cls(f"{path} is not such a device", "Find its path with: rigsync devices")
        cause = f"{path} was unplugged or has failed ({error.strerror or error})"
        return cls(cause, "Check its cable and power.")


@dataclass(frozen=True)
class Probe:
    """What `Device.probe` learnt. Each warning is a sentence with its remedy."""

    found: str = ""  # such as "6 servos on /dev/ttyACM0"
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measurement:
    """Numbers, in the order of the stream's `fields`."""

    stream: str
    stamp_ns: int
    values: list[float]
    frame: str = ""  # in place of the stream's


class HeardJoints(NamedTuple):
    """One JointState of another stream."""

    stamp_ns: int
    positions: dict[str, float]
    frame: str = ""
    is_from_another: bool = False  # than the publisher of the one before


# What has arrived since the last call, and why that topic cannot be trusted, if so.
Listener = Callable[[], tuple[list[HeardJoints], str]]


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera in pixels, with OpenCV's five distortion coefficients."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5


@dataclass(frozen=True)
class CameraFrame:
    """A JPEG file, or rows of pixels with no padding."""

    stream: str
    stamp_ns: int
    data: bytes
    encoding: Literal["jpeg", "rgb8", "yuv422_yuy2", "16UC1"]
    width: int
    height: int
    intrinsics: Intrinsics | None = None


Sample = Measurement | CameraFrame


def silence() -> tuple[list[HeardJoints], str]:
    """Return no joint messages and no reason to distrust them, as an unconnected `Listener`."""
    return [], ""


class Options(Model):
    """The keys under a stream's `driver:`. Each device adds its own."""

    type: str

    @property
    def address(self) -> str | None:
        """Return None. A subclass returns the port or serial number that identifies its device.

        Streams of one type and address share one device. With None, each stream has its own.
        """
        return None


OptionsT = TypeVar("OptionsT", bound=Options)


class Device(ABC, Generic[OptionsT]):
    """One piece of hardware, which feeds one stream or several.

    The constructor checks the rig file and touches no hardware; `open` does that. Stamps are on
    the rig clock, and the stream's `latency_ms` is never subtracted from them.

    After a `DeviceError` from `open` or `read`, the same object is closed and opened again. So
    `close` must cope with a device that is half open or gone, and `lost` keeps counting. A device
    whose loss shows only as silence should raise one itself. Any other error ends the node.

    A device that `connects_on_request` is opened once when the rig starts, and after that only
    when an operator asks. Set that where `open` can move or drop an arm.
    """

    options_model: type[OptionsT]
    kinds: ClassVar[tuple[Kind, ...]]
    stamp_source = StampSource.UNKNOWN
    connects_on_request = False

    def __init__(self, rig_file: RigFile, options: dict[str, OptionsT]) -> None:
        """Keep the rig file and the driver's `options`, by stream, without touching hardware.

        The first stream gives the device its `name`, `stream` and `settings`.
        """
        self.rig_file, self.options = rig_file, options
        self.streams = {name: rig_file.rig.streams[name] for name in options}
        # Of its first stream, which for most devices is the only one.
        self.name = next(iter(options))
        self.stream, self.settings = self.streams[self.name], options[self.name]
        self.host = HostClock()
        self.lost: Counter[str] = Counter()  # Samples known to be missing, by stream.
        self.clocks: dict[str, DeviceClock] = {}  # For each stream that is stamped by a counter.
        # The streams of joints that it needs to hear. The driver node puts their listeners in.
        self.inputs: dict[str, Listener] = {}

    @abstractmethod
    def open(self) -> None:
        """Start sampling, or raise a `DeviceError` that says why not."""

    @abstractmethod
    def read(self) -> list[Sample]:
        """Return the samples that have come since the last call, oldest first.

        Return within about `MAX_BLOCK_S`, with an empty list if need be. Raise a `DeviceError` if
        the device has failed or is gone.
        """

    def close(self) -> None:
        """Release the hardware. Safe to call at any time, and twice."""

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return further values for a stream's status. By default there are none.

        Text under the key "warning" makes the status a warning, and becomes its message.

        It is also called while the device is closed, and must not block.
        """
        return {}

    def probe(self) -> Probe:
        """Open and close the device to see that it works, and return its address as what was found.

        Call it on a closed device. It must leave it closed, and move nothing. Override this where
        there is more to tell, or where `open` changes the hardware.

        Raise a `DeviceError` if the device or its calibration is not fit to record.
        """
        try:
            self.open()
        finally:
            self.close()
        return Probe(found=self.settings.address or "")

    def rig_error(self, key: str, cause: str, remedy: str, stream: str = "") -> UsageError:
        """Make an error that names the rig file's line of a key, such as "driver.port".

        The key is that of `stream`, or else of the device's first stream.
        """
        at = "streams", stream or self.name, *filter(None, key.split("."))
        return self.rig_file.error(at, cause, remedy)

    def declared_rate_hz(self, stream: str) -> float:
        """Return a stream's `rate_hz`, for a device that has to be given its rate.

        Raise a `UsageError` if the rig file gives none.
        """
        if (rate_hz := self.streams[stream].rate_hz) is None:
            raise self.rig_error("", "this device needs a rate", "Add 'rate_hz'.", stream)
        return rate_hz
