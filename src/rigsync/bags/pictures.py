"""Turn image messages into pictures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import av
import numpy as np

from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Stream
from rigsync.spec.vocabulary import Kind

MAX_PIXELS = 1 << 26

# ROS encoding: FFmpeg pixel format, and bytes a pixel.
_RAW = {"rgb8": ("rgb24", 3), "bgr8": ("bgr24", 3), "mono8": ("gray", 1)}
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


@dataclass(frozen=True)
class Picture:
    """A frame in the camera's own pixel format, and the JPEG that it came from, if any.

    Depth is `gray16le` in millimetres, with 0 for invalid.
    """

    frame: av.VideoFrame
    jpeg: bytes | None = None


class PictureDecoder:
    """Decodes one camera's Image or CompressedImage messages, from rclpy or from `wire`."""

    def __init__(self) -> None:
        self._jpeg = av.CodecContext.create("mjpeg", "r")
        self._jpeg.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
        self._jpeg.thread_count = 1

    def decode(self, message: Any) -> Picture:
        if hasattr(message, "encoding") and hasattr(message, "step"):
            return Picture(_raw_frame(message))
        if not hasattr(message, "format"):
            raise DataError("it is no image message", "Correct the stream's 'topic' or 'kind'.")
        data = bytes(message.data)
        if not data.startswith(_JPEG_START):
            raise DataError(f"format '{message.format}' is not known", "Record JPEG or raw images.")
        try:
            frames = self._jpeg.decode(av.Packet(data)) if data.rfind(_JPEG_END) > 0 else []
        except av.FFmpegError:
            frames = []
        if not frames:
            raise DataError("its JPEG is damaged", "Check the camera's cable and USB bandwidth.")
        return Picture(frames[0], data)


def fit(picture: Picture, stream: Stream) -> Picture:
    """Apply the stream's `crop`, then its `size`."""
    if not (stream.crop or stream.size):
        return picture
    import cv2  # It is slow to load, and most rigs never come here.

    frame, is_depth = picture.frame, stream.kind is Kind.DEPTH
    left, top, width, height = stream.crop or (0, 0, frame.width, frame.height)
    if left + width > frame.width or top + height > frame.height:
        cause = f"The crop of {stream.topic} leaves its {frame.width}x{frame.height} picture"
        raise UsageError(cause, "Give it as [left, top, width, height].")
    layout = "gray16le" if is_depth else "rgb24"
    pixels: Any = frame.to_ndarray(format=layout)[top : top + height, left : left + width]
    if stream.size:
        # Averaging depths would invent surfaces, and blur invalid pixels into valid ones.
        method = cv2.INTER_NEAREST_EXACT if is_depth else cv2.INTER_AREA
        pixels = cv2.resize(pixels, stream.size, interpolation=method)
    return Picture(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format=layout))


def _raw_frame(message: Any) -> av.VideoFrame:
    if message.encoding not in _RAW:
        raise DataError(f"encoding '{message.encoding}' is not known", f"Use {', '.join(_RAW)}.")
    layout, pixel_bytes = _RAW[message.encoding]
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    if not 0 < height * width <= MAX_PIXELS or not (
        width * pixel_bytes <= message.step and height * message.step == len(data)
    ):
        cause = f"{len(data)} bytes are no {width}x{height} {message.encoding} image"
        raise DataError(cause, "Correct the node that publishes it.")
    rows = np.ascontiguousarray(data.reshape(height, -1)[:, : width * pixel_bytes])
    pixels = rows.reshape(height, width, -1) if pixel_bytes > 1 else rows
    return av.VideoFrame.from_ndarray(pixels, format=layout)
