"""The console's page in Chromium, against a running simulated rig."""

import contextlib
import re
import signal
import time
from pathlib import Path

import pytest

from converting import rigsync
from rigsync.bags.bag import Bag
from servo_buses import Seat
from simulated import rig_text, simulate

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> Füll <b>杯</b>"
SETTINGS = f"""
recording: {{pre_roll_s: 0.1, post_roll_s: 0.1}}
checks: {{min_duration_s: 0}}
tasks:
  plain: {{instruction: Pick}}
  cup: {{instruction: "{MARKUP}", success: "<i>full</i>", subtasks: [grasp, <b>pour]}}
console:
  port: 0
  block_episodes: 1
  verdict_wait_s: 600
  operators: [op-01, op-02]
  keys: {{start: b, success: b}}
"""
# Counts the oscillators that sound with no end set, which only the siren's do.
EAR = """
window.sirens = 0;
const { start, stop } = OscillatorNode.prototype;
OscillatorNode.prototype.start = function (at) {
  if (at === undefined && this.context.state === "running") window.sirens++;
  start.call(this, at);
};
OscillatorNode.prototype.stop = function (at) {
  if (at === undefined) window.sirens--;
  stop.call(this, at);
};
"""


@pytest.fixture(autouse=True)
def patience(page):
    expect.set_options(timeout=90_000)
    page.set_default_timeout(90_000)


def press(page, key, action):
    """A key counts only after a rest, and while its action is on offer."""
    expect(page.locator(f"#do-{action}")).to_be_enabled()
    time.sleep(0.8)
    expect(page.locator(f"#do-{action}")).to_be_enabled()
    page.keyboard.press(key)


def test_a_block_of_episodes_from_a_pedal(page, start_rig, wait_until, tmp_path):
    # One test, because starting the rig takes longer than all the checks.
    (tmp_path / "rig.yaml").write_text(rig_text(streams=["top", "arm"]) + SETTINGS)
    rig = start_rig(tmp_path / "rig.yaml", ready=False)
    rig.wait_until_ready(120)
    address, nodes = rig.console_view(120).page, rig.supervisor.processes
    camera = f"{rig.plan.namespace}/top/image_raw/compressed"

    def watchers():
        return [each.node_name for each in rig.node.get_subscriptions_info_by_topic(camera)]

    assert "console" not in watchers()
    inputs, requests = [], []
    page.on("request", lambda r: (inputs if r.method == "POST" else requests).append(r))
    page.add_init_script(EAR)
    page.goto(address)
    expect(page.locator("#hint")).to_have_text("Pick a task.")
    expect(page.get_by_role("img", name="Camera top")).to_have_attribute("width", "160")
    wait_until(lambda: "console" in watchers())
    expect(page.locator("#streams tr").first).to_have_text(re.compile(r"top42 ms given[\d.]+ Hz"))
    expect(page.locator("#lights")).to_have_text(re.compile("own clock.*GB left"))

    # Typing is no command, and text stays text.
    page.locator("#pick-scene").press_sequentially("b1\n")
    page.select_option("#pick-operator", "op-02")
    page.select_option("#pick-task", "cup")
    expect(page.locator("#instruction")).to_have_text(MARKUP)
    expect(page.locator("#success-rule")).to_have_text("Success: <i>full</i>")
    assert page.locator("body img, body b, #task i").count() == 0
    assert rig.status().episode is None

    # The one pedal bounces, and is then held. A second press would end the episode.
    expect(page.locator("#do-start")).to_be_enabled()
    page.evaluate("""() => ["keydown", "keyup", "keydown", "keyup", "keydown"].forEach(
        (type) => dispatchEvent(new KeyboardEvent(type, { key: "b" })))""")
    expect(page.locator("#timer")).not_to_have_text(re.compile("^(0:00)?$"))
    sent = len(inputs)
    for _ in range(5):
        page.evaluate("dispatchEvent(new KeyboardEvent('keydown', {key: 'b', repeat: true}))")
    expect(page.locator("#pick-task")).to_be_disabled()
    assert len(inputs) == sent
    expect(page.locator("#subtask")).to_have_text("Subtask 1 of 2: grasp")
    press(page, "k", "subtask")
    expect(page.locator("#subtask")).to_have_text("Subtask 2 of 2: <b>pour")
    expect(page.locator("#do-subtask")).to_be_disabled()

    # Without the browser the episode goes on, and the images stop.
    page.goto("about:blank")
    wait_until(lambda: "console" not in watchers())
    first = rig.status()
    assert (first.state, first.episode.take) == ("recording", 1)
    page.goto(address)

    # No start until the verdict is in.
    nodes["converter"].send_signal(signal.SIGSTOP)
    try:
        press(page, "b", "success")
        expect(page.locator("#headline")).to_have_text("Checking")
        press(page, "b", "redo")
        expect(page.locator("#notice")).to_contain_text("Not started")
    finally:
        nodes["converter"].send_signal(signal.SIGCONT)
    # The converter gives way to everything else, which on a busy machine means waiting for ever.
    with contextlib.suppress(OSError):
        Path(f"/proc/{nodes['converter'].pid}/autogroup").write_text("0")
    expect(page.locator("#verdict")).to_have_text(re.compile("Passed|Needs review"))
    record = Bag(first.bag).record
    assert (record.instruction, record.task_id, record.outcome) == (MARKUP, "cup", "success")
    assert [each.text for each in record.subtasks] == ["grasp", "<b>pour"]
    assert (record.operator_id, record.scene_id) == ("op-02", "b1")
    assert [stream.lost for stream in record.streams.values()] == [0, 0]
    expect(page.locator("#hint")).to_contain_text("Re-randomise the scene")
    expect(page.locator("#progress")).to_have_text("1 of 1")
    page.click("#do-next_block")
    expect(page.locator("#block")).to_have_text("Block 2")

    # A driver dies.
    press(page, "b", "start")
    expect(page.locator("#headline")).to_have_text("Recording")
    nodes["driver_top"].kill()
    expect(page.get_by_role("alert")).to_contain_text("'top' has stopped")
    wait_until(lambda: page.evaluate("sirens") > 0)
    page.keyboard.press("7")
    wait_until(lambda: page.evaluate("sirens") == 0)
    expect(page.locator("#last-title")).to_contain_text("Take 2 · failure · hardware fault")
    press(page, "r", "redo")
    expect(page.locator("#verdict")).to_have_text("Discarded")
    expect(page.locator("#progress")).to_have_text("0 of 1")

    # The recorder dies, and then the console's own node.
    press(page, "b", "start")
    expect(page.locator("#headline")).to_have_text("Recording")
    nodes["recorder"].kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("interrupted|crash"))
    nodes["console"].kill()
    expect(page.get_by_role("alert")).to_contain_text("The rig does not answer")
    assert all(each.url.startswith(address) for each in requests)


# Notes each text that the fitness light shows.
EYE = """
window.fitness = [];
new MutationObserver(() => {
  const text = document.querySelector("#lights .badge:last-child")?.textContent;
  if (text && text !== window.fitness.at(-1)) window.fitness.push(text);
}).observe(document, { childList: true, subtree: true });
"""
WATCHED = ("driver", "clock", "recorder", "console")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("kind: corrupt, end_s: 1, every_s: 9", "top: "), ("kind: loss, end_s: 10", "Hz, not 30. Ch")],
)
def test_a_rig_that_preflight_fails_is_never_shown_fit(page, start_rig, tmp_path, fault, cause):
    faulty = f"type: sim_camera\n      fault: {{{fault}}}"
    text = rig_text(streams=["top"]).replace("type: sim_camera", faulty) + "console: {port: 0}\n"
    (tmp_path / "rig.yaml").write_text(text)
    rig = start_rig(tmp_path / "rig.yaml", nodes=WATCHED, ready=False)
    page.add_init_script(EYE)
    page.goto(rig.console_view(120).page)
    expect(page.locator("#headline")).to_have_text("Not fit")
    expect(page.locator("#hint")).to_contain_text(cause)
    assert "Fit" not in page.evaluate("fitness")


def test_a_driver_that_has_restarted_is_no_second_publisher(page, start_rig, wait_until, tmp_path):
    (tmp_path / "rig.yaml").write_text(rig_text(streams=["arm"]) + "console: {port: 0}\n")
    rig = start_rig(tmp_path / "rig.yaml", nodes=WATCHED)
    rig.set_shift(instruction="Pick")
    page.goto(rig.console_view(120).page)
    fitness, topic = page.locator("#lights .badge").last, f"{rig.plan.namespace}/joint_states"
    rig.supervisor.processes["driver_arm"].kill()
    expect(fitness).to_have_text("Not fit")
    wait_until(lambda: rig.node.count_publishers(topic) == 2)
    hints = set()
    wait_until(lambda: hints.add(page.inner_text("#hint")) or fitness.inner_text() == "Fit", 90)
    assert not [hint for hint in hints if "2 nodes publish" in hint]


def test_a_changed_rig_file_and_a_dataset_that_takes_nothing_are_told(
    page, start_rig, wait_until, tmp_path
):
    text = rig_text(streams=["top", "arm", "leader"]) + "console: {port: 0}\n"
    (tmp_path / "rig.yaml").write_text(text)
    # A dataset of another rig's is in the way.
    other = simulate(seconds=2, streams=["top", "ft", "leader"]).record(tmp_path / "other")
    assert rigsync("convert", other, "--out", tmp_path / "data/dataset").code == 0
    rig = start_rig(tmp_path / "rig.yaml")
    with contextlib.suppress(OSError):
        Path(f"/proc/{rig.supervisor.processes['converter'].pid}/autogroup").write_text("0")
    page.goto(rig.console_view(120).page)
    start_ns = rig.start(instruction="Pick").start_ns
    (tmp_path / "rig.yaml").write_text(text.replace("fps: 30", "fps: 15"))
    expect(page.locator("#warnings")).to_contain_text("rig.yaml has changed since the rig started")
    for wrong in ("--outcome", "sucess"), ("--reason", "spill"), ("--outcom", "success"):
        refused = rigsync("episode", "stop", *wrong)
        assert (refused.code, "Recording goes on" in refused.err) == (2, True)
    wait_until(lambda: time.time_ns() > start_ns + 3e9)
    rig.stop(outcome="success")
    expect(page.locator("#warnings")).to_contain_text("episodes are not reaching the dataset")
    told = rigsync("episode", "status").err
    assert "not reaching the dataset" in told and "has changed since" in told


def test_the_follower_is_armed_from_the_page(page, start_rig, wait_until, tmp_path):
    with Seat(tmp_path) as seat:
        seat.rig["console"] = {"port": 0}
        seat.save()
        rig = start_rig(seat.path, nodes=("driver", "console"))
        page.goto(rig.console_view(120).page)
        lights = page.locator("#lights")
        expect(lights).to_contain_text("follower not armed")

        # A busy machine may stall a driver, which rightly disarms: then ask again.
        def is_armed():
            time.sleep(0.8)
            page.keyboard.press("e")
            return "follower armed" in lights.inner_text()

        page.click("#do-arm")
        expect(page.locator("#notice")).to_contain_text("press Arm again")
        wait_until(is_armed, 90)
        page.click("#do-disarm")
        expect(lights).to_contain_text("follower not armed")
