"""The HTML report, in a real browser."""

import pytest

from converting import rigsync
from tiny_datasets import episode, write_dataset

TASK = "<script>document.title = 'hacked'</script> stack"


@pytest.fixture
def source(tmp_path):
    root = write_dataset(tmp_path / "data", [episode(n) for n in range(5)], tasks=(TASK,))
    assert rigsync("review", root, "1", "--reject", "op-07 dropped it", "--by", "op-09").code == 0
    return root


@pytest.mark.parametrize("command", ["check", "convert"])
def test_the_report_needs_nothing_else_and_shows_no_rejected_frame(page, source, tmp_path, command):
    report = tmp_path / "out/report.html"
    report.parent.mkdir()
    where = ("--report", report) if command == "check" else ("--out", report.parent)
    rigsync(command, source, *where, "--workers", 1)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.title() == "rigsync report" and TASK in page.inner_text("body")
    assert page.inner_text("h1").startswith("4 of 5 episodes")
    (rejected,) = page.locator("tr", has_text="episode_000001").all()
    assert "A reviewer rejected it" in rejected.inner_text() and not rejected.locator("img").count()
    assert page.locator("td img").evaluate_all("all => all.map(i => i.naturalWidth)") == [160] * 4
    assert "Unverified: " in page.locator("tr", has_text="top").first.inner_text()
    assert page.locator("figure svg").count() == 4
    assert not any(word in report.read_text() for word in ("op-07", "op-09", str(tmp_path)))


def test_with_like_no_camera_of_the_sources_is_shown(source, tmp_path):
    rigsync("convert", source, "--like", source, "--out", tmp_path / "out", "--workers", 1)
    assert "image/jpeg" not in (tmp_path / "out/report.html").read_text()


def test_a_report_does_not_outlast_an_episode_that_it_shows(source, tmp_path):
    out = tmp_path / "out"
    rigsync("convert", source, "--out", out, "--workers", 1)
    assert (out / "report.html").exists()
    rigsync("review", source, "2", "--reject", "a person is in view")
    rigsync("convert", source / "episode_000002", "--out", out)
    assert not (out / "report.html").exists()
