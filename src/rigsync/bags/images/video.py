"""Find which packets of a video topic can be decoded, and decode them.

A decoder hides a lost packet by smearing the image until the next keyframe, so losses are found
here: from the frame numbers of H.264, and from holes in the stamps of the other codecs.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import av
import numpy as np

from rigsync.bags.images.bitstreams import CODECS
from rigsync.bags.images.pixels import MAX_PIXELS
from rigsync.spec.errors import DataError
from rigsync.timing.sampling import Times

# H.264's frame numbers start again at each keyframe, so they cannot show the loss of a whole group.
_MAX_NUMBERED_GAP_PERIODS, _MAX_GAP_PERIODS = 2.5, 1.75
_MAX_B_FRAMES = 8


def video_codec(message: Any) -> str | None:
    """Return the name of FFmpeg's decoder for a video message, or None if it names no known codec.

    It may be a CompressedVideo, an FFMPEGPacket, or a CompressedImage that holds video.
    """
    label = str(getattr(message, "format", None) or getattr(message, "encoding", "")).lower()
    return next((name for name, (names, _) in CODECS.items() if re.search(names, label)), None)


@dataclass
class VideoIndex:
    """`rows` are the messages that hold a decodable image, in decoding order.

    `keyframes` gives the parameter sets for each position in `rows` where decoding can begin.
    The nth image to come out of the decoder is the one with the nth smallest stamp. `copy_codec`
    names the codec if its packets may be copied into another video, and is otherwise empty.
    """

    codec: str
    rows: list[int] = field(default_factory=list)
    keyframes: dict[int, bytes] = field(default_factory=dict)
    reordered: bool = False
    undecodable: int = 0
    copy_codec: str = ""

    def keyframe_before(self, number: int) -> int:
        """Return the number of the last keyframe at or before this image, where decoding begins."""
        return self._starts[bisect_right(self._starts, number) - 1]

    def copyable(self, numbers: Sequence[int]) -> list[bool]:
        """Flag which of these frames, written in this order, can be copied without encoding again.

        A frame can if it is a keyframe, or follows one without a break. None can if half or more
        cannot.
        """
        if not (self.copy_codec and self.keyframes):
            return [False] * len(numbers)
        flags, following = [], None
        for number in numbers:
            flags.append(number in self.keyframes or number == following)
            following = number + 1 if flags[-1] else None
        return flags if 2 * sum(flags) > len(flags) else [False] * len(flags)

    @property
    def longest_group(self) -> int:
        """Return the most frames from one keyframe to the next, or to the end."""
        return int(np.diff(self._starts, append=len(self.rows)).max(initial=0))

    @cached_property
    def _starts(self) -> list[int]:
        """Return the numbers of the keyframes, in order."""
        return list(self.keyframes)


def index_video(codec: str, packet: Callable[[int], bytes], stamps_ns: Times) -> VideoIndex:
    """Find which packets of a video can be decoded, in what order, and which are keyframes.

    `packet(row)` gives the data of the message that has `stamps_ns[row]`. Frames that depend on a
    lost packet are left out and counted as `undecodable`. Nothing is decoded.
    """
    # Stamp order mends shuffled arrival, but B-frames must be decoded in the order sent.
    if codec == "h264":
        by_stamp = np.argsort(stamps_ns, kind="stable").tolist()
        if not (index := _index(VideoIndex(codec), packet, stamps_ns, by_stamp)).reordered:
            return replace(index, copy_codec="h264")
    reordered = codec == "h264" or bool((np.diff(stamps_ns) < 0).any())
    # B-frames would break lerobot's merge, and nothing here shows whether HEVC has any.
    copy_codec = "av1" if codec == "libdav1d" and not reordered else ""
    index = VideoIndex(codec, reordered=reordered, copy_codec=copy_codec)
    return _index(index, packet, stamps_ns, range(len(stamps_ns)))


def decode_video(
    packet: Callable[[int], bytes], index: VideoIndex, first: int
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield each image with its number, from the keyframe at or before image `first`.

    Raise a `DataError` if the video is damaged.
    """
    start = index.keyframe_before(first)
    decoder = av.CodecContext.create(index.codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    decoder.thread_count = 1
    number, is_in_order = start, index.codec == "h264" and not index.reordered
    try:
        for position in range(start, len(index.rows) + 1):
            data = None
            if position < len(index.rows):
                data = av.Packet(index.keyframes.get(position, b"") + packet(index.rows[position]))
                data.pts = position
            for frame in decoder.decode(data):
                if frame.is_corrupt or (is_in_order and frame.pts != number):
                    raise ValueError
                yield number, frame
                number += 1
    except (av.FFmpegError, ValueError):
        pass
    if number != len(index.rows):
        raise DataError("its video is damaged", "Cut the episode before that point.")


def _index(
    index: VideoIndex, packet: Callable[[int], bytes], stamps_ns: Times, order: Sequence[int]
) -> VideoIndex:
    """Fill in and return `index`, with the keyframes and decodable frames of packets in `order`.

    A packet that holds no frame, or repeats a stamp, is skipped without being counted.
    """
    parameters, seen, read_head = dict[int, bytes](), set[int](), CODECS[index.codec][1]
    is_numbered, sorted_ns = index.codec == "h264", np.unique(stamps_ns)
    periods = _MAX_NUMBERED_GAP_PERIODS if is_numbered else _MAX_GAP_PERIODS
    intervals_ns = np.diff(sorted_ns, prepend=sorted_ns[0])
    is_hole = intervals_ns > periods * np.median(intervals_ns[1:] if len(sorted_ns) > 1 else 0)
    holes, places = np.cumsum(is_hole), np.searchsorted(sorted_ns, stamps_ns)
    ahead = _MAX_B_FRAMES * (index.reordered and not is_numbered)  # They need later images.
    expected: int | None = None  # The next frame number; None until a keyframe.
    key, key_row, is_resumed = 0, 0, True
    for row in order:
        try:
            head = read_head(packet(row), parameters)
        except (LookupError, ValueError):
            index.undecodable, expected = index.undecodable + 1, None
            continue
        if head is None or (stamp_ns := int(stamps_ns[row])) in seen:
            continue
        seen.add(stamp_ns)
        index.reordered |= head.is_b
        is_past_hole = holes[min(places[row] + ahead, len(holes) - 1)] > holes[places[key_row]]
        if head.is_key:
            is_resumed = expected is None or is_past_hole
            key, key_row = len(index.rows), row
            index.keyframes[key] = head.sets
        elif head.reaches_back and is_resumed:
            index.undecodable += 1
            continue
        elif head.number != expected or (is_past_hole and not (is_numbered and index.reordered)):
            index.undecodable, expected = index.undecodable + 1, None
            continue
        elif head.reaches_back:
            index.keyframes.pop(key, None)  # Decoding from there would skip this image.
        expected = head.following
        index.rows.append(row)
    return index
