"""A window and a text of the user's own come out of each real loader as they went in."""

from dataclasses import replace

import numpy as np
import pytest

from made_episodes import make_episode, put
from rigsync.datasets.episode import Vector

SAID = ["", "", "grasp", "verser le thé", "42"]


@pytest.mark.parametrize(
    ("loader", "format"),
    [("lerobot", "lerobot-v3"), ("old_lerobot", "lerobot-v2.1"), ("tfds", "rlds")],
)
def test_a_window_and_a_text(request, tmp_path, loader, format):
    episode, values = make_episode(1, len(SAID)), np.arange(170, dtype=np.float32).reshape(5, 34)
    touch = Vector(tuple(f"touch.{n}" for n in range(34)), ("N",) * 34, values)
    vectors = episode.vectors | {"observation.touch": touch}
    put(tmp_path, "a", replace(episode, vectors=vectors, texts={"said": SAID}), format=format)
    read = request.getfixturevalue(loader).read(tmp_path)
    assert read["said"].tolist() == SAID
    np.testing.assert_array_equal(read["observation.touch"], values)
