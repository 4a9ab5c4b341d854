"""The translator against counters whose true times are known."""

import numpy as np
import pytest

from rigsync.timing.device_clock import DeviceClock

START_NS, SECOND_NS, LEAST_DELAY_NS = 1_800_000_000 * 10**9, 10**9, 2_000_000


class Counter:
    """Samples as arrays, which a test changes before it asks for the errors."""

    def __init__(self, rate_hz=200, seconds=20, tick_hz=1e6, wrap=2**32, ppm=100, seed=0):
        random = np.random.default_rng(seed)
        self.at_s = np.arange(round(seconds * rate_hz)) / rate_hz
        self.true_ns = START_NS + LEAST_DELAY_NS + np.rint(self.at_s * 1e9).astype(np.int64)
        self.arrival_ns = self.true_ns + random.integers(0, 5_000_000, len(self.at_s))
        self.epoch_ns = np.zeros_like(self.true_ns)
        self.ticks = (self.at_s * tick_hz * (1 + ppm / 1e6) + random.random()).astype(np.int64)
        self.ticks += (wrap or 0) - round(12 * tick_hz)  # Wraps while it is being scored.
        self.wrap, self.clock = wrap, DeviceClock(tick_hz, wrap)

    def during(self, start_s, stop_s=np.inf):
        return (start_s <= self.at_s) & (self.at_s < stop_s)

    def errors_ms(self, kept=slice(None)):
        ticks = self.ticks % self.wrap if self.wrap else self.ticks
        arrival_ns = np.maximum.accumulate(self.arrival_ns) + self.epoch_ns
        columns = (each[kept].tolist() for each in (ticks, arrival_ns, self.epoch_ns))
        self.stamps_ns = np.array(list(map(self.clock.stamp, *columns)))
        assert (self.stamps_ns <= arrival_ns[kept] + 1000).all()
        return np.abs(self.stamps_ns - (self.true_ns + self.epoch_ns)[kept]) / 1e6

    @property
    def backward(self):
        return int((np.diff(self.stamps_ns) <= 0).sum())


@pytest.mark.parametrize(("rate_hz", "limit_ms"), [(200, 0.2), (30, 0.5)])
def test_each_run_is_within_the_limit_after_ten_seconds(rate_hz, limit_ms):
    for seed in range(10):
        counter = Counter(rate_hz, ppm=100 * (-1) ** seed, seed=seed)
        assert np.percentile(counter.errors_ms()[counter.during(10)], 99) < limit_ms
        assert (counter.clock.resets, counter.backward, counter.clock.settled) == (0, 0, True)


@pytest.mark.parametrize(
    ("rate_hz", "seconds", "tick_hz", "wrap", "ppm", "limit_ms"),
    [
        pytest.param(200, 80, 1000, 2**15, -5000, 1.1, id="whole milliseconds in 15 bits"),
        pytest.param(1000, 15, 7000, 2**32, 5000, 0.2, id="a sample counter 0.5% fast"),
        pytest.param(1000, 15, 7000, None, -5000, 0.2, id="0.5% slow, and no wrap"),
        pytest.param(2000, 15, 1000, 2**15, 100, 1.1, id="polled faster than it ticks"),
    ],
)
def test_the_counters_of_real_devices(rate_hz, seconds, tick_hz, wrap, ppm, limit_ms):
    counter = Counter(rate_hz, seconds, tick_hz, wrap, ppm)
    assert counter.errors_ms()[counter.during(10)].max() < limit_ms
    assert counter.clock.drift_ppm == pytest.approx(ppm, abs=30)
    assert (counter.clock.resets, counter.backward) == (0, 0)


@pytest.mark.parametrize("stall_s", [0.05, 0.5, 8])
def test_a_burst_after_a_stall_keeps_its_true_times(stall_s):
    counter = Counter()
    counter.arrival_ns[counter.during(6, 6 + stall_s)] = START_NS + round((6 + stall_s) * 1e9)
    counter.arrival_ns = np.maximum(counter.arrival_ns, counter.true_ns)
    assert counter.errors_ms()[counter.during(6)].max() < 0.2
    assert (counter.clock.resets, counter.backward) == (0, 0)


def test_a_backlog_at_the_start_is_no_reset_and_is_soon_forgotten():
    counter = Counter()
    counter.arrival_ns[counter.during(0, 1)] = START_NS + SECOND_NS
    assert counter.errors_ms()[counter.during(4)].max() < 0.2
    assert (counter.clock.resets, counter.backward) == (0, 0)


def test_wraps_that_pass_in_a_silence_are_counted():
    counter = Counter(100, 100, 1000, 2**15, ppm=3000)
    kept = ~counter.during(15, 90)
    assert counter.errors_ms(kept)[-1000:].max() < 2
    assert counter.clock.resets == 0


@pytest.mark.parametrize(
    ("wrap", "jump_s"), [(2**32, -1000), (2**32, 5), (None, -8), (2**32, -0.5), (2**32, -1.5)]
)
def test_a_reset_is_counted_and_stamps_recover_in_order(wrap, jump_s):
    # The device is away for a second. A small jump back looks like a backlog at first.
    counter = Counter(wrap=wrap)
    counter.ticks[counter.during(9)] += round(jump_s * 1e6)
    errors_ms = counter.errors_ms(~counter.during(8, 9))
    assert (counter.clock.resets, counter.backward, counter.clock.settled) == (1, 0, True)
    assert errors_ms[-1000:].max() < 0.2
    assert jump_s == -0.5 or errors_ms.max() < 5


def test_a_counter_that_sticks_gives_arrival_times_and_says_so():
    counter = Counter(seconds=6)
    counter.ticks[counter.during(4)] = counter.ticks[799]
    assert counter.errors_ms().max() < 120
    assert (counter.clock.resets, counter.clock.settled) == (1, False)


@pytest.mark.parametrize("step_s", [37, -37, 0.003, -0.02])
def test_stamps_follow_a_step_of_the_host_clock_at_once(step_s):
    counter = Counter()
    counter.epoch_ns[counter.during(12)] = round(step_s * 1e9)
    assert counter.errors_ms()[counter.during(10)].max() < 0.2
    assert (counter.clock.resets, counter.backward) == (0, step_s < 0)


def test_swapped_packets_keep_their_true_times():
    counter = Counter()
    counter.arrival_ns[3000] = counter.arrival_ns[3001]
    for each in counter.ticks, counter.true_ns:
        each[[3000, 3001]] = each[[3001, 3000]]
    assert counter.errors_ms()[counter.during(10)].max() < 0.2
    assert (counter.clock.resets, counter.backward) == (0, 1)


def test_a_drift_that_changes_is_followed():
    counter = Counter(100, 100)
    counter.ticks += (np.maximum(counter.at_s - 40, 0) * 50).astype(np.int64)
    assert counter.errors_ms()[counter.during(80)].max() < 0.2
    assert counter.clock.drift_ppm == pytest.approx(150, abs=5)


def test_it_is_not_settled_at_first():
    counter = Counter(seconds=1)
    assert counter.errors_ms().max() < 5
    assert not counter.clock.settled
