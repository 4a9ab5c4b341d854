"""The latencies of each bag of one session, from as few of its bags as will tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from rigsync.calibration.evidence import BagMotion, pooled
from rigsync.timing.estimate import Estimate, agreeing_groups

NARROW_MS = 1.0
ENOUGH_S = 240.0  # Of motion, for one result. What that leaves open, more would hardly settle.
_FIRST_S = 60.0
_PROBE_EVERY = 25


def session_latencies(
    names: Sequence[str],
    seconds: Sequence[float],
    read: Callable[[list[int]], Iterable[BagMotion]],
    reads_all: bool = False,
) -> list[dict[str, Estimate]]:
    """For each bag in the order recorded, each stream's latency against the joints' events.

    `seconds` are the bags' lengths, and `read` gives the motion of those with these numbers. The
    ends and the middle are read first. Where two disagree, halving finds the bag at which the
    latency changed. Then more are read wherever a camera's result is still wide.
    """
    count, motions = len(seconds), dict[int, BagMotion]()
    estimates: dict[tuple[str, tuple[int, ...]], Estimate] = {}

    def estimate(name: str, stretch: range) -> Estimate:
        """From the bags that were read, as evenly spread as `ENOUGH_S` allows."""
        known = [number for number in stretch if number in motions]
        chosen = tuple(sorted(_until(ENOUGH_S, _spread(known), seconds)))
        if (name, chosen) not in estimates:
            estimates[name, chosen] = pooled(name, [motions[number] for number in chosen])
        return estimates[name, chosen]

    probes = max(3 + count // _PROBE_EVERY, int(_FIRST_S / max(sum(seconds) / count, 1)) + 1)
    wanted = set(range(count) if reads_all else _spread(range(count))[:probes])
    while wanted:
        motions |= zip(sorted(wanted), read(sorted(wanted)), strict=True)
        wanted = {n for name in names for n in _halfway(_groups(name, motions), motions)}
        for name in () if wanted else names:
            for stretch in _stretches(_groups(name, motions), count):
                have_s = sum(seconds[number] for number in stretch if number in motions)
                is_camera = any(m.rig and m.rig.streams[name].is_picture for m in motions.values())
                if is_camera and (estimate(name, stretch).uncertainty_ms or np.inf) > NARROW_MS:
                    unread = [number for number in _spread(stretch) if number not in motions]
                    wanted.update(_until(min(have_s, ENOUGH_S - have_s), unread, seconds))
    found: list[dict[str, Estimate]] = [{} for _ in range(count)]
    for name in names:
        for stretch in _stretches(_groups(name, motions), count):
            for number in stretch:
                found[number][name] = estimate(name, stretch)
    return found


def _groups(name: str, motions: dict[int, BagMotion]) -> list[tuple[int, int]]:
    """Each bag that tells anything by itself, with the number of the group that it agrees with."""
    numbers = [number for number in sorted(motions) if name in motions[number].alone]
    groups = agreeing_groups([motions[number].alone[name] for number in numbers])
    return sorted((numbers[at], group) for group, members in enumerate(groups) for at in members)


def _halfway(groups: list[tuple[int, int]], motions: dict[int, BagMotion]) -> Iterator[int]:
    for (before, one), (after, other) in pairwise(groups):
        unread = [number for number in range(before, after) if number not in motions]
        if one != other and unread:
            yield unread[len(unread) // 2]


def _stretches(groups: list[tuple[int, int]], count: int) -> list[range]:
    """A bag that tells nothing, and lies where the latency changed, is a stretch of its own."""
    runs = [[number for number, _ in run] for _, run in groupby(groups, lambda each: each[1])]
    edges = [edge for one, other in pairwise(runs) for edge in range(one[-1] + 1, other[0] + 1)]
    return [range(first, end) for first, end in pairwise([0, *edges, count])]


def _spread(numbers: Sequence[int]) -> list[int]:
    """In an order of which every beginning is spread evenly: the ends, the middle, and so on."""
    order, parts = dict[int, None](), 1
    while len(order) < len(numbers):
        places = np.linspace(0, len(numbers) - 1, parts + 1).round().astype(int)
        order |= dict.fromkeys(numbers[place] for place in places)
        parts *= 2
    return list(order)


def _until(enough_s: float, numbers: Iterable[int], seconds: Sequence[float]) -> Iterator[int]:
    for number in numbers:
        if enough_s <= 0:
            return
        enough_s -= seconds[number]
        yield number
