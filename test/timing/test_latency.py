"""The estimators on made-up signals whose delay is known."""

from dataclasses import replace

import numpy as np
import pytest

from made_sessions import MadeRig
from rigsync.timing.estimate import Doubt
from rigsync.timing.inertial import rough_poses
from rigsync.timing.lag import Signal, command_lag, event_offset
from rigsync.timing.latency import episode_evidence
from rigsync.timing.latency_pool import estimate_of
from rigsync.timing.traces import Joints, Trace, Tracks


def estimate_latency(seen):
    return estimate_of([episode_evidence(seen)])


def ns(times_s):
    return 10**18 + np.round(times_s * 1e9).astype(np.int64)


def wandering(seed):
    rng = np.random.default_rng(seed)
    rates, phases = rng.uniform(0.5, 5, (2, 6, 3))
    return lambda t: 0.3 * np.sin(t[:, None, None] * rates + 3 * phases).sum(axis=1)


def swinging(hz, phases):
    return lambda t: np.sin(2 * np.pi * hz * t[:, None] + np.array(phases))


def still(t):
    return np.random.default_rng(0).normal(1, 1e-4, (len(t), 3))


def trace(arm, delay_s, seen=None, lost_s=(0, 0)):
    rng = np.random.default_rng(1)
    joint_s, frame_s = np.arange(0, 12, 0.01), np.arange(0.003, 12, 0.1001)
    joint_s = joint_s[(joint_s < lost_s[0]) | (joint_s >= lost_s[1])]
    pose = (seen or arm)(frame_s)
    features = np.sin(pose @ rng.normal(0, 0.7, (pose.shape[1], 12)) + rng.uniform(0, 6, 12))
    levels = features + rng.normal(0, 0.002, features.shape)
    return Trace(ns(frame_s + delay_s), levels, Joints(ns(joint_s), arm(joint_s)))


@pytest.mark.parametrize("delay_ms", [-123.0, 61.7, 333.0])
def test_finds_a_delay_across_a_gap_in_the_joints(delay_ms):
    found = estimate_latency(trace(wandering(0), delay_ms / 1e3, lost_s=(5, 6)))
    assert abs(found.latency_ms - delay_ms) <= found.uncertainty_ms < 2


@pytest.mark.parametrize(
    ("arm", "seen", "delay_s", "reason"),
    [
        (still, wandering(1), 0.05, "still"),
        (wandering(0), still, 0.05, "out of view"),
        (wandering(0), wandering(1), 0.05, "out of view"),
        (swinging(1.6, [0.0]), None, 0.05, "periodic"),
        (swinging(0.43, [0.0, 1.0, 2.5]), None, 0.05, "periodic"),
        (swinging(0.5, [0.0, 0.3, 0.9]), None, 0.05, "periodic"),
        (wandering(0), None, 0.9, ""),
    ],
)
def test_gives_a_reason_instead_of_a_wrong_number(arm, seen, delay_s, reason):
    found = estimate_latency(trace(arm, delay_s, seen))
    assert (found.latency_ms, found.uncertainty_ms) == (None, None)
    assert reason in found.reason


def test_a_black_camera_gives_no_estimate():
    black = replace(seen := trace(wandering(0), 0.05), levels=0 * seen.levels)
    assert episode_evidence(black).doubt is Doubt.UNSEEN


def test_an_arm_is_found_among_44_joints_of_which_most_are_still():
    seen = MadeRig(np.random.default_rng(0)).episode(8, latency_ms=70)
    times_s = seen.joints.times_s
    values = np.zeros((len(times_s), 44))
    values[:, :12] = np.hstack([wandering(seed)(times_s) for seed in range(4)])  # out of view
    values[:, 22:27] = seen.joints.values
    found = estimate_latency(replace(seen, joints=Joints(ns(times_s), values)))
    assert abs(found.latency_ms - 70) <= found.uncertainty_ms < 10


def tracked(places_at, delay_s, joints, seconds=12):
    """A camera at 15 Hz that sees only some corners, which are at `places_at(times)`."""
    frame_s = np.arange(0, seconds, 1 / 15)
    places = places_at(frame_s)
    places += np.random.default_rng(2).normal(0, 0.05, places.shape)
    heights, axes = np.zeros(places.shape[1]), np.arange(places.shape[1]) % 2
    windows = [np.arange(first, first + 31) for first in range(0, len(frame_s) - 30, 30)]
    tracks = [Tracks(frames, places[frames], heights, axes) for frames in windows]
    return Trace(ns(frame_s + delay_s), np.zeros((len(frame_s), 3)), joints, tracks)


def test_a_camera_is_timed_against_an_imu_with_bias_and_gravity():
    def turning(t):
        return wandering(3)(4 * t) / 10  # It shakes, as a hand or a drone does.

    imu_s, moving = np.arange(0, 12, 0.005), wandering(4)
    rates = np.gradient(turning(imu_s), imu_s, axis=0) + np.array([0.0, 0.02, 0.08])
    pulls = np.gradient(np.gradient(moving(imu_s), imu_s, axis=0), imu_s, axis=0)
    poses = rough_poses(imu_s, np.hstack([rates, pulls + np.array([0, 0, 9.8])]))
    mixing = np.random.default_rng(0).normal(0, 1, (2, 3, 8))
    seen = tracked(
        lambda t: 100 * turning(t) @ mixing[0] + 10 * moving(t) @ mixing[1],
        0.063,
        Joints(ns(imu_s), poses),
    )
    assert estimate_latency(seen).latency_ms == pytest.approx(63, abs=2)


@pytest.mark.slow
def test_one_slowly_swinging_joint_is_timed_through_the_whole_episode():
    def arm(t):
        return np.sin(t[:, None] * np.array([1.8, 1.3, 1.1, 1.0, 2.0, 2.1]) + np.arange(6))

    joint_s = np.arange(0, 12, 1 / 30)
    seen = tracked(lambda t: 30 * arm(t)[:, :1], 0.087, Joints(ns(joint_s), arm(joint_s)))
    assert episode_evidence(seen).delay_ms == pytest.approx(87, abs=3)


def test_lag_of_position_velocity_and_held_commands():
    sent_s, joint_s = np.arange(0, 8, 1 / 60), np.arange(0, 8, 0.005)
    path = wandering(2)
    joint = Signal(ns(joint_s), path(joint_s - 0.08)[:, 0])
    target = path(sent_s)[:, 0]
    position, velocity = Signal(ns(sent_s), target), Signal(ns(sent_s), np.gradient(target))
    assert command_lag([(position, joint)]).latency_ms == pytest.approx(80, abs=1)
    assert command_lag([(velocity, joint)], True).latency_ms == pytest.approx(80, abs=2)

    sent_s, levels = np.array([0, 1.3, 3.0, 4.1, 6.2]), np.array([0.0, 1, 0, 1, 0])
    ramps = np.clip((joint_s[:, None] - sent_s[1:] - 0.1) / 0.1, 0, 1) @ np.diff(levels)
    held = command_lag([(Signal(ns(sent_s), levels), Signal(ns(joint_s), ramps))])
    assert held.latency_ms == pytest.approx(150, abs=3)
    assert "still" in command_lag([(position, Signal(ns(joint_s), 0 * joint_s))]).reason


def camera(brightness, phase_s, delay_s):
    times_s = np.arange(phase_s, 12, 1 / 30)
    return Signal(ns(times_s + delay_s), np.abs(np.diff(brightness(times_s))) + 0.3)


def flashes(starts_s):
    return lambda t: 90.0 * ((t[:, None] > starts_s) & (t[:, None] < starts_s + 0.13)).sum(axis=1)


def claps(starts_s):
    return lambda t: 60 * (np.clip((t[:, None] - starts_s) / 0.2, 0, 1) ** 2).sum(axis=1)


@pytest.mark.parametrize("event", [flashes, claps])
def test_intervals_from_shared_events_hold_the_truth(event):
    rng, held = np.random.default_rng(3), 0
    for _ in range(20):
        scene = event(np.arange(1, 11, 2) + rng.uniform(0, 1, 5))
        found = event_offset([(camera(scene, 0, 0), camera(scene, rng.uniform(0, 0.03), 0.07))])
        assert found.uncertainty_ms < 20
        held += abs(found.latency_ms - 70) <= found.uncertainty_ms
    assert held >= 18


def test_blinking_or_no_event_gives_a_reason():
    blinking = flashes(np.arange(0.2, 12, 0.4))
    assert "periodic" in event_offset([(camera(blinking, 0, 0), camera(blinking, 0, 0.07))]).reason
    smooth = camera(lambda t: 50 * wandering(0)(t)[:, 0], 0, 0)
    assert "flash" in event_offset([(smooth, smooth)]).reason
