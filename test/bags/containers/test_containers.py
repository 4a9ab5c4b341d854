"""Every kind of bag gives the same episode."""

import contextlib
import random
import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest
import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from converting import rigsync
from foreign import add, assert_same, clean, episodes, new
from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.spec.errors import DataError, RigsyncError
from simulated import TYPES

MCAP, SQLITE = rosbag2.StoragePlugin.MCAP, rosbag2.StoragePlugin.SQLITE3
COUNTS = {"talker": 20, "wbag": 6074, "cdr_test": 7, "services": 10}
SHARED = {f"rosbag2-tests/{s}-{name}": n for s in ("mcap", "sqlite3") for name, n in COUNTS.items()}
SHARED |= {
    "rosbag2-tests/mcap-no-metadata": 3177,
    "rosbag2-tests/sqlite3-empty": 0,
    "rosbag2-tests/sqlite3-file-zstd": 775,
    "rosbag2-tests/sqlite3-message-zstd": 1127,
    "mcap-conformance": 30,
    "jsk-wrench/wrench_sensing_drill_vibration.bag": 7035,
    "interbotix/waist_diagnostics.bag": 10598 + 1002 + 21,
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return episodes(clean().write(tmp_path_factory.mktemp("clean") / "bag"))[0]


def write_ros2(folder, storage=MCAP, mode=None, messages=None):
    writer = rosbag2.Writer(folder, version=9, storage_plugin=storage)
    if mode:
        writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for message in messages or clean().messages:
            key = message.topic, message.data.__msgtype__
            if key not in connections:
                connections[key] = writer.add_connection(*key, typestore=TYPES)
            writer.write(
                connections[key], message.log_ns, TYPES.serialize_cdr(message.data, key[1])
            )
    return folder


def write_ros1(path, compression=None, messages=None):
    noetic, writer, connections = get_typestore(Stores.ROS1_NOETIC), rosbag1.Writer(path), {}
    writer.chunk_threshold = 20_000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        for message in messages or clean().messages:
            key = message.topic, message.data.__msgtype__
            if key not in connections:
                connections[key] = writer.add_connection(*key, typestore=noetic)
            message.data.header.seq = 0
            writer.write(
                connections[key], message.log_ns, noetic.serialize_ros1(message.data, key[1])
            )
    return path


def split(folder):
    messages = clean().messages
    folder.mkdir()
    for n in range(11):
        part = messages[n * len(messages) // 11 : (n + 1) * len(messages) // 11]
        (file,) = write_ros2(folder.with_name(f"part{n}"), messages=part).glob("*.mcap")
        file.rename(folder / f"take_{n}.mcap")
    return folder


def stale(folder):
    write_ros2(folder, SQLITE)
    (folder / "bag.db3").rename(folder / "renamed_0.db3")
    return folder


def old_sqlite(folder):
    """As Humble writes it: no type definitions, so one of its types is unknown."""
    take = clean()
    add(take, "/order", 0.5, new("lab/Finger", True, np.empty(0, "f4")))
    write_ros2(folder, SQLITE, messages=take.messages)
    with contextlib.closing(sqlite3.connect(folder / "bag.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    return folder


WAYS = {
    "sqlite3": lambda path: write_ros2(path, SQLITE),
    "bare file": lambda path: write_ros2(path) / "bag.mcap",
    "chunk zstd": lambda path: write_ros2(path, MCAP, "STORAGE"),
    "file zstd": lambda path: write_ros2(path, SQLITE, "FILE"),
    "mcap file zstd": lambda path: write_ros2(path, MCAP, "FILE"),
    "message zstd": lambda path: write_ros2(path, SQLITE, "MESSAGE"),
    "mcap message zstd": lambda path: write_ros2(path, MCAP, "MESSAGE"),
    "split, no metadata": split,
    "stale metadata": stale,
    "no definitions": old_sqlite,
    "ros1": lambda path: write_ros1(path.with_suffix(".bag")),
    "ros1 bz2": lambda path: write_ros1(path.with_suffix(".bag"), "BZ2"),
    "ros1 lz4": lambda path: write_ros1(path.with_suffix(".bag"), "LZ4"),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_same_episode_and_no_new_file(tmp_path, expected, way):
    (bag,) = find_bags([WAYS[way](tmp_path / "bag")])
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert_same(episodes(bag)[0], expected)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(("name", "count"), SHARED.items())
def test_real_bags_give_their_counts(shared, name, count):
    run = rigsync("inspect", shared / "data" / name, "--json")
    assert sum(topic["count"] for topic in run.json["topics"]) == count
    assert run.json["warnings"] == []


def test_numbered_episodes_are_not_taken_for_one_split_bag(tmp_path):
    file = write_ros2(tmp_path / "bag") / "bag.mcap"
    (tmp_path / "many").mkdir()
    copies = [shutil.copy(file, tmp_path / f"many/episode_{n}.mcap") for n in range(2)]
    assert find_bags([tmp_path / "many"]) == copies


def test_messages_left_in_the_log_of_a_crashed_database_are_read(tmp_path):
    whole = write_ros2(tmp_path / "bag", SQLITE)
    count = sum(Bag(whole).count().values())
    with contextlib.closing(sqlite3.connect(whole / "bag.db3")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO messages SELECT id + 99999, topic_id, 1, data FROM messages")
        database.commit()
        crashed = shutil.copytree(whole, tmp_path / "crashed")
    assert sum(Bag(crashed).count().values()) == 2 * count


@pytest.mark.parametrize("way", ["sqlite3", "ros1"])
def test_a_cut_off_file_gives_its_start_with_a_warning(tmp_path, way):
    (file,) = Bag(WAYS[way](tmp_path / "bag")).files
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    (episode,) = episodes(file)
    assert 10 < episode.steps < 30
    assert "cut off" in episode.provenance["notes"][0]


@pytest.mark.parametrize("claimed", [1 << 40, 400 << 20, 1000])
def test_a_chunk_that_lies_about_its_size_costs_no_memory(tmp_path, claimed):
    packed = zstandard.compress(bytes(100_000))
    chunk = struct.pack("<QQQII4sQ", 0, 0, claimed, 0, 4, b"zstd", len(packed)) + packed
    (tmp_path / "a.mcap").write_bytes(b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, len(chunk)) + chunk)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="damaged"):
            Bag(tmp_path / "a.mcap").count()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["mcap", "sqlite3", "ros1"])
def test_mutated_bags_give_an_episode_or_a_clear_error(tmp_path, way):
    take = clean()
    short = [
        m
        for n, m in enumerate(take.messages)
        if take.at_s(m) < 0.2 and (n % 5 == 0 or m.stream in ("top", "wrist", "leader"))
    ]
    if way == "ros1":
        file = write_ros1(tmp_path / "a.bag", messages=short)
    else:
        (file,) = Bag(
            write_ros2(tmp_path / "a", MCAP if way == "mcap" else SQLITE, None, short)
        ).files
    whole, rng, outcomes = file.read_bytes(), random.Random(7), set()
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 3, 30])):
            at = rng.randrange(len(data))
            data[at : at + 4] = rng.choice([b"\xff\xff\xff\x7f", bytes(4), rng.randbytes(4)])
        file.write_bytes(data[: rng.choice([None, None, None, rng.randrange(len(data))])])
        try:
            for camera in episodes(file)[0].cameras.values():
                list(camera.pictures())
            outcomes.add("read")
        except RigsyncError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
