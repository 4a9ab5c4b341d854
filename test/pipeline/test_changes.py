"""What leaves a dataset, and what stays, when its sources or options change."""

import shutil

import numpy as np
import pytest

from converting import rigsync
from made_episodes import contents, decode
from rigsync.datasets.manifest import load_index
from tiny_datasets import TOP, code_of, episode, video_file, write_dataset, write_video


def source_of(root, numbers, rows=8):
    shutil.rmtree(root / "meta", ignore_errors=True)
    shutil.rmtree(root / "data", ignore_errors=True)
    shutil.rmtree(root / "videos", ignore_errors=True)
    return write_dataset(root, [episode(number, rows) for number in numbers])


def held(out):
    """The number of each episode in a dataset, as its first frame tells."""
    return [code_of(decode(video)[0]) // 256 for video in sorted(out.glob("videos/*/*/*.mp4"))]


def test_a_deleted_episode_leaves_although_its_dataset_was_renamed_before(tmp_path):
    out = tmp_path / "out"
    rigsync("convert", source_of(tmp_path / "a", [0, 1, 2]), "--out", out)
    rigsync("convert", (tmp_path / "a").rename(tmp_path / "b"), "--out", out)
    rigsync("convert", source_of(tmp_path / "b", [0, 2]), "--out", out)
    assert held(out) == [0, 2]


def test_a_subset_in_another_folder_removes_nothing(tmp_path):
    out = tmp_path / "out"
    rigsync("convert", source_of(tmp_path / "a", [0, 1, 2]), "--out", out)
    for _ in range(2):
        rigsync("convert", source_of(tmp_path / "b", [0, 2]), "--out", out)
    assert held(out) == [0, 1, 2]


@pytest.fixture
def split(tmp_path):
    source, out = source_of(tmp_path / "in", range(6), rows=20), tmp_path / "out"
    assert rigsync("convert", source, "--out", out, "--split", "val=0.5").code == 0
    assert len(held(out / "train")) > 1 and len(held(out / "val")) > 1
    return source, out


def test_a_split_loses_all_of_its_episodes_that_were_deleted(split):
    source, out = split
    train = held(out / "train")
    rigsync("convert", source_of(source, train, rows=20), "--out", out)
    assert (held(out / "train"), held(out / "val")) == (train, [])


def test_new_options_change_every_split_or_none(split):
    source, out = split
    before = contents(out / "train"), contents(out / "val")
    some = [source / f"episode_{n:06d}" for n in [*held(out / "train"), held(out / "val")[0]]]
    assert rigsync("convert", *some, "--out", out, "--set", "fps=15").code == 1
    recut = rigsync("convert", source, "--out", out, "--cut", "0.1-0.5")
    assert recut.code == 1 and "would move it to another split" in recut.err, recut.err
    assert (contents(out / "train"), contents(out / "val")) == before
    assert rigsync("convert", source, "--out", out, "--set", "fps=15").code == 0
    assert [load_index(out / name).layout.fps for name in ("train", "val")] == [15, 15]


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_a_rejection_of_either_copy_takes_the_episode_out(tmp_path, order):
    out = tmp_path / "out"
    shutil.copytree(source_of(tmp_path / "a", [0, 1]), tmp_path / "b")
    rigsync("convert", tmp_path / "a", "--out", out)
    assert rigsync("review", tmp_path / "b", 1, "--reject", "private").code == 0
    for _ in range(2):
        rigsync("convert", *(tmp_path / name for name in order), "--out", out)
        assert held(out) == [0]


def test_keeping_one_episodes_faces_does_not_unblur_later_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("rigsync.bags.images.faces.require_detector", lambda: None)
    monkeypatch.setattr("rigsync.bags.images.faces.find_faces", lambda *_: [])
    source, out = source_of(tmp_path / "in", [0, 1]), tmp_path / "out"
    rigsync("convert", source, "--out", out, "--blur-faces")
    rigsync("convert", source / "episode_000001", "--out", out, "--keep-faces")
    rigsync("convert", source_of(source, [0, 1, 2]), "--out", out)
    transforms = [" ".join(entry.transforms) for entry in load_index(out).episodes]
    assert ["Faces blurred" in text for text in transforms] == [True, False, True]


@pytest.mark.parametrize("rows", [range(2, 20), range(19)], ids=["first rows gone", "last gone"])
def test_rows_take_the_frames_that_their_timestamps_name_though_few_are_spare(tmp_path, rows):
    whole = episode(0, 20)
    kept = {key: np.asarray(values)[list(rows)] for key, values in whole.items()}
    source = write_dataset(tmp_path / "in", [kept | {TOP: list(kept[TOP])}])
    write_video(video_file(source, 0), whole[TOP])
    assert rigsync("convert", source, "--out", tmp_path / "out").code == 0
    (video,) = (tmp_path / "out").glob("videos/*/*/*.mp4")
    assert list(map(code_of, decode(video))) == list(rows)


def test_a_partial_copy_leaves_although_the_run_that_completed_it_died(tmp_path, monkeypatch):
    from rigsync.pipeline.commit import Update
    from simulated import simulate

    take, out = simulate(seconds=2, size=(64, 48)), tmp_path / "out"
    (file,) = take.write(tmp_path / "bag").glob("*.mcap")
    whole = file.read_bytes()
    part = tmp_path / "part.mcap"
    call = "convert", part, "--out", out, "--task", "t", "--allow", "review"
    call += "--rig", take.write_rig(tmp_path / "rig.yaml")
    part.write_bytes(whole[:-100])
    assert rigsync(*call).code == 0
    part.write_bytes(whole)
    with monkeypatch.context() as patch:
        patch.setattr(Update, "_remove_partial_copies", lambda _: None)
        rigsync(*call)
    assert len(load_index(out).episodes) == 2
    rigsync(*call)
    assert len(load_index(out).episodes) == 1
