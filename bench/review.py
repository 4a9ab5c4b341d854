"""The review page in headless Chromium: a 60 s episode, and a list of 100,000."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from inputs import sample_bag
from measure import RIGSYNC, Row, UnavailableError

from rigsync.collection.collection import insert
from rigsync.collection.folder import FolderCollection
from rigsync.review.background_checks import Checker
from rigsync.review.review import Review
from rigsync.spec.options import Options

RUNS = 5
TARGET_S = 2.0
COUNT = 100_000
PLAY_S = 10
COUNT_STEPS = """() => {
  window.shown = 0;
  new MutationObserver(() => window.shown++).observe(step, { childList: true });
}"""


def review(scratch):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise UnavailableError("Playwright, from the dev group") from None
    if not (chromium := shutil.which("chromium")):
        raise UnavailableError("chromium on the PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        page.add_init_script("localStorage.setItem('rigsync-reviewer', 'bench')")
        yield from _episode(page, sample_bag(scratch, 60), scratch / "sidecars")
        yield from _list(page)


def _episode(page, folder, sidecars):
    """Each run has a new server, which has read no message. The first also checks the bag."""
    took_s = []
    for run in range(RUNS):
        with _serve(folder / "bag", "--rig", folder / "rig.yaml", "--sidecars", sidecars) as url:
            took_s.append(_load_s(page, url, "#stage"))
            page.wait_for_selector("#history li")
            if run == RUNS - 1:
                page.evaluate(COUNT_STEPS)
                cpu_s = _cpu_s()
                page.keyboard.press(" ")
                time.sleep(PLAY_S)
                shown, cpu_s = page.evaluate("window.shown"), _cpu_s() - cpu_s
            page.goto("about:blank")
    yield _row("Review: from the address to the images and plots of a 60 s episode", took_s)
    ours = f"{shown / PLAY_S:.1f} a second ({1000 * cpu_s / shown:.0f} ms CPU each)"
    yield Row("Review: steps shown in play, two VGA cameras at 30 fps", ours)


def _list(page):
    """The rows are put straight into the tables, where a store's are once its catalog is read."""
    from rigsync.web.review import review_app
    from rigsync.web.server import serving

    collection = FolderCollection("bench", Options())
    usual = dict.fromkeys(["tags", "reviewers", "bars"], "[]") | {"revision": 1, "name": ""}
    usual |= dict.fromkeys(["instruction", "rig_id", "site_id", "outcome", "day"], "unknown")
    rows = [
        {
            "episode_id": f"episode-{n:06d}",
            "standing": "passed" if n % 11 else "needs_review",
            "operator_id": f"op-{n % 23:02d}",
            "start_ns": (1_775_000_000 + 150 * (n * 7919 % COUNT)) * 10**9,
        }
        for n in range(COUNT)
    ]
    with collection.connect() as db:
        insert(db, {"episodes": rows}, usual)
        db.commit()
    collection.listings()  # As `serve` does before it gives the address.
    with serving(review_app(Review(collection), Checker(collection))) as url:
        page.route("**/api/episodes/*", lambda route: route.abort())  # There are no bags.
        page.route("**/timeline", lambda route: route.abort())
        queries = "verdict=", "verdict=queue", "verdict=passed", "operator_id=op-07", "verdict="
        took_s = [_load_s(page, f"{url}?{query}", "#rows li") for query in queries]
        page.goto("about:blank")
    yield _row(f"Review: from the address to a filtered page of {COUNT:,} episodes", took_s)


def _load_s(page, url, selector):
    """The time that passed, and the CPU time of server and browser together."""
    began_s, cpu_s = time.perf_counter(), _cpu_s()
    page.goto(url, wait_until="commit")
    page.wait_for_function("(it) => document.querySelector(it)?.checkVisibility()", arg=selector)
    return time.perf_counter() - began_s, _cpu_s() - cpu_s


def _cpu_s():
    """Of this process and all under it."""
    children, ticks = defaultdict(list), {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            children[fields[1]].append(stat.parent.name)
            ticks[stat.parent.name] = sum(map(int, fields[11:15]))
    family = [str(os.getpid())]
    for pid in family:
        family += children[pid]
    return sum(ticks[pid] for pid in family) / os.sysconf("SC_CLK_TCK")


def _row(case, took_s):
    wall, cpu = (
        f"{statistics.median(s):.2f} s, worst {max(s):.2f} s" for s in zip(*took_s, strict=True)
    )
    is_met = max(took_s)[0] < TARGET_S
    return Row(case, f"{wall} (CPU {cpu})", target=f"< {TARGET_S:g} s", met=is_met)


@contextlib.contextmanager
def _serve(*arguments):
    command = [RIGSYNC, "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http\S+", line)))
        finally:
            server.terminate()
