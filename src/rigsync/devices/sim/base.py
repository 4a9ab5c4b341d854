"""What the simulated devices share: when they sample, stamp and deliver."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rigsync.devices.device import MAX_BLOCK_S, Device, Options, Sample
from rigsync.devices.sim.arm import BASES_M, JOINTS
from rigsync.devices.sim.faults import OF_IMAGES, OF_NUMBERS, FaultPlanter, PlantedFault
from rigsync.devices.sim.world import Ints, World
from rigsync.spec.model import suggest
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import StampSource
from rigsync.timing.device_clock import SETTLE_NS, DeviceClock

_BLOCK_NS = 250_000_000  # Samples are worked out in blocks: NumPy is slow on single ones.
_MIN_SLEEP_S = 0.004  # Waking for each sample at 1 kHz would cost more than publishing it.
_CLOCK_STEP_NS = 60_000_000_000  # Further off than this, the clock was set or the host slept.
_TICK_NS, _WRAP, _MAX_DRIFT = 1000, 2**32, 100e-6
_WARM_UP_SAMPLES = 900


ArmNumber = Annotated[int, Field(ge=1, le=len(BASES_M))]


class SimOptions(Options):
    """A simulated device.

    `sim_arm` gives `pan`, `lift`, `elbow`, `wrist_pitch`, `wrist_yaw`, `wrist_roll` (rad) and
    `gripper` (m). `sim_leader` commands those on change, or steadily if the stream has a `rate_hz`.
    `sim_force` gives contact, friction and the hand's inertia, with noise.

    Attributes:
        seed: Picks the motion. Given on one device, it holds for all.
        arm: 2 is a second arm, with an operator of its own. Cameras see both.
        latency_ms: How much later than the event the stamp truly is. The stream's own `latency_ms`
            is what the rig believes.
        jitter_ms: Uniform error in reading the device's counter, up to this much either way.
        delivery_ms: A sample arrives up to this long after that. Well above the period, samples
            queue, which adds to the latency.
        rate_error_ppm: How far the true rate is from `rate_hz`.
    """

    seed: int | None = None
    arm: ArmNumber = 1
    latency_ms: float = Field(0.0, ge=0, le=10_000)
    jitter_ms: float = Field(0.0, ge=0)
    delivery_ms: float = Field(0.0, ge=0, le=10_000)
    rate_error_ppm: float = Field(0.0, ge=-500_000, le=500_000)
    fault: PlantedFault | None = None


SimOptionsT = TypeVar("SimOptionsT", bound=SimOptions)


def simulated(rig_file: RigFile) -> dict[str, SimOptions]:
    """Return the type, seed and arm of each simulated device, by stream."""
    return {
        name: rig_file.validate(
            SimOptions,
            stream.driver.model_dump(include={"type", "seed", "arm"}),
            ("streams", name, "driver"),
        )
        for name, stream in rig_file.rig.streams.items()
        if stream.driver and stream.driver.type.startswith("sim_")
    }


def world_of(rig_file: RigFile) -> World:
    """Return the simulated world whose motion all of this rig's simulated devices measure.

    A seed on any of them holds for all, and without one it is 0. Raise a `UsageError` if they give
    different seeds.
    """
    seed = None
    for name, options in simulated(rig_file).items():
        if options.seed is not None:
            if seed not in (None, options.seed):
                cause = f"seed {options.seed} differs from the seed {seed} above"
                at = ("streams", name, "driver", "seed")
                raise rig_file.error(at, cause, "Give the seed on one device only.")
            seed = options.seed
    return World(seed or 0)


def joint_columns(rig_file: RigFile, name: str) -> list[int]:
    """Return where each of the stream's joints is among `JOINTS`.

    Raise a `UsageError` for a joint that the simulated arm lacks.
    """
    joints = rig_file.rig.streams[name].joints
    for joint in set(joints) - set(JOINTS):
        at, cause = ("streams", name, "joints"), f"the arm has no joint '{joint}'"
        raise rig_file.error(at, cause, suggest(joint, list(JOINTS)))
    return [JOINTS.index(joint) for joint in joints]


class SimDevice(Device[SimOptionsT]):
    """Sample number i is the same in every run, however late the process gets round to it.

    Only its stamp differs a little, by what the `DeviceClock` has learnt of the drifting counter.
    """

    stamp_source = StampSource.DEVICE

    def __init__(self, rig_file: RigFile, options: dict[str, SimOptionsT]) -> None:
        """Draw the device's clock drift and prepare any planted fault.

        Refuse a jitter so large that stamps would come out of order.
        """
        super().__init__(rig_file, options)
        self.world = replace(world_of(rig_file), arm=self.settings.arm - 1)
        self.drift = _MAX_DRIFT * (2 * self._constant("drift") - 1)
        self.period_ns, shortest_ns = self._intervals_ns()
        if 2e6 * self.settings.jitter_ms >= shortest_ns:
            cause = "this much jitter would put stamps out of order"
            raise self.rig_error("driver.jitter_ms", cause, f"Keep it under {shortest_ns / 2e6:g}.")
        self._planter = self.settings.fault and self._planter_for(self.settings.fault)

    def _planter_for(self, fault: PlantedFault) -> FaultPlanter:
        """Return what plants a simulated fault, or refuse a fault that this stream cannot have."""
        if fault.kind in (OF_NUMBERS if self.stream.is_image else OF_IMAGES):
            cause = f"a {self.stream.kind} stream cannot be {fault.kind}"
            remedy = "Pick another fault, or another stream."
            raise self.rig_error("driver.fault.kind", cause, remedy)
        if fault.dimension >= (count := max(len(self.stream.fields), 1)):
            cause = f"the stream has no dimension {fault.dimension}"
            raise self.rig_error("driver.fault.dimension", cause, f"Count from 0 to {count - 1}.")
        return FaultPlanter(fault)

    def between(self, start_ns: int, stop_ns: int) -> Iterator[tuple[int, Sample]]:
        """Yield (time of delivery in ns, sample) for each event in [`start_ns`, `stop_ns`).

        It does not wait for those times, and the device need not be open. Any planted fault is
        applied.
        """
        return self._samples(start_ns, stop_ns, self._warm_clock(start_ns))

    def _samples(
        self, start_ns: int, stop_ns: int, clock: DeviceClock
    ) -> Iterator[tuple[int, Sample]]:
        """Yield (time of delivery in ns, sample) for the events of a span, with any planted fault.

        `clock` stamps the samples, and learns from them.
        """
        event_ns, ticks, due_ns = self._timing(start_ns, stop_ns)
        stamp_ns = np.array(list(map(clock.stamp, ticks, due_ns)), np.int64)
        samples = zip(due_ns, self._measure(event_ns, stamp_ns), strict=True)
        return self._planter.plant(samples) if self._planter else samples

    def _warm_clock(self, start_ns: int) -> DeviceClock:
        """Return a new device clock, already fitted to simulated samples before `start_ns`.

        Its stamps are therefore exact at once.
        """
        clock = DeviceClock(1e9 / _TICK_NS, _WRAP)
        span_ns = max(_WARM_UP_SAMPLES * self.period_ns, SETTLE_NS * 5 // 4)
        _, ticks, due_ns = self._timing(start_ns - span_ns, start_ns)
        for reading in zip(ticks, due_ns, strict=True):
            clock.stamp(*reading)
        return clock

    def _timing(self, start_ns: int, stop_ns: int) -> tuple[Ints, list[int], list[int]]:
        """Return the true times, counter values and arrival times of the samples sent in a span.

        The counter is read after the simulated latency and jitter, and drifts and wraps. Times are
        in ns.
        """
        index = np.arange(start_ns // self.period_ns - 1, stop_ns // self.period_ns + 1)
        event_ns = self._event_ns(index)
        kept = (start_ns <= event_ns) & (event_ns < stop_ns) & self._is_sent(index)
        index, event_ns = index[kept], event_ns[kept]
        jitter, delay = self.world.random(f"{self.name} timing", index, 2).T
        late_ms = self.settings.latency_ms + self.settings.jitter_ms * (2 * jitter - 1)
        counted_ns = event_ns + np.rint(late_ms * 1e6).astype(np.int64)
        ticks = (counted_ns + (counted_ns * self.drift).astype(np.int64)) // _TICK_NS % _WRAP
        delay_ns = (self.settings.delivery_ms * 1e6 * delay).astype(np.int64)
        due_ns = np.maximum.accumulate(counted_ns + delay_ns)
        return event_ns, ticks.tolist(), due_ns.tolist()

    def open(self) -> None:
        """Start simulating from now with a settled clock, and drop any samples planned earlier."""
        self._planned_ns = time.time_ns()
        self.clocks[self.name] = self._warm_clock(self._planned_ns)
        self._planned: Iterator[tuple[int, Sample]] = iter(())
        self._next: tuple[int, Sample] | None = None

    def read(self) -> list[Sample]:
        """Return the simulated samples whose delivery is due, sleeping up to `MAX_BLOCK_S` for one.

        A camera gives at most one frame a call. If the wall clock is over a minute from the
        simulation, it starts again from now, and the samples skipped count as lost.
        """
        behind_ns = time.time_ns() - self._planned_ns
        if abs(behind_ns) > _CLOCK_STEP_NS:
            self.lost[self.name] += max(behind_ns, 0) // self.period_ns
            self.open()
        self._next = self._next or next(self._planned, None)
        if self._next is None and self._planned_ns < time.time_ns() + _BLOCK_NS:
            start_ns, self._planned_ns = self._planned_ns, self._planned_ns + _BLOCK_NS
            self._planned = self._samples(start_ns, self._planned_ns, self.clocks[self.name])
            self._next = next(self._planned, None)
        wait_ns = (self._next[0] if self._next else self._planned_ns) - time.time_ns()
        if wait_ns > 0:
            time.sleep(min(max(wait_ns / 1e9, _MIN_SLEEP_S), MAX_BLOCK_S))
        samples, now_ns = [], time.time_ns()
        while self._next is not None and self._next[0] <= now_ns:
            samples.append(self._next[1])
            # The next image is drawn on the next call, so that this one does not wait for it.
            self._next = None if self.stream.is_image else next(self._planned, None)
        return samples

    def _intervals_ns(self) -> tuple[int, int]:
        """Return the mean and the shortest time between two samples, with any rate error."""
        rate_hz = self.declared_rate_hz(self.name) * (1 + self.settings.rate_error_ppm / 1e6)
        period_ns = round(1e9 / rate_hz)
        return period_ns, period_ns - 1000

    def _event_ns(self, index: Ints) -> Ints:
        """Return when each numbered sample is taken, at the device's rate and phase.

        Whole microseconds, which is what an image's time code holds.
        """
        phase_ns = int(self._constant("phase") * self.period_ns)
        return (index * self.period_ns + phase_ns) // 1000 * 1000

    def _constant(self, purpose: str) -> float:
        """Return a number from 0 to 1 that is fixed by the seed, the device and the purpose."""
        return float(self.world.random(f"{self.name} {purpose}", np.zeros(1, np.int64)).item())

    def _is_sent(self, index: Ints) -> NDArray[np.bool_]:
        """Tell for each poll whether the device sends a sample. By default it always does."""
        return np.ones(len(index), bool)

    @abstractmethod
    def _measure(self, event_ns: Ints, stamp_ns: Ints) -> Iterator[Sample]:
        """Yield for each event a sample of the world at `event_ns`, which bears its `stamp_ns`."""
