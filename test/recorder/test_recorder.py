"""The recorder's state machine, fed by hand, and the bags that it leaves."""

import json
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from mcap.exceptions import EndOfFile
from mcap.reader import NonSeekingReader, make_reader
from rosbags.rosbag2 import Reader

from rigsync.bags.bag import Bag
from rigsync.bags.metadata import Offer, RecordedTopic
from rigsync.bags.sidecar import read_entries, sha256_of
from rigsync.bags.writer import BagWriter
from rigsync.recorder import recorder as recorder_module
from rigsync.recorder.capture import Capture
from rigsync.recorder.control import answer, read_answer
from rigsync.recorder.episode import OpenEpisode
from rigsync.recorder.logbook import Logbook, changed_shift
from rigsync.recorder.publishers import PublisherWatch
from rigsync.recorder.readiness import assess
from rigsync.recorder.recorder import Recorder
from rigsync.recorder.sources import Source, rolls_s
from rigsync.recorder.tally import Tally
from rigsync.recorder.time_watch import TimeWatch
from rigsync.spec.diagnostics import Diagnostic
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.record import EpisodeRecord, Shift
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import RawMessage, camera_info_topic

pytestmark = pytest.mark.real_time

RIG = """\
schema: 1
rig: {id: bench, robot: arm, site: lab}  # kept verbatim
fps: 30
recording: {pre_roll_s: 0.05, post_roll_s: 0.02}
console: {reasons: [cable snag]}
tasks: {cup: {instruction: Fill, subtasks: [grasp, pour, put back]}}
streams:
  arm: {topic: joint_states, kind: joints, rate_hz: 200, joints: [a], latency_ms: 10}
  leader: {topic: /cmd, kind: command, space: joint_position, joints: [a]}
"""


def channel(topic, latched=False):
    return RecordedTopic(topic, "std_msgs/msg/Empty", "", offers=(Offer(True, latched),))


def message(sequence, publisher=b"a", at_ns=None):
    at_ns = at_ns or time.time_ns()
    return RawMessage(b"\0\1\0\0\0", at_ns, at_ns + 1, sequence, publisher)


def messages_in(folder, topic):
    with next(folder.glob("*.mcap")).open("rb") as file:
        return [m for _, _, m in make_reader(file, validate_crcs=True).iter_messages([topic])]


class Bench(threading.Thread):
    """Plays the node's part. Each of `publishers` sends on the arm's topic."""

    def __init__(self, data):
        super().__init__(daemon=True)
        self.recorder = Recorder(RigFile(RIG), data)
        self.publishers, self.sequences, self.running = [b"a"], Counter(), True
        for source in self.recorder.sources.values():
            source.channel = channel(source.bag_topic)
        self.start()

    def run(self):
        arm = self.recorder.sources["/joint_states"]
        while self.running:
            arm.publishers.see(self.publishers, time.monotonic())
            for publisher in self.publishers:
                self.sequences[publisher] += 1
                self.recorder.hear(arm, [message(self.sequences[publisher], publisher)])
            self.recorder.tick()
            time.sleep(0.005)


@pytest.fixture
def new_bench(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "START_UP_S", 60)  # A start waits for a bench that lags.
    benches = []
    yield lambda: benches.append(Bench(tmp_path)) or benches[-1]
    for bench in benches:
        bench.running = False
        bench.join()


def test_an_episode_is_a_finished_bag_with_its_rig_record_and_rolls(new_bench, tmp_path):
    recorder = new_bench().recorder
    started = recorder.start(instruction="Pick", session_id="s1", operator_id="op1")
    assert started.state == "recording"
    assert "'leader' has never been heard" in started.warnings[0]
    status = recorder.stop(outcome="failure", reason="missed grasp", notes="Slipped")
    record, folder = status.episode, status.bag
    assert folder == tmp_path / "bags/lab" / record.date / "s1/bench/take_0001"
    assert (record.outcome, record.reason, record.notes) == ("failure", "missed_grasp", "Slipped")
    assert (Bag(folder).record, Bag(folder).rig_text) == (record, RIG)
    files = [path for path in folder.iterdir() if path.name != "sidecar.jsonl"]
    assert record.checksums == {path.name: sha256_of(path) for path in files}
    kept = messages_in(folder, "/joint_states")
    assert [m.sequence for m in kept] == list(range(kept[0].sequence, kept[-1].sequence + 1))
    assert (record.streams["arm"].messages, record.streams["arm"].lost) == (len(kept), 0)
    assert kept[-1].publish_time >= record.stop_ns + 30e6
    assert all(m.log_time == m.publish_time + 1 for m in kept)
    with Reader(folder) as other:
        assert other.message_count == len(list(other.messages())) == len(kept)
        assert other.connections[0].ext.offered_qos_profiles[0].reliability.name == "RELIABLE"


def test_an_old_command_is_kept_without_stretching_the_bag(new_bench):
    recorder = new_bench().recorder
    hour_ago_ns = time.time_ns() - 3600 * 10**9
    leader = recorder.sources["/cmd"]
    leader.hear([message(1, at_ns=hour_ago_ns - 9), message(2, at_ns=hour_ago_ns)], now_s=-1e9)
    assert recorder.start(instruction="Pick").warnings == ()
    status = recorder.stop()
    [held] = messages_in(status.bag, "/cmd")
    assert (held.sequence, held.publish_time) == (2, hour_ago_ns)
    assert 0 < status.start_ns - held.log_time < 10**9


@pytest.mark.parametrize("names", [(b"a", b"a", b"b"), (b"", b"", b"")])
def test_each_publisher_of_a_latched_topic_keeps_its_last_word(names):
    source = Source("/tf_static", "/tf_static", channel=channel("/tf_static", True))
    source.publishers.see([b"a", b"b"], now_s=0)
    source.hear([message(1, name, at_ns) for at_ns, name in enumerate(names, 1)], now_s=0)
    source.forget(before_s=1)
    assert [m.publish_ns for m in source.pre_roll(100)] == [2, 3]


def test_rolls_reach_past_the_largest_latency_and_the_action_shift():
    text = RIG.replace("latency_ms: 10", "latency_ms: -900") + "action_shift_ms: 200\n"
    assert rolls_s(RigFile(text).rig) == pytest.approx((1.155, 1.125))


def test_shift_takes_and_the_last_episode_survive_a_restart(new_bench, tmp_path):
    first = new_bench().recorder
    first.start(instruction="Pick", task_id="t1", scene_id="desk")
    bag = first.stop(outcome="success").bag
    checksums = {path: sha256_of(path) for path in bag.glob("*.m*")}
    second = new_bench().recorder
    assert second.discard().bag == bag
    assert Bag(bag).record.discarded
    assert {path: sha256_of(path) for path in bag.glob("*.m*")} == checksums
    shutil.rmtree(tmp_path / "bags")
    record = second.start().episode
    assert (record.take, record.instruction, record.scene_id) == (2, "Pick", "desk")
    entries = read_entries(second.discard().bag / "sidecar.jsonl")
    assert [list(entry["changes"]) for entry in entries] == [["discarded"], ["checksums"]]
    (tmp_path / "shift.json").unlink()
    assert Logbook.load(tmp_path).next_take(tmp_path, "unknown") == 3
    assert Logbook.load(tmp_path).next_take(tmp_path, "other") == 1


def test_a_stored_logbook_and_bag_still_open():
    sample = Path(__file__).parents[1] / "samples/data-v1"
    logbook = Logbook.load(sample)
    assert (logbook.shift.instruction, logbook.next_take(sample, "s1")) == ("Pick", 2)
    bag = Bag(sample / "bags" / logbook.last_episode.folder)
    assert bag.record == logbook.last_episode
    assert sum(bag.count().values()) == bag.record.streams["arm"].messages


def test_a_new_instruction_does_not_inherit_the_old_task_id():
    shift = Shift(task_id="t1", instruction="Pick")
    assert changed_shift(shift, {"instruction": "Pick"}).task_id == "t1"
    assert changed_shift(shift, {"instruction": "Place"}).task_id == "unknown"
    assert changed_shift(shift, {"task_id": "t2"}).instruction == "unknown"


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"command": "strat"}, "Did you mean 'start'"),
        ({"command": "start"}, "no task"),
        ({"command": "start", "instruction": "  "}, "no task"),
        ({"command": "start", "instruction": "Pick", "session_id": "../up"}, "session_id"),
        ({"command": "start", "self": "x"}, "unknown key"),
        ({"command": "stop", "outcome": "great"}, "'success'"),
        ({"command": "stop"}, "No episode"),
        ({"command": "discard"}, "no episode"),
    ],
)
def test_a_wrong_command_is_refused_and_changes_nothing(tmp_path, request_, words):
    with pytest.raises(UsageError, match=words):
        read_answer(*answer(Recorder(RigFile(RIG), tmp_path), request_))
    assert list(tmp_path.iterdir()) == []


def test_a_stop_takes_the_labs_own_reason_and_a_refused_one_says_so(new_bench):
    recorder = new_bench().recorder
    recorder.start(instruction="Pick")
    with pytest.raises(UsageError, match=r"Did you mean 'cable_snag'.* Recording goes on\.$"):
        read_answer(*answer(recorder, {"command": "stop", "reason": "cable"}))
    assert Bag(recorder.stop(reason="Cable snag").bag).record.reason == "cable_snag"


def test_a_silent_stream_refuses_the_start_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "START_UP_S", 0)
    with pytest.raises(DataError, match=r"'arm' is silent .nothing publishes /joint_states"):
        Recorder(RigFile(RIG), tmp_path).start(instruction="Pick")
    assert list(tmp_path.iterdir()) == []


def test_a_second_publisher_interrupts_the_episode_but_a_restart_does_not(new_bench, wait_until):
    bench = new_bench()
    bag = bench.recorder.start(instruction="Pick").bag
    bench.publishers = [b"restarted"]
    wait_until(lambda: bench.sequences[b"restarted"] > 10)
    with pytest.raises(UsageError, match="already"):
        bench.recorder.start()
    bench.publishers = [b"restarted", b"another rig"]
    wait_until(lambda: bench.recorder.status().state == "idle")
    assert Bag(bag).record.outcome == "interrupted"
    with pytest.raises(DataError, match="'arm' has 2 publishers"):
        bench.recorder.stop(outcome="success")


def test_in_the_graph_only_a_publisher_that_fell_silent_is_excused():
    watch = PublisherWatch(rate_hz=100)

    def is_mixed(now_s, *ids):
        watch.hear([message(0, b"", round(now_s * 1e9))], now_s)
        watch.see(ids, now_s)
        return watch.is_mixed(now_s)

    assert not is_mixed(1, b"crashes")
    assert not any(is_mixed(3 + tenths / 10, b"crashes", b"restarted") for tenths in range(20))
    # A rival comes between the same two looks in which the dead one goes.
    assert is_mixed(5, b"restarted", b"rival")


def test_a_publisher_that_only_paused_as_its_rival_came_is_found_out():
    for sent_hz, found_s in (200, 1.3), (105, 25):
        watch, now_s = PublisherWatch(rate_hz=100), 1.0
        watch.see([b"pauses"], 0)
        watch.hear([message(0, b"", 1)], 0)
        watch.see([b"pauses", b"rival"], now_s)
        while not watch.is_mixed(now_s) and now_s < 60:
            now_s += 1 / sent_hz
            watch.hear([message(0, b"", round(now_s * 1e9))], now_s)
        assert now_s - 1 == pytest.approx(found_s, abs=0.05)


def test_a_disk_that_fails_is_an_error_and_the_next_episode_works(new_bench, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    recorder = new_bench().recorder
    bag = recorder.start(instruction="Pick").bag
    with monkeypatch.context() as patch:
        patch.setattr(BagWriter, "write", full)
        success, text = answer(recorder, {"command": "stop"})
    assert not success
    assert "No space left" in json.loads(text)["error"]
    assert not (bag / "sidecar.jsonl").exists()
    assert recorder.start().episode.take == 2
    assert recorder.stop().episode.checksums


@pytest.mark.parametrize(
    ("heard", "publishers", "lost"),
    [
        ([(5, b"a"), (6, b"a"), (9, b"a")], 1, 2),
        ([(5, b"a"), (7, b"a"), (6, b"a")], 1, 0),
        ([(5, b"a"), (90, b"b"), (6, b"a"), (92, b"b")], 2, 1),
        ([(5, b""), (1, b""), (3, b"")], 1, 1),
        ([(5, b""), (90, b"")], 2, None),
    ],
)
def test_losses_are_counted_from_sequence_numbers(heard, publishers, lost):
    tally = Tally()
    tally.follow([message(*each) for each in heard], publishers)
    assert tally.lost == lost


@pytest.mark.parametrize(
    ("sent_ms", "rate_hz", "events", "lost", "dropped"),
    [
        ([10, 20, 31, 40], 100, (None, None), 0, 0),
        ([10, 20, 50, 60], 100, (None, None), 2, 0),
        ([10, 20, 48, 49, 50, 60], 100, (None, None), 0, 0),  # late, and then catching up
        ([10, 20, 50, 60], 100, (7, 9), 2, 2),  # Both show the same two.
        ([10, 900], None, (7, 8), 1, 1),
        ([10, 900], None, (None, None), None, 0),
    ],
)
def test_without_numbers_losses_are_counted_from_events_and_times(
    sent_ms, rate_hz, events, lost, dropped
):
    first, *rest = (each * 10**6 for each in sent_ms)
    tally = Tally(reliable=True)
    tally.estimate([first], rate_hz, events[0])
    tally.estimate(rest, rate_hz, events[1])
    assert (tally.lost, tally.dropped) == (lost, dropped)


def test_a_loss_stays_counted_across_a_time_without_a_rate():
    tally = Tally(reliable=True)
    for sent_ms, rate_hz in ([10, 20, 50], 100), ([60], None), ([70, 80], 100):
        tally.estimate([ms * 10**6 for ms in sent_ms], rate_hz, None)
    assert tally.lost == 2


def test_a_stalled_disk_drops_and_counts_what_the_queue_cannot_hold(tmp_path, monkeypatch):
    disk, write = threading.Event(), BagWriter.write
    monkeypatch.setattr(BagWriter, "write", lambda *given: disk.wait() and write(*given))
    record = EpisodeRecord(episode_id="e")
    monkeypatch.setattr("rigsync.recorder.capture.QUEUE_BYTES", 1000)
    capture = Capture(tmp_path / "bag", RIG, record)
    for sequence in range(1, 11):
        capture.add(Source("/a", "/a"), channel("/a"), [message(sequence)])
    disk.set()
    capture.finish(record)
    assert capture.closed.wait(30)
    assert (len(messages_in(tmp_path / "bag", "/a")), capture.tallies["/a"].lost) == (3, 7)


def test_a_tail_that_our_driver_sent_is_awaited_and_then_counted(new_bench, monkeypatch):
    monkeypatch.setattr("rigsync.recorder.episode.CATCH_UP_S", 0.1)
    recorder = new_bench().recorder
    recorder.start(instruction="Pick")
    recorder.hear(recorder.sources["/cmd"], [message(4)])
    said = Diagnostic("leader", 0, "running", {"stamp_source": "host", "published": "7"})
    recorder.hear_status(said, time.time_ns() + 1)
    status = recorder.stop()
    assert (status.episode.streams["leader"].lost, status.episode.streams["leader"].dropped) == (
        3,
        3,
    )
    assert status.alarms == ("'leader' lost messages: record the episode again",)
    recorder.hear(recorder.sources["/cmd"], [message(7)])
    assert recorder.start().alarms == ()
    assert recorder.stop().episode.streams["leader"].dropped == 0


def test_a_recorder_that_keeps_stalling_waits_longer_for_a_tail_but_not_for_ever(tmp_path):
    rig = RigFile(RIG).rig
    dead = Source("/a", "/a", rate_hz=200)
    dead.publishers.see([b"a"], now_s=0)
    dead.hear([message(1)], 0.0)
    capture = Capture(tmp_path / "bag", RIG, EpisodeRecord.of_rig(rig, episode_id="e"))
    episode = OpenEpisode(capture, {"arm": dead}, TimeWatch(rig.clock), post_roll_s=0.1)
    episode.stop({})
    stopped_s, waited_s = time.monotonic(), 0
    while not episode.is_finishing and waited_s < 100:
        waited_s += 1
        episode.tick(stopped_s + waited_s, is_catching_up=True)
    assert 20 < waited_s < 40
    assert capture.closed.wait(30)


def test_our_driver_is_awaited_by_its_stamps_and_another_by_when_it_sent():
    source = Source("/a", "/a", rate_hz=30)
    source.publishers.see([b"a"], now_s=0)
    stamped_at_5_s = message(1, at_ns=9 * 10**9)._replace(data=b"\0\1\0\0\5" + bytes(7))
    source.hear([stamped_at_5_s], 0.0)
    assert not source.is_behind(6 * 10**9)
    source.published = 1, 9 * 10**9
    assert (source.is_behind(6 * 10**9), source.is_behind(5 * 10**9)) == (True, False)
    assert source.overdue(0, 6 * 10**9) == 30
    problems, _ = assess(RigFile(RIG).rig, {"arm": source, "leader": source}, 0.0, 0.0)
    assert problems == ["'arm' is over 1 s behind (its driver may be short of CPU)"]


def test_a_recorder_that_is_ending_takes_no_start(new_bench):
    recorder = new_bench().recorder
    recorder.start(instruction="Pick")
    recorder.stop()
    assert recorder.shut_down()
    with pytest.raises(DataError, match="is ending"):
        recorder.start()


def test_a_slow_fsync_holds_up_no_flush_and_comes_before_the_stop(
    new_bench, monkeypatch, wait_until
):
    disk, synced_sizes, sync = threading.Event(), [], BagWriter.sync
    recorder = new_bench().recorder
    path = next(recorder.start(instruction="Pick").bag.glob("*.mcap"))

    def slow_sync(writer):
        synced_sizes.append(path.stat().st_size)
        disk.wait()
        sync(writer)

    monkeypatch.setattr(BagWriter, "sync", slow_sync)
    wait_until(lambda: synced_sizes and path.stat().st_size > synced_sizes[0] + 2000)
    disk.set()
    wait_until(lambda: len(synced_sizes) > 1)
    recorder.stop()
    assert synced_sizes[-1] == path.stat().st_size


def test_an_open_bag_reaches_the_file_without_being_closed(tmp_path, wait_until):
    def on_disk():
        with (tmp_path / "bag/e.mcap").open("rb") as file:
            try:
                return next(NonSeekingReader(file).iter_messages(log_time_order=False))[2]
            except EndOfFile:
                return None

    capture = Capture(tmp_path / "bag", RIG, EpisodeRecord(episode_id="e"))
    assert capture.opened.wait(30)
    capture.add(Source("/a", "/a"), channel("/a"), [message(7)])
    assert wait_until(on_disk).sequence == 7
    capture.finish(capture.record)
    assert capture.closed.wait(30)


def test_camera_info_is_the_sibling_of_the_image():
    for topic in "/a/image_raw", "/a/image_raw/compressed", "/a/compressed_image":
        assert camera_info_topic(topic) == "/a/camera_info"


def test_subtasks_are_stepped_through_or_named_and_reach_the_bag(new_bench):
    recorder = new_bench().recorder
    with pytest.raises(UsageError, match="No episode"):
        recorder.subtask()
    start_ns = recorder.start(task_id="cup").start_ns
    recorder.subtask()
    before_ns = time.time_ns()
    recorder.subtask()
    for wrong, cause in ({}, "no further subtask"), ({"text": "x" * 2000}, "not valid"):
        with pytest.raises(UsageError, match=cause):
            recorder.subtask(**wrong)
    recorder.subtask(text="wipe")
    marks = Bag(recorder.stop(outcome="success").bag).record.subtasks
    assert [each.text for each in marks] == ["grasp", "pour", "put back", "wipe"]
    assert start_ns == marks[0].start_ns < marks[1].start_ns < before_ns < marks[2].start_ns
    recorder.start()
    assert Bag(recorder.stop(outcome="success").bag).record.subtasks == ()


@pytest.mark.parametrize(("known", "post_roll_s"), [("", 0.61), (", latency_ms: 0", 0.13)])
def test_the_post_roll_covers_any_latency_that_may_yet_be_measured(known, post_roll_s):
    camera = f"  top: {{topic: /top, kind: camera, rate_hz: 10{known}}}"
    assert rolls_s(RigFile(RIG + camera).rig)[1] == pytest.approx(post_roll_s)
