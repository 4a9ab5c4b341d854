"""Kill a running rig's recorder, and judge what is left. For the tests and for bench/."""

import contextlib
import time
from collections import Counter
from pathlib import Path

from mcap.reader import make_reader
from rosbags.rosbag2 import Reader

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import sha256_of


def indexed_messages(bag):
    """By topic, read through the index. rosbags and the bag's checksums must agree."""
    [path] = bag.glob("*.mcap")
    by_topic = {}
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().chunk_indexes
        for _, channel, message in reader.iter_messages():
            message.data = b""
            by_topic.setdefault(channel.topic, []).append(message)
    with Reader(bag) as other:
        assert other.message_count == sum(map(len, by_topic.values()))
    checksums = Bag(bag).record.checksums
    assert checksums == {name: sha256_of(bag / name) for name in (path.name, "metadata.yaml")}
    return by_topic


def gaps(messages):
    """How many sequence numbers are missing between the first and the last."""
    numbers = {message.sequence for message in messages}
    assert len(numbers) == len(messages), "a message was stored twice"
    return max(numbers) - min(numbers) + 1 - len(numbers)


def waits_s(rig):
    """How long each thread of the rig has waited for a core so far."""
    waits = Counter()
    for process in rig.supervisor.processes.values():
        for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            with contextlib.suppress(OSError):
                waits[path] = int(path.read_text().split()[1]) / 1e9
    return waits


def memory_of(pid="self"):
    """The segments and ports of shared memory that a process owns."""
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if (lock := descriptor.readlink()).match("/dev/shm/fast*_el"):
                found.append(lock.with_name(lock.name.removesuffix("_el")))
    return found


def segments_of(pid="self"):
    return [path for path in memory_of(pid) if "_port" not in path.name]


def kill_during_episode(rig, after_s, wait_until):
    """Returns the recovered bag, the seconds that it lacks, and the rig's late wait for cores."""
    bag = rig.start(instruction="Pick").bag
    [path] = bag.glob("*.mcap")
    time.sleep(max(0, after_s - 0.5))
    before_s = waits_s(rig)
    time.sleep(min(after_s, 0.5))
    recorder, waited_s = rig.supervisor.processes["recorder"], (waits_s(rig) - before_s).total()
    killed_ns = time.time_ns()
    recorder.kill()
    recorder.wait()
    left = sha256_of(path)
    wait_until(lambda: (bag / "sidecar.jsonl").exists() and Bag(bag).record.checksums, 120)
    rig.wait_until_ready(120)
    assert list(rig.supervisor.exit_codes) == ["recorder"]

    record = Bag(bag).record
    assert (record.outcome, record.reason) == ("interrupted", "crash")
    assert record.start_ns <= record.stop_ns < killed_ns
    assert sha256_of(path.with_suffix(".mcap.original")) == left
    ends_ns = [record.start_ns]
    if Bag(bag).count():
        by_topic = indexed_messages(bag)
        for topic in by_topic.keys() - {"/diagnostics"}:
            # A new recorder is also sent old commands, which their publisher is busy forgetting.
            during = [each for each in by_topic[topic] if each.publish_time >= record.start_ns]
            assert not (during and gaps(during)), topic
        assert not any(stream.dropped for stream in record.streams.values())
        ends_ns += [messages[-1].log_time for messages in by_topic.values()]
    return bag, (killed_ns - max(ends_ns)) / 1e9, waited_s
