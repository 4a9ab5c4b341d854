"""Which command a policy's chunks ask for at each moment."""

import numpy as np
import pytest

from converting import rigsync
from handovers import rollout
from rigsync import Observer, SyncedStep
from rigsync.spec.errors import DataError, UsageError
from rigsync.sync.chunks import ActionSchedule

MS = 10**6
STEP_MS = 1000 / 15
RAMP = np.column_stack([np.arange(45) / 15, np.zeros(45)])  # The pan turns at 1 rad/s for 3 s.


@pytest.fixture(scope="module")
def observers(tmp_path_factory):
    """Of a dataset of absolute actions, and of one of deltas."""
    folder = tmp_path_factory.mktemp("chunks")
    bag = rollout(folder)
    for delta in "false", "true":
        options = "--set", f"action.delta={delta}", "--set", "streams.top.latency_ms=100"
        assert rigsync("convert", bag, "--out", folder / delta, *options).code == 0
    return Observer(folder / "false"), Observer(folder / "true")


def step_at(time_ms, pan=0.0):
    return SyncedStep(time_ms * MS, {"arm": np.array([pan, 0.0])}, {}, {}, {})


def pan_at(schedule, time_ms, pan=0.0):
    commands = schedule.commands(round(time_ms * MS), {"arm": np.array([pan, 0.0])})
    return commands["commands"]["pan"] if commands else None


def test_each_row_is_due_at_its_step_and_the_last_holds_for_a_second(observers):
    schedule = ActionSchedule(observers[0], blend_ms=200)
    assert schedule.remaining(0).shape == (0, 2)
    assert schedule.add(RAMP[None], step_at(1000), 1250 * MS) == 4
    assert [pan_at(schedule, ms) for ms in (1250, 1400, 3500)] == pytest.approx([0.25, 0.4, 2.5])
    assert np.array_equal(schedule.remaining(3500 * MS), RAMP[38:])
    last_ms = 1000 + 44 * STEP_MS
    assert pan_at(schedule, last_ms + 999) == pytest.approx(44 / 15)
    assert pan_at(schedule, last_ms + 1001) is None


def test_chunks_blend_with_no_jump_in_velocity_however_fast_they_come(observers):
    schedule, pans = ActionSchedule(observers[0], blend_ms=200), []
    offsets = {0: 0.0, 500: 0.1, 600: 0.2}
    for ms in range(1000):
        if ms in offsets:
            schedule.add(np.add(RAMP, [ms / 1000 + offsets[ms], 0]), step_at(ms), ms * MS)
        pans.append(pan_at(schedule, ms))
    assert (pans[500], pans[800]) == pytest.approx((0.5, 1.0))
    assert np.abs(np.diff(pans, 2)).max() * 1000 < 0.05  # rad/s, from one millisecond to the next


def test_a_delta_counts_from_the_state_when_it_is_due_and_is_not_added_again(observers):
    schedule = ActionSchedule(observers[1], blend_ms=0)
    schedule.add([[0.1, 0]] * 4, step_at(0, pan=1), 100 * MS)
    assert pan_at(schedule, 150, pan=2) == pytest.approx(2.1)
    assert pan_at(schedule, 500, pan=2.1) == pytest.approx(2.1)
    schedule.add([0.1, 0], step_at(500, pan=3), 600 * MS)
    assert pan_at(schedule, 600, pan=4) == pytest.approx(3.1)


@pytest.mark.parametrize(
    ("action", "age_ms", "error", "cause"),
    [
        (RAMP[0], 1000, DataError, "too old.*the whole chunk"),
        (RAMP[:4], 201, DataError, "All 4 rows are past"),
        (np.vstack([RAMP, [np.nan, 0]]), 0, DataError, "is no command"),
        (RAMP.T, 0, UsageError, r"shape \(2, 45\)"),
        (RAMP[:0], 0, UsageError, "shape"),
        ([RAMP, RAMP], 0, UsageError, "shape"),
    ],
)
def test_an_action_that_would_have_no_effect_is_refused(observers, action, age_ms, error, cause):
    schedule = ActionSchedule(observers[0], blend_ms=200)
    schedule.add([0.5, 0], step_at(age_ms), age_ms * MS)
    with pytest.raises(error, match=cause):
        schedule.add(action, step_at(0), age_ms * MS)
    assert pan_at(schedule, age_ms) == 0.5


def test_a_delta_that_is_first_played_after_its_last_row_counts_from_the_present_state(observers):
    schedule = ActionSchedule(observers[1], blend_ms=200)
    schedule.add([[0.01, 0.0]] * 4, step_at(1000, pan=0.0), 1195 * MS)
    assert pan_at(schedule, 1205, pan=0.5) == pytest.approx(0.51)
    assert pan_at(schedule, 1300, pan=0.51) == pytest.approx(0.51)


def test_a_slow_answer_does_not_replace_that_to_a_later_observation(observers):
    schedule = ActionSchedule(observers[0], blend_ms=0)
    schedule.add(RAMP, step_at(1100), 1200 * MS)
    with pytest.raises(DataError, match="later observation"):
        schedule.add(-RAMP, step_at(1000), 1300 * MS)
    assert pan_at(schedule, 1400) == pytest.approx(0.3)
