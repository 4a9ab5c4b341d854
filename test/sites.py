"""Short episodes of two sites, and a program for them."""

import dataclasses
import hashlib
import json

import yaml

from rigsync.spec.rig_file import RigFile
from simulated import rig_text, simulate

# Each id holds its rig's, which holds its site's, as in real life.
EPISODES = {
    "oslo-1_a": {"operator_id": "op-01", "scene_id": "bench", "notes": "op-01 sneezed"},
    "oslo-1_b": {"operator_id": "op-02", "scene_id": "shelf", "session_id": "op-02-monday"},
    "oslo-1_c": {"operator_id": "op-01", "scene_id": "shelf"},
    "lima-1_a": {"operator_id": "op-03", "scene_id": "bench"},
}


def record_sites(data, episodes=EPISODES, seconds=1.6, size=(160, 120)):
    """Returns each episode's bag folder."""
    text = rig_text(size=size, streams=("top", "arm", "leader"))
    take, bags = simulate(seconds, text=text), {}
    for name, known in episodes.items():
        rig_id = name.partition("_")[0]
        identity = {"id": rig_id, "site": rig_id[:4], "kit_serial": f"K-{rig_id}", "robot": "arm"}
        rig_file = RigFile(
            yaml.safe_dump(yaml.safe_load(text) | {"rig": identity}, sort_keys=False)
        )
        own = dataclasses.replace(take, rig_file=rig_file)
        # Each starts a little later, so that no two have the same rows.
        start_ns = take.start_ns + 10**8 + len(bags) * 40 * 10**6
        bags[name] = own.record(data, episode_id=name, start_ns=start_ns, **known)
    return bags


def write_program(path, version=1, **changes):
    """Lima is held out. `changes` replace keys of a site or an operator: op_01={...}."""
    cleared = {
        "pilot_approved": "2026-01-01",
        "rights": [{"document": "r", "signed": "2026-01-01"}],
    }
    sites = {"oslo": cleared, "lima": cleared | {"held_out": True}}
    operators = {f"op-0{n}": {"consent": "2026-01-01"} for n in (1, 2, 3)}
    for name, change in changes.items():
        group = sites if name in sites else operators
        group[name.replace("_", "-")] = group[name.replace("_", "-")] | change
    program = {"schema": 1, "id": "p", "version": version, "sites": sites, "operators": operators}
    path.write_text(json.dumps(program, indent=2))
    return path


def checksums(folder):
    """Of every file under it."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
