"""`rigsync up`, `rigsync episode` and the launch file, as an operator runs them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rigsync.bags.bag import Bag
from rigsync.cli.app import main
from rigsync.launcher.running import running_rigs

RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
recording: {pre_roll_s: 0.1, post_roll_s: 0.1}
streams:
  ft: {topic: /ft, kind: wrench, rate_hz: 100, driver: sim_force}
"""
RIGSYNC = [sys.executable, "-m", "rigsync"]


@pytest.fixture
def rig_path(ros_domain, tmp_path):
    (tmp_path / "rig.yaml").write_text(RIG)
    return tmp_path / "rig.yaml"


@pytest.fixture
def spawn(wait_until):
    """Starts a rig's command, and waits until it is listed."""
    processes = []

    def start(*command):
        before = len(running_rigs())
        processes.append(subprocess.Popen(command, start_new_session=True))
        wait_until(lambda: len(running_rigs()) > before, what="the rig to be listed")
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def episode(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["episode", *arguments, "--json"])
        return ended.value.code, json.loads(capsys.readouterr().out)

    return call


def processes_of(data):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path.parent.name] if str(data).encode() in path.read_bytes() else []
    return found


def test_ctrl_c_interrupts_the_episode_and_ends_every_process(
    rig_path, tmp_path, spawn, episode, wait_until
):
    data = tmp_path / "data"
    up = spawn(*RIGSYNC, "up", "--rig", rig_path, "--data", data)
    wait_until(lambda: episode("status")[0] == 0, timeout_s=60)
    assert episode("start")[0] == 2
    bare = {name: value for name, value in os.environ.items() if not name.startswith("ROS_")}
    start = [*RIGSYNC, "episode", "start", "--task", "Füll 杯"]
    assert subprocess.run(start, env=bare, check=True, capture_output=True).stderr == b""
    code, stopped = episode("stop", "--outcome", "partial", "--reason", "other", "--notes", "Hm")
    record = Bag(Path(stopped["bag"])).record
    assert (code, record.instruction, record.outcome, record.notes) == (
        0,
        "Füll 杯",
        "partial",
        "Hm",
    )
    assert episode("discard")[1]["episode"]["discarded"]
    bag = Path(episode("start")[1]["bag"])
    assert len(processes_of(data)) >= 5

    os.killpg(up.pid, signal.SIGINT)
    assert up.wait(60) == 0
    assert processes_of(data) == []
    record = Bag(bag).record
    assert (record.take, record.outcome, record.reason) == (2, "interrupted", "shutdown")
    assert record.checksums
    code, reply = episode("status")
    assert (code, reply["error"]) == (2, "No rig is running on this host")


def test_copies_of_a_rig_in_one_domain_do_not_mix_and_a_dead_node_returns(
    rig_path, tmp_path, start_rig, episode, wait_until
):
    one, two = (
        start_rig(rig_path, tmp_path / name, nodes=("driver", "recorder"), ready=False)
        for name in ("one", "two")
    )
    one.wait_until_ready()
    two.wait_until_ready()
    assert episode("start", "--task", "Pick")[0] == 2
    assert episode("start", "--task", "Pick", "--rig", str(tmp_path / "two"))[0] == 0
    assert (one.status().state, two.status().state) == ("idle", "recording")
    assert two.node.count_publishers(f"{two.plan.namespace}/ft") == 1

    driver = one.supervisor.processes["driver_ft"]
    rig_path.write_text("edited, and no longer a rig file")
    driver.send_signal(signal.SIGSTOP)  # It stays silent for as long as this test takes to look.
    wait_until(lambda: "'ft' is silent" in str(one.status().problems) and not two.status().problems)
    driver.kill()
    one.wait_until_ready()
    assert one.supervisor.processes["driver_ft"] is not driver
    assert two.stop().episode.streams["ft"].lost == 0
    assert not (tmp_path / "one/bags").exists()


def test_nodes_close_the_episode_and_end_when_up_is_killed(
    rig_path, tmp_path, spawn, episode, wait_until
):
    up = spawn(*RIGSYNC, "up", "--rig", rig_path, "--data", tmp_path / "data")
    wait_until(lambda: episode("status")[0] == 0, timeout_s=60)
    bag = Path(episode("start", "--task", "Pick")[1]["bag"])
    up.kill()
    wait_until(lambda: not processes_of(tmp_path / "data"))
    assert Bag(bag).record.outcome == "interrupted"
    assert running_rigs() == []


def test_the_launch_file_records(rig_path, tmp_path, spawn, episode, wait_until):
    reason = "needs a full ROS 2, with launch_ros and rigsync built by colcon"
    pytest.importorskip("launch_ros.actions", reason=reason)
    prefix = ["ros2", "pkg", "prefix", "rigsync"]
    if not shutil.which("ros2") or subprocess.run(prefix, capture_output=True).returncode:
        pytest.skip(reason)
    data = tmp_path / "data"
    arguments = f"rig:={rig_path}", f"data:={data}", f"python:={sys.executable}"
    launch = spawn("ros2", "launch", "rigsync", "rig.launch.py", *arguments)
    wait_until(lambda: episode("status")[0] == 0, timeout_s=60)
    bag = Path(episode("start", "--task", "Pick")[1]["bag"])
    os.killpg(launch.pid, signal.SIGINT)
    launch.wait(60)
    wait_until(lambda: not processes_of(data))
    assert Bag(bag).record.outcome == "interrupted"
    assert Bag(bag).record.streams["ft"].messages
