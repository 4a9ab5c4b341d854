"""Two hosts on one cable, as network namespaces, that run the real time daemons.

No daemon can adjust the machine's clock: each is told not to, and lacks the capability as well.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

CONFIGS = Path(__file__).parents[1] / "config/ptp"
ADDRESSES = {"master": "192.0.2.1", "follower": "192.0.2.2"}


class Hosts:
    def __init__(self, stack):
        self._stack, self._prefix = stack, f"rigsync-{secrets.token_hex(4)}-"
        # Not tmp_path, which is too long for a socket's address.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for host in ADDRESSES:
            if subprocess.run(["ip", "netns", "add", self._prefix + host]).returncode:
                pytest.skip("needs the right to make network namespaces")
            stack.callback(subprocess.run, ["ip", "netns", "delete", self._prefix + host])
        self.ip("master", f"link add e0 type veth peer name e0 netns {self._prefix}follower")
        for host, address in ADDRESSES.items():
            self.ip(host, f"address add {address}/24 dev e0")
            self.ip(host, "link set e0 up")
            self.ip(host, "link set lo up")
        # A link takes up to a second to run, and Fast DDS ignores for good one that does not yet.
        deadline = time.monotonic() + 30
        while not all(map(self._link_runs, ADDRESSES)):
            assert time.monotonic() < deadline, "the link between the hosts stays down"
            time.sleep(0.02)

    def _link_runs(self, host):
        show = "ip", "-n", self._prefix + host, "link", "show", "e0"
        return "state UP" in subprocess.check_output(show, text=True)

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self._prefix + host, *command.split()], check=True)

    def socket(self, host):
        return str(self.folder / host)

    def ptp4l(self, host, options=""):
        """With the config that we ship for that host."""
        config = CONFIGS / f"ptp4l-{host}.conf"
        safe = "-i e0 -m -q -S --free_running 1 --freq_est_interval 0"
        arguments = ["-f", config, "--uds_address", self.socket(host), *safe.split()]
        return self._start(host, "ptp4l", *arguments, *options.split())

    def chronyd(self, host, *directives):
        own = "cmdport 0", f"bindcmdaddress {self.socket(host)}", f"pidfile {self.socket(host)}.pid"
        return self._start(host, "chronyd", "-x", "-d", "-u", "root", *own, *directives)

    def announce_tai(self):
        """The master claims the PTP time scale, though its clock is on UTC."""
        settings = (
            "SET GRANDMASTER_SETTINGS_NP clockClass 248 clockAccuracy 0xfe offsetScaledLogVariance"
            " 0xffff currentUtcOffset 37 leap61 0 leap59 0 currentUtcOffsetValid 1 ptpTimescale 1"
            " timeTraceable 1 frequencyTraceable 0 timeSource 0xa0"
        )
        where = "-s", self.socket("master"), "-i", self.socket("pmc")
        subprocess.run(["pmc", "-u", "-b", "0", *where, settings], check=True)

    def inside(self, host, *command):
        """The command as that host runs it, with shared memory and a list of rigs of its own."""
        own = f"RIGSYNC_RUN_DIR={self.folder / f'run-{host}'}"
        (memory := self.folder / f"shm-{host}").mkdir(exist_ok=True)
        # `ip netns exec` gives each command its own mounts.
        mount = "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"', memory
        return ["ip", "netns", "exec", self._prefix + host, *mount, "env", own, *command]

    def start(self, host, *command):
        process = subprocess.Popen(self.inside(host, *command))
        self._stack.callback(stop, process)
        return process

    def _start(self, host, *command):
        powerless = "setpriv", "--bounding-set", "-sys_time", "--inh-caps", "-sys_time"
        process = subprocess.Popen(
            ["ip", "netns", "exec", self._prefix + host, *powerless, *command]
        )
        self._stack.callback(stop, process)
        return process


def stop(process):
    process.terminate()
    process.wait(30)


@contextlib.contextmanager
def two_hosts(*programs):
    if os.geteuid() != 0:
        pytest.skip("needs root, to make network namespaces")
    for program in "ip", "setpriv", *programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}: install iproute2, linuxptp and chrony")
    with contextlib.ExitStack() as stack:
        yield Hosts(stack)
