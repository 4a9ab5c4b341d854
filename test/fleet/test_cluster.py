import socket
import subprocess
import sys
from pathlib import Path

import pytest

from converting import rigsync
from ray_cluster import IN_OWN_NETWORK, can_make_network


@pytest.mark.slow
def test_on_a_cluster_of_two_nodes(tmp_path):
    """Runs on_ray.py, where Ray can reach nothing."""
    pytest.importorskip("ray", reason="needs the extra 'ray'")
    if not can_make_network():
        pytest.skip("needs the right to make network namespaces")
    tests = Path(__file__).with_name("on_ray.py")
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "--tb=short",
        f"--basetemp={tmp_path}/ray",
        tests,
    )
    run = subprocess.run([*IN_OWN_NETWORK, *command], capture_output=True, text=True, timeout=1500)
    assert run.returncode == 0, run.stdout + run.stderr
    for line in run.stdout.splitlines():
        if line.startswith("SKIPPED"):
            pytest.skip(line.partition(": ")[2])


def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    (bag := tmp_path / "take.mcap").touch()
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{taken.getsockname()[1]}"
        for address, told in (closed, "No Ray cluster answers"), ("head", "HOST:PORT"):
            result = rigsync("check", bag, "--ray", address)
            assert result.code == 2 and told in result.err
