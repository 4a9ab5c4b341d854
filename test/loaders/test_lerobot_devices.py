"""Runs lerobot_devices.py, which needs LeRobot and rigsync's drivers in one process."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def test_lerobots_own_arms_and_camera_run_as_drivers(lerobot):
    paths = os.pathsep.join(str(HERE.parents[1] / folder) for folder in ("src", "test"))
    pytest = lerobot.bin / "python", "-m", "pytest", "--noconftest", "-p", "no:cacheprovider"
    environment = lerobot.environment | {"PYTHONPATH": paths}
    subprocess.run([*pytest, HERE / "lerobot_devices.py"], env=environment, check=True, timeout=600)
