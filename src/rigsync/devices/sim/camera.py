"""The simulated camera: on the hand for `mount: wrist`, otherwise above the table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import cv2
from pydantic import Field

from rigsync.devices.device import CameraFrame
from rigsync.devices.sim.base import SimDevice, SimOptions
from rigsync.devices.sim.renderer import Renderer
from rigsync.devices.sim.time_code import write_time_code
from rigsync.devices.sim.world import Ints
from rigsync.spec.vocabulary import Kind, Mount

_JPEG_SETTINGS = (cv2.IMWRITE_JPEG_QUALITY, 85)


class CameraOptions(SimOptions):
    width: int = Field(640, ge=64, le=1920)
    height: int = Field(480, ge=48, le=1440)
    encoding: Literal["jpeg", "rgb8"] = "jpeg"


class SimCamera(SimDevice[CameraOptions]):
    options_model = CameraOptions
    kinds = (Kind.CAMERA,)

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.settings.width, self.settings.height, self.stream.mount is Mount.WRIST)

    def open(self) -> None:
        cv2.setNumThreads(1)  # Worker threads spin between frames, which wastes CPU.
        self.renderer  # noqa: B018 - paints the scene now, so that the first frames are not late
        super().open()

    def _measure(self, event_ns: Ints, stamp_ns: Ints) -> Iterator[CameraFrame]:
        encoding, size = self.settings.encoding, (self.settings.width, self.settings.height)
        poses = self.world.joints(event_ns)
        for event, stamp, joints in zip(event_ns.tolist(), stamp_ns.tolist(), poses, strict=True):
            bgr = self.renderer.draw(joints)
            write_time_code(bgr, event)
            if encoding == "jpeg":
                data = cv2.imencode(".jpg", bgr, _JPEG_SETTINGS)[1].tobytes()
            else:
                data = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB).tobytes()
            yield CameraFrame(self.name, stamp, data, encoding, *size, self.renderer.intrinsics)
