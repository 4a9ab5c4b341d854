"""Encode each camera as a video that lerobot reads."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from rigsync.bags.images.image import Image
from rigsync.datasets.cameras import LevelCounts, convert_colours
from rigsync.datasets.episode import CameraTrack
from rigsync.datasets.manifest import Layout
from rigsync.datasets.statistics import Summary
from rigsync.spec.errors import DataError, UsageError

# A keyframe every second image keeps random reads fast. B-frames would break lerobot's merge.
# A camera's own video is copied if its keyframes are as close, or within `copied_group` frames.
_H264 = {"codec": "h264", "preset": "veryfast", "crf": 20, "g": 2, "bf": 0}
CODECS: dict[str, dict[str, Any]] = {
    "h264": _H264,
    "h264_copy": _H264 | {"copied_group": 60},
    "hevc": {"codec": "hevc", "preset": "ultrafast", "crf": 22, "g": 2, "bf": 0},
    "av1": {"codec": "av1", "preset": 12, "crf": 30, "g": 2},  # lerobot's own default
    "h264_nvenc": {"codec": "h264", "library": "h264_nvenc", "qp": 20, "g": 2, "bf": 0},
    "h264_vaapi": {"codec": "h264", "library": "h264_vaapi", "qp": 20, "g": 2, "bf": 0},
}
DEPTH_ENCODER: dict[str, Any] = {
    "codec": "hevc",
    "library": "lossless_hevc",
    "preset": "ultrafast",
    "g": 2,
    "bf": 0,
}
# lerobot's scale, in metres, except that it starts at 0, not at 0.01: invalid then reads back as 0.
DEPTH_SCALE = {"depth_min": 0.0, "depth_max": 10.0, "shift": 3.5, "use_log": True}

# With a keyframe so often, a finer motion search buys few bytes for much time.
# A trainer decodes each image many times, and `fastdecode` nearly halves that work.
X264_TUNING = {"subq": "1", "tune": "fastdecode"}
_X265 = "open-gop=0:pools=none:info=0:log-level=error"
# Each stays on one thread: its output would depend on the count, and that on the machine.
_LIBRARIES = {
    "h264": ("libx264", X264_TUNING),
    "av1": ("libsvtav1", {"svtav1-params": "lp=1"}),
    "hevc": ("libx265", {"x265-params": _X265}),
    "lossless_hevc": ("libx265", {"x265-params": f"lossless=1:{_X265}"}),
    "h264_nvenc": ("h264_nvenc", {"rc": "constqp"}),
    "h264_vaapi": ("h264_vaapi", {"rc_mode": "CQP"}),
}
_NEEDS = {
    "h264_nvenc": "an NVIDIA card with its driver",
    "h264_vaapi": "a device in /dev/dri, an even image size, and a PyAV 18 built with VAAPI",
}
# Pixels. SVT-AV1 corrupts memory on very small images instead of refusing them.
_SIDES = {"h264": (1, 16384), "av1": (64, 8192), "hevc": (16, 8192)}
_OWN_KEYS = ("codec", "library", "copied_group")  # The rest of an encoder's are FFmpeg's options.
_MP4 = {"fflags": "+bitexact"}
_BT601 = 6  # FFmpeg's AVColorSpace
_TOP_CODE = 4095
_MAX_DEPTH_MM = round(DEPTH_SCALE["depth_max"] * 1000)


def pixel_format(height: int, width: int, is_depth: bool) -> str:
    """Choose a video's pixel format: 12-bit grey for depth, else 4:2:0, or 4:4:4 if odd-sized.

    4:2:0 cannot hold an odd size, and cropping or padding would change the image.
    """
    if is_depth:
        return "gray12le"
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


def encode_video(
    name: str, camera: CameraTrack, images: Iterator[Image], path: Path, layout: Layout
) -> Summary:
    """Write one camera's images to an MP4 file, and return the statistics of their pixels.

    Those are RGB from 0 to 255, or millimetres. Depth is always stored as 12-bit HEVC. A camera's
    own video that `can_be_copied` is not encoded again. Raise a `UsageError` if the codec cannot
    take the image size, or cannot run on this host.
    """
    os.environ.setdefault("SVT_LOG", "1")  # Errors only; else it prints a page for every video.
    encoder = DEPTH_ENCODER if camera.is_depth else layout.encoder
    if error := _size_error(name, camera, encoder["codec"]):
        raise error
    levels = LevelCounts(camera.is_depth)
    if can_be_copied(camera, encoder):
        _copy(images, levels, camera, encoder["codec"], layout.fps, path)
        return levels.summary()
    frames = _depths(name, camera, images, levels) if camera.is_depth else _colours(images, levels)
    with av.open(str(path), "w", "mp4", options=_MP4) as video:
        stream = _opened_stream(video, camera, encoder, layout.fps)
        for packet in _packets(stream, frames, Fraction(1, layout.fps)):
            video.mux(packet)
    return levels.summary()


def can_be_copied(camera: CameraTrack, encoder: dict[str, Any]) -> bool:
    """Tell whether a camera's own video can stand for this encoder's.

    It must have that codec, and keyframes that are as close together: training reads images at
    random, and decodes from the keyframe before each. Its size must suit the encoder too, since
    some frames may need it.
    """
    if not camera.packets or camera.packets.codec != encoder["codec"]:
        return False
    is_dense = camera.packets.longest_group <= encoder.get("copied_group", encoder["g"])
    return bool(is_dense and not _size_error("", camera, encoder["codec"]))


def _size_error(name: str, camera: CameraTrack, codec: str) -> UsageError | None:
    """Return the error for an image size that the codec cannot encode, or None."""
    height, width = camera.height, camera.width
    least, most = _SIDES[codec]
    cause = f"'{name}' is {width}x{height}, and {codec} takes"
    if min(height, width) < least or max(height, width) > most:
        return UsageError(f"{cause} {least} to {most} pixels a side", "Give it another 'size'.")
    if codec == "av1" and (height % 2 or width % 2):
        return UsageError(f"{cause} no odd size", "Use --codec h264, or give it an even 'size'.")
    return None


def _opened_stream(video: Any, camera: CameraTrack, encoder: dict[str, Any], fps: int) -> Any:
    """Add a camera's video stream to a file, and start its encoder.

    Raise a `UsageError` if this host cannot encode it.
    """
    library = _library(encoder)[0]
    try:
        # VAAPI takes only images that lie on the device, and PyAV sends them there.
        device = {"hwaccel": HWAccel("vaapi")} if library == "h264_vaapi" else {}
        stream = video.add_stream(library, fps, **device)
        # Loaders look frames up by time, to 0.1 ms: the time scale must be a multiple of fps.
        stream.time_base = Fraction(1, fps)
        _set_up(stream.codec_context, camera, encoder, fps)
        if device:
            stream.codec_context.pix_fmt = "nv12"
        with without_real_time():
            video.start_encoding()
    except (av.FFmpegError, ValueError, NotImplementedError) as error:
        if library not in _NEEDS:
            raise
        reason = getattr(error, "strerror", "this PyAV lacks it")
        cause = f"{library} cannot encode {camera.width}x{camera.height} on this host ({reason})"
        raise UsageError(cause, f"It needs {_NEEDS[library]}. Or use --codec h264.") from None
    return stream


@contextlib.contextmanager
def without_real_time() -> Iterator[None]:
    """After the block, give normal scheduling back to this thread and any new one that lost it.

    Under root, SVT-AV1 makes its own threads and its caller real-time, which would starve a rig.
    Nothing is done if the caller already has a scheduling policy of its own.
    """
    if os.sched_getscheduler(0) != os.SCHED_OTHER:  # The caller has chosen a policy of its own.
        yield
        return
    others = _thread_ids() - {threading.get_native_id()}
    yield
    for thread_id in _thread_ids() - others:
        with contextlib.suppress(OSError):  # It may have ended.
            if os.sched_getscheduler(thread_id) == os.SCHED_FIFO:
                os.sched_setscheduler(thread_id, os.SCHED_OTHER, os.sched_param(0))


def _thread_ids() -> set[int]:
    return {int(thread.name) for thread in Path("/proc/self/task").iterdir()}


def _library(encoder: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Return the FFmpeg encoder's name and its fixed options."""
    return _LIBRARIES[encoder.get("library", encoder["codec"])]


def _copy(
    images: Iterator[Image],
    levels: LevelCounts,
    camera: CameraTrack,
    codec: str,
    fps: int,
    path: Path,
) -> None:
    """Write an MP4 from the camera's own video, and encode only the stretches that have none.

    Every keyframe carries the codec's parameters, so a decoder can start at either kind. The pixels
    are counted into `levels`. Of the copied frames, one keyframe a second is decoded for that, and
    stands for the rest.
    """
    tick, step = Fraction(1, fps), 0
    sample: av.VideoFrame | None = None
    sampled_frames = 0

    def copied(stretch: Iterator[Image]) -> Iterator[av.Packet[Any]]:
        nonlocal sample, sampled_frames
        for image in stretch:
            if sample and image.is_keyframe and sampled_frames >= fps:
                levels.add_yuv(sample, sampled_frames)
                sample, sampled_frames = None, 0
            sample = sample or image.frame
            sampled_frames += 1
            packet = av.Packet(image.packet or b"")
            packet.is_keyframe = image.is_keyframe
            yield packet

    def encoded(stretch: Iterator[Image]) -> Iterator[av.Packet[Any]]:
        encoder = av.CodecContext.create(_library(CODECS[codec])[0], "w")
        _set_up(encoder, camera, CODECS[codec], fps)
        with without_real_time():
            encoder.open()
        return _packets(encoder, _colours(stretch, levels), tick)

    with av.open(str(path), "w", "mp4", options=_MP4) as video:
        stream = video.add_mux_stream(codec, fps, width=camera.width, height=camera.height)
        stream.time_base = tick
        for has_packet, stretch in groupby(images, lambda image: bool(image.packet)):
            for packet in copied(stretch) if has_packet else encoded(stretch):
                packet.stream, packet.time_base = stream, tick
                packet.pts, packet.dts, packet.duration = step, step, 1
                video.mux(packet)
                step += 1
    if sample:
        levels.add_yuv(sample, sampled_frames)


def _set_up(codec: Any, camera: CameraTrack, encoder: dict[str, Any], fps: int) -> None:
    """Give an encoder its options, image size, pixel format and frame rate."""
    options = {key: str(value) for key, value in encoder.items() if key not in _OWN_KEYS}
    codec.options = options | _library(encoder)[1]
    codec.height, codec.width = camera.height, camera.width
    codec.pix_fmt = pixel_format(camera.height, camera.width, camera.is_depth)
    codec.framerate, codec.time_base, codec.thread_count = Fraction(fps), Fraction(1, fps), 1
    if not camera.is_depth:
        codec.color_range, codec.colorspace = ColorRange.MPEG, _BT601


def _packets(
    encoder: Any, frames: Iterator[av.VideoFrame], tick: Fraction
) -> Iterator[av.Packet[Any]]:
    """Encode frames at one tick each, and yield all packets."""
    for step, frame in enumerate(frames):
        frame.pts, frame.time_base = step, tick
        frame.pict_type = PictureType.NONE  # A decoded JPEG would force a keyframe.
        yield from encoder.encode(frame)
    yield from encoder.encode(None)


def _colours(images: Iterator[Image], levels: LevelCounts) -> Iterator[av.VideoFrame]:
    """Yield each image in the encoder's pixel format, and count its levels for the statistics."""
    reformatter = VideoReformatter()
    for image in images:
        target = pixel_format(image.frame.height, image.frame.width, is_depth=False)
        frame = convert_colours(reformatter, image.frame, target)
        levels.add_yuv(frame)
        yield frame


def _depths(
    name: str, camera: CameraTrack, images: Iterator[Image], levels: LevelCounts
) -> Iterator[av.VideoFrame]:
    """Yield each depth image in LeRobot's 12-bit code, and count its depths for the statistics.

    Depths beyond the code's 10 m become 0, which is invalid. Raise a `DataError` instead if they
    lie within `camera.far_m`, and so are meant to be kept.
    """
    for image in images:
        millimetres: Any = image.frame.to_ndarray()
        is_far = millimetres > _MAX_DEPTH_MM
        if (meant := millimetres[is_far & (millimetres <= camera.far_m * 1000)]).size:
            cause = f"'{name}' reaches {meant.max() / 1000:g} m, and LeRobot's depth ends at 10 m"
            remedy = "Use --format rlds, or end 'checks: depth_range_m' at 10 to void the rest."
            raise DataError(cause, remedy)
        millimetres = np.where(is_far, 0, millimetres)
        levels.add_depth(millimetres)
        yield av.VideoFrame.from_ndarray(_depth_codes()[millimetres], "gray12le")


@cache
def _depth_codes() -> NDArray[np.uint16]:
    """Return the table of LeRobot's 12-bit depth codes, indexed by millimetres up to 10 m.

    They are linear in log(depth + shift), and only 0 gives 0. A depth reads back within 1 mm below
    5 m, and within 2 mm beyond.
    """
    logs = np.log1p(np.arange(_MAX_DEPTH_MM + 1) / 1000 / DEPTH_SCALE["shift"])
    codes: NDArray[np.uint16] = np.rint(logs / logs[-1] * _TOP_CODE).astype(np.uint16)
    codes[1:] = np.maximum(codes[1:], 1)
    return codes
