"""A few numbers on each of a camera's images, which are all that the checks need of them."""

from __future__ import annotations

from typing import Any

import av
import google_crc32c
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.image import Image
from rigsync.bags.images.pixels import plane_pixels

# `dark` and `bright` are shares of the pixels. For depth, `dark` is the share that is out of range.
# `change` is how far the block of a video that changed most is from the image before, or NaN.
IMAGE_FACTS = np.dtype(
    [
        ("is_seen", bool),
        ("checksum", np.uint32),
        ("dark", np.float64),
        ("bright", np.float64),
        ("size", np.int32, 2),
        ("change", np.float64),
    ]
)
_DARK_LEVEL = 12
_BRIGHT_LEVEL = 250
_SAMPLES_ACROSS = 40
_MIN_BLOCK_SIDE = 6  # In samples, which are every second pixel.


class ImageLog:
    """What one camera's images looked like. `facts` has a row of `IMAGE_FACTS` for each."""

    def __init__(
        self, count: int, is_video: bool, depth_range_m: tuple[float, float] | None = None
    ) -> None:
        """Start the log of a camera with `count` images, none of which has been seen yet."""
        self.facts: NDArray[Any] = np.zeros(count, IMAGE_FACTS)
        self.facts["change"] = np.nan
        self._is_video = is_video
        self._depth_range_m = depth_range_m
        self._last_index = -2
        self._last_blocks: NDArray[Any] = np.empty(0)

    def add(self, index: int, image: Image) -> av.VideoFrame:
        """Note the facts of the image at this index, and return the frame that they came from.

        That frame is the image's preview. A video's `change` is known only if the image before was
        the last one added. Raise a `DataError` if the image cannot be decoded.
        """
        frame = image.preview()
        step = max(1, frame.width // _SAMPLES_ACROSS)
        if self._depth_range_m:
            pixels: Any = frame.to_ndarray()
            near_mm, far_mm = np.multiply(self._depth_range_m, 1000)
            sample = pixels[::step, ::step]
            shares = 1 - np.mean((sample >= near_mm) & (sample <= far_mm)), 0.0
        else:
            is_planar = frame.format.name.startswith("yuv") and frame.format.is_planar
            luma = frame if is_planar else frame.reformat(format="gray", threads=1)
            pixels = plane_pixels(luma.planes[0])
            shares = _blank_shares(pixels[::step, ::step], is_planar and not image.jpeg)
        change = self.facts["change"][index]
        if self._is_video and index != self._last_index:
            blocks = _block_means(pixels, max(step // 2, _MIN_BLOCK_SIDE))
            if index == self._last_index + 1 and blocks.shape == self._last_blocks.shape:
                change = np.abs(blocks - self._last_blocks).max()
            self._last_index = index
            self._last_blocks = blocks
        # Cameras may put a counter in a JPEG's header, so only its scan is compared.
        jpeg = image.jpeg
        content = jpeg[jpeg.find(b"\xff\xda") :] if jpeg else pixels.tobytes()
        self.facts[index] = True, google_crc32c.value(content), *shares, image.size, change
        return frame


def _blank_shares(levels: NDArray[np.uint8], is_limited_range: bool) -> tuple[Any, Any]:
    """Return the shares of these 8-bit levels that are black, and that are saturated."""
    zero, scale = (16, 0.86) if is_limited_range else (0, 1.0)
    dark = np.count_nonzero(levels <= int(zero + _DARK_LEVEL * scale))
    bright = np.count_nonzero(levels >= round(zero + _BRIGHT_LEVEL * scale))
    return dark / levels.size, bright / levels.size


def _block_means(pixels: NDArray[Any], side: int) -> NDArray[np.float64]:
    """Return the mean of every second pixel in squares of `side` such samples each way.

    Rows below the last whole square are left out.
    """
    rows = pixels[::2]
    height = min(side, len(rows))
    whole = rows[: len(rows) // height * height].reshape(-1, height, rows.shape[1])
    # Summing whole rows first is several times as quick, since they lie side by side in memory.
    bands = whole.sum(axis=1, dtype=np.uint16 if pixels.itemsize == 1 else np.uint32)[:, ::2]
    sums = np.add.reduceat(bands, np.arange(0, bands.shape[1], side), axis=1, dtype=np.int64)
    return np.asarray(sums / side**2)
