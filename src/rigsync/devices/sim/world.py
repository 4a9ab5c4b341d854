"""The truth: what the operator, the arm and the forces do at any time on the rig clock.

Nothing here has state or integrates from a start, so separate processes agree without talking,
and a time in 2030 costs the same as time zero. Times stay integers until they are differences.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rigsync.devices.sim.arm import HAND_M, Floats, link_poses, reach_down

Ints = NDArray[np.int64]

REACH_NS = 1_400_000_000  # From one reach to the next, on average.
POLL_NS = 20_000_000  # From one look at the operator's hand to the next, on average.
POLL_SPREAD_NS = 15_000_000
DEAD_TIME_NS, RISE_NS = 20_000_000, 160_000_000
LAG_MS = (DEAD_TIME_NS + RISE_NS / 2) / 1e6  # From a command to half of the motion it causes.

_MAT_M, _MAT_N_PER_M, _FRICTION, _HAND_KG = 0.006, 2500.0, 0.4, 0.4


def _ease(progress: Floats) -> Floats:
    """Ease from 0 to 1 with minimum jerk, as a hand moves."""
    u = np.clip(progress, 0.0, 1.0)
    eased: Floats = u * u * u * (10 + u * (6 * u - 15))
    return eased


@dataclass(frozen=True)
class World:
    seed: int = 0
    arm: int = 0  # Each has an operator of its own.

    def random(self, purpose: str, index: Ints, columns: int = 1) -> Floats:
        """Return numbers from 0 to 1 with shape (n, columns), fixed by seed, purpose and index."""
        key = np.uint64(zlib.crc32(f"{self.seed} {purpose}{'+' * self.arm}".encode()) << 32)
        bits = (index[:, None] * columns + np.arange(columns)).astype(np.uint64)
        bits = bits * np.uint64(0x9E3779B97F4A7C15) + key
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return (bits >> np.uint64(11)).astype(np.float64) / 2.0**53

    def operator(self, time_ns: Ints) -> Floats:
        """Return the joint positions that the simulated operator wants at these times, (n, 7).

        They make uneven reaches, with a pause after each.
        """
        reach = time_ns // REACH_NS
        reach -= time_ns < self._reach_start_ns(reach)
        start_ns = self._reach_start_ns(reach)
        moving = 0.72 + 0.23 * self.random("pause", reach)[:, 0]
        duration_ns = (self._reach_start_ns(reach + 1) - start_ns) * moving
        done = _ease((time_ns - start_ns) / duration_ns)[:, None]
        return self._goal(reach - 1) * (1 - done) + self._goal(reach) * done

    def poll_ns(self, poll: Ints) -> Ints:
        """Return when the leader takes each of these numbered readings of the operator's hand.

        It sends a command if the hand has moved.
        """
        return poll * POLL_NS + (self.random("poll", poll)[:, 0] * POLL_SPREAD_NS).astype(np.int64)

    def joints(self, time_ns: Ints) -> Floats:
        """Return the simulated arm's true joint positions at these times, (n, 7).

        They are the sum of its delayed, smooth responses to each change of command.
        """
        unsettled = (DEAD_TIME_NS + RISE_NS) // POLL_NS + 2
        recent = time_ns[:, None] // POLL_NS + np.arange(-unsettled, 1)
        polls, where = np.unique(recent, return_inverse=True)
        where = where.reshape(recent.shape)
        sent_ns = self.poll_ns(polls)
        commands = self.operator(sent_ns)[where]
        done = _ease((time_ns[:, None] - sent_ns[where[:, 1:]] - DEAD_TIME_NS) / RISE_NS)
        joints: Floats = commands[:, 0] + np.einsum("nc,ncj->nj", done, np.diff(commands, axis=1))
        return joints

    def wrench(self, time_ns: Ints) -> Floats:
        """Return force and torque at the flange in the hand's frame, (n, 6), without gravity."""
        step_s = 0.01
        around_ns = time_ns + round(step_s * 1e9) * np.array([[-1], [0], [1]])
        hand = link_poses(self.joints(around_ns.ravel()))[:, -1].reshape(3, -1, 4, 4)
        before, tip, after = (hand @ np.array([HAND_M, 0, 0, 1]))[..., :3]
        sliding = (after - before)[:, :2] / (2 * step_s)
        pressing_n = _MAT_N_PER_M * np.maximum(_MAT_M - tip[:, 2:], 0)
        direction = sliding / (np.linalg.norm(sliding, axis=1, keepdims=True) + 0.005)
        contact = np.hstack([-_FRICTION * pressing_n * direction, pressing_n])
        inertia = -_HAND_KG * (after - 2 * tip + before) / step_s**2
        force = np.einsum("nij,ni->nj", hand[1, :, :3, :3], contact + inertia)
        return np.hstack([force, np.cross([HAND_M, 0, 0], force)])

    def _reach_start_ns(self, reach: Ints) -> Ints:
        """Return when each numbered reaching motion starts, after a seeded random delay."""
        late_ns = self.random("start", reach)[:, 0] * 0.45 * REACH_NS
        return reach * REACH_NS + late_ns.astype(np.int64)

    def _goal(self, reach: Ints) -> Floats:
        """Return the random joint values at which each of these reaches ends."""
        pan, radius, height, pitch, yaw, roll, grip, touch = self.random("goal", reach, 8).T
        # Never two touches running, which would drag the fingers through the table.
        in_air = (reach % 2 == 0) | (touch < 0.25)
        height_m = np.where(in_air, 0.09 + 0.13 * height, 0.004 * height)
        lift, elbow, down = reach_down(0.30 + 0.16 * radius, height_m)
        tilt = 0.5 * in_air
        wrist = down + tilt * (pitch - 0.5), tilt * (yaw - 0.5), 1.4 * (roll - 0.5)
        return np.column_stack([1.2 * (pan - 0.5), lift, elbow, *wrist, 0.015 + 0.055 * grip])
