"""`rigsync recover` on bags that were cut at every stage of being written."""

import random
import shutil

import pytest

from converting import rigsync
from crashes import indexed_messages
from rigsync.bags.bag import Bag
from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.recorder.recovery import recover
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from simulated import simulate

RIG = """\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
streams:
  arm: {topic: /arm, kind: joints, rate_hz: 10, joints: [a]}
"""
ARM = RecordedTopic("/arm", "std_msgs/msg/Empty", "", "RIHS01_x", (Offer(True, False),))
START_NS = 1_800_000_000 * 10**9
RECORD = EpisodeRecord.of_rig(RigFile(RIG).rig, episode_id="e", start_ns=START_NS)


def open_bag(folder):
    """The writer of 20 messages, and the file's size before the first and after each."""
    writer, sizes = BagWriter(folder, RIG, RECORD), []
    for number in range(20):
        sizes.append((folder / "e.mcap").stat().st_size)
        at_ns = START_NS + number * 10**8
        writer.write(ARM, b"\0\1\0\0\0", at_ns, at_ns + 1, number + 1)
        writer.flush()
    return writer, [*sizes, (folder / "e.mcap").stat().st_size]


def test_a_file_cut_anywhere_keeps_every_whole_chunk(tmp_path):
    writer, sizes = open_bag(tmp_path / "whole")
    writer.close()
    whole, cuts = (tmp_path / "whole/e.mcap").read_bytes(), random.Random(1)
    for size in [sizes[0], sizes[-1], *cuts.sample(range(sizes[0], sizes[-1]), 10)]:
        bag = tmp_path / str(size)
        bag.mkdir()
        left = whole[:size] + bytes(cuts.choice([0, 4096]))  # A power cut can leave zeros.
        (bag / "e.mcap").write_bytes(left)
        [result] = recover(bag)
        kept, flushed = result.record.streams["arm"].messages, sum(s <= size for s in sizes[1:])
        assert flushed <= kept <= flushed + 1  # A chunk is whole before its index is.
        assert (result.record.outcome, result.record.reason) == ("interrupted", "crash")
        assert (Bag(bag).record, Bag(bag).rig_text, Bag(bag).warnings) == (result.record, RIG, [])
        assert (bag / "e.mcap.original").read_bytes() == left
        if kept:
            stored = [
                (m.sequence, m.log_time - m.publish_time) for m in indexed_messages(bag)["/arm"]
            ]
            assert stored == [(number + 1, 1) for number in range(kept)]
        assert list(recover(bag)) == []


def test_what_follows_damage_is_reported(tmp_path):
    writer, sizes = open_bag(tmp_path / "bag")
    writer.close()
    with (tmp_path / "bag/e.mcap").open("r+b") as file:
        file.seek(sizes[5] + 60)
        file.write(b"damage")
    [result] = recover(tmp_path)
    assert result.record.streams["arm"].messages == 5
    assert f"last {sizes[-1] - sizes[5]:,} bytes" in str(result)


def test_an_open_bag_is_left_alone_and_its_losses_outlive_a_crash(tmp_path):
    writer, _ = open_bag(tmp_path / "bag")
    lossy = RECORD.streams["arm"].model_dump() | {"lost": 3, "dropped": 3}
    writer.note(RECORD.changed(streams={"arm": lossy}))
    writer.flush()
    result = rigsync("recover", tmp_path, "--json")
    assert (result.code, result.json["bags"][0]["status"]) == (0, "open")
    assert [path.name for path in (tmp_path / "bag").iterdir()] == ["e.mcap"]
    writer.close()
    assert rigsync("recover", tmp_path, "--json").json["bags"][0]["status"] == "recovered"
    record = Bag(tmp_path / "bag").record
    assert (record.streams["arm"].dropped, record.stop_ns) == (3, START_NS + 15 * 10**8 + 1)
    assert "reliability: 1" in (tmp_path / "bag/metadata.yaml").read_text()


@pytest.mark.parametrize("left", ["e.mcap", "e.mcap.original", "e.mcap e.mcap.original"])
def test_a_stop_that_reached_the_file_keeps_its_outcome_and_recovery_can_be_cut_short(
    tmp_path, left
):
    writer, _ = open_bag(tmp_path / "closed")
    writer.finish(RECORD.changed(stop_ns=START_NS + 10**9, outcome="success"))
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag/.e.mcap.partial").write_text("half")
    for name in left.split():
        shutil.copy(tmp_path / "closed/e.mcap", tmp_path / "bag" / name)
    [result] = recover(tmp_path)
    assert (result.bag.name, result.record.outcome) == ("bag", "success")
    assert len(indexed_messages(result.bag)["/arm"]) == 20
    names = {path.name for path in result.bag.iterdir()}
    assert names == {"e.mcap", "e.mcap.original", "metadata.yaml", "sidecar.jsonl"}


def test_a_recovered_bag_is_checked_and_converted_and_other_bags_are_untouched(tmp_path):
    take = simulate(seconds=3, streams=["arm", "leader"])
    bag = take.record(tmp_path / "bags", stop_ns=None, outcome="unknown")
    for name in "sidecar.jsonl", "metadata.yaml":
        (bag / name).unlink()
    foreign = take.write(tmp_path / "bags/foreign")
    before = sorted(foreign.iterdir())
    (tmp_path / "bags/junk").mkdir()
    (tmp_path / "bags/junk/x.mcap").write_text("no bag")
    assert "rigsync recover" in rigsync("check", bag, "--json").out

    result = rigsync("recover", tmp_path / "bags")
    assert (result.code, "x.mcap" in result.err, "was recovered" in result.out) == (1, True, True)
    assert sorted(foreign.iterdir()) == before
    assert rigsync("check", bag, "--json").json["episodes"][0]["verdict"] == "review"
    assert rigsync("convert", bag, "--out", tmp_path / "ds", "--outcome", "interrupted").code == 0
    assert rigsync("recover", tmp_path / "nowhere").code == 2
