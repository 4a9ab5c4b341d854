"""Encoding must never outrank the drivers of a rig on the same host."""

import os
from pathlib import Path

from converting import rigsync
from rigsync.datasets.lerobot import video
from simulated import simulate


def test_av1_is_encoded_at_the_usual_priority(tmp_path, monkeypatch):
    policies, packets = set(), video._packets

    def watched(*arguments):
        policies.update(
            os.sched_getscheduler(int(t.name)) for t in Path("/proc/self/task").iterdir()
        )
        return packets(*arguments)

    monkeypatch.setattr(video, "_packets", watched)
    bag = simulate(2, streams=["top", "arm", "leader"]).record(tmp_path)
    assert rigsync("convert", bag, "--codec", "av1", "--out", tmp_path / "out").code == 0
    assert policies == {os.SCHED_OTHER}
