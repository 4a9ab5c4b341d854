"""One training set from bags and an older dataset, trained on by the real LeRobot."""

from converting import rigsync
from mixed_sources import write_bags, write_old
from tiny_datasets import info_of


def test_lerobot_trains_on_mixed_sources(lerobot, tmp_path):
    joints = write_bags(tmp_path / "bags")
    old, out = write_old(tmp_path / "old", joints), tmp_path / "all"
    options = "--like", old, "--split", "val=0.1", "--task", "stack the cups", "--out", out
    run = rigsync("convert", tmp_path / "bags", old, *options, "--json")
    assert run.code == 0 and run.json["total_episodes"] == 4, run.err
    assert info_of(out / "train")["total_episodes"] >= 3
    assert "End of training" in lerobot.train(out / "train", tmp_path / "run")
