"""Every encoding, on a run of different images from a bag, against another decoder."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from foreign import MadeBag, header, new
from rigsync.bags.bag import Bag
from rigsync.bags.images.footage import read_images, read_series
from rigsync.bags.images.rvl import decode_rvl
from rigsync.bags.samples import read_samples
from rigsync.spec.errors import DataError
from rigsync.spec.rig_file import RigFile

COUNT, WIDTH, HEIGHT = 6, 64, 64


def scenes(count=COUNT):
    """Smooth and in colour, so that lossy codecs keep them, and each unlike the others."""
    rng = np.random.default_rng(0)
    small = rng.integers(30, 220, (count, 3, 3, 3), np.uint8)
    return [cv2.resize(each, (WIDTH, HEIGHT)) for each in small]


def depths():
    rng = np.random.default_rng(1)
    values = rng.integers(300, 9000, (COUNT, HEIGHT, WIDTH)).astype(np.uint16)
    return values * (rng.random(values.shape) > 0.2)


def read(folder, messages, keys="kind: camera"):
    """The number of each image that can be read, and its pixels."""
    made = MadeBag()
    for n, message in enumerate(messages):
        made.add("/c", n / 30, message)
    bag = Bag(made.write(folder / "bag"))
    streams = f"{{c: {{topic: /c, {keys}}}}}"
    rig = RigFile(f"{{schema: 1, rig: {{id: r, robot: r}}, fps: 30, streams: {streams}}}").rig
    series = read_series(bag, rig, "c", read_samples(bag, rig).streams["c"])
    layout = "gray16le" if "depth" in keys else "rgb24"
    numbers = np.rint((series.stamps_ns - made.START_NS) / 1e9 * 30).astype(int).tolist()
    order = [*range(len(numbers)), *reversed(range(len(numbers)))]
    found = [p.frame.to_ndarray(format=layout) for p in read_images(bag, "c", series, order)]
    assert np.array_equal(found, found[::-1]), "an image depends on the one before it"
    return numbers, np.array(found[: len(numbers)], int)


def image(n, pixels, encoding, height=HEIGHT):
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    step = len(data) // len(pixels)
    return new("sensor_msgs/Image", header(n / 30), height, WIDTH, encoding, 0, step, data)


def compressed(n, label, data):
    return new("sensor_msgs/CompressedImage", header(n / 30), label, np.frombuffer(data, np.uint8))


def packed(rgb, order):
    y, u, v = np.moveaxis(rgb // 2 + 64, -1, 0)
    colours = np.where(np.arange(WIDTH) % 2, v, u)
    return np.dstack([y, colours][::order])


def two_planes(rgb, padding=0):
    y, colours = rgb[..., 0] // 2 + 64, rgb[::2, ::2, 1:].reshape(HEIGHT // 2, -1) // 4 + 96
    return np.pad(np.vstack([y, colours]), [(0, 0), (0, padding)])


def by_opencv(code):
    return lambda pixels: cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{code}"))


def high_byte(pixels):
    return (pixels >> 8).astype(np.uint8)


RAW = {
    "rgb8": (lambda p: p, lambda p: p),
    "bgr8": (lambda p: p, by_opencv("BGR2RGB")),
    "rgba8": (by_opencv("RGB2RGBA"), by_opencv("RGBA2RGB")),
    "bgra8": (by_opencv("RGB2RGBA"), by_opencv("BGRA2RGB")),
    "rgb16": (lambda p: p.astype(np.uint16) * 257, high_byte),
    "bgr16": (lambda p: p.astype(np.uint16) * 257, lambda p: high_byte(p)[..., ::-1]),
    "mono8": (lambda p: p[..., 0], by_opencv("GRAY2RGB")),
    "mono16": (lambda p: p[..., 0].astype(np.uint16) * 257, lambda p: high_byte(p)[..., None]),
    "yuv422_yuy2": (lambda p: packed(p, 1), by_opencv("YUV2RGB_YUY2")),
    "yuv422": (lambda p: packed(p, -1), by_opencv("YUV2RGB_UYVY")),
    "nv12": (two_planes, by_opencv("YUV2RGB_NV12")),
    "nv21": (lambda p: two_planes(p, 8), lambda p: by_opencv("YUV2RGB_NV21")(p[:, :WIDTH].copy())),
}


@pytest.mark.parametrize("encoding", RAW)
def test_raw(tmp_path, encoding):
    encode, decode = RAW[encoding]
    sent = list(map(encode, scenes()))
    _, found = read(tmp_path, [image(n, each, encoding) for n, each in enumerate(sent)])
    assert np.abs(found - np.array(list(map(decode, sent)))).max() <= 4


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(tmp_path, pattern):
    cell = np.reshape(["rgb".index(letter) for letter in pattern], (2, 2))
    channels = np.tile(cell, (HEIGHT // 2, WIDTH // 2))[..., None]
    mosaics = [np.take_along_axis(each, channels, 2) for each in scenes()]
    _, found = read(tmp_path, [image(n, m, f"bayer_{pattern}8") for n, m in enumerate(mosaics)])
    measured = np.take_along_axis(found, channels[None], 3)
    assert np.array_equal(measured[:, 1:-1, 1:-1], np.array(mosaics)[:, 1:-1, 1:-1])
    assert np.abs(found - scenes())[:, 1:-1, 1:-1].mean() < 1


@pytest.mark.parametrize(
    ("suffix", "channels", "most"),
    [("png", 3, 0), ("png", 1, 0), ("png", 4, 0), ("tiff", 3, 0), ("webp", 3, 0), ("jpg", 3, 12)],
)
def test_stills(tmp_path, suffix, channels, most):
    sent = [np.dstack([each, each])[..., :channels].copy() for each in scenes()]
    files = [cv2.imencode(f".{suffix}", each)[1] for each in sent]
    _, found = read(tmp_path, [compressed(n, suffix, f.tobytes()) for n, f in enumerate(files)])
    expected = [cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1] for file in files]
    assert np.abs(found - expected).max() <= most


def rvl(millimetres):
    """One number at a time, as the paper describes it."""
    numbers, flat, at, previous = [], millimetres.ravel().tolist(), 0, 0
    while at < len(flat):
        start = next((n for n in range(at, len(flat)) if flat[n]), len(flat))
        end = next((n for n in range(start, len(flat)) if not flat[n]), len(flat))
        numbers += start - at, end - start
        for depth in flat[start:end]:
            numbers.append(
                2 * (depth - previous) if depth >= previous else 2 * (previous - depth) - 1
            )
            previous = depth
        at = end
    digits = ""
    for number in numbers:
        *more, last = (int(digit) for digit in reversed(f"{number:o}"))
        digits += "".join(f"{digit + 8:x}" for digit in more) + str(last)
    words = [int(digits[n : n + 8].ljust(8, "0"), 16) for n in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *millimetres.shape[::-1], *words)


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def inverse(n, millimetres, label, code):
    codes = np.where(millimetres, 1e7 / np.maximum(millimetres, 1) - 900, 0).round()
    return compressed(n, label, struct.pack("<iff", 0, 1e4, -900) + code(codes.astype(np.uint16)))


DEPTH = {
    "16UC1": lambda n, mm: image(n, mm, "16UC1"),
    "32FC1": lambda n, mm: image(n, (mm / 1000).astype("f4"), "32FC1"),
    "mm_per_unit: 1": lambda n, mm: image(n, mm.astype("f4"), "32FC1"),
    "mm_per_unit: 0.25": lambda n, mm: image(n, mm * 4, "16UC1"),
    "png": lambda n, mm: compressed(n, "mono16; png compressed mono16", png(mm)),
    "depth png": lambda n, mm: compressed(n, "16UC1; compressedDepth png", bytes(12) + png(mm)),
    "rvl": lambda n, mm: compressed(n, "16UC1; compressedDepth rvl", bytes(12) + rvl(mm)),
    "inverse png": lambda n, mm: inverse(n, mm, "32FC1; compressedDepth", png),
    "inverse rvl": lambda n, mm: inverse(n, mm, "32FC1; compressedDepth rvl", rvl),
}


@pytest.mark.parametrize("way", DEPTH)
def test_depth(tmp_path, way):
    keys = "kind: depth" + f", {way}" * (":" in way)
    _, found = read(tmp_path, [DEPTH[way](n, each) for n, each in enumerate(depths())], keys)
    assert np.abs(found - depths()).max() <= (5 if "inverse" in way else 0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d[:5],
        lambda d: d[:200],
        lambda d: d[:8] + b"\xff" * 99,
        lambda d: b"\xff" * 8 + d[8:],
    ],
)
def test_damaged_rvl_is_refused(damage):
    with pytest.raises(DataError):
        decode_rvl(damage(rvl(depths()[0])))


X265 = "log-level=none:keyint=12:min-keyint=12:scenecut=0:qp=8"
VIDEO = {
    "h264": ("libx264", {"qp": "8", "x264-params": "keyint=12:bframes=0:scenecut=0"}),
    "h265": ("libx265", {"x265-params": f"{X265}:bframes=0"}),
    "hevc with an open group": ("libx265", {"x265-params": f"{X265}:bframes=3:b-adapt=0"}),
    "av1": ("libsvtav1", {"crf": "8", "svtav1-params": "keyint=12:pred-struct=1:lp=1"}),
    "vp9": ("libvpx-vp9", {"g": "12", "keyint_min": "12", "crf": "4", "b": "0", "cpu-used": "8"}),
}


def video(label, images):
    encoder = av.CodecContext.create(VIDEO[label][0], "w")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    encoder.time_base, encoder.options, packets = Fraction(1, 30), VIDEO[label][1], []
    for n, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = n
        packets += encoder.encode(frame)
    return {
        p.pts: new(
            "foxglove_msgs/CompressedVideo",
            header(p.pts / 30).stamp,
            "",
            np.frombuffer(bytes(p), np.uint8),
            label,
        )
        for p in packets + encoder.encode(None)
    }


@pytest.mark.parametrize("label", VIDEO)
def test_video_whole_and_after_lost_packets(tmp_path, monkeypatch, label):
    monkeypatch.setenv("SVT_LOG", "0")
    images = np.array(scenes(48))
    messages = video(label, images)
    for lost in (), (0,), (16,), (24,):
        (folder := tmp_path / str(len(lost) and lost[0] + 1)).mkdir()
        numbers, found = read(folder, [m for n, m in messages.items() if n not in lost])
        assert np.abs(found - images[numbers]).mean(axis=(1, 2, 3)).max() < 4
        assert set(numbers) >= set(range(36 if lost else 0, 48))
