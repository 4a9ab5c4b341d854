"""Datasets as they are found: edited by hand, half downloaded, or recorded by a slow loop."""

import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from converting import columns, rigsync
from tiny_datasets import (
    STATE,
    TOP,
    codes_of,
    data_file,
    episode,
    frame_of,
    frames_of,
    info_of,
    motion,
    tasks_of,
    video_file,
    write_dataset,
    write_lines,
    write_video,
)

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def three(tmp_path, version="v2.1", **options):
    return write_dataset(tmp_path / "old", list(map(episode, range(3))), version, **options)


def convert(source, tmp_path, *options, code=0):
    run = rigsync("convert", source, "--out", tmp_path / "new", "--workers", 1, *options)
    assert run.code == code and "Error(" not in run.err, run.out + run.err
    return run


def kept(tmp_path):
    """The source episodes of the copy, each of which must be whole and have its own frames."""
    codes = np.array(codes_of(tmp_path / "new"))
    numbers = codes[::40] // 256
    assert codes.tolist() == [256 * number + row for number in numbers for row in range(40)]
    states = np.vstack([episode(number)[STATE] for number in numbers])
    np.testing.assert_array_equal(columns(tmp_path / "new")[STATE], states)
    return numbers.tolist()


def edit_episode_list(root, **changes):
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    table = pq.read_table(path).to_pydict() | changes
    pq.write_table(pa.table({key: values for key, values in table.items() if values}), path)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_short_video_holds_back_its_episode_and_lends_no_frame(tmp_path, version):
    episodes = list(map(episode, range(3)))
    del episodes[1][TOP][-4:]
    run = convert(write_dataset(tmp_path / "old", episodes, version), tmp_path)
    assert f"{TOP} has 36 frames for 40 rows" in run.err and kept(tmp_path) == [0, 2]


def test_an_end_that_reaches_into_the_next_episode_is_not_believed(tmp_path):
    episodes = list(map(episode, range(3)))
    del episodes[1][TOP][-4:]
    old = write_dataset(tmp_path / "old", episodes, "v3.0")
    edit_episode_list(old, **{f"videos/{TOP}/to_timestamp": [40 / 30, 80 / 30, 116 / 30]})
    convert(old, tmp_path)
    assert kept(tmp_path) == [0, 2]


@pytest.mark.parametrize(
    "changes",
    [
        {"data/file_index": [0, 7, 1]},
        {f"videos/{TOP}/file_index": [3, 3, 3]},
        {f"videos/{TOP}/{key}": None for key in ("from_timestamp", "to_timestamp", "file_index")},
    ],
)
def test_stale_or_missing_pointers(tmp_path, changes):
    edit_episode_list(old := three(tmp_path, "v3.0"), **changes)
    convert(old, tmp_path)
    assert kept(tmp_path) == [0, 1, 2]


def test_path_templates_with_keys_of_their_own(tmp_path):
    template = "data/chunk-{chunk:03d}/episode_{ep_idx:06d}.parquet"
    convert(three(tmp_path, data_path=template), tmp_path)
    assert kept(tmp_path) == [0, 1, 2]
    odd = three(tmp_path / "odd", data_path="data/{shard}.parquet")
    assert "`data_path` uses the unknown key `shard`" in convert(odd, tmp_path / "odd", code=1).err


def test_a_partial_download_is_converted_and_its_gaps_are_said_once(tmp_path):
    features = {"observation.images.lost": {"dtype": "video", "shape": [8, 8, 3]}}
    old = three(tmp_path, features=features, total_episodes=5)
    data_file(old, 0).unlink()
    video_file(old, 2).write_text("")
    run = convert(old, tmp_path)
    assert kept(tmp_path) == [1] and "Git LFS" not in run.err
    for text in (
        "info.json counts 5 episodes, the episode list has 3, and 2 have their rows here",
        "absent: the rows of 1 episode (0)",
        f"absent: the videos of {TOP} of 1 episode (2)",
        "observation.images.lost, which has no video files",
    ):
        assert run.err.count(text) == 1


def test_git_lfs_is_blamed_only_with_evidence(tmp_path):
    old = three(tmp_path)
    video_file(old, 0).write_bytes(video_file(old, 0).read_bytes()[:500])
    data_file(old, 1).write_bytes(b"PAR1 and no more")
    run = convert(old, tmp_path, code=1)
    assert kept(tmp_path) == [2] and run.err.count("cut short") == 2 and "LFS" not in run.err
    for number in range(3):
        data_file(old, number).write_text(POINTER)
    assert "git lfs pull" in convert(old, tmp_path, code=1).err


def test_episodes_that_were_deleted_or_renamed_by_hand(tmp_path):
    old = write_dataset(tmp_path / "old", list(map(episode, range(4))))
    for file in data_file, video_file:
        file(old, 3).replace(file(old, 0))
        file(old, 1).replace(file(old, 9))
    write_lines(old / "meta/episodes.jsonl", [{"episode_index": n} for n in (0, 1, 3)])
    run = convert(old, tmp_path)
    assert kept(tmp_path) == [3, 1] and "does not name them: episodes 2." in run.err


def test_a_video_of_another_episode_is_not_paired(tmp_path):
    old = write_dataset(tmp_path / "old", [episode(0, 30), episode(1)])
    write_lines(old / "meta/episodes.jsonl", [{"episode_index": n, "length": 40} for n in (0, 1)])
    shutil.copy(video_file(old, 1), video_file(old, 0))
    assert "40 frames for 30 rows" in convert(old, tmp_path).err and kept(tmp_path) == [1]


def test_a_video_at_twice_the_rate_is_paired_by_timestamps(tmp_path):
    old = write_dataset(tmp_path / "old", [episode(0)])
    write_video(video_file(old, 0), list(map(frame_of, range(80))), 60)
    convert(old, tmp_path)
    assert codes_of(tmp_path / "new") == list(range(0, 80, 2))


def test_without_task_index_the_episode_list_gives_the_task(tmp_path):
    episodes = [{k: v for k, v in episode(n).items() if k != "task_index"} for n in range(2)]
    convert(write_dataset(tmp_path / "old", episodes, tasks=["open", ""]), tmp_path)
    assert tasks_of(tmp_path / "new") == ["open", ""]
    assert columns(tmp_path / "new")["task_index"].tolist() == [0] * 40 + [1] * 40


def test_a_slow_loop_is_resampled_to_an_even_rate(tmp_path):
    old = write_dataset(tmp_path / "old", [episode(n, 111, 18.5) for n in range(2)], fps=20)
    run = convert(old, tmp_path)
    assert run.err.count("came at 18.5 Hz") == 1 and info_of(tmp_path / "new")["fps"] == 18
    rows = columns(tmp_path / "new")
    is_first = rows["episode_index"] == 0
    times_s = rows["timestamp"][is_first]
    assert times_s[-1] == pytest.approx(110 / 18.5, abs=1 / 18)
    np.testing.assert_allclose(rows[STATE][is_first], motion(times_s), atol=4e-3)
    np.testing.assert_allclose(rows["action"][is_first], motion(times_s + 0.1), atol=4e-3)
    shown_s = np.array(codes_of(tmp_path / "new"))[is_first] / 18.5
    assert np.abs(shown_s - times_s).max() <= 0.5 / 18.5 + 1e-6


@pytest.mark.parametrize("repeats", [2, 3])
def test_a_slow_camera_is_timed_by_first_appearance_and_named_once(tmp_path, repeats):
    episodes = [episode(number, 90) for number in range(2)]
    for own in episodes:
        own[TOP] = [own[TOP][row - row % repeats] for row in range(90)]
    run = convert(write_dataset(tmp_path / "old", episodes), tmp_path)
    assert run.err.count(f"about {30 // repeats} new frames a second, and is stored at 30") == 1
    rows, codes = columns(tmp_path / "new"), np.array(codes_of(tmp_path / "new")) % 256
    assert len(codes) == 180 and rows["sync.valid"].all()
    inner = (rows["frame_index"] >= repeats) & (rows["frame_index"] < 90 - repeats)
    ages_ms = (codes - rows["frame_index"]) / 30 * 1e3
    np.testing.assert_allclose(rows["sync.skew_ms"][inner, 0], ages_ms[inner], atol=0.01)
    assert np.abs(ages_ms[inner]).max() < 34


def test_joints_that_are_read_slowly_are_interpolated_between_readings(tmp_path):
    own = episode(0, 120)
    true = own[STATE].copy()
    own[STATE][:, :2] = np.repeat(true[::3, :2], 3, axis=0)
    run = convert(write_dataset(tmp_path / "old", [own]), tmp_path)
    assert "2 of its 3 values are published faster than they are read" in run.err
    states = columns(tmp_path / "new")[STATE]
    np.testing.assert_allclose(states[3:-3], true[3:-3], atol=0.01)
    np.testing.assert_array_equal(states[:, 2], true[:, 2])


def test_demonstrations_saved_as_one_are_found_but_no_wrap_or_switch(tmp_path):
    joined, sound = episode(0, 90), episode(1, 90)
    joined[STATE][45:] += 1.5
    sound[STATE][:, 0] = np.angle(np.exp(1j * (2.5 + np.arange(90) / 30)))
    sound[STATE][:, 1] = np.arange(90) > 30
    old = write_dataset(tmp_path / "old", [joined, sound])
    first, second = rigsync("check", old, "--workers", 1, "--json").json["episodes"]
    jumps = [finding for finding in first["findings"] if finding["check"] == "jump"]
    assert (first["verdict"], second["verdict"]) == ("review", "pass")
    assert [finding["start_s"] for finding in jumps] == [1.5]


def robomimic(path, **attributes):
    with h5py.File(path, "w") as file:
        for number in 2, 10:
            own, demo = episode(number), file.create_group(f"data/demo_{number}")
            demo["actions"], demo["dones"] = own["action"], np.arange(40) == 39
            demo["obs/robot0_joint_pos"] = demo["next_obs/robot0_joint_pos"] = own[STATE]
            demo["obs/robot0_gripper_qpos"] = own[STATE][:, :1]
            demo["obs/top"] = own[TOP]
        file["mask/train"], file["mask/valid"] = [b"demo_2"], [b"demo_10"]
        file["data"].attrs.update({key: json.dumps(value) for key, value in attributes.items()})
    return path


@pytest.mark.parametrize(
    ("attributes", "fps", "task"),
    [
        ({}, 20, "lift can"),
        ({"env_args": {"env_name": "Lift", "env_kwargs": {"control_freq": 10}}}, 10, "Lift"),
        ({"env_args": {"sim_args": {"dt": 0.01, "decimation": 4}}}, 25, "lift can"),
        ({"problem_info": {"language_instruction": "open it"}}, 20, "open it"),
    ],
)
def test_robomimic_libero_and_isaac_lab(tmp_path, attributes, fps, task):
    run = convert(robomimic(tmp_path / "lift_can.hdf5", **attributes), tmp_path)
    info, rows = info_of(tmp_path / "new"), columns(tmp_path / "new")
    assert (info["fps"], tasks_of(tmp_path / "new")) == (fps, [task])
    assert ("assumed: 20 rows a second" in run.err) == (fps == 20)
    assert info["splits"] == {"train": "0:1", "valid": "1:2"} and rows["next.done"].sum() == 2
    np.testing.assert_array_equal(rows[STATE][:40], episode(2)[STATE][:, [0, 1, 2, 0]])
    assert codes_of(tmp_path / "new") == [*range(512, 552), *range(2560, 2600)]


@pytest.mark.parametrize("units_per_s", [1, 1e3, 1e9])
def test_aloha_files_share_the_rate_of_their_time_columns(tmp_path, units_per_s):
    (tmp_path / "wipe").mkdir()
    for number, rate_hz in enumerate([29.9, 29.6, 30.0]):
        own = episode(number, rate_hz=rate_hz)
        with h5py.File(tmp_path / f"wipe/episode_{number}.hdf5", "w") as file:
            file["observations/qpos"], file["action"] = own[STATE], own["action"]
            file["observations/images/top"] = np.array(own[TOP]) * np.array([1, 1, 0], np.uint8)
            file["timestamps"] = (1.7e9 + np.arange(40) / rate_hz) * units_per_s
    run = convert(tmp_path / "wipe", tmp_path, "--set", "streams.top.encoding=bgr8")
    info = info_of(tmp_path / "new")
    assert (info["fps"], info["total_episodes"]) == (30, 3) and "red, green, blue" in run.err
    red, _, blue = frames_of(tmp_path / "new")[0].mean(axis=(0, 1))
    assert red < 10 < blue


@pytest.mark.parametrize(
    ("file", "format"),
    [
        ("1.0.0/a-train.tfrecord-00000-of-00001", "RLDS"),
        ("a.lance/data/0", "Lance"),
        ("a.zarr/.zgroup", "Zarr"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, file, format):
    (path := tmp_path / "old" / file).parent.mkdir(parents=True)
    path.write_text("{}")
    run = convert(tmp_path / "old", tmp_path, code=2)
    assert format in run.err and "damaged" not in run.err
