"""A lab's data of one robot: bags in radians, and an older dataset in degrees."""

import copy

import numpy as np

from simulated import simulate
from tiny_datasets import STATE, episode, write_dataset

FRONT = "observation.images.front"


def write_bags(folder, count=2):
    """Returns the names of the joints, in the bags' order."""
    folder.mkdir()
    for seed in range(count):
        take = simulate(2, seed=seed, streams=["top", "arm", "leader"])
        take.record(folder, instruction="Stack the cups.", episode_id=f"e{seed}")
    return list(take.rig_file.rig.streams["arm"].joints)


def write_long(path, moving_s=2.0, resting_s=2.5):
    """Write one foreign MCAP file in which the arm moves, rests, and goes back the same way."""
    take = simulate(moving_s, seed=7, streams=["top", "arm", "leader"])
    noise = np.random.default_rng(0)
    messages = []
    for stream in "top", "arm", "leader":
        forth = take.of(stream)
        rest = [forth[-1]] * round(len(forth) * resting_s / moving_s)
        for number, model in enumerate([*forth, *rest, *reversed(forth)]):
            message = copy.deepcopy(model)
            message.stamp_ns = take.start_ns + round(number * moving_s / len(forth) * 1e9)
            message.log_ns = message.stamp_ns + 1_000_000
            if stream == "arm":
                message.data.position += noise.normal(0, 1e-5, len(message.data.position))
            messages.append(message)
    take.messages = messages
    (file,) = take.write(path.with_suffix(".folder")).glob("*.mcap")
    return file.rename(path)


def write_old(root, joints, largest=150.0, gripper=0.04, count=2):
    """It lists the joints backwards, under LeRobot's names, and calls its camera `front`."""
    names = [f"{joint}.pos" for joint in reversed(joints)]
    scales = np.array([gripper if "gripper" in name else largest for name in names])
    episodes = []
    for number in range(count):
        phases = np.outer(np.arange(43) / 30, np.linspace(2, 3, len(names))) + number
        rows = (np.sin(phases) * scales).astype(np.float32)
        columns = episode(number, keys=(FRONT, STATE, "action"))
        episodes.append(
            columns | {STATE: rows[:40], "action": rows[3:], "next.done": rows[3:, 0] > 0}
        )
    features = {key: {"names": names} for key in (STATE, "action")}
    return write_dataset(root, episodes, tasks=("stack the cups",), features=features)
