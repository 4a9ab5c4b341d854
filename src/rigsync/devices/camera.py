"""What the camera drivers share: the calibration file, encoding, and noticing silence."""

from __future__ import annotations

import time
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeVar

from numpy.typing import NDArray

from rigsync.devices.device import CameraFrame, Device, DeviceError, Intrinsics, Options
from rigsync.spec.camera import CameraCalibration, load_calibration
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind
from rigsync.timing.stalls import silence_limit_s

JPEG_QUALITY = 90
SILENT_S = 5.0  # Some cameras take seconds over their first frame.

OptionsT = TypeVar("OptionsT", bound=Options)


class CameraDevice(Device[OptionsT]):
    kinds: ClassVar[tuple[Kind, ...]] = (Kind.CAMERA,)

    def __init__(self, rig_file: RigFile, options: dict[str, OptionsT]) -> None:
        """Note each stream's rate, without opening the camera.

        Raise a `UsageError` if a stream has no `rate_hz`, or two streams of one kind name this
        camera.
        """
        super().__init__(rig_file, options)
        self._heard_s: dict[str, float] = {}
        self._numbers: dict[str, int] = {}
        self.rates_hz = {name: self.declared_rate_hz(name) for name in options}
        roles: dict[Kind, str] = {}
        for name, stream in self.streams.items():
            if (first := roles.setdefault(stream.kind, name)) != name:
                remedy = "Name each camera once. `rigsync devices` lists them."
                raise self.rig_error("driver", f"'{first}' has this camera too", remedy, name)

    @cached_property
    def _calibrations(self) -> dict[str, CameraCalibration | None]:
        """Load each stream's lens calibration, by stream. It is None for one that names no file."""
        return {name: load_calibration(self.rig_file, name) for name in self.streams}

    def begin(self) -> None:
        """Reset the watch for silence and for lost frames, as the camera starts streaming."""
        self._heard_s = dict.fromkeys(self.streams, time.monotonic())
        self._numbers = {}

    def count(self, stream: str, number: int) -> None:
        """Note that a stream has just sent the frame that the camera numbers `number`.

        Any numbers skipped since the last frame are counted as lost, and the watch for silence
        starts again.
        """
        self.lost[stream] += max(0, number - self._numbers.get(stream, number) - 1)
        self._numbers[stream], self._heard_s[stream] = number, time.monotonic()

    def require_frames(self) -> None:
        """Raise a `DeviceError` if any of the camera's streams has sent no frame for too long.

        That is `SILENT_S`, or three frame periods if those are longer.
        """
        for name, heard_s in self._heard_s.items():
            limit_s = silence_limit_s(self.rates_hz[name], SILENT_S)
            if time.monotonic() - heard_s > limit_s:
                remedy = "Check its cable, and give it a USB controller of its own."
                raise DeviceError(f"The camera '{name}' sent no frame for {limit_s:g} s", remedy)

    def lens(self, stream: str, width: int, height: int) -> Intrinsics | None:
        """Return the intrinsics from the stream's calibration file, if it has one.

        Raise an error if the file is for another image size or distortion model.
        """
        if (calibration := self._calibrations[stream]) is None:
            return None
        if calibration.distortion_model != "plumb_bob":
            cause = f"our drivers cannot publish the model '{calibration.distortion_model}'"
            raise self.rig_error("camera_info", cause, "Calibrate the camera as plumb_bob.", stream)
        if calibration.size != (width, height):
            sizes = "{}x{}, but it is calibrated for {}x{}".format(width, height, *calibration.size)
            remedy = "Go back to that size, or remove 'camera_info' and scan the board again."
            raise DeviceError(f"The camera '{stream}' gives {sizes}", remedy)
        fx, _, cx, _, fy, cy, *_ = calibration.camera_matrix.data
        return Intrinsics(fx, fy, cx, cy, calibration.distortion_coefficients.data)


def colour_frame(
    stream: str,
    stamp_ns: int,
    bgr: NDArray[Any],
    encoding: Literal["jpeg", "rgb8"],
    lens: Intrinsics | None,
    quality: int = JPEG_QUALITY,
) -> CameraFrame:
    """Wrap BGR pixels as a camera's frame, encoded as JPEG or as raw RGB."""
    import cv2  # It is slow to load, and V4L2 cameras never come here.

    if encoding == "jpeg":
        data = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()
    else:
        data = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB).tobytes()
    return CameraFrame(stream, stamp_ns, data, encoding, bgr.shape[1], bgr.shape[0], lens)
