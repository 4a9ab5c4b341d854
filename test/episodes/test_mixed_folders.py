"""Folders that mix robots, bags and datasets."""

import shutil

from converting import rigsync
from foreign import add, header, new
from other_datasets import latest_rows, write_lerobot_v2
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.manifest import load_index
from rigsync.review.background_checks import Checker
from rigsync.spec.options import Options
from simulated import START_NS, simulate

ALONE = "--workers", 1


def take(number, *streams):
    return simulate(1.5, streams=streams, start_ns=START_NS + number * 10**10)


def test_another_bags_draft_gives_no_lasting_verdict(tmp_path, wait_until):
    take(0, "top", "arm", "leader").write(tmp_path / "mixed/a")
    shutil.copytree(take(1, "arm", "leader").write(tmp_path / "mixed/b"), tmp_path / "alone/b")
    assert rigsync("check", tmp_path / "alone", *ALONE).code == 0
    assert rigsync("check", tmp_path / "mixed", *ALONE).code == 1
    collection = FolderCollection.watching(tmp_path / "mixed", Options())
    with (checker := Checker(collection)).running():
        wait_until(lambda: "has no topic /top" in str(checker.failures))
    assert "excluded" not in rigsync("list", tmp_path / "alone").out
    assert rigsync("review", tmp_path / "alone", "b", "--accept").code == 0


def test_the_robot_with_the_most_bags_sets_the_layout_and_the_rest_are_told_where_to_go(tmp_path):
    take(0, "top", "ft").write(tmp_path / "bags/a")
    for number, name in enumerate("bc", 1):
        take(number, "arm", "leader").write(tmp_path / "bags" / name)
    run = rigsync("convert", tmp_path / "bags", "--task", "t", "--out", tmp_path / "out", *ALONE)
    assert (run.code, len(load_index(tmp_path / "out").episodes)) == (1, 2)
    assert f"2 like {tmp_path}/bags/b; 1 like {tmp_path}/bags/a" in run.err
    assert "/joint_states" in (tmp_path / "out/rig.yaml").read_text()
    rest = "--task", "t", "--out", tmp_path / "other", *ALONE
    assert rigsync("convert", tmp_path / "bags/a", *rest).code == 0


def test_topics_that_a_kept_draft_does_not_know_are_named(tmp_path):
    take(0, "arm").write(tmp_path / "bags/a")
    options = "convert", tmp_path / "bags", "--task", "t", "--out", tmp_path / "out", *ALONE
    assert "does not name" not in rigsync(*options).err
    add(later := take(1, "arm"), "/heat", 0, new("sensor_msgs/Temperature", header(10), 1.0, 0.0))
    later.write(tmp_path / "bags/b")
    assert "the draft does not name them: /heat" in rigsync(*options).err


def test_a_dataset_in_or_above_the_folder_is_named(tmp_path):
    dataset = write_lerobot_v2(tmp_path / "all/theirs", [latest_rows(1.5)])
    for folder in tmp_path / "all", dataset / "data":
        run = rigsync("check", folder)
        assert run.code == 2 and f"Name the dataset itself: {dataset}" in run.err
    assert rigsync("ingest", dataset, tmp_path / "store").code == 2
    take(0, "arm").write(tmp_path / "all/bag")
    assert f"left out: {dataset}" in rigsync("check", tmp_path / "all").err
    for where, count in ("task=task 0", 1), ("task!=task 0", 0):
        assert len(rigsync("list", dataset, "--where", where, "--json").json["episodes"]) == count


def test_another_robot_on_the_same_topics_is_told_to_go_apart(tmp_path):
    take(0, "arm", "leader").write(tmp_path / "bags/a")
    for message in (other := take(1, "arm")).messages:
        message.data.name = list("abcdefg")
    other.write(tmp_path / "bags/b")
    run = rigsync("convert", tmp_path / "bags", "--task", "t", "--out", tmp_path / "out", *ALONE)
    assert run.code == 1 and "If it is of another robot" in run.err
