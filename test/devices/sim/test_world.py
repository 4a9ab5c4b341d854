import copy

import numpy as np
import pytest
import yaml

from rigsync.devices.sim.arm import HAND_M, REST, link_poses
from rigsync.devices.sim.renderer import Renderer
from rigsync.devices.sim.world import LAG_MS, POLL_NS, World
from simulated import START_NS, rig_text, simulate

TIMES_NS = START_NS + np.arange(6000) * 5_000_000


@pytest.mark.parametrize("start_ns", [0, START_NS, 4 * START_NS])
def test_the_truth_depends_on_time_and_seed_alone(start_ns):
    times_ns = start_ns + np.arange(300) * 10_000_019
    joints = World(3).joints(times_ns)
    np.testing.assert_allclose(World(3).joints(times_ns[::-7]), joints[::-7], atol=1e-12)
    assert np.abs(World(4).joints(times_ns) - joints).max() > 0.1


def test_the_arm_moves_smoothly_with_pauses_and_never_repeats():
    velocity = np.diff(World().joints(TIMES_NS), axis=0) / 0.005
    assert np.abs(velocity).max() < 4
    assert np.abs(np.diff(velocity, axis=0)).max() / 0.005 < 30
    assert 0.02 < (np.abs(velocity).max(axis=1) < 1e-3).mean() < 0.3
    likeness = [np.corrcoef(velocity[:-n, 0], velocity[n:, 0])[0, 1] for n in range(200, 1500, 20)]
    assert max(likeness) < 0.6


def test_the_arm_follows_the_held_commands_with_the_stated_lag():
    world = World(1)
    sent_ns = world.poll_ns(START_NS // POLL_NS + np.arange(-20, 1520))
    held = world.operator(sent_ns[np.searchsorted(sent_ns, TIMES_NS, "right") - 1])
    lags_ms = np.arange(int(LAG_MS) - 20, int(LAG_MS) + 21, 5)
    misfit = [np.abs(world.joints(TIMES_NS + ms * 1_000_000) - held).mean() for ms in lags_ms]
    assert lags_ms[np.argmin(misfit)] == LAG_MS


def test_large_forces_come_only_from_touching_the_table():
    height_m = (link_poses(World().joints(TIMES_NS))[:, -1] @ [HAND_M, 0, 0, 1])[:, 2]
    force_n = np.linalg.norm(World().wrench(TIMES_NS)[:, :3], axis=1)
    assert height_m.min() > -0.001
    assert force_n[height_m < 0.004].min() > 4 > force_n[height_m > 0.006].max() > 0.2


def test_two_arms_move_differently_and_a_camera_sees_both():
    keys = yaml.safe_load(rig_text(streams=["top", "arm", "leader"]))
    for name in "arm", "leader":
        second = keys["streams"][f"{name}2"] = copy.deepcopy(keys["streams"][name])
        second["topic"], second["driver"]["arm"] = f"/{name}2", 2
    take = simulate(seconds=6, text=yaml.safe_dump(keys))
    at_ns = np.arange(take.start_ns + 10**9, take.stop_ns, 10**7)

    def pan(name, late_ms=0):
        stamps_ns, angles = zip(
            *((m.stamp_ns, m.data.position[0]) for m in take.of(name)), strict=True
        )
        return np.interp(at_ns - late_ms * 10**6, stamps_ns, angles)

    assert np.abs(pan("arm") - pan("leader", 110)).max() < 0.05
    assert np.abs(pan("arm2") - pan("leader2", 110)).max() < 0.05
    assert np.abs(pan("arm") - pan("arm2")).mean() > 0.1
    view, joints = Renderer(160, 120, None, arms=2), np.tile(REST, (2, 1))
    for moved in np.eye(2)[:, :, None] * np.eye(7)[0] * 0.1:
        assert (view.draw(joints) != view.draw(joints + moved)).any(axis=2).sum() > 100
