"""Tell a clock that was set back from samples that merely came out of order."""

from __future__ import annotations

import numpy as np

from rigsync.timing.sampling import Times

_LEAST_FALL_NS = 250_000_000


def restart_s(times_ns: Times) -> float:
    """Return by how many seconds a clock went back and ran over the same times again, or else 0.

    `times_ns` are in the order of arrival, and sorting them would mix the two runs. The first such
    fall is given. One of 0.25 s or less does not count, and nor do samples that are only out of
    order.
    """
    falls_ns = times_ns[:-1] - times_ns[1:]
    for row in np.flatnonzero(falls_ns > _LEAST_FALL_NS)[:10] + 1:
        before, after = times_ns[:row], times_ns[row:]
        before, after = before[before >= times_ns[row]], after[after <= times_ns[row - 1]]
        # Shuffled arrival falls all the time, and a late block fills a hole that it left.
        is_orderly = (falls_ns > 0).mean() < 0.1 and min(len(before), len(after)) >= 5
        if is_orderly and before.min() < np.median(after):
            return float(falls_ns[row - 1] / 1e9)
    return 0.0
