"""One latency for a sensor, from the evidence of all its episodes.

The episodes are split into runs where several in a row say that the latency changed. Each run gets
a robust random-effects mean, whose interval comes from the scatter between its episodes.

A change must be 15 ms or more, and stand out from the scatter. It usually takes two episodes in a
row at either end, or four in the middle. One is enough if it is sure to 15 ms by itself and 20 to
45 ms off, depending on its error, or if it is the last and 45 ms off.

Episodes share the method's own bias, so the interval stops narrowing at 25 of them, or at 2 ms
unless single episodes are sharper. A slow drift within a run is not followed.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rigsync.timing.estimate import SEARCH_S, Doubt, Estimate, Floats, student_factor
from rigsync.timing.latency_evidence import GRID_MS, Evidence

_WIDEST_MS = 75.0  # A wider interval is no number at all.
_MIN_PARTS = 3  # Fewer windows of motion cannot show their own scatter.
_RIVAL_MS = 170.0  # A delay that far from the best one must fit clearly worse.
_TAIL_DEGREES = 4  # Of the Student distribution that weighs the episodes. It lets outliers go.
_OUTLIER = 4.0  # Standard deviations beyond which an episode does not support its run's figure.
_MIN_SUPPORT = 0.6  # The share of a run's estimates that must support it.
_OWN_DEGREES = 3  # Degrees of freedom that the episodes' own errors add to their scatter's.
# Episodes share the method's own bias, which no number of them averages out. In drawn sessions it
# is a fifth of one episode's error, and up to a millisecond where that error is small.
_MAX_INDEPENDENT = 25
_BIAS_MS = 1.0
_WIDTH_RATIO = 1.5  # A settled figure is renewed when more episodes change its interval so much,
_NARROW_MS = 1.0  # unless it is already within this.

# Negative log likelihoods. One episode never pays for a change, two do at either end of a session,
# and four in its middle. One that is decisive by itself can pay for it anywhere.
_CHANGE_COST = 8.5
_MAX_COST = 5.0
_MAX_DECISIVE_COST = 30.0
_DECISIVE_MS = 15.0  # The widest interval of such an episode.
_MIN_CHANGE_MS = 15.0  # Real episodes wander by 10 ms, with the task and the camera's phase.
# With nothing changed, single episodes of the G1 dataset stray by up to 40 ms, often six of their
# own standard errors. So one alone must be off by eight of those, kept within these bounds.
_LONE_CHANGE_ERRORS = 8.0
_MIN_LONE_CHANGE_MS = 20.0
_MAX_STRAY_MS = 45.0
_MIN_AROUND_STRAY = 4  # So many episodes that agree outweigh one between them.

# What a rolling shutter's readout may be before anything is seen: none for half of all cameras,
# and otherwise up to a frame at 30 Hz.
_READOUTS_MS = np.arange(34.0)
_READOUT_PRIOR = np.where(_READOUTS_MS == 0, 1, 1 / 33)


@dataclass(frozen=True)
class Run:
    """Consecutive episodes with one latency.

    `supporters` are those of `episodes` whose own estimate agrees. The others only share it.
    """

    episodes: range
    estimate: Estimate
    supporters: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _Mean:
    """A pooled delay. `deviations` has each episode's distance from it in standard deviations.

    `scatter_ms` is how much the episodes differ beyond their own errors.
    """

    delay_ms: float
    error_ms: float
    scatter_ms: float
    deviations: Floats
    weights: Floats


def pool(episodes: Sequence[Evidence], settled_ms: float = 0.0) -> list[Run]:
    """Split episodes, in the order recorded, into runs that each have one latency or one doubt.

    The runs cover every episode, by its index. A doubt is the reason why no latency can be given: a
    sure episode gets one if those around it agree on another latency, and so do episodes without an
    estimate between two different latencies. A vaguer outlier shares its run's figure.

    A figure from a run's first episodes stands if its interval is within `settled_ms` and all of
    them together confirm it. Appending an episode then seldom moves the earlier ones.
    """
    telling = [number for number, episode in enumerate(episodes) if not episode.doubt]
    if not telling:
        return [_run(episodes, range(len(episodes)))]
    groups = _merged(episodes, _segments(episodes, telling))
    groups = _without_dissent(episodes, groups)
    runs: list[Run] = []
    for number, group in enumerate(groups):
        first = group[0] if number else 0
        end = group[-1] + 1 if number < len(groups) - 1 else len(episodes)
        if runs and runs[-1].episodes.stop < first:  # Either latency may hold for these.
            runs.append(Run(range(runs[-1].episodes.stop, first), Estimate(doubt=Doubt.DISAGREE)))
        if _is_stray(episodes, groups, number):
            runs.append(Run(range(first, end), Estimate(doubt=Doubt.DISAGREE)))
        else:
            runs.append(_settled(episodes, _run(episodes, range(first, end)), settled_ms))
    return runs


def estimate_of(episodes: Sequence[Evidence]) -> Estimate:
    """Pool one or more episodes that are known to share one latency into one estimate.

    Episodes with a `doubt` are ignored. If the rest cannot tell, the estimate has a `doubt` too.
    """
    return _run(episodes, range(len(episodes))).estimate


def mean_costs(episodes: Sequence[Evidence]) -> Floats | None:
    """Average how badly each delay of `GRID_MS` fits the episodes, less the lowest such cost.

    Each episode weighs by how much motion it holds. Return None if none has costs.
    """
    if not (curved := [episode for episode in episodes if episode.costs]):
        return None
    costs = np.average([e.costs for e in curved], axis=0, weights=[e.parts for e in curved])
    return np.asarray(costs - costs.min())


def _run(episodes: Sequence[Evidence], numbers: range) -> Run:
    """Pool the episodes at the indices `numbers` into one run with a robust mean latency.

    Its estimate has a `doubt` if none of them has a delay, too few agree, another delay fits as
    well, or the interval is too wide.
    """
    telling = [number for number in numbers if not episodes[number].doubt]
    if not telling:
        ((doubt, _),) = Counter(episodes[number].doubt for number in numbers).most_common(1)
        return Run(numbers, Estimate(doubt=doubt))
    evidence = [episodes[number] for number in telling]
    mean = _robust_mean(evidence)
    agrees = np.abs(mean.deviations) < _OUTLIER
    supporters = list(itertools.compress(telling, agrees))
    parts = sum(episodes[number].parts for number in supporters)
    if doubt := _ambiguity(evidence, mean.delay_ms):
        return Run(numbers, Estimate(doubt=doubt))
    if parts < _MIN_PARTS or agrees.mean() < _MIN_SUPPORT:
        return Run(numbers, Estimate(doubt=Doubt.SCANT))
    degrees = parts - 1
    if len(supporters) > 1:
        degrees = min(degrees, len(supporters) - 1 + _OWN_DEGREES)
    shift_ms, shutter_error_ms = _to_middle_row(evidence, mean.weights)
    width_ms = math.hypot(student_factor(degrees) * mean.error_ms, 1.96 * shutter_error_ms)
    estimate = Estimate.within(mean.delay_ms + shift_ms, width_ms, _WIDEST_MS)
    return Run(numbers, estimate, frozenset(() if estimate.doubt else supporters))


def _settled(episodes: Sequence[Evidence], run: Run, settled_ms: float) -> Run:
    """Return the run with the earliest estimate of its first episodes that is about as good.

    Appending an episode then seldom moves the figure. The run is returned as it is if there is no
    such estimate, or if its own is missing or uncertain by over `settled_ms`.
    """
    whole_ms, whole_width_ms = run.estimate.latency_ms, run.estimate.uncertainty_ms
    if whole_ms is None or whole_width_ms is None or whole_width_ms > settled_ms:
        return run
    widest_ms = min(max(_WIDTH_RATIO * whole_width_ms, _NARROW_MS), settled_ms)
    count = 1
    while count < len(run.episodes):
        early = _run(episodes, run.episodes[:count]).estimate
        if early.latency_ms is not None and early.uncertainty_ms is not None:
            is_as_sure = whole_width_ms / _WIDTH_RATIO <= early.uncertainty_ms <= widest_ms
            if is_as_sure and abs(early.latency_ms - whole_ms) <= early.uncertainty_ms / 2:
                return replace(run, estimate=early)
        count = math.ceil(count * 1.2)
    return run


def _robust_mean(evidence: Sequence[Evidence]) -> _Mean:
    """Fit a mean and a variance between episodes, with Student errors, by reweighting."""
    delays_ms = np.array([episode.delay_ms for episode in evidence])
    own = np.array([episode.error_ms for episode in evidence]) ** 2
    order = np.argsort(delays_ms)
    votes = np.cumsum(own[order] ** -0.25)
    mean_ms = delays_ms[order[np.searchsorted(votes, votes[-1] / 2)]]  # A weighted median.
    between = 0.0
    for _ in range(20):
        variances = own + between
        squares = (delays_ms - mean_ms) ** 2
        inlying = (_TAIL_DEGREES + 1) / (_TAIL_DEGREES + squares / variances)
        weights = inlying / variances
        mean_ms = np.average(delays_ms, weights=weights)
        between = max(0.0, np.average(inlying * squares - own, weights=variances**-2))
    deviations = (delays_ms - mean_ms) / np.sqrt(variances)
    # The sandwich estimate follows the scatter alone, which a few episodes can understate.
    count = len(evidence)
    bends = weights * np.maximum(_TAIL_DEGREES - deviations**2, 0) / (_TAIL_DEGREES + deviations**2)
    sandwich = (weights**2 * (delays_ms - mean_ms) ** 2).sum() / max(bends.sum(), 1e-12) ** 2
    modelled = 1 / (1 / variances)[np.abs(deviations) <= max(_OUTLIER, min(abs(deviations)))].sum()
    error_ms = math.sqrt(max(sandwich * count / max(count - 1, 1), modelled))
    episode_error_ms = error_ms * math.sqrt(count)
    error_ms = max(error_ms, episode_error_ms / math.sqrt(_MAX_INDEPENDENT))
    error_ms = max(error_ms, min(episode_error_ms / 2, _BIAS_MS))
    return _Mean(float(mean_ms), error_ms, math.sqrt(between), deviations, weights)


def _ambiguity(evidence: Sequence[Evidence], delay_ms: float) -> Doubt | None:
    """Return why the episodes' costs do not single out this delay, or None if they do or have none.

    It is `PERIODIC` if a distant delay fits nearly as well, and `FAR` at the edge of the search.
    """
    if (costs := mean_costs(evidence)) is None:
        return None
    # Chance fits to unrelated joints stay under one unit in an episode, and 0.3 over several.
    margin = 0.4 + 0.6 / math.sqrt(len(evidence))
    distances_ms = np.abs(GRID_MS - delay_ms)
    near = np.flatnonzero(distances_ms <= distances_ms.min() + GRID_MS[1] - GRID_MS[0])
    best = int(near[costs[near].argmin()])
    # A rival is a delay well away that is nearly as good, or has a deep dip of its own.
    for rival in np.flatnonzero(distances_ms > _RIVAL_MS):
        ridge = costs[min(best, int(rival)) : max(best, int(rival)) + 1].max()
        if costs[rival] - costs[best] < max(margin, 0.5 * (ridge - costs[best])):
            return Doubt.PERIODIC
    return Doubt.FAR if abs(delay_ms) > SEARCH_S * 1e3 - 25 else None


def _to_middle_row(evidence: Sequence[Evidence], weights: Floats) -> tuple[float, float]:
    """Return what to add so that a latency is that of the image's middle row, and its error.

    The readout time is corrected for only where the episodes show it. Otherwise the interval
    allows for any that they do not rule out.
    """
    height = float(np.average([episode.height for episode in evidence], weights=weights))
    likelihood = np.ones(len(_READOUTS_MS))
    readouts = [
        Evidence(episode.readout_ms, episode.readout_error_ms)
        for episode in evidence
        if math.isfinite(episode.readout_error_ms)
    ]
    if readouts:
        seen = _robust_mean(readouts)
        # A figure beyond any real readout shows a poor fit, so it counts only as the longest.
        seen_ms = min(seen.delay_ms, _READOUTS_MS[-1])
        squares = ((_READOUTS_MS - seen_ms) / seen.error_ms) ** 2
        likelihood = np.exp((squares.min() - squares) / 2)
    posterior = _READOUT_PRIOR * likelihood / (_READOUT_PRIOR @ likelihood)
    readout_ms = float(posterior @ _READOUTS_MS) if posterior[0] < 0.3 else 0.0
    readout_error_ms = math.sqrt(posterior @ (_READOUTS_MS - readout_ms) ** 2)
    return height * readout_ms, abs(height) * readout_error_ms


def _segments(episodes: Sequence[Evidence], telling: list[int]) -> list[list[int]]:
    """Split the episode indices in `telling` into consecutive groups that each share a latency.

    The likeliest course of the latency is found by Viterbi.
    """
    delays_ms = np.array([episodes[number].delay_ms for number in telling])
    errors_ms = np.array([episodes[number].error_ms for number in telling])
    # Differences between neighbours show the scatter, and a change spoils only one of them.
    scatter_ms = 1.05 * np.median(np.abs(np.diff(delays_ms))) if len(telling) > 1 else 0.0
    variances = errors_ms**2 + min(scatter_ms + 1, 1.5 * np.median(errors_ms) + 1) ** 2
    states_ms = np.arange(delays_ms.min() - 1, delays_ms.max() + 2)
    totals = np.zeros(len(states_ms))
    steps = []
    for number, delay_ms, variance in zip(telling, delays_ms, variances, strict=True):
        steps.append((totals > totals.min() + _CHANGE_COST, int(totals.argmin())))
        most = _MAX_DECISIVE_COST if _is_decisive(episodes[number]) else _MAX_COST
        costs = np.minimum((states_ms - delay_ms) ** 2 / variance / 2, most)
        totals = np.minimum(totals, totals.min() + _CHANGE_COST) + costs
    state = int(totals.argmin())
    groups: list[list[int]] = [[]]
    for number, (changes, best_before) in zip(reversed(telling), reversed(steps), strict=True):
        groups[0].insert(0, number)
        if changes[state]:
            state = best_before
            groups.insert(0, [])
    return groups


def _is_decisive(episode: Evidence) -> bool:
    """Tell whether one episode alone gives a latency with a small enough uncertainty."""
    return (estimate_of([episode]).uncertainty_ms or math.inf) <= _DECISIVE_MS


def _merged(episodes: Sequence[Evidence], groups: list[list[int]]) -> list[list[int]]:
    """Join neighbouring groups whose latencies differ too little to be a change."""
    merged = groups[:1]
    for group in groups[1:]:
        before, after = (_robust_mean([episodes[n] for n in g]) for g in (merged[-1], group))
        least_ms = max(
            _least_change_ms(episodes, merged[-1]),
            _least_change_ms(episodes, group),
            _OUTLIER * math.hypot(before.error_ms, after.error_ms),
        )
        if abs(before.delay_ms - after.delay_ms) < least_ms:
            merged[-1] = merged[-1] + group
        else:
            merged.append(group)
    return merged


def _least_change_ms(episodes: Sequence[Evidence], group: list[int]) -> float:
    """Return how far a group's latency must lie from its neighbour's to count as a change."""
    if len(group) > 1:
        return _MIN_CHANGE_MS
    change_ms = _LONE_CHANGE_ERRORS * episodes[group[0]].error_ms
    return float(np.clip(change_ms, _MIN_LONE_CHANGE_MS, _MAX_STRAY_MS))


def _is_stray(episodes: Sequence[Evidence], groups: list[list[int]], number: int) -> bool:
    """Tell whether group `number` is one episode between two groups that share one latency.

    Those must hold at least four episodes together.
    """
    if len(groups[number]) > 1 or not 0 < number < len(groups) - 1:
        return False
    around = _merged(episodes, [groups[number - 1], groups[number + 1]])
    return len(around) == 1 and len(around[0]) >= _MIN_AROUND_STRAY


def _without_dissent(episodes: Sequence[Evidence], groups: list[list[int]]) -> list[list[int]]:
    """Return the groups, with the last episode set apart if it contradicts the rest of its group.

    It may be the first with a new latency, and nothing after it says otherwise. It is left out of
    the mean that judges it, since among a few episodes it would widen the scatter enough to fit in.
    """
    *earlier, last = groups[-1]
    if not earlier or _ambiguity([episodes[last]], episodes[last].delay_ms):
        return groups
    mean = _robust_mean([episodes[number] for number in earlier])
    distance_ms = abs(episodes[last].delay_ms - mean.delay_ms)
    chance_ms = math.hypot(episodes[last].error_ms, mean.error_ms, mean.scatter_ms)
    if distance_ms > max(_MAX_STRAY_MS, _OUTLIER * chance_ms):
        return [*groups[:-1], earlier, [last]]
    return groups
