"""Work on recorded bags: copying images, checking, and growth."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import inputs
from measure import RIGSYNC, Row, run

JOBS = Path(__file__).with_name("jobs.py")
SECONDS = 60
MAX_MB = 500
# What counts as linear, and as about the same.
MAX_GROWTH, MAX_APPEND_GROWTH = 11, 1.5


def job(*arguments, python=sys.executable, env=None):
    cost = run(python, JOBS, *arguments, env=env)
    return replace(cost, output=json.loads(cost.output.splitlines()[-1]))


def rigsync(command, folder, *more):
    reading = folder / "bag", "--rig", folder / "rig.yaml", "--task", "reach"
    return run(RIGSYNC, command, *reading, *more)


def converted(folder, out, *more):
    shutil.rmtree(out, ignore_errors=True)
    return rigsync("convert", folder, "--out", out, *more)


def measured(folder):
    """Have its latencies measured and kept, but no verdict: as for a session's later episodes."""
    run(sys.executable, JOBS, "measure", folder / "bag", folder / "rig.yaml")
    return folder


def typical(measure, *arguments):
    """The median of three, for what takes only seconds."""
    return sorted((measure(*arguments) for _ in range(3)), key=lambda cost: cost.wall_s)[1]


def copy(scratch):
    jpeg = inputs.sample_bag(scratch, SECONDS)
    h264 = inputs.with_h264(jpeg, scratch / "h264")
    for name, folder, options in [
        ("JPEG bag to RLDS", jpeg, ("--format", "rlds")),
        ("H.264 bag to LeRobot, `--codec h264_copy`", h264, ("--codec", "h264_copy")),
        ("H.264 bag to LeRobot, encoded again as by default", h264, ()),
    ]:
        decode = job("decode_bag", folder / "bag")
        ours = converted(measured(folder), scratch / "out", *options)
        ratio = ours.cpu_s / decode.cpu_s
        baseline = f"One decode of its frames: {decode.cpu_s:.1f} s CPU"
        figures = str(ours), baseline, f"{ratio:.1f} times the CPU"
        yield Row(f"{name}, checks included", *figures, "1.4 times", ratio <= 1.4)


def check(scratch):
    ours = typical(rigsync, "check", measured(inputs.sample_bag(scratch, SECONDS)))
    ratio = SECONDS / ours.wall_s
    baseline = f"It plays for {SECONDS} s"
    speed = f"{ratio:.0f} times as fast"
    yield Row("Check two VGA cameras", str(ours), baseline, speed, "10 times", ratio >= 10)


def length(scratch):
    source = inputs.sample_bag(scratch, SECONDS)
    usual, long = (
        converted(
            measured(inputs.lengthened(source, scratch / str(s), SECONDS, s)), scratch / "out"
        )
        for s in (20, 200)
    )
    ratio = long.wall_s / usual.wall_s
    yield Row(
        "Convert 200 s",
        f"{long}, {long.peak_mb:.0f} MB",
        f"20 s: {usual}, {usual.peak_mb:.0f} MB",
        f"{ratio:.1f} times",
        f"linear, under {MAX_MB} MB",
        ratio <= MAX_GROWTH and long.peak_mb < MAX_MB,
    )


def episodes(scratch):
    cost = job("append", scratch / "dataset", 50, 500)
    ((few_s, early_s), (many_s, late_s)), error = cost.output
    yield Row(
        "Write 500 tiny episodes, one by one",
        f"{many_s:.1f} s, {cost.peak_mb:.0f} MB",
        f"50: {few_s:.1f} s",
        f"{many_s / few_s:.1f} times",
        f"linear, under {MAX_MB} MB",
        many_s / few_s <= MAX_GROWTH and cost.peak_mb < MAX_MB,
    )
    yield Row(
        "Append the 500th",
        f"{late_s * 1000:.0f} ms; quantiles off by {error:.3%} of the range",
        f"The 50th: {early_s * 1000:.0f} ms",
        f"{late_s / early_s:.2f} times",
        "about the same; 0.1%",
        late_s / early_s <= MAX_APPEND_GROWTH and error <= 0.001,
    )
