"""The review page in a real browser."""

import base64
import contextlib
import re
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from converting import columns, rigsync
from reviewing import EPISODES, bags, call, fresh_data, listed, served
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.build import build_episodes
from rigsync.datasets.manifest import read_manifest
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.spec.options import Options
from simulated import rig_text, simulate

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="throw 1"><b>&amp;'


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


def visit(page, address, opens, reviewer="reviewer-a"):
    page.goto(address)
    expect(page.locator("dialog")).to_be_visible()
    fill_in(page, reviewer)
    if opens:
        expect_open(page, opens)


def fill_in(page, text):
    """Type into the dialog's first field, and confirm."""
    page.keyboard.type(text)
    press(page, "Enter")
    expect(page.locator("dialog")).to_be_hidden()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_open(page, episode_id):
    expect(page.locator("#heading:visible")).to_contain_text(episode_id)
    expect(page.locator("#stage")).to_be_visible()


def expect_step(page, index):
    expect(page.locator("#step")).to_contain_text(f"step {index + 1} of")


def expect_rows(page, wait_until, *numbers):
    wanted = [name for name in EPISODES if int(name[1]) in numbers]
    rows = "[...document.querySelectorAll('#rows li')].map((row) => row.dataset.id)"
    wait_until(lambda: page.evaluate(rows) == wanted)


def step_of(page):
    return int(re.search(r"\d+", page.inner_text("#step"))[0]) - 1


def on_screen(page, camera):
    url = page.get_by_role("img", name=camera).evaluate("(canvas) => canvas.toDataURL()")
    png = np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8)
    return cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1].astype(int)


def assert_shows(page, bag, step):
    """Images, readings and cursor are all those of one step of the dataset."""
    expect_step(page, step)
    (take,) = planned_demonstrations(bag, Options())
    (episode,) = build_episodes(take, take.recording(), {})
    for name, camera in episode.cameras.items():
        stored = np.array([each.frame.to_ndarray(format="rgb24") for each in camera.pictures()])
        errors = np.abs(stored - on_screen(page, name)).mean(axis=(1, 2, 3))
        assert errors[step] == errors.min() < 8
    readings = list(map(float, page.locator(".legend output").all_inner_texts()))
    state, force = (episode.vectors[f"observation.{k}"].values[step] for k in ("state", "wrench"))
    np.testing.assert_allclose(readings[:7], state, atol=0.0051)
    np.testing.assert_allclose(readings[7:], force, atol=0.051)
    cursor = page.locator("#cursor").bounding_box()
    for plot in page.locator(".curves canvas").all():
        box = plot.bounding_box()
        assert cursor["x"] + 1 == pytest.approx(
            box["x"] + box["width"] * step / (episode.steps - 1), abs=2
        )
        assert cursor["y"] < box["y"] < cursor["y"] + cursor["height"]


def test_stepping_and_findings_move_one_cursor(page, data):
    bag = bags(data)["e1-spike"]
    with served(data) as address:
        visit(page, address, "e1-spike")
        times_s = call(address, "api/episodes/e1-spike/timeline").json["times_s"]
        (finding,) = call(address, "api/episodes/e1-spike").json["findings"]
        found = int(np.abs(np.subtract(times_s, finding["start_s"])).argmin())
        press(page, "ArrowLeft", "Shift+ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
        assert_shows(page, bag, 31)
        for finding_at in "#marks button", "#findings button":
            press(page, "Home")
            expect_step(page, 0)
            page.click(finding_at)
            expect_step(page, found)
        press(page, "End", "ArrowRight", "Shift+ArrowLeft")
        expect_step(page, len(times_s) - 31)
        press(page, "f")
        expect_step(page, found)
        plot = page.locator(".curves").last
        x = plot.bounding_box()["width"] * 60 / (len(times_s) - 1)
        plot.click(position={"x": x, "y": 9})
        assert_shows(page, bag, 60)


def test_playing_pausing_and_the_rest_of_the_keys(page, data, wait_until):
    with served(data) as address:
        visit(page, address + "?episode=e2-gap", "e2-gap")
        press(page, "Shift+F", "ArrowRight", "ArrowRight")
        expect(page.locator("figure.warn")).to_contain_text("wrist: no image here")
        press(page, "j")
        expect_open(page, "e3-clean")
        press(page, "-", "-", " ")
        expect(page.locator("#speed")).to_contain_text("0.25")
        wait_until(lambda: step_of(page) > 1)
        press(page, " ")
        expect(page.locator("#play")).to_have_text("Play")
        assert_shows(page, bags(data)["e3-clean"], step_of(page))
        press(page, *"+++++", " ")
        expect(page.locator("#step")).to_have_text(re.compile(r"step (\d+) of \1"))
        expect(page.locator("#play")).to_have_text("Play")
        for key, opens in ("ArrowDown", "e4-clean"), ("k", "e3-clean"), ("ArrowUp", "e2-gap"):
            press(page, key)
            expect_open(page, opens)
        press(page, "?")
        expect(page.locator("dialog")).to_contain_text("Undo the trim")
        press(page, "a", "Escape", "Control+a", "e")
        page.fill("dialog [name=scene_id]", "no spaces")
        press(page, "Enter")
        expect(page.locator("dialog [role=alert]")).to_contain_text("scene_id is not valid")
        page.fill("dialog [name=scene_id]", "s2")
        fill_in(page, "")
        expect(page.locator("#record")).to_contain_text("s2")
        expect(page.locator("#heading .badge")).to_have_text("Excluded")


def test_convert_obeys_what_was_typed(page, data, tmp_path):
    def convert(*arguments):
        run = rigsync("convert", data, "--out", tmp_path / "out", "--json", *arguments)
        return {re.search(r"e\d", each["bag"])[0]: each for each in run.json["bags"]}

    with served(data, sample=1) as address:
        visit(page, address + "?verdict=", "e1-spike")
        press(page, "r")
        fill_in(page, "hit the table")
        expect_open(page, "e2-gap")
        expect(page.locator("#cautions")).to_contain_text("gap in 'wrist'")
        press(page, "]")
        expect(page.locator("#toast")).to_contain_text("The trim keeps 1 of")
        press(page, "End", "ArrowLeft", "ArrowLeft", "[")
        expect(page.locator("#cut-start")).to_be_visible()
        press(page, "u")
        expect(page.locator("#cut-start")).to_be_hidden()
        press(page, "Home", *["ArrowRight"] * 3, "[", *["ArrowRight"] * 17, "]")
        expect(page.locator("#cautions")).to_be_hidden()
        expect(page.locator("#cut-end")).to_be_visible()
        press(page, "i")
        fill_in(page, "reach again")
        press(page, "a")
        expect_open(page, "e3-clean")
        press(page, *"123414", "a")
        expect_open(page, "e4-clean")
        press(page, "o")
        fill_in(page, "f")
        expect(page.locator("#rows .badge")).to_have_text(
            ["Excluded", "Repaired", "Passed", "Passed"]
        )

    results = convert()
    assert "reviewer-a marked it excluded: hit the table" in results["e1"]["reason"]
    assert "tagged reference" in results["e3"]["reason"]
    assert "outcome is failure" in results["e4"]["reason"]
    whole = planned_demonstrations(bags(data)["e2-gap"], Options())[0].whole
    kept_ns = whole.series["top"].stamps_ns[whole.alignment.matches["top"].closest[3:21]]
    assert columns(tmp_path / "out")["sync.stamp_ns"][:, 0].tolist() == kept_ns.tolist()
    assert bags(data)["e2-gap"].record.instruction == "reach again"
    assert bags(data)["e3-clean"].record.tags == ("reference", "practice")
    assert convert("--tag", "practice", "--tag", "reference")["e3"]["status"] == "converted"


def test_filters_and_bulk_correction(page, data, wait_until):
    with served(data) as address:
        visit(page, address, "e1-spike")
        expect_rows(page, wait_until, 1)
        page.select_option("[name=verdict]", "")
        for name, value, numbers in [
            ("verdict", "passed", (3, 4)),
            ("instruction", "wipe", (3,)),
            ("rig_id", "sim", (1, 2, 4)),
            ("operator_id", "op-02", (2, 4)),
        ]:
            page.select_option(f"[name={name}]", value)
            expect_rows(page, wait_until, *numbers)
            page.select_option(f"[name={name}]", "")
        page.fill("[name=since]", "2027-01-16")
        expect_open(page, "e4-clean")
        page.reload()
        expect_rows(page, wait_until, 4)
        page.fill("[name=since]", "")
        page.fill("[name=until]", "2027-01-15")
        expect_rows(page, wait_until, 1, 2, 3)

        page.check("#select-all")
        expect(page.locator("#selection")).to_have_text("3 selected")
        page.click("[data-id=e2-gap] p")
        expect_open(page, "e2-gap")
        press(page, "x", "b")
        page.select_option("dialog [name=practice]", "true")
        page.fill("dialog [name=operator_id]", "op-07")
        fill_in(page, "")
        expect(page.locator("#toast")).to_have_text("Corrected 2 of 2 episodes.")
    records = [bags(data)[name].record for name in EPISODES]
    assert [(each.operator_id, each.tags) for each in records] == [
        ("op-07", ("practice",)),
        ("op-02", ()),
    ] * 2


def test_text_stays_text(page, data):
    with served(data) as address:
        visit(page, address + "?verdict=excluded", "e2-gap", MARKUP)
        for key in "inr":
            press(page, key)
            page.keyboard.insert_text(MARKUP)
            fill_in(page, "")
        expect(page.locator("#history li").first).to_contain_text(f"Excluded: {MARKUP}{MARKUP}")
        for place in "#heading", "#record", "#rows", "#reviewer", "#toast", "#filters":
            expect(page.locator(place)).to_contain_text(MARKUP)
        assert page.locator("img[src=x]").count() == 0
    assert bags(data)["e2-gap"].record.notes == MARKUP


def test_two_reviewers_share_the_queue_and_both_get_the_golden_episode(page, browser, data):
    with served(data, sample=1, golden=["e4-clean"]) as address, browser.new_context() as context:
        other = context.new_page()
        visit(page, address, "e1-spike")
        visit(other, address, "e3-clean", "reviewer-b")
        expect(other.locator("[data-id=e1-spike]")).to_contain_text("open: reviewer-a")
        expect(other.locator("#rows li", has_text="sample")).to_have_count(2)
        press(page, "a")
        expect_open(page, "e4-clean")
        press(page, "r")
        fill_in(page, "too fast")

        press(other, "r")
        accept = {"reviewer": "reviewer-c", "accept": True}
        call(address, "api/episodes/e3-clean/verdict", accept)
        press(other, "Enter")
        expect(other.locator("dialog")).to_contain_text("reviewer-c has just changed this")
        press(other, "Enter")
        expect_open(other, "e4-clean")
        expect(other.locator("#heading .badge")).to_have_text("Passed")
        assert not re.search("reviewer-a|too fast", other.inner_text("#columns"))
        other.keyboard.down("a")
        expect(other.locator("#blank")).to_have_text("Nothing is waiting for review.")


def test_keys_go_through_pages_and_a_held_key_judges_once(page, data):
    class Padded(FolderCollection):
        def listings(self):
            real = super().listings()
            early = replace(real[0], date="2020-01-01", start_ns=None, problem="damaged")
            return [*real, *(replace(early, episode_id=f"p{n}") for n in range(48))]

    with served(Padded.watching(data, Options())) as address:
        visit(page, address + "?episode=e1-spike", "e1-spike")
        page.keyboard.down("a")
        expect_open(page, "e2-gap")
        page.keyboard.down("a")
        press(page, "j")
        expect_open(page, "e3-clean")
        expect(page.locator("#paging")).to_contain_text("52 of 52")
        press(page, "k")
        expect_open(page, "e2-gap")
        expect(page.locator("#rows li")).to_have_count(50)
        expect(page.locator("#heading .badge")).to_have_text("Excluded")
        page.click("[data-id=p0] p")
        expect(page.locator("#blank")).to_have_text("damaged")
    expect(page.locator("#trouble")).to_contain_text("not up to date")


@contextlib.contextmanager
def serve(*arguments):
    command = [sys.executable, "-m", "rigsync", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield next(found[0] for line in run.stdout if (found := re.search(r"http\S+", line)))
        finally:
            run.terminate()
        assert (run.communicate(timeout=60)[1], run.returncode) == ("", 0)


def test_episodes_of_a_running_rig_arrive(page, start_rig, tmp_path):
    (tmp_path / "rig.yaml").write_text(rig_text())
    rig, data = start_rig(tmp_path / "rig.yaml", nodes=("driver", "recorder")), tmp_path / "data"
    data.mkdir(exist_ok=True)
    with serve(data) as address:
        visit(page, address, None)
        expect(page.locator("#blank")).to_have_text("No episode matches.")
        rig.start(instruction="pick up the cube")
        expect(page.locator("#rows")).to_contain_text("has not ended")
        status = rig.stop(outcome="success")
        expect_open(page, status.episode.episode_id)
        expect(page.locator("#history")).to_contain_text("rigsync checks")
        press(page, "End")
        expect(page.locator("#step")).to_have_text(re.compile(r"step (\d+) of \1"))
        assert on_screen(page, "top").std() > 20
        press(page, "r")
        fill_in(page, "wrong cube")
    run = rigsync("convert", data / "bags", "--out", tmp_path / "out")
    assert "reviewer-a marked it excluded: wrong cube" in run.err


def test_a_store_is_reviewed_with_its_golden_set_and_its_dashboard(
    page, data, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    store, program = tmp_path / "store", tmp_path / "program.yaml"
    program.write_text("{schema: 1, id: p, version: 1, sites: {demo: {}}, golden: [e3-clean]}")
    assert rigsync("ingest", data, store, "--program", program).code == 0
    with serve(store, "--sample", 0) as address:
        visit(page, address, "e1-spike")
        press(page, "a")
        expect_open(page, "e3-clean")
        press(page, "ArrowRight")
        assert_shows(page, bags(data)["e3-clean"], 1)
        press(page, "r")
        fill_in(page, "too slow")
        expect(page.locator("#blank")).to_have_text("Nothing is waiting for review.")
        assert listed(address, "verdict=queue&reviewer=reviewer-b") == ["e3-clean"]
        (row,) = call(address, "api/report").json["tables"]["reviewers"]
        assert (row["reviewer"], row["judged"]) == ("reviewer-a", 1)
        page.get_by_role("link", name="Dashboard").click()
        expect(page.locator("#reviewers")).to_contain_text("reviewer-a")


@pytest.mark.parametrize("key", "ri")
@pytest.mark.usefixtures("interception")
def test_a_dialog_saves_onto_the_episode_on_which_it_opened(page, data, wait_until, key):
    with served(data) as address:
        visit(page, address + "?verdict=&episode=e3-clean", "e3-clean")
        waiting = []
        page.route("**/api/episodes?*", lambda route: waiting.append(route))
        press(page, "a")
        expect(page.locator("#toast")).to_contain_text("Passed")
        press(page, key)
        page.keyboard.type("second thought")
        with page.expect_response("**/api/episodes?*"):
            wait_until(lambda: page.evaluate("0") or waiting)
            page.unroute_all()  # What was held up goes on.
        expect(page.locator("[data-id=e3-clean]")).to_contain_text("Passed")
        expect_open(page, "e3-clean")
        fill_in(page, "")
        expect_open(page, "e4-clean")
        rows = {row["episode_id"]: row for row in call(address, "api/episodes").json["episodes"]}
    assert rows["e3-clean"]["why" if key == "r" else "instruction"] == "second thought"
    assert (rows["e4-clean"]["instruction"], rows["e4-clean"]["reviewers"]) == ("reach", [])


def test_a_colleagues_rejection_is_overruled_only_on_purpose(page, data):
    with served(data) as address:
        visit(page, address + "?verdict=&episode=e3-clean", "e3-clean")
        call(address, "api/episodes/e3-clean/verdict", {"reviewer": "bob", "accept": False})
        expect(page.locator("#heading .badge")).to_have_text("Excluded")
        press(page, "a")
        expect(page.locator("dialog")).to_contain_text("bob rejected it: no reason given")
        press(page, "Escape")
        assert listed(address, "verdict=excluded") == ["e2-gap", "e3-clean"]
        press(page, "a", "Enter")
        expect_open(page, "e4-clean")
        assert listed(address, "verdict=excluded") == ["e2-gap"]
        press(page, "r", "Enter")
        expect(page.locator("#history li").first).to_contain_text("Excludedreviewer-a")
    assert bags(data)["e4-clean"].entries[-1]["why"] == ""


def test_what_cannot_be_converted_is_not_called_repaired(page, data, wait_until):
    with served(data) as address:
        visit(page, address + "?verdict=&episode=e2-gap", "e2-gap")
        press(page, "i")
        fill_in(page, "  reach   again ")
        press(page, "e")
        page.fill("dialog [name=operator_id]", " op-07 ")
        fill_in(page, "")
        press(page, "a")
        expect(page.locator("#toast")).to_contain_text("accepted, but cannot be converted: gap")
        expect(page.locator("[data-id=e2-gap] .badge")).to_have_text("Unfit")
        expect_open(page, "e3-clean")
        press(page, "o")
        fill_in(page, "f")
        for name, value, number in ("left_out", "unfit", 2), ("outcome", "failure", 3):
            page.select_option(f"[name={name}]", value)
            expect_rows(page, wait_until, number)
            page.select_option(f"[name={name}]", "")
    record = bags(data)["e2-gap"].record
    assert (record.instruction, record.operator_id) == ("reach again", "op-07")


def test_a_foreign_bag_has_its_name_and_length(page, tmp_path):
    simulate(3, size=(64, 48)).write(tmp_path / "monday_01")
    with served(tmp_path) as address:
        visit(page, address, "monday_01")
        expect(page.locator("#rows li")).to_have_text(re.compile(r"^No taskmonday_01Unchecked3 s$"))


def test_a_trim_hides_no_number_and_a_lost_verdict_is_told(page, data):
    with served(data) as address:
        visit(page, address, "e1-spike")
        press(page, "End", "Shift+ArrowLeft", "[")
        expect(page.locator("#cut-start")).to_be_visible()
        on_top = """(text) => {
          document.getElementById("cut-start").style.pointerEvents = "auto";
          const { x, y, height } = text.getBoundingClientRect();
          return text.contains(document.elementFromPoint(x + 4, y + height / 2));
        }"""
        texts = page.locator(".legend b, .legend button, .curves span").all()
        assert any(each.inner_text().startswith("-") for each in texts)
        assert all(each.evaluate(on_top) for each in texts)
    press(page, "a")
    expect(page.locator("#toast")).to_have_text(
        "The verdict was not saved. The server does not answer."
    )
    expect_open(page, "e1-spike")


def test_subtasks_are_edited_on_the_time_line(page, data, tmp_path):
    def mark(step, text):
        press(page, "Home", *["ArrowRight"] * step, "s")
        fill_in(page, text)

    with served(data) as address:
        visit(page, address + "?episode=e3-clean", "e3-clean")
        for step, text in (20, "lft"), (5, "grasp"), (12, "oops"), (31, ""):
            mark(step, text)
        spans = page.locator("#subtasks button")
        expect(spans).to_have_text(["grasp", "oops", "lft", "the task"])
        spans.nth(1).click()
        expect_step(page, 12)
        press(page, "ArrowRight", "Shift+S")
        expect(spans).to_have_count(3)
        spans.nth(1).click()
        expect_step(page, 20)
        press(page, "s")
        fill_in(page, "lift")
        expect(spans).to_have_text(["grasp", "lift", "the task"])
    rigsync("convert", bags(data)["e3-clean"].path, "--out", tmp_path / "out")
    (episode,) = read_manifest(tmp_path / "out")["episodes"]
    assert episode["subtasks"] == ((0, "wipe"), (5, "grasp"), (20, "lift"), (31, "wipe"))


def test_the_timing_of_each_camera_is_shown_and_drawn_when_asked(page, data):
    with served(data) as address:
        visit(page, address, "e1-spike")
        expect(page.locator("#timing summary")).to_contain_text("top: 42 ms, given; wrist: 27 ms")
        expect(page.locator("#timing img")).not_to_have_attribute("src", re.compile("."))
        page.click("#timing summary")
        expect(page.locator("#timing img")).to_have_js_property("naturalHeight", 360)


def test_a_checked_folder_is_ranked_and_can_be_shown_worst_first(page, data):
    with served(data, checks=True) as address:
        visit(page, address + "?episode=e1-spike", "e1-spike")
        page.select_option("[name=order]", "rank")
        for row, rank in zip(page.locator("#rows li").all(), "1234", strict=True):
            expect(row).to_contain_text(f"rank {rank}")
        page.fill("[name=worst]", "2")
        press(page, "Tab")
        expect(page.locator("#rows li")).to_have_count(2)
    worst = rigsync("list", data, "--worst-first", "--json").json["episodes"][0]
    expect(page.locator("#rows li").first).to_have_attribute("data-id", worst["episode"])
