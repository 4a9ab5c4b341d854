"""Kill the recorder at random moments of episodes: python bench/live_kills.py [COUNT [SEED]]

Each time, the restarted recorder must recover the bag and leave every earlier bag as it was.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from live_load import own_domain
from measure import ROOT

from rigsync.bags.sidecar import sha256_of
from rigsync.nodes.client import run_rig

sys.path.append(str(ROOT / "test"))
from crashes import kill_during_episode
from simulated import rig_text

LIMIT_S = 0.25


def wait_until(condition, timeout_s):
    give_up_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > give_up_s:
            raise TimeoutError("The bag was not recovered")
        time.sleep(0.05)


def main(scratch, count=100, seed=1):
    (scratch / "rig.yaml").write_text(rig_text(streams=["top", "ft", "leader"]))
    moments, losses_s, earlier = random.Random(seed), [], {}
    nodes = ["driver", "recorder"]
    with own_domain(scratch), run_rig(scratch / "rig.yaml", scratch / "data", nodes=nodes) as rig:
        for number in range(1, count + 1):
            bag, lost_s, waited_s = kill_during_episode(rig, moments.uniform(0, 2), wait_until)
            assert {path: sha256_of(path) for path in earlier} == earlier
            earlier |= {path: sha256_of(path) for path in bag.iterdir()}
            losses_s.append(lost_s)
            print(f"{number}: {lost_s:.3f} s lost; {waited_s:.2f} s waited for a core", flush=True)
    over = sum(lost_s > LIMIT_S for lost_s in losses_s)
    print(
        f"{count} of {count} recovered. Lost: median {statistics.median(losses_s):.3f} s, "
        f"at most {max(losses_s):.3f} s, {over} over {LIMIT_S} s"
    )
    return 1 if over else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rigsync-kills-") as folder:
        sys.exit(main(Path(folder), *map(int, sys.argv[1:])))
