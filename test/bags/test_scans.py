"""A scan is a pass over all of a bag's messages. A command makes one, and one more for a draft."""

import shutil
import tempfile
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

from converting import columns, rigsync
from foreign import add, new
from rigsync.bags import scans as scanning
from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Outline, outline_of
from rigsync.bags.containers.mcap_file import McapFile
from rigsync.episodes.drafting import spool
from rigsync.episodes.drafting.draft import draft_rig, drafted_rig_file
from rigsync.pipeline import convert as pipeline
from simulated import START_NS, simulate

COUNT = 4  # Enough to be compared, and together long enough to have their latency measured.


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """Bare files with numbered names, which must also be told from the parts of one split bag."""
    folder = tmp_path_factory.mktemp("bags")
    for number in range(COUNT):
        start_ns = START_NS + number * 10**10
        take = simulate(2.1, number, (64, 48), start_ns, streams=["top", "arm", "leader"])
        for at_s, is_on in (0.3, True), (1.8, False):
            add(take, "/recording", at_s, new("std_msgs/Bool", is_on))
        (file,) = take.write(tmp_path_factory.mktemp("take") / "bag").glob("*.mcap")
        file.rename(folder / f"take_{number}.mcap")
    return folder


@pytest.fixture
def scans(monkeypatch):
    """Count the passes over each MCAP file that get beyond its first messages."""
    counts, blocks = Counter(), McapFile._blocks

    def counting(file):
        yield from blocks(file)
        counts[file.path.name] += 1

    monkeypatch.setattr(McapFile, "_blocks", counting)
    return counts


def convert(bags, out, *options):
    run = rigsync("convert", bags, "--task", "t", "--out", out, "--workers", 1, "--json", *options)
    assert run.code == 0, run.err
    return run


def test_all_stages_and_splits_share_one_scan(bags, scans, tmp_path, monkeypatch):
    stages = {name: Mock(wraps=getattr(pipeline, name)) for name in ("plan", "measure", "compare")}
    for name, stage in stages.items():
        monkeypatch.setattr(pipeline, name, stage)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "tmp"))
    scratch.mkdir()
    run = convert(bags, tmp_path / "out", "--cut", "/recording", "--split", "val=0.5")
    assert run.json["total_episodes"] == COUNT
    assert sorted(scans.values()) == [1] * (COUNT - 1) + [2]
    assert [stage.call_count for stage in stages.values()] == [1, 1, 1]
    assert "has not been measured" not in str(run.json["timing"])
    assert not list(scratch.iterdir())


def test_with_no_room_for_scans_the_dataset_is_the_same(bags, scans, tmp_path, monkeypatch):
    convert(bag := bags / "take_0.mcap", tmp_path / "shared")
    scans.clear()
    monkeypatch.setattr(scanning, "MIN_FREE_BYTES", np.inf)
    monkeypatch.setattr(spool, "_MAX_SPOOL_BYTES", -1)
    convert(bag, tmp_path / "apart")
    assert scans[bag.name] > 2
    np.testing.assert_equal(columns(tmp_path / "apart"), columns(tmp_path / "shared"))


def test_a_bag_that_changes_between_two_stages_is_scanned_again(bags, tmp_path):
    path = shutil.copyfile(bags / "take_0.mcap", tmp_path / "take.mcap")
    handle = Bag(path)
    rig = drafted_rig_file(draft_rig(Bag(path)).text).rig
    with scanning.sharing_scans([(handle, None)]):
        firsts_ns = []
        for name in "take_0.mcap", "take_1.mcap":
            shutil.copyfile(bags / name, path)
            with handle.opened() as bag:
                firsts_ns.append(bag.read_samples(rig).first_received_ns)
    assert firsts_ns[1] - firsts_ns[0] == pytest.approx(10**10, rel=0.1)


@pytest.mark.parametrize(
    "name",
    [
        "rosbag2-tests/mcap-talker",
        "rosbag2-tests/sqlite3-talker",
        "jsk-wrench/wrench_sensing_drill_vibration.bag",
    ],
)
def test_an_index_says_what_a_scan_would(shared, name):
    (container,) = Bag(shared / "data" / name).containers
    messages = list(container.messages())
    topics = frozenset(message[0].topic for message in messages)
    assert container.indexed_outline() == Outline(topics, max(message[1] for message in messages))


def test_a_file_that_lost_its_index_is_outlined_by_a_scan(bags, tmp_path):
    whole = bags / "take_0.mcap"
    (cut := tmp_path / "cut.mcap").write_bytes(whole.read_bytes()[:-40])
    assert McapFile(cut).indexed_outline() is None
    assert outline_of(McapFile(cut)) == McapFile(whole).indexed_outline()
