"""A V4L2 camera, such as any USB one, with the stamps and sequence numbers of its buffers."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import re
import time
from pathlib import Path
from typing import Literal

from pydantic import Field

from rigsync.devices import videodev as v
from rigsync.devices.camera import CameraDevice
from rigsync.devices.device import MAX_BLOCK_S, CameraFrame, DeviceError, Options, Probe, Sample
from rigsync.spec.rig import RATE_MATCH
from rigsync.spec.stream import Pixels
from rigsync.spec.vocabulary import StampSource

BUFFERS = 16  # How many frames the node may fall behind before one is lost.
STAMP_SLACK_NS = 500_000_000
HARDWARE_STAMPS = Path("/sys/module/uvcvideo/parameters/hwtimestamps")

# Key: the control and its steps a unit, then the control and value that end its automatic mode.
_CONTROLS = {
    "exposure_ms": (
        v.V4L2_CID_EXPOSURE_ABSOLUTE,
        10,
        (v.V4L2_CID_EXPOSURE_AUTO, v.V4L2_EXPOSURE_MANUAL),
    ),
    "focus": (v.V4L2_CID_FOCUS_ABSOLUTE, 1, (v.V4L2_CID_FOCUS_AUTO, 0)),
    "gain": (v.V4L2_CID_GAIN, 1, (v.V4L2_CID_AUTOGAIN, 0)),
    "white_balance_k": (
        v.V4L2_CID_WHITE_BALANCE_TEMPERATURE,
        1,
        (v.V4L2_CID_AUTO_WHITE_BALANCE, 0),
    ),
}


class V4l2Options(Options):
    """A V4L2 camera, such as any USB one. Multi-planar devices are not supported.

    uvcvideo flags every stamp as the start of exposure, which by default it is not. So the driver
    reports the module's `hwtimestamps` as `hardware_stamps`. If that is `off`, a stamp is when the
    kernel handled the frame's first USB packet. If it is `on`, it is the camera's own time, but for
    the first frames and for a camera that sends no times the kernel falls back without saying so.
    `host_stamps` counts the stamps that were on no known clock, and were replaced by the time of
    reading. A frame that is dropped inside the camera may not count as `lost`.

    Attributes:
        device: Best a path under `/dev/v4l/by-id`.
        width, height: The image's size.
        format: `mjpeg` is published as the camera sent it, and `yuyv` as an `Image` in
            `yuv422_yuy2`.
        exposure_ms: Fixes the exposure, in steps of 0.1 ms. Automatic exposure makes the latency
            vary.
        focus, gain: Fixes it, in the camera's own units.
        white_balance_k: Fixes the colour temperature.
    """

    device: Path
    width: Pixels = 640
    height: Pixels = 480
    format: Literal["mjpeg", "yuyv"] = "mjpeg"
    exposure_ms: float | None = Field(None, gt=0)
    focus: int | None = None
    gain: int | None = None
    white_balance_k: int | None = None

    @property
    def address(self) -> str:
        """Return the path of the video device, as the rig file gives it."""
        return str(self.device)


class V4l2Camera(CameraDevice[V4l2Options]):
    options_model = V4l2Options
    _file: v.VideoFile | None = None
    _card = _hardware_stamps = ""
    _host_stamps = 0

    def open(self) -> None:
        """Open the video device, set its format, rate and controls, and start streaming.

        Raise a `DeviceError` if it is missing or busy, lacks what the rig file asks for, or finds
        no USB bandwidth.
        """
        try:
            self._file = file = v.VideoFile(self.settings.device)
            self._identify(file)
            self._set_format(file)
            self._set_rate(file)
            self._maps = self._queue_buffers(file)
            self._started_ns = time.monotonic_ns()
            file.call(v.VIDIOC_STREAMON, ctypes.c_uint32(v.V4L2_BUF_TYPE_VIDEO_CAPTURE))
            self._set_controls(file)  # Last, because starting resets them in some cameras.
        except OSError as error:
            raise self._worded(error) from None
        self.begin()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def read(self) -> list[Sample]:
        """Return the next frame undecoded, or nothing if none comes within `MAX_BLOCK_S`.

        A damaged frame is left out, and counts as lost, as do skipped sequence numbers. Raise a
        `DeviceError` if the camera has failed, or has been silent for some seconds.
        """
        assert self._file is not None
        try:
            if not self._file.wait(MAX_BLOCK_S):
                raise BlockingIOError
            buffer = self._file.call(v.VIDIOC_DQBUF, _buffer())
            data = self._maps[buffer.index][: buffer.bytesused]
            sequence, flags, stamp_ns = buffer.sequence, buffer.flags, self._stamp(buffer)
            self._file.call(v.VIDIOC_QBUF, _buffer(buffer.index))
        except BlockingIOError:
            self.require_frames()
            return []
        except OSError as error:
            raise self._worded(error) from None
        self.count(self.name, sequence)
        frame = None if flags & v.V4L2_BUF_FLAG_ERROR else self._frame(data, stamp_ns)
        self.lost[self.name] += frame is None
        return [frame] if frame else []

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return `hardware_stamps` (on, off or unknown) and the count of `host_stamps`.

        Those are the frames that were stamped when read, because their own stamps were not
        plausible.
        """
        return {"hardware_stamps": self._hardware_stamps, "host_stamps": self._host_stamps}

    def probe(self) -> Probe:
        """Start and stop the camera, and return its name, path and state of hardware stamps.

        There is a warning if the path is like /dev/video0, whose number may change at a restart.
        """
        path = super().probe().found
        description = f"{self._card} on {path}, hardware stamps {self._hardware_stamps}"
        if re.fullmatch(r"/dev/video\d+", path):
            warning = f"{path} may be another camera after a restart. See: rigsync devices"
            return Probe(description, warnings=(warning,))
        return Probe(description)

    def _identify(self, file: v.VideoFile) -> None:
        """Note the camera's name, and set `stamp_source` by whether hardware stamps are on.

        Raise a `DeviceError` if the device gives no images.
        """
        capability = file.call(v.VIDIOC_QUERYCAP, v.Capability())
        self._card = capability.card.decode(errors="replace")
        if not v.can_capture(capability):
            cause = f"{self.settings.device} gives no images; it may be a camera's metadata"
            raise DeviceError(cause, "Find the camera's path with: rigsync devices")
        # uvcvideo flags every buffer "start of exposure". Only this parameter says whether it is.
        self._hardware_stamps = "unknown"
        if capability.driver == b"uvcvideo":
            with contextlib.suppress(OSError):
                self._hardware_stamps = "on" if int(HARDWARE_STAMPS.read_text()) else "off"
        is_on = self._hardware_stamps == "on"
        self.stamp_source = StampSource.DEVICE if is_on else StampSource.KERNEL

    def _set_format(self, file: v.VideoFile) -> None:
        """Set the rig file's pixel format and size, and load the lens calibration for that size.

        Raise a `DeviceError` if the camera answers with another format or size.
        """
        name, width, height = self.settings.format, self.settings.width, self.settings.height
        pix = file.call(v.VIDIOC_S_FMT, v.capture_format(name, width, height)).fmt.pix
        # A driver never refuses: it answers with the nearest that it has.
        if (pix.pixelformat, pix.width, pix.height) != (v.FORMATS[name], width, height):
            code = pix.pixelformat.to_bytes(4, "little").decode(errors="replace")
            offer = {number: key for key, number in v.FORMATS.items()}.get(pix.pixelformat, code)
            raise self._lacks(f"{name} at {width}x{height}", f"{offer} at {pix.width}x{pix.height}")
        self._row_bytes = max(pix.bytesperline, 2 * width)
        self._lens = self.lens(self.name, width, height)

    def _set_rate(self, file: v.VideoFile) -> None:
        """Set the rig file's frame rate, and raise a `DeviceError` if the camera picks another.

        A device whose rate cannot be set, such as a capture card, is accepted unchecked.
        """
        rate_hz = self.rates_hz[self.name]
        parm = v.StreamParm(v.V4L2_BUF_TYPE_VIDEO_CAPTURE)
        period = parm.parm.capture.timeperframe
        period.numerator, period.denominator = 1000, round(rate_hz * 1000)
        try:
            file.call(v.VIDIOC_S_PARM, parm)
        except OSError as error:
            if error.errno == errno.ENOTTY:  # The rate is fixed, as a capture card's is.
                return
            raise
        if period.numerator and period.denominator:
            given_hz = period.denominator / period.numerator
            if abs(given_hz / rate_hz - 1) > RATE_MATCH:
                raise self._lacks(f"{rate_hz:g} Hz in this format and size", f"{given_hz:g} Hz")

    def _queue_buffers(self, file: v.VideoFile) -> list[mmap.mmap]:
        """Map the kernel's capture buffers into memory, and queue them all."""
        request = v.RequestBuffers(BUFFERS, v.V4L2_BUF_TYPE_VIDEO_CAPTURE, v.V4L2_MEMORY_MMAP)
        maps = []
        for index in range(file.call(v.VIDIOC_REQBUFS, request).count):
            maps.append(file.map(file.call(v.VIDIOC_QUERYBUF, _buffer(index))))
            file.call(v.VIDIOC_QBUF, _buffer(index))
        return maps

    def _set_controls(self, file: v.VideoFile) -> None:
        """Set the rig file's controls, such as exposure, and turn their automatic modes off.

        Where it can, it also keeps the camera from lowering its frame rate in dim light.

        Raise a `DeviceError` if the camera lacks a control, or a value is out of range.
        """
        # Left on, this lets a camera drop its rate in dim light.
        with contextlib.suppress(OSError):
            file.call(v.VIDIOC_S_CTRL, v.V4l2Control(v.V4L2_CID_EXPOSURE_AUTO_PRIORITY, 0))
        for key, (control, steps, manual) in _CONTROLS.items():
            if (value := getattr(self.settings, key)) is None:
                continue
            with contextlib.suppress(OSError):  # It may have no automatic mode.
                file.call(v.VIDIOC_S_CTRL, v.V4l2Control(*manual))
            try:
                limits = file.call(v.VIDIOC_QUERYCTRL, v.QueryCtrl(control))
                if not limits.minimum <= value * steps <= limits.maximum:
                    span = f"from {limits.minimum / steps:g} to {limits.maximum / steps:g}"
                    raise DeviceError(f"{self._card} has no {key} of {value:g}", f"Use one {span}.")
                file.call(v.VIDIOC_S_CTRL, v.V4l2Control(control, round(value * steps)))
            except OSError as error:
                if error.errno == errno.ENODEV:
                    raise
                cause = f"{self._card} does not let '{key}' be set ({error.strerror})"
                raise DeviceError(cause, "Remove it from the rig file.") from None

    def _stamp(self, buffer: v.Buffer) -> int:
        """Return a buffer's capture time in ns on the wall clock, or now if that is not plausible.

        Falling back to now is counted, and sets `stamp_source` to the host until the camera is
        opened again.
        """
        now_ns, epoch_ns = self.host.now()
        stamp_ns: int = buffer.timestamp.tv_sec * 10**9 + buffer.timestamp.tv_usec * 1000
        if buffer.flags & v.V4L2_BUF_FLAG_TIMESTAMP_MASK == v.V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC:
            # With `clock=realtime`, uvcvideo still flags its stamps as monotonic.
            for rig_ns in stamp_ns + epoch_ns, stamp_ns:
                if self._started_ns + epoch_ns - STAMP_SLACK_NS < rig_ns < now_ns + STAMP_SLACK_NS:
                    return rig_ns
        self.stamp_source = StampSource.HOST  # The label is that of the worst stamp since `open`.
        self._host_stamps += 1
        return now_ns

    def _frame(self, data: bytes, stamp_ns: int) -> CameraFrame | None:
        """Build a frame from a buffer, or return None if the buffer was cut short."""
        size = width, height = self.settings.width, self.settings.height
        if self.settings.format == "mjpeg":
            if not data.startswith(b"\xff\xd8") or data.rfind(b"\xff\xd9") < 0:
                return None
            return CameraFrame(self.name, stamp_ns, data, "jpeg", *size, self._lens)
        if len(data) < self._row_bytes * height:
            return None
        starts = range(0, self._row_bytes * height, self._row_bytes)
        data = b"".join(data[start : start + 2 * width] for start in starts)
        return CameraFrame(self.name, stamp_ns, data, "yuv422_yuy2", *size, self._lens)

    def _lacks(self, wanted: str, nearest: str) -> DeviceError:
        """Make the error for a camera that lacks a wanted mode, naming its nearest one."""
        path = self.settings.device
        remedy = f"Ask for that, or list its modes with: v4l2-ctl -d {path} --list-formats-ext"
        return DeviceError(f"{self._card} has no {wanted}; the nearest is {nearest}", remedy)

    def _worded(self, error: OSError) -> DeviceError:
        """Turn an error of the video device into one with a cause and a remedy."""
        if error.errno == errno.ENOSPC:
            remedy = (
                "Move it to another USB controller, as `lsusb -t` lists them. A hub does not help, "
                "and in mjpeg many cameras reserve their most at any size."
            )
            return DeviceError(f"The USB bus has no bandwidth left for {self._card}", remedy)
        return DeviceError.of_path(self.settings.device, error, "video")


def _buffer(index: int = 0) -> v.Buffer:
    """Describe one memory-mapped V4L2 capture buffer, for an ioctl."""
    return v.Buffer(index=index, type=v.V4L2_BUF_TYPE_VIDEO_CAPTURE, memory=v.V4L2_MEMORY_MMAP)
