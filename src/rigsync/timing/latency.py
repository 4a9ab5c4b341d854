"""What one episode says of a sensor's latency.

The latency is the delay at which what the sensor saw is the smoothest function of the joints. A
short episode seldom fixes it, so the result is evidence, which `latency_pool` combines.

There are three kinds of evidence. Tracked corners suit real scenes, and their error comes from
leaving out each window of 2 s in turn. The broad brightness and colour suit clean scenes with few
corners, and their error comes from leaving out each twelfth of the data. The median corner's path
through 10 s is tried where those are vague, as in slow, even motion, and its error is three times
what the likelihood says.

Force sensors are timed as brightness is. That works where the force follows the pose, as gravity on
a tool does. Contact and inertia alone give no estimate.
"""

from __future__ import annotations

from dataclasses import replace

from rigsync.timing.estimate import Doubt
from rigsync.timing.latency_corners import by_corners, by_paths
from rigsync.timing.latency_evidence import Evidence, mean_of
from rigsync.timing.latency_levels import by_levels
from rigsync.timing.traces import Trace

# The least that the joints must gain over the mere passing of time, in cost for one step of one
# level. Levels that gain little are spoilt by moved objects and shadows, and would bias corners.
_MIN_LEVEL_GAIN = 0.3
_CLEAN_LEVEL_GAIN = 0.6
_LEVELS_TRUST = 4.0  # For the same interval, the levels' error is half that of the corners.
_VAGUE_MS = 15.0  # With a larger standard error, long windows are tried in place of short ones.


def episode_evidence(trace: Trace) -> Evidence:
    """Estimate from one episode how much later a sensor's stamps are than the joints' events.

    If the episode cannot tell, as when no joint moves, the result has a `doubt` that says why.
    """
    if not trace.joints.arms:
        return Evidence(doubt=Doubt.STILL)
    trace = trace.without_repeats()
    evidence = _by_corners_and_levels(trace)
    if evidence.error_ms > _VAGUE_MS:
        return min(evidence, by_paths(trace), key=lambda fit: fit.error_ms)
    return evidence


def _by_corners_and_levels(trace: Trace) -> Evidence:
    """Estimate a sensor's delay from its tracked corners and from its levels, and average the two.

    Levels are forces, or an image's broad brightness and colour. If only one fit succeeds it is
    returned, and if neither does the result has a `doubt`.
    """
    corners = by_corners(trace)
    levels = by_levels(trace, _MIN_LEVEL_GAIN if corners.doubt else _CLEAN_LEVEL_GAIN)
    if levels.doubt:
        return levels if corners.doubt is Doubt.SCANT else corners
    if corners.doubt:
        return levels
    both = mean_of([levels, corners], (_LEVELS_TRUST, 1.0))
    return replace(
        corners, delay_ms=both.delay_ms, error_ms=both.error_ms, parts=both.parts, costs=both.costs
    )
