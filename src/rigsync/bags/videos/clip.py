"""One camera's video in a take: when each frame was exposed, and the frame itself, upright."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.pixels import has_usual_colours
from rigsync.bags.sidecar import cached_sha256, digest
from rigsync.bags.tables.table import unreadable
from rigsync.bags.tables.video_clip import ClipDecoder
from rigsync.spec.errors import DataError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.revisions import READING
from rigsync.timing.estimate import Floats

_USUAL_RATES_HZ = (10, 12, 15, 20, 24, 25, 30, 48, 50, 60, 90, 100, 120, 240)
_RATE_SPREAD = 0.04  # A phone's variable rate stays this close to its setting in good light.
_STEADY_SPREAD = 0.1  # Of a period. It allows for Matroska's whole milliseconds.
_MAX_UNSTEADY_SHARE = 0.02
_MAX_TAIL_S = 1.0  # Sound may outlast the video by this much in a file that is whole.
_TURNS = {90: ["transpose=cclock"], 180: ["hflip", "vflip"], 270: ["transpose=clock"]}
# By FFmpeg's AVColorSpace. Any other is taken for BT.601, as everywhere in rigsync.
_MATRICES = {1: "bt709", 9: "bt2020ncl"}
_HDR_TRANSFERS = (16, 18)  # FFmpeg's AVColorTransferCharacteristic for PQ and HLG
_FULL_RANGE = 2  # FFmpeg's AVColorRange


class Chapter(NamedTuple):
    """The frames of one file, in the order shown. `ticks` count in units of `tick_s`."""

    ticks: NDArray[np.int64]
    keyframe_ticks: NDArray[np.int64]
    tick_s: float
    is_cut_short: bool
    is_hdr: bool

    @property
    def times_s(self) -> Floats:
        """Return each frame's time from the chapter's first."""
        return np.asarray((self.ticks - self.ticks[0]) * self.tick_s)

    @property
    def length_s(self) -> float:
        """Return the file's duration, up to where a further frame would have come."""
        return float(self.times_s[-1] + np.diff(self.times_s[-31:]).mean())


class Clip:
    """A camera's chapters, each of which goes on where the one before ends."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """Keep the paths of the clip's files, in order, without opening them."""
        self.paths = paths

    @cached_property
    def checksums(self) -> list[str]:
        return list(map(cached_sha256, self.paths))

    @cached_property
    def chapters(self) -> list[Chapter]:
        """Index each of the camera's files, in order."""
        return list(map(_chapter, self.paths, self.checksums))

    @cached_property
    def starts_s(self) -> Floats:
        """Return when each chapter begins, and last of all when the clip ends."""
        return np.cumsum([0.0, *(chapter.length_s for chapter in self.chapters)])

    @cached_property
    def times_s(self) -> Floats:
        """Return each frame's time from the first frame, on the camera's own clock."""
        pairs = zip(self.starts_s, self.chapters, strict=False)
        return np.concatenate([start_s + chapter.times_s for start_s, chapter in pairs])

    @cached_property
    def rate_hz(self) -> float:
        """Estimate from its frames' times the rate that the camera was set to.

        Within 4% of a usual rate it is that rate, so 29.97 counts as 30.
        """
        periods_s = np.diff(self.times_s)
        brisk_s = np.quantile(periods_s, 0.25, method="lower")  # Dim light only slows a phone.
        rate_hz = 1 / periods_s[np.abs(periods_s / brisk_s - 1) < 0.15].mean()
        usual_hz = min(_USUAL_RATES_HZ, key=lambda usual_hz: abs(usual_hz / rate_hz - 1))
        return float(usual_hz if abs(usual_hz / rate_hz - 1) < _RATE_SPREAD else round(rate_hz, 1))

    @cached_property
    def is_steady(self) -> bool:
        """Tell whether its frames come at its rate, but for a few that were dropped."""
        periods = np.diff(self.times_s) * self.rate_hz
        is_even = np.abs(periods - 1) <= _STEADY_SPREAD
        is_on_rate = is_even.any() and abs(periods[is_even].mean() - 1) < 0.005
        return bool(is_on_rate and 1 - is_even.mean() <= _MAX_UNSTEADY_SHARE)

    def stored_frames(self) -> Callable[[int], av.VideoFrame]:
        """Return a function, for one thread, from a frame's number to the frame as it is stored."""
        firsts = np.cumsum([0, *(len(chapter.ticks) for chapter in self.chapters)])

        decoders: dict[int, ClipDecoder] = {}  # Only that of the last chapter read is open.

        def frame(row: int) -> av.VideoFrame:
            number = int(np.searchsorted(firsts, row, side="right")) - 1
            chapter = self.chapters[number]
            if number not in decoders:
                decoders.clear()
                decoders[number] = ClipDecoder(self.paths[number], chapter.keyframe_ticks)
            return decoders[number].frame(int(chapter.ticks[row - firsts[number]]))

        return frame

    def frames(self) -> Callable[[int], av.VideoFrame]:
        """Return a function, for one thread, from a frame's number to the frame as it is shown.

        The frames are turned upright, and converted to 8-bit BT.601.
        """
        stored, graphs = self.stored_frames(), dict[object, av.filter.Graph]()

        def frame(row: int) -> av.VideoFrame:
            source = stored(row)
            if not (filters := _filters(source)):
                return source
            key = source.width, source.height, source.format.name, *filters
            if key not in graphs:
                graphs[key] = _graph(source, filters)
            graphs[key].vpush(source)
            return graphs[key].vpull()

        return frame


def _filters(frame: av.VideoFrame) -> list[str]:
    """List the FFmpeg filters that give a frame the usual colours, and turn it as players do."""
    filters = []
    is_even = not (frame.width % 2 or frame.height % 2)
    if frame.format.name.startswith("yuv") and is_even and not has_usual_colours(frame):
        # With `fast` it changes only the matrix, the range and the depth.
        is_full = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
        filters.append(
            f"colorspace=iall=bt709:ispace={_MATRICES.get(frame.colorspace, 'smpte170m')}"
            f":irange={'pc' if is_full else 'tv'}"
            ":all=bt709:space=smpte170m:range=tv:format=yuv420p:fast=1"
        )
    elif not has_usual_colours(frame):
        filters += ["scale=out_color_matrix=bt601:out_range=tv", "format=yuv444p"]
    return filters + _TURNS.get(round(frame.rotation / 90) % 4 * 90, [])


def _graph(frame: av.VideoFrame, filters: list[str]) -> av.filter.Graph:
    """Build an FFmpeg filter graph that applies these filters to frames like this one."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = (
        f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
        f":time_base=1/1000:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
    )
    nodes = [graph.add(*text.split("=", 1)) for text in (source, *filters, "buffersink")]
    graph.link_nodes(*nodes).configure()
    return graph


@lru_cache(maxsize=64)
def _chapter(path: Path, checksum: str) -> Chapter:
    """Index a file's frames. That takes a pass over all of it, so the result is cached.

    Raise a `DataError` if it is unreadable or has under two frames.
    """
    name = f"video-frames/{digest(READING, checksum)}"
    if cached := read_cache(name):
        ticks, keyframe_ticks, *facts = np.load(io.BytesIO(cached)).values()
        return Chapter(ticks, keyframe_ticks, *(fact.item() for fact in facts))
    try:
        with av.open(str(path)) as file:
            chapter = _index(file, file.streams.video[0])
    except (av.FFmpegError, IndexError, OSError) as error:
        raise unreadable(path, "video", error) from error
    if len(chapter.ticks) < 2:
        raise DataError(f"{path} holds under two frames", "Move it away, or copy it again.")
    np.savez(content := io.BytesIO(), *chapter)
    write_cache(name, content.getvalue())
    return chapter


def _index(file: Any, stream: Any) -> Chapter:
    """List a video file's frames and keyframes, without decoding any.

    Corrupt packets and hidden frames are left out. The result also says whether the file is cut
    short, and whether it is HDR.
    """
    ticks, keyframe_ticks, packets = [], [], 0
    for packet in file.demux(stream):
        if packet.pts is None or not packet.size or packet.is_corrupt:
            continue
        packets += 1
        if packet.is_keyframe:
            keyframe_ticks.append(packet.pts)
        if not packet.is_discard:  # A phone trims a video by hiding frames, not by removing them.
            ticks.append(packet.pts)
    tick_s = float(stream.time_base)
    missing_s = (file.duration or 0) / av.time_base - (max(ticks, default=0) * tick_s)
    return Chapter(
        ticks=np.unique(np.array(ticks, np.int64)),
        keyframe_ticks=np.unique(np.array(keyframe_ticks, np.int64)),
        tick_s=tick_s,
        is_cut_short=missing_s > _MAX_TAIL_S and packets != stream.frames,
        is_hdr=stream.codec_context.color_trc in _HDR_TRANSFERS,
    )
