"""Stream each camera's pictures into a video, measuring their colours on the way."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from rigsync.datasets.episode import Camera, Episode
from rigsync.datasets.statistics import Summary
from rigsync.spec.errors import DataError, UsageError

# A keyframe every second picture keeps random reads fast. B-frames would break lerobot's merge.
ENCODER: dict[str, Any] = {"codec": "h264", "preset": "veryfast", "crf": 20, "g": 2, "bf": 0}
CODECS = {"h264": ENCODER}

_BT709, _BT601 = 1, 6  # FFmpeg's AVColorSpace
_YUV_ZERO = np.array([[16], [128], [128]], np.float32)
_YUV_TO_RGB = np.array(
    [[1.16438, 0, 1.59603], [1.16438, -0.39176, -0.81297], [1.16438, 2.01723, 0]], np.float32
)
_SAMPLES_ACROSS = 32


def pixel_format(height: int, width: int) -> str:
    """4:2:0 cannot hold an odd size, and cropping or padding would change the picture."""
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


def encode_cameras(
    episode: Episode, paths: dict[str, Path], on_step: Callable[[], None]
) -> dict[str, Summary]:
    """Write one video a camera, each on its own thread. Returns their RGB levels, 0 to 255."""
    done = dict.fromkeys(episode.cameras, 0)
    lock, stop = threading.Lock(), threading.Event()

    def frames(name: str) -> Iterator[av.VideoFrame]:
        for frame in _checked_frames(name, episode):
            yield frame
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
    with ThreadPoolExecutor(len(episode.cameras), "encode") as pool:
        try:
            jobs = {
                name: pool.submit(_encode, frames(name), camera, episode.fps, paths[name])
                for name, camera in episode.cameras.items()
            }
            wait(jobs.values(), return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
    return {name: job.result() for name, job in jobs.items()}


def _checked_frames(name: str, episode: Episode) -> Iterator[av.VideoFrame]:
    camera, count = episode.cameras[name], 0
    if camera.is_depth:
        cause = f"Stream '{name}' is depth, which cannot be written to a dataset yet"
        raise UsageError(cause, "Convert with a rig file that leaves it out.")
    for count, picture in enumerate(camera.pictures(), 1):
        frame = picture.frame
        if (frame.height, frame.width) != (camera.height, camera.width):
            raise DataError(
                f"Camera '{name}' changes from {camera.width}x{camera.height} to "
                f"{frame.width}x{frame.height} at step {count - 1}",
                "Keep one picture size for a whole episode.",
            )
        yield frame
    if count != episode.steps:
        cause = f"Camera '{name}' gave {count} pictures for {episode.steps} steps"
        raise DataError(cause, "See with `rigsync inspect` whether the bag is whole.")


def _encode(frames: Iterator[av.VideoFrame], camera: Camera, fps: int, path: Path) -> Summary:
    levels = np.zeros((256, 3), np.int64)
    reformatter = VideoReformatter()
    target = pixel_format(camera.height, camera.width)
    with av.open(str(path), "w", "mp4", options={"fflags": "+bitexact"}) as video:
        options = {key: str(value) for key, value in ENCODER.items() if key != "codec"}
        stream = video.add_stream("libx264", fps, options)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = camera.height, camera.width, target
        # Loaders look frames up by time, to 0.1 ms: the time scale must be a multiple of fps.
        stream.time_base = tick = Fraction(1, fps)
        # x264's output depends on its thread count, which by default depends on the machine.
        codec.thread_count = 1
        codec.color_range = ColorRange.MPEG
        codec.colorspace = _BT601
        for step, source in enumerate(frames):
            frame = _limited_bt601(reformatter, source, target)
            levels += _count_levels(frame, step)
            frame.pts, frame.time_base = step, tick
            frame.pict_type = PictureType.NONE  # A decoded JPEG would force a keyframe.
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))
    return Summary.of(np.arange(256).repeat(3).reshape(256, 3), levels)


def _limited_bt601(
    reformatter: VideoReformatter, frame: av.VideoFrame, target: str
) -> av.VideoFrame:
    """What every decoder assumes of a video, whether or not it reads the tags."""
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
        dst_color_range=ColorRange.MPEG,
        threads=1,
    )


def _count_levels(frame: av.VideoFrame, step: int) -> NDArray[np.int64]:
    """How often each RGB level occurs on a sparse grid, which moves so as to miss no pattern."""
    stride = max(1, min(frame.height, frame.width) // _SAMPLES_ACROSS // 2)
    row, column = step % stride, (step + step // stride) % stride
    samples = []
    for plane in frame.planes:
        pixels = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
        pixels = pixels[:, : plane.width]
        if plane.width == frame.width:
            pixels = pixels[::2, ::2]
        samples.append(pixels[row::stride, column::stride].ravel())
    rgb = np.einsum("ij,jk->ik", _YUV_TO_RGB, np.stack(samples) - _YUV_ZERO)
    rounded = (rgb + 0.5).clip(0, 255).astype(np.uint8)
    return np.stack([np.bincount(channel, minlength=256) for channel in rounded], axis=1)
