"""Our reader against files that the mcap library wrote."""

import random

import pytest
from mcap.writer import CompressionType, Writer

from rigsync.bags.containers import mcap_file
from rigsync.bags.containers.mcap_file import McapFile
from rigsync.spec.errors import DataError

SENT = [(f"/t{n % 3}", 100 + n, 50 + n, bytes([n]) * n) for n in range(120)]


def write(path, **options):
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=600, **options)
        writer.start()
        schema = writer.register_schema("a/msg/B", "ros2msg", b"uint8 x")
        channels = {f"/t{n}": writer.register_channel(f"t{n}", "cdr", schema) for n in range(4)}
        writer.add_metadata("note", {"text": "old"})
        for topic, received, published, data in SENT:
            writer.add_message(channels[topic], received, data, published)
        writer.add_metadata("note", {"text": "new"})
        writer.finish()
    return path


def read(file):
    """By batches, which must agree with the messages read one by one."""
    rows = [
        (channel, *times, data, tuple(place))
        for channel, batch in file.batches()
        for times, data, place in zip(*batch, strict=True)
    ]
    assert sorted(rows, key=lambda row: row[4]) == list(file.messages())
    return [(message[0].topic, *message[1:4]) for message in file.messages()]


@pytest.mark.parametrize(
    "options", [{"use_chunking": False}, *({"compression": kind} for kind in CompressionType)]
)
@pytest.mark.parametrize("batch_bytes", [1, 2000, 1 << 20])
def test_every_message_is_read_and_can_be_fetched_again(
    tmp_path, monkeypatch, options, batch_bytes
):
    monkeypatch.setattr(mcap_file, "BATCH_BYTES", batch_bytes)
    file = McapFile(write(tmp_path / "a.mcap", **options))
    assert read(file) == SENT
    fetch = file.fetcher()
    assert [fetch(message[4]) for message in file.messages()] == [sent[3] for sent in SENT]
    assert file.metadata() == {"note": {"text": "new"}}
    assert [channel.topic for channel in file.channels] == ["/t0", "/t1", "/t2", "/t3"]
    assert file.warnings == []


def test_a_cut_off_file_gives_its_whole_chunks_and_says_so(tmp_path):
    path = write(tmp_path / "a.mcap", compression=CompressionType.NONE)
    path.write_bytes(path.read_bytes()[:6000])
    file = McapFile(path)
    messages = read(file)
    assert len(messages) > 30
    assert messages == SENT[: len(messages)]
    assert "cut off" in file.warnings[0]


@pytest.mark.parametrize("compression", CompressionType)
def test_a_changed_byte_is_reported_or_changes_no_message(tmp_path, compression):
    path = write(tmp_path / "a.mcap", compression=compression)
    whole, rng, errors = path.read_bytes(), random.Random(1), 0
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        try:
            file = McapFile(path)
            assert read(file) == SENT or file.warnings
        except DataError:
            errors += 1
    assert errors > 30
