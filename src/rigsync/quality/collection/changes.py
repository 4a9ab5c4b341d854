"""Find what changed on the rig between episodes that ought to be alike.

Each check takes the profiles of one rig in the order of their recording. What most of them share
counts as right.

Checks:
    cameras_swapped: Two cameras that each look like the other's usual view. It asks for a review.
    unit_change: A stream that is 15 times as large or as small as usual, as degrees are among
        radians. It asks for a review.
    camera_moved: A note on a fixed camera whose view has shifted by 4% to 12% of its width. Turning
        and zooming are not found.
    zero_change: A note on a joint whose start, end and limits are all offset by one amount.
    duplicate: A note on an episode that moves exactly as an earlier one does.
    drift: A note on a joint's start or a camera's brightness that creeps one way over 10 episodes
        or more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from rigsync.quality.collection.profile import THUMBNAIL_SHAPE, Profile
from rigsync.quality.finding import Finding, Severity

Found = Iterator[tuple[Profile, Finding]]
Pixels = NDArray[np.float32]

_MOST_CANDIDATES = 60  # for the typical episode, whose search takes the square of their number
_DISTINCT_LEVELS = 8  # Two images that differ by less are the same view.
_MOST_SHIFT_PIXELS = 6
_LEAST_SHIFT_PIXELS = 2
# Radians and metres stay below this, and degrees, millimetres and encoder counts exceed it.
_SMALL_UNIT_FROM = 7.0
_UNIT_FACTOR = 15
_DRIFT_EPISODES = 10
_DRIFT_CORRELATION = 0.9


def swapped_cameras(profiles: Sequence[Profile]) -> Found:
    """Find episodes in which two cameras show each other's usual view."""
    for first, second in combinations(profiles[0].views, 2):
        pairs = np.array([[p.views[first].pixels, p.views[second].pixels] for p in profiles])
        typical = _typical(pairs)
        as_named, as_swapped = _distances(pairs, typical), _distances(pairs, typical[::-1])
        is_unusual = as_named > max(2 * float(np.median(as_named)), _DISTINCT_LEVELS)
        for number in np.flatnonzero(is_unusual & (as_swapped < as_named / 2)).tolist():
            message = f"it and '{second}' show each other's view, compared with most episodes"
            remedy = "Reject the episode, or convert it with a rig file that exchanges the two."
            yield profiles[number], _finding("cameras_swapped", "review", first, message, remedy)


def moved_cameras(profiles: Sequence[Profile]) -> Found:
    """Find episodes in which a fixed camera's view is shifted from its usual one.

    A camera counts as fixed if it is not on a head or a wrist, and most of its image stays the same
    within an episode.
    """
    for camera in profiles[0].views:
        if any(profile.views[camera].is_carried for profile in profiles):
            continue
        if np.median([p.views[camera].change for p in profiles]) > _DISTINCT_LEVELS / 2:
            continue  # It rides on the robot.
        greys = np.array([p.views[camera].pixels.mean(axis=2) for p in profiles])
        greys -= greys.mean(axis=(1, 2), keepdims=True)
        typical = _shifted(_typical(greys), 0, 0)
        shifts = list(product(range(-_MOST_SHIFT_PIXELS, _MOST_SHIFT_PIXELS + 1), repeat=2))
        misfits = np.array([_distances(_shifted(greys, *shift), typical) for shift in shifts])
        for profile, own in zip(profiles, misfits.T, strict=True):
            pixels = np.hypot(*shifts[own.argmin()])
            if pixels >= _LEAST_SHIFT_PIXELS and own.min() < 0.6 * own[shifts.index((0, 0))]:
                share = pixels / THUMBNAIL_SHAPE[1]
                message = f"its view lies {share:.0%} of its width from that of most episodes"
                remedy = "Fix its mount, unless the policy is to learn from several views."
                yield profile, _finding("camera_moved", "note", camera, message, remedy)


def changed_units(profiles: Sequence[Profile]) -> Found:
    """Find episodes whose joint values are so far off the others' that their unit must differ."""
    for stream, names in joints_by_stream(profiles[0]).items():
        lows, highs = (figures(profiles, names, field) for field in ("low", "high"))
        sizes, spans = np.maximum(-lows, highs).max(axis=1), (highs - lows).max(axis=1)
        typical = float(np.median(sizes))
        for profile, size, span in zip(profiles, sizes, spans, strict=True):
            small, large = sorted((size, typical))
            # An arm that rests near zero is small in every unit.
            is_telling = small > 0.1 and span > size / 4
            if is_telling and small < _SMALL_UNIT_FROM < large and large > _UNIT_FACTOR * small:
                what = "larger" if size > typical else "smaller"
                message = f"its values are far {what} than in most episodes, as in another unit"
                remedy = "Reject the episode, or convert the episodes of each unit apart."
                yield profile, _finding("unit_change", "review", stream, message, remedy)


def changed_zeros(profiles: Sequence[Profile]) -> Found:
    """Find episodes in which a joint is offset throughout, as after a new calibration."""
    for stream, names in joints_by_stream(profiles[0]).items():
        lows, highs, firsts, lasts = (
            figures(profiles, names, field) for field in ("low", "high", "first", "last")
        )
        scales = joint_scales(profiles, names)
        # A new zero moves the start, the end and both limits by one amount. A new motion does not.
        offsets = np.array(
            [poses - np.median(poses, axis=0) for poses in (lows, highs, firsts, lasts)]
        )
        offset = offsets.mean(axis=0)
        usual = np.median(np.abs(offset), axis=0)
        is_far = np.abs(offset) > np.maximum(scales / 4, 8 * usual)
        is_even = np.ptp(offsets, axis=0) < np.abs(offset) / 2
        is_used = highs - lows > scales / 4
        for number, column in np.argwhere(is_far & is_even & is_used):
            message = f"{names[column]} lies {offset[number, column]:+.3g} from most episodes"
            remedy = "If the joint was calibrated anew, do not train on both calibrations."
            yield profiles[number], _finding("zero_change", "note", stream, message, remedy)


def duplicates(profiles: Sequence[Profile]) -> Found:
    """Find episodes that move exactly as an earlier one does."""
    first_with: dict[str, Profile] = {}
    for profile in profiles:
        first = first_with.setdefault(profile.motion, profile)
        if profile.motion and first is not profile:
            message = f"it moves exactly as {first.name} does"
            remedy = "Reject this one, or it counts twice in training."
            yield profile, _finding("duplicate", "note", None, message, remedy)


def drift(profiles: Sequence[Profile]) -> Found:
    """Find a joint's starting point, or a camera's brightness, that creeps one way over episodes.

    The profiles must be in the order of recording, and the finding goes to the last. Fewer than
    `_DRIFT_EPISODES` give none.
    """
    if len(profiles) < _DRIFT_EPISODES:
        return
    courses = [
        (camera, "its brightness", [p.views[camera].pixels.mean() for p in profiles], 255.0)
        for camera in profiles[0].views
    ]
    for stream, names in joints_by_stream(profiles[0]).items():
        starts, scales = figures(profiles, names, "first"), joint_scales(profiles, names)
        for name, values, scale in zip(names, starts.T, scales, strict=True):
            courses.append((stream, f"the start of {name}", values, scale))
    order = np.linspace(0, 1, len(profiles))
    for stream, what, values, scale in courses:
        change = np.polyfit(order, values, 1)[0]
        if abs(change) > max(scale / 10, 1e-6) and _correlation(order, values) > _DRIFT_CORRELATION:
            message = f"{what} creeps by {change:+.3g} from the first episode to the last"
            remedy = "Look for a loose mount, a slipping joint or changing light."
            yield profiles[-1], _finding("drift", "note", stream, message, remedy)


def dead_dimensions(profiles: Sequence[Profile]) -> Found:
    """Find the dimensions that no episode moves, and yield that finding for every episode."""
    for stream, names in profiles[0].constant.items():
        dead = [name for name in names if all(name in p.constant.get(stream, ()) for p in profiles)]
        if dead:
            message = f"no episode moves {', '.join(dead)}"
            remedy = "Leave it out: trainers divide by its range."
            for profile in profiles:
                yield profile, _finding("dead_dimension", "note", stream, message, remedy)


CHECKS: tuple[Callable[[Sequence[Profile]], Found], ...] = (
    swapped_cameras,
    moved_cameras,
    changed_units,
    changed_zeros,
    duplicates,
    drift,
    dead_dimensions,
)


def joint_scales(profiles: Sequence[Profile], names: Sequence[str]) -> NDArray[np.float64]:
    """Return the median range, over these episodes, of each named joint of one stream.

    None is below a quarter of the largest, or the noise of a joint that hardly moves would look
    large.
    """
    spans = np.median(figures(profiles, names, "high") - figures(profiles, names, "low"), axis=0)
    return np.asarray(np.maximum(spans, spans.max() / 4))


def joints_by_stream(profile: Profile) -> dict[str, list[str]]:
    """Group the names of an episode's joints by their stream.

    Grippers are left out, since where they stand depends on what they hold.
    """
    streams: dict[str, list[str]] = {}
    for name, joint in profile.joints.items():
        if not joint.is_gripper:
            streams.setdefault(joint.stream, []).append(name)
    return streams


def figures(profiles: Sequence[Profile], names: Sequence[str], field: str) -> NDArray[np.float64]:
    """Return the attribute `field`, such as "low", of these joints, shaped (episodes, joints)."""
    return np.array([[getattr(p.joints[name], field) for name in names] for p in profiles])


def _typical(images: Pixels) -> Pixels:
    """Return the image that is most like the others. Their mean would blend two views.

    Of many images, only an evenly spaced sample is compared.
    """
    candidates = images[:: -(-len(images) // _MOST_CANDIDATES)]
    totals = [_distances(candidates, candidate).sum() for candidate in candidates]
    return np.asarray(candidates[np.argmin(totals)])


def _distances(images: Pixels, reference: Pixels) -> NDArray[np.float32]:
    """Return each image's mean absolute pixel difference from a reference image."""
    return np.asarray(np.abs(images - reference).reshape(len(images), -1).mean(axis=1))


def _shifted(images: Pixels, down: int, right: int) -> Pixels:
    """Crop `_MOST_SHIFT_PIXELS` off each side of grey images, with the crop moved by so much."""
    (height, width), margin = images.shape[-2:], _MOST_SHIFT_PIXELS
    return images[
        ..., margin + down : height - margin + down, margin + right : width - margin + right
    ]


def _correlation(order: NDArray[np.float64], values: Sequence[float]) -> float:
    """Return the absolute Pearson correlation of values with their order."""
    return abs(float(np.corrcoef(order, values)[0, 1]))


def _finding(
    check: str, severity: Severity, stream: str | None, message: str, remedy: str
) -> Finding:
    """Make a finding with no time span, about one stream or, with None, the whole episode."""
    return Finding(check=check, severity=severity, stream=stream, message=message, remedy=remedy)
