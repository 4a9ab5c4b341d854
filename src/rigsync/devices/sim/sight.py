"""Where a simulated camera sees each arm: in the world's script, or where a follower says it is."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from rigsync.devices.device import HeardJoints
from rigsync.devices.sim.arm import JOINTS, REST, Floats
from rigsync.devices.sim.base import joint_columns, simulated, world_of
from rigsync.devices.sim.world import Ints
from rigsync.spec.rig_file import RigFile

REACTION_NS = 400_000_000  # An operator is this far behind the marker that they follow.
_KEPT = 2000  # samples of a follower


class Sight:
    def __init__(self, rig_file: RigFile) -> None:
        """Find the simulated arms that a camera sees, and the followers that it must hear."""
        devices, world = simulated(rig_file), world_of(rig_file)
        count = max(options.arm for options in devices.values())
        self._worlds = [replace(world, arm=arm) for arm in range(count)]
        self.followers = {n: o.arm - 1 for n, o in devices.items() if o.type == "sim_follower"}
        self._columns = {name: joint_columns(rig_file, name) for name in self.followers}
        self.heard = {name: deque[HeardJoints](maxlen=_KEPT) for name in self.followers}

    @property
    def arms(self) -> int:
        """Return how many simulated arms the scene has."""
        return len(self._worlds)

    def knows(self, time_ns: int) -> bool:
        """Tell whether every follower has reported its joints up to this time."""
        return all(heard and heard[-1].stamp_ns >= time_ns for heard in self.heard.values())

    def scripted(self, time_ns: Ints) -> Floats:
        """Return the scripted joints of every arm at these times, with shape (n, arms, 7)."""
        return np.stack([world.joints(time_ns) for world in self._worlds], axis=1)

    def at(self, time_ns: int, scripted: Floats) -> Floats:
        """Return the rows of joints to draw at a time: each arm's, then each follower's marker's.

        An arm is as in `scripted`, unless it is a follower: that is interpolated from the joints
        that it reported, or at rest without any. Its marker shows where the simulated operator
        wants it `REACTION_NS` later. Reports that are no longer needed are dropped, so times must
        not go back.
        """
        joints, wanted = scripted.copy(), np.tile(REST, (len(self.followers), 1))
        for row, (name, arm) in enumerate(self.followers.items()):
            columns, heard, joints[arm] = self._columns[name], self.heard[name], REST
            (goal,) = self._worlds[arm].operator(np.array([time_ns + REACTION_NS]))
            wanted[row, columns] = goal[columns]
            while len(heard) > 1 and heard[1].stamp_ns <= time_ns:
                heard.popleft()
            since_ns = [sample.stamp_ns - time_ns for sample in heard]
            for column in columns if heard else ():
                angles = [sample.positions[JOINTS[column]] for sample in heard]
                joints[arm, column] = np.interp(0, since_ns, angles)
        return np.vstack([joints, wanted])
