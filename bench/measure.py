"""What every benchmark case uses: the row that it reports, and a stopwatch for whole processes."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
RIGSYNC = Path(sys.executable).with_name("rigsync")


class UnavailableError(Exception):
    """This machine lacks something that the case needs. Say what, and how to get it."""


def footage():
    if not (folder := os.environ.get("BENCH_FOOTAGE")):
        raise UnavailableError("BENCH_FOOTAGE must name a folder of real recordings")
    return Path(folder)


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None for a figure that has no target."""

    case: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process
    output: str

    def __str__(self):
        return f"{self.wall_s:.2f} s ({self.cpu_s:.1f} s CPU)"


# A child's peak memory starts at its parent's, so a small process stands between.
_STOPWATCH = """
import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
with open(sys.argv[1], "w") as out:
    print(*figures, file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(*command, env=None) -> Cost:
    """Run a command to its end. CPU time includes the children that it waited for."""
    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _STOPWATCH, figures.name, *map(str, command)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env={**os.environ, **(env or {})},
        )
        if done.returncode:
            said = (done.stdout + done.stderr)[-2000:]
            raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{said}")
        return Cost(*map(float, figures.read().split()), done.stdout)
