"""How long the commands take that people wait for: whole processes, from start to exit."""

import statistics
import sys

from live_load import own_domain
from measure import RIGSYNC, Row, run

from rigsync.nodes.client import run_rig

RIG = """\
schema: 1
rig: {id: start, robot: sim_arm}
fps: 30
streams:
  arm: {topic: /joint_states, kind: joints, rate_hz: 100, joints: [pan], driver: sim_arm}
"""
RUNS, TARGET_S = 9, 0.25


def start_up(scratch):
    def median(*command, after=lambda: None):
        costs = [(run(*command), after())[0] for _ in range(RUNS)]
        return [statistics.median(getattr(c, key) for c in costs) for key in ("wall_s", "cpu_s")]

    (scratch / "rig.yaml").write_text(RIG)
    bare_s, _ = median(sys.executable, "-c", "pass")
    costs = {"--help": median(RIGSYNC, "--help")}
    with (
        own_domain(scratch),
        (scratch / "nodes.log").open("a") as log,
        run_rig(scratch / "rig.yaml", scratch, nodes=["driver", "recorder"], log=log) as rig,
    ):
        start = RIGSYNC, "episode", "start", "--task", "Reach"
        costs["episode start"] = median(*start, after=rig.discard)
    for name, (wall_s, cpu_s) in costs.items():
        ours, baseline = f"{wall_s:.2f} s ({cpu_s:.2f} s CPU)", f"Python alone: {bare_s:.2f} s"
        yield Row(f"`rigsync {name}`", ours, baseline, "", f"{TARGET_S} s", wall_s <= TARGET_S)
