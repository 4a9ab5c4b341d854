"""lerobot 0.6.1 on episodes whose every picture and row is known."""

import numpy as np
import pytest

from made_episodes import make_episode, put, read_number, states_during, table
from rigsync.datasets import lerobot_v3

TOP = "observation.images.top"


def assert_holds(read, episodes):
    """What lerobot gave is `episodes`, in order, at every index."""
    lengths = [episode.steps for episode in episodes]
    assert read["index"].tolist() == list(range(sum(lengths)))
    for key, values in {
        "episode_index": range(len(episodes)),
        "task": [episode.task for episode in episodes],
        "sync.episode_id": [episode.id for episode in episodes],
    }.items():
        assert read[key].tolist() == np.repeat(values, lengths).tolist()
    for key in episodes[0].vectors:
        expected = np.concatenate([episode.vectors[key].values for episode in episodes])
        np.testing.assert_array_equal(read[key], expected, key, strict=True)
    assert_pictures_match_rows(read)


def assert_pictures_match_rows(read):
    numbers = (read["observation.state"][:, 0].astype(int) % 2**16).tolist()
    for key in {TOP} | {key for key in read if key.startswith("observation.images.")}:
        assert list(map(read_number, read[key])) == numbers


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize("size", [(48, 64), (47, 129)], ids=["even", "odd"])
def test_every_step_has_its_pictures_values_and_task(lerobot, tmp_path, size, backend):
    episodes = [
        make_episode(seed, steps, task, ("top", "wrist"), size)
        for seed, steps, task in [(1, 31, "stack"), (2, 1, "verser le thé"), (3, 8, "42")]
    ]
    read = lerobot.read(put(tmp_path, "a", *episodes), video_backend=backend)
    assert_holds(read, episodes)
    assert read[TOP].shape[1:] == (*size, 3)
    assert read[TOP][:, -8].mean(axis=(0, 1)) == pytest.approx([200, 60, 30], abs=4)


def test_fifty_short_episodes_in_files_that_roll_over(lerobot, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_v3, "FILES_PER_CHUNK", 4)
    monkeypatch.setattr(lerobot_v3, "EPISODES_PER_TABLE", 7)
    episodes = [make_episode(n, 1 + n % 3, f"task {n % 4}") for n in range(50)]
    for episode in episodes:
        put(tmp_path, episode.id, episode)
    assert_holds(lerobot.read(tmp_path), episodes)


def test_an_episode_past_1024_seconds(lerobot, tmp_path):
    put(tmp_path, "a", make_episode(0, 5), make_episode(1, 1040 * 30))
    read = lerobot.read(tmp_path, indexes=list(range(1020 * 30, 1040 * 30 + 5)))
    assert_pictures_match_rows(read)


def test_it_loads_after_every_change_and_after_a_kill_at_every_rename(
    lerobot, tmp_path, monkeypatch
):
    root = tmp_path / "dataset"
    a, b, c, again = (make_episode(n, 1 + n, f"task {n}") for n in range(1, 5))
    before = [a, b]
    put(put(root, "a", a), "b", b)
    changes = [("c", [c], [a, b, c]), ("b", [again], [a, again, c]), ("b", [], [a, c])]
    for number, (source, episodes, after) in enumerate(changes):

        def change(source=source, episodes=episodes):
            put(root, source, *episodes)

        for state in states_during(change, root, tmp_path / str(number), monkeypatch):
            read = lerobot.read(state)
            ids = list(dict.fromkeys(read["sync.episode_id"]))
            version = before if ids == [episode.id for episode in before[: len(ids)]] else after
            assert_holds(read, version[: len(ids)])
        assert_holds(lerobot.read(root), after)
        before = after


def test_episode_ids_survive_lerobots_merge_and_delete(lerobot, tmp_path):
    episodes = [make_episode(n, 5 + n, f"task {n % 3}", size=(64, 64)) for n in range(4)]
    roots = [put(tmp_path / "a", "a", *episodes[:2]), put(tmp_path / "b", "b", *episodes[2:])]

    lerobot.run("merge", roots=roots, out=tmp_path / "merged")
    assert_holds(lerobot.read(tmp_path / "merged"), episodes)
    assert table(tmp_path / "merged", "meta/episodes")["outcome"].to_pylist() == ["success"] * 4

    lerobot.run("delete", root=roots[0], episodes=[0], out=tmp_path / "deleted")
    assert_holds(lerobot.read(tmp_path / "deleted"), episodes[1:2])
