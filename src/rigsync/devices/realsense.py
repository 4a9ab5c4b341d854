"""A RealSense camera's colour and depth, stamped at mid-exposure by its own clock."""

from __future__ import annotations

import contextlib
import queue
from typing import Any, Literal

import numpy as np
from pydantic import Field

from rigsync.devices.camera import CameraDevice, colour_frame
from rigsync.devices.device import (
    MAX_BLOCK_S,
    CameraFrame,
    DeviceError,
    Intrinsics,
    Options,
    Probe,
    Sample,
)
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import Pixels
from rigsync.spec.vocabulary import Kind, StampSource
from rigsync.timing.device_clock import DeviceClock

WRAP_US = 1 << 32
# Key: the SDK's option, and the one that ends its automatic mode.
_CONTROLS = {
    "exposure_ms": ("exposure", "enable_auto_exposure"),
    "gain": ("gain", "enable_auto_exposure"),
    "white_balance_k": ("white_balance", "enable_auto_white_balance"),
}
_NO_METADATA = (
    "frames carry no metadata, so they are stamped on arrival; "
    "install librealsense's kernel patches for device stamps"
)


class RealSenseOptions(Options):
    """A RealSense camera. A `camera` and a `depth` stream with one `serial` share it.

    `stamped_at` on `diagnostics` is `mid_exposure`, `readout`, or `arrival` when frames carry no
    metadata. Without `mid_exposure`, automatic exposure changes the latency. Depth is scaled by
    `depth_scale_m` to millimetres, and is not aligned to the colour image. Both streams publish the
    factory intrinsics, unless they have a `camera_info` file.

    pyrealsense2 holds a copy of Fast DDS. In a program of your own, call `rclpy.init()` before
    importing it, or Python may crash at exit.

    Attributes:
        serial: The camera's serial number.
        width, height: This stream's image size.
        encoding: For colour. JPEG has quality 90.
        exposure_ms, gain: Either one ends automatic exposure. On a D405, both streams share them.
        white_balance_k: Fixes the colour temperature.
    """

    serial: str
    width: Pixels = 640
    height: Pixels = 480
    encoding: Literal["jpeg", "rgb8"] = "jpeg"
    exposure_ms: float | None = Field(None, gt=0)
    gain: int | None = None
    white_balance_k: int | None = None

    @property
    def address(self) -> str:
        """Return the serial number, by which colour and depth streams share one camera."""
        return self.serial


def sdk() -> Any:
    """Import pyrealsense2 on first use, so that a host without it can check the rig file.

    Raise a `UsageError` if it is not installed.
    """
    try:
        import pyrealsense2
    except ImportError as error:
        remedy = "Install rigsync with the extra 'realsense', and the system's libusb-1.0."
        raise UsageError(f"RealSense cameras need pyrealsense2 ({error})", remedy) from None
    return pyrealsense2


def attached(context: Any) -> dict[str, Any]:
    """Return the attached cameras by serial number, without any that is busy or forbidden."""
    serials, devices = {}, context.query_devices()
    for index in range(len(devices)):
        with contextlib.suppress(RuntimeError):
            device = devices[index]
            serials[device.get_info(sdk().camera_info.serial_number)] = device
    return serials


class RealSense(CameraDevice[RealSenseOptions]):
    """Sensors are opened one by one. The SDK's pipeline would hold frames back to pair them."""

    options_model = RealSenseOptions
    kinds = (Kind.CAMERA, Kind.DEPTH)

    def __init__(self, rig_file: RigFile, options: dict[str, RealSenseOptions]) -> None:
        super().__init__(rig_file, options)
        self._sensors: list[Any] = []
        self._arrivals: queue.SimpleQueue[tuple[Any, int, int]] = queue.SimpleQueue()
        self._names: dict[Any, str] = {}
        self._lenses: dict[str, Intrinsics | None] = {}
        self._stamped_at: dict[str, str] = {}
        self._depth_scale_m = 0.0
        self._model = ""

    def open(self) -> None:
        """Find the camera by its serial number, set each stream's mode and controls, and start it.

        Raise a `DeviceError` if it is absent or busy, or lacks a mode or a control, and a
        `UsageError` if pyrealsense2 is missing.
        """
        rs, serial = sdk(), self.settings.serial
        try:
            self._context = rs.context()
            cameras = attached(self._context)
            if serial not in cameras:
                cause = f"No RealSense {serial} is attached (found: {', '.join(cameras) or 'none'})"
                remedy = "Plug it in, correct 'serial', or install librealsense's udev rules."
                raise DeviceError(cause, remedy)
            self._camera = cameras[serial]
            self._model = cameras[serial].get_info(rs.camera_info.name)
            sensors = cameras[serial].query_sensors()
            chosen: dict[int, list[Any]] = {}  # On a D405, one sensor gives both streams.
            for name in self.streams:
                index, profile = self._choose(name, sensors)
                chosen.setdefault(index, []).append(profile)
                self._set_controls(name, sensors[index])
            for index, profiles in chosen.items():
                self._start(sensors[index], profiles)
        except RuntimeError as error:
            remedy = "End any program that holds it, such as realsense-viewer, and check its cable."
            raise DeviceError(f"RealSense {serial} cannot start ({error})", remedy) from None
        self._stamped_at = {}
        self.begin()

    def close(self) -> None:
        """Stop and close the camera's sensors, ignoring errors, and drop any queued frames."""
        while self._sensors:
            sensor = self._sensors.pop()
            for step in sensor.stop, sensor.close:
                with contextlib.suppress(RuntimeError):
                    step()
        self._arrivals = queue.SimpleQueue()

    def read(self) -> list[Sample]:
        """Return the next colour or depth frame, or nothing if none comes within `MAX_BLOCK_S`.

        Depth is in 16-bit millimetres, with 0 where it is too far for that. If a stream has been
        silent for some seconds, close the camera, reset its hardware, and raise a `DeviceError`.
        """
        try:
            frame, *arrival = self._arrivals.get(timeout=MAX_BLOCK_S)
        except queue.Empty:
            self._reset_if_stalled()
            return []
        name = self._names[frame.profile.stream_type()]
        self.count(name, frame.frame_number)
        if self._arrivals.empty():  # One stream can stop while the other goes on.
            self._reset_if_stalled()
        stamp_ns, lens = self._stamp(name, frame, *arrival), self._lenses[name]
        pixels = np.asanyarray(frame.get_data())
        if self.streams[name].kind is Kind.CAMERA:
            return [colour_frame(name, stamp_ns, pixels, self.options[name].encoding, lens)]
        millimetres = np.rint(pixels * np.float32(self._depth_scale_m * 1000))
        data = np.where(millimetres <= 65535, millimetres, 0).astype("<u2").tobytes()
        return [CameraFrame(name, stamp_ns, data, "16UC1", pixels.shape[1], pixels.shape[0], lens)]

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return `stamped_at`: mid_exposure, readout, arrival, or '' before the first frame.

        A depth stream also has `depth_scale_m`, and stamps on arrival add a `warning`.
        """
        values: dict[str, object] = {"stamped_at": self._stamped_at.get(stream, "")}
        if self.streams[stream].kind is Kind.DEPTH:
            values["depth_scale_m"] = f"{self._depth_scale_m:g}"
        return values | ({"warning": _NO_METADATA} if values["stamped_at"] == "arrival" else {})

    def probe(self) -> Probe:
        """Start and stop the camera as a trial, and return its model and serial number."""
        serial = super().probe().found
        return Probe(f"{self._model} {serial}")

    def _choose(self, name: str, sensors: list[Any]) -> tuple[int, Any]:
        """Return the sensor's index and the stream profile with a stream's size and rate.

        It also keeps what `read` needs for the stream `name`: its intrinsics, from its calibration
        file or else the factory's, and its depth scale.

        Raise a `DeviceError` if the camera has no such mode.
        """
        rs, settings, stream = sdk(), self.options[name], self.streams[name]
        is_depth = stream.kind is Kind.DEPTH
        kind = (rs.stream.depth, rs.format.z16) if is_depth else (rs.stream.color, rs.format.bgr8)
        modes = {
            (video.width(), video.height(), video.fps()): (index, profile)
            for index, sensor in enumerate(sensors)
            for profile in sensor.get_stream_profiles()
            if (profile.stream_type(), profile.format()) == kind
            for video in [profile.as_video_stream_profile()]
        }
        wanted = (settings.width, settings.height, round(self.rates_hz[name]))
        if wanted not in modes:
            offers = ", ".join("{}x{} at {} Hz".format(*mode) for mode in sorted(modes)) or "none"
            cause = "{} has no {}x{} at {} Hz for '{}'".format(self._model, *wanted, name)
            raise DeviceError(cause, f"Use a USB 3 port, or one of: {offers}.")
        self._names[kind[0]] = name
        self._lenses[name] = self.lens(name, *wanted[:2]) or _factory_lens(modes[wanted][1])
        if is_depth:
            self._depth_scale_m = sensors[modes[wanted][0]].get_option(rs.option.depth_units)
        return modes[wanted]

    def _reset_if_stalled(self) -> None:
        """Close and reset a camera that has stopped sending frames, and raise its `DeviceError`.

        Opening a stalled camera again does not wake it.
        """
        try:
            self.require_frames()
        except DeviceError:
            self.close()
            with contextlib.suppress(RuntimeError):  # It may be unplugged.
                self._camera.hardware_reset()
            raise

    def _set_controls(self, name: str, sensor: Any) -> None:
        """Set the exposure, gain and white balance that the rig file gives for the stream `name`.

        Each one that is given turns its automatic mode off, and the others are left alone.

        Raise a `DeviceError` if the sensor lacks a control, or a value is out of range.
        """
        options = sdk().option
        for key, (control, automatic) in _CONTROLS.items():
            if (value := getattr(self.options[name], key)) is None:
                continue
            if not sensor.supports(option := getattr(options, control)):
                cause = f"{self._model} does not let '{key}' be set for '{name}'"
                raise DeviceError(cause, "Remove it from the rig file.")
            # A depth sensor counts microseconds, also for a D405's colour. Others count hundreds.
            steps_per_ms = 1000 if sensor.supports(options.depth_units) else 10
            steps = steps_per_ms if key == "exposure_ms" else 1
            limits = sensor.get_option_range(option)
            if not limits.min <= value * steps <= limits.max:
                span = f"from {limits.min / steps:g} to {limits.max / steps:g}"
                raise DeviceError(f"{self._model} has no {key} of {value:g}", f"Use one {span}.")
            if sensor.supports(getattr(options, automatic)):
                sensor.set_option(getattr(options, automatic), 0)
            sensor.set_option(option, round(value * steps))

    def _start(self, sensor: Any, profiles: list[Any]) -> None:
        """Start a sensor at a constant frame rate, and queue each frame with its arrival time."""
        sensor.open(profiles)
        self._sensors.append(sensor)
        # Left on, this lets the colour sensor drop its rate in dim light.
        if sensor.supports(priority := sdk().option.auto_exposure_priority):
            sensor.set_option(priority, 0)
        # On the SDK's thread, so that encoding one stream does not delay the other's arrivals.
        # The SDK lends a fixed number of frames, which bounds the queue.
        arrivals, host = self._arrivals, self.host
        sensor.start(lambda frame: arrivals.put((frame, *host.now())))

    def _stamp(self, name: str, frame: Any, arrival_ns: int, epoch_ns: int) -> int:
        """Return a frame's stamp: mid-exposure if that is known, else readout, else arrival.

        The stamp is in ns on the host's wall clock. The frame also feeds the fit of the camera's
        clock to that one, and updates `stamp_source`. `epoch_ns` is the wall time at which the
        monotonic clock was zero.
        """
        keys = sdk().frame_metadata_value
        readout_us, middle_us = (
            frame.get_frame_metadata(key) if frame.supports_frame_metadata(key) else None
            for key in (keys.frame_timestamp, keys.sensor_timestamp)
        )
        stamp_ns, point = arrival_ns, "arrival"
        if readout_us is not None:
            if name not in self.clocks:
                self.clocks[name] = DeviceClock(1e6, WRAP_US)
            # The clock is fitted to the readout, whose delay does not change with the exposure.
            stamp_ns = self.clocks[name].stamp(readout_us % WRAP_US, arrival_ns, epoch_ns)
            point = "readout"
            if middle_us is not None:
                before_us = (readout_us - middle_us + WRAP_US // 2) % WRAP_US - WRAP_US // 2
                stamp_ns, point = stamp_ns - before_us * 1000, "mid_exposure"
        self._stamped_at[name] = point
        on_arrival = "arrival" in self._stamped_at.values()
        self.stamp_source = StampSource.HOST if on_arrival else StampSource.DEVICE
        return stamp_ns


def _factory_lens(profile: Any) -> Intrinsics | None:
    """Return the intrinsics that the camera stores, or None if it has none or is a fisheye."""
    try:
        lens = profile.as_video_stream_profile().get_intrinsics()
    except RuntimeError:  # Some sizes are not calibrated.
        return None
    if lens.model in (sdk().distortion.ftheta, sdk().distortion.kannala_brandt4):
        return None
    return Intrinsics(lens.fx, lens.fy, lens.ppx, lens.ppy, tuple(lens.coeffs))
