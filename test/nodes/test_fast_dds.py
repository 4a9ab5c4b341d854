"""The size of our nodes' shared memory, and which segments are cleared."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from crashes import memory_of
from rigsync.spec.rig_file import RigFile
from simulated import rig_text

pytest.importorskip("rclpy", reason="needs rclpy: install the extra 'ros'")

from rigsync.nodes.fast_dds import clear_dead_memory, roomy_transport, traffic_of

NODE = """
import sys, rclpy
from rigsync.nodes.fast_dds import roomy_transport
rclpy.init()
with roomy_transport(is_reader=True):
    node = rclpy.create_node("n")
print(flush=True)
sys.stdin.read()
"""


def test_a_driver_gets_room_for_its_images():
    rig_file = RigFile(rig_text(size=(320, 240), encoding="rgb8"))
    rates = [traffic_of(rig_file, name) for name in ("top", "ft", "")]
    assert rates == [(320 * 240 * 3 * 30, 60), (500_000, 1000), (0, 0)]


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("config/*.yaml")))
def test_every_shipped_camera_gets_some(path):
    rig_file = RigFile.load(path)
    cameras = {n: s.driver for n, s in rig_file.rig.streams.items() if s.is_image and s.driver}
    real = [name for name, driver in cameras.items() if driver.type != "sim_camera"]  # may be tiny
    assert sum(traffic_of(rig_file, name)[0] for name in real) >= 1e6 * len(real)


def test_a_profile_of_the_users_own_stands(monkeypatch):
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "mine.xml")
    before = dict(os.environ)
    with roomy_transport():
        assert os.environ == before


@pytest.mark.slow
def test_only_what_a_dead_process_held_is_cleared(ros_domain, wait_until):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", NODE], **pipes) as dead,
        subprocess.Popen([sys.executable, "-c", NODE], **pipes) as alive,
    ):
        assert dead.stdout.readline() and alive.stdout.readline()
        left, held = memory_of(dead.pid), memory_of(alive.pid)
        assert max(path.stat().st_size for path in left) > 4 << 20
        dead.kill()
        wait_until(lambda: clear_dead_memory() or not any(path.exists() for path in left))
        assert held and all(path.exists() for path in held)
