"""The operator console on the simulated rig: how soon it alarms, and what it costs."""

import os
import shutil
import statistics
import time
from pathlib import Path

from measure import ROOT, Row, UnavailableError

EPISODE_S = 30
KILLS = 2 * ("top", "wrist", "arm", "ft", "leader")
PATIENCE_MS = 120_000
# Notes when each alarm's text first stands on the page.
WATCH = """() => new MutationObserver(() => {
  for (const line of alarms.textContent.split("\\n")) window.seen[line] ??= Date.now();
}).observe(alarms, { childList: true })"""


def console(scratch):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise UnavailableError("Playwright, from the dev group") from None
    if not (chromium := shutil.which("chromium")):
        raise UnavailableError("chromium on the PATH")
    from rigsync.nodes.client import run_rig

    with (
        (scratch / "log").open("w") as log,
        run_rig(ROOT / "config/sim.yaml", scratch / "data", log=log) as rig,
        sync_playwright() as driver,
    ):
        address = rig.console_view(60).page
        rig.start(instruction="Reach")
        alone = _cpu_share(rig, 10)
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(address)
        rig.stop(outcome="success")
        rig.start()  # The converter is now at work on the episode before.
        watched = _cpu_share(rig, EPISODE_S)
        streams = rig.stop(outcome="success").episode.streams.values()
        lost, kept = (sum(getattr(each, key) for each in streams) for key in ("lost", "messages"))
        yield Row(
            "Console node, no page and one page open", f"{alone:.0%} and {watched:.0%} of a core"
        )
        case = f"Messages lost in {EPISODE_S} s with the console's page open"
        yield Row(case, f"{lost} of {lost + kept}", target="0", met=lost == 0)
        page.evaluate("window.seen = {}")
        page.evaluate(WATCH)
        delays_s = [_alarm_delay_s(rig, page, stream) for stream in KILLS]
    ours = f"median {statistics.median(delays_s):.2f} s, worst {max(delays_s):.2f} s"
    case = f"From a killed driver to the alarm on the page, {len(KILLS)} kills"
    yield Row(case, ours, target="1 s", met=max(delays_s) <= 1)


def _cpu_share(rig, seconds):
    def used_s():
        stat = Path(f"/proc/{rig.supervisor.processes['console'].pid}/stat").read_text()
        return sum(map(int, stat.rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")

    before_s = used_s()
    time.sleep(seconds)
    return (used_s() - before_s) / seconds


def _alarm_delay_s(rig, page, stream):
    """An alarm that stood before the kill would flatter the figure, so that episode is redone."""
    text = f"'{stream}' has stopped"
    while True:
        rig.wait_until_ready(PATIENCE_MS / 1000)
        rig.start()
        time.sleep(2)
        if text not in page.evaluate("window.seen = {}, alarms.textContent"):
            break
        rig.discard()
    killed_s = time.time()
    rig.supervisor.processes[f"driver_{stream}"].kill()
    seen_ms = page.wait_for_function("(text) => window.seen[text]", arg=text, polling=200)
    rig.discard()
    page.locator("#streams tr", has_text=stream).filter(has_not_text="silent").wait_for()
    return seen_ms.json_value() / 1000 - killed_s
