"""Every rig file that we ship loads, and its drivers accept their options."""

import re
from pathlib import Path

import pytest

from rigsync.launcher.plan import plan_rig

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
    assert not re.search(r"(?mi)^[^#\n]*drive: *true", path.read_text())
