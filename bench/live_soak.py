"""Record episodes of a minute on a whole rig: python bench/live_soak.py [MINUTES [RIG_FILE]]

Prints each episode's losses and each node's own memory: the heap, without mapped files.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from live_load import memory_mb, own_domain
from measure import ROOT

from rigsync.nodes.client import run_rig

sys.path.append(str(ROOT / "test"))
from crashes import gaps, indexed_messages

EPISODE_S = 60
FLAT_MB = 20


def main(scratch, minutes=30, rig_path=ROOT / "config/sim.yaml"):
    memory, kept, lost = defaultdict(list), 0, 0
    with own_domain(scratch), run_rig(Path(rig_path), scratch / "data", ready=False) as rig:
        rig.wait_until_ready(180)
        ends_s = time.monotonic() + 60 * float(minutes)
        while time.monotonic() < ends_s:
            rig.wait_until_ready()
            rig.start(instruction="Soak")
            time.sleep(EPISODE_S)
            for name, process in rig.supervisor.processes.items():
                memory[name].append(memory_mb(process.pid, "RssAnon"))
            status = rig.stop(outcome="success")
            by_topic = indexed_messages(status.bag)
            by_topic.pop("/diagnostics")  # It has many publishers, each with its own numbers.
            counted = sum(stream.lost or 0 for stream in status.episode.streams.values())
            kept += sum(map(len, by_topic.values()))
            lost += max(counted, sum(map(gaps, by_topic.values())))
            sizes = ", ".join(f"{name} {sizes[-1]:.0f}" for name, sizes in memory.items())
            print(f"take {status.episode.take}: {lost} of {kept} lost; MB: {sizes}", flush=True)
        restarted = list(rig.supervisor.exit_codes)
    growths_mb = []
    for name, sizes in memory.items():
        third = max(len(sizes) // 3, 1)
        first, last = statistics.median(sizes[:third]), statistics.median(sizes[-third:])
        growths_mb.append(last - first)
        print(f"{name}: {first:.0f} MB in the first third, {last:.0f} MB in the last")
    print(f"{lost} of {kept} messages lost. Restarted: {', '.join(restarted) or 'no node'}")
    return 1 if lost or restarted or max(growths_mb) > FLAT_MB else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rigsync-soak-") as folder:
        sys.exit(main(Path(folder), *sys.argv[1:]))
