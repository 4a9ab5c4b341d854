"""Synchronize the JPEG load with the synchronizer node, and with message_filters."""

import importlib.util
import struct
import time

import numpy as np
from live_load import cpu_share, load, process
from measure import Row

from rigsync.bags.bag import Bag
from rigsync.bags.messages.decoder import Decoder
from rigsync.nodes.client import run_rig
from rigsync.spec.rig_file import RigFile
from rigsync.timing.live import LiveAligner

SECONDS, BASELINE_S = 15, 8


def delays_ms(status, rig):
    """From the sending of the message that settles a step until the step's last message is sent.

    The recorded messages are shown to the rule one by one to find the first of those moments.
    """
    names = {stream.topic: name for name, stream in rig.streams.items()}
    sent, out_ns = [], {}
    for channel, _, published_ns, data, _ in Bag(status.bag).containers[0].messages():
        if channel.topic in names:
            seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
            sent.append((published_ns, names[channel.topic], seconds * 10**9 + nanoseconds))
        elif b"step_ns" in data:
            values = {pair.key: pair.value for pair in Decoder(channel).one(data).status[0].values}
            out_ns[int(values["step_ns"])] = published_ns
    aligner, delays = LiveAligner(rig), []
    aligner.anchor(status.start_ns)
    for published_ns, name, stamp_ns in sorted(sent):
        aligner.add(name, stamp_ns, None)
        if status.start_ns <= published_ns < status.episode.stop_ns:
            # A step that never came out counts as late by a second.
            delays += [
                out_ns.get(step.time_ns, published_ns + 10**9) - published_ns
                for step in aligner.poll(published_ns)
            ]
    return np.array(delays) / 1e6


def sync(scratch):
    with load(scratch, "jpeg") as rig_path, (scratch / "nodes.log").open("w") as log:
        with run_rig(
            rig_path, scratch / "data", nodes=["recorder", "synchronizer"], log=log
        ) as rig:
            time.sleep(2)  # The synchronizer parses the message definitions.
            rig.start(instruction="Load")
            cpu = cpu_share(rig.supervisor.processes["synchronizer"].pid, SECONDS)
            status = rig.stop()
        baseline, ratio, met = "not run: message_filters is not installed", "", None
        if importlib.util.find_spec("message_filters"):
            with process("live_baselines.py", "sync", "jpeg", scratch / "sets") as child:
                time.sleep(2)
                start_ns, their_cpu = time.time_ns(), cpu_share(child.pid, BASELINE_S)
            times_s = (np.array((scratch / "sets").read_text().split(), np.int64) - start_ns) / 1e9
            sets_hz = ((times_s >= 0) & (times_s < BASELINE_S)).sum() / BASELINE_S
            baseline = f"ApproximateTimeSynchronizer: {their_cpu:.0%} CPU, {sets_hz:.0f} sets/s"
            ratio, met = f"{cpu / their_cpu:.2f} of its CPU", cpu < their_cpu / 2
    delays = delays_ms(status, RigFile.load(rig_path).rig)
    ours = f"{cpu:.1%} CPU, {len(delays) / SECONDS:.0f} steps/s"
    yield Row("Live sync of the JPEG load", ours, baseline, ratio, "under 0.5", met)
    median_ms, p99_ms = np.percentile(delays, [50, 99])
    ours = f"{p99_ms:.1f} ms (median {median_ms:.1f} ms)"
    case = "A step is out after becoming decidable, 99th percentile"
    yield Row(case, ours, target="15 ms", met=bool(p99_ms <= 15))
