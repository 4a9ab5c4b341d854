"""Find the demonstrations in a long recording from the robot's rests, for `--cut idle`."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rigsync.episodes.recording import Recording
from rigsync.spec.errors import RejectedError
from rigsync.spec.options import Bounds
from rigsync.spec.vocabulary import Kind
from rigsync.timing.activity import moving
from rigsync.timing.align import runs
from rigsync.timing.sampling import Values

# A grid of its own, so that a camera's measured latency moves no cut and changes no episode's id.
_GRID_HZ = 20
# Only its length marks a rest: real demonstrations begin at poses that lie too far apart to tell.
_SHORTEST_REST_S = 2.0
_TWITCH_SHARE = 0.15  # of how far the robot moves in the whole recording
_MARGIN_S = 0.5


def demonstrations_in(recording: Recording) -> list[Bounds]:
    """Cut a recording at the robot's long rests, and return each demonstration's start and end.

    They are in seconds from the first message, with `_MARGIN_S` added at either end. Raise a
    `RejectedError` if there are no joints or poses, or no motion.
    """
    kinds = Kind.JOINTS, Kind.POSE, Kind.GRIPPER
    states = [recording.series[n] for n in recording.rig.of_kind(*kinds) if n in recording.series]
    if not states:
        raise RejectedError("--cut idle needs joints or a pose", "Give the times instead.")
    last_s = max(series.stamps_ns[-1] - recording.origin_ns for series in states) / 1e9
    times_s = np.arange(0, last_s, 1 / _GRID_HZ)
    columns = [
        np.interp(times_s, (series.stamps_ns - recording.origin_ns) / 1e9, column)
        for series in states
        for column in series.values.T
    ]
    if not (spans := spans_between_rests(np.column_stack(columns))):
        raise RejectedError("--cut idle finds no motion", "Check the rig file's joints.")
    return [
        (max(first / _GRID_HZ - _MARGIN_S, 0.0), min(end / _GRID_HZ + _MARGIN_S, last_s))
        for first, end in spans
    ]


def spans_between_rests(values: Values) -> list[tuple[int, int]]:
    """Return the first row, and the row after the last, of each stretch between long rests.

    `values` has `_GRID_HZ` rows a second, and a column for each joint. A rest lasts at least
    `_SHORTEST_REST_S`. A stretch that moves little, compared with the whole, is left out.
    """
    still = runs(~moving(values, _GRID_HZ))
    rests = [(first, end) for first, end in still if end - first >= _SHORTEST_REST_S * _GRID_HZ]
    between = pairwise([(0, 0), *rests, (len(values), len(values))])
    spans = [(first, end) for (_, first), (end, _) in between if first < end]
    least = _TWITCH_SHARE * np.ptp(values, axis=0).max()
    return [(first, end) for first, end in spans if np.ptp(values[first:end], axis=0).max() > least]
