"""`rigsync init` with no bag, beside real nodes."""

import pytest
import yaml

from converting import rigsync
from rigsync.spec.rig_file import RigFile
from robots import ForeignRobot
from simulated import rig_text

pytestmark = pytest.mark.slow


def test_a_rig_file_is_drafted_from_the_running_robot(ros_node, wait_until, tmp_path):
    text = rig_text(streams=["top", "arm", "leader"])
    true = yaml.safe_load(text)["streams"]
    with ForeignRobot(tmp_path, text):
        wait_until(lambda: all(ros_node.count_publishers(s["topic"]) for s in true.values()), 60)
        ran = rigsync("init", "--seconds", 6)
    assert (ran.code, "robot.mcap" in ran.err) == (0, False)
    drafted = {stream.topic: stream for stream in RigFile(ran.out).rig.streams.values()}
    assert {topic: s.kind for topic, s in drafted.items()} == {
        stream["topic"]: stream["kind"] for stream in true.values()
    }
    assert drafted[true["top"]["topic"]].rate_hz == pytest.approx(30, rel=0.02)
    assert list(drafted["/joint_states"].joints) == true["arm"]["joints"]


def test_silence_is_named(ros_domain, monkeypatch):
    monkeypatch.setattr("rigsync.nodes.listening.DISCOVERY_S", 0.3)
    ran = rigsync("init")
    assert (ran.code, ran.out) == (1, "")
    assert f"Nothing is published in ROS domain {ros_domain}" in ran.err
