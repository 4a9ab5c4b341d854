"""Our writer against the mcap library's, and a bag's file on a disk that misbehaves."""

import errno
import hashlib
import io
import os
import random

import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from plain_bags import RIG, plain_record
from rigsync.bags.containers.mcap_writer import McapWriter
from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter

CHANNEL = RecordedTopic("/top", "std_msgs/msg/String", "string data")
SIZES = (0, 5, 300, 65_535, 65_536, 400_000, 1_200_000)


@pytest.mark.parametrize("count", [0, 1, 150])
@pytest.mark.parametrize("seed", range(3))
def test_the_file_equals_the_librarys_byte_for_byte(seed, count):
    rng, ours, theirs = random.Random(seed), io.BytesIO(), io.BytesIO()
    writer = McapWriter(ours.writelines, "ros2", "test")
    oracle = Writer(theirs, compression=CompressionType.NONE)
    oracle.start("ros2", "test")
    channels = []
    for number in range(count):
        if not channels or rng.random() < 0.05:
            schema = writer.add_schema(f"a/msg/T{number}", "ros2msg", b"uint8 x")
            assert schema == oracle.register_schema(f"a/msg/T{number}", "ros2msg", b"uint8 x")
            channels.append(writer.add_channel(f"/ü{number}", "cdr", schema, {"a": "b"}))
            assert channels[-1] == oracle.register_channel(f"/ü{number}", "cdr", schema, {"a": "b"})
        channel, data = rng.choice(channels), rng.randbytes(rng.choice(SIZES))
        publish_ns, receive_ns = rng.randrange(1 << 62), rng.randrange(1 << 62)
        writer.add_message(channel, data, publish_ns, receive_ns, number)
        oracle.add_message(channel, receive_ns, data, publish_ns, number)
        if rng.random() < 0.1:
            writer.add_metadata("note", {"text": str(number)})
            oracle.add_metadata("note", {"text": str(number)})
        if rng.random() < 0.1:
            writer.flush()
            oracle.flush()
    writer.finish()
    oracle.finish()
    assert hashlib.sha256(ours.getvalue()).digest() == hashlib.sha256(theirs.getvalue()).digest()


def test_short_writes_and_a_disk_that_fills_once_lose_nothing(tmp_path, monkeypatch):
    rng, writev, errors = random.Random(1), os.writev, []

    def reluctant(descriptor, pieces):
        if errors:
            raise errors.pop()
        return writev(descriptor, [b"".join(pieces[:3])[: rng.choice([1, 40, 300_000])]])

    monkeypatch.setattr(os, "writev", reluctant)
    monkeypatch.setattr("rigsync.bags.writer._MAX_UNHASHED_BYTES", 1 << 20)
    writer = BagWriter(tmp_path / "bag", RIG.text, plain_record(0))
    errors.append(OSError(errno.ENOSPC, "No space left on device"))
    sent = [rng.randbytes(size) for size in SIZES * 6]
    for number, data in enumerate(sent):
        writer.write(CHANNEL, data, 0, number + 1, number)
    record = writer.finish(plain_record(0))
    assert writer.is_out_of_space
    content = (tmp_path / "bag/e0.mcap").read_bytes()
    assert record.checksums["e0.mcap"] == hashlib.sha256(content).hexdigest()
    messages = make_reader(io.BytesIO(content), validate_crcs=True).iter_messages()
    assert [message.data for _, _, message in messages] == sent


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
def test_a_disk_that_keeps_failing_is_reported_by_the_next_flush(tmp_path, monkeypatch, code):
    def failing(*_):
        raise OSError(code, os.strerror(code))

    writer = BagWriter(tmp_path / "bag", RIG.text, plain_record(0))
    monkeypatch.setattr(os, "writev", failing)
    writer.write(CHANNEL, b"data", 0, 1, 0)
    with pytest.raises(OSError, match=os.strerror(code)):
        writer.flush()
    writer.close()
