"""How accurate `rigsync calibrate` is. Needs the folder ../shared beside the checkout.

python bench/calibration.py judge --seconds 60 --seeds 1 20    # bags whose truth is known
python bench/calibration.py real                               # footage with a shift added
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import yaml
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from rigsync.bags.bag import Bag
from rigsync.calibration.calibrate import calibrate
from rigsync.spec.rig_file import RigFile

SHARED = Path(__file__).resolve().parents[2] / "shared"
TYPES = get_typestore(Stores.ROS2_JAZZY)
SHIFT_MS = 37


def judge(folder, seconds, seeds):
    errors, widths, took_s = [], [], []
    for seed in seeds:
        made = folder / f"{seconds}s-{seed}"
        if not made.exists():
            make = [SHARED / "judge/judge.py", "make", made, "--seed", seed, "--seconds", seconds]
            subprocess.run([sys.executable, *map(str, make)], check=True)
        rig_file, start_s = RigFile.load(made / "rig.yaml"), time.perf_counter()
        report = calibrate([Bag(made / "bag")], rig_file)
        took_s.append(time.perf_counter() - start_s)
        for name in "top", "wrist":
            found, truth_ms = report.streams[name], rig_file.rig.streams[name].latency_ms
            errors.append(np.inf if found.reason else abs(found.latency_ms - truth_ms))
            widths.append(np.nan if found.reason else found.uncertainty_ms)
            print(f"seed {seed} {name}: truth {truth_ms}, {describe(found)}", flush=True)
        lags = ", ".join(map(describe, report.command_lags["leader"].values()))
        print(f"seed {seed} ft: {describe(report.streams['ft'])}; lags: {lags}")
    print(
        f"error: median {np.median(errors):.2f} ms, worst {max(errors):.2f} ms; "
        f"{np.less_equal(errors, widths).sum()} of {len(errors)} intervals hold the truth, "
        f"median half-width {np.nanmedian(widths):.2f} ms; "
        f"a bag takes {np.median(took_s):.1f} s, at worst {max(took_s):.1f} s"
    )


def real(folder):
    for rig, episodes in ("cr5", list(cr5())), ("droid", list(droid())):
        rig_file = rig_of(*episodes[0][1:])
        for shift_ms in 0, SHIFT_MS:
            bags = [folder / f"{rig}-{number}-{shift_ms}" for number in range(len(episodes))]
            for bag, episode in zip(bags, episodes, strict=True):
                if not bag.exists():
                    write_bag(bag, *episode, shift_ms)
            for chosen in [*([bag] for bag in bags), bags]:
                for name, found in calibrate(list(map(Bag, chosen)), rig_file).streams.items():
                    label = "+".join(bag.name for bag in chosen)
                    print(f"{label} {name}: {describe(found)}", flush=True)


def describe(found):
    return found.reason or f"{found.latency_ms:.1f} +/- {found.uncertainty_ms:.1f}"


def cr5():
    """Each episode's times, joints, and for each camera its video and rows a frame."""
    for path in sorted((SHARED / "data/cr5").glob("*.parquet")):
        table = pq.read_table(path).to_pydict()
        videos = {"wrist": (path.with_suffix(".mp4"), 1)}
        yield np.array(table["timestamp"]), np.array(table["observation.state"]), videos


def droid():
    for path in sorted((SHARED / "data/droid").glob("*/annotation.json")):
        table = json.loads(path.read_text())
        keys = "observation.state.joint_position", "observation.state.gripper_position"
        joints = np.column_stack([table[key] for key in keys])
        names = "first", "second", "wrist"
        videos = {name: (path.parent / f"{n}.mp4", 3) for n, name in enumerate(names)}
        yield np.arange(len(joints)) / 15, joints, videos


def rig_of(joints, videos):
    streams = {name: {"topic": f"/{name}", "kind": "camera"} for name in videos}
    names = [f"j{n}" for n in range(joints.shape[1])]
    streams["arm"] = {"topic": "/arm", "kind": "joints", "joints": names}
    rig = {"schema": 1, "rig": {"id": "real", "robot": "arm"}, "fps": 5, "streams": streams}
    return RigFile(yaml.safe_dump(rig))


def write_bag(bag, times_s, joints, videos, shift_ms):
    def new(kind, *fields):
        return TYPES.types[kind.replace("/", "/msg/")](*fields)

    def write(topic, kind, stamps_s, bodies):
        connection = writer.add_connection(topic, kind.replace("/", "/msg/"), typestore=TYPES)
        for stamp_s, body in zip(stamps_s, bodies, strict=True):
            stamp_ns = 10**18 + round(stamp_s * 1e9)
            stamp = new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
            message = new(kind, new("std_msgs/Header", stamp, ""), *body)
            writer.write(connection, stamp_ns, TYPES.serialize_cdr(message, connection.msgtype))

    names, none = [f"j{n}" for n in range(joints.shape[1])], np.empty(0)
    with Writer(bag, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        write("/arm", "sensor_msgs/JointState", times_s, ((names, q, none, none) for q in joints))
        for name, (path, stride) in videos.items():
            with av.open(path) as video:
                frames = (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))
                bodies = ((*f.shape[:2], "rgb8", 0, f[0].size, f.ravel()) for f in frames)
                write(f"/{name}", "sensor_msgs/Image", times_s[::stride] + shift_ms / 1e3, bodies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", choices=["judge", "real"])
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seeds", type=int, nargs=2, default=[1, 20], metavar=("FIRST", "LAST"))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the bags for another run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.bags == "real":
            real(given.keep or Path(scratch))
        else:
            first, last = given.seeds
            judge(given.keep or Path(scratch), given.seconds, range(first, last + 1))
