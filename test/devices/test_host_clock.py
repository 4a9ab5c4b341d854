import time
from collections import Counter
from types import SimpleNamespace

import pytest

from rigsync.devices import host_clock
from rigsync.devices.device import Measurement
from rigsync.devices.link import DeviceLink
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
    clock = DeviceClock(1000)
    device = SimpleNamespace(clocks={"s": clock}, lost=Counter(), stamp_source="device")
    device.open, device.diagnostics = lambda: None, lambda _: {}
    device.read = lambda: [Measurement("s", stamp_ns, [])]
    link = DeviceLink(device, print)
    for sample in range(50):
        if sample == 30:
            clocks.epoch_ns -= 10**9
        ticks = sample % 45 * 100
        stamp_ns = clock.stamp(ticks, clocks.epoch_ns + sample * 10**8, clocks.epoch_ns)
        link.read()
    status = link.status("s")
    assert (status.device_resets, status.clock_steps, status.backward_stamps) == (1, 1, 1)
    assert (status.unsettled_stamps, status.published) == (20 + 5, 50)
