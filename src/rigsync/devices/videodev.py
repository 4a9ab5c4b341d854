"""The part of the kernel's `videodev2.h` that capturing needs, under the header's own names."""

from __future__ import annotations

import fcntl
import mmap
import os
import select
from ctypes import Structure, Union, c_char, c_int32, c_long, c_ulong, c_void_p, sizeof
from ctypes import c_uint32 as u32
from pathlib import Path
from typing import TypeVar

V4L2_CAP_VIDEO_CAPTURE = 0x1
V4L2_CAP_STREAMING = 0x4000000
V4L2_BUF_TYPE_VIDEO_CAPTURE = 1
V4L2_MEMORY_MMAP = 1
V4L2_FIELD_NONE = 1
V4L2_PIX_FMT_MJPEG = int.from_bytes(b"MJPG", "little")
V4L2_PIX_FMT_YUYV = int.from_bytes(b"YUYV", "little")
V4L2_BUF_FLAG_ERROR = 0x40
V4L2_BUF_FLAG_TIMESTAMP_MASK = 0xE000
V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC = 0x2000
V4L2_CID_AUTO_WHITE_BALANCE = 0x98090C
V4L2_CID_AUTOGAIN = 0x980912
V4L2_CID_GAIN = 0x980913
V4L2_CID_WHITE_BALANCE_TEMPERATURE = 0x98091A
V4L2_CID_EXPOSURE_AUTO = 0x9A0901
V4L2_CID_EXPOSURE_ABSOLUTE = 0x9A0902
V4L2_CID_EXPOSURE_AUTO_PRIORITY = 0x9A0903
V4L2_CID_FOCUS_ABSOLUTE = 0x9A090A
V4L2_CID_FOCUS_AUTO = 0x9A090C
V4L2_EXPOSURE_MANUAL = 1


def _words(names: str) -> list[tuple[str, type[u32]]]:
    """Declare a ctypes field of 32 unsigned bits for each name in the text."""
    return [(name, u32) for name in names.split()]


class Capability(Structure):
    _fields_ = (
        ("driver", c_char * 16),
        ("card", c_char * 32),
        ("bus_info", c_char * 32),
        *_words("version capabilities device_caps"),
        ("reserved", u32 * 3),
    )


class _Pix(Structure):
    _fields_ = _words("width height pixelformat field bytesperline sizeimage")


class _Fmt(Union):
    # Another member holds a pointer, which sets the alignment.
    _fields_ = (("pix", _Pix), ("raw_data", c_char * 200), ("_pointer", c_void_p))


class V4l2Format(Structure):
    _fields_ = (("type", u32), ("fmt", _Fmt))


class _Fract(Structure):
    _fields_ = _words("numerator denominator")


class _CaptureParm(Structure):
    _fields_ = (*_words("capability capturemode"), ("timeperframe", _Fract))


class _Parm(Union):
    _fields_ = (("capture", _CaptureParm), ("raw_data", c_char * 200))


class StreamParm(Structure):
    _fields_ = (("type", u32), ("parm", _Parm))


class RequestBuffers(Structure):
    _fields_ = _words("count type memory capabilities _reserved")


class _Timeval(Structure):
    _fields_ = (("tv_sec", c_long), ("tv_usec", c_long))


class _Place(Union):
    _fields_ = (("offset", u32), ("userptr", c_ulong))


class Buffer(Structure):
    _fields_ = (
        *_words("index type bytesused flags field"),
        ("timestamp", _Timeval),
        ("timecode", u32 * 4),
        *_words("sequence memory"),
        ("m", _Place),
        *_words("length reserved2 reserved"),
    )


class V4l2Control(Structure):
    _fields_ = (("id", u32), ("value", c_int32))


class QueryCtrl(Structure):
    _fields_ = (
        *_words("id type"),
        ("name", c_char * 32),
        *((name, c_int32) for name in ("minimum", "maximum", "step", "default_value")),
        ("flags", u32),
        ("reserved", u32 * 2),
    )


def _request(number: int, argument: type[Structure | u32], direction: int = 3) -> int:
    """Encode an ioctl request for x86, Arm and RISC-V. In `direction`, 1 writes and 2 reads."""
    return direction << 30 | sizeof(argument) << 16 | ord("V") << 8 | number


VIDIOC_QUERYCAP = _request(0, Capability, 2)
VIDIOC_S_FMT = _request(5, V4l2Format)
VIDIOC_REQBUFS = _request(8, RequestBuffers)
VIDIOC_QUERYBUF = _request(9, Buffer)
VIDIOC_QBUF = _request(15, Buffer)
VIDIOC_DQBUF = _request(17, Buffer)
VIDIOC_STREAMON = _request(18, u32, 1)
VIDIOC_S_PARM = _request(22, StreamParm)
VIDIOC_S_CTRL = _request(28, V4l2Control)
VIDIOC_QUERYCTRL = _request(36, QueryCtrl)
VIDIOC_TRY_FMT = _request(64, V4l2Format)

FORMATS = {"mjpeg": V4L2_PIX_FMT_MJPEG, "yuyv": V4L2_PIX_FMT_YUYV}

ArgumentT = TypeVar("ArgumentT", bound=Structure | u32)


class VideoFile:
    """An open /dev/video*. Every system call of the driver goes through here."""

    def __init__(self, path: Path) -> None:
        """Open a video device for non-blocking reads and writes."""
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        self._maps: list[mmap.mmap] = []

    def call(self, request: int, argument: ArgumentT) -> ArgumentT:
        """Make an ioctl, and return its argument as the kernel has filled it."""
        fcntl.ioctl(self._descriptor, request, argument)
        return argument

    def map(self, buffer: Buffer) -> mmap.mmap:
        """Map a capture buffer into memory, and return the mapping, which lasts until `close`."""
        self._maps.append(mmap.mmap(self._descriptor, buffer.length, offset=buffer.m.offset))
        return self._maps[-1]

    def wait(self, timeout_s: float) -> bool:
        """Wait for a frame, and tell whether one is ready before the timeout."""
        return bool(select.select([self._descriptor], [], [], timeout_s)[0])

    def close(self) -> None:
        """Close the device and its mappings, which would otherwise keep the stream going."""
        for mapping in self._maps:
            mapping.close()
        os.close(self._descriptor)


def can_capture(capability: Capability) -> bool:
    """Tell whether a device file can stream video.

    A UVC camera has a second file for metadata, which cannot.
    """
    needed = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING
    return bool(capability.device_caps & needed == needed)


def capture_format(name: str, width: int, height: int) -> V4l2Format:
    """Fill the V4L2 structure that asks for a pixel format and an image size."""
    pix = _Pix(width, height, FORMATS[name], V4L2_FIELD_NONE)
    return V4l2Format(V4L2_BUF_TYPE_VIDEO_CAPTURE, _Fmt(pix=pix))
