"""Checking and converting LeRobot datasets: real ones, and one of many short episodes.

BENCH_FOOTAGE names a folder of real datasets. Each run starts with empty caches, and works on links
to the files, so that it finds nothing that an earlier one has measured.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from measure import RIGSYNC, ROOT, Cost, Row, footage, run
from offline import job

from rigsync.datasets.lerobot.video import CODECS, X264_TUNING

SHORT_EPISODES, SHORT_ROWS = 500, 60


def real(scratch):
    for info in sorted(footage().glob("*/meta/info.json")):
        source = info.parents[1]
        videos = sorted(source.glob("videos/**/*.mp4"))
        decode = job("decode", *videos)
        baseline = f"One decode of its {decode.output:,} frames: {decode.cpu_s:.0f} s CPU"
        check = _first_run(scratch, source, "check")
        convert = _first_run(scratch, source, "convert", "--out", scratch / source.name)
        for name, cost, limit in ("check", check, 1.6), ("convert", convert, 1.8):
            ratio = cost.cpu_s / decode.cpu_s
            figures = f"{cost}, {cost.peak_mb:.0f} MB", baseline, f"{ratio:.1f} times the CPU"
            yield Row(
                f"First `{name}` of {source.name}", *figures, f"{limit} times", ratio <= limit
            )
        cores, usable = convert.cpu_s / convert.wall_s, len(os.sched_getaffinity(0))
        target = f"{0.8 * usable:.1f}"
        yield Row(
            "Cores that it uses", f"{cores:.1f}", str(usable), "", target, cores >= 0.8 * usable
        )
        if shutil.which("ffmpeg"):
            theirs = _transcode(videos, scratch / "ffmpeg", usable)
            figures = (
                str(convert),
                f"ffmpeg: {theirs}",
                f"{convert.wall_s / theirs.wall_s:.2f} times",
            )
            yield Row("Against a transcode", *figures, "faster", convert.wall_s < theirs.wall_s)


def commits(scratch):
    sys.path.append(str(ROOT / "test"))
    from tiny_datasets import episode, write_dataset

    source = write_dataset(scratch / "in", [episode(n, SHORT_ROWS) for n in range(SHORT_EPISODES)])
    cost = job("convert", source, scratch / "out")
    episodes, commit_s = cost.output
    assert episodes == SHORT_EPISODES
    share = commit_s / cost.wall_s
    yield Row(
        f"Commits, in converting {SHORT_EPISODES} short episodes in one process",
        f"{commit_s:.1f} s",
        f"The whole: {cost}",
        f"{share:.1%}",
        "under 10%",
        share < 0.1,
    )


def _first_run(scratch, source, command, *more):
    folder = scratch / f"{source.name}-{command}"
    ignored = shutil.ignore_patterns("rigsync*")
    shutil.copytree(
        source.resolve(), folder / source.name, copy_function=os.symlink, ignore=ignored
    )
    homes = dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(folder))
    script = '"$@"; test $? -le 1'  # It exits with 1 if any episode is bad.
    return run("sh", "-c", script, "sh", RIGSYNC, command, folder / source.name, *more, env=homes)


def _transcode(videos, out, cores):
    """Each video to H.264 with our settings, in as many processes as there are cores."""
    settings = {key: value for key, value in CODECS["h264"].items() if key != "codec"} | X264_TUNING
    options = [text for key, value in settings.items() for text in (f"-{key}", value)]
    out.mkdir(exist_ok=True)

    def one(number):
        codec = "-c:v", "libx264", "-threads", 1, *options
        source = "-threads", 1, "-i", videos[number]
        return run("ffmpeg", "-y", "-v", "error", *source, *codec, out / f"{number}.mp4")

    began_s = perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        cpu_s = sum(cost.cpu_s for cost in pool.map(one, range(len(videos))))
    return Cost(perf_counter() - began_s, cpu_s, 0, "")
