"""Find which packets of an H.264 topic can be decoded, and decode them.

A decoder hides a lost packet by smearing the picture until the next keyframe, so losses are found
here, from the frame numbers in the slice headers.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import av
import numpy as np

from rigsync.bags.pictures.pixels import MAX_PIXELS
from rigsync.spec.errors import DataError
from rigsync.timing.sampling import Times

_START = b"\0\0\1"
_SLICE, _KEY_SLICE, _SPS, _PPS = 1, 5, 7, 8
_PROFILES_WITH_CHROMA = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
# Frame numbers start again at each keyframe, so they cannot show the loss of a whole group.
_MAX_GAP_PERIODS = 2.5
# Training reads pictures at random, and must decode from the keyframe before each.
MAX_COPIED_GROUP = 60


def is_video(message: Any) -> bool:
    """Whether it is a CompressedVideo, an FFMPEGPacket, or a CompressedImage that holds video."""
    codec = getattr(message, "format", None) or getattr(message, "encoding", "")
    if re.search(r"265|hevc|av1|vp[89]", str(codec), re.IGNORECASE):
        raise DataError(f"the video codec '{codec}' is not supported", "Record H.264 or JPEG.")
    return "264" in str(codec)


@dataclass
class VideoIndex:
    """`rows` are the messages that hold a decodable picture, in decoding order.

    `keyframes` gives the parameter sets for each position in `rows` where decoding can begin.
    The nth picture to come out of the decoder is the one with the nth smallest stamp.
    """

    rows: list[int] = field(default_factory=list)
    keyframes: dict[int, bytes] = field(default_factory=dict)
    reordered: bool = False
    undecodable: int = 0

    def keyframe_before(self, number: int) -> int:
        """Where decoding must begin for this picture."""
        return self._starts[bisect_right(self._starts, number) - 1]

    def copyable(self, numbers: Sequence[int]) -> list[bool]:
        """Which packets of these pictures can be copied: those in order from a keyframe.

        None can if most cannot, or with B-frames, which would break lerobot's merge.
        """
        flags, following = [], None
        for number in numbers:
            flags.append(number in self.keyframes or number == following)
            following = number + 1 if flags[-1] else None
        longest = np.diff(self._starts, append=len(self.rows)).max(initial=0)
        is_fit = not self.reordered and longest <= MAX_COPIED_GROUP and 2 * sum(flags) > len(flags)
        return flags if is_fit else [False] * len(flags)

    @cached_property
    def _starts(self) -> list[int]:
        return list(self.keyframes)


def index_video(packet: Callable[[int], bytes], stamps_ns: Times) -> VideoIndex:
    """`packet(row)` gives the data of the message that has `stamps_ns[row]`."""
    # Stamp order mends shuffled arrival, but B-frames must be decoded in the order sent.
    index = _index(packet, stamps_ns, np.argsort(stamps_ns, kind="stable").tolist(), False)
    return (
        _index(packet, stamps_ns, list(range(len(stamps_ns))), True) if index.reordered else index
    )


def decode_video(
    packet: Callable[[int], bytes], index: VideoIndex, first: int
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Every picture with its number, from the keyframe at or before picture `first`."""
    start = index.keyframe_before(first)
    decoder = av.CodecContext.create("h264", "r")
    decoder.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    decoder.thread_count = 1
    number = start
    try:
        for position in range(start, len(index.rows) + 1):
            data = None
            if position < len(index.rows):
                data = av.Packet(index.keyframes.get(position, b"") + packet(index.rows[position]))
                data.pts = position
            for frame in decoder.decode(data):
                if frame.is_corrupt or not (index.reordered or frame.pts == number):
                    raise ValueError
                yield number, frame
                number += 1
    except (av.FFmpegError, ValueError):
        pass
    if number != len(index.rows):
        raise DataError("its H.264 stream is damaged", "Cut the episode before that point.")


def _index(
    packet: Callable[[int], bytes], stamps_ns: Times, order: list[int], reordered: bool
) -> VideoIndex:
    index, parameters, seen = VideoIndex(reordered=reordered), dict[int, bytes](), set[int]()
    intervals = np.diff(np.unique(stamps_ns))
    max_gap_ns = _MAX_GAP_PERIODS * np.median(intervals) if len(intervals) else 0
    expected: int | None = None  # The next frame number; None until a keyframe.
    for row in order:
        units = [unit for unit in packet(row).split(_START)[1:] if unit]
        parameters |= {unit[0] & 31: unit for unit in units if unit[0] & 31 in (_SPS, _PPS)}
        unit = next((unit for unit in units if unit[0] & 31 in (_SLICE, _KEY_SLICE)), None)
        stamp_ns = int(stamps_ns[row])
        if unit is None or stamp_ns in seen:
            continue
        seen.add(stamp_ns)
        try:
            is_b, number, modulus = _slice_header(unit, parameters[_SPS])
            sets = _START + parameters[_SPS] + _START + parameters[_PPS]
        except (KeyError, ValueError):
            index.undecodable, expected = index.undecodable + 1, None
            continue
        index.reordered |= is_b
        if unit[0] & 31 == _KEY_SLICE:
            index.keyframes[len(index.rows)] = sets
        elif number != expected or (
            not index.reordered and stamp_ns - stamps_ns[index.rows[-1]] > max_gap_ns
        ):
            index.undecodable, expected = index.undecodable + 1, None
            continue
        is_reference = unit[0] >> 5 > 0
        expected = (number + is_reference) % modulus
        index.rows.append(row)
    return index


class _Bits:
    def __init__(self, unit: bytes) -> None:
        data = unit[1:600].replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}", 0

    def fixed(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        zeros = self._bits.index("1", self._at) - self._at
        return self.fixed(2 * zeros + 1) - 1


def _slice_header(unit: bytes, sps: bytes) -> tuple[bool, int, int]:
    """Whether it is a B-slice, its frame number, and where that wraps (ITU-T H.264, 7.3)."""
    plane_bits, number_bits = _slice_layout(sps)
    bits = _Bits(unit[:40])
    _, slice_type, _ = bits.golomb(), bits.golomb(), bits.golomb()
    number = bits.fixed(plane_bits + number_bits) % (1 << number_bits)
    return slice_type % 5 == 1, number, 1 << number_bits


@lru_cache(maxsize=8)
def _slice_layout(sps: bytes) -> tuple[int, int]:
    """How many bits a slice has for its colour plane, and for its frame number."""
    bits = _Bits(sps)
    profile, separate_planes = bits.fixed(24) >> 16, 0
    bits.golomb()
    if profile in _PROFILES_WITH_CHROMA:
        chroma = bits.golomb()
        separate_planes = bits.fixed(1) if chroma == 3 else 0
        bits.golomb(), bits.golomb(), bits.fixed(1)
        for table in range(12 if chroma == 3 else 8) if bits.fixed(1) else ():
            scale = 8
            for _ in range(16 if table < 6 else 64) if bits.fixed(1) else ():
                code = bits.golomb()
                if not (scale := (scale + ((code + 1) // 2 if code % 2 else -(code // 2))) % 256):
                    break
    return 2 * separate_planes, min(bits.golomb(), 12) + 4
