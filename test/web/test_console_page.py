"""The console's page in Chromium, with the real controller and a scripted recorder."""

import contextlib
import queue
import threading

import pytest

from benches import FOLLOWER, Desk
from rigsync.episodes.latencies import Latency
from rigsync.quality.finding import Finding
from rigsync.spec.program import Program
from rigsync.spec.vocabulary import LatencyFrom
from rigsync.timing.estimate import Estimate

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
pytestmark = pytest.mark.slow

SETTINGS = """\
tasks: {pick: {instruction: Pick}, stack: {instruction: Stack}}
console: {port: 0, block_episodes: 2, reset_s: 0, reasons: [cable snag, spill, slip, collision]}
"""
PROGRAM = """\
schema: 1
id: p
version: 1
sites: {unknown: {pilot_approved: 2020-01-01, rights: [{document: r.pdf, signed: 2020-01-01}]}}
operators: {op-01: {consent: 2020-01-01}, op-02: {consent: 2020-01-01, withdrawn: 2021-01-01}}
"""


class Served(contextlib.ExitStack):
    """The desk runs in a thread of its own, which `do` hands work to."""

    def __init__(self, page, desk):
        from rigsync.web.console import serving_console

        super().__init__()
        self.page, self.desk, self._work = page, desk, queue.SimpleQueue()
        self._pressed_s = 0

        def take(given):
            self._pressed_s += 1  # No press is a bounce.
            self.do(desk.bench.take, given.model_copy(update={"time_s": self._pressed_s}))

        address, show = self.enter_context(serving_console(desk.rig.console, take, {}))
        done = threading.Event()

        def run():
            while not done.wait(0.02):
                while not self._work.empty():
                    self._work.get()()
                desk.wait(0.1)
                show(desk.view.model_dump_json())

        thread = threading.Thread(target=run)
        thread.start()
        self.callback(thread.join)
        self.callback(done.set)
        page.goto(address)
        expect(page.locator("#rig")).to_have_text("bench")

    def do(self, function, *arguments, **keywords):
        self._work.put(lambda: function(*arguments, **keywords))

    def press(self, key, then_shows, where="#headline"):
        self.page.keyboard.press(key)
        expect(self.page.locator(where)).to_contain_text(then_shows)

    def record(self, key="s", **verdict):
        self.press("Space", "Recording")
        self.press(key, "Checking")
        self.do(self.desk.judge, **verdict)
        expect(self.page.locator("#headline")).not_to_have_text("Checking")


@pytest.fixture
def serve(page, tmp_path):
    expect.set_options(timeout=30_000)
    with contextlib.ExitStack() as stack:
        yield lambda more=SETTINGS, **keys: stack.enter_context(
            Served(page, Desk(tmp_path, "\n" + more, **keys))
        )


def test_a_take_is_discarded_only_on_purpose_and_can_be_mended(page, serve):
    served = serve()
    served.record()
    page.focus("#pick-task")
    page.keyboard.press("r")
    page.keyboard.press("Escape")
    served.press("f", "Take 1 · failure", "#last-title")
    assert served.desk.calls == ["start", "success"]
    served.press("r", "Discarded", "#verdict")
    page.click("#do-undo")
    expect(page.locator("#progress")).to_have_text("1 of 2")
    served.record()
    served.press("n", "Block 2", "#block")
    served.press("r", "That block is closed", "#notice")
    assert served.desk.calls.count("discard") == 1


WORDY = """\
tasks:
  pick: {instruction: Pick}
  lemon: {instruction: Place the lemon}
  drawer: {instruction: drawer opens}
console: {port: 0, reset_s: 0}
"""


def test_text_that_is_typed_into_a_closed_picker_is_no_command(page, serve):
    served = serve(FOLLOWER + WORDY)
    served.record()
    for text, instruction in ("Place the lemon", "Place the lemon"), ("drawer", "drawer opens"):
        page.focus("#pick-task")
        page.keyboard.type(text)
        expect(page.locator("#instruction")).to_have_text(instruction)
        expect(page.locator("#picking")).to_be_visible()
        page.keyboard.press("Enter")
    served.press("f", "Take 1 · failure", "#last-title")
    assert served.desk.calls == ["start", "success"]


def test_an_episode_that_starts_in_mid_word_is_not_ended_by_the_rest(page, serve):
    served = serve(FOLLOWER + WORDY)
    page.focus("#pick-scene")
    page.keyboard.type("t")
    served.do(served.desk.start)
    expect(page.locator("#pick-scene")).to_be_disabled()
    page.keyboard.type("ransfer")
    page.keyboard.press("Escape")
    served.press("p", "Checking")
    assert served.desk.calls == ["start", "partial"]


def test_hammering_the_disarm_key_after_a_letter_disarms(page, serve, wait_until):
    served = serve(FOLLOWER + WORDY)
    page.focus("#pick-task")
    page.keyboard.type("t")
    wait_until(lambda: page.keyboard.type("d") or "disarm" in served.desk.calls)


@pytest.mark.parametrize("focus", ["#pick-task", "#pick-scene", "#do-start"])
def test_the_disarm_key_works_whatever_has_the_focus(page, serve, focus):
    served = serve(FOLLOWER + WORDY)
    page.focus(focus)
    with page.expect_request(lambda request: '"key"' in (request.post_data or "")):
        page.keyboard.press("d")
    page.keyboard.press("Escape")
    served.press("Space", "Recording")
    assert served.desk.calls == ["disarm", "start"]


@pytest.mark.parametrize(
    ("first", "second", "where", "shown"),
    [("s", "r", "#verdict", "Discarded"), ("f", "4", "#last-title", "failure · collision")],
)
def test_a_key_pressed_while_saving_applies_afterwards(page, serve, first, second, where, shown):
    served = serve()
    desk, endings = served.desk, []
    finish, desk.stop = (
        desk.stop,
        lambda **told: (endings.append(told), desk.change(state="stopping")),
    )
    served.press("Space", "Recording")
    served.press(first, "Saving")
    with page.expect_response("**/api/input"):
        page.keyboard.press(second)
    served.do(finish, **endings[0])
    expect(page.locator(where)).to_contain_text(shown)


@pytest.mark.usefixtures("interception")
def test_a_key_that_is_lost_and_a_rig_that_is_gone_stay_on_the_page(page, serve):
    served = serve()
    served.press("Space", "Recording")
    page.route("**/api/input", lambda route: route.abort())
    served.press("s", 'The key "s" did not reach the rig. Recording goes on.', "#alarm")
    timer = page.inner_text("#timer")
    for _ in range(2):
        expect(page.locator("#timer")).not_to_have_text(timer)
        timer = page.inner_text("#timer")
    assert page.is_visible("#alarm")
    page.unroute("**/api/input")
    served.press("s", "Checking")
    expect(page.locator("#alarm")).to_be_hidden()
    served.close()
    expect(page.locator("#headline")).to_have_text("No connection")
    assert page.title() == "No connection · bench"


def test_an_operator_who_is_missing_or_has_withdrawn_is_shown_and_records_nothing(page, serve):
    served = serve("console: {port: 0}", program=Program.parse(PROGRAM))
    served.press("Space", "Not started. Pick an operator.", "#notice")
    served.do(served.desk.set_shift, operator_id="op-02")
    expect(page.locator("#pick-operator option:checked")).to_have_text("op-02 (not on offer)")
    served.press("Space", "op-02 withdrew", "#notice")
    assert served.desk.calls == []
    page.select_option("#pick-operator", "op-01")
    expect(page.locator("#stage")).to_have_class("panel good")


@pytest.mark.parametrize("height", [768, 650])  # a full screen, and a window on it
def test_a_rejection_fits_a_small_laptop_and_gives_the_operators_remedy(page, serve, height):
    page.set_viewport_size({"width": 1366, "height": height})
    more = "".join(f"  {n}: {{topic: /{n}, kind: camera, rate_hz: 30}}\n" for n in ("side", "hand"))
    message = "41 steps in a row have no sample within the tolerance (limit 2), so it has a gap"
    where = {"stream": "top", "start_s": 1.25, "end_s": 2.62, "remedy": "Edit the rig file."}
    gap = Finding(check="gap", severity="reject", message=message, **where)
    serve(more + SETTINGS).record(standing="excluded", findings=[gap] * 3)
    expect(page.locator("#findings")).to_contain_text("Record it again")
    assert "rig file" not in page.inner_text("#findings")
    expect(page.locator("#streams tr")).to_have_count(5)
    for line in page.locator("#findings li, #streams tr").all():
        expect(line).to_be_in_viewport(ratio=1)
    last, keys = (page.locator(each).bounding_box() for each in ("#findings", "#controls"))
    assert last["y"] + last["height"] < keys["y"]


def test_fit_is_not_green_beside_a_dead_stream_or_a_wrong_latency(page, serve):
    served, fitness = serve(), page.locator("#lights .badge").last
    desk = served.desk
    for dead, text, tone in ("top", "Not fit", "bad"), ("ft", "Fit without ft", "warn"):
        expect(fitness).to_have_class("badge good")
        served.do(desk.dead.add, dead)
        expect(fitness).to_have_text(text)
        expect(fitness).to_have_class(f"badge {tone}")
        served.do(desk.dead.clear)
    wrong = Latency(10, LatencyFrom.GIVEN, Estimate(48.0, 1.0))
    served.do(desk.bench.vitals.latencies.update, top=wrong)
    expect(fitness).to_have_text("Not fit")
    expect(page.locator("#headline")).to_have_text("Not fit")
    expect(page.locator("#hint")).to_contain_text("correct or remove its 'latency_ms'")


def test_not_fit_gives_its_reason_before_any_pick_and_not_started_ends_with_a_start(page, serve):
    served = serve("console: {port: 0, operators: [op-01]}")
    served.do(served.desk.bench.vitals.hear_survey, ["top: It runs at 9.0 Hz."])
    expect(page.locator("#hint")).to_have_text("top: It runs at 9.0 Hz. Pick an operator.")
    served.do(setattr, served.desk, "wait", lambda _: None)  # so that no notice runs out
    served.press("Space", "Not started. Pick an operator.", "#notice")
    served.do(served.desk.start)  # from the command line
    expect(page.locator("#headline")).to_have_text("Recording")
    assert page.is_hidden("#notice")
