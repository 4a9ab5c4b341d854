"""What every benchmark case uses: the row that it reports, and a stopwatch for whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
RIGSYNC = Path(sys.executable).with_name("rigsync")


class UnavailableError(Exception):
    """This machine lacks something that the case needs. Say what, and how to get it."""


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


def run(*command, env=None) -> Cost:
    """Run a command to its end. CPU time includes the children that it waited for."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env={**os.environ, **(env or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            said = (output.read() + errors.read())[-2000:]
            raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{said}")
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())
