"""Real nodes that are killed and frozen, on real disks that stall and fill."""

import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from converting import rigsync
from crashes import gaps, indexed_messages, kill_during_episode, memory_of, segments_of
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import sha256_of
from rigsync.datasets.manifest import MANIFEST
from rigsync.episodes.recording import Recording
from rigsync.launcher.port_keeper import Port
from rigsync.launcher.running import running_rigs
from rigsync.spec.errors import DataError
from simulated import rig_text

pytestmark = pytest.mark.slow

RECORDING = ("driver", "recorder")
QUICK = "recording: {pre_roll_s: 0.1, post_roll_s: 0.3, reserve_gb: 0.04}\n"
FORCE = rig_text(streams=["ft"]) + QUICK


@pytest.fixture
def rig_of(start_rig, tmp_path):
    def start(text, data=None, nodes=RECORDING):
        (tmp_path / "rig.yaml").write_text(text)
        return start_rig(tmp_path / "rig.yaml", data, nodes=nodes)

    return start


@pytest.fixture
def disk(tmp_path):
    """An ext4 file system of 200 MB. Ask for it before the rig, which must end first."""
    if os.geteuid() != 0 or not shutil.which("mkfs.ext4"):
        pytest.skip("needs root and e2fsprogs, to mount a small disk")
    image, folder = tmp_path / "disk.img", tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "200M"], check=True)
    if subprocess.run(["mount", "-o", "loop", image, folder]).returncode:
        pytest.skip("needs the right to mount a loop device")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    image.unlink()


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def alarm_listener(node, rig):
    """Gives a function that returns the alarm in the recorder's ERROR diagnostics, if any."""
    from rclpy.serialization import deserialize_message

    from rigsync.nodes.raw import RawSubscription

    topic = RawSubscription(node, f"{rig.plan.namespace}/diagnostics")

    def alarm():
        arrays = [deserialize_message(each.data, topic.message_class) for each in topic.drain()]
        errors = [s for a in arrays for s in a.status if (s.name, s.level) == ("recorder", b"\2")]
        return "".join(pair.value for s in errors for pair in s.values if pair.key == "alarm")

    return alarm


def rejections(bag):
    result = rigsync("check", bag, "--json")
    findings = result.json["episodes"][0]["findings"]
    return {(each["check"], each["stream"]) for each in findings if each["severity"] == "reject"}


def assert_complete(status):
    record, by_topic = status.episode, indexed_messages(status.bag)
    assert {(stream.lost, stream.dropped) for stream in record.streams.values()} == {(0, 0)}
    for topic in by_topic.keys() - {"/diagnostics"}:
        assert gaps(by_topic[topic]) == 0
    assert by_topic["/ft/wrench"][-1].publish_time > record.stop_ns
    assert status.alarms == ()


def test_a_killed_recorder_loses_a_quarter_second_at_most(rig_of, wait_until):
    rig = rig_of(FORCE)
    rig.start(instruction="Pick")
    earlier = {path: sha256_of(path) for path in rig.stop(outcome="success").bag.iterdir()}
    moments = random.Random(7)
    for _ in range(3):
        bag, lost_s, starved_s = kill_during_episode(rig, moments.uniform(0, 1.5), wait_until)
        assert lost_s <= 0.25 + starved_s
        assert {path: sha256_of(path) for path in earlier} == earlier
        earlier |= {path: sha256_of(path) for path in bag.iterdir()}
    assert "died during an episode" in wait_until(lambda: rig.status().alarms)[0]
    assert rig.discard().bag == bag

    rig.start()
    rig.supervisor.processes["recorder"].kill()
    with pytest.raises(DataError, match="died during an episode"):
        rig.stop(outcome="success")


def test_a_freeze_of_10_s_loses_nothing_and_slows_no_driver(rig_of):
    text = rig_text(size=(640, 480), streams=["top", "ft", "leader"], encoding="rgb8") + QUICK
    rig = rig_of(text, nodes=(*RECORDING, "clock"))
    rig.start(instruction="Pick")
    with frozen(rig.supervisor.processes["recorder"]):
        time.sleep(10)
    status = rig.stop(outcome="success")
    assert_complete(status)
    sent_ns = [message.publish_time for message in indexed_messages(status.bag)["/ft/wrench"]]
    assert np.diff(sent_ns).max() < 1e9
    assert (rejections(status.bag), rig.supervisor.exit_codes) == (set(), {})
    assert [clock.worst_state for clock in status.episode.clocks.values()] == ["own_clock"]
    shutil.rmtree(status.bag)


def test_a_freeze_past_the_queues_is_counted_and_a_longer_one_ends_the_episode(
    rig_of, ros_node, wait_until
):
    from rigsync.nodes.raw import QUEUE_S
    from rigsync.nodes.shell import HUNG_S

    rig = rig_of(FORCE)
    recorder, alarm = rig.supervisor.processes["recorder"], alarm_listener(ros_node, rig)
    bag = rig.start(instruction="Pick").bag
    with frozen(recorder):
        time.sleep(QUEUE_S + 1.5)
    assert "lost messages" in wait_until(alarm)
    stream = rig.stop().episode.streams["ft"]
    messages = indexed_messages(bag)["/ft/wrench"]
    assert stream.lost == stream.dropped == gaps(messages) > 0
    assert "ft" in {stream for _, stream in rejections(bag)}
    received_ns = [m.log_time for m in sorted(messages, key=lambda m: m.sequence)]
    assert received_ns == sorted(received_ns)

    bag = rig.start().bag
    with frozen(recorder):
        time.sleep(HUNG_S + 0.5)
    wait_until(lambda: rig.supervisor.exit_codes)
    rig.wait_until_ready()
    assert "died during an episode" in wait_until(lambda: rig.status().alarms)[0]
    assert Bag(bag).record.outcome == "interrupted"
    rig.start()
    assert_complete(rig.stop())


def test_a_missing_tail_is_counted_and_fails_the_check(rig_of):
    rig = rig_of(FORCE)
    rig.start(instruction="Pick")
    with frozen(rig.supervisor.processes["driver_ft"]):
        time.sleep(0.5)
        status = rig.stop(outcome="success")
    last_ns = Recording(Bag(status.bag)).series["ft"].stamps_ns[-1]
    missing = (status.episode.stop_ns - max(last_ns, status.start_ns)) / 1e6
    assert status.episode.streams["ft"].lost == pytest.approx(missing, abs=1)
    assert "ft" in {stream for _, stream in rejections(status.bag)}


def test_a_disk_that_stalls_for_2_s_loses_nothing_and_one_that_fills_ends_the_episode(
    disk, rig_of, ros_node, wait_until
):
    rig = rig_of(rig_text(streams=["top", "ft"], encoding="rgb8") + QUICK, disk / "data")
    alarm = alarm_listener(ros_node, rig)
    rig.start(instruction="Pick")
    subprocess.run(["fsfreeze", "--freeze", disk], check=True)
    try:
        time.sleep(2)
        status = rig.status()
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", disk], check=True)
    assert (status.state, status.problems) == ("recording", ())
    assert_complete(rig.stop())

    for left_bytes in 9_000_000, 0:  # Under the floor, and then with no warning at all.
        bag = rig.start().bag
        with (disk / "filler").open("wb") as filler, contextlib.suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - left_bytes)
        wait_until(lambda: rig.status().state == "idle")
        assert "is full" in wait_until(alarm)
        record = Bag(bag).record
        assert (record.outcome, record.reason) == ("interrupted", "disk_full")
        assert len(indexed_messages(bag)["/ft/wrench"]) == record.streams["ft"].messages
        with (disk / "more").open("wb") as more:
            os.posix_fallocate(more.fileno(), 0, 10_000_000)
        with pytest.raises(DataError, match=r"less than the reserve of 0\.04 GB"):
            rig.start()
        (disk / "filler").unlink()
        (disk / "more").unlink()
    assert rig.start().alarms == ()
    assert_complete(rig.stop())


def test_the_converter_tries_again_once_the_disk_has_room(disk, rig_of, ros_node, wait_until):
    from rigsync.nodes.raw import RawSubscription

    data = disk.parent / "data"
    data.mkdir()
    (disk / "dataset").mkdir()
    (data / "dataset").symlink_to(disk / "dataset")
    text = rig_text(streams=["top", "arm", "leader"]) + QUICK
    rig = rig_of(text, data, (*RECORDING, "converter"))
    diagnostics = RawSubscription(ros_node, f"{rig.plan.namespace}/diagnostics")
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - 40_000)
    start_ns = rig.start(instruction="Pick").start_ns
    wait_until(lambda: diagnostics.drain() is not None and time.time_ns() > start_ns + 2e9)
    rig.stop(outcome="success")
    wait_until(lambda: any(b"No space left" in each.data for each in diagnostics.drain()), 120)
    (disk / "filler").unlink()
    wait_until(lambda: any(b"added to the" in each.data for each in diagnostics.drain()), 120)
    assert (data / "dataset" / MANIFEST).exists()


def test_killed_nodes_return_and_recording_goes_on(rig_of, ros_node, tmp_path, wait_until):
    text = rig_text(streams=["top", "arm", "ft", "leader"]) + QUICK
    rig = rig_of(text, nodes=(*RECORDING, "synchronizer", "converter"))
    processes, others = rig.supervisor.processes, segments_of()
    killed = {name: processes[name] for name in ("driver_ft", "synchronizer", "converter")}
    segments = [path for process in killed.values() for path in segments_of(process.pid)]
    assert len(segments) >= 3

    node = [sys.executable, "-m", "rigsync.nodes", "recorder", "--rig", tmp_path / "rig.yaml"]
    second = subprocess.run([*node, "--data", rig.plan.data], capture_output=True, text=True)
    assert (second.returncode, "Another recorder is already" in second.stderr) == (2, True)

    rig.start(instruction="Pick")
    for process in killed.values():
        process.kill()
    wait_until(lambda: all(processes[name] is not killed[name] for name in killed))
    wait_until(lambda: all(segments_of(processes[name].pid) for name in killed), 60)
    wait_until(lambda: not rig.status().problems, 60)
    wait_until(lambda: not any(path.exists() for path in segments))
    assert others and all(path.exists() for path in others)
    status = rig.stop(outcome="success")
    by_topic = indexed_messages(status.bag)
    rejected = {stream for _, stream in rejections(status.bag)}
    assert (gaps(by_topic["/joint_states"]), status.episode.streams["arm"].lost) == (0, 0)
    assert by_topic["/ft/wrench"][-1].publish_time > status.episode.stop_ns
    assert "ft" in rejected and "arm" not in rejected

    start_ns = rig.start().start_ns
    wait_until(lambda: time.time_ns() > start_ns + 1e9)
    status = rig.stop(outcome="success")
    assert b"step_ns" in next(status.bag.glob("*.mcap")).read_bytes()
    wait_until((rig.plan.data / "dataset" / MANIFEST).exists, 120)


def kill_inside_a_lock(process, owner, wait_until):
    """Kill `process` at a moment when it holds a lock of one of `owner`'s ports."""
    ports = [Port(path) for path in memory_of(owner.pid) if "_port" in path.name]
    threads = Path(f"/proc/{process.pid}/task")

    def is_caught():
        for _ in range(50):
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            locks = [lock for port in ports for lock in port.held_locks()]
            if any((threads / str(lock.thread_id)).exists() for lock in locks):
                process.kill()
                return True
            process.send_signal(signal.SIGCONT)
            time.sleep(random.uniform(0, 0.002))
        return False

    wait_until(is_caught, 120)


@pytest.mark.parametrize("victim", ["synchronizer", "driver_ft"])
def test_a_node_that_is_killed_inside_a_lock_holds_up_no_other(rig_of, wait_until, victim):
    """A reader dies with the lock of its own port, or a sender with that of the recorder's."""
    rig = rig_of(rig_text(streams=["arm", "ft"]) + QUICK, nodes=(*RECORDING, "synchronizer"))
    processes = rig.supervisor.processes
    owner = processes["synchronizer" if victim == "synchronizer" else "recorder"]
    rig.start(instruction="Pick")
    kill_inside_a_lock(processes[victim], owner, wait_until)
    killed_ns = time.time_ns()
    wait_until(lambda: time.time_ns() > killed_ns + 2.5e9)
    status = rig.stop(outcome="success")
    arm = indexed_messages(status.bag)["/joint_states"]
    # Fast DDS waits 1 s for a lock.
    assert np.diff([message.publish_time for message in arm]).max() < 0.9e9
    assert arm[-1].publish_time > status.episode.stop_ns
    assert (gaps(arm), status.episode.streams["arm"].lost) == (0, 0)
    assert list(rig.supervisor.exit_codes) == [victim]


HANG = """
import sys, threading, rclpy
from rigsync.nodes import shell
from rigsync.spec.rig_file import RigFile
shell.HUNG_S = 0.5
rclpy.init()
node, never = rclpy.create_node("driver_ft"), threading.Event()
shell.Shell(node, RigFile(sys.argv[1]), None, "ft", never).beat()
never.wait()
"""


def test_a_driver_that_hangs_says_where_and_exits(ros_domain):
    done = subprocess.run([sys.executable, "-c", HANG, FORCE], capture_output=True, timeout=60)
    assert (done.returncode, b"in wait" in done.stderr) == (1, True)


LAUNCH = """
import sys
from launch import LaunchDescription, LaunchService, actions, launch_description_sources
source = launch_description_sources.PythonLaunchDescriptionSource(sys.argv[1])
arguments = [tuple(each.split(":=")) for each in sys.argv[2:]]
included = actions.IncludeLaunchDescription(source, launch_arguments=arguments)
service = LaunchService(noninteractive=True)
service.include_launch_description(LaunchDescription([included]))
sys.exit(service.run())
"""


def test_launch_restarts_killed_nodes(ros_domain, tmp_path, wait_until):
    reason = "needs a full ROS 2, with launch_ros and rigsync built by colcon"
    pytest.importorskip("launch_ros.actions", reason=reason)
    if "rigsync" not in pytest.importorskip("ament_index_python").get_packages_with_prefixes():
        pytest.skip(reason)
    from rigsync.nodes.client import RigClient

    def pids(name):
        return re.findall(rf"\[{name}-\d+\]: process started with pid \[(\d+)", log.read_text())

    def kill(*names):
        wait_until(lambda: all(segments_of(pids(name)[0]) for name in names), 60)
        for name in names:
            os.kill(int(pids(name)[0]), signal.SIGKILL)
        wait_until(lambda: all(pids(name)[1:] and segments_of(pids(name)[1]) for name in names), 60)
        wait_until(lambda: not rig.status().problems, 60)

    (tmp_path / "rig.yaml").write_text(FORCE)
    log, file = tmp_path / "launch.log", Path(__file__).parents[2] / "launch/rig.launch.py"
    given = f"rig:={tmp_path}/rig.yaml", f"data:={tmp_path}/data", f"python:={sys.executable}"
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-u", "-c", LAUNCH, file, *given]
        output = stack.enter_context(log.open("w"))
        launch = stack.enter_context(subprocess.Popen(command, stdout=output, cwd=tmp_path))
        stack.callback(launch.send_signal, signal.SIGINT)
        rig = stack.enter_context(contextlib.closing(RigClient(wait_until(running_rigs, 60)[0])))
        wait_until(lambda: not rig.status().problems, 60)
        bag = rig.start(instruction="Pick").bag
        kill("driver_ft", "synchronizer", "converter")
        assert rig.status().state == "recording"
        kill("recorder")
        wait_until(lambda: (bag / "sidecar.jsonl").exists() and Bag(bag).record.checksums)
        assert Bag(bag).record.reason == "crash"
        rig.start()
        assert_complete(rig.stop())
