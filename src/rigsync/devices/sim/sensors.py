"""The simulated devices that give numbers: arm, force-torque sensor and leader."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rigsync.devices.device import Measurement
from rigsync.devices.sim.arm import JOINTS, Floats
from rigsync.devices.sim.base import SimDevice, SimOptions, joint_columns
from rigsync.devices.sim.world import POLL_NS, POLL_SPREAD_NS, Ints
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, Space

JOINT_NOISE = 2e-6
WRENCH_NOISE = np.array([0.05] * 3 + [0.002] * 3)


class _Sensor(SimDevice[SimOptions]):
    options_model = SimOptions

    def __init__(self, rig_file: RigFile, options: dict[str, SimOptions]) -> None:
        super().__init__(rig_file, options)
        self._columns = joint_columns(rig_file, self.name)

    def _measure(self, event_ns: Ints, stamp_ns: Ints) -> Iterator[Measurement]:
        for stamp, values in zip(stamp_ns.tolist(), self._values(event_ns).tolist(), strict=True):
            yield Measurement(self.name, stamp, values)

    def _noise(self, event_ns: Ints, columns: int) -> Floats:
        """Return seeded noise from -1 to 1, with a row for each time."""
        return 2 * self.world.random(f"{self.name} noise", event_ns // 1000, columns) - 1

    @abstractmethod
    def _values(self, event_ns: Ints) -> Floats:
        """Return one row of values for each event."""


class SimArm(_Sensor):
    kinds = (Kind.JOINTS,)

    def _values(self, event_ns: Ints) -> Floats:
        """Return the true positions of the stream's joints at these times, with a little noise."""
        joints = self.world.joints(event_ns) + JOINT_NOISE * self._noise(event_ns, len(JOINTS))
        return joints[:, self._columns]


class SimForceSensor(_Sensor):
    kinds = (Kind.WRENCH,)

    def _values(self, event_ns: Ints) -> Floats:
        """Return the true force and torque at these times, (n, 6), with noise."""
        wrench: Floats = self.world.wrench(event_ns) + WRENCH_NOISE * self._noise(event_ns, 6)
        return wrench


class SimLeader(_Sensor):
    """The commands that the arm follows: irregular and sent on change, or else at `rate_hz`."""

    kinds = (Kind.COMMAND,)

    def _intervals_ns(self) -> tuple[int, int]:
        """Return the mean and the shortest time between two readings of the simulated leader.

        One without a rate polls unevenly, and sends on change. Raise a `UsageError` for settings
        that a simulated leader cannot have.
        """
        cause = "the simulated leader sends joint positions"
        if self.stream.space is not Space.JOINT_POSITION:
            raise self.rig_error("space", cause, "Use 'space: joint_position'.")
        if self.stream.rate_hz is not None:
            return super()._intervals_ns()
        if self.settings.rate_error_ppm:
            raise self.rig_error("driver.rate_error_ppm", f"{cause} on change", "Remove it.")
        return POLL_NS, POLL_NS - POLL_SPREAD_NS

    def _event_ns(self, index: Ints) -> Ints:
        """Return the time of each numbered reading: uneven if sent on change, else at the rate."""
        return self.world.poll_ns(index) if self.stream.on_change else super()._event_ns(index)

    def _is_sent(self, index: Ints) -> NDArray[np.bool_]:
        """Tell for each reading if it is sent: always at a fixed rate, else only if changed."""
        now, before = (self._values(self._event_ns(poll)) for poll in (index, index - 1))
        return np.asarray((now != before).any(axis=1) | (not self.stream.on_change))

    def _values(self, event_ns: Ints) -> Floats:
        """Return the joint positions that the simulated operator wants at these times."""
        return self.world.operator(event_ns)[:, self._columns]
