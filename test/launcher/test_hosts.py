"""A rig that spans two hosts, which are network namespaces."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rigsync.bags.bag import Bag
from rigsync.devices.registry import make_devices
from rigsync.launcher.plan import namespace_of, plan_rig
from rigsync.recorder.time_watch import TimeWatch
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from time_hosts import ADDRESSES, two_hosts

RIG = f"""\
schema: 1
rig: {{id: bench, robot: arm}}
fps: 30
hosts: {{master: {ADDRESSES["master"]}, follower: {ADDRESSES["follower"]}}}
clock: {{source: ptp, tolerance_ms: 200, socket: /SOCKET}}
recording: {{pre_roll_s: 0.1, post_roll_s: 0.1}}
streams:
  near: {{topic: /near, kind: wrench, rate_hz: 100, driver: sim_force}}
  far: {{topic: /far, kind: wrench, rate_hz: 100, driver: sim_force, host: follower}}
"""
RIGSYNC = [sys.executable, "-m", "rigsync"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("host: follower", "host: folower", "line 9.*Did you mean 'follower'"),
        (ADDRESSES["follower"], ADDRESSES["master"], "line 4.*not one host's own"),
        (ADDRESSES["follower"], "127.0.0.1", "line 4.*not one host's own"),
        (ADDRESSES["follower"], "cameras.lab", "line 4.*IPv4"),
        ("clock:", "# clock:", "line 4.*need one clock"),
    ],
)
def test_wrong_hosts_are_named_with_their_line(old, new, complaint):
    with pytest.raises(UsageError, match=complaint):
        RigFile(RIG.replace(old, new))


def test_parts_share_a_namespace_only_if_their_hosts_and_drivers_agree():
    def namespace(text, data="/a"):
        return namespace_of(RigFile(text).rig, Path(data))

    calibrated = RIG.replace("topic: /far", "topic: /far, latency_ms: 3")
    assert namespace(RIG) == namespace(calibrated, "/b")
    for old, new in (ADDRESSES["master"], "192.0.2.3"), ("sim_force", "{type: sim_force, seed: 1}"):
        assert namespace(RIG.replace(old, new)) != namespace(RIG)


def test_one_address_on_two_hosts_is_two_devices():
    same = RIG.replace("sim_force", "{type: ati_netft, ip: 192.0.2.9}")
    assert list(make_devices(RigFile(same))) == ["near", "far"]


def test_a_copy_on_another_seat_is_refused(tmp_path):
    (tmp_path / "rig.yaml").write_text(RIG.replace("192.0.2.", "203.0.113."))
    refusal = pytest.raises(UsageError, match="has none of the rig's addresses")
    with refusal, plan_rig(tmp_path / "rig.yaml", tmp_path / "data"):
        pass


def test_the_lock_is_required_and_cannot_be_waived(tmp_path, monkeypatch):
    rig = RigFile(RIG).rig
    assert "has not been heard" in TimeWatch(rig.clock, rig.hosts).assess()[0][0]
    monkeypatch.setattr("rigsync.launcher.plan.this_host", lambda _: "master")
    (tmp_path / "rig.yaml").write_text(RIG.replace("ptp,", "ptp, require_lock: false,"))
    refusal = pytest.raises(UsageError, match=r"line 5.*not locked")
    with refusal, plan_rig(tmp_path / "rig.yaml", tmp_path / "data"):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("way", ["up", "launch"])
def test_each_host_starts_its_part_and_one_bag_holds_both(way, ros_domain, tmp_path, wait_until):
    if way == "launch":
        reason = "needs a full ROS 2, with launch_ros and rigsync built by colcon"
        pytest.importorskip("launch_ros.actions", reason=reason)
        if not shutil.which("ros2"):
            pytest.skip(reason)

    def command(host, name, text=RIG, way="up"):
        rig, data = tmp_path / f"{name}.yaml", tmp_path / name
        rig.write_text(text.replace("/SOCKET", hosts.socket(host)))
        if way == "up":
            return [*RIGSYNC, "up", "--rig", rig, "--data", data]
        arguments = f"rig:={rig}", f"data:={data}", f"python:={sys.executable}"
        return ["ros2", "launch", "rigsync", "rig.launch.py", *arguments]

    def run(host, *command):
        return subprocess.run(hosts.inside(host, *command), capture_output=True, text=True)

    def episode(*arguments, host="master"):
        rig = "--rig", tmp_path / host
        return json.loads(run(host, *RIGSYNC, "episode", *arguments, *rig, "--json").stdout)

    def parts(host):
        entries = (hosts.folder / f"run-{host}").glob("*.json")
        return [json.loads(entry.read_text()) for entry in entries]

    with two_hosts("ptp4l", "pmc") as hosts:
        for host in ADDRESSES:
            hosts.ptp4l(host)
        hosts.start("master", *command("master", "master", way=way))
        # Another seat's copy, in which someone forgot to change this host's address.
        half_edited = RIG.replace(ADDRESSES["master"], "192.0.2.3")
        hosts.start("follower", *command("follower", "stray", half_edited))
        wait_until(lambda: parts("master") and parts("follower"), 60)
        alone = ["'far' is silent (nothing publishes /far)", "host 'follower' has not been heard"]
        wait_until(lambda: [p.split(" (start")[0] for p in episode("status")["problems"]] == alone)

        hosts.start("follower", *command("follower", "follower", way=way))
        wait_until(lambda: episode("status")["problems"] == [], 60)
        again = run("follower", *command("follower", "again"))
        assert (again.returncode, "already runs its part" in again.stderr) == (2, True)
        episode("start", "--task", "Pick", host="follower")
        bag = Bag(Path(episode("stop", "--outcome", "success")["bag"]))
        nodes = {h: [[node["name"] for node in p["nodes"]] for p in parts(h)] for h in ADDRESSES}

    assert nodes == {
        "master": [
            ["driver_near", "clock_master", "recorder", "synchronizer", "converter", "console"]
        ],
        "follower": [["driver_far", "clock_follower"]] * 2,
    }
    assert bag.path.is_relative_to(tmp_path / "master")
    states = {host: clock.worst_state for host, clock in bag.record.clocks.items()}
    assert states == {"master": "master", "follower": "locked"}
    for stream in bag.record.streams.values():
        assert (stream.messages > 20, stream.lost, stream.stamp_source) == (True, 0, "device")
