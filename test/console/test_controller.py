"""What the console's keys do and what it shows, without ROS."""

import shutil
from pathlib import Path

import pytest

from benches import FOLLOWER, RIG, Desk
from rigsync.bags.sidecar import SIDECAR_NAME, read_entries
from rigsync.console.block import BLOCK_NAME, Block
from rigsync.console.presses import Buttons, Debouncer
from rigsync.console.view import Input
from rigsync.episodes.latencies import Latency
from rigsync.quality.finding import Finding
from rigsync.spec.diagnostics import Diagnostic
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.program import Program
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import LatencyFrom
from rigsync.timing.estimate import Estimate


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_each_key_ends_an_episode_its_own_way(desk):
    for key in "s", "P", "f", "2", "r", "button1", "collision":
        desk.record(key)
    assert desk.calls[1::2] == [
        *("success", "partial", "failure", "failure dropped_object"),
        *("discard", "success", "failure collision"),
    ]
    assert desk.view.outcomes == ("success", "partial", "failure", "failure", "success", "failure")


def test_a_reason_can_follow_a_failure_but_not_a_success(desk):
    desk.record("f")
    desk.press("4")
    assert read_entries(desk.now.bag / SIDECAR_NAME)[-1]["changes"] == {"reason": "collision"}
    assert desk.view.last.title == "Take 1 · failure · collision"
    desk.record("s")
    desk.press("4")
    assert desk.view.last.title == "Take 2 · success"


def test_the_verdict_comes_before_the_next_start_and_then_the_reset_runs_out(desk):
    desk.press("space", "s", "space")
    assert (desk.view.phase, desk.view.last.verdict.text) == ("checking", "Checking")
    assert desk.view.notice.startswith("Not started")
    finding = Finding(check="idle", severity="review", message="nothing moves", remedy="Trim it.")
    desk.judge("needs_review", findings=[finding])
    assert desk.calls == ["start", "success"]
    assert (desk.view.phase, desk.view.timer_s) == ("reset", 8)
    assert desk.view.last.verdict.text == "Needs review"
    assert desk.view.last.findings == ("idle: nothing moves.",)
    desk.wait(8)
    assert (desk.view.phase, desk.view.timer_s, desk.view.notice) == ("ready", None, "")


def test_a_checker_that_is_behind_does_not_stop_the_work_and_still_counts(desk):
    desk.press("space", "s")
    first = desk.now
    desk.wait(30)
    assert (desk.view.phase, desk.view.last.verdict.text) == ("ready", "No verdict yet")
    desk.record("p")
    desk.judge("excluded", first)
    assert desk.view.outcomes == ("partial",)


def test_a_block_counts_what_is_kept_and_ends_with_a_prompt(tmp_path):
    desk = Desk(tmp_path, "console: {block_episodes: 2}")
    desk.record()
    desk.record(standing="excluded")
    desk.record()
    assert desk.view.phase == "block_done"
    desk.press("r")
    assert (desk.view.phase, desk.view.last.verdict.text) == ("reset", "Discarded")
    desk.record("f")
    desk.restart()
    desk.press("space")
    assert (desk.view.phase, desk.now.state) == ("block_done", "idle")
    assert "Re-randomise" in desk.view.hint
    desk.press("n")
    desk.restart()
    assert (desk.view.block, desk.view.outcomes) == (2, ())
    desk.record()
    desk.set_shift(scene_id="other")
    assert (desk.view.block, desk.view.outcomes) == (1, ())
    desk.set_shift(scene_id="unknown")
    assert (desk.view.block, desk.view.outcomes) == (2, ("success",))


def test_the_first_version_of_the_block_file_opens_and_a_damaged_one_starts_anew(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "samples/block-v1.json", tmp_path / BLOCK_NAME)
    block = Block.load(tmp_path)
    assert (block.number, list(block.outcomes.values())) == (2, ["success"])
    (tmp_path / BLOCK_NAME).write_text("{")
    assert Block.load(tmp_path) == Block()


def test_the_tasks_time_limit_ends_an_episode_whoever_started_it(tmp_path):
    tasks = "tasks: {a: {instruction: Pick, checks: {time_limit_s: 5}}}"
    desk = Desk(tmp_path, f"checks: {{time_limit_s: 2}}\n{tasks}")
    desk.start()
    desk.wait(4.5)
    assert (desk.view.phase, desk.view.timer_s, desk.view.timer_limit_s) == ("recording", 4, 5)
    desk.wait(2)
    assert desk.calls == ["start", "failure time_limit"]


def test_one_pedal_starts_ends_and_goes_on_and_holding_it_does_no_more(tmp_path):
    keys = "{start: s, success: s, next_block: s, partial: 1}"
    desk = Desk(tmp_path, f"console: {{block_episodes: 1, keys: {keys}}}")
    desk.press("s", then_s=0.6)
    desk.press(*["s"] * 30, then_s=0.1)
    assert desk.calls == ["start"]
    desk.wait(1)
    desk.press("s")
    desk.judge()
    desk.press("s")
    assert (desk.calls, desk.view.block) == (["start", "success"], 2)
    assert desk.view.controls["missed_grasp"].keys == ()


@pytest.mark.parametrize(
    ("events", "presses"),
    [
        ([0, -0.004, 0.009, -0.013, 0.02], 1),
        ([0, -2, 2.01, -2.02], 1),  # it bounces as it comes up
        ([0, *(0.66 + n / 25 for n in range(100))], 1),
        ([0, -0.1, 0.8], 2),
        ([0, 0.4, 0.8, 1.2, 1.6], 3),  # impatience must not lock the key for good
    ],
)
def test_bounce_and_repeat_are_one_press(events, presses):
    debouncer = Debouncer()  # A negative time is a release.
    assert sum(debouncer.counts("a", at_s < 0, abs(at_s)) for at_s in events) == presses


def test_a_bounce_that_was_held_up_on_its_way_is_still_a_bounce(tmp_path):
    desk = Desk(tmp_path, "console: {keys: {start: b, success: b}}")
    for time_s in 500.0, 500.01:
        desk.bench.take(Input(key="b", time_s=time_s))
        desk.wait(2)
    assert desk.calls == ["start"]


def test_joy_buttons_count_as_they_go_down():
    buttons = Buttons()
    states = [1, 0], [1, 1], [1, 1], [0, 1], []
    changes = [(c.key, c.released) for state in states for c in buttons.changes(state, 1.0)]
    assert changes == [("button1", False), ("button0", True)]


@pytest.mark.parametrize("name", ["top", "ft", "leader"])
def test_a_stream_that_dies_raises_an_alarm_that_outlasts_its_return(desk, name):
    desk.press("space")
    assert desk.view.alarms == ()
    desk.dead = {name}
    desk.wait(0.9)
    assert (desk.view.alarms, desk.view.sounding) == ((f"'{name}' has stopped",), True)
    desk.dead = set()
    desk.press("m")
    assert (len(desk.view.alarms), desk.view.sounding) == (1, False)
    desk.change(alarms=("The disk is full",))
    assert (desk.view.alarms[1], desk.view.sounding) == ("The disk is full", True)
    desk.press("r")
    assert (len(desk.view.alarms), desk.view.sounding) == (2, False)
    desk.press("space")
    assert desk.view.alarms == ()


def test_an_optional_stream_that_was_absent_from_the_start_is_no_alarm(desk):
    desk.dead = {"ft"}
    desk.wait(1)
    desk.press("space")
    assert (desk.view.phase, desk.view.alarms) == ("recording", ())
    assert [stream.text for stream in desk.view.streams] == ["ok", "silent", "ok"]


def test_a_recorder_that_stalls_is_forgiven_and_one_that_dies_is_not(desk):
    desk.press("space")
    for silence_s, phase in (0.9, "recording"), (4, "blocked"):
        desk.wait(0.1)
        assert desk.view.alarms == ()
        desk.dead = {"recorder"}
        desk.wait(silence_s)
        assert (desk.view.alarms, desk.view.phase) == (("The recorder does not answer",), phase)
        desk.dead = set()
    desk.change(state="idle", episode=None, bag=None)
    assert (desk.view.alarms, desk.view.sounding) == (("The episode was interrupted",), True)
    desk.press("m")
    assert desk.view.alarms == ()


def test_a_console_that_stalled_hears_everyone_out_before_it_alarms(desk):
    desk.press("space")
    desk.now_s += 5
    desk.dead = {"leader"}
    desk.wait(3)
    assert desk.view.alarms == ()
    desk.wait(1)
    assert desk.view.alarms == ("'leader' has stopped",)


def test_an_unfit_rig_is_not_ready_until_it_has_been_well_for_a_while(desk):
    headlines = []
    for failures in ["top: It runs at 27.7 Hz"], [], [], [], []:
        desk.bench.vitals.hear_survey(failures)
        headlines.append((desk.view.headline.text, desk.view.headline.tone))
    assert headlines == [("Not fit", "bad")] * 4 + [("Ready", "good")]


def test_a_discard_and_a_corrected_outcome_can_be_undone(desk):
    desk.record("2")
    seen = []
    for key in "r", "u", "s", "u", "u":
        desk.press(key)
        seen.append((desk.view.last.title, desk.view.outcomes))
    failed = "Take 1 · failure · dropped object", ("failure",)
    assert seen == [("Take 1", ()), failed, ("Take 1 · success", ("success",)), failed, failed]


def test_a_pedal_that_also_starts_relabels_nothing(tmp_path):
    desk = Desk(tmp_path, "console: {keys: {start: b, success: b}}")
    desk.press("b", "f", "b")
    assert desk.view.last.title == "Take 1 · failure"


def test_a_closed_block_keeps_its_last_take(tmp_path):
    desk = Desk(tmp_path, "console: {block_episodes: 1}")
    desk.record()
    desk.press("n", "f", "r")
    assert (desk.calls, desk.view.last.title) == (["start", "success"], "Take 1 · success")
    assert desk.view.notice == "Nothing was discarded. That block is closed."


def test_a_take_under_a_wrong_pick_leaves_the_blocks_progress(desk):
    desk.record()
    desk.record()
    desk.set_shift(scene_id="wrong")
    desk.record()
    desk.press("r")
    desk.restart()
    desk.set_shift(scene_id="unknown")
    desk.record("f")
    assert desk.view.outcomes == ("success", "success", "failure")


def test_a_lab_names_its_own_reasons(tmp_path):
    desk = Desk(tmp_path, "console: {reasons: [Cable snag, spill], keys: {spill: x}}")
    desk.record("1")
    assert desk.view.last.title == "Take 1 · failure · cable snag"
    desk.record("x")
    assert desk.calls[-1] == "failure spill" and "collision" not in desk.view.controls


def test_nothing_is_green_that_a_release_would_bar(tmp_path):
    program = Program.parse(
        "schema: 1\nid: p\nversion: 1\nsites: {lab: }\noperators:\n"
        "  {op-01: {consent: 2020-01-01}, op-02: {consent: 2020-01-01, withdrawn: 2021-01-01}}\n"
    )
    desk = Desk(tmp_path, program=program)
    desk.press("space")
    assert (desk.view.phase, desk.view.hint) == ("blocked", "Pick an operator.")
    desk.set_shift(operator_id="op-02")
    desk.press("space")
    assert (desk.calls, "op-02 withdrew on 2021-01-01" in desk.view.hint) == ([], True)
    desk.set_shift(operator_id="op-01")
    assert (desk.view.headline.tone, "no rights document" in desk.view.hint) == ("warn", True)
    desk.record()
    assert desk.view.last.verdict.text == "Barred"


def test_rates_skews_and_the_clock_are_shown_and_a_lost_clock_is_an_alarm(desk):
    clock = {"host": "a", "source": "ptp", "state": "locked", "offset_ns": "-4000"}
    step = Diagnostic("synchronizer", 0, "", {"top.skew_ms": "-2.5", "leader.skew_ms": "900"})
    desk.reports = [step, Diagnostic("clock", 0, "", clock)]
    desk.press("space", then_s=3)
    assert [(each.rate, each.skew, each.text) for each in desk.view.streams] == [
        *(("30.0 Hz", "2.5 ms", "ok"), ("500 Hz", "", "late"), ("0.0 Hz", "held", "ok"))
    ]
    assert desk.view.lights[0].text == "Clock: locked, -4 µs"
    assert desk.view.lights[1].text.endswith("GB left")
    desk.reports = [Diagnostic("clock", 2, "no master", clock | {"state": "master_lost"})]
    desk.wait(0.1)
    assert desk.view.alarms == ("Clock of a: no master",)


def test_arming_takes_two_presses_and_disarming_every_one(tmp_path, desk):
    desk.press("e", "e", "arm", "arm")
    assert (desk.calls, "arm" in desk.view.controls) == ([], False)
    desk = Desk(tmp_path, FOLLOWER)
    desk.press("e", "e", "e", then_s=0.1)
    desk.wait(5)
    desk.press("e")
    assert (desk.calls, "Stand clear" in desk.view.notice) == ([], True)
    desk.press("e")
    desk.press("d", "d", then_s=0)
    assert desk.calls == ["arm", "disarm", "disarm"]


def test_picks_come_from_the_program_and_a_refusal_is_shown(tmp_path):
    program = Program.parse(
        "schema: 1\nid: p\nversion: 1\nsites: {lab: }\n"
        "tasks: {cup: {instruction: Lift the cup, success: It is off the table}}\n"
        "operators: {op-01: {consent: 2020-01-01}, op-02: {withdrawn: 2026-01-01}}\n"
    )
    desk = Desk(tmp_path, program=program)
    desk.bench.take(Input(task="cup", operator="op-01", scene="table-a"))
    picked = {"task": "cup", "operator": "op-01", "scene": "table-a"}
    assert (desk.view.instruction, desk.view.success_rule) == (
        "Lift the cup",
        "It is off the table",
    )
    for wrong, notice in ({"operator": "op-02"}, "No operator"), ({"scene": "a b"}, "not valid"):
        desk.bench.take(Input(**wrong))
        desk.wait(0.1)
        assert notice in desk.view.notice
    desk.press("space")
    desk.bench.take(Input(scene="other"))
    assert {name: picker.value for name, picker in desk.view.pickers.items()} == picked

    def refuse(**_):
        raise DataError("The disk failed", "Mend it.")

    desk.stop = refuse
    desk.press("s")
    assert (desk.view.notice, desk.view.phase) == ("The disk failed. Mend it.", "recording")


@pytest.mark.parametrize(
    ("console", "complaint"),
    [
        ("{keys: {strat: a}}", "Did you mean 'start'"),
        ("{keys: {start: ctrl-a}}", "'ctrl-a' is no key"),
        ("{keys: {success: a, failure: A}}", "the key of success too"),
        ("{keys: {start: a, arm: a}}", "the key of start too"),
        ("{reasons: [spill, redo]}", "'redo' has a meaning already"),
        ("{block_episodes: 0}", "greater than or equal to 1"),
    ],
)
def test_wrong_settings_name_their_line(console, complaint):
    with pytest.raises(UsageError, match=f"line 8.*{complaint}"):
        RigFile(f"{RIG}console: {console}")


@pytest.mark.parametrize(("by_operator", "alarms"), [("true", 0), ("false", 1)])
def test_only_a_disarming_that_no_operator_asked_for_is_an_alarm(tmp_path, by_operator, alarms):
    desk = Desk(tmp_path, FOLLOWER)
    desk.press("space")
    values = {"stamp_source": "host", "disarm_reason": "an operator's sleeve caught the cable"}
    desk.reports = [Diagnostic("follower", 1, "", values | {"disarmed_by_operator": by_operator})]
    desk.wait(0.1)
    assert len(desk.view.alarms) == alarms


def test_a_given_latency_that_the_motion_contradicts_is_shown_with_its_remedy(tmp_path):
    desk = Desk(tmp_path)
    assert desk.view.streams[0].timing.text == "unverified"
    desk.bench.vitals.latencies["top"] = Latency(10, LatencyFrom.GIVEN, Estimate(48.0, 1.0))
    timing = desk.view.streams[0].timing
    assert (timing.text, timing.tone) == ("10 ms given", "bad")
    assert desk.view.hint == (
        "'top' is 10 ms, given (measured: 48.0 +/- 1.0 ms): correct or remove its 'latency_ms'."
    )
