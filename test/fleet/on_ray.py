"""Two Ray nodes and an S3 server. test_cluster.py runs this file, in a network of its own.

The nodes see none of the test's files, and the commands none of the nodes'.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

from converting import rigsync
from ray_cluster import ADDRESS, ENVIRONMENT, Cluster
from rigsync.fleet.store.store import Store
from sites import EPISODES, checksums, record_sites, write_program

RAY = "--ray", ADDRESS
MORE = {f"oslo-2_{n}": {"operator_id": "op-02"} for n in range(2)}


def start(*arguments):
    command = [sys.executable, "-m", "rigsync", *map(str, arguments), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | ENVIRONMENT, **pipes)


def finish(process, code=0):
    out, err = process.communicate(timeout=600)
    assert process.returncode == code, out + err
    return json.loads(out)


def run(*arguments, code=0):
    if "--ray" in arguments:
        return finish(start(*arguments), code)
    result = rigsync(*arguments, "--json")
    assert result.code == code, result.out + result.err
    return result.json


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    with Cluster(tmp_path_factory.getbasetemp()) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    record_sites(data := tmp_path_factory.mktemp("data"), EPISODES | MORE, seconds=3)
    return data


@pytest.fixture(scope="module")
def url(s3_server, data, tmp_path_factory):
    program = write_program(tmp_path_factory.mktemp("program") / "program.yaml")
    run("ingest", data, "s3://rigs/ray", "--program", program)
    return "s3://rigs/ray"


def caught_encoding(cluster, node):
    """A worker of that node, stopped with an episode half written."""
    for pid in cluster.busy_workers(node):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            videos = set(cluster.disk(node).glob("rigsync-*/part-*/0.mp4"))
            if {str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()} & {
                "/" + str(video).partition("/root/")[2] for video in videos
            }:
                return pid
            os.kill(pid, signal.SIGCONT)
    return None


def test_check_gives_the_local_findings_and_stores_its_verdicts(cluster, url):
    run("release", "make", url, "0.1.0", "--where", "site=lima", *RAY)
    far = run("check", url, *RAY)
    verdicts = [Store(url).episode(name).entries[-1].get("standing") for name in EPISODES | MORE]
    assert verdicts == ["passed"] * 6
    assert far == run("check", url, "--workers", 1)


def test_convert_gives_the_bytes_of_the_local_pool_though_a_worker_is_killed(
    cluster, url, tmp_path, wait_until
):
    far = start("convert", url, "--out", tmp_path / "far", "--allow", "held_out", *RAY)
    os.kill(wait_until(lambda: caught_encoding(cluster, 0), 600), signal.SIGKILL)
    assert finish(far)["total_episodes"] == 6
    run("convert", url, "--out", tmp_path / "near", "--allow", "held_out", "--workers", 2)
    assert checksums(tmp_path / "far") == checksums(tmp_path / "near")
    # SeaweedFS lists folders that are empty, for a while.
    files, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    filled = [key for key, each in files.find(path, detail=True).items() if each["size"]]
    assert filled and [key for key in filled if "/scratch/" in key] == []


def test_bags_that_a_node_cannot_see_are_named(cluster, data):
    assert f"does not see {data}" in run("check", data, *RAY, code=2)["error"]


def test_a_release_is_rebuilt_byte_for_byte_though_a_node_is_lost(
    cluster, url, tmp_path, wait_until
):
    run("release", "make", url, "1.0.0", "--drop", "operator")
    convert = "release", "convert", url, "1.0.0", "--out"
    assert run(*convert, tmp_path / "near")["state"] == "first"
    far = start(*convert, tmp_path / "far", *RAY)
    wait_until(lambda: caught_encoding(cluster, 1), 600)
    cluster.kill(1)
    assert finish(far)["state"] == "identical"
    assert run("release", "verify", url, "1.0.0", *RAY)["problems"] == []
