"""Rank demonstrations by how far each stands out from the others of its task.

A rank is advice. Motion cannot show whether a task succeeded, or whether the right object was used.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigsync.quality.collection.changes import figures, joint_scales, joints_by_stream
from rigsync.quality.collection.profile import Profile

# In robust standard deviations. Dozens of measures are taken, so a lower limit would name anyone.
NOTABLE_SCORE = 4.0
# So many episodes with one deviation are no outliers. In the G1 dataset, 21 of 93 share one.
_MIN_GROUP_EPISODES = 5
_MIN_GROUP_SHARE = 0.1
# It ranks a group's episodes after all that stand out by themselves, and before the rest.
_SHARED_SCORE = 3.9


@dataclass(frozen=True)
class Rank:
    """`place` 1 is the worst. `score` is its largest deviation, and `reasons` the notable ones.

    `shared` are the deviations that it has in common with a large group of episodes.
    """

    place: int
    score: float
    reasons: tuple[str, ...]
    shared: tuple[str, ...] = ()


class Deviation(NamedTuple):
    score: float
    reason: str
    is_shared: bool = False


class Measure(NamedTuple):
    """One figure for each episode. Only one of a `kind` is given as a reason.

    Differences below `least_spread` mean nothing, however alike the episodes are. `bad_sign` is 1
    where more is worse, -1 where less is, and 0 where both are.
    """

    kind: str
    wording: str
    values: NDArray[np.float64]
    least_spread: float
    bad_sign: int = 1


def deviations(profiles: Sequence[Profile]) -> list[list[Deviation]]:
    """List for each episode how far it is from the others, in robust standard deviations.

    Each list has the largest deviation of every kind, such as length or jerk, the largest first.
    One that a large group of episodes shares is listed apart, with a fixed score.
    """
    largest: list[dict[tuple[str, bool], Deviation]] = [{} for _ in profiles]
    for measure in (*_of_time(profiles), *_of_joints(profiles), *_of_cameras(profiles)):
        for number, deviation in _deviations_in(measure):
            key = measure.kind, deviation.is_shared
            if key not in largest[number] or deviation.score > largest[number][key].score:
                largest[number][key] = deviation
    return [sorted(own.values(), reverse=True) for own in largest]


def ranked(by_episode: dict[str, list[Deviation]]) -> dict[str, Rank]:
    """Return each episode's rank by its id, with place 1 for the largest deviation.

    The episodes may be of several tasks. Each one's list must have its largest deviation first.
    """
    worst_first = sorted(by_episode, key=lambda episode_id: -by_episode[episode_id][0].score)
    ranks = {}
    for place, episode_id in enumerate(worst_first, 1):
        own = by_episode[episode_id]
        reasons = tuple(deviation.reason for deviation in own if deviation.score >= NOTABLE_SCORE)
        shared = tuple(deviation.reason for deviation in own if deviation.is_shared)
        ranks[episode_id] = Rank(place, round(own[0].score, 1), reasons, shared)
    return ranks


def _deviations_in(measure: Measure) -> Iterator[tuple[int, Deviation]]:
    """Yield the episodes' deviations in one measure, each with its episode's number.

    Where many episodes deviate to one side, as after a change of the rig or of the operator, they
    share that deviation, and each stands out only as far as it does from that group.
    """
    values = measure.values
    typical = float(np.median(values))
    scores = _scores(measure, values)
    is_notable = scores >= NOTABLE_SCORE

    def reason(value: float) -> str:
        return f"{measure.wording.replace('#', _figure(value), 1)} (usual {_figure(typical)})"

    for is_on_side in values > typical, values < typical:
        group = np.flatnonzero(is_notable & is_on_side)
        if len(group) >= max(_MIN_GROUP_EPISODES, _MIN_GROUP_SHARE * len(values)):
            shared = Deviation(_SHARED_SCORE, reason(float(np.median(values[group]))), True)
            yield from ((number, shared) for number in group.tolist())
            scores[group] = _scores(measure, values[group])
    for number, score in enumerate(scores.tolist()):
        yield number, Deviation(score, reason(values[number]))


def _scores(measure: Measure, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how much worse than their median these values are, in robust standard deviations."""
    offsets = values - np.median(values)
    # Two thirds of a normal distribution lie within one deviation. A wider share than the
    # usual half keeps a whole second session from standing out episode by episode.
    deviation = np.quantile(np.abs(offsets), 2 / 3, method="nearest")
    spread = max(deviation, measure.least_spread, 1e-9)
    return np.asarray(
        (offsets * measure.bad_sign if measure.bad_sign else np.abs(offsets)) / spread
    )


def _figure(value: float) -> str:
    """Write a number with three significant digits and no exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def _of_time(profiles: Sequence[Profile]) -> Iterator[Measure]:
    """Yield the episodes' lengths and pauses, as measures by which to rank them."""
    lengths_s = np.array([profile.length_s for profile in profiles])
    yield Measure("length", "lasts # s", lengths_s, float(np.median(lengths_s)) / 10, bad_sign=0)
    yield Measure("pauses", "pauses for # s", np.array([p.paused_s for p in profiles]), 0.4)


def _of_joints(profiles: Sequence[Profile]) -> Iterator[Measure]:
    """Yield the measures of each joint and gripper, over all these episodes."""
    for names in joints_by_stream(profiles[0]).values():
        for name, scale in zip(names, joint_scales(profiles, names), strict=True):
            for field, wording, least_share, bad_sign in (
                ("shake", "shaking of # in", 0.002, 1),
                ("jerk", "jerk of # per s^3 in", 10.0, 1),
                ("tracking_error", "tracking error of # in", 0.02, 1),
                ("first", "starts at # in", 0.25, 0),
                ("last", "ends at # in", 0.25, 0),
            ):
                values = figures(profiles, [name], field)[:, 0]
                # Of a measure that cannot be negative, half as much again is not yet notable.
                least = max(least_share * scale, np.median(values) / 6 if bad_sign else 0)
                yield Measure(field, f"{wording} {name}", values, least, bad_sign)
    yield from _of_grasps(profiles)


def _of_grasps(profiles: Sequence[Profile]) -> Iterator[Measure]:
    """Yield the episodes' counts of grasps by gripper, as measures by which to rank them."""
    streams = {name: joint.stream for name, joint in profiles[0].joints.items() if joint.is_gripper}
    for stream in dict.fromkeys(streams.values()):
        names = [name for name in streams if streams[name] == stream]
        spans = figures(profiles, names, "high") - figures(profiles, names, "low")
        # The noise of a gripper or a finger that is not used goes to and fro too.
        grasps = np.where(spans > spans.max() / 3, figures(profiles, names, "grasps"), 0)
        for name, counts in zip(names, grasps.T, strict=True):
            least = max(float(np.median(counts)) / 4, 0.45)
            yield Measure("grasps", f"# grasps with {name}", counts, least)


def _of_cameras(profiles: Sequence[Profile]) -> Iterator[Measure]:
    """Yield the sharpness and brightness of each camera, over all these episodes."""
    for camera in profiles[0].views:
        views = [profile.views[camera] for profile in profiles]
        sharpness = np.array([view.sharpness for view in views])
        shares = 100 * sharpness / max(float(np.median(sharpness)), 1e-9)
        yield Measure("blur", f"#% sharpness in {camera}", shares, 8.0, bad_sign=-1)
        brightness = np.array([view.pixels.mean() for view in views])
        yield Measure("exposure", f"brightness of # in {camera}", brightness, 8.0, bad_sign=0)
