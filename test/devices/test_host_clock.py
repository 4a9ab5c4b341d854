import time

import pytest

from rigsync.devices import host_clock
from rigsync.devices.stamp_watch import StampWatch
from rigsync.timing.device_clock import DeviceClock


class Time:
    """Stands in for the `time` module, because no test may set the machine's clock."""

    steady_ns, epoch_ns, reading_takes_ns = 0, 10**18, 50

    def monotonic_ns(self):
        self.steady_ns += self.reading_takes_ns
        return self.steady_ns

    def time_ns(self):
        return self.monotonic_ns() + self.epoch_ns


@pytest.fixture
def clocks(monkeypatch):
    monkeypatch.setattr(host_clock, "time", Time())
    return host_clock.time


def test_the_real_clock_is_read_and_shows_no_step():
    clock = host_clock.HostClock()
    for _ in range(10_000):
        assert time.time_ns() - 200_000 <= clock.now()[0] <= time.time_ns() + 200_000
    assert clock.steps == 0


def test_a_step_is_measured_and_a_preemption_is_none(clocks):
    clock = host_clock.HostClock()
    clocks.reading_takes_ns = 10**9
    assert (clock.now()[1], clock.steps) == (10**18, 0)
    clocks.reading_takes_ns = 50
    clocks.epoch_ns -= 300_000
    assert (clock.now()[1], clock.steps, clock.last_step_ns) == (clocks.epoch_ns, 1, -300_000)


def test_every_doubt_about_a_streams_stamps_is_counted(clocks):
    watch, device = StampWatch(), DeviceClock(1000)
    for sample in range(50):
        if sample == 30:
            clocks.epoch_ns -= 10**9
        ticks = sample % 45 * 100
        stamp_ns = device.stamp(ticks, clocks.epoch_ns + sample * 10**8, clocks.epoch_ns)
        watch.see(stamp_ns, device)
    assert watch.faults(device).model_dump(exclude_unset=True) == {
        "device_resets": 1,
        "clock_steps": 1,
        "backward_stamps": 1,
        "unsettled_stamps": 20 + 5,
    }
