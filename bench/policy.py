"""Does timing matter to a policy? Train on the same bags, corrected and not, and run both.

It needs the two environments of docs/policies.md, named by RIGSYNC_TRAINER (the path of
lerobot-train) and RIGSYNC_POLICY_PYTHON.

Three seeds are trained on the same six bags, and each policy runs for 30 s. A corrected policy's
seat knows its camera's latency, and an uncorrected one's takes it for zero. The figures are the
mean distance from the arm to the block in joint space, and the lag that fits best. The block moves
differently in each rollout.
"""

import contextlib
import itertools
import os
import subprocess
import time

import numpy as np
from live_load import own_domain
from measure import RIGSYNC, ROOT, Row, UnavailableError, run

from rigsync.bags.bag import Bag
from rigsync.bags.samples import read_samples
from rigsync.devices.sim.sight import REACTION_NS
from rigsync.nodes.client import run_rig
from rigsync.spec.errors import DataError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.yaml_edit import with_values

RIG_FILE = RigFile.load(ROOT / "config/sim-policy.yaml")
SEEDS, DEMONSTRATIONS, EPISODE_S, ROLLOUT_S = (1, 2, 3), 6, 20, 30
# The camera's true latency on the seat that recorded, and on another.
SEATS_MS = (100, 20)
NODES = ("driver", "clock", "recorder")


def environments():
    """The trainer, and the Python that runs a policy."""
    trainer, python = map(os.environ.get, ["RIGSYNC_TRAINER", "RIGSYNC_POLICY_PYTHON"])
    if not (trainer and python):
        raise UnavailableError("needs RIGSYNC_TRAINER and RIGSYNC_POLICY_PYTHON")
    return trainer, python


def policy_environment():
    # The wheels of ROS set their library path only while this is unset.
    unset = "_ROS_WHEELS_BOOTSTRAP_COMPLETE", "LD_LIBRARY_PATH"
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    return kept | {"PYTHONPATH": str(ROOT / "examples")}


def timing_matters(scratch):
    trainer, python = environments()
    with own_domain(scratch):
        with seat(scratch, "demonstrations", {}) as rig:
            bags = [record(rig, EPISODE_S) for _ in range(DEMONSTRATIONS)]
        yield row("the person who demonstrated", [following(bag) for bag in bags])
        for kind, seed in itertools.product(("corrected", "uncorrected"), SEEDS):
            train(trainer, bags, scratch / kind, seed)
        for true_ms in SEATS_MS:
            found = {"corrected": [], "uncorrected": []}
            # In turns, so that the machine's load falls on both alike.
            for seed, kind in itertools.product(SEEDS, found):
                found[kind].append(following(roll_out(python, scratch / kind, seed, true_ms)))
            for kind, results in found.items():
                yield row(f"{kind} policies, camera {true_ms} ms late", results)


def row(who, results):
    errors, lags = (
        ", ".join(f"{each:.{n}f}" for each in column)
        for column, n in zip(zip(*results, strict=True), (1, 0), strict=True)
    )
    return Row(f"Following the block: {who}", f"{errors} degrees off; {lags} ms behind")


@contextlib.contextmanager
def seat(folder, name, changes):
    (path := folder / f"{name}.yaml").write_text(with_values(RIG_FILE, changes))
    with (
        (folder / "nodes.log").open("a") as log,
        run_rig(path, folder / name, nodes=NODES, log=log) as rig,
    ):
        yield rig


def record(rig, seconds, prepare=lambda: None):
    """One in which the arm was never disarmed, as it is when a busy machine stalls a node."""
    give_up_s = time.monotonic() + 20 * seconds
    while time.monotonic() < give_up_s:
        time.sleep(0.5)
        with contextlib.suppress(DataError):
            prepare()
            rig.arm()
            time.sleep(2)
            if not rig.start(task_id="follow").warnings:
                end_s = time.monotonic() + seconds
                while time.monotonic() < end_s and not rig.status().warnings:
                    time.sleep(0.5)
                is_whole = time.monotonic() >= end_s
                status = rig.stop(outcome="success")
                if is_whole and not status.episode.streams["arm"].stamp_faults.disarms:
                    return status.bag
            rig.discard()
    raise RuntimeError("The arm does not stay armed. Is the machine busy?")


def train(trainer, bags, folder, seed):
    if not folder.exists():
        as_stamped = "--set", "streams.top.latency_ms=0", "--allow", "review"
        run(
            RIGSYNC,
            "convert",
            *bags,
            "--out",
            folder / "dataset",
            *as_stamped * (folder.name == "uncorrected"),
        )
    train_tiny(trainer, folder, seed)


def train_tiny(trainer, folder, seed, *options):
    """Train on FOLDER/dataset, into FOLDER/SEED."""
    config, paths = (
        ROOT / "examples/tiny_policy/train.yaml",
        (f"--dataset.root={folder}/dataset", f"--output_dir={folder}/{seed}"),
    )
    run(
        trainer,
        f"--config_path={config}",
        f"--seed={seed}",
        *paths,
        *options,
        "--policy.discover_packages_path=tiny_policy",
        env={"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT / "examples")},
    )


def roll_out(python, folder, seed, true_ms):
    """A corrected policy's seat knows its latency. The other's takes the stamps as they are."""
    changes = {("streams", "top", "driver", "latency_ms"): true_ms}
    changes["streams", "top", "latency_ms"] = true_ms if folder.name == "corrected" else 0
    checkpoint = folder / f"{seed}/checkpoints/last/pretrained_model"
    command = [python, ROOT / "examples/policy_node.py", folder / "dataset", checkpoint]
    with (
        seat(folder, f"seat-{true_ms}", changes) as rig,
        subprocess.Popen(
            command, env=policy_environment(), stdout=subprocess.DEVNULL, start_new_session=True
        ) as policy,
    ):
        try:
            return record(rig, ROLLOUT_S, rig.hand_over)
        finally:
            policy.terminate()


def following(path):
    """The mean distance in joint space from the arm to the block, and the lag that fits best."""
    bag = Bag(path)
    samples, record = read_samples(bag, RIG_FILE.rig).streams, bag.record
    at_ns = np.arange(record.start_ns + 10**9, record.stop_ns - REACTION_NS, 10**7)

    def joints(name, late_ms=0):
        since_ns = samples[name].stamps_ns - at_ns[0] + late_ms * 10**6
        return np.array(
            [np.interp(at_ns - at_ns[0], since_ns, each) for each in samples[name].values.T]
        )

    def block(late_ms):
        return joints("leader", late_ms - REACTION_NS // 10**6)

    lags_ms = range(0, 1000, 5)
    off = [np.linalg.norm(joints("arm") - block(each), axis=0).mean() for each in lags_ms]
    return np.degrees(off[0]), lags_ms[np.argmin(off)]
