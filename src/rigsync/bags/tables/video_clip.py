"""One episode's frames in a video file, which may hold other episodes too."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images import pixels
from rigsync.bags.images.image import Deferred, Image
from rigsync.bags.images.video import VideoIndex
from rigsync.bags.sidecar import digest
from rigsync.bags.tables.table import Camera, unreadable
from rigsync.spec.errors import DataError, RejectedError
from rigsync.spec.stream import Stream

_TOP_DEPTH_CODE = 4095
# A recorder that stops its cameras last leaves a frame or two after the last row.
_MAX_SPARE_FRAMES = 2
_EXACT_S = 0.001  # A timestamp this close to a frame's time was computed from it, and not measured.
# The codecs that can be copied, each with FFmpeg's filter that puts the codec's parameters before
# every keyframe. AV1 has them there already.
_TO_SELF_CONTAINED = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb", "av1": "null"}
# How an HEVC keyframe of an open group starts, and the same marked as a splice point (H.265, table
# 7-1: CRA_NUT and BLA_W_LP). A decoder then no longer counts its frames on from those before.
_OPEN_KEYFRAME = b"\0\0\1\x2a"
_SPLICED_KEYFRAME = b"\0\0\1\x20"


class _Frames(NamedTuple):
    """The clip's frames in the order shown. Times are in the ticks of the file."""

    codec: str
    ticks: NDArray[np.int64]
    times_s: NDArray[np.float64]  # from the start of the clip
    is_keyframe: NDArray[np.bool_]
    is_reordered: bool
    sizes_bytes: NDArray[np.int64]


@dataclass
class VideoClip(Camera):
    """The frames from `start_s` to `end_s` of a file. No frame outside them is ever given out.

    `row_times_s` are the rows' timestamps, by which LeRobot looks frames up. `may_be_longer` says
    that the rows are as many as the dataset lists, so that further frames are merely unused.
    `depth_scale` is the feature's `info`, if the video holds quantised depth.
    """

    key: str
    path: Path
    start_s: float
    end_s: float
    row_times_s: NDArray[np.float64]
    may_be_longer: bool
    depth_scale: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.is_depth = self.depth_scale is not None

    def require_frames(self) -> tuple[str, ...]:
        """Raise a `RejectedError` unless the video can be read and each row paired with a frame.

        Return a note if more than two of its frames have no row.
        """
        frames, rows = len(self._frames.ticks), len(self._frame_of_row)
        if frames > rows + _MAX_SPARE_FRAMES:
            return (f"{self.key}: {rows} of its {frames} frames have a row, by their timestamps",)
        return ()

    @cached_property
    def video(self) -> VideoIndex:
        """Return an index of its frames by row.

        It lists no keyframes where packets cannot be copied: with depth, with skipped frames, or
        with B-frames, which would break lerobot's merge.
        """
        frames, numbers = self._frames, self._frame_of_row
        index = VideoIndex(frames.codec, list(range(len(numbers))))
        is_in_order = not frames.is_reordered and (np.diff(numbers) == 1).all()
        if frames.codec in _TO_SELF_CONTAINED and is_in_order and not self.is_depth:
            index.copy_codec = frames.codec
            index.keyframes = dict.fromkeys(
                np.flatnonzero(frames.is_keyframe[numbers]).tolist(), b""
            )
        return index

    def signature(self) -> str:
        """Return a digest of its frames' sizes in bytes, or "unreadable" if the video is."""
        try:
            return digest(self._frames.sizes_bytes.tolist())
        except RejectedError:
            return "unreadable"

    def reader(self, stream: Stream, halvings: int, defer: bool) -> Callable[[int], Image]:
        """Return a function, for one thread, from a row to its frame. Depth is in millimetres.

        With `defer`, a video that could be copied is decoded only when needed, and a frame comes
        with its packet if that may be copied. `stream` and `halvings` are ignored.
        """
        ticks = self._frames.ticks[self._frame_of_row].tolist()
        decoder = ClipDecoder(self.path, self._frames.ticks[self._frames.is_keyframe])
        if scale := self.depth_scale:
            return lambda row: Image(_depth_frame(decoder.frame(ticks[row]), scale))
        if not (defer and self.video.keyframes):
            return lambda row: Image(decoder.frame(ticks[row]))
        packets, example = _Packets(self.path), self._example
        can_copy = pixels.has_usual_colours(example) and not packets.is_lossless

        def with_packet(row: int) -> Image:
            frame = Deferred(example.width, example.height, partial(decoder.frame, ticks[row]))
            packet = packets.at(ticks[row]) if can_copy else None
            return Image(frame, packet=packet, is_keyframe=row in self.video.keyframes)

        return with_packet

    @cached_property
    def _example(self) -> av.VideoFrame:
        """Decode its first frame, to learn the size and the colours, or raise a `DataError`."""
        frames = self._frames
        decoder = ClipDecoder(self.path, frames.ticks[frames.is_keyframe])
        return decoder.frame(int(frames.ticks[self._frame_of_row[0]]))

    @cached_property
    def _frame_of_row(self) -> NDArray[np.intp]:
        """Return the number of each row's frame, by its timestamp or else in order.

        With as many frames as rows, they pair in order. So they do with up to two spare frames,
        unless the timestamps name the frames exactly. With more, each row takes the nearest frame,
        if `may_be_longer`. Raise a `RejectedError` if none of that works.
        """
        frame_times_s, rows = self._frames.times_s, len(self.row_times_s)
        spare = len(frame_times_s) - rows
        is_near = 0 <= spare <= _MAX_SPARE_FRAMES
        if spare > 0 and rows and (is_near or self.may_be_longer):
            middles_s = (frame_times_s[1:] + frame_times_s[:-1]) / 2
            nearest = np.searchsorted(middles_s, self.row_times_s)
            error_s = np.abs(frame_times_s[nearest] - self.row_times_s).max()
            limit_s = _EXACT_S if is_near else np.median(np.diff(frame_times_s)) / 2
            if error_s <= limit_s and np.diff(nearest).all():
                return nearest
        if is_near:
            return np.arange(rows)
        cause = f"The video of {self.key} has {len(frame_times_s)} frames for {rows} rows"
        raise RejectedError(cause, "Nothing says which frame belongs to which row.")

    @cached_property
    def _frames(self) -> _Frames:
        """Index the clip's frames, or raise a `RejectedError` if its video cannot be read."""
        try:
            with av.open(str(self.path)) as file:
                return self._index(file, file.streams.video[0])
        except (av.FFmpegError, IndexError, OSError) as error:
            raise RejectedError(*unreadable(self.path, "video", error).args) from error

    def _index(self, file: Any, stream: Any) -> _Frames:
        """List the frames of the video file that belong to this clip, without decoding any."""
        tick_s = float(stream.time_base)
        half_frame_s = 0.5 / float(stream.average_rate or stream.guessed_rate or 30)
        first_s = (stream.start_time or 0) * tick_s + self.start_s
        last_s = first_s + self.end_s - self.start_s - half_frame_s
        if self.start_s:
            file.seek(round(first_s / tick_s), stream=stream)
        shown = []
        for packet in file.demux(stream):
            if packet.pts is None or not packet.size or packet.is_discard:
                continue
            if packet.dts is not None and packet.dts * tick_s > last_s:
                break
            if first_s - half_frame_s <= packet.pts * tick_s < last_s:
                shown.append((packet.pts, packet.is_keyframe, packet.size))
        ticks, is_keyframe, sizes_bytes = np.array(sorted(shown), np.int64).reshape(-1, 3).T
        return _Frames(
            codec=stream.codec.canonical_name,
            ticks=ticks,
            times_s=ticks * tick_s - first_s,
            is_keyframe=is_keyframe.astype(bool),
            is_reordered=shown != sorted(shown),
            sizes_bytes=sizes_bytes,
        )


class ClipDecoder:
    """Decodes onwards from the last frame, or from a keyframe where that is nearer."""

    def __init__(self, path: Path, keyframe_ticks: NDArray[np.int64]) -> None:
        """Open a video file for decoding on one thread, with any damage counting as an error.

        `keyframe_ticks` are the rising presentation times of its keyframes, in its own time base.
        """
        self._file = av.open(str(path))
        self._stream = self._file.streams.video[0]
        self._stream.codec_context.thread_count = 1
        self._stream.codec_context.options = {
            "err_detect": "explode",
            "max_pixels": str(pixels.MAX_PIXELS),
        }
        self._keyframe_ticks = keyframe_ticks
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._last: av.VideoFrame | None = None
        self._last_tick = 0

    def frame(self, tick: int, coarse: bool = False) -> av.VideoFrame:
        """Decode the frame with this presentation time, seeking only if it is not on the way.

        `tick` is in the file's own time base, and `coarse` is ignored.

        Raise a `DataError` if that frame is missing or corrupt.
        """
        # After an error there is no last frame, so the next call starts afresh.
        frame, self._last = self._last, None
        if frame is not None:
            frame.pts = self._last_tick  # An encoder has numbered it anew.
        try:
            if frame is None or not self._is_on_the_way(frame.pts or 0, tick):
                frame = self._first_frame_before(tick)
            while (frame.pts or 0) < tick:
                frame = next(self._frames)
        except (av.FFmpegError, StopIteration):
            frame = None
        if frame is None or frame.pts != tick or frame.is_corrupt:
            raise DataError("its video is damaged", "Copy or download the video again.")
        self._last, self._last_tick = frame, tick
        return frame

    def __del__(self) -> None:
        """Free its frames and the file's index now. PyAV's reference cycles would keep them."""
        self._frames, self._last = iter(()), None
        if hasattr(self, "_file"):  # Opening may have failed.
            self._file.close()

    def _is_on_the_way(self, last_tick: int, tick: int) -> bool:
        """Tell whether decoding on from the last frame reaches `tick` sooner than a seek."""
        passed = np.searchsorted(self._keyframe_ticks, [last_tick, tick], side="right")
        return bool(last_tick <= tick and passed[1] - passed[0] <= 1)

    def _first_frame_before(self, tick: int) -> av.VideoFrame:
        """Seek to a keyframe, and return the first frame from there, which is at or before `tick`.

        This seeks further back for as long as B-frames need a keyframe before the one found. At the
        start of the file it gives up, and may return a later frame.
        """
        target, step = tick, 1
        while True:
            self._file.seek(target, stream=self._stream)
            self._frames = self._file.decode(self._stream)
            frame = next(self._frames)
            if (frame.pts or 0) <= tick or target < 0:
                return frame
            target, step = tick - step, 8 * step


class _Packets:
    """Reads a video that has no B-frames, with the codec's parameters before each keyframe."""

    def __init__(self, path: Path) -> None:
        """Open a video file whose packets are to be copied."""
        self._file = av.open(str(path))
        self._stream = self._file.streams.video[0]
        # Decoders garble a video that switches between that profile and our encoder's.
        self.is_lossless = "4:4:4" in (self._stream.profile or "")
        self._packets: Iterator[tuple[int, bytes]] = iter(())
        self._last: tuple[int, bytes] | None = None

    def at(self, tick: int) -> bytes | None:
        """Return the packet with this presentation time or the next, or None past the end."""
        if self._last is None or self._last[0] > tick:
            self._packets = self._from(tick)
        elif self._last[0] == tick:
            return self._last[1]
        self._last = next((packet for packet in self._packets if packet[0] >= tick), None)
        return self._last[1] if self._last else None

    def _from(self, tick: int) -> Iterator[tuple[int, bytes]]:
        """Yield each packet's time and bytes, from the keyframe before `tick`.

        A damaged packet ends them silently.
        """
        self._file.seek(tick, stream=self._stream)
        codec = self._stream.codec.canonical_name
        bitstream_filter = av.BitStreamFilterContext(_TO_SELF_CONTAINED[codec], self._stream)
        for packet in self._file.demux(self._stream):
            if (packet_tick := packet.pts) is not None:
                try:
                    data = b"".join(map(bytes, bitstream_filter.filter(packet)))
                except av.FFmpegError:  # Decoding it reports the damage.
                    return
                if codec == "hevc":
                    data = data.replace(_OPEN_KEYFRAME, _SPLICED_KEYFRAME)
                yield packet_tick, data


def _depth_frame(frame: av.VideoFrame, scale: dict[str, Any]) -> av.VideoFrame:
    """Undo LeRobot's quantisation of depth to 12 bits, and return a frame in millimetres.

    `scale` is the feature's `info`. A code of 0 stays 0, which means invalid.
    """
    near_m, far_m, shift_m = (scale[f"video.{key}"] for key in ("depth_min", "depth_max", "shift"))
    codes = frame.to_ndarray()
    share = codes / _TOP_DEPTH_CODE
    depths_m = near_m + share * (far_m - near_m)
    if scale["video.use_log"]:
        depths_m = (near_m + shift_m) * ((far_m + shift_m) / (near_m + shift_m)) ** share - shift_m
    return pixels.depth_frame(np.where(codes > 0, depths_m, 0.0))
