"""examples/plugin, built and installed as a lab would, and used through the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from converting import columns, rigsync
from simulated import rig_text, simulate

EXAMPLE = Path(__file__).parents[1] / "examples/plugin"
DRIVE = """
import sys
from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile
(device,) = make_devices(RigFile(sys.argv[1])).values()
device.open()
print(device.read()[0].values)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a Python that has the plug-in, and gives its output."""
    root = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, root / "source")  # A build leaves files behind.
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", root / "site", source]
    subprocess.run(install, check=True, capture_output=True)
    path = os.pathsep.join(filter(None, [str(root / "site"), os.environ.get("PYTHONPATH")]))

    def run(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_its_driver_feeds_a_stream(python, tmp_path):
    (tmp_path / "opening").write_text("0.04\n")
    driver = {"type": "file_gauge", "path": str(tmp_path / "opening")}
    streams = {"grip": {"topic": "/grip", "kind": "gripper", "driver": driver}}
    rig = {"schema": 1, "rig": {"id": "a", "robot": "b"}, "fps": 30, "streams": streams}
    assert python("-c", DRIVE, json.dumps(rig)) == "[0.04]\n"


def test_its_check_runs_can_be_turned_off_and_its_format_is_written(python, tmp_path):
    def call(*arguments):
        return json.loads(python("-m", "rigsync", *arguments, "--json"))

    take, out = simulate(2, text=rig_text(size=(64, 48))), tmp_path / "npz"
    bag, off = take.record(tmp_path), "--set=checks.off=[far_from_home]"
    (episode,) = call("check", bag)["episodes"]
    assert [(f["check"], f["stream"]) for f in episode["findings"]] == [("far_from_home", "arm")]
    assert episode["verdict"] == "review"

    rig = "--rig", take.write_rig(tmp_path / "rig.yaml")
    assert call("convert", bag, *rig, off, "--format", "npz", "--out", out)["total_episodes"] == 1
    assert rigsync("check", bag, *rig, off).code == 2  # This process has no such check.
    rigsync("convert", bag, "--out", tmp_path / "lerobot")
    expected = columns(tmp_path / "lerobot")
    with np.load(out / "episodes/000000.npz") as archive:
        np.testing.assert_array_equal(archive["action"], expected["action"].astype(np.float32))
    traced = call("trace", out, "0", "5")["streams"].values()
    assert [each["stamp_ns"] for each in traced] == expected["sync.stamp_ns"][5].tolist()
    assert "numpy.load" in (out / "README.md").read_text()
