"""Arrival stamps whose exposures are known."""

import numpy as np
import pytest

from rigsync.timing.exposures import steady_stamps


def ns(times_s):
    return 10**18 + np.rint(times_s * 1e9).astype(np.int64)


def arrivals(exposures_s, rng, mean_s=0.004):
    delays_s = rng.exponential(mean_s, len(exposures_s)) + 0.02 * (
        rng.random(len(exposures_s)) < 0.02
    )
    return np.maximum.accumulate(exposures_s + delays_s) + 1e-6 * np.arange(len(exposures_s)) % 1e-4


CLOCKS = {
    "steady": lambda rng: np.arange(1800) / 29.97,
    "short": lambda rng: np.arange(120) / 30.02,
    "slow": lambda rng: np.arange(600) / 10,
    "losing": lambda rng: np.flatnonzero(rng.random(1800) > 0.1) / 30,
    "pausing": lambda rng: np.r_[np.arange(700) / 30, 31.017 + np.arange(700) / 30],
    "halving": lambda rng: (
        np.r_[np.arange(600), 600 + 2 * np.arange(300), 1200 + np.arange(600)] / 30
    ),
    "changing": lambda rng: np.r_[np.arange(810) / 30, 27 + np.arange(700) / 24.3],
    "wandering": lambda rng: (t := np.arange(18_000) / 30) + 0.002 * np.sin(t / 100),
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(4))
def test_the_exposures_are_recovered(clock, seed):
    rng = np.random.default_rng(seed)
    exposures_s = CLOCKS[clock](rng)
    stamps_ns = np.sort(ns(arrivals(exposures_s, rng)))
    errors_ms = np.abs(steady_stamps(stamps_ns) - ns(exposures_s)) / 1e6
    assert np.quantile(errors_ms, 0.99) < 1


@pytest.mark.parametrize("seed", range(10))
def test_good_stamps_and_unsteady_sources_are_left(seed):
    rng = np.random.default_rng(seed)
    good_s = np.flatnonzero(rng.random(900) > 0.2) / 30
    assert steady_stamps(ns(good_s + rng.normal(0, 2e-4, len(good_s)))) is None
    for spread_s in 0.001, 0.003, 0.01:  # A loop that sleeps, and a camera that is triggered.
        assert steady_stamps(ns(np.cumsum(0.03 + rng.exponential(spread_s, 900)))) is None
    assert steady_stamps(ns(np.cumsum(rng.uniform(0.06, 0.27, 300)))) is None
