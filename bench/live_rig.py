"""The whole simulated rig on two cores: how soon is an episode of 20 s checked and loadable?"""

import contextlib
import json
import os
import re
import threading
import time
import urllib.request

from live_load import own_domain
from measure import ROOT, Row

from rigsync.bags.sidecar import SIDECAR_NAME, read_entries
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.nodes.client import run_rig
from rigsync.spec.rig_file import RigFile

EPISODE_S, RESET_S, GIVE_UP_S = 20, 15, 60
RIG = ROOT / "config/sim.yaml"


@contextlib.contextmanager
def two_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def watching(address):
    """Asks the console for what its page does. The browser's own CPU is not on these cores."""
    rig, done = RigFile.load(RIG).rig, threading.Event()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    cameras = [f"cameras/{name}" for name, stream in rig.streams.items() if stream.is_image]

    def ask(path):
        with opener.open(f"{address}api/{path}", timeout=30) as reply:
            return reply.read()

    def views():
        serial = 0
        while not done.is_set():
            serial = json.loads(ask(f"view?after={serial}"))["serial"]

    def images():
        while not done.wait(1 / rig.console.preview_hz):
            list(map(ask, cameras))

    ask("view")
    threads = [threading.Thread(target=job) for job in (views, images)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


def seconds_until(condition, since_s):
    while not condition():
        if time.monotonic() - since_s > GIVE_UP_S:
            return float("inf")
        time.sleep(0.05)
    return time.monotonic() - since_s


def whole_rig(scratch):
    log_path, dataset = scratch / "nodes.log", scratch / "data/dataset"

    def page():
        return re.search(r"Console page: (http\S+)", log_path.read_text())

    def is_checked():
        return any(each["kind"] == "verdict" for each in read_entries(first.bag / SIDECAR_NAME))

    def is_loadable():
        return (dataset / MANIFEST).exists() and read_manifest(dataset)["episodes"]

    with (
        two_cores(),
        own_domain(scratch),
        log_path.open("w") as log,
        run_rig(RIG, scratch / "data", log=log) as rig,
    ):
        seconds_until(page, time.monotonic())
        with watching(page()[1]):
            rig.start(instruction="Reach")
            time.sleep(EPISODE_S)
            stopped_s = time.monotonic()
            first = rig.stop(outcome="success")
            rig.start()  # to see whether converting costs the next episode anything
            checked_s = seconds_until(is_checked, stopped_s)
            loadable_s = seconds_until(is_loadable, stopped_s)
            second = rig.stop(outcome="failure")
    streams = [*first.episode.streams.values(), *second.episode.streams.values()]
    lost, kept = sum(each.lost for each in streams), sum(each.messages for each in streams)
    yield Row(
        "The whole simulated rig on two cores, after an episode of 20 s",
        f"checked in {checked_s:.1f} s, loadable in {loadable_s:.1f} s; {lost} of {kept:,} lost",
        target=f"no loss, {RESET_S} s",
        met=not lost and loadable_s <= RESET_S,
    )
