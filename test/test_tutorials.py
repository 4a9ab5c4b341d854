"""The tutorials, each by its own blocks of commands; and the links of the manual."""

import json
import re

import pytest

from converting import images
from guides import ROOT, blocks_of, run_script
from made_videos import BLURRED, World, face_likeness, needs_detector, two_cameras
from other_datasets import latest_rows, write_lerobot_v2
from rigsync.datasets.manifest import read_manifest
from simulated import START_NS, simulate

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def latency_ms(output, pattern=r"top: (\S+) \+/- (\S+) ms late, measured"):
    return tuple(map(float, re.findall(pattern, output)[-1]))


@pytest.mark.slow
def test_i_have_bags(tmp_path):
    (tmp_path / "my-bags").mkdir()
    for number, seconds in (1, 12), (2, 3):
        take = simulate(
            seconds, start_ns=START_NS + number * 10**11, streams=["top", "arm", "leader"]
        )
        take.write(tmp_path / f"my-bags/take_{number}")
    output = run_script(blocks_of("start-bags.md"), tmp_path)
    found_ms, width_ms = latency_ms(output)
    assert abs(found_ms - 38) <= width_ms and "Nothing changed" in output
    info = json.loads((tmp_path / "cups/meta/info.json").read_text())
    assert (info["total_episodes"], info["fps"]) == (2, 15)


@pytest.mark.slow
def test_i_have_a_dataset(tmp_path):
    write_lerobot_v2(tmp_path / "my-dataset", [latest_rows()])
    output = run_script(blocks_of("start-dataset.md"), tmp_path)
    assert latency_ms(output)[0] > 40
    assert abs(latency_ms(output, r"  top: (\S+) \+/- (\S+) ms\n")[0]) < 5


@needs_detector
@pytest.mark.slow
def test_i_have_videos(tmp_path):
    two_cameras(tmp_path / "clips", world=World(seconds=3.6, claps_s=(0.8, 3.2)))
    output = run_script(blocks_of("start-videos.md"), tmp_path)
    assert latency_ms(output, r"side: (\S+) \+/- (\S+) ms, sound")[0] == pytest.approx(
        -413.7, abs=1
    )
    frames = images(tmp_path / "towels", "side")
    assert (
        len(frames) == pytest.approx(30 * 1.4, abs=2) and max(map(face_likeness, frames)) < BLURRED
    )


@pytest.mark.slow
def test_i_have_a_rig(ros_domain, tmp_path):
    found_ms, width_ms = latency_ms(run_script(blocks_of("start-rig.md"), tmp_path))
    assert abs(found_ms - 60) <= 2 * width_ms < 30  # The motion differs from run to run.
    (episode,) = read_manifest(tmp_path / "data/dataset")["episodes"]
    assert episode["timing"]["top"]["latency_from"] == "measured"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page_and_the_architecture_names_real_files():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} <= listed
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 30
    assert not [n for n in named if not any((r / n).exists() for r in (ROOT, ROOT / "src/rigsync"))]
