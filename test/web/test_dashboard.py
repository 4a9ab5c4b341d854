"""The dashboard in a real browser."""

import pytest

from made_fleet import Fleet, latency

pytestmark = pytest.mark.slow
MARKUP = "<img src=x>"


@pytest.fixture
def served(tmp_path, monkeypatch):
    from rigsync.fleet.store.catalog import Catalog
    from rigsync.web.dashboard import dashboard_router
    from rigsync.web.server import make_app, serving

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    fleet, app = Fleet(tmp_path), make_app("dashboard.html")
    app.include_router(dashboard_router(Catalog(fleet.store)))
    with serving(app) as address:
        yield fleet, f"{address}dashboard"


def test_it_shows_the_report_filters_it_and_gives_csv(page, served):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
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

    (fleet.folder / "store/programs/9.yaml").write_text("[")
    page.select_option("[name=site]", "")
    expect(page.get_by_role("alert")).to_contain_text("not up to date")
