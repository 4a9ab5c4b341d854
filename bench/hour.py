"""Read and align long bags of joints and a wrench, each at 1 kHz."""

import shutil

import inputs
from measure import Row, UnavailableError
from offline import job, typical

FPS = 30
MIN_SPEED_UP = 25
MAX_MB = 400
# What counts as flat: the long bag may take this many times the memory of the hour.
MAX_GROWTH = 1.2
# rosbags takes over two minutes for the hour, at the same pace throughout.
BASELINE_S = 360
LONG_HOURS = 10
DISK_GB_PER_HOUR = 2.2  # The bag, and the temporary files that hold its numbers.


def aligned(folder, seconds):
    """Time the job with an empty cache, so that it always takes the bag's SHA-256 too."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    env = {"XDG_CACHE_HOME": str(folder / "cache")}
    cost = job("align", folder / "bag", folder / "rig.yaml", env=env)
    assert cost.output == {"messages": 2000 * seconds, "steps": FPS * seconds}, cost.output
    return cost


def rosbags_s(scratch):
    """Return rosbags' time for an hour: its start once, and the rest scaled up from a short bag."""
    start, short = (
        typical(job, "read", inputs.fast_topics(scratch / str(s), s) / "bag/fast.mcap", "yes")
        for s in (1, BASELINE_S)
    )
    return start.wall_s + (short.wall_s - start.wall_s) * 3599 / (BASELINE_S - 1)


def hour(scratch):
    ours = typical(aligned, inputs.fast_topics(scratch / "hour", 3600), 3600)
    theirs_s = rosbags_s(scratch)
    ratio = theirs_s / ours.wall_s
    yield Row(
        "Read and align an hour of 1 kHz joints and wrench",
        str(ours),
        f"rosbags decodes each message: {theirs_s:.0f} s, scaled from {BASELINE_S // 60} minutes",
        f"{ratio:.1f} times as fast",
        f"{MIN_SPEED_UP} times",
        ratio >= MIN_SPEED_UP,
    )
    yield Row(
        "Its memory",
        f"{ours.peak_mb:.0f} MB",
        target=f"under {MAX_MB} MB",
        met=ours.peak_mb < MAX_MB,
    )


def ten_hours(scratch):
    needed_gb = LONG_HOURS * DISK_GB_PER_HOUR
    if shutil.disk_usage(scratch).free < needed_gb * 1e9:
        raise UnavailableError(f"needs {needed_gb:.0f} GB free in {scratch}; set TMPDIR")
    short = aligned(inputs.fast_topics(scratch / "hour", 3600), 3600)
    shutil.rmtree(scratch / "hour")
    long = aligned(inputs.fast_topics(scratch / "long", LONG_HOURS * 3600), LONG_HOURS * 3600)
    yield Row(
        f"Its memory for {LONG_HOURS} hours",
        f"{long.peak_mb:.0f} MB, in {long}",
        f"One hour: {short.peak_mb:.0f} MB",
        f"{(long.peak_mb - short.peak_mb) / (LONG_HOURS - 1):.0f} MB more each hour",
        "flat",
        long.peak_mb < MAX_GROWTH * short.peak_mb,
    )
