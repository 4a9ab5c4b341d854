"""lerobot 0.7.1 on episodes whose every image and row is known."""

import json
import subprocess

import numpy as np
import pytest

from converting import columns, rigsync
from copied_datasets import copied_dataset
from h264_bags import UNEVEN, video_episode
from hub import running_hub
from made_episodes import (
    as_loaders_differ,
    assert_holds,
    assert_images_match_rows,
    depth_of,
    draw,
    make_episode,
    meta,
    put,
    read_number,
    states_during,
    table,
    with_camera,
    without_sync,
)
from rigsync.datasets.episode import Vector
from rigsync.datasets.lerobot import v3 as lerobot_v3
from simulated import simulate
from tiny_datasets import code_of

TOP = "observation.images.top"


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize("size", [(48, 64), (47, 129)], ids=["even", "odd"])
def test_every_step_has_its_images_values_and_task(lerobot, tmp_path, size, backend):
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
    assert_images_match_rows(read)
    indexes = list(range(1020 * 30, 1040 * 30, 7))
    assert_images_match_rows(lerobot.read(tmp_path, indexes=indexes, video_backend="pyav"))


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
def test_av1(lerobot, tmp_path, backend):
    episodes = [make_episode(n, steps, size=(64, 64)) for n, steps in enumerate([9, 1, 2])]
    read = lerobot.read(put(tmp_path, "a", *episodes, codec="av1"), video_backend=backend)
    assert_holds(read, episodes)
    assert read[TOP][:, -8].mean(axis=(0, 1)) == pytest.approx([200, 60, 30], abs=4)


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
def test_copied_h264_has_the_right_image_at_every_step_through_merge_and_delete(
    lerobot, tmp_path, backend
):
    shown = [UNEVEN, list(range(20, 45)), list(range(3, 12))]  # The last is too short to copy.
    episodes = [video_episode(tmp_path / f"bag{n}", each)[0] for n, each in enumerate(shown)]
    assert [bool(episode.cameras["top"].packets) for episode in episodes] == [True, True, False]
    roots = [
        put(tmp_path / "a", "a", episodes[2], codec="h264_copy"),
        put(tmp_path / "b", "b", *episodes, codec="h264_copy"),
    ]
    lerobot.run("merge", roots=roots, out=tmp_path / "merged")
    lerobot.run("delete", root=tmp_path / "merged", episodes=[2], out=tmp_path / "deleted")
    for name, held in {"b": [0, 1, 2], "merged": [2, 0, 1, 2], "deleted": [2, 0, 2]}.items():
        numbers = np.concatenate([shown[n] for n in held])
        for order in np.arange(len(numbers)), np.random.default_rng(0).permutation(len(numbers)):
            read = lerobot.read(tmp_path / name, indexes=order.tolist(), video_backend=backend)
            assert list(map(read_number, read[TOP])) == numbers[order].tolist()
            assert_images_match_rows(read)
            assert np.abs(read[TOP][:, -8].mean(axis=1) - [200, 60, 30]).max() < 8


@pytest.mark.parametrize("codec", ["av1", "hevc"])
def test_a_datasets_copied_video_has_the_right_frame_at_every_step(lerobot, tmp_path, codec):
    out, rows = copied_dataset(tmp_path, codec)
    lerobot.run("merge", roots=[out, out], out=tmp_path / "merged")
    codes = np.concatenate([256 * number + rows for number in range(2)] * 2)
    order = np.random.default_rng(0).permutation(len(codes))
    for backend in "torchcodec", "pyav":
        read = lerobot.read(tmp_path / "merged", indexes=order.tolist(), video_backend=backend)
        assert list(map(code_of, read[TOP])) == codes[order].tolist()


@pytest.mark.parametrize("size", [(48, 64), (47, 129)], ids=["even", "odd"])
def test_depth_keeps_its_unit_and_invalid_pixels_through_merge_and_delete(lerobot, tmp_path, size):
    episodes = [with_camera(make_episode(n, 5), "range", "depth", size) for n in range(3)]
    roots = [put(tmp_path / "a", "a", *episodes[:2]), put(tmp_path / "b", "b", episodes[2])]
    lerobot.run("merge", roots=roots, out=tmp_path / "merged")
    lerobot.run("delete", root=tmp_path / "merged", episodes=[1], out=tmp_path / "deleted")
    for name, held in {"a": episodes[:2], "merged": episodes, "deleted": episodes[::2]}.items():
        read = lerobot.read(tmp_path / name)
        depth_mm = read.pop("observation.images.range")[:, 0]
        assert_holds(read, held)
        numbers = read["observation.state"][:, 0].astype(int)
        true_mm = np.array([depth_of(n, *size) for n in numbers])
        true_mm[true_mm > 10_000] = 0
        assert np.array_equal(depth_mm == 0, true_mm == 0)
        assert np.abs(depth_mm - true_mm).max() <= 2
        assert np.abs(depth_mm - true_mm)[true_mm < 5000].max() <= 1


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

        states = states_during(change, root, tmp_path / str(number), monkeypatch)
        for state in as_loaders_differ(states):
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
    assert "outcome" not in table(tmp_path / "deleted", "meta/episodes").column_names
    assert not list(tmp_path.glob("[md]e*ed/provenance"))


def test_a_feature_of_one_dimension_loads_without_any_camera(lerobot, tmp_path):
    vectors = {"action": Vector(("grip",), ("m",), np.float32([[1], [2]]))}
    put(tmp_path, "a", make_episode(1, 2, cameras=(), vectors=vectors))
    assert lerobot.read(tmp_path)["action"].tolist() == [1, 2]


def test_it_refuses_v21_which_is_why_both_are_offered(lerobot, tmp_path):
    root = put(tmp_path / "dataset", "a", make_episode(1), format="lerobot-v2.1")
    error = lerobot.error_of("read", root=root, out=tmp_path / "read.npz")
    assert "BackwardCompatibilityError" in error


def record(lerobot, out, episodes, codec):
    """The same episodes, but written by lerobot, with the features that its users declare."""
    features = {
        key: {"dtype": "float32", "shape": [2], "names": vector.names}
        for key, vector in episodes[0].vectors.items()
    }
    features[TOP] = {
        "dtype": "video",
        "shape": [64, 64, 3],
        "names": ["height", "width", "channels"],
    }
    files = []
    for episode in episodes:
        arrays = {key: vector.values for key, vector in episode.vectors.items()}
        arrays[TOP] = [draw(int(n), 64, 64) for n in arrays["observation.state"][:, 0]]
        np.savez(path := out.with_name(f"{episode.id}.npz"), **arrays)
        files.append((episode.task, path))
    lerobot.run("record", out=out, features=features, episodes=files, codec=codec)
    return out


@pytest.mark.parametrize("codec", ["av1", "h264"])
def test_it_merges_with_what_lerobot_wrote(lerobot, tmp_path, codec):
    made = [without_sync(make_episode(n, 7 + n, f"task {n % 3}", size=(64, 64))) for n in range(4)]
    ours = put(tmp_path / "ours", "a", *made[:2], codec=codec)
    theirs = record(lerobot, tmp_path / "theirs", made[2:], None if codec == "av1" else codec)
    assert meta(theirs, "info")["features"][TOP]["info"]["video.codec"] == codec

    lerobot.run("merge", roots=[theirs, ours], out=tmp_path / "theirs first")
    assert_holds(lerobot.read(tmp_path / "theirs first"), made[2:] + made[:2])
    lerobot.run("delete", root=tmp_path / "theirs first", episodes=[0, 3], out=tmp_path / "fewer")
    assert_holds(lerobot.read(tmp_path / "fewer"), [made[3], made[0]])

    error = lerobot.error_of("merge", roots=[ours, theirs], out=tmp_path / "ours first")
    if codec == "av1":
        assert error is None
        assert_holds(lerobot.read(tmp_path / "ours first"), made)
    else:  # lerobot's H.264 has a B-frame delay, and its merge cannot put that after none.
        assert "concatenate_video_files" in error


def test_subtasks_are_found_by_lerobots_resolver_and_survive_its_merge_and_delete(
    lerobot, tmp_path
):
    root = put(tmp_path / "dataset", "a", make_episode(1, 3))
    put(root, "b", make_episode(2, 40, subtasks=((0, "grasp"), (7, "verser le thé"), (23, "42"))))
    plain, marked = [None] * 3, ["grasp"] * 7 + ["verser le thé"] * 16 + ["42"] * 17
    lerobot.run("merge", roots=[root, root], out=tmp_path / "merged")
    lerobot.run("delete", root=root, episodes=[0], out=tmp_path / "deleted")
    expected = {"dataset": plain + marked, "merged": (plain + marked) * 2, "deleted": marked}
    for name, texts in expected.items():
        lerobot.run("subtasks", root=tmp_path / name, out=tmp_path / "found.json")
        assert json.loads((tmp_path / "found.json").read_text()) == texts
    assert "End of training" in lerobot.train(root, tmp_path / "trained")


def test_a_pushed_dataset_loads_by_its_name(lerobot, tmp_path):
    simulate(2, size=(64, 48)).record(tmp_path / "data")
    rigsync("convert", tmp_path / "data", "--out", out := tmp_path / "out")
    script = "from lerobot.datasets.lerobot_dataset import LeRobotDataset as D\n"
    script += "print(D('lab/cups')[7]['observation.state'].tolist())"
    with running_hub(tmp_path / "home") as hub:
        assert hub.rigsync("push", out, "lab/cups", "--source", tmp_path / "data").code == 0
        state = subprocess.check_output([lerobot.bin / "python", "-c", script], env=hub.environment)
    assert json.loads(state) == columns(out)["observation.state"][7].tolist()
