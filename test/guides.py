"""Run the commands that a page of the manual shows."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks_of(page):
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def run_script(script, folder):
    """All that it printed. It must succeed, and whatever it started ends with it."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (folder / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-euxc", script],
            cwd=folder,
            env=environment,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
    try:
        shell.wait(900)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    output = (folder / "said").read_text()
    assert shell.returncode == 0, output
    return output
