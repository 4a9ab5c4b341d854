import re
import threading
import weakref
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from converting import images
from made_episodes import (
    camera_of,
    decode,
    depth_of,
    draw,
    make_episode,
    put,
    read_number,
    with_camera,
)
from rigsync.datasets.cameras import write_cameras
from rigsync.datasets.episode import CameraTrack
from rigsync.datasets.lerobot.video import CODECS, encode_video
from rigsync.datasets.manifest import Layout
from rigsync.spec.errors import DataError, UsageError

COLOURS = [(255, 255, 255), (0, 0, 0), (230, 30, 40), (20, 200, 60), (30, 50, 220), (40, 40, 40)]


def encode_cameras(episode, paths, on_step, colour):
    def write(name, images):
        layout = Layout.of(episode, colour)
        return encode_video(name, episode.cameras[name], images, paths[name], layout)

    return write_cameras(episode, write, on_step)


def bars(height, width):
    row = np.array(COLOURS, np.uint8)[np.arange(width) * len(COLOURS) // width]
    return np.ascontiguousarray(np.broadcast_to(row, (height, width, 3)))


def bar_levels(frame):
    """Y, U and V at the middle of each bar. FFmpeg's own way to RGB would add its rounding."""
    centres = ((np.arange(len(COLOURS)) + 0.5) * frame.width / len(COLOURS)).astype(int)
    return frame.to_ndarray(format="yuv444p")[:, frame.height // 2, centres].astype(int)


def from_jpeg(pixels):
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
    return av.CodecContext.create("mjpeg", "r").decode(av.Packet(jpeg))[0]


def from_yuv(rgb, red, blue, colorspace, full_range=False):
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)]
    if not full_range:
        luma, chroma = 16 + luma * 219 / 255, [c * 224 / 255 for c in chroma]
    planes = np.stack([luma, chroma[0] + 128, chroma[1] + 128]).round().astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = colorspace, 2 if full_range else 1
    return frame


def grey(rgb):
    return np.ascontiguousarray(rgb[..., 1])


SOURCES = {
    "jpeg": lambda rgb: from_jpeg(np.ascontiguousarray(rgb[..., ::-1])),
    "rgb": lambda rgb: av.VideoFrame.from_ndarray(rgb, "rgb24"),
    "bgr": lambda rgb: av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb[..., ::-1]), "bgr24"),
    "bt601": lambda rgb: from_yuv(rgb, 0.299, 0.114, 2),
    "bt601 full": lambda rgb: from_yuv(rgb, 0.299, 0.114, 6, full_range=True),
    "bt709": lambda rgb: from_yuv(rgb, 0.2126, 0.0722, 1),
    "grey": lambda rgb: av.VideoFrame.from_ndarray(grey(rgb), "gray"),
    "grey 16": lambda rgb: av.VideoFrame.from_ndarray(grey(rgb) * np.uint16(257), "gray16le"),
    "grey jpeg": lambda rgb: from_jpeg(grey(rgb)),
}


def encode(folder, steps, on_step=lambda: None, **cameras):
    episode = replace(make_episode(0, steps), cameras=cameras)
    return encode_cameras(
        episode, {name: folder / f"{name}.mp4" for name in cameras}, on_step, CODECS["h264"]
    )


def numbered(count, *size):
    return (av.VideoFrame.from_ndarray(draw(n, *size), "rgb24") for n in range(count))


@pytest.mark.parametrize("size", [(48, 192), (47, 191)], ids=["even", "odd"])
@pytest.mark.parametrize("source", SOURCES)
def test_colours_and_size_survive(tmp_path, source, size):
    rgb = bars(*size)
    frame = SOURCES[source](rgb)
    expected = np.dstack([grey(rgb)] * 3) if source.startswith("grey") else rgb

    summary = encode(tmp_path, 3, top=camera_of(lambda: [frame] * 3, *size))["top"].figures()

    with av.open(str(tmp_path / "top.mp4")) as video:
        images = list(video.decode(video=0))
    assert [(p.height, p.width, p.colorspace, p.color_range) for p in images] == [(*size, 6, 1)] * 3
    for image in images:
        assert (
            np.abs(bar_levels(image) - bar_levels(from_yuv(expected, 0.299, 0.114, 6))).max() <= 2
        )
    assert summary["mean"] == pytest.approx(expected.mean(axis=(0, 1)), abs=3)
    assert summary["std"] == pytest.approx(expected.std(axis=(0, 1)), abs=3)


def test_jpeg_gives_limited_range_exact_times_two_picture_groups_and_no_b_frames(tmp_path):
    frames = [from_jpeg(bars(48, 96)) for _ in range(6)]
    encode(tmp_path, 6, top=camera_of(lambda: frames, 48, 96))
    with av.open(str(tmp_path / "top.mp4")) as video:
        stream = video.streams.video[0]
        assert not stream.codec_context.has_b_frames
        decoded = list(video.decode(stream))
        assert [frame.pts * stream.time_base * 30 for frame in decoded] == list(range(6))
    assert [bool(frame.key_frame) for frame in decoded] == [True, False] * 3
    assert decoded[0].format.name == "yuv420p"
    white, black = decoded[0].to_ndarray()[24, [8, 24]]
    assert (white, black) == pytest.approx((235, 16), abs=1)


def test_cameras_run_side_by_side_and_progress_counts_steps(tmp_path):
    together, calls = threading.Barrier(2, timeout=30), []

    def frames():
        for frame in numbered(5):
            together.wait()
            yield frame

    encode(tmp_path, 5, lambda: calls.append(1), top=camera_of(frames), wrist=camera_of(frames))
    assert len(calls) == 5
    for name in ("top", "wrist"):
        assert list(map(read_number, decode(tmp_path / f"{name}.mp4"))) == list(range(5))


def test_images_are_read_once_and_not_kept(tmp_path):
    sources, alive = [], []

    def frames():
        for number in range(60):
            pixels = draw(number)
            sources.append(weakref.ref(pixels))
            yield av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
            alive.append(sum(source() is not None for source in sources))

    encode(tmp_path, 60, top=camera_of(frames))
    assert len(sources) == 60
    assert max(alive) <= 3


def test_a_failing_camera_stops_the_others(tmp_path):
    def endless():
        while True:
            yield from numbered(1)

    with pytest.raises(DataError, match="'wrist' gave 2 images for 3 steps"):
        encode(tmp_path, 3, top=camera_of(endless), wrist=camera_of(lambda: numbered(2)))


def test_a_change_of_size_is_refused(tmp_path):
    camera = camera_of(lambda: [*numbered(2), *numbered(1, 48, 64)])
    with pytest.raises(DataError, match="'top' changes from 64x32 to 64x48 at step 2"):
        encode(tmp_path, 3, top=camera)


def test_colour_is_not_passed_off_as_depth(tmp_path):
    with pytest.raises(DataError, match="'range' holds rgb24 images, which are not depth"):
        encode(tmp_path, 1, range=replace(camera_of(lambda: numbered(1)), is_depth=True))


def test_depth_is_lossless_12_bit_on_a_log_scale_where_only_invalid_is_zero(tmp_path):
    episode = with_camera(make_episode(0, 3, cameras=()), "range", "depth", (33, 65))
    levels = encode_cameras(
        episode, {"range": tmp_path / "range.mp4"}, lambda: None, CODECS["h264"]
    )["range"]
    with av.open(str(tmp_path / "range.mp4")) as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.has_b_frames) == ("hevc", "gray12le", False)
        codes = np.stack([frame.to_ndarray() for frame in video.decode(video=0)])
    true_mm = np.array([depth_of(n, 33, 65) for n in range(3)])
    assert (true_mm > 10_000).any()
    true_mm[true_mm > 10_000] = 0
    assert np.array_equal(codes == 0, true_mm == 0)
    assert np.abs(3500 * (13.5 / 3.5) ** (codes / 4095) - 3500 - true_mm).max() < 2.3
    assert levels.figures()["mean"] == pytest.approx(true_mm.mean())


def test_av1_is_quiet_and_keeps_every_image(tmp_path, capfd):
    paths = {"top": tmp_path / "top.mp4"}
    encode_cameras(make_episode(0, 5, size=(64, 64)), paths, lambda: None, CODECS["av1"])
    assert capfd.readouterr() == ("", "")
    with av.open(str(paths["top"])) as video:
        assert video.streams.video[0].codec.canonical_name == "av1"
        assert [bool(p.is_keyframe) for p in video.demux() if p.size] == [1, 0, 1, 0, 1]
    assert list(map(read_number, decode(paths["top"]))) == list(range(5))


@pytest.mark.parametrize(
    ("size", "is_depth", "message"),
    [
        ((65, 64), False, "'top' is 64x65, and av1 takes no odd size"),
        ((8, 8), False, "av1 takes 64 to 8192 pixels"),
        ((8, 64), True, "hevc takes 16 to 8192 pixels"),
    ],
)
def test_a_size_that_the_encoder_cannot_take_is_refused(tmp_path, size, is_depth, message):
    episode = replace(make_episode(0), cameras={"top": CameraTrack(*size, is_depth, None)})
    with pytest.raises(UsageError, match=message):
        encode_cameras(episode, {"top": tmp_path / "top.mp4"}, lambda: None, CODECS["av1"])


@pytest.mark.parametrize("codec", ["h264_nvenc", "h264_vaapi"])
def test_a_hardware_encoder_works_or_is_refused_by_what_it_needs(tmp_path, codec):
    episode = make_episode(1, 5, size=(256, 256))
    try:
        put(tmp_path / "out", "a", episode, codec=codec)
    except UsageError as error:
        assert re.fullmatch(rf"{codec} cannot encode 256x256 .* It needs .* h264\.", str(error))
        assert not (tmp_path / "out").exists()
    else:
        assert list(map(read_number, images(tmp_path / "out", "top"))) == [*range(100, 105)]
