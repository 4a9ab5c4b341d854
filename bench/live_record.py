"""Record the load with the recorder node, and with a plain rclpy recorder."""

import os
import shutil
import struct
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass

import yaml
from live_load import cpu_share, load, memory_mb, process, streams
from measure import Row, UnavailableError

from rigsync.bags.bag import Bag
from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.nodes.client import run_rig
from rigsync.spec.errors import DataError
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile

FRAME_MB = 640 * 480 * 3 / 1e6
LADDER_HZ = (45, 60, 75, 90, 120, 150, 180)
RUNG_S = 6
# A slower stop means that a backlog was growing, which the queue hides only for a while.
KEPT_UP_S = 2.0


@dataclass(frozen=True)
class Run:
    cpu: float
    peak_mb: float
    lost: float  # the share of all messages
    stop_s: float = 0.0

    def __str__(self):
        lost = f"{self.lost:.2%} lost" if self.lost else "no loss"
        return f"{self.cpu:.1%} CPU, {self.peak_mb:.0f} MB, {lost}"


def lost_share(path, wanted, start_ns, stop_ns):
    """Judged by the stamps in the file alone, and the same way for both recorders."""
    counts = Counter()
    for channel, _, _, data, _ in Bag(path).containers[0].messages():
        seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
        counts[channel.topic] += start_ns <= seconds * 10**9 + nanoseconds < stop_ns
    due = {s["topic"]: (stop_ns - start_ns) // round(1e9 / s["rate_hz"]) for s in wanted.values()}
    return sum(max(0, count - counts[topic]) for topic, count in due.items()) / sum(due.values())


def ours(scratch, rig_path, wanted, seconds):
    with (
        (scratch / "nodes.log").open("a") as log,
        run_rig(rig_path, scratch / "data", nodes=["recorder"], log=log) as rig,
    ):
        pid = rig.supervisor.processes["recorder"].pid
        rig.start(instruction="Load")
        cpu, began_s = cpu_share(pid, seconds), time.monotonic()
        status = rig.stop()
        stop_s, peak_mb = time.monotonic() - began_s, memory_mb(pid, "VmHWM")
    lost = lost_share(status.bag, wanted, status.start_ns, status.episode.stop_ns)
    shutil.rmtree(scratch / "data")
    return Run(cpu, peak_mb, lost, stop_s)


def plain(scratch, encoding, seconds, job="record", camera_hz=30):
    out = scratch / "plain.mcap"
    with process("live_baselines.py", job, encoding, out) as child:
        start_ns, stop_ns, cpu, peak_mb = _watch(child.pid, seconds)
    lost = lost_share(out, streams(encoding, camera_hz), start_ns, stop_ns)
    out.unlink()
    return Run(cpu, peak_mb, lost)


def rosbag2(scratch, encoding, seconds):
    """`ros2 bag record` with its defaults, into MCAP."""
    wanted, out = streams(encoding), scratch / "rosbag2"
    topics = [stream["topic"] for stream in wanted.values()]
    command = ["ros2", "bag", "record", "--storage", "mcap", "--output", out, *topics]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as child:
        try:
            time.sleep(3)  # for its start
            start_ns, stop_ns, cpu, peak_mb = _watch(child.pid, seconds)
        finally:
            child.terminate()
    return Run(cpu, peak_mb, lost_share(out, wanted, start_ns, stop_ns))


def _watch(pid, seconds):
    time.sleep(2)  # for discovery
    start_ns, cpu, stop_ns = time.time_ns(), cpu_share(pid, seconds), time.time_ns()
    time.sleep(0.5)
    return start_ns, stop_ns, cpu, memory_mb(pid, "VmHWM")


def transport_mb_s(scratch):
    """The highest rung of which a subscriber that keeps no image gets every message."""
    for camera_hz in reversed(LADDER_HZ):
        with load(scratch, "rgb8", camera_hz):
            if not plain(scratch, "rgb8", RUNG_S, "take", camera_hz).lost:
                return 3 * camera_hz * FRAME_MB
    return 0


def disk_mb_s(scratch):
    """Plain writes of as much as a fast rung holds, until they are on the disk."""
    block, began_s = os.urandom(10**6), time.monotonic()
    with (scratch / "plain.bin").open("wb", buffering=0) as file:
        for _ in range(2000):
            file.write(block)
        os.fsync(file.fileno())
    rate = 2000 / (time.monotonic() - began_s)
    (scratch / "plain.bin").unlink()
    return rate


def jpeg(scratch):
    with load(scratch, "jpeg") as rig_path:
        run, baseline = ours(scratch, rig_path, streams("jpeg"), 15), plain(scratch, "jpeg", 8)
        theirs = shutil.which("ros2") and rosbag2(scratch, "jpeg", 15)
    yield Row(
        "Record 3 JPEG cameras and 2,100 small messages a second",
        str(run),
        f"plain rclpy: {baseline}",
        f"1/{baseline.cpu / run.cpu:.1f} of its CPU",
        "no loss, 1/8, under 200 MB",
        not run.lost and run.cpu <= baseline.cpu / 8 and run.peak_mb < 200,
    )
    if not theirs:
        raise UnavailableError("the baseline `ros2 bag record` needs a full ROS 2")
    yield Row(
        "The same",
        str(run),
        f"ros2 bag record: {theirs}",
        f"{run.cpu / theirs.cpu:.2f} times its CPU",
    )


def raw(scratch):
    if shutil.disk_usage(scratch).free < 8e9:
        raise UnavailableError(f"needs 8 GB free in {scratch}; set TMPDIR")
    with load(scratch, "rgb8") as rig_path:
        run, baseline = ours(scratch, rig_path, streams("rgb8"), 60), plain(scratch, "rgb8", 8)
    yield Row(
        "Record 3 raw VGA cameras (83 MB/s) and the same, for 60 s",
        str(run),
        f"plain rclpy: {baseline}",
        f"1/{baseline.cpu / run.cpu:.1f} of its CPU",
        "no loss",
        not run.lost,
    )
    best, limit = 0 if run.lost else 90 * FRAME_MB, "no higher rate was tried"
    for camera_hz in () if run.lost else LADDER_HZ:
        rate = 3 * camera_hz * FRAME_MB
        try:
            with load(scratch, "rgb8", camera_hz) as rig_path:
                run = ours(scratch, rig_path, streams("rgb8", camera_hz), RUNG_S)
        except DataError as error:  # A recorder that is far behind may not answer in time.
            limit = f"at {rate:.0f} MB/s: {error.cause}"
            break
        if run.lost or run.stop_s > KEPT_UP_S:
            limit = f"at {rate:.0f} MB/s: {run}, and the stop took {run.stop_s:.1f} s"
            break
        best = rate
    disk, transport = disk_mb_s(scratch), transport_mb_s(scratch)
    yield Row(
        f"Highest lossless rate of raw images, for {RUNG_S} s",
        f"{best:.0f} MB/s; {limit}",
        f"Plain writes to this disk: {disk:.0f} MB/s. The transport alone: {transport:.0f} MB/s",
        f"{best / min(disk, transport):.2f} of the lower",
        "400 MB/s, or 0.8",
        best >= min(400, 0.8 * min(disk, transport)),
    )


def writer(scratch):
    """The bag's writer alone, on what 4 s of the rung at 415 MB/s hold, flushed every 0.08 s."""
    rig = {"schema": 1, "rig": {"id": "load", "robot": "arm"}, "fps": 30}
    rig_file = RigFile(yaml.safe_dump(rig | {"streams": streams("rgb8")}))
    record = EpisodeRecord.of_rig(rig_file.rig, episode_id="load", start_ns=1)
    camera, arm = (RecordedTopic(topic, "std_msgs/msg/Empty", "") for topic in ("/top", "/arm"))
    messages = [(camera, os.urandom(640 * 480 * 3)) for _ in range(36)]
    messages += [(arm, os.urandom(300)) for _ in range(168)]
    began_s, cpu_began_s, own_began_s = time.monotonic(), time.process_time(), time.thread_time()
    bag = BagWriter(scratch / "bag", rig_file.text, record)
    for _ in range(50):
        for channel, data in messages:
            bag.write(channel, data, 1, 1, 0)
        bag.flush()
    bag.finish(record)
    size_mb = (scratch / "bag/load.mcap").stat().st_size / 1e6
    cpu_ms = (time.process_time() - cpu_began_s) * 1000 / size_mb
    own_ms = (time.thread_time() - own_began_s) * 1000 / size_mb
    yield Row(
        "Write raw images into a bag, with no ROS",
        f"{cpu_ms:.2f} ms of CPU a MB, {own_ms:.2f} of them on the writing thread; "
        f"{size_mb / (time.monotonic() - began_s):.0f} MB/s",
    )
