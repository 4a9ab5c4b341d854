"""Episodes of datasets that move exactly alike, and differ in their images."""

import shutil

import pytest

from converting import rigsync
from rigsync.bags.opening import find_episodes, open_bag
from tiny_datasets import TOP, codes_of, episode, write_dataset


def write_twins(root, images, version="v2.1"):
    """Write episodes of one motion, with these episodes' images. Any decisions stay."""
    for folder in "meta", "data", "videos":
        shutil.rmtree(root / folder, ignore_errors=True)
    return write_dataset(root, [episode(0) | {TOP: episode(n)[TOP]} for n in images], version)


def converted(out, *sources):
    assert rigsync("convert", *sources, "--out", out, "--workers", 1).code == 0
    return [code // 256 for code in codes_of(out)[::40]]


def ids_in(root):
    return [open_bag(path).id for path in find_episodes([root])]


@pytest.mark.slow
def test_a_verdict_stays_with_its_twin_when_an_earlier_one_is_deleted(tmp_path):
    old = write_twins(tmp_path / "old", [0, 1, 2])
    ids = ids_in(old)
    for number in 0, 2:
        assert rigsync("review", old, number, "--reject", "wrong cup").code == 0
    write_twins(old, [1, 2, 3], "v3.0")  # That encodes the videos anew.
    assert ids_in(old)[:2] == ids[1:] and ids_in(old)[2] not in ids
    assert converted(tmp_path / "new", old) == [1, 3]


def test_twins_that_nobody_has_judged_keep_their_ids_in_a_copy(tmp_path):
    old, new = write_twins(tmp_path / "old", [0, 1]), tmp_path / "new"
    converted(new, old)
    ids = ids_in(new)
    assert converted(new, write_twins(old, [1])) == [1] and ids_in(new) == ids[1:]


@pytest.mark.slow
@pytest.mark.parametrize("is_one_call", [True, False])
def test_twins_of_two_datasets_are_both_kept_and_judged_apart(tmp_path, is_one_call):
    first, second = write_twins(tmp_path / "a", [0]), write_twins(tmp_path / "b", [1])
    new = tmp_path / "new"
    if not is_one_call:
        converted(new, first)
    assert converted(new, *([first] if is_one_call else []), second) == [0, 1]
    ids = ids_in(new)
    assert converted(new, second, first) == [0, 1] and ids_in(new) == ids
    assert rigsync("review", second, 0, "--reject", "wrong cup").code == 0
    assert converted(new, first, second) == [0]


def test_a_copy_that_was_encoded_anew_is_still_a_copy(tmp_path):
    first, second = write_twins(tmp_path / "a", [0]), write_twins(tmp_path / "b", [0], "v3.0")
    assert converted(tmp_path / "new", first, second) == [0]


def test_an_episode_without_a_twin_keeps_its_id_when_its_images_are_edited(tmp_path):
    old, new = write_twins(tmp_path / "old", [0]), tmp_path / "new"
    converted(new, old)
    assert converted(new, write_twins(old, [1])) == [1] and ids_in(new) == ids_in(old)
