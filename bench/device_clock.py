"""The error and cost of device clock translation: python bench/device_clock.py

Arrivals have a uniform jitter of 0 to 5 ms. The error is taken apart from the least delay, from 10
s to 30 s of 50 simulated runs.
"""

import time

import numpy as np

from rigsync.timing.device_clock import DeviceClock

SEEDS, SECONDS, SCORED_FROM_S, JITTER_NS = 50, 30, 10, 5_000_000
CASES = [  # Sample rate, tick rate, wrap, drift in ppm.
    (200, 1e6, 2**32, 100),
    (30, 1e6, 2**32, 100),
    (1000, 7000, 2**32, 5000),
    (200, 1000, 2**15, 5000),
]

for rate_hz, tick_hz, wrap, ppm in CASES:
    errors_ms, spent_s = [], 0.0
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        true_ns = np.rint(np.arange(SECONDS * rate_hz) * 1e9 / rate_hz).astype(np.int64)
        speed = tick_hz / 1e9 * (1 + (-1) ** seed * ppm / 1e6)
        ticks = (true_ns * speed + random.uniform(0, wrap)).astype(np.int64) % wrap
        arrivals_ns = np.maximum.accumulate(true_ns + random.integers(0, JITTER_NS, len(ticks)))
        began_s = time.process_time()
        stamps_ns = list(
            map(DeviceClock(tick_hz, wrap).stamp, ticks.tolist(), arrivals_ns.tolist())
        )
        spent_s += time.process_time() - began_s
        errors_ms.append(np.abs(stamps_ns - true_ns)[SCORED_FROM_S * rate_hz :] / 1e6)
    print(
        f"{rate_hz} Hz, {tick_hz:.0f} ticks/s, {ppm} ppm: "
        f"99th percentile {np.percentile(errors_ms, 99):.3f} ms, "
        f"in the worst run {np.percentile(errors_ms, 99, axis=1).max():.3f} ms; "
        f"{spent_s / SEEDS / len(ticks) * 1e6:.1f} us a sample"
    )
