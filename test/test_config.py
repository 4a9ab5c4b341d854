"""Every rig file that we ship loads, and its drivers accept their options."""

import re
from pathlib import Path

import pytest

from rigsync.launcher.plan import plan_rig
from rigsync.spec.rig_file import RigFile

CONFIG = Path(__file__).parents[1] / "config"
DRIVERS = {
    "aloha": None,
    "cameras": None,
    "franka": [],
    "sim": ["top", "wrist", "arm", "ft", "leader"],
    "so101": None,
    "ur": ["top", "ft"],
}


@pytest.mark.parametrize("name", sorted({*DRIVERS, *(p.stem for p in CONFIG.glob("*.yaml"))}))
def test_it_plans_and_can_neither_drive_an_arm_nor_reach_an_address(name, tmp_path, monkeypatch):
    monkeypatch.setenv("RIGSYNC_RUN_DIR", str(tmp_path / "run"))
    path = CONFIG / f"{name}.yaml"
    with plan_rig(path, tmp_path / "data") as plan:
        drivers = [node.arguments[2] for node in plan.nodes if node.arguments[0] == "driver"]
    assert drivers == DRIVERS[name] if DRIVERS.get(name) is not None else drivers
    assert not re.search(r"\d+\.\d+\.\d+\.\d+", path.read_text())
    assert not re.search(r"(?mi)^(?!.*sim_follower)[^#\n]*drive: *true", path.read_text())


def test_the_cameras_are_those_of_the_makers():
    franka, aloha = (RigFile.load(CONFIG / f"{name}.yaml").rig for name in ("franka", "aloha"))
    zeds = {(s.topic.split("/", 2)[2], s.rate_hz) for s in franka.of_kind("camera").values()}
    assert zeds == {("zed_node/rgb/color/rect/image/compressed", 30)}
    assert {stream.driver.type for stream in aloha.of_kind("camera").values()} == {"realsense"}


@pytest.mark.parametrize("daemon", ["ptp4l", "phc2sys"])
def test_a_follower_steps_again_when_its_master_does(daemon):
    text = (CONFIG / f"ptp/{daemon}-follower.conf").read_text()
    assert float(re.search(r"(?m)^step_threshold +(\S+)", text)[1]) > 0  # 0 means never.
