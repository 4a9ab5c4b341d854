"""What the review page shows of one episode, in a real browser."""

import numpy as np
import pytest

from converting import rigsync
from reviewing import bags, call, fresh_data, served
from rigsync.datasets.manifest import read_manifest
from rigsync.quality.finding import Finding
from simulated import simulate
from tiny_datasets import episode, write_dataset

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow


@pytest.fixture
def data(tmp_path_factory):
    return fresh_data(tmp_path_factory)


def visit(page, address):
    page.add_init_script("localStorage.setItem('rigsync-reviewer', 'reviewer-a')")
    page.goto(address)
    expect(page.locator("#stage")).to_be_visible()


def test_accept_asks_about_every_rejection_and_overrules_only_those_shown(page, data):
    def reject(name):
        call(address, "api/episodes/e3-clean/verdict", {"reviewer": name, "accept": False})

    with served(data) as address:
        for name in "reviewer-b", "reviewer-c", "reviewer-a":
            reject(name)
        visit(page, f"{address}?episode=e3-clean")
        page.keyboard.press("a")
        expect(page.locator("dialog")).to_contain_text("reviewer-b rejected it")
        expect(page.locator("dialog")).to_contain_text("reviewer-c rejected it")
        reject("reviewer-d")
        for _ in range(2):
            with page.expect_response("**/verdict") as answer:
                page.get_by_role("button", name="Accept all the same").click()
            assert not answer.value.ok
        assert call(address, "api/episodes/e3-clean").json["state"] == "excluded"


def test_notes_show_apart_on_the_timeline_and_the_field_called_task_takes_a_text(page, data):
    note = Finding(check="idle", severity="note", message="m", remedy="r", start_s=0.5, end_s=2)
    verdict = {"episode_id": "e3-clean", "by": "rule", "name": "checks", "standing": "passed"}
    bags(data)["e3-clean"].append("verdict", findings=[note.model_dump()] * 5, **verdict)
    with served(data) as address:
        visit(page, f"{address}?episode=e3-clean")
        expect(marks := page.locator("#marks button")).to_have_count(5)
        assert len({mark.bounding_box()["y"] for mark in marks.all()}) == 5
        expect(marks.first).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
        page.keyboard.press("e")
        page.locator("dialog").get_by_label("Task", exact=True).fill("stack the cups")
        page.keyboard.press("Enter")
        expect(page.locator("#heading h3")).to_have_text("stack the cups")


def test_an_open_episode_takes_up_a_new_latency_and_equal_names_differ(page, tmp_path):
    for seed, day in enumerate(["monday", "tuesday"]):
        simulate(8, seed, streams=["top", "arm"]).write(tmp_path / day / "take")
    with served(tmp_path) as address:
        visit(page, address)
        names = sorted(page.locator("#rows .name").all_inner_texts())
        assert names == ["monday/take", "tuesday/take"]
        expect(page.locator("#timing summary")).to_contain_text("unverified")
        rigsync("check", tmp_path, "--workers", 1, "--report", report := tmp_path / "report.html")
        expect(page.locator("#timing summary")).to_contain_text("measured")
        page.goto(report.as_uri())
    assert page.get_by_alt_text("each delay fits").evaluate("plot => plot.naturalWidth") > 1000


def test_a_datasets_subtasks_are_shown_and_stay_when_one_is_added(page, tmp_path):
    take = simulate(2, size=(64, 48))
    subtasks = [{"start_ns": take.start_ns + 6 * 10**8, "text": "grasp"}]
    bag, old, new = take.record(tmp_path, subtasks=subtasks), tmp_path / "old", tmp_path / "new"
    rigsync("convert", bag, "--out", old, "--workers", 1)
    with served(old) as address:
        visit(page, address)
        expect(page.locator("#subtasks button")).to_have_text(["reach", "grasp"])
        for key in "End", "Shift+ArrowLeft", *["ArrowRight"] * 20, "s":
            page.keyboard.press(key)
        page.keyboard.type("lift")
        page.keyboard.press("Enter")
        expect(page.locator("#subtasks button")).to_have_text(["reach", "grasp", "lift"])
    rigsync("convert", old, "--out", new, "--workers", 1)
    (before,), (after,) = (read_manifest(root)["episodes"] for root in (old, new))
    assert after["subtasks"][:-1] == before["subtasks"] and after["subtasks"][-1][1] == "lift"


def test_a_datasets_other_columns_are_plotted(page, tmp_path):
    rewards = {"next.reward": np.linspace(0, 1, 40, dtype=np.float32)}
    with served(write_dataset(tmp_path / "old", [episode(0, **rewards)])) as address:
        visit(page, address)
        page.keyboard.press("End")
        expect(page.locator(".plot", has_text="next.reward").locator("output")).to_have_text("1.00")
