"""`convert STORE` on two Ray nodes of one core each, beside a local pool of two processes."""

import json
import math
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path

import inputs
from measure import RIGSYNC, ROOT, Row, UnavailableError, run
from rosbags.highlevel import AnyReader

from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile

sys.path.append(str(ROOT / "test"))
from ray_cluster import ADDRESS, ENVIRONMENT, IN_OWN_NETWORK, Cluster, can_make_network

EPISODES, BAG_S, MARGIN_S = 6, 20, 0.5
HOURS_A_DAY = 120


def overhead(scratch):
    if not can_make_network():
        raise UnavailableError("it needs the right to make a network namespace")
    _record(inputs.sample_bag(scratch, BAG_S), scratch / "data")
    run(RIGSYNC, "ingest", scratch / "data", scratch / "store")
    shutil.rmtree(scratch / "data")
    cache = {"XDG_CACHE_HOME": str(scratch / "cache")}
    pool, ray = json.loads(
        run(*IN_OWN_NETWORK, sys.executable, __file__, scratch, env=cache).output
    )
    recorded_s = EPISODES * (BAG_S - 2 * MARGIN_S)
    yield Row(
        f"Check and convert {EPISODES} stored episodes on Ray",
        "{wall_s:.1f} s ({cpu_s:.1f} s CPU)".format(**ray),
        "The local pool: {wall_s:.1f} s ({cpu_s:.1f} s CPU)".format(**pool),
        f"{ray['wall_s'] / pool['wall_s']:.2f} times; {ray['wall_s'] - pool['wall_s']:+.1f} s",
    )
    ray_cores, pool_cores = (each["cpu_s"] / recorded_s * HOURS_A_DAY / 24 for each in (ray, pool))
    yield Row(
        f"Cores that keep up with {HOURS_A_DAY} hours a day",
        f"{math.ceil(ray_cores)} on Ray: {ray['cpu_s'] / recorded_s:.2f} CPU s a recorded second",
        f"{math.ceil(pool_cores)} in the pool: {pool['cpu_s'] / recorded_s:.2f}",
    )


def _record(source, data):
    """The sample bag as episodes of our own, since a store takes no others."""
    rig_file = RigFile.load(source / "rig.yaml")
    with AnyReader([source / "bag"]) as reader:
        channels = {
            c.id: RecordedTopic(c.topic, c.msgtype, c.msgdef.data) for c in reader.connections
        }
        messages = [(channels[c.id], bytes(data), at_ns) for c, at_ns, data in reader.messages()]
    start_ns = messages[0][2] + round(MARGIN_S * 1e9)
    known = {"start_ns": start_ns, "stop_ns": start_ns + round((BAG_S - 2 * MARGIN_S) * 1e9)}
    for number in range(EPISODES):
        record = EpisodeRecord.of_rig(
            rig_file.rig, episode_id=f"e{number}", instruction="reach", **known
        )
        writer = BagWriter(data / record.folder, rig_file.text, record)
        for channel, content, at_ns in messages:
            writer.write(channel, content, 0, at_ns, 0)
        writer.finish(record)


def _measure(scratch):
    def convert(name, *where):
        cost = run(RIGSYNC, "convert", scratch / "store", "--out", scratch / name, "--json", *where)
        assert json.loads(cost.output)["total_episodes"] == EPISODES, cost.output
        return asdict(cost)

    os.environ.update(ENVIRONMENT)
    pool = convert("pool", "--workers", 2)
    (scratch / "nodes").mkdir()
    with Cluster(scratch / "nodes") as cluster, ThreadPoolExecutor() as thread:
        before_s = cluster.cpu_s()
        running = thread.submit(convert, "ray", "--ray", ADDRESS)
        while not wait([running], timeout=0.2).done:
            cluster.cpu_s()
        ray = running.result()
        ray["cpu_s"] += cluster.cpu_s() - before_s
    return pool, ray


if __name__ == "__main__":
    print(json.dumps(_measure(Path(sys.argv[1]))))
