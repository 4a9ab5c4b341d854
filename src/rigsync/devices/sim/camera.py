"""The simulated camera: on the hand for `mount: wrist`, otherwise above the table."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import cv2
from pydantic import Field

from rigsync.devices.camera import colour_frame
from rigsync.devices.device import CameraFrame, Sample, silence
from rigsync.devices.sim.base import SimDevice, SimOptions
from rigsync.devices.sim.renderer import Renderer
from rigsync.devices.sim.sight import Sight
from rigsync.devices.sim.time_code import write_time_code
from rigsync.devices.sim.world import Ints
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Mount

_JPEG_QUALITY = 85
_PATIENCE_NS = 300_000_000


class CameraOptions(SimOptions):
    """A simulated camera, on the hand for `mount: wrist` and otherwise above the table.

    The cells in an image's bottom left corner hold its true exposure time. They survive JPEG and
    H.264, but not cropping or resizing. `rigsync.devices.sim.score.picture_to_state_ms` reads them,
    and gives each step's true timing error. For a camera other than the lead, that includes its
    `sync.skew_ms`.

    Attributes:
        width, height: From 64x48 to 1920x1440.
        encoding: How the images are published.
    """

    width: int = Field(640, ge=64, le=1920)
    height: int = Field(480, ge=48, le=1440)
    encoding: Literal["jpeg", "rgb8"] = "jpeg"


class SimCamera(SimDevice[CameraOptions]):
    options_model = CameraOptions
    kinds = (Kind.CAMERA,)

    def __init__(self, rig_file: RigFile, options: dict[str, CameraOptions]) -> None:
        super().__init__(rig_file, options)
        self._sight, self._drawn_ns = Sight(rig_file), 0
        self.inputs = dict.fromkeys(self._sight.followers, silence)

    @cached_property
    def renderer(self) -> Renderer:
        """Make the renderer for this camera's size, mount and the arms that it sees."""
        wrist = self.world.arm if self.stream.mount is Mount.WRIST else None
        size, sight = (self.settings.width, self.settings.height), self._sight
        return Renderer(*size, wrist, sight.arms, list(sight.followers.values()))

    def read(self) -> list[Sample]:
        """Return the next rendered frame if it is due, and otherwise nothing.

        A frame is held back until every simulated follower has reported its joints for that time,
        or for at most `_PATIENCE_NS`.
        """
        for name, listen in self.inputs.items():
            self._sight.heard[name] += listen()[0]
        # An image of a follower cannot be drawn before its joints have said where it was.
        next_ns = self._drawn_ns + self.period_ns
        if self._next or self._sight.knows(next_ns) or time.time_ns() > next_ns + _PATIENCE_NS:
            return super().read()
        time.sleep(0.005)
        return []

    def open(self) -> None:
        """Make the renderer, limit this process's OpenCV to one thread, and start simulating."""
        cv2.setNumThreads(1)  # Worker threads spin between frames, which wastes CPU.
        self._paint_scene()
        super().open()

    def _paint_scene(self) -> object:
        """Make the renderer now, so that the first frames are not late."""
        return self.renderer

    def _measure(self, event_ns: Ints, stamp_ns: Ints) -> Iterator[CameraFrame]:
        """Render the frame of each exposure, with its true time drawn into it."""
        encoding, lens = self.settings.encoding, self.renderer.intrinsics
        poses = self._sight.scripted(event_ns)
        for event, stamp, joints in zip(event_ns.tolist(), stamp_ns.tolist(), poses, strict=True):
            bgr, self._drawn_ns = self.renderer.draw(self._sight.at(event, joints)), event
            write_time_code(bgr, event)
            yield colour_frame(self.name, stamp, bgr, encoding, lens, _JPEG_QUALITY)
