"""lerobot 0.3.3 on LeRobot v2.1."""

from functools import partial

import numpy as np
import pytest

import made_episodes
from h264_bags import UNEVEN, video_episode
from made_episodes import assert_holds, assert_images_match_rows, make_episode
from rigsync.datasets.lerobot import v21 as lerobot_v21

put = partial(made_episodes.put, format="lerobot-v2.1")


@pytest.mark.parametrize(
    ("size", "codec"), [((48, 64), "h264"), ((47, 129), "h264"), ((64, 64), "av1")]
)
def test_every_step_has_its_images_values_and_task(old_lerobot, tmp_path, size, codec):
    episodes = [
        make_episode(seed, steps, task, ("top", "wrist"), size)
        for seed, steps, task in [(1, 31, "stack"), (2, 1, "verser le thé"), (3, 8, "42")]
    ]
    read = old_lerobot.read(put(tmp_path, "a", *episodes, codec=codec))
    assert_holds(read, episodes)
    colour = read["observation.images.top"][:, -8].mean(axis=(0, 1))
    assert colour == pytest.approx([200, 60, 30], abs=4)


def test_copied_h264_has_the_right_image_at_every_step(old_lerobot, tmp_path):
    episode, _ = video_episode(tmp_path / "bag", UNEVEN)
    root = put(tmp_path / "dataset", "a", episode, codec="h264_copy")
    read = old_lerobot.read(root)
    assert read["observation.state"][:, 0].tolist() == UNEVEN
    assert_images_match_rows(read)


def test_fifty_short_episodes_in_chunks_that_roll_over_then_changed(
    old_lerobot, tmp_path, monkeypatch
):
    monkeypatch.setattr(lerobot_v21, "EPISODES_PER_CHUNK", 4)
    episodes = [make_episode(n, 1 + n % 3, f"task {n % 4}") for n in range(50)]
    for episode in episodes:
        put(tmp_path, episode.id, episode)
    assert_holds(old_lerobot.read(tmp_path), episodes)

    again = make_episode(60, 5, "fold")
    put(put(tmp_path, episodes[0].id), episodes[7].id, again)
    assert_holds(old_lerobot.read(tmp_path), [*episodes[1:7], again, *episodes[8:]])


def test_the_longest_episode_that_we_write_loads(old_lerobot, tmp_path):
    steps = 1024 * 30 + 1
    read = old_lerobot.read(
        put(tmp_path, "a", make_episode(0, steps)), indexes=list(range(steps - 100, steps))
    )
    assert np.array_equal(read["frame_index"], np.arange(steps - 100, steps))
    assert_images_match_rows(read)


def test_a_longer_one_would_not_load_which_is_why_we_refuse_it(old_lerobot, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_v21, "MAX_EPISODE_S", 2000)
    root = put(tmp_path / "dataset", "a", make_episode(0, 1025 * 30, cameras=()))
    error = old_lerobot.error_of("read", root=root, out=tmp_path / "read.npz")
    assert "violate the tolerance" in error


def test_subtasks_are_a_column_of_text(old_lerobot, tmp_path):
    put(tmp_path, "a", make_episode(1, 2))
    put(tmp_path, "b", make_episode(2, 5, subtasks=((0, "grasp"), (3, "lift"))))
    texts = old_lerobot.read(tmp_path)["language_subtask"].tolist()
    assert texts == ["stack"] * 2 + ["grasp"] * 3 + ["lift"] * 2
