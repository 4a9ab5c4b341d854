"""One training set from bags, a long recording and an older dataset, trained on by LeRobot."""

import shlex

from converting import rigsync
from mixed_sources import write_bags, write_long, write_old
from tiny_datasets import info_of, tasks_of

COMMAND = (
    "convert bags long.mcap old --like old --cut idle --split val=0.1"
    ' --task "stack the cups" --out all'
)


def test_lerobot_trains_on_mixed_sources(lerobot, tmp_path, monkeypatch):
    write_old(tmp_path / "old", write_bags(tmp_path / "bags"))
    write_long(tmp_path / "long.mcap")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        run = rigsync(*shlex.split(COMMAND), "--json")
    assert run.code == 0, run.err
    assert [len(source["episodes"]) for source in run.json["bags"]] == [1, 1, 2, 1, 1], run.err
    train = tmp_path / "all/train"
    assert info_of(train)["total_episodes"] == run.json["splits"]["train"] >= 4
    assert tasks_of(train) == ["stack the cups"]
    assert "End of training" in lerobot.train(train, tmp_path / "run")
