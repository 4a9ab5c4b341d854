"""The load of the live benchmarks, as a process: python bench/live_load.py jpeg|rgb8 CAMERA_HZ

Messages are serialised once and only stamped anew, so that the load leaves the cores to what is
measured. Stamps lie on a grid, which tells how many messages any stretch of time should hold.
"""

import contextlib
import heapq
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import yaml

from rigsync.recorder.claims import claim_domain

JOINTS = [f"joint_{number}" for number in range(14)]
CAMERAS = ("top", "left", "right")


def streams(encoding, camera_hz=30):
    suffix = "/compressed" if encoding == "jpeg" else ""
    cameras = {
        name: {"topic": f"/{name}/image_raw{suffix}", "kind": "camera", "rate_hz": camera_hz}
        for name in CAMERAS
    }
    command = {"kind": "command", "space": "joint_position", "joints": list(JOINTS)}
    return cameras | {
        "arm": {"topic": "/joint_states", "kind": "joints", "rate_hz": 1000, "joints": JOINTS},
        "ft": {"topic": "/wrench", "kind": "wrench", "rate_hz": 1000},
        "leader": {"topic": "/commands", "rate_hz": 100, **command},
    }


def message_type(stream):
    from geometry_msgs.msg import WrenchStamped
    from sensor_msgs.msg import CompressedImage, Image, JointState

    if stream["kind"] == "camera":
        return CompressedImage if stream["topic"].endswith("compressed") else Image
    return WrenchStamped if stream["kind"] == "wrench" else JointState


@contextlib.contextmanager
def own_domain(scratch):
    """Keeps this process and its children on this host, in a domain that no one else uses."""
    before = dict(os.environ)
    with claim_domain(str(scratch)) as domain_id:
        for name in "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER":
            os.environ.pop(name, None)
        os.environ.update(
            ROS_DOMAIN_ID=str(domain_id),
            ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
            ROS_LOG_DIR=str(scratch / "log"),
            RIGSYNC_RUN_DIR=str(scratch / "run"),
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextlib.contextmanager
def process(script, *arguments):
    """Runs a script of this folder, from when it prints a line until its input closes."""
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as child:
        if not child.stdout.readline():
            raise RuntimeError(f"{script} did not start")
        try:
            yield child
        finally:
            child.stdin.close()
            child.wait(120)


@contextlib.contextmanager
def load(scratch, encoding, camera_hz=30):
    """Gives the rig file of a running load."""
    rig = {"schema": 1, "rig": {"id": "load", "robot": "two_arms"}, "fps": 30, "lead": "top"}
    path = scratch / "rig.yaml"
    path.write_text(yaml.safe_dump(rig | {"streams": streams(encoding, camera_hz)}))
    with own_domain(scratch), process("live_load.py", encoding, camera_hz):
        yield path


def until_input_closes():
    """Tells the parent that we are up. Gives an event that is set when it wants us to end."""
    import threading

    done = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), done.set()), daemon=True).start()
    print("up", flush=True)
    return done


def cpu_s(pid):
    """Of all threads, user and system."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid, *keys):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.split(":")[0] in keys) * 1024 / 1e6


def cpu_share(pid, seconds):
    """The share of one core that a process takes over the next `seconds`."""
    before_s, began_s = cpu_s(pid), time.monotonic()
    time.sleep(seconds)
    return (cpu_s(pid) - before_s) / (time.monotonic() - began_s)


def _serialised(stream):
    import cv2
    import numpy as np
    from rclpy.serialization import serialize_message

    from rigsync.devices.sim.renderer import Renderer

    message = message_type(stream)()
    if stream["kind"] == "camera":
        image = Renderer(640, 480, None).draw(np.zeros(7))
        noise = np.random.default_rng(0).normal(0, 3, image.shape)  # as a sensor has
        image = (image + noise).clip(0, 255).astype(np.uint8)
        if hasattr(message, "format"):
            message.format = "jpeg"
            image = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 85))[1]
        else:
            message.height, message.width, message.step, message.encoding = 480, 640, 1920, "rgb8"
        message.data.frombytes(image.tobytes())
    elif stream["kind"] != "wrench":
        message.name = JOINTS
        message.position = message.velocity = message.effort = [0.5] * len(JOINTS)
    return serialize_message(message)


def main(encoding, camera_hz):
    import rclpy

    from rigsync.nodes.fast_dds import roomy_transport
    from rigsync.nodes.raw import qos

    rclpy.init()
    # The same transport and QoS as rigsync's drivers.
    with roomy_transport(3 * 640 * 480 * (0.5 if encoding == "jpeg" else 3) * camera_hz, 2200):
        node = rclpy.create_node("load", start_parameter_services=False)
    outlets = []
    for stream in streams(encoding, camera_hz).values():
        publisher = node.create_publisher(
            message_type(stream), stream["topic"], qos(stream["rate_hz"])
        )
        outlets.append((publisher, _serialised(stream), round(1e9 / stream["rate_hz"])))
    done = until_input_closes()
    due = [(time.time_ns() + number * 7_000_000, number) for number in range(len(outlets))]
    while not done.is_set():
        stamp_ns, number = due[0]
        publisher, data, period_ns = outlets[number]
        if (wait_ns := stamp_ns - time.time_ns()) > 0:
            time.sleep(wait_ns / 1e9)
        stamp = struct.pack("<iI", *divmod(stamp_ns, 10**9))
        publisher.publish(b"".join((data[:4], stamp, memoryview(data)[12:])))
        heapq.heapreplace(due, (stamp_ns + period_ns, number))
    node.destroy_node()
    rclpy.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
