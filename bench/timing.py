"""How right the timing is with nothing told, on drawn, rendered and real images.

No camera's latency is given. The figure is how far the state is from the image after `rigsync
convert`, as the 99th percentile over an episode. The cases `simulated` and `mujoco` need only this
repository. The others need `../shared`, which holds the footage and the judge: an independent
generator and scorer of bags with drawn images, whose cameras are 25 to 90 ms late. Bags that are
stamped on arrival have 4 ms of mean queueing, and a stall of 20 ms in 2% of the frames.

The case `dataset` has LeRobot's writer record three of the judge's bags from the latest messages,
and re-times the result. `footage` measures two or three real episodes at a low frame rate.
"""

import json
import os
import pickle
import struct
import subprocess
import sys

import av
import cv2
import inputs
import numpy as np
import pyarrow.parquet as pq
import rendered
import yaml
from encoding import lerobot_python
from measure import RIGSYNC, ROOT, Row, UnavailableError, run
from offline import job
from rosbags.rosbag2 import StoragePlugin, Writer

SHARED = ROOT.parent / "shared"
FIRST_SEED = int(os.environ.get("BENCH_SEED", "401"))
SHIFT_MS = 37


def simulated(scratch):
    """The arm's own latency is given, since only differences can be measured."""
    errors_ms = []
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        made, out = inputs.sample_bag(scratch, 60, seed), scratch / str(seed)
        told = "--rig", made / "untold.yaml", "--task", "reach"
        run(RIGSYNC, "convert", made / "bag", *told, "--out", out)
        errors_ms.append(inputs.error_ms(out, seed))
    ours = f"median {np.median(errors_ms):.2f} ms, worst {max(errors_ms):.2f} ms"
    yield Row("Image-to-state error, 3 bags of the simulated rig, 60 s", ours)


def default(scratch):
    """The judge's 99th percentile of image-to-state error, after `convert` with no rig file."""
    for seconds, count, on_arrival, limit_ms in (
        (60, 6, False, 1),
        (20, 12, False, 2),
        (60, 6, True, 2),
    ):
        errors_ms, held = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            made = scratch / f"{seconds}-{seed}"
            if not made.exists():
                inputs.judge("make", made, "--seed", seed, "--seconds", seconds)
            bag = _on_arrival(made, seed) if on_arrival else made / "bag"
            out = bag.with_name("out")
            run(RIGSYNC, "convert", bag, "--task", "reach", "--out", out)
            score = [sys.executable, inputs.JUDGE, "score", made, out]
            figures = json.loads(subprocess.run(score, capture_output=True, check=False).stdout)
            errors_ms.append(figures["state_skew_p99_ms"])
            found = json.loads((out / "provenance/episodes/000/000000.json").read_text())["timing"]
            for name, true in yaml.safe_load((made / "rig.yaml").read_text())["streams"].items():
                if "latency_ms" in true:
                    error_ms = abs(found[name]["latency_ms"] - true["latency_ms"])
                    held.append(error_ms <= found[name].get("uncertainty_ms", 0))
        yield Row(
            f"Image-to-state error, {count} bags of {seconds} s" + ", arrival stamps" * on_arrival,
            f"median {np.median(errors_ms):.2f} ms, worst {max(errors_ms):.2f} ms; "
            f"{sum(held)} of {len(held)} intervals hold the truth",
            target=f"{limit_ms} ms",
            met=max(errors_ms) <= limit_ms,
        )
    cpu_s = _measuring_cpu_s(scratch / f"60-{FIRST_SEED}/bag")
    yield Row(
        "Measuring a minute of two VGA cameras", f"{cpu_s:.1f} s CPU", target="6 s", met=cpu_s <= 6
    )


def _measuring_cpu_s(bag):
    """What the first check of a bag costs more than the second, which finds the result kept."""
    home = {"XDG_CACHE_HOME": str(bag.with_name("unmeasured"))}
    first, second = (run(RIGSYNC, "check", bag, env=home).cpu_s for _ in range(2))
    return first - second


def _on_arrival(made, seed):
    """The images are stamped after 4 ms of mean queueing, and 2% after a stall of 20 ms."""
    topics, rng = inputs.read(made), np.random.default_rng(seed)
    for rows in (rows for (_, kind), rows in topics.items() if kind == inputs.JPEG):
        last_ns = 0
        for row in rows:
            second, nanosecond = struct.unpack_from("<iI", row[1], 4)
            delay_ns = round(rng.exponential(4e6) + 2e7 * (rng.random() < 0.02))
            last_ns = max(second * 10**9 + nanosecond + delay_ns, last_ns + 1000)
            stamp = struct.pack("<iI", *divmod(last_ns, 10**9))
            row[:] = last_ns + 500_000, row[1][:4] + stamp + row[1][12:]
    return inputs.write(made, made / "arrival", topics) / "bag"


def dataset(scratch):
    """LeRobot's writer records the judge's bag as a loop would, from the latest messages."""
    if not (python := lerobot_python()).exists():
        raise UnavailableError("LeRobot needs `.ci/loaders`")
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        made, old, new = (scratch / f"{name}-{seed}" for name in ("60", "old", "new"))
        if not made.exists():
            inputs.judge("make", made, "--seed", seed, "--seconds", 60)
        (scratch / "steps").write_bytes(pickle.dumps(_latest(made)))
        job("lerobot", scratch / "steps", old, "{}", python=python, env={"HF_HUB_OFFLINE": "1"})
        run(RIGSYNC, "convert", old, "--out", new)
        before_ms, after_ms = (job("judged", made, each).output for each in (old, new))
        yield Row(
            f"Median error of a re-timed LeRobot dataset, seed {seed}",
            f"{after_ms:.1f} ms",
            f"as recorded: {before_ms:.1f} ms",
            target="10 ms",
            met=after_ms < 10,
        )


def _latest(made):
    topics = {topic: (kind, rows) for (topic, kind), rows in inputs.read(made).items()}
    start_ns = topics["/joint_states"][1][0][0]
    ticks_ns = start_ns + np.rint(np.arange(0.3, 59.9, 1 / 30) * 1e9).astype(np.int64)

    def latest(topic):
        kind, rows = topics[topic]
        found = np.searchsorted([received_ns for received_ns, _ in rows], ticks_ns) - 1
        return [inputs.TYPES.deserialize_cdr(rows[n][1], kind) for n in found]

    sources = {"observation.state": "/joint_states", "action": "/leader/joint_commands"}
    vectors = {key: [m.position.tolist() for m in latest(topic)] for key, topic in sources.items()}
    jpegs = [bytes(m.data) for m in latest("/top/image_raw/compressed")]
    return vectors, {"observation.images.top": jpegs}


def mujoco(scratch):
    for seed in range(FIRST_SEED, FIRST_SEED + 2):
        times_s, joints = rendered.motion(seed, 60)
        cameras = {}
        for name, rate_hz in rendered.RATES_HZ.items():
            exposures_s = np.arange(0.01, 60, 1 / rate_hz)
            cameras[name] = exposures_s, rendered.images(seed, name, exposures_s, times_s, joints)
        told = f"MuJoCo with blur, rolling shutter and jerky motion, seed {seed}"
        yield from _known(told, scratch / str(seed), times_s[::10], joints[::10], cameras, 3, None)


def aloha(scratch):
    folder = _shared("data/aloha-sim")
    truth = np.load(folder / "truth.npz")
    cameras = {name: (truth[name], _frames(folder / f"{name}.mp4")) for name in ("top", "wrist")}
    times_s, joints = truth["joints"][:, 0], truth["joints"][:, 1:]
    yield from _known("Two rendered ALOHA arms", scratch / "bag", times_s, joints, cameras, 1, 2)


def _known(title, bag, times_s, joints, cameras, limit_ms, widest_ms):
    """With sensor noise, JPEG and a latency added."""
    rng, true_ms = np.random.default_rng(FIRST_SEED), {"top": 63.0, "wrist": 41.0}
    noisy = {
        name: (exposures_s + true_ms[name] / 1e3, (f + rng.normal(0, 2, f.shape) for f in frames))
        for name, (exposures_s, frames) in cameras.items()
    }
    for name, found in _calibrated(_write(bag, times_s, joints, noisy)).items():
        error_ms = abs((found["latency_ms"] or np.inf) - true_ms[name])
        is_met = error_ms <= limit_ms and found["uncertainty_ms"] <= (widest_ms or np.inf)
        target = f"{limit_ms} ms" + f", within ±{widest_ms} ms" * bool(widest_ms)
        ours = found["reason"] or f"{error_ms:.2f} ms off, ±{found['uncertainty_ms']:.1f} ms"
        yield Row(f"{title}: {name}", ours, target=target, met=is_met)


def real(scratch):
    """The truth is unknown, so a shift is added to the images' stamps and looked for."""
    for rig, episodes in ("CR5", list(cr5())), ("DROID", list(droid())):
        found = []
        for shift_ms in 0, SHIFT_MS:
            for number, (times_s, joints, videos) in enumerate(episodes):
                cameras = {
                    name: (times_s[::stride] + shift_ms / 1e3, _frames(path))
                    for name, (path, stride) in videos.items()
                }
                _write(scratch / f"{rig}-{shift_ms}/{number}", times_s, joints, cameras)
            found.append(_calibrated(scratch / f"{rig}-{shift_ms}"))
        for name, plain in found[0].items():
            shifted_ms = found[1][name]["latency_ms"]
            is_known = None not in (plain["latency_ms"], shifted_ms)
            ours = (
                plain["reason"] or f"{plain['latency_ms']:.0f} ± {plain['uncertainty_ms']:.0f} ms"
            )
            ours += (
                f"; {SHIFT_MS} ms added reads {shifted_ms - plain['latency_ms']:.1f}"
                if is_known
                else ""
            )
            yield Row(
                f"{rig}, {len(episodes)} episodes: {name}", ours, target="a number", met=is_known
            )


def cr5():
    """Each episode's times, joints, and for each camera its video and rows a frame."""
    for path in sorted(_shared("data/cr5").glob("*.parquet")):
        table = pq.read_table(path).to_pydict()
        videos = {"wrist": (path.with_suffix(".mp4"), 1)}
        yield np.array(table["timestamp"]), np.array(table["observation.state"]), videos


def droid():
    for path in sorted(_shared("data/droid").glob("*/annotation.json")):
        table = json.loads(path.read_text())
        keys = "observation.state.joint_position", "observation.state.gripper_position"
        joints = np.column_stack([table[key] for key in keys])
        names = "first", "second", "wrist"
        videos = {name: (path.parent / f"{n}.mp4", 3) for n, name in enumerate(names)}
        yield np.arange(len(joints)) / 15, joints, videos


def _shared(name):
    if not (SHARED / name).exists():
        raise UnavailableError(f"it needs ../shared/{name}")
    return SHARED / name


def _frames(path):
    with av.open(path) as video:
        yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def _calibrated(path):
    return json.loads(run(RIGSYNC, "calibrate", path, "--json").output)["streams"]


def _write(bag, times_s, joints, cameras):
    def write(topic, kind, stamps_s, bodies):
        connection = writer.add_connection(
            topic, kind.replace("/", "/msg/"), typestore=inputs.TYPES
        )
        for stamp_s, body in zip(stamps_s, bodies, strict=True):
            stamp_ns = 10**18 + round(stamp_s * 1e9)
            stamp = inputs.new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
            message = inputs.new(kind, inputs.new("std_msgs/Header", stamp, ""), *body)
            writer.write(
                connection, stamp_ns, inputs.TYPES.serialize_cdr(message, connection.msgtype)
            )

    def jpeg(rgb):
        bgr = np.rint(rgb[..., ::-1]).clip(0, 255).astype(np.uint8)
        return "jpeg", cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]

    names, none = [f"j{n}" for n in range(joints.shape[1])], np.empty(0)
    bag.parent.mkdir(exist_ok=True)
    with Writer(bag, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        rows = ((names, np.array(row, float), none, none) for row in joints)
        write("/arm", "sensor_msgs/JointState", times_s, rows)
        for name, (stamps_s, frames) in cameras.items():
            write(f"/{name}", "sensor_msgs/CompressedImage", stamps_s, map(jpeg, frames))
    return bag
