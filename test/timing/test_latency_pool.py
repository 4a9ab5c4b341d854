"""Pooling, on made-up evidence and on drawn sessions whose latency is known."""

import numpy as np
import pytest

from made_sessions import outcome
from rigsync.episodes.latencies import unless_early
from rigsync.timing.estimate import Doubt
from rigsync.timing.latency_evidence import GRID_MS, Evidence
from rigsync.timing.latency_pool import estimate_of, pool

BLACK = Evidence(doubt=Doubt.UNSEEN)


def evidence(delay_ms, error_ms=6.0, parts=2, **more):
    costs = 4 * (1 - np.exp(-(((GRID_MS - delay_ms) / 80) ** 2)))
    return Evidence(delay_ms, error_ms, parts, tuple(costs), **more)


def scattered(rng, count, true_ms):
    """As real episodes: they differ by more than each claims, and a tenth are anywhere."""
    errors_ms = rng.uniform(2, 12, count)
    delays_ms = true_ms + rng.normal(0, np.hypot(errors_ms, 7))
    delays_ms = np.where(rng.random(count) < 0.1, rng.uniform(-500, 500, count), delays_ms)
    return [evidence(*pair) for pair in zip(delays_ms, errors_ms, strict=True)]


def test_intervals_come_from_the_scatter_and_chance_seldom_splits_a_session():
    rng = np.random.default_rng(0)
    sessions = [pool(scattered(rng, rng.integers(5, 30), 80)) for _ in range(100)]
    figures = [[run.estimate for run in runs if not run.estimate.doubt] for runs in sessions]
    assert sum(len(own) == 1 for own in figures) >= 95
    held = [abs(e.latency_ms - 80) <= e.uncertainty_ms for own in figures for e in own]
    assert np.mean(held) >= 0.9


def test_a_change_needs_a_run_of_episodes():
    before, after = [evidence(ms) for ms in (38, 42, 40, 44, 36)], [evidence(119), evidence(122)]
    (run,) = pool([*before, after[0], BLACK, *before])
    assert run.estimate.latency_ms == pytest.approx(40, abs=1)
    assert run.supporters == set(run.episodes) - {5, 6}

    first, between, last = pool([*before, BLACK, *after, *after])
    assert (first.episodes, between.episodes, last.episodes) == (
        range(5),
        range(5, 6),
        range(6, 10),
    )
    assert between.estimate.doubt is Doubt.DISAGREE
    assert last.estimate.latency_ms == pytest.approx(120.5, abs=1)


def test_one_sure_episode_amid_many_that_agree_is_not_shifted():
    around = [evidence(ms, 2, 12) for ms in (-1, 0, 1, 0, 1)]
    _, stray, _ = pool([*around, evidence(90, 2, 12), *around])
    assert (stray.episodes, stray.estimate.doubt) == (range(5, 6), Doubt.DISAGREE)


@pytest.mark.parametrize(("latency_ms", "doubt"), [(10, Doubt.EARLY), (24, None)])
def test_no_latency_leaves_an_exposure_after_its_arrival(latency_ms, doubt):
    estimate = estimate_of([evidence(latency_ms, 1, 12)])
    assert unless_early(estimate, lead_ms=25).doubt is doubt


@pytest.mark.parametrize("error_ms", [2, 6, 11])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_last_episode_that_contradicts_its_session_inherits_nothing(count, error_ms):
    earlier = [evidence(ms) for ms in (36, 38, 37, 39, 35)[:count]]
    first, last = pool([*earlier, evidence(120, error_ms)])
    assert first.estimate.latency_ms == pytest.approx(37, abs=1)
    assert (last.episodes, last.estimate.latency_ms) == (range(count, count + 1), None)


def test_two_episodes_that_are_far_apart_each_keep_their_own_figure():
    runs = pool([evidence(37, 2, 7), evidence(120, 11, 7)])
    assert [run.estimate.latency_ms for run in runs] == pytest.approx([37, 120])


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize(
    ("lone", "figures_ms"),
    [
        (evidence(122, 5, 7), [91]),  # As far as single episodes of real datasets stray.
        (evidence(122, 1, 30), [91, 122]),
        (evidence(170, 5, 7), [91, 170]),
    ],
)
def test_one_episode_is_a_change_only_far_beyond_its_own_error(lone, figures_ms, is_last):
    others = [evidence(ms, 2, 7) for ms in (91, 92, 89, 90, 93, 91)]
    runs = pool([*others, lone] if is_last else [lone, *others])
    assert sorted(run.estimate.latency_ms for run in runs) == pytest.approx(figures_ms, abs=2)


def test_a_settled_figure_seldom_moves_and_stays_near_that_of_all_episodes():
    episodes = scattered(np.random.default_rng(1), 40, 80)
    figures = [pool(episodes[:count], np.inf)[0].estimate for count in range(10, 41)]
    assert len(set(figures)) <= 8
    whole = estimate_of(episodes)
    assert abs(figures[-1].latency_ms - whole.latency_ms) <= figures[-1].uncertainty_ms / 2


def test_a_rolling_shutter_is_corrected_if_seen_and_allowed_for_if_not():
    # The middle row is 60 ms late, and the motion is a quarter of the image below it.
    unseen = estimate_of([evidence(55, 0.5, 12, height=0.25)])
    assert unseen.latency_ms == 55 and 5 < unseen.uncertainty_ms < 10
    seen = estimate_of([evidence(55, 0.5, 12, height=0.25, readout_ms=20.0, readout_error_ms=2.0)])
    assert seen.latency_ms == pytest.approx(60, abs=0.1) and seen.uncertainty_ms < 2


def test_an_impossible_readout_time_moves_no_latency():
    wild = evidence(66, 1.25, 12, height=-0.04, readout_ms=77.0, readout_error_ms=25.0)
    assert estimate_of([wild]).latency_ms == 66


@pytest.mark.slow
def test_drawn_sessions_end_nearer_the_truth_and_their_intervals_hold_it():
    outcomes = [outcome(seed, most_episodes=8) for seed in range(600, 618)]
    holds = [held for each in outcomes for held in each.holds]
    assert len(holds) >= len(outcomes) / 2 and np.mean(holds) >= 0.9
    assert [each.case for each in outcomes if each.error_after_ms > each.error_before_ms] == []
