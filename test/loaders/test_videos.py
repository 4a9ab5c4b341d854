"""Datasets of videos alone, and of a gripper with its log, come out of the real loaders."""

import numpy as np
import pytest

from converting import rigsync
from made_videos import World, film, shown_time_s, with_gripper


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("takes")
    film(folder / "cameras/head.mp4", World(seconds=1.2), has_code=True, sound_late_s=None)
    return folder, with_gripper(folder / "gripper")


@pytest.fixture(autouse=True)
def _one_cache(takes, _own_verdicts, monkeypatch):
    """The log is then timed once for both formats."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(takes[0] / "cache"))


@pytest.mark.parametrize(("loader", "format"), [("lerobot", "lerobot-v3"), ("tfds", "rlds")])
def test_with_and_without_an_action(request, takes, tmp_path, loader, format):
    (folder, world), read = takes, {}
    for name in "cameras", "gripper":
        options = "--task", "fold", "--format", format, "--keep-faces", "--cut", "0-2"
        assert rigsync("convert", folder / name, *options, "--out", tmp_path / name).code == 0
        read[name] = request.getfixturevalue(loader).read(tmp_path / name)
    (frames,) = (values for values in read["cameras"].values() if values.ndim == 4)
    times_s = np.arange(36) * 1001 / 30_000
    np.testing.assert_allclose(list(map(shown_time_s, frames)), times_s, atol=0.001)
    assert "action" not in read["cameras"]
    assert set(read["cameras"]["task" if loader == "lerobot" else "language_instruction"]) == {
        "fold"
    }
    next_m = world.hand_m(times_s + 1001 / 30_000)
    np.testing.assert_allclose(read["gripper"]["action"][:36, :2], next_m, atol=0.002)
