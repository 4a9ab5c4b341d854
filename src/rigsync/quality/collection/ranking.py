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


@dataclass(frozen=True)
class Rank:
    """`place` 1 is the worst. `score` is its largest deviation, and `reasons` the notable ones."""

    place: int
    score: float
    reasons: tuple[str, ...]


class Deviation(NamedTuple):
    score: float
    reason: str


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
    """Return each episode's largest deviation of every kind, the largest first."""
    largest: list[dict[str, Deviation]] = [{} for _ in profiles]
    for measure in (*_of_time(profiles), *_of_joints(profiles), *_of_cameras(profiles)):
        typical = float(np.median(measure.values))
        offsets = measure.values - typical
        # Two thirds of a normal distribution lie within one deviation. A wider share than the
        # usual half keeps a whole second session from standing out episode by episode.
        deviation = np.quantile(np.abs(offsets), 2 / 3, method="nearest")
        spread = max(deviation, measure.least_spread, 1e-9)
        scores = (offsets * measure.bad_sign if measure.bad_sign else np.abs(offsets)) / spread
        for own, value, score in zip(largest, measure.values, scores.tolist(), strict=True):
            if measure.kind not in own or score > own[measure.kind].score:
                wording = measure.wording.replace("#", _figure(value), 1)
                reason = f"{wording} (usual {_figure(typical)})"
                own[measure.kind] = Deviation(score, reason)
    return [sorted(own.values(), reverse=True) for own in largest]


def ranked(by_episode: dict[str, list[Deviation]]) -> dict[str, Rank]:
    """Order episodes, which may be of several tasks, by their largest deviation."""
    worst_first = sorted(by_episode, key=lambda episode_id: -by_episode[episode_id][0].score)
    return {
        episode_id: Rank(
            place,
            round(by_episode[episode_id][0].score, 1),
            tuple(
                deviation.reason
                for deviation in by_episode[episode_id]
                if deviation.score >= NOTABLE_SCORE
            ),
        )
        for place, episode_id in enumerate(worst_first, 1)
    }


def _figure(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def _of_time(profiles: Sequence[Profile]) -> Iterator[Measure]:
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
    for name in (name for name, joint in profiles[0].joints.items() if joint.is_gripper):
        spans = np.subtract(*(figures(profiles, [name], end)[:, 0] for end in ("high", "low")))
        # The noise of a gripper that is not used goes to and fro too.
        grasps = figures(profiles, [name], "grasps")[:, 0] * (spans > spans.max() / 3)
        yield Measure("grasps", f"# grasps with {name}", grasps, max(np.median(grasps) / 4, 0.45))


def _of_cameras(profiles: Sequence[Profile]) -> Iterator[Measure]:
    """Yield the sharpness and brightness of each camera, over all these episodes."""
    for camera in profiles[0].views:
        views = [profile.views[camera] for profile in profiles]
        sharpness = np.array([view.sharpness for view in views])
        shares = 100 * sharpness / max(float(np.median(sharpness)), 1e-9)
        yield Measure("blur", f"#% sharpness in {camera}", shares, 8.0, bad_sign=-1)
        brightness = np.array([view.pixels.mean() for view in views])
        yield Measure("exposure", f"brightness of # in {camera}", brightness, 8.0, bad_sign=0)
