"""The dashboard in a real browser."""

import re

import pytest

from made_fleet import Fleet, latency
from rigsync.bags.sidecar import new_entry
from rigsync.review.background_checks import Checker
from rigsync.review.review import Review

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow
MARKUP = "<img src=x>"


@pytest.fixture
def served(tmp_path, monkeypatch):
    from rigsync.fleet.store.catalog import Catalog
    from rigsync.web.review import review_app
    from rigsync.web.server import serving

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    collection = Catalog((fleet := Fleet(tmp_path)).store)
    with serving(
        review_app(Review(collection), Checker(collection), has_dashboard=True)
    ) as address:
        yield fleet, f"{address}dashboard"


def test_it_shows_the_report_filters_it_and_gives_csv(page, served):
    fleet, address = served
    page.goto(address)
    expect(page.locator("#alerts")).to_contain_text("Nothing needs attention")

    fleet.program()
    for day, latency_ms in enumerate([42, 43, 70]):
        fleet.add(day=day, length_s=1800, entries=[latency(latency_ms)])
    fleet.add("south-1", length_s=900, task_id="unknown", instruction=MARKUP)
    page.reload()
    usable, names = page.locator("#totals strong").first, page.locator("#groups td:first-child")
    expect(usable).to_have_text("1.75")
    expect(names).to_have_text(["north dominates", "south held outlags"])
    expect(page.locator("#cameras")).to_contain_text("latency: off since 2026-05-03")
    expect(page.locator("#cameras circle.bad")).to_have_count(1)

    page.get_by_role("button", name="task").click()
    expect(names).to_have_text([MARKUP, "pick-cube"])
    page.get_by_role("button", name="Usable h").click()
    expect(names).to_have_text(["pick-cube", MARKUP])

    page.select_option("[name=site]", "north")
    page.fill("[name=since]", "2026-05-02")
    expect(usable).to_have_text("1.00")
    with page.expect_download() as download:
        page.locator("#groups").get_by_role("link", name="CSV").click()
    assert download.value.path().read_text("utf-8-sig").splitlines()[1][:18] == "pick-cube,2,2,1.0,"
    page.reload()
    expect(usable).to_have_text("1.00")
    expect(page.locator("[name=site] option")).to_have_text(["All", "north", "south"])
    expect(page.locator("[name=site]")).to_have_value("north")

    (fleet.folder / "store/programs/9.yaml").write_text("[")
    page.select_option("[name=site]", "")
    expect(page.get_by_role("alert")).to_contain_text("There is no report")


def test_rows_lead_to_their_episodes(page, served):
    fleet, address = served
    fleet.program()
    fleet.add(day=1, entries=[latency(42)])
    fleet.add(day=1, standing="excluded", check="gap")
    fleet.add(standing="excluded", check="gap")  # before the filter's first day
    fleet.add("south-1", day=1, task_id="unknown", instruction="a*, b=c", operator_id="op-02")
    fleet.add("north-2", day=1, standing=None, kit_serial="K-001", operator_id="op-02")
    page.add_init_script("localStorage.setItem('rigsync-reviewer', 'lead')")
    for tab, panel, name, numbers in [
        ("site", "groups", "north", "014"),
        ("task", "groups", "a*, b=c", "3"),
        ("rig", "groups", "north/north-2", "4"),
        ("site", "reasons", "check: gap", "1"),
        ("site", "lengths", "op-02", "34"),
        ("site", "cameras", "north/north-1 top", "01"),
        ("site", "flags", "shared kit", "014"),
    ]:
        page.goto(f"{address}?since=2026-05-02")
        expect(page.locator("#totals strong").nth(1)).to_have_text("67%")  # e4 awaits its check.
        page.get_by_role("button", name=tab, exact=True).click()
        page.locator(f"#{panel}").get_by_role("link", name=name).first.click()
        expect(rows := page.locator("#rows li")).to_have_count(len(numbers))
        assert [row.get_attribute("data-id") for row in rows.all()] == [f"e{n}" for n in numbers]
    page.get_by_role("link", name="Show all").click()
    expect(rows).to_have_count(5)


def test_a_lost_mount_is_an_error_on_both_pages(page, served):
    fleet, address = served
    fleet.program()
    fleet.add(length_s=3600)
    page.goto(address)
    expect(usable := page.locator("#totals strong").first).to_have_text("1.00")
    away = (fleet.folder / "store").rename(fleet.folder / "away")
    (fleet.folder / "store").mkdir()
    page.select_option("[name=site]", "north")
    expect(page.get_by_role("alert")).to_contain_text("is gone. Mount it again.")
    expect(usable).to_be_hidden()
    page.goto(address.removesuffix("dashboard"))
    expect(page.locator("#trouble")).to_contain_text("is gone")
    away.replace(fleet.folder / "store")
    page.goto(address)
    expect(usable).to_have_text("1.00")


@pytest.mark.parametrize("length_s", [2, 40_000_000])
def test_long_names_and_numbers_stay_in_their_places(page, served, length_s):
    fleet, address = served
    for day, task in (0, "stack the cups " * 20), (10, "x" * 300), (11, "y"):
        fleet.add(day=day, length_s=length_s, task_id="unknown", instruction=task)
    page.goto(address)
    page.get_by_role("button", name="task").click()
    overflows = "(box) => box.scrollWidth > box.clientWidth"
    assert not any(box.evaluate(overflows) for box in page.locator("html, .scroll").all())
    chart = page.locator("#days svg").bounding_box()
    for label in (each.bounding_box() for each in page.locator("#days text").all()):
        assert chart["x"] <= label["x"] <= chart["x"] + chart["width"] - label["width"]


def test_a_wrong_address_leads_back(page, served):
    assert page.goto(served[1] + "s").status == 404
    page.get_by_role("link", name="first page").click()
    expect(page).to_have_title("Review · rigsync")


def test_policies_are_shown_once_there_are_rollouts(page, served):
    fleet, address = served
    fleet.add()
    page.goto(address)
    expect(page.locator("#groups")).to_be_visible()
    expect(page.locator("#checkpoints")).to_be_hidden()
    for outcome in "success", "success", "success", "failure":
        fleet.add(
            outcome=outcome, rollout={"checkpoint": "act-10k", "switches_ns": [], "takeovers": 0}
        )
    page.reload()
    expect(page.locator("#checkpoints td").nth(2)).to_have_text("75% (30% to 95%)")
    page.get_by_role("link", name="act-10k").click()
    expect(page.locator("#rows li")).to_have_count(4)


def test_alerts_name_a_losing_seat_and_a_silent_site_and_lead_to_them(page, served):
    fleet, address = served
    fleet.program()
    fleet.add()
    lost = [fleet.add(day=day, standing="excluded", check="gap") for day in range(1, 6)]
    fleet.add("south-1", day=5, standing=None)
    page.add_init_script("localStorage.setItem('rigsync-reviewer', 'lead')")
    page.goto(address)
    alerts = page.locator("#alerts")
    expect(alerts).to_contain_text("north/north-1 has lost all 5 episodes since 2026-05-02")
    expect(alerts).to_contain_text("south has sent no episode since 2026-05-06")
    assert not re.search("lags|dominates", alerts.inner_text())  # South only awaits its checks.
    alerts.get_by_role("link", name="north/north-1").click()
    expect(page.locator("#rows li")).to_have_count(len(lost) + 1)


def test_no_figure_gives_away_a_blind_verdict_and_each_row_opens_what_it_counts(page, served):
    fleet, address = served
    fleet.program(golden=["e0"])
    fleet.judge(fleet.add(), "reviewer-a", "excluded", kind="golden", why="dropped it")
    fleet.add(length_s=3600, entries=[new_entry("record", changes={"trim_s": [None, 1800.5]})])
    fleet.add(discarded=True)
    page.add_init_script("localStorage.setItem('rigsync-reviewer', 'reviewer-b')")
    for panel, name, count in ("reasons", "trimmed", 1), ("lengths", "op-01", 2):
        page.goto(address)
        expect(page.locator("#reasons td:first-child")).to_have_text(["discarded", "trimmed"])
        expect(page.locator("#reasons td").last).to_have_text("0.50")
        expect(page.locator("#reviewers td a, #golden_sites td a")).to_have_count(0)
        page.locator(f"#{panel}").get_by_role("link", name=name).click()
        expect(page.locator("#rows li")).to_have_count(count)


@pytest.mark.usefixtures("interception")
def test_old_figures_go_at_once_on_a_new_filter_and_on_coming_back(page, served):
    fleet, address = served
    name, _ = fleet.add(length_s=3600), fleet.add("south-1", length_s=3600)
    page.goto(address)
    expect(usable := page.locator("#totals strong").first).to_have_text("2.00")
    fleet.judge(name, "reviewer-a", "excluded")
    # Playwright turns the browser's page cache off, so this stands for its Back button.
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    expect(usable).to_have_text("1.00")
    held = []
    page.route("**/api/report?*", lambda route: held.append(route))
    page.select_option("[name=site]", "north")
    expect(usable).to_be_hidden()
    expect(page.locator("#loading")).to_be_visible()


def test_it_stays_readable_with_one_old_bag_in_a_narrow_window_behind_a_token(
    page, tmp_path, monkeypatch, request
):
    monkeypatch.setenv("RIGSYNC_TOKEN", token := "t" * 16)
    fleet, address = request.getfixturevalue("served")
    for day in -900, 0, 1, 2:
        fleet.add(day=day)
    page.set_viewport_size({"width": 800, "height": 900})
    page.goto(f"{address}?token={token}&site=north")
    expect(page).to_have_url(f"{address}?site=north")
    expect(page.locator("#days")).to_contain_text("Nov 13, 2023")
    assert page.locator("#days rect").last.bounding_box()["width"] > 20
    panels = page.locator("#report > section:visible").all()
    assert len({panel.bounding_box()["width"] for panel in panels}) == 1
