"""A video file or any camera that OpenCV opens. It knows no better stamp than when it read."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Literal

import cv2

from rigsync.devices.camera import CameraDevice, colour_frame
from rigsync.devices.device import MAX_BLOCK_S, DeviceError, Options, Sample
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import Pixels
from rigsync.spec.vocabulary import StampSource

_SIZE = {"width": cv2.CAP_PROP_FRAME_WIDTH, "height": cv2.CAP_PROP_FRAME_HEIGHT}


class OpenCvOptions(Options):
    """A video file, or any camera that OpenCV opens. Lost frames cannot be counted.

    Attributes:
        source: A video file, relative to the rig file, which plays at `rate_hz`; or a camera's
            path, number or URL.
        width, height: Asked of a camera, and checked. By default, the source's own.
        encoding: JPEG has quality 90.
        loop: Repeat a file. Otherwise the stream falls silent at its end.
    """

    source: str
    width: Pixels | None = None
    height: Pixels | None = None
    encoding: Literal["jpeg", "rgb8"] = "jpeg"
    loop: bool = False


class OpenCvCamera(CameraDevice[OpenCvOptions]):
    options_model = OpenCvOptions
    stamp_source = StampSource.HOST

    def __init__(self, rig_file: RigFile, options: dict[str, OpenCvOptions]) -> None:
        super().__init__(rig_file, options)
        source = self.settings.source
        is_path = not source.isdecimal() and "://" not in source
        self._path: Path | None = rig_file.beside(source) if is_path else None
        self._rate_hz = self.rates_hz[self.name]
        self._capture = cv2.VideoCapture()
        self._is_file = self._has_ended = False
        self._due_s = 0.0

    def open(self) -> None:
        """Open the camera or URL, or start the video file from its beginning.

        It also limits OpenCV to one thread in this process. Raise a `DeviceError` if the source
        cannot be opened.
        """
        cv2.setNumThreads(1)  # Worker threads spin between frames, which wastes CPU.
        self._is_file, self._has_ended = bool(self._path and self._path.is_file()), False
        self._start()
        self._due_s = time.monotonic()

    def close(self) -> None:
        self._capture.release()

    def read(self) -> list[Sample]:
        """Return the next frame, stamped when it was grabbed. A camera blocks until it has one.

        A file is played at the stream's `rate_hz`, so the result is empty while no frame is due. At
        its end it starts again with `loop`, and otherwise stays empty.

        Raise a `DeviceError` if no image comes, or its size is not the rig file's or the
        calibration's.
        """
        if self._is_file:
            wait_s = float("inf") if self._has_ended else self._due_s - time.monotonic()
            time.sleep(min(max(wait_s, 0), MAX_BLOCK_S))
            if wait_s > MAX_BLOCK_S:
                return []
            # After a stall the file goes on from where it was, without a burst.
            self._due_s = max(self._due_s, time.monotonic() - 1 / self._rate_hz) + 1 / self._rate_hz
        grabbed = self._capture.grab()
        if not grabbed and self._is_file:
            if not self.settings.loop:
                self._has_ended = True
                return []
            self._start()
            grabbed = self._capture.grab()
        stamp_ns = self.host.now()[0]  # before decoding, which takes longer
        decoded, bgr = self._capture.retrieve() if grabbed else (False, None)
        if not decoded or bgr is None:
            raise DeviceError(f"'{self.name}' gives no more images", "Check its cable or file.")
        height, width = bgr.shape[:2]
        if (self.settings.width or width, self.settings.height or height) != (width, height):
            remedy = "Correct 'width' and 'height', or remove them."
            raise DeviceError(f"'{self.name}' gives {width}x{height} images", remedy)
        lens = self.lens(self.name, width, height)
        return [colour_frame(self.name, stamp_ns, bgr, self.settings.encoding, lens)]

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return a `warning` if the video file has ended, and otherwise nothing."""
        return {"warning": "the file has ended; 'loop: true' repeats it"} if self._has_ended else {}

    def _start(self) -> None:
        """Open the camera, file or URL, and ask a camera for the size and rate of the rig file.

        A URL also turns OpenCV's logging off for the whole process, since it would show a password.

        Raise a `DeviceError` if it cannot be opened.
        """
        source = self.settings.source
        if self._path:
            try:  # OpenCV would not say what is wrong.
                os.close(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
            except OSError as error:
                raise DeviceError.of_path(self._path, error, "video") from None
        if "://" in source:  # Its warnings quote the URL, password and all.
            getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # Jazzy's has it at the top.
        if source.isdecimal():
            self._capture.open(int(source))
        else:
            self._capture.open(str(self._path or source))
        if not self._capture.isOpened():
            remedy = "Check that 'source' is a video or a camera, and that no program holds it."
            raise DeviceError(f"OpenCV cannot open the source of '{self.name}'", remedy)
        if not self._is_file:
            for key, setting in _SIZE.items():
                if value := getattr(self.settings, key):
                    self._capture.set(setting, value)
            self._capture.set(cv2.CAP_PROP_FPS, self._rate_hz)
