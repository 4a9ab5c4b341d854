"""Videos as cameras write them, each on its own clock. Frames carry their true time."""

import cv2
import numpy as np
import pytest

import rigsync
from made_videos import SIDE, Device, World, film, shown_time_s, write_video
from rigsync.bags.opening import open_bag
from rigsync.bags.videos.clip import Clip
from rigsync.episodes.recording import Recording
from rigsync.spec.errors import RejectedError

X265 = {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}
CORNERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [128, 128, 128]]], np.uint8)
CHART = CORNERS.repeat(32, axis=0).repeat(48, axis=1)


def recording_of(folder, *changes):
    return Recording(open_bag(folder), changes=("faces=keep", *changes))


def stamp_errors_ms(recording, name):
    """How far each tenth stamp is from the time in its frame, given those of the head camera."""

    def lags_ms(camera):
        stamps_ns = recording.series[camera].stamps_ns
        rows = range(0, len(stamps_ns), 10)
        frames = (
            image.frame.to_ndarray(format="rgb24") for image in recording.images(camera, rows)
        )
        shown_s = np.array(list(map(shown_time_s, frames)))
        return (stamps_ns[rows] - recording.origin_ns) / 1e6 - 1e3 * shown_s

    return lags_ms(name) - lags_ms("head").mean()


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_turned_video_stands_as_opencv_plays_it(tmp_path, turn):
    path = write_video(tmp_path / "a.mp4", [CHART] * 3, np.arange(3) / 30, turn=turn)
    player = cv2.VideoCapture(str(path))
    player.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Some releases have it off.
    played = player.read()[1]
    frame = Clip([path]).frames()(1).to_ndarray(format="bgr24")
    assert played.shape == ((64, 96, 3) if turn == 180 else (96, 64, 3))
    assert np.abs(frame.astype(int) - played).mean() < 3


def test_ten_bit_hevc_keeps_its_colours(tmp_path):
    how = {"codec": "libx265", "pix_fmt": "yuv420p10le", "is_bt709": True, "options": X265}
    path = write_video(tmp_path / "a.mov", [CHART] * 9, np.arange(9) / 30, **how)
    frame = Clip([path]).frames()(7)
    assert frame.format.name == "yuv420p"
    assert np.abs(frame.to_ndarray(format="rgb24")[16::32, 24::48] - CORNERS.astype(int)).max() < 6


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_sound_ties_a_camera_in_chapters_to_a_millisecond(tmp_path, suffix):
    world, own_s = World(5), np.arange(136) * 1001 / 30_000
    film(tmp_path / "head.mp4", world, has_code=True)
    for chapter, part_s in enumerate(np.split(own_s, [60]), 1):
        film(tmp_path / f"side_ch{chapter}{suffix}", world, SIDE, own_s=part_s, has_code=True)
    recording = recording_of(tmp_path)
    truth_ns = (SIDE.true_s(own_s) * 1e9).round()
    assert np.abs(recording.series["side"].stamps_ns - recording.origin_ns - truth_ns).max() < 1e6
    assert np.abs(stamp_errors_ms(recording, "side")).max() < 1.5  # A frame shows whole ms.
    assert recording.camera_timings["side"].origin == "sound"


def test_a_variable_rate_gives_even_steps_with_the_nearest_frames(tmp_path):
    periods_s = np.repeat([1 / 30, 1 / 15, 1 / 24, 1 / 30], [40, 12, 20, 30])
    film(tmp_path / "head.mp4", World(), own_s=periods_s.cumsum() - 1 / 30, has_code=True)
    (episode,) = rigsync.read(tmp_path, task="fold", keep_faces=True)
    shown_s = np.array([shown_time_s(frame) for frame in episode["observation.images.head"][:]])
    assert episode.fps == 30 and len(shown_s) == pytest.approx(30 * periods_s.sum(), abs=2)
    assert np.abs(shown_s - np.arange(len(shown_s)) / 30).max() < 0.035


@pytest.mark.parametrize(
    ("world", "method"),
    [(World(6, flashes_s=(1.0, 4.31)), "flash"), (World(6, seconds=14), "motion")],
)
def test_without_sound(tmp_path, world, method):
    film(tmp_path / "head.mp4", world, is_handheld=True)
    film(tmp_path / "side.mp4", world, SIDE, sound_late_s=None)
    timing = recording_of(tmp_path).camera_timings["side"]
    assert timing.origin == method
    assert abs(timing.latency_ms + 1e3 * SIDE.start_s) < timing.found.uncertainty_ms < 25


@pytest.mark.parametrize(("late_s", "method"), [(0.0, "sound"), (0.12, "flash")])
def test_a_visible_clap_shows_a_camera_whose_sound_is_off_its_video(tmp_path, late_s, method):
    world = World(7, flashes_s=(1.0, 4.3))
    film(tmp_path / "head.mp4", world)
    film(tmp_path / "side.mp4", world, SIDE, sound_late_s=late_s)
    recording = recording_of(tmp_path)
    timing = recording.camera_timings["side"]
    assert timing.origin == method and any("visible clap" in note for note in recording.notes)
    assert abs(timing.latency_ms + 1e3 * SIDE.start_s) < timing.found.uncertainty_ms < 25


def test_a_latency_corrects_the_time_that_sound_takes_to_a_far_camera(tmp_path):
    film(tmp_path / "head.mp4", World(7))
    film(tmp_path / "side.mp4", World(7), SIDE, sound_late_s=0.009)
    timing = recording_of(tmp_path, "streams.side.latency_ms=-9").camera_timings["side"]
    assert timing.latency_ms == pytest.approx(-1e3 * SIDE.start_s, abs=1)


def test_a_camera_that_nothing_ties_holds_its_take_back_until_it_is_left_out(tmp_path):
    film(tmp_path / "head.mp4", World(8))
    film(tmp_path / "side.mp4", World(9, claps_s=(1.5, 3.0)), Device(0.0001))
    with pytest.raises(RejectedError, match=r"Nothing ties 'side'.*the sound.*--without side"):
        recording_of(tmp_path).require_span()
    assert recording_of(tmp_path, "streams.side=null").require_span()


def test_a_copy_that_was_cut_short_is_noticed(tmp_path):
    path = film(tmp_path / "head.mp4", World(), muxer={"movflags": "faststart"}, sound_late_s=None)
    assert not open_bag(tmp_path).warnings
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "ends before" in open_bag(tmp_path).warnings[0]
