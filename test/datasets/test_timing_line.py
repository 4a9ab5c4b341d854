"""The line on timing that ends a conversion."""

from dataclasses import replace

from rigsync.datasets.timing import StreamTiming, timing_line
from rigsync.spec.vocabulary import LatencyFrom

TOP = StreamTiming("top", True, LatencyFrom.MEASURED, 89, (86.7, 86.7), 4.9, 0.0, 0.0, None)


def test_a_camera_with_one_origin_needs_no_count():
    assert timing_line([TOP]) == "Timing: top: 86.7 +/- 4.9 ms late, measured; 0.0% invalid steps."


def test_a_camera_that_is_named_twice_says_for_how_many_episodes():
    line = timing_line([TOP, replace(TOP, latency_from=LatencyFrom.SHARED, episodes=1)])
    assert "late, measured in 89 episodes; top: 86.7 +/- 4.9 ms late, shared in 1 episode;" in line
