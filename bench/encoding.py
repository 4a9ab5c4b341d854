"""Convert JPEG cameras to LeRobot, beside ffmpeg and LeRobot's own writer on the same images."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import inputs
import numpy as np
from measure import RIGSYNC, Cost, Row, UnavailableError, run
from offline import SECONDS, converted, job, measured

from rigsync.bags.bag import Bag
from rigsync.datasets.build import build_episodes
from rigsync.datasets.episode import camera_key
from rigsync.datasets.lerobot.video import CODECS, X264_TUNING
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile

X264 = {key: value for key, value in CODECS["h264"].items() if key != "codec"} | X264_TUNING
_SAME = {"vcodec": "h264", "threads": 1, "extra_options": X264} | {
    key: X264[key] for key in ("preset", "crf", "g")
}
# Odd, so that keyframes and the others count alike.
_COMPARE_EVERY = 31


def convert(scratch):
    folder = inputs.sample_bag(scratch, SECONDS)
    vectors, cameras = _steps(folder)
    measured(folder)
    ours = converted(folder, scratch / "ours")
    assert inputs.error_ms(scratch / "ours") < 1
    told = f"{ours}, {_quality(scratch / 'ours', cameras)}"

    case = f"Convert {SECONDS} s with its latencies kept, checks included"
    if shutil.which("ffmpeg"):
        theirs = _ffmpeg(cameras, scratch / "ffmpeg")
        baseline = f"ffmpeg: {theirs}, {_quality(scratch / 'ffmpeg', cameras)}"
        ratio = ours.wall_s / theirs.wall_s
        yield Row(case, told, baseline, f"{ratio:.2f} times", "within 1.25 times", ratio <= 1.25)
        untold = folder / "bag", "--rig", folder / "untold.yaml", "--task", "reach"
        first_time = {"XDG_CACHE_HOME": str(scratch / "home")}
        cost = run(RIGSYNC, "convert", *untold, "--out", scratch / "untold", env=first_time)
        ratio, case = cost.wall_s / theirs.wall_s, "The same with latency unknown"
        yield Row(case, str(cost), baseline, f"{ratio:.2f} times", "1.3 times", ratio <= 1.3)
    else:
        yield Row(case, told, "not run: it needs ffmpeg")

    if not (python := lerobot_python()).exists():
        yield Row("With latencies kept", told, "not run: LeRobot needs `.ci/loaders`")
        return
    (scratch / "steps").write_bytes(pickle.dumps((vectors, cameras)))
    for name, encoder, target in [("same settings", _SAME, 1.5), ("as shipped", {}, 2.5)]:
        arguments = scratch / "steps", scratch / name, json.dumps(encoder)
        cost = job("lerobot", *arguments, python=python, env={"HF_HUB_OFFLINE": "1"})
        theirs = Cost(*cost.output, cost.peak_mb, "")
        baseline = f"LeRobot streaming, {name}: {theirs}, {_quality(scratch / name, cameras)}"
        ratio = theirs.wall_s / ours.wall_s
        speed = f"{ratio:.2f} times as fast"
        yield Row("With latencies kept", told, baseline, speed, f"{target} times", ratio >= target)


def loader(scratch):
    """Random steps through LeRobot's loader, from our datasets and from its own writer's."""
    if not (python := lerobot_python()).exists():
        raise UnavailableError("LeRobot needs `.ci/loaders`")
    folder, offline = inputs.sample_bag(scratch, 20), {"HF_HUB_OFFLINE": "1"}
    (scratch / "steps").write_bytes(pickle.dumps(_steps(folder)))
    job("lerobot", scratch / "steps", scratch / "theirs", "{}", python=python, env=offline)
    h264 = inputs.with_h264(folder, scratch / "h264")
    ours = {
        "JPEG cameras": scratch / "jpeg",
        "H.264 cameras": scratch / "encoded",
        "a copied AV1 dataset": scratch / "av1",
        "H.264 cameras with `--codec h264_copy`": scratch / "copied",
    }
    converted(folder, scratch / "jpeg")
    converted(h264, scratch / "encoded")
    late = "--set", "streams.top.latency_ms=100", "--allow", "review"
    run(RIGSYNC, "convert", scratch / "theirs", "--out", scratch / "av1", *late)
    converted(h264, scratch / "copied", "--codec", "h264_copy")
    roots = scratch / "theirs", *ours.values()
    theirs, *rates = job("sample", *roots, python=python, env=offline).output
    for name, rate in zip(ours, rates, strict=True):
        is_default = "--codec" not in name
        yield Row(
            f"Random steps through LeRobot's loader, from {name}",
            f"{rate:.0f} a CPU second",
            f"Its own writer's output: {theirs:.0f}",
            f"{rate / theirs:.2f} times as many",
            "0.9" if is_default else "",
            rate >= 0.9 * theirs if is_default else None,
        )


def lerobot_python():
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rigsync/loaders")
    return Path(os.environ.get("RIGSYNC_LOADERS", usual), "lerobot-v3/bin/python")


def _steps(folder):
    """The aligned numbers and JPEGs, which the baselines get for nothing."""
    reading = Options(task="reach").with_rig(RigFile.load(folder / "rig.yaml"))
    (take,) = planned_demonstrations(Bag(folder / "bag"), reading)
    (episode,) = build_episodes(take, take.recording(), {})
    vectors = {key: vector.values.tolist() for key, vector in episode.vectors.items()}
    cameras = episode.cameras.items()
    return vectors, {camera_key(n): [image.jpeg for image in c.pictures()] for n, c in cameras}


def _ffmpeg(cameras, out):
    """One process a camera, side by side."""
    commands = []
    for key, jpegs in cameras.items():
        (folder := out / "videos" / key).mkdir(parents=True)
        (folder / "in").write_bytes(b"".join(jpegs))
        words = "-vf scale=out_range=tv -pix_fmt yuv420p -c:v libx264 -threads 1".split()  # noqa: SIM905
        words += [word for key, value in X264.items() for word in (f"-{key}", value)]
        source = "-threads", 1, "-f", "mjpeg", "-framerate", 30, "-i", folder / "in"
        commands.append(["ffmpeg", "-filter_threads", 1, *source, *words, folder / "out.mp4"])
    with ThreadPoolExecutor(len(commands)) as pool:
        costs = list(pool.map(lambda command: run(*command), commands))
    return Cost(max(c.wall_s for c in costs), sum(c.cpu_s for c in costs), 0, "")


def _quality(root, cameras):
    """PSNR in RGB against the camera's JPEGs, and the size of the videos."""
    errors, size = [], 0
    for key, jpegs in cameras.items():
        (path,) = (root / "videos" / key).rglob("*.mp4")
        size += path.stat().st_size
        with av.open(path) as video:
            stream = video.streams.video[0]
            assert stream.frames == len(jpegs), f"{path} has {stream.frames} images"
            for step in range(0, len(jpegs), _COMPARE_EVERY):
                video.seek(round(step / 30 / stream.time_base), stream=stream)
                frame = next(f for f in video.decode(stream) if round(f.time * 30) == step)
                true = cv2.imdecode(np.frombuffer(jpegs[step], np.uint8), cv2.IMREAD_COLOR)
                errors.append(np.mean((np.float32(true) - frame.to_ndarray(format="bgr24")) ** 2))
    return f"{10 * np.log10(255**2 / np.mean(errors)):.1f} dB, {size / 1e6:.0f} MB of video"
