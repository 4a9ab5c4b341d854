"""`tfds.builder_from_directory` on RLDS."""

import json
from functools import partial

import numpy as np
import pytest

import made_episodes
from made_episodes import (
    as_loaders_differ,
    depth_of,
    jpeg_of,
    make_episode,
    read_number,
    states_during,
    with_camera,
)

put = partial(made_episodes.put, format="rlds")


def assert_holds(read, episodes):
    """What TFDS gave is `episodes`, in order, at every step."""
    lengths = [episode.steps for episode in episodes]
    assert read["episode_metadata.episode_id"].tolist() == [episode.id for episode in episodes]
    tasks = np.repeat([episode.task for episode in episodes], lengths)
    assert read["language_instruction"].tolist() == tasks.tolist()
    ends = np.cumsum(lengths)
    assert np.flatnonzero(read["is_first"]).tolist() == (ends - lengths).tolist()
    assert np.flatnonzero(read["is_last"]).tolist() == (ends - 1).tolist()
    for key in episodes[0].vectors:
        expected = np.concatenate([episode.vectors[key].values for episode in episodes])
        np.testing.assert_array_equal(read[key], expected, key, strict=True)
    assert list(map(read_number, read["observation.image"])) == numbers_of(read)


def numbers_of(read):
    return read["observation.state"][:, 0].astype(int).tolist()


@pytest.mark.parametrize("size", [(48, 64), (47, 129)], ids=["even", "odd"])
def test_every_step_has_its_images_depth_values_and_task(tfds, tmp_path, size):
    episodes = []
    for seed, steps, task in [(1, 31, "stack"), (2, 1, "verser le thé"), (3, 8, "42")]:
        episode = with_camera(make_episode(seed, steps, task, size=size), "wrist", "jpeg", size)
        episode.vectors["sync.stamp_ns"].values[0] = -1, 0
        episodes.append(with_camera(episode, "range", "depth", size))
    read = tfds.read(put(tmp_path, "a", *episodes))

    assert_holds(read, episodes)
    numbers = numbers_of(read)
    assert list(map(read_number, read["observation.wrist_image"])) == numbers
    for key in ("observation.image", "observation.wrist_image"):
        assert read[key][:, -8].mean(axis=(0, 1)) == pytest.approx([200, 60, 30], abs=4)
    depths = np.stack([depth_of(n, *size) for n in numbers])[..., None]
    np.testing.assert_array_equal(read["observation.depth"], depths, strict=True)

    stored = tfds.read(tmp_path, undecoded=["wrist_image"])["observation.wrist_image"]
    assert stored.tolist() == [jpeg_of(n, *size).hex() for n in numbers]


def test_outcomes_metadata_and_loading_by_name(tfds, tmp_path):
    outcomes = ["success", "unknown", "failure", "partial", "success"]
    provenance = {"bag": {"name": "take_0001"}}
    episodes = [
        make_episode(n, 2, outcome=outcome, is_cut_short=n == 4, provenance=provenance)
        for n, outcome in enumerate(outcomes)
    ]
    put(tmp_path / "rigsync" / "1.0.0", "a", *episodes)
    read = tfds.read(tmp_path, name="rigsync")

    assert read["reward"].tolist() == [0, 1, 0, 0, 0, 0, 0, 0, 0, 0]
    assert read["is_terminal"].tolist() == [0, 1, 0, 1, 0, 1, 0, 0, 0, 0]
    assert read["discount"].tolist() == [1] * 10
    assert read["episode_metadata.outcome"].tolist() == outcomes
    first = {key.partition(".")[2]: read[key][0] for key in read if key.startswith("episode_")}
    assert (first["embodiment"], first["control_rate_hz"]) == ("planar_arm", 30)
    assert (first["file_path"], json.loads(first["provenance"])) == ("take_0001", provenance)
    metadata = json.loads(read["metadata"].item())
    assert metadata["vectors"]["action"]["units"] == ["rad", "rad"]
    assert metadata["statistics"]["action"]["mean"] == pytest.approx(read["action"].mean(axis=0))


def test_fifty_short_episodes_then_changed(tfds, tmp_path):
    episodes = [make_episode(n, 1 + n % 3, f"task {n % 4}") for n in range(50)]
    for episode in episodes:
        put(tmp_path, episode.id, episode)
    assert_holds(tfds.read(tmp_path), episodes)

    again = make_episode(60, 5, "fold")
    put(put(tmp_path, episodes[0].id), episodes[7].id, again)
    assert_holds(tfds.read(tmp_path), [*episodes[1:7], again, *episodes[8:]])


def test_an_episode_past_1024_seconds(tfds, tmp_path):
    episodes = [make_episode(0, 1040 * 10, fps=10, size=(8, 64))]
    assert_holds(tfds.read(put(tmp_path, "a", *episodes)), episodes)


def test_it_loads_after_a_kill_at_every_rename(tfds, tmp_path, monkeypatch):
    a, b, again = (make_episode(n, 2) for n in range(3))
    root = put(put(tmp_path / "dataset", "a", a), "b", b)
    seen = set()
    states = states_during(lambda: put(root, "b", again), root, tmp_path, monkeypatch)
    for state in as_loaders_differ(states):
        read = tfds.read(state)
        ids = tuple(read["episode_metadata.episode_id"])
        assert_holds(read, [episode for episode in (a, b, again) if episode.id in ids])
        seen.add(ids)
    assert seen == {(a.id, b.id), (a.id,), (a.id, again.id)}


def test_a_flipped_bit_is_noticed(tfds, tmp_path):
    (shard,) = put(tmp_path / "dataset", "a", make_episode(1)).glob("*.tfrecord*")
    shard.write_bytes(shard.read_bytes().replace(b"stack", b"stabk", 1))
    assert "DataLossError" in tfds.error_of("read", root=shard.parent, out=tmp_path / "read.npz")


def test_subtasks_are_the_instructions_of_their_steps(tfds, tmp_path):
    put(tmp_path, "a", make_episode(1, 2))
    put(tmp_path, "b", make_episode(2, 5, subtasks=((0, "grasp"), (3, "lift"))))
    texts = tfds.read(tmp_path)["language_instruction"].tolist()
    assert texts == ["stack"] * 2 + ["grasp"] * 3 + ["lift"] * 2
