"""Run each case beside its baseline and print a Markdown table: python bench/run.py [CASE...]

A case is a function that takes an empty scratch folder and yields `measure.Row`s. What several
cases share may be kept in that folder's parent. A missed target is a row, not an error.
"""

import importlib
import os
import platform
import sys
import tempfile
import time
import traceback
from pathlib import Path

from measure import Row, UnavailableError

# Name: "module:function", of a module in this folder.
CASES = {
    "record": "live_record:jpeg",
    "record-raw": "live_record:raw",
    "record-writer": "live_record:writer",
    "sync": "live_sync:sync",
    "rig": "live_rig:whole_rig",
    "start": "live_start:start_up",
    "policy": "policy:timing_matters",
    "chunks": "chunks:chunks_on_time",
    "convert": "encoding:convert",
    "loader": "encoding:loader",
    "simulated": "timing:simulated",
    "timing": "timing:default",
    "dataset": "timing:dataset",
    "mujoco": "timing:mujoco",
    "aloha": "timing:aloha",
    "footage": "timing:real",
    "euroc": "real_latency:euroc",
    "real-datasets": "real_latency:datasets",
    "real-speed": "lerobot_sources:real",
    "commits": "lerobot_sources:commits",
    "sessions": "real_latency:sessions",
    "copy": "offline:copy",
    "check": "offline:check",
    "hour": "hour:hour",
    "ten-hours": "hour:ten_hours",
    "length": "offline:length",
    "episodes": "offline:episodes",
    "videos": "videos:speed",
    "videos-memory": "videos:memory",
    "videos-hour": "videos:hour",
    "faces": "videos:faces",
    "catalog": "catalog:catalog",
    "ray": "ray_overhead:overhead",
    "console": "console:console",
    "review": "review:review",
}
VERDICTS = {True: "yes", False: "**no**", None: ""}


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}, "
        f"{memory_gb:.0f} GB, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main(names):
    if unknown := [name for name in names if name not in CASES]:
        print(f"There is no case {unknown[0]}. Choose from: {' '.join(CASES)}", file=sys.stderr)
        return 2
    # Without cached bytecode, every timed process would first compile its libraries.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Each case gets an empty cache, but for the tools that it only borrows from the user's.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("RIGSYNC_LOADERS", str(cache / "rigsync/loaders"))
    os.environ.setdefault("UV_CACHE_DIR", str(cache / "uv"))
    os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))
    began, described, broken = time.monotonic(), machine(), False
    show("Case", "rigsync", "Baseline", "Ratio", "Target", "Met")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory(prefix="rigsync-bench-") as shared:
        for name in names or CASES:
            module, function = CASES[name].split(":")
            with tempfile.TemporaryDirectory(dir=shared) as scratch:
                # What is measured and judged of a foreign bag is kept there.
                os.environ["XDG_DATA_HOME"] = os.environ["XDG_CACHE_HOME"] = scratch
                try:
                    for row in getattr(importlib.import_module(module), function)(Path(scratch)):
                        show_row(row)
                except UnavailableError as reason:
                    show_row(Row(name, f"not run: {reason}"))
                except Exception:
                    traceback.print_exc()
                    show_row(Row(name, "failed to run", met=False))
                    broken = True
    print(f"\nMachine: {described}. The run took {time.monotonic() - began:.0f} s.")
    return int(broken)


def show_row(row):
    show(row.case, row.ours, row.baseline, row.ratio, row.target, VERDICTS[row.met])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
