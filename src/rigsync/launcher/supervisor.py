"""Run a plan's nodes as processes, restart those that die, and end them all."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import IO

from rigsync.launcher.plan import LaunchPlan, NodePlan
from rigsync.launcher.running import set_variables

RESTART_DELAYS_S = (1, 1, 2, 5, 10, 30)
HEALTHY_AFTER_S = 30
GRACE_S = 10
# Closing a bag on a slow disk is worth waiting for.
RECORDER_GRACE_S = 120


class Supervisor:
    """A context manager. The nodes' output goes to `log`, or else to standard error."""

    def __init__(
        self, plan: LaunchPlan, nodes: Iterable[NodePlan], log: IO[str] | None = None
    ) -> None:
        """Prepare a thread for each node, which will start it and restart it if it dies."""
        self.nodes = tuple(nodes)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.exit_codes: dict[str, int] = {}  # of nodes that ended by themselves
        self._plan = plan
        self._log = log
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_running, args=(node,), daemon=True)
            for node in self.nodes
        ]

    def __enter__(self) -> Supervisor:
        """Start every node in the background, without waiting until it is up."""
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop every node, killing any that takes too long, and wait until all have ended."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep_running(self, node: NodePlan) -> None:
        """Run a node until the rig stops, and restart it with growing delays if it ends.

        Each such end is logged, and its code is kept in `exit_codes`. The delay starts short again
        after a healthy run, and for a recorder that was killed or ended cleanly.
        """
        failures = 0
        while not self._stopping.is_set():
            started_s = time.monotonic()
            process = self.processes[node.name] = self._spawn(node)
            while process.poll() is None and not self._stopping.wait(0.1):
                pass
            self._end(node, process)
            if self._stopping.is_set():
                return
            self.exit_codes[node.name] = process.returncode
            # Nothing is recorded while the recorder is away, so only one that fails waits long.
            is_urgent = node.name == "recorder" and process.returncode <= 0
            was_healthy = time.monotonic() - started_s > HEALTHY_AFTER_S
            failures = 0 if is_urgent or was_healthy else failures + 1
            delay_s = RESTART_DELAYS_S[min(failures, len(RESTART_DELAYS_S) - 1)]
            self._say(f"{node.name} ended with code {process.returncode}; restart in {delay_s} s")
            self._stopping.wait(delay_s)

    def _spawn(self, node: NodePlan) -> subprocess.Popen[bytes]:
        """Start a node as a process in a session of its own."""
        command = [sys.executable, "-m", "rigsync.nodes", *node.arguments]
        command += ["--parent", str(os.getpid())]
        command += ["--ros-args", "-r", f"__ns:={self._plan.namespace}"]
        environment = dict(os.environ)
        set_variables(environment, self._plan.environment)
        # In a session of its own, a node gets our one signal instead of the terminal's too.
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log or 2,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def _end(self, node: NodePlan, process: subprocess.Popen[bytes]) -> None:
        """Ask a node to end, give it time, and then kill whatever is left of its process group."""
        process.terminate()
        grace_s = RECORDER_GRACE_S if node.name == "recorder" else GRACE_S
        try:
            process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self._say(f"{node.name} did not end within {grace_s} s, and is killed")
        # The group holds whatever the node started in turn.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _say(self, text: str) -> None:
        """Print a warning to the log or to standard error, ignoring a closed stream."""
        with contextlib.suppress(OSError):  # a closed terminal must not stop the supervision
            print(f"warning: {text}", file=self._log or sys.stderr, flush=True)
