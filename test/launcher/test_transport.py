"""The size of our nodes' shared memory, and which segments are cleared."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rigsync.launcher.segments import clear_stale_segments, segments_of
from rigsync.launcher.transport import next_recorder_offset, picture_bytes_per_s, roomy_transport
from rigsync.spec.rig_file import RigFile
from simulated import rig_text

NODE = """
import sys, rclpy
from rigsync.launcher.segments import mark_segments
from rigsync.launcher.transport import roomy_transport
rclpy.init()
with roomy_transport():
    node = rclpy.create_node("n")
if sys.argv[1] == "ours":
    mark_segments()
print(flush=True)
sys.stdin.read()
"""


def test_a_driver_gets_room_for_its_pictures():
    rig_file = RigFile(rig_text(size=(320, 240), encoding="rgb8"))
    rates = [picture_bytes_per_s(rig_file, name) for name in ("top", "ft", "")]
    assert rates == [320 * 240 * 3 * 30, 0, 0]


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("config/*.yaml")))
def test_every_shipped_camera_gets_some(path):
    rig_file = RigFile.load(path)
    cameras = [name for name, s in rig_file.rig.streams.items() if s.is_picture and s.driver]
    assert sum(picture_bytes_per_s(rig_file, name) for name in cameras) >= 1e6 * len(cameras)


def test_a_recorder_listens_far_from_where_the_last_ones_did(tmp_path):
    offsets = [next_recorder_offset(tmp_path) for _ in range(80)]
    for at in range(4, len(offsets)):
        assert min(abs(offsets[at] - earlier) for earlier in offsets[at - 4 : at]) >= 14


def test_a_profile_of_the_users_own_stands(monkeypatch):
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "mine.xml")
    before = dict(os.environ)
    with roomy_transport():
        assert os.environ == before


@pytest.mark.slow
def test_only_our_own_dead_segments_are_cleared(ros_domain):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", NODE, "ours"], **pipes) as ours,
        subprocess.Popen([sys.executable, "-c", NODE, "other"], **pipes) as other,
    ):
        assert ours.stdout.readline() and other.stdout.readline()
        our_segments, others = segments_of(ours.pid), segments_of(other.pid)
        clear_stale_segments()
        assert max(path.stat().st_size for path in our_segments) > 4 << 20
        ours.kill()
        other.kill()
    clear_stale_segments()
    assert not any(path.exists() for path in our_segments)
    assert others
    for path in others:
        path.unlink()
        path.with_name(f"{path.name}_el").unlink()
