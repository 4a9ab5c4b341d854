"""Other people's datasets go wherever a bag goes."""

import json

import av
import cv2
import numpy as np
import pytest

from converting import columns, images, rigsync
from other_datasets import latest_rows, write_aloha, write_lerobot_v2
from reviewing import call, listed, served
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.devices.sim.time_code import read_time_code
from sites import checksums

ALONE = "--workers", 1


@pytest.fixture(scope="module")
def rows():
    return latest_rows()


def part(rows, first, end):
    return [each[first:end].copy() for each in rows]


def error_ms(frames, states):
    return np.nanmedian(np.abs(picture_to_state_ms(frames[::5], states[::5])))


def findings(dataset):
    (episode,) = rigsync("check", dataset, *ALONE, "--json").json["episodes"]
    return {each["check"] for each in episode["findings"]}


def test_a_dataset_is_retimed_and_keeps_all_else(rows, tmp_path):
    old = write_lerobot_v2(tmp_path / "old", [rows, part(rows, 100, 160)])
    before, new = checksums(old), tmp_path / "new"
    assert "ms, measured" in rigsync("check", old, *ALONE).out
    run = rigsync("convert", old, "--out", new, *ALONE)
    assert run.code == 0, run.out + run.err
    table, frames = columns(new), images(new, "top")
    assert error_ms(*rows[:2]) > 40
    assert error_ms(frames, table["observation.state"]) < 10
    assert checksums(old) == before
    features = json.loads((new / "meta/info.json").read_text())["features"]
    assert (
        features["observation.state"]["names"]
        == features["action"]["names"]
        == {"motors": [*"abcdefg"]}
    )
    assert set(table["task_index"]) == {0, 1}
    # The reward counts the old rows, so it says which image each step must hold, bit for bit.
    is_first = table["episode_index"] == 0
    old_rows = table["next.reward"][is_first].astype(int).ravel()
    assert set(np.diff(old_rows)) == {1} and old_rows[-1] > len(rows[0]) - 4
    np.testing.assert_array_equal(frames[is_first], decoded(old)[old_rows])

    again = rigsync("calibrate", new, "--json").json["streams"]["top"]
    assert abs(again["latency_ms"]) < 5


@pytest.mark.slow
# Compressed frames differ between builds of the encoder, and so do the repeats that are found in
# them. There, re-timing must only beat taking out the mean age.
@pytest.mark.parametrize(
    ("crf", "most_ms"), [("0", 6), pytest.param("20", 9, marks=pytest.mark.slow)]
)
def test_images_that_came_late_go_to_their_own_steps(tmp_path, crf, most_ms):
    frames, states, actions = latest_rows(16, camera="wrist", delay_ms=12)
    scenes = frames[:, :-12].copy()  # The time code changes more than the scene does.
    old = write_lerobot_v2(tmp_path / "old", [(scenes, states, actions)], crf=crf)
    new = tmp_path / "new"
    run = rigsync("convert", old, "--out", new, *ALONE)
    assert run.code == 0 and "were taken twice" in run.out + run.err
    table, known = columns(new), decoded(old)[:, ::3, ::3, 1].astype(int)
    seen = images(new, "top")[:, ::3, ::3, 1]
    shown = frames[[np.abs(known - each).sum(axis=(1, 2)).argmin() for each in seen]]
    before_ms = picture_to_state_ms(frames, states)
    after_ms = picture_to_state_ms(shown, table["observation.state"])
    is_valid = table["sync.valid"].all(axis=1)
    # Taking out the mean age, and no more, would leave the first.
    assert np.nanmedian(np.abs(before_ms - np.nanmean(before_ms))) > 9
    assert np.nanmedian(np.abs(after_ms[is_valid])) < most_ms
    was_missed = np.diff(list(map(read_time_code, frames))) > 50e6
    assert 0.5 < (~is_valid).sum() / was_missed.sum() <= 1  # At rest, a miss cannot be seen.
    assert np.nanmedian(np.abs(after_ms[~is_valid])) > 25
    assert set(np.diff(table["next.reward"].ravel())) == {1}


def decoded(dataset):
    with av.open(next(dataset.glob("videos/**/episode_000000.mp4"))) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"g": "30", "bf": "3"}), ("libsvtav1", {}), ("libx265", {}), ("mpeg4", {})],
)
def test_every_codec_gives_each_row_its_own_image(rows, tmp_path, codec, options):
    old = write_lerobot_v2(tmp_path / "old", [part(rows, 60, 120)], codec, "v2.0", **options)
    run = rigsync("convert", old, "--out", tmp_path / "new", *ALONE)
    assert run.code == 0 and "timing unverified" in run.out, run.out + run.err
    np.testing.assert_array_equal(columns(tmp_path / "new")["observation.state"], rows[1][60:120])
    codes = [
        list(map(read_time_code, each))
        for each in (images(tmp_path / "new", "top"), rows[0][60:120])
    ]
    assert codes[0] == codes[1]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_folder_of_aloha_files(tmp_path, is_compressed):
    frames, states, actions = latest_rows(2, fps=50)
    write_aloha(tmp_path / "wipe_up/episode_0.hdf5", frames, states, actions, is_compressed)
    run = rigsync(
        "convert", tmp_path / "wipe_up", "--out", tmp_path / "new", *ALONE, "--allow", "review"
    )
    assert run.code == 0, run.out + run.err
    table = columns(tmp_path / "new")
    np.testing.assert_array_equal(table["observation.state"], states)
    np.testing.assert_array_equal(table["base_action"], actions[:, :2])
    seen = images(tmp_path / "new", "top")
    assert list(map(read_time_code, seen)) == list(map(read_time_code, frames))
    assert seen.mean(axis=(0, 1, 2)) == pytest.approx(frames.mean(axis=(0, 1, 2)), abs=3)


@pytest.mark.parametrize(("short", "name"), [(0, "/observations/images/top"), (2, "/action")])
def test_an_aloha_camera_or_action_of_another_length_is_not_dropped(rows, tmp_path, short, name):
    arrays = [each[: 59 if number == short else 60] for number, each in enumerate(rows)]
    file = write_aloha(tmp_path / "wipe/episode_0.hdf5", *arrays, False)
    run = rigsync("convert", file, "--out", tmp_path / "new", *ALONE)
    assert run.code == 1 and f"59 rows of {name}" in run.err


def frozen(frames, states, actions):
    frames[30:70] = frames[30]


def repeated(frames, states, actions):
    frames[1::2] = frames[:-1:2]


def black(frames, states, actions):
    frames[30:70] = 0


def action_is_state(frames, states, actions):
    actions[:] = states


def dead_dimension(frames, states, actions):
    states[:, 2] = actions[:, 2] = 0


@pytest.mark.parametrize("fault", [frozen, repeated, black, action_is_state, dead_dimension])
def test_check_finds(rows, tmp_path, fault):
    sound, broken = part(rows, 60, 180), part(rows, 60, 180)
    fault(*broken)
    assert fault.__name__ not in findings(write_lerobot_v2(tmp_path / "sound", [sound]))
    assert fault.__name__ in findings(write_lerobot_v2(tmp_path / "broken", [broken]))


def test_a_missing_video_stops_only_its_episode(rows, tmp_path):
    old = write_lerobot_v2(tmp_path / "old", [part(rows, 60, 120), part(rows, 120, 180)])
    next(old.glob("videos/**/episode_000000.mp4")).unlink()
    run = rigsync("convert", old, "--out", tmp_path / "new", *ALONE)
    assert run.code == 0 and "episode_000000.mp4 is absent" in run.out + run.err
    assert len(columns(tmp_path / "new")["index"]) == 60


def test_a_dataset_is_not_written_over(rows, tmp_path):
    old = write_lerobot_v2(tmp_path / "old", [part(rows, 60, 120)])
    assert rigsync("convert", old, "--out", tmp_path / "ours", *ALONE).code == 0
    for dataset in old, tmp_path / "ours":
        before = checksums(dataset)
        assert rigsync("convert", dataset, "--out", dataset, *ALONE).code == 2
        assert rigsync("convert", dataset, "--out", dataset / "new", *ALONE).code == 2
        assert checksums(dataset) == before


def test_plot_takes_an_episode(rows, tmp_path):
    old = write_lerobot_v2(tmp_path / "old", [part(rows, 60, 120)])
    assert rigsync("plot", old, "--out", tmp_path / "a.svg").code == 0
    assert "top, speed" in (tmp_path / "a.svg").read_text()


def test_a_dataset_is_reviewed_and_convert_obeys(rows, tmp_path):
    old = write_lerobot_v2(tmp_path / "old", [part(rows, 60, 120), part(rows, 120, 180)])
    with served(old) as address:
        first, second = listed(address)
        image = call(address, f"api/episodes/{second}/images/top/3").data
        seen = cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB)
        assert read_time_code(seen) == read_time_code(rows[0][123])
    assert rigsync("review", old, first, "--reject", "wrong cube").code == 0
    assert rigsync("convert", old, "--out", tmp_path / "new", *ALONE).code == 0
    np.testing.assert_array_equal(columns(tmp_path / "new")["action"], rows[2][120:180])
