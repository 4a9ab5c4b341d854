import random
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from foreign import clean, episodes, new, rgb
from rigsync.bags.images.image import ImageDecoder
from rigsync.nodes.bridge import to_rgb
from rigsync.spec.errors import DataError, RigsyncError
from rigsync.spec.stream import Stream

COLOUR = (200, 90, 40)
YUV = (117, 90, 180)  # The same, in limited-range BT.601.
DEPTHS_M = np.array([[0.25, 1.234, np.nan], [0.0, np.inf, 9.0]], np.float32)
DEPTHS_MM = [[250, 1234, 0], [0, 0, 9000]]


def decode(message, kind="camera", fallback=None, **keys):
    frame = ImageDecoder(Stream(topic="t", kind=kind, **keys), fallback).decode(message).frame
    return frame.to_ndarray() if kind == "depth" else frame.to_ndarray(format="rgb24").astype(int)


def image(pixels, encoding, padding=0, big_endian=False):
    height, width = pixels.shape[:2]
    ordered = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(ordered.view(np.uint8).reshape(height, -1), [(0, 0), (0, padding)], "empty")
    layout = {"height": height, "width": width, "step": rows.shape[1], "is_bigendian": big_endian}
    return SimpleNamespace(encoding=encoding, data=rows.ravel(), **layout)


def compressed(label, suffix, pixels, header=b""):
    return SimpleNamespace(format=label, data=header + cv2.imencode(suffix, pixels)[1].tobytes())


def flat(encoding, height, width):
    """COLOUR, or its red as a grey, in an encoding."""
    if encoding.startswith("bayer"):
        cell = np.reshape([COLOUR["rgb".index(letter)] for letter in encoding[6:10]], (2, 2))
        pixels = np.tile(cell, (height, width))[:height, :width]
    elif "yu" in encoding or encoding == "uyvy":
        pairs = np.array([[YUV[0], YUV[1]], [YUV[0], YUV[2]]])
        pixels = np.tile(pairs if "yuy" in encoding else pairs[:, ::-1], (height, width, 1))[
            :, :width
        ]
    elif encoding.startswith("mono"):
        pixels = np.full((height, width), COLOUR[0])
    else:
        values = [(*COLOUR, 9)["rgba".index(letter)] for letter in encoding.rstrip("816")]
        pixels = np.tile(values, (height, width, 1))
    return (pixels * 257).astype(np.uint16) if encoding.endswith("16") else pixels.astype(np.uint8)


ENCODINGS = [
    *("rgb8", "bgr8", "rgba8", "bgra8", "rgb16", "bgr16", "mono8", "mono16"),
    *("yuyv", "uyvy", "yuv422", "yuv422_yuy2", "bayer_rggb16"),
    *(f"bayer_{pattern}8" for pattern in ("rggb", "bggr", "gbrg", "grbg")),
]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("size", "padding", "big_endian"), [((8, 16), 0, False), ((7, 13), 5, True)]
)
def test_raw_encodings(encoding, size, padding, big_endian):
    found = decode(image(flat(encoding, *size), encoding, padding, big_endian))
    assert found.shape == (*size, 3)
    assert np.abs(found - (COLOUR[0] if "mono" in encoding else COLOUR)).max() <= 3


def test_pixels_stay_in_their_places():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    assert np.array_equal(decode(image(pixels[..., ::-1], "bgr8", padding=3)), pixels)
    assert np.array_equal(decode(compressed("png", ".png", pixels[..., ::-1])), pixels)
    grey = decode(image(np.array([[0x8000, 0x0080]], np.uint16), "mono16", big_endian=True))
    assert grey[0, :, 0] == pytest.approx([128, 0], abs=1)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_our_table_agrees_with_cv_bridge(encoding):
    pytest.importorskip("cv_bridge", reason="needs a full ROS 2: cv_bridge")
    if encoding in ("yuyv", "uyvy"):
        encoding = {"yuyv": "yuv422_yuy2", "uyvy": "yuv422"}[encoding]  # Jazzy's names for them.
    message = image(flat(encoding, 8, 16), encoding)
    assert np.abs(decode(message) - to_rgb(message)).max() <= 3


@pytest.mark.parametrize(
    ("label", "stored"),
    [
        ("jpeg", "bgr8"),
        ("rgb8; jpeg compressed bgr8", "bgr8"),
        ("rgb8; jpeg compressed rgb8", "rgb8"),
        ("bgr16; png compressed bgr16", "bgr16"),
        ("bayer_gbrg8; png compressed ", "bayer_gbrg8"),
    ],
)
def test_compressed_images(label, stored):
    message = compressed(label, ".png" if "png" in label else ".jpg", flat(stored, 17, 33))
    assert np.abs(decode(message) - COLOUR).max() <= 3


def test_depth_keeps_millimetres_and_invalid_pixels():
    millimetres = np.array(DEPTHS_MM, np.uint16)
    scale, shift = 10100.0, -1009.0
    with np.errstate(all="ignore"):
        codes = np.where(millimetres, scale / DEPTHS_M + shift, 0).round().astype(np.uint16)
    for message in (
        image(millimetres, "16UC1", padding=3, big_endian=True),
        image(DEPTHS_M, "32FC1", big_endian=True),
        compressed("16UC1; compressedDepth png", ".png", millimetres, bytes(12)),
        compressed("16UC1; png compressed ", ".png", millimetres),
    ):
        assert decode(message, "depth").tolist() == DEPTHS_MM
    inverse = compressed(
        "32FC1; compressedDepth", ".png", codes, struct.pack("<iff", 0, scale, shift)
    )
    np.testing.assert_allclose(decode(inverse, "depth"), DEPTHS_MM, rtol=1e-3)


@pytest.mark.parametrize(
    ("message", "kind", "expected"),
    [
        (image(flat("bgr8", 4, 4), "8UC3"), "camera", "encoding: bgr8"),
        (image(flat("mono16", 4, 4), "16UC1"), "camera", "kind: depth"),
        (image(flat("rgb8", 4, 4), "rgb8"), "depth", "kind: camera"),
        (image(flat("mono8", 4, 4), "rgb8"), "camera", "16 bytes are no 4x4"),
        (image(flat("mono8", 4, 4), "p010"), "camera", "'p010' is not known"),
        (compressed("jpeg", ".jpg", flat("mono8", 4, 4)), "depth", "no 16-bit depth"),
    ],
)
def test_what_is_ambiguous_names_its_setting(message, kind, expected):
    with pytest.raises(DataError, match=expected):
        decode(message, kind, to_rgb)


def test_the_encoding_setting_resolves_it():
    assert (decode(image(flat("bgr8", 4, 4), "8UC3"), encoding="bgr8") == COLOUR).all()


def test_an_encoding_setting_of_another_pixel_size_is_refused():
    with pytest.raises(DataError, match="not the size"):
        decode(image(flat("rgb8", 4, 4), "rgb8"), encoding="mono8")


def test_a_header_that_claims_a_huge_image_is_refused():
    message = compressed("jpeg", ".jpg", flat("bgr8", 8, 8))
    at = message.data.index(b"\xff\xc0") + 5
    message.data = message.data[:at] + b"\xea\x60\xea\x60" + message.data[at + 4 :]
    with pytest.raises(DataError, match="megapixels"):
        decode(message)


def as_h264(take, kind, b_frames=0):
    """The top camera as video whose nth image is the grey 20 + 5n."""
    originals = take.of("top")
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "yuv420p"
    encoder.time_base = Fraction(1, 30)
    encoder.options = {
        "qp": "4",
        "x264-params": f"keyint=10:bframes={b_frames}:b-adapt=0:scenecut=0",
    }
    packets = []
    for n in range(len(originals)):
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 + 5 * n, np.uint8), "rgb24")
        frame.pts = n
        packets += encoder.encode(frame)
    headers = [message.data.header for message in originals]
    for message, packet in zip(originals, packets + encoder.encode(None), strict=True):
        header, data = headers[packet.pts], np.frombuffer(bytes(packet), np.uint8).copy()
        if kind == "CompressedVideo":
            message.data = new(f"foxglove_msgs/{kind}", header.stamp, "", data, "h264")
        else:
            fields = header, 64, 48, "libx264", packet.pts, 0, False, data
            message.data = new(f"ffmpeg_image_transport_msgs/{kind}", *fields)
    return [header.stamp.sec * 10**9 + header.stamp.nanosec for header in headers]


def assert_right_images(episode, stamps_ns):
    numbers = [stamps_ns.index(s) for s in episode.vectors["sync.stamp_ns"].values[:, 0]]
    assert rgb(episode).mean(axis=(1, 2, 3)) == pytest.approx(20 + 5 * np.array(numbers), abs=2)
    return numbers


@pytest.mark.parametrize(("kind", "b_frames"), [("CompressedVideo", 0), ("FFMPEGPacket", 2)])
def test_h264_images_keep_their_stamps(tmp_path, kind, b_frames):
    take = clean()
    stamps_ns = as_h264(take, kind, b_frames)
    (episode,) = episodes(take.write(tmp_path / "bag"))
    assert len(assert_right_images(episode, stamps_ns)) >= 34


def test_h264_after_a_lost_packet_is_a_gap_until_the_next_keyframe(tmp_path):
    take = clean()
    stamps_ns = as_h264(take, "CompressedVideo")
    for lost in take.of("top")[24], take.of("top")[0]:
        take.messages = [message for message in take.messages if message is not lost]
    first, second = episodes(take.write(tmp_path / "bag"), "on_gap=split")
    assert assert_right_images(first, stamps_ns) == list(range(10, 24))
    assert assert_right_images(second, stamps_ns)[0] == 30


def test_mutated_h264_gives_images_or_a_clear_error(tmp_path):
    rng, outcomes = random.Random(3), set()
    take = clean()
    as_h264(take, "CompressedVideo")
    take.messages = take.of("top")
    rig = "{schema: 1, rig: {id: r, robot: r}, fps: 30, streams: {top: {kind: camera, topic: %s}}}"
    for n in range(25):
        data = rng.choice(take.messages).data.data
        before, at = data.copy(), rng.randrange(min(len(data), 40))
        data[at] = rng.randrange(256)
        try:
            rgb(episodes(take.write(tmp_path / f"b{n}"), text=rig % take.messages[0].topic)[0])
            outcomes.add("read")
        except RigsyncError:
            outcomes.add("refused")
        data[:] = before
    assert outcomes == {"read", "refused"}
