"""Stream every camera's images through a writer, and measure their levels on the way."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.images.image import Image
from rigsync.bags.images.pixels import plane_pixels
from rigsync.datasets.episode import Episode
from rigsync.datasets.statistics import Summary
from rigsync.spec.errors import DataError
from rigsync.spec.memory import release_free_memory

_BT709 = 1  # FFmpeg's AVColorSpace
_YUV_ZERO = np.array([[16], [128], [128]], np.float32)
_YUV_TO_RGB = np.array(
    [[1.16438, 0, 1.59603], [1.16438, -0.39176, -0.81297], [1.16438, 2.01723, 0]], np.float32
)
_SAMPLES_ACROSS = 32
_LONG_STEPS = 10_000  # Aligning and checking so many leaves some megabytes free.
# For Y, U and V, in 256ths: the scale and offset that bring full range within 0.53 of limited.
_TO_LIMITED = ((220, 4204), (225, 4096), (225, 4096))


def write_cameras(
    episode: Episode,
    write: Callable[[str, Iterator[Image]], Summary],
    on_step: Callable[[], None],
) -> dict[str, Summary]:
    """Call `write(stream, images)` for each camera on its own thread, and return each result.

    `on_step` is called once for each step that all cameras have done, even if there is no camera.
    An error in one stops the others, and is raised. Images of the wrong size, kind or number raise
    a `DataError`.
    """
    done = dict.fromkeys(episode.cameras, 0)
    lock, stop = threading.Lock(), threading.Event()

    def images(name: str) -> Iterator[Image]:
        for image in _checked_images(name, episode):
            yield image
            with lock:
                slowest = min(done.values())
                done[name] += 1
                if min(done.values()) > slowest:
                    on_step()
            if stop.is_set():
                return

    if not episode.cameras:
        for _ in range(episode.steps):
            on_step()
        return {}
    if episode.steps > _LONG_STEPS:
        release_free_memory()  # Threads get heaps of their own, and cannot use what checks freed.
    with ThreadPoolExecutor(len(episode.cameras), "encode") as pool:
        try:
            jobs = {name: pool.submit(write, name, images(name)) for name in episode.cameras}
            wait(jobs.values(), return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
    return {name: job.result() for name, job in jobs.items()}


def _checked_images(name: str, episode: Episode) -> Iterator[Image]:
    """Yield a camera's images, and raise an error if their size, kind or number is wrong."""
    camera, count = episode.cameras[name], 0
    for count, image in enumerate(camera.pictures(), 1):
        width, height = image.size
        if (height, width) != (camera.height, camera.width):
            raise DataError(
                f"Camera '{name}' changes from {camera.width}x{camera.height} to "
                f"{width}x{height} at step {count - 1}",
                "Keep one image size for a whole episode.",
            )
        if camera.is_depth and (layout := image.frame.format.name) != "gray16le":
            cause = f"Stream '{name}' holds {layout} images, which are not depth"
            raise DataError(cause, "Give it 'kind: camera', or correct its 'topic'.")
        yield image
    if count != episode.steps:
        cause = f"Camera '{name}' gave {count} images for {episode.steps} steps"
        raise DataError(cause, "See with `rigsync inspect` whether the bag is whole.")


def convert_colours(
    reformatter: VideoReformatter, frame: av.VideoFrame, target: str
) -> av.VideoFrame:
    """Convert a frame to the pixel format `target`, such as `bgr24` or `yuv420p`.

    `bgr24` gets the full range. Any other gets the limited-range BT.601 that video decoders assume.
    """
    if (frame.format.name, target) == ("yuvj420p", "yuv420p") and frame.colorspace != _BT709:
        return _limited(frame)
    full_range = (
        frame.color_range == ColorRange.JPEG
        or frame.format.is_rgb
        or frame.format.name.startswith(("yuvj", "gray", "bayer", "pal"))
    )
    return reformatter.reformat(
        frame,
        format=target,
        src_colorspace=Colorspace.ITU709 if frame.colorspace == _BT709 else Colorspace.ITU601,
        dst_colorspace=Colorspace.ITU601,
        src_color_range=ColorRange.JPEG if full_range else ColorRange.MPEG,
        dst_color_range=ColorRange.JPEG if target == "bgr24" else ColorRange.MPEG,
        threads=1,
    )


def _limited(full: av.VideoFrame) -> av.VideoFrame:
    """Convert a full-range YUV frame to the limited range.

    The usual JPEG needs only its range changed, and this takes half of swscale's time.
    """
    frame = av.VideoFrame(full.width, full.height, "yuv420p")
    frame.color_range, frame.colorspace = ColorRange.MPEG, full.colorspace
    for source, target, (scale, offset) in zip(full.planes, frame.planes, _TO_LIMITED, strict=True):
        wide = np.multiply(plane_pixels(source), scale, dtype=np.uint16)
        wide += offset
        np.right_shift(wide, 8, out=plane_pixels(target), casting="unsafe")
    return frame


class LevelCounts:
    """How often each level occurs on a sparse grid, which moves so as to miss no pattern."""

    def __init__(self, is_depth: bool) -> None:
        self._counts = np.zeros((1 << 16, 1) if is_depth else (256, 3), np.int64)
        self._images = 0

    def add_yuv(self, frame: av.VideoFrame, images: int = 1) -> None:
        """Count a sample of a limited-range YUV frame's pixels, as RGB, `images` times over."""
        grid, samples = self._grid(frame.height // 2, frame.width // 2), []
        for plane in frame.planes:
            pixels = (
                plane_pixels(plane)[::2, ::2] if plane.width == frame.width else plane_pixels(plane)
            )
            samples.append(pixels[grid].ravel())
        rgb = np.einsum("ij,jk->ik", _YUV_TO_RGB, np.array(samples) - _YUV_ZERO)
        for counts, levels in zip(self._counts.T, (rgb + 0.5).clip(0, 255), strict=True):
            counts += images * np.bincount(levels.astype(np.uint8), minlength=256)

    def add_depth(self, millimetres: NDArray[Any]) -> None:
        """Count a sample of a depth image's values."""
        np.add.at(self._counts[:, 0], millimetres[self._grid(*millimetres.shape)].ravel(), 1)

    def summary(self) -> Summary:
        """Return the statistics of the counted pixels, as RGB from 0 to 255 or in millimetres."""
        return Summary.of(np.indices(self._counts.shape)[0], self._counts)

    def _grid(self, height: int, width: int) -> tuple[slice, slice]:
        """Return the rows and columns to sample from the next image. They shift each time."""
        stride, step = max(1, min(height, width) // _SAMPLES_ACROSS), self._images
        self._images += 1
        row, column = step % stride, (step + step // stride) % stride
        return slice(row, None, stride), slice(column, None, stride)
