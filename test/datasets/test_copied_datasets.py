"""A dataset's own video is decoded once, and copied wherever its keyframes allow."""

import av
import numpy as np
import pytest

from converting import rigsync
from copied_datasets import LATE, ROWS, copied_dataset, dense_dataset, packet_ends
from made_episodes import decode, meta
from rigsync.bags.images import survey
from rigsync.bags.images.face_detector import Box
from rigsync.bags.tables.video_clip import ClipDecoder
from tiny_datasets import TOP, code_of, episode, video_file

FIRST_VIDEO = f"videos/{TOP}/chunk-000/file-000.mp4"


def codec_of(root):
    return meta(root, "info")["features"][TOP]["info"]["video.codec"]


@pytest.mark.parametrize("codec", ["av1", "hevc", "h264"])
def test_all_but_the_frame_before_the_first_keyframe_is_copied(tmp_path, codec):
    out, rows = copied_dataset(tmp_path, codec)
    assert codec_of(out) == codec
    assert list(map(code_of, decode(out / FIRST_VIDEO))) == rows.tolist()
    source = packet_ends(video_file(tmp_path / "in", 0))
    assert packet_ends(out / FIRST_VIDEO)[1:] == source[4:]
    again = rigsync("convert", tmp_path / "in", "--out", out)
    assert again.err.count("unchanged") == 2


@pytest.mark.parametrize(
    "options", [("--codec", "h264"), ("--set", "streams.top.size=[96, 32]")], ids=["codec", "size"]
)
def test_av1_that_cannot_be_copied_becomes_h264(tmp_path, options):
    source = dense_dataset(tmp_path / "in", "av1")
    assert rigsync("convert", source, "--out", tmp_path / "out", *options).code == 0
    assert codec_of(tmp_path / "out") == "h264"
    assert list(map(code_of, decode(tmp_path / "out" / FIRST_VIDEO))) == list(range(ROWS))


def slow_camera(root):
    columns = episode(0, ROWS)
    columns[TOP] = [columns[TOP][row // 2 * 2] for row in range(ROWS)]
    return dense_dataset(root, "av1", [columns])


def test_a_slow_cameras_repeats_are_copied_too(tmp_path):
    result = rigsync("convert", slow_camera(tmp_path / "in"), "--out", tmp_path / "out")
    assert "about 15 new frames a second" in result.err
    assert packet_ends(tmp_path / "out" / FIRST_VIDEO) == packet_ends(
        video_file(tmp_path / "in", 0)
    )


def test_a_slow_cameras_repeats_are_blurred_too(tmp_path, monkeypatch):
    monkeypatch.setattr("rigsync.bags.images.faces.require_detector", lambda: None)
    monkeypatch.setattr("rigsync.bags.images.faces.find_faces", lambda *_: [Box(0, 0, 1, 1)])
    arguments = slow_camera(tmp_path / "in"), "--out", tmp_path / "out", "--blur-faces"
    assert rigsync("convert", *arguments).code == 0
    frames = decode(tmp_path / "out" / FIRST_VIDEO)
    assert len(frames) == ROWS
    assert max(np.abs(np.diff(frame.astype(int), axis=1)).max() for frame in frames) < 60


def test_measuring_checking_and_writing_share_one_decode(tmp_path, monkeypatch):
    source = dense_dataset(tmp_path / "in", "av1", [episode(0, 250)])
    ticks, frame = [], ClipDecoder.frame
    monkeypatch.setattr(ClipDecoder, "frame", lambda *a: (ticks.append(a[1]), frame(*a))[1])
    assert rigsync("convert", source, "--out", tmp_path / "out", *LATE).code == 0
    assert len(set(ticks)) == 250
    assert len(ticks) <= 250 + 20  # Its size, and a frame a second for the statistics.


def test_the_latency_is_the_same_from_kept_frames_as_from_decoding_again(tmp_path, monkeypatch):
    from rigsync.calibration import motion

    columns = episode(0, 250)
    columns[TOP] = [np.repeat(frame, 4, axis=1) for frame in columns[TOP]]  # It must be shrunk.
    source, images, watch = dense_dataset(tmp_path / "in", "h264", [columns]), [], motion.watch

    def noting(small, *more):
        images.append(list(small))
        return watch(images[-1], *more)

    monkeypatch.setattr(motion, "watch", noting)
    monkeypatch.setattr(survey, "_MAX_SMALL_BYTES", 2 << 20)
    for _ in range(2):
        rigsync("check", source, "--latency")
    assert np.shape(images) == (2, 125, 53, 320, 3)
    assert np.array_equal(*images)


def test_a_video_that_is_damaged_after_its_check_is_not_copied(tmp_path):
    source = dense_dataset(tmp_path / "in", "av1", [episode(0, ROWS)])
    assert rigsync("check", source).code == 0
    with av.open(path := video_file(source, 0)) as video:
        packet = [bytes(packet) for packet in video.demux(video=0)][20]
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * len(packet)))
    result = rigsync("convert", source, "--out", tmp_path / "out")
    assert result.code == 1 and "damaged" in result.err
