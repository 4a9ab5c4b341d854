"""Turn image messages into pictures."""

from __future__ import annotations

from dataclasses import dataclass

import av


@dataclass(frozen=True)
class Picture:
    """A frame in the camera's own pixel format, and the JPEG that it came from, if any.

    Depth is `gray16le` in millimetres, with 0 for invalid.
    """

    frame: av.VideoFrame
    jpeg: bytes | None = None
