"""A real Ray cluster of two nodes, in a network that has nothing but loopback.

Whatever it is told, Ray asks cloud metadata addresses which cloud it is on, and finds its own
address by a route to a public DNS server. In this network neither leads anywhere.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ADDRESS = "127.0.0.2:6379"  # Ray would replace 127.0.0.1 by an address that others can reach.
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_worker_register_timeout_seconds": "600",  # These three are for a busy machine.
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_agent_register_timeout_ms": "600000",
    "PYTHONDONTWRITEBYTECODE": "",  # Compiling Ray anew would cost each process seconds.
}
# Put before a command. With its own process ids too, so that nothing outlives the command.
IN_OWN_NETWORK = (
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
)
_STARTS = 5


def can_make_network():
    try:
        return subprocess.run([*IN_OWN_NETWORK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class Cluster:
    """Only `IN_OWN_NETWORK`. Each node has one CPU, and its own empty disk at `hidden`."""

    def __init__(self, hidden):
        self._hidden, self._environment = hidden, os.environ | ENVIRONMENT
        self._stack, self.nodes, self._ticks = contextlib.ExitStack(), [], {}

    def __enter__(self):
        links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
        if len(links.splitlines()) != 1:
            raise RuntimeError("Ray must have no way out: run this IN_OWN_NETWORK")
        with self._stack as stack:
            # Not tmp_path, which is too long for a socket's address.
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
            stack.callback(lambda: [self.kill(number) for number in range(len(self.nodes))])
            head = "--head", "--port=6379", "--include-dashboard=false", "--no-monitor"
            self._start(*head, f"--temp-dir={self._folder}")
            self._start(f"--address={ADDRESS}")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def busy_workers(self, node):
        """The ids of the processes that are at a task on that node."""
        return [pid for pid in _family(self.nodes[node].pid) if _is_at_task(pid)]

    def disk(self, node):
        """What the node sees at `hidden`, which also holds its temporary files."""
        return Path(f"/proc/{self.nodes[node].pid}/root{self._hidden}")

    def cpu_s(self):
        """Of all its processes so far. Call it often: one that has ended counts as last seen."""
        for pid in (pid for node in self.nodes for pid in _family(node.pid)):
            if fields := _read(pid, "stat").rpartition(")")[2].split():
                self._ticks[pid] = int(fields[11]) + int(fields[12])
        return sum(self._ticks.values()) / os.sysconf("SC_CLK_TCK")

    def kill(self, node):
        """As if its host lost power."""
        for pid in _family(self.nodes[node].pid) if self.nodes[node].poll() is None else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.nodes[node].wait()

    def _start(self, *role):
        """A node gives up if its agent takes 15 s to start, as it may on a very busy machine."""
        for _ in range(_STARTS):
            if (problem := self._try_start(role)) is None:
                return
            self.kill(-1)
            self.nodes.pop()
        raise RuntimeError(problem)

    def _try_start(self, role):
        number = len(self.nodes)
        log = self._folder / f"node-{number}.log"
        script = 'mount -t tmpfs none "$0" && cd "$0" && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", script, self._hidden]
        command += [Path(sys.executable).with_name("ray"), "start", *role, "--block"]
        command += ["--disable-usage-stats", "--num-cpus=1", "--num-gpus=0"]
        command += ["--include-log-monitor=false"]
        command += [f"--node-ip-address=127.0.0.{number + 2}", "--object-store-memory=100000000"]
        command += [f"--min-worker-port=1{number + 1}000", f"--max-worker-port=1{number + 1}999"]
        environment = self._environment | {"TMPDIR": str(self._hidden), "PYTHONUNBUFFERED": "1"}
        with log.open("w") as output:
            node = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        self.nodes.append(node)
        deadline = time.monotonic() + 600
        while "Ray runtime started" not in log.read_text():
            has_died = any("(raylet) Z" in _read(pid, "stat") for pid in _family(node.pid))
            if has_died or node.poll() is not None or time.monotonic() > deadline:
                logs = [log, *self._folder.glob("session_latest/logs/raylet*.err")]
                return "\n".join(path.read_text()[:2000] for path in logs)
            time.sleep(0.2)
        return None


def _family(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, path.read_text().split())
    return [pid, *(each for child in children for each in _family(child))]


def _is_at_task(pid):
    return _read(pid, "cmdline").startswith("ray::rigsync")


def _read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""
