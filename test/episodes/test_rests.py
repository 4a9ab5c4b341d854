"""`--cut idle`, on a recording of three reaches with rests between them."""

import numpy as np
import pytest

from converting import columns, rigsync
from rigsync.episodes.rests import spans_between_rests
from tiny_datasets import STATE, episode, write_dataset

OUT = np.sin(np.linspace(0, np.pi / 2, 30)) ** 2


def reach(pause_rows=0):
    return np.concatenate([OUT, np.ones(pause_rows), OUT[::-1]])


def joints(*parts):
    course = np.concatenate(parts)
    noise = np.random.default_rng(0).normal(0, 1e-4, (len(course), 3))
    return np.outer(course, [1.0, -0.6, 0.0]) + np.array([0.2, 1.0, 0.5]) + noise


def test_a_pause_does_not_cut_unless_it_is_long():
    rest = np.zeros(60)
    assert len(spans_between_rests(joints(rest, reach(30), rest, reach(), rest))) == 2
    assert len(spans_between_rests(joints(rest, reach(60), rest, reach(), rest))) == 3


def test_a_twitch_is_no_demonstration():
    rest = np.zeros(60)
    ((first, end),) = spans_between_rests(joints(rest, reach() / 20, rest, reach(), rest))
    assert (first, end) == pytest.approx((180, 240), abs=4)


def test_each_reach_becomes_a_whole_episode(tmp_path):
    rest = np.zeros(90)
    state = joints(reach(), rest, reach(45), rest, reach(), rest).astype(np.float32)
    rows = episode(0, len(state)) | {STATE: state, "action": np.roll(state, -3, axis=0)}
    source, out = write_dataset(tmp_path / "long", [rows]), tmp_path / "out"
    run = rigsync("convert", source, "--cut", "idle", "--out", out)
    assert run.code == 0, run.err
    written = columns(out)
    assert written["episode_index"].max() == 2
    for number in range(3):
        first_joint = written[STATE][written["episode_index"] == number, 0]
        assert (first_joint[0], first_joint.max(), first_joint[-1]) == pytest.approx(
            (0.2, 1.2, 0.2), abs=0.01
        )
