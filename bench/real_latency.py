"""Latency on whole recordings of real robots, and on 200 drawn sessions.

BENCH_FOOTAGE names a folder of LeRobot datasets. Its subfolder `euroc`, if there is one, holds
`cam0` and `cam1` of EuRoC MH_01 (Burri et al., 2016), its IMU as `imu.csv`, and its ground truth
as `poses.csv`: nanoseconds, x, y, z, qw, qx, qy, qz.

The case `euroc` plants latencies of 63 and 21 ms in 30 s of it. Its cameras and IMU are
synchronised in hardware, and the target is 1 ms. In manipulation datasets the true latency is
unknown, so `real-datasets` compares the even episodes with the odd ones, and adds 37 ms to the
camera's stamps to see it read back.

The case `sessions` draws 200 sessions of 5 to 50 episodes of 4 to 15 s, at 96x72 pixels, with
smooth or jerky motion. A sixth each are plain, repeat frames, have stale joints, have a rolling
shutter, have no latency, or change it halfway. The targets are that 90% of intervals hold the
truth, and that under 1% of sessions end further from it than they began. It takes about 20 minutes
of CPU, and no seed of it guided the method.
"""

import json
import os
import sys
from dataclasses import replace

import cv2
import inputs
import numpy as np
from measure import RIGSYNC, ROOT, Row, UnavailableError, footage, run
from rosbags.rosbag2 import StoragePlugin, Writer
from threadpoolctl import threadpool_limits

from rigsync.calibration import motion
from rigsync.calibration.members import opened
from rigsync.library.options import options_of
from rigsync.library.sources import find
from rigsync.pipeline.measure import measure
from rigsync.pipeline.plan import plan
from rigsync.timing.latency import episode_evidence
from rigsync.timing.latency_pool import estimate_of

ADDED_MS = 37
PLANTED_MS = {"cam0": 63, "cam1": 21}
FIRST_SEED = int(os.environ.get("BENCH_SEED", "7000"))  # Lower seeds guided the method.
SESSIONS = 200


def sessions(scratch):
    """Sessions of 5 to 50 episodes of 4 to 15 s, with smooth or jerky motion."""
    sys.path.append(str(ROOT / "test"))
    from made_sessions import CASES, outcome

    outcomes = [outcome(seed) for seed in range(FIRST_SEED, FIRST_SEED + SESSIONS)]
    for case in CASES:
        yield Row(f"Drawn sessions: {case}", _summary([o for o in outcomes if o.case == case]))
    held = np.mean([holds for each in outcomes for holds in each.holds])
    worse = np.mean([each.error_after_ms > each.error_before_ms for each in outcomes])
    target = "90% hold, under 1% worse"
    is_met = bool(held >= 0.9 and worse < 0.01)
    yield Row(f"{SESSIONS} drawn sessions", _summary(outcomes), target=target, met=is_met)


def _summary(outcomes):
    holds = [holds for each in outcomes for holds in each.holds]
    widths_ms = [width_ms for each in outcomes for width_ms in each.widths_ms]
    worse = sum(each.error_after_ms > each.error_before_ms for each in outcomes)
    return (
        f"{sum(bool(each.holds) for each in outcomes)} of {len(outcomes)} get a number; "
        f"{sum(holds)} of {len(holds)} intervals hold the truth, median ±{np.median(widths_ms):.1f}"
        f" ms; {worse} end further from it"
    )


def datasets(scratch):
    """The truth is unknown, so halves are compared, and a shift is added and looked for."""
    for info in sorted(footage().glob("*/meta/info.json")):
        folder = info.parents[1]
        options = options_of({})
        for session in measure(plan(find(folder, options).bags, options)).sessions:
            for name in session.runs:
                yield _camera_row(f"{folder.name}, {len(session.episodes)} episodes", session, name)


def _camera_row(title, session, name):
    evidence = session.evidence[name]
    runs = [run.estimate for run in session.runs[name]]
    ours = ", then ".join(map(_text, runs))
    if len(runs) > 1 or runs[0].doubt:
        return Row(f"{title}: {name}", ours, target="one number", met=False)
    whole, later = estimate_of(evidence), estimate_of(list(_shifted(session, name)))
    read_ms = np.nan if later.doubt else later.latency_ms - whole.latency_ms
    is_met = bool(abs(read_ms - ADDED_MS) <= whole.uncertainty_ms)
    ours += f"; {ADDED_MS} ms added reads {read_ms:.1f}"
    if len(evidence) > 1:
        even, odd = estimate_of(evidence[::2]), estimate_of(evidence[1::2])
        ours += f"; even episodes {_text(even)}, odd {_text(odd)}"
        is_met &= not (even.doubt or odd.doubt) and (
            abs(even.latency_ms - odd.latency_ms)
            <= np.hypot(even.uncertainty_ms, odd.uncertainty_ms)
        )
    target = "one number; the shift and the halves agree"
    if title.lower().startswith(("so101", "so-101")):
        target += "; ±6 ms"
        is_met &= runs[0].uncertainty_ms <= 6
    return Row(f"{title}: {name}", ours, target=target, met=bool(is_met))


def _shifted(session, name):
    """Yield each episode's evidence with `ADDED_MS` on the camera's stamps."""
    for number, read in session.motions.items():
        bag, member, _ = session.episodes[number]
        with opened(bag, member.reading) as recording, threadpool_limits(1, "blas"):
            joints = motion.read_joints(recording, read.most_s)
            if joints and (trace := motion.read_trace(recording, name, joints)):
                yield episode_evidence(replace(trace, stamps_ns=trace.stamps_ns + ADDED_MS * 10**6))


def _text(estimate):
    return estimate.reason or f"{estimate.latency_ms:.1f} ± {estimate.uncertainty_ms:.1f} ms"


def euroc(scratch):
    """Its cameras and IMU are synchronised in hardware, so a planted latency is the whole truth."""
    folder = footage() / "euroc"
    if not folder.is_dir():
        raise UnavailableError(f"it needs {folder}")
    for reference in "pose", "IMU":
        bag = scratch / reference
        _write_euroc(folder, bag, reference)
        streams = json.loads(run(RIGSYNC, "calibrate", bag, "--json").output)["streams"]
        for name, planted_ms in PLANTED_MS.items():
            found = streams[name]
            error_ms = abs((found["latency_ms"] or np.inf) - planted_ms)
            ours = found["reason"] or f"{error_ms:.2f} ms off, ±{found['uncertainty_ms']:.1f} ms"
            title = f"EuRoC against the {reference}: {name}"
            yield Row(title, ours, target="1 ms", met=bool(error_ms <= 1))


def _write_euroc(folder, bag, reference):
    def write(topic, kind, rows):
        connection = writer.add_connection(
            topic, kind.replace("/", "/msg/"), typestore=inputs.TYPES
        )
        for stamp_ns, *body in rows:
            stamp = inputs.new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
            message = inputs.new(kind, inputs.new("std_msgs/Header", stamp, ""), *body)
            writer.write(
                connection, stamp_ns, inputs.TYPES.serialize_cdr(message, connection.msgtype)
            )

    def geometry(kind, *values):
        return inputs.new(f"geometry_msgs/{kind}", *values)

    def pose(row):
        turn = geometry("Quaternion", *row[5:8], row[4])
        return int(row[0]), geometry("Pose", geometry("Point", *row[1:4]), turn)

    def imu(row):
        turning, accelerating = geometry("Vector3", *row[1:4]), geometry("Vector3", *row[4:7])
        no_turn, unknown = geometry("Quaternion", 0.0, 0.0, 0.0, 0.0), np.zeros(9)
        return int(row[0]), no_turn, unknown, turning, unknown, accelerating, unknown

    with Writer(bag, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        for name, planted_ms in PLANTED_MS.items():
            paths = sorted((folder / name / "data").glob("*.png"))
            jpegs = (cv2.imencode(".jpg", cv2.imread(str(path)))[1] for path in paths)
            stamps_ns = [int(path.stem) + planted_ms * 10**6 for path in paths]
            rows = ((ns, "jpeg", jpeg) for ns, jpeg in zip(stamps_ns, jpegs, strict=True))
            write(f"/{name}", "sensor_msgs/CompressedImage", rows)
        table = np.genfromtxt(
            folder / ("imu.csv" if reference == "IMU" else "poses.csv"), delimiter=","
        )
        table = table[np.isfinite(table).all(axis=1) & (table[:, 0] < stamps_ns[-1])]
        if reference == "IMU":
            write("/imu", "sensor_msgs/Imu", map(imu, table))
        else:
            write("/pose", "geometry_msgs/PoseStamped", map(pose, table))
