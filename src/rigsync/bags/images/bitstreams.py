"""What the first bytes of a video packet say about its place in the stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

_START = b"\0\0\1"
_SLICE, _KEY_SLICE, _SPS, _PPS = 1, 5, 7, 8
_PROFILES_WITH_CHROMA = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)

# The parameter sets that were seen so far, by their type.
Parameters = dict[int, bytes]


class PacketHead(NamedTuple):
    """`sets` is what a decoder needs before a keyframe.

    Only H.264 numbers its images: `following` is then the `number` of the next. An image that
    `reaches_back` needs images from before the last keyframe.
    """

    is_key: bool
    sets: bytes = b""
    is_b: bool = False
    number: int = 0
    following: int = 0
    reaches_back: bool = False


def _h264(data: bytes, parameters: Parameters) -> PacketHead | None:
    """Describe an H.264 packet, or return None if it has no frame.

    Store any SPS and PPS that it holds in `parameters`. Raise a `KeyError` for a frame that comes
    before those have been seen.
    """
    units = [unit for unit in data.split(_START)[1:] if unit]
    parameters |= {unit[0] & 31: unit for unit in units if unit[0] & 31 in (_SPS, _PPS)}
    unit = next((unit for unit in units if unit[0] & 31 in (_SLICE, _KEY_SLICE)), None)
    if unit is None:
        return None
    is_b, number, modulus = _slice_header(unit, parameters[_SPS])
    sets = _START + parameters[_SPS] + _START + parameters[_PPS]
    is_reference = unit[0] >> 5 > 0
    return PacketHead(
        unit[0] & 31 == _KEY_SLICE, sets, is_b, number, (number + is_reference) % modulus
    )


def _h265(data: bytes, parameters: Parameters) -> PacketHead | None:
    """Describe an H.265 packet, or return None if it has no frame.

    Store any VPS, SPS and PPS that it holds in `parameters`. Raise a `KeyError` for a frame that
    comes before those have been seen. The unit types are those of ITU-T H.265, table 7-1.
    """
    units = [(unit[0] >> 1 & 63, unit) for unit in data.split(_START)[1:] if unit]
    parameters |= {kind: unit for kind, unit in units if 32 <= kind <= 34}
    kind = next((kind for kind, _ in units if kind < 32), None)
    if kind is None:
        return None
    sets = b"".join(_START + parameters[unit_type] for unit_type in (32, 33, 34))
    return PacketHead(16 <= kind <= 21, sets, reaches_back=kind in (8, 9))


def _av1(data: bytes, parameters: Parameters) -> PacketHead | None:
    """Read the header of an AV1 packet, or return None if the packet holds no frame.

    Store any sequence header that it holds in `parameters`. Raise a `KeyError` for a frame that
    comes before one has been seen.

    Units of type 1 head the sequence, and those of type 3 or 6 a frame (AV1, 5.3 and 5.9).
    """
    at = 0
    while at < len(data):
        first, kind = at, data[at] >> 3 & 15
        at, size = at + 1 + (data[at] >> 2 & 1), 0
        for shift in range(0, 56, 7) if data[first] & 2 else ():
            size, at = size | (data[at] & 127) << shift, at + 1
            if data[at - 1] < 128:
                break
        if kind in (3, 6):
            return PacketHead(data[at] >> 5 == 0, parameters[1])
        at += size
        if kind == 1:
            parameters[1] = data[first:at]
    return None


def _vp9(data: bytes, parameters: Parameters) -> PacketHead:
    """Describe a VP9 packet, of which only `is_key` is read. `parameters` is not used."""
    is_profile_3 = data[0] >> 4 & 3 == 3
    return PacketHead(data[0] >> 2 - is_profile_3 & 3 == 0)


# By FFmpeg's decoder: the names that messages give the codec, and the reader of a packet's head.
# A reader gives None for a packet with no image, and raises where it lacks what came before.
CODECS: dict[str, tuple[str, Callable[[bytes, Parameters], PacketHead | None]]] = {
    "h264": (r"264|\bavc\b", _h264),
    "hevc": ("265|hevc", _h265),
    "libdav1d": ("av1", _av1),
    "vp9": ("vp9", _vp9),
}


class _Bits:
    def __init__(self, unit: bytes) -> None:
        """Prepare to read the first bits of an H.264 unit, without its escape bytes."""
        data = unit[1:600].replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}", 0

    def fixed(self, count: int) -> int:
        """Read the next `count` bits as a number."""
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        """Read the next unsigned Exp-Golomb number."""
        zeros = self._bits.index("1", self._at) - self._at
        return self.fixed(2 * zeros + 1) - 1


def _slice_header(unit: bytes, sps: bytes) -> tuple[bool, int, int]:
    """Tell whether it is a B-slice, its frame number, and where that wraps (ITU-T H.264, 7.3)."""
    plane_bits, number_bits = _slice_layout(sps)
    bits = _Bits(unit[:40])
    _, slice_type, _ = bits.golomb(), bits.golomb(), bits.golomb()
    number = bits.fixed(plane_bits + number_bits) % (1 << number_bits)
    return slice_type % 5 == 1, number, 1 << number_bits


@lru_cache(maxsize=8)
def _slice_layout(sps: bytes) -> tuple[int, int]:
    """Return how many bits a slice has for its colour plane, and for its frame number."""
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
