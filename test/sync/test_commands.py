"""An action goes back to the command that it was made from."""

import itertools

import numpy as np
import pytest

import rigsync
from converting import columns, convert
from rigsync.datasets.actions import build_action
from rigsync.spec.rig_file import RigFile
from rigsync.sync.commands import command_of
from simulated import simulate

POSES = """\
schema: 1
rig: {{id: r, robot: r}}
fps: 30
action: {{delta: {}, rotation: {}, frame: {}}}
streams:
  tool: {{topic: /tool, kind: pose}}
  target: {{topic: /target, kind: command, space: pose}}
"""
FORMS = "true false", "quaternion rotation_vector roll_pitch_yaw", "base tool"


@pytest.mark.parametrize("form", list(itertools.product(*map(str.split, FORMS))))
def test_every_form_of_a_pose(form):
    rig, (state, target) = (
        RigFile(POSES.format(*form)).rig,
        np.random.default_rng(1).normal(size=(2, 50, 7)),
    )
    for poses in state, target:
        poses[:, 3:] /= np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    now, pairs = {"tool": state, "target": target}, {("target", 0): ("tool", 0)}
    action, meaning = build_action(rig, now, now, pairs)
    for row, own in enumerate(action.values.astype(float)):
        back = command_of(rig, "target", meaning["target"], own, {"tool": state[row]})
        back[3:] *= np.sign(back[3:] @ target[row, 3:])
        assert back == pytest.approx(target[row], abs=1e-5)


def test_joint_deltas_in_another_order_than_the_state(tmp_path):
    take = simulate(seconds=1.5, streams=["top", "arm", "leader"])
    rig = take.rig_file.text.replace("- pan\n    - lift", "- lift\n    - pan", 1)
    assert convert(take, tmp_path, rig=rig + "action: {delta: true, absolute: [gripper]}").code == 0
    observer, data = rigsync.Observer(tmp_path / "out"), columns(tmp_path / "out")
    sent = {
        m.stamp_ns: dict(zip(m.data.name, m.data.position, strict=True)) for m in take.of("leader")
    }
    for action, state, stamps in zip(
        *map(data.get, ["action", "observation.state", "sync.stamp_ns"]), strict=True
    ):
        step = rigsync.SyncedStep(0, {"arm": state}, {}, {}, {})
        assert observer.commands(action[None], step) == {
            "leader": pytest.approx(sent[stamps[2]], abs=1e-6)
        }
    for wrong, cause in (action[1:], "the shape"), (action * np.nan, "is no command"):
        with pytest.raises(rigsync.RigsyncError, match=cause):
            observer.commands(wrong, step)
