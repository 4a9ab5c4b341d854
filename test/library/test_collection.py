"""`rigsync.open`, as a notebook or a training script uses it."""

import pickle

import numpy as np
import pytest

import rigsync
from converting import rigsync as command
from tiny_datasets import STATE, TOP, code_of, episode, write_dataset

ROWS = [40, 50, 60, 45, 55]


@pytest.fixture
def root(tmp_path):
    episodes = [episode(number, rows) for number, rows in enumerate(ROWS)]
    root = write_dataset(tmp_path / "data", episodes)
    assert command("review", root, "1", "--reject", "dropped it").code == 0
    return root


def test_a_collection_has_a_length_indices_a_table_and_a_filter(root):
    episodes = rigsync.open(root)
    assert len(episodes) == 4 and episodes.table["steps"].to_pylist() == [40, 60, 45, 55]
    assert episodes.table["name"].to_pylist() == [f"episode_00000{n}" for n in (0, 2, 3, 4)]
    assert None not in episodes.table["rank"].to_pylist()
    assert code_of(episodes[-1][TOP][3]) == 4 * 256 + 3
    assert [each.steps for each in episodes[1:3]] == [60, 45]
    assert [each.steps for each in episodes.filter(lambda row: row["steps"] > 50)] == [60, 55]
    assert [each.id for each in episodes] == [each.id for each in rigsync.read(root)]


def test_an_excluded_episode_gives_its_reason_and_opens(root):
    (excluded,) = rigsync.open(root).excluded
    assert excluded.path.name == "episode_000001" and "dropped it" in excluded.reason
    assert code_of(excluded.open()[TOP][0]) == 256


def test_an_episode_pickles_without_its_images(root):
    first = next(rigsync.read(root))
    again = pickle.loads(pickle.dumps(first))
    np.testing.assert_array_equal(again[STATE], first[STATE])
    assert code_of(again[TOP][7]) == 7


def test_steps_run_through_all_episodes_and_pad_the_last_windows(root):
    episodes = rigsync.open(root)
    steps = pickle.loads(pickle.dumps(episodes.steps(action_window=4)))
    assert len(steps) == 200 and len(list(steps)) == 200
    assert [code_of(steps[n][TOP]) for n in (-1, 39, 40)] == [4 * 256 + 54, 39, 2 * 256]
    last_but_one = steps[38]
    np.testing.assert_array_equal(last_but_one["action"], episodes[0]["action"][[38, 39, 39, 39]])
    assert last_but_one["action_is_pad"].tolist() == [False, False, True, True]
    assert (steps[40]["task"], steps[40]["episode_index"]) == ("reach", 1)
    steps[0][STATE][:] = 99
    assert steps[0][STATE].max() <= 1


def test_dir_shows_the_api():
    assert {"open", "read", "Episodes", "Checked", "DatasetResult"} <= set(dir(rigsync))
    assert all(getattr(rigsync, name) for name in dir(rigsync) if name != "PolicyLink")
