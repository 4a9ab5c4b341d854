"""Camera images for whoever watches. While nobody does, none is even received."""

from __future__ import annotations

import math
import threading
import time
from typing import Any

import numpy as np

from rigsync.bags.images.image import Fallback, ImageDecoder
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind
from rigsync.timing.stalls import silence_limit_s

WATCHED_FOR_S = 3.0
MAX_WIDTH = 640
DEPTH_RANGE_MM = 2000


class Preview:
    """One camera. The node calls `show` while `is_watched`, and any thread calls `jpeg`."""

    def __init__(self, stream: Stream, period_s: float, fallback: Fallback | None = None) -> None:
        self._stream = stream
        self._decoder = ImageDecoder(stream, fallback)
        self._stale_s = silence_limit_s(min(1 / period_s, stream.rate_hz or math.inf))
        self._asked_s = -math.inf
        self._newest: tuple[float, Any] = (-math.inf, None)
        self._encoded: tuple[Any, bytes] = (None, b"")
        self._lock = threading.Lock()

    @property
    def is_watched(self) -> bool:
        """Tell whether a page has lately asked for this preview."""
        return time.monotonic() - self._asked_s < WATCHED_FOR_S

    def show(self, message: Any) -> None:
        """Take a camera's newest message, which is encoded only when it is asked for."""
        self._newest = time.monotonic(), message

    def jpeg(self) -> bytes | None:
        """Return the newest image as a JPEG, or None if it is old and would hide a dead camera.

        Asking also marks the preview as watched, which is what makes images arrive. So the first
        call after a pause returns None.
        """
        self._asked_s = time.monotonic()
        shown_s, message = self._newest
        if self._asked_s - shown_s > self._stale_s:
            return None
        with self._lock:
            if self._encoded[0] is not message:
                self._encoded = message, self._encode(message)
            return self._encoded[1]

    def _encode(self, message: Any) -> bytes:
        """Turn an image message into a JPEG to look at, at most `MAX_WIDTH` wide if it is decoded.

        A message that is a plain JPEG already is returned as it is, at its full size. Depth is
        shown in colours.
        """
        source, _, stored = getattr(message, "format", "").lower().partition(";")
        is_as_seen = not (self._stream.encoding or "bayer" in source or " rgb" in stored)
        if source and is_as_seen and bytes(message.data[:2]) == b"\xff\xd8":
            return bytes(message.data)
        import cv2  # It is slow to load, and JPEG cameras never come here.

        frame = self._decoder.decode(message).frame
        pixels: Any
        if self._stream.kind is Kind.DEPTH:
            stride = math.ceil(frame.width / MAX_WIDTH)
            depth_mm: Any = frame.to_ndarray()[::stride, ::stride]
            levels = np.minimum(depth_mm * (255 / DEPTH_RANGE_MM), 255).astype(np.uint8)
            pixels = cv2.applyColorMap(255 - levels, cv2.COLORMAP_TURBO)
            pixels[depth_mm == 0] = 0
        else:
            width = min(frame.width, MAX_WIDTH)
            height = max(1, frame.height * width // frame.width)
            pixels = frame.to_ndarray(width=width, height=height, format="bgr24")
        return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
