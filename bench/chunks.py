"""Does it pay to play a chunk's rows on time? One checkpoint, played in two ways on three seats.

It needs the two environments of bench/policy.py.

The example's small policy is trained once, on five minutes of its task, to predict 15 rows from its
last three images. It then predicts one chunk after another, each in 100 ms. The baseline plays each
chunk from its first row on arrival, also straight from row to row. Each figure is the mean of two
12 s rollouts, for each of three seeds of the block's motion. A rollout in which a stall disarmed
the arm is repeated.

The block sets off at random moments and in random directions, which no row can foresee, so part of
the delay remains. The run does not separate what the timing and the blend each contribute.
"""

import contextlib
import itertools
import subprocess

import numpy as np
from live_load import own_domain
from measure import RIGSYNC, ROOT, Row, run
from policy import RIG_FILE, environments, following, policy_environment, record, seat, train_tiny

from rigsync.bags.bag import Bag
from rigsync.bags.samples import read_samples

DEMONSTRATIONS, EPISODE_S, TRAINING_STEPS = 10, 30, 4000
ROLLOUTS, ROLLOUT_S = 2, 12  # Short, because a stall of the machine spoils one.
SEATS_MS, SEEDS = (20, 100, 150), (1, 2, 3)  # The seeds are those of the block's motion.
MODES = ("timed", "naive")
CHUNKED = (
    *("--policy.chunk_size=15", "--policy.n_obs_steps=3"),
    *(f"--policy.training_steps={TRAINING_STEPS}", f"--steps={TRAINING_STEPS}"),
)


def chunks_on_time(scratch):
    trainer, python = environments()
    with own_domain(scratch):
        demonstrate(scratch)
        train_tiny(trainer, scratch, 1, *CHUNKED)
        for late_ms in SEATS_MS:
            yield from compare(python, scratch, late_ms)


def demonstrate(folder):
    with seat(folder, "demonstrations", {}) as rig:
        bags = [record(rig, EPISODE_S) for _ in range(DEMONSTRATIONS)]
    run(RIGSYNC, "convert", *bags, "--out", folder / "dataset")


def compare(python, folder, late_ms):
    results = {mode: [] for mode in MODES}
    for seed in SEEDS:
        top = "streams", "top"
        changes = {(*top, "latency_ms"): late_ms, (*top, "driver", "latency_ms"): late_ms}
        with seat(
            folder, f"seat-{late_ms}-{seed}", changes | {(*top, "driver", "seed"): seed}
        ) as rig:
            for mode in MODES:  # In turns, so that the machine's load falls on both alike.
                with playing(python, folder, mode) as log:
                    bags = [record(rig, ROLLOUT_S, rig.hand_over) for _ in range(ROLLOUTS)]
                figures = [(*following(bag), velocity_jump(bag, log)) for bag in bags]
                results[mode].append(np.mean(figures, axis=0))
    timed, naive = (np.array(results[mode]) for mode in MODES)
    measures = ("degrees off", 1, True), ("ms behind", 0, False), ("deg/s of jump", 1, True)
    for column, (unit, digits, has_target) in enumerate(measures):
        ours, baseline = timed[:, column], naive[:, column]
        ratio = ours.mean() / baseline.mean()
        yield Row(
            f"Chunks, camera {late_ms} ms late: {unit}",
            *(", ".join(f"{value:.{digits}f}" for value in each) for each in (ours, baseline)),
            f"{ratio:.2f}",
            *(("0.5", bool(ratio <= 0.5)) if has_target else ()),
        )


@contextlib.contextmanager
def playing(python, folder, mode):
    """Run the policy, and yield the file in which it notes when it gave each chunk."""
    checkpoint, log = folder / "1/checkpoints/last/pretrained_model", folder / "given.log"
    command = [python, ROOT / "bench/chunk_node.py", folder / "dataset", checkpoint, mode, log]
    with subprocess.Popen(command, env=policy_environment(), start_new_session=True) as policy:
        try:
            yield log
        finally:
            policy.terminate()


def velocity_jump(path, log):
    """The largest change of velocity from one command to the next, as a mean over the chunks.

    It is sought all through a chunk's turn, so a blend cannot hide a jump by putting it off.
    """
    bag = Bag(path)
    commands = read_samples(bag, RIG_FILE.rig).streams["policy"]
    velocities = np.diff(commands.values, axis=0) / np.diff(commands.stamps_ns)[:, None] * 1e9
    changes, at_ns = np.linalg.norm(np.diff(velocities, axis=0), axis=1), commands.stamps_ns[2:]
    given_ns = [ns for ns in map(int, log.read_text().split()) if at_ns[0] < ns < at_ns[-1]]
    turns = (
        changes[(start < at_ns) & (at_ns <= end)] for start, end in itertools.pairwise(given_ns)
    )
    return np.degrees(np.mean([turn.max() for turn in turns if len(turn)]))
