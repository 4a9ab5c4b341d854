"""Columns that lie in temporary files give the results of those that stay in memory."""

import errno
import io
import tempfile
import threading

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer

from foreign import TYPES, header, new
from rigsync.bags import long_arrays
from rigsync.bags.bag import Bag
from rigsync.bags.long_arrays import GrowingArray, take_rows
from rigsync.bags.read_ahead import read_ahead
from rigsync.bags.scans import sharing_scans
from rigsync.bags.series import values_at
from rigsync.episodes.recording import Recording
from rigsync.spec.rig_file import RigFile
from simulated import START_NS

RIG = RigFile("""\
schema: 1
rig: {id: bench, robot: arm}
fps: 30
streams:
  arm: {topic: /arm, kind: joints, rate_hz: 100, joints: [a, b]}
""")
COUNT, LATE_ROW = 400, 300


def shrink_limits(monkeypatch):
    """Make a few rows a long array, and a few messages a batch."""
    monkeypatch.setattr(long_arrays, "MAX_MEMORY_BYTES", 100)
    monkeypatch.setattr(long_arrays, "WINDOW_BYTES", 200)
    monkeypatch.setattr(long_arrays, "MIN_FREE_BYTES", 0)
    monkeypatch.setattr("rigsync.bags.samples._BATCH_MESSAGES", 1)
    monkeypatch.setattr("rigsync.bags.containers.mcap_file.BATCH_BYTES", 1)
    monkeypatch.setattr("rigsync.bags.containers.container.BATCH_BYTES", 5000)


def is_in_a_file(array):
    return long_arrays._mapping_of(array) is not None


def write_bag(folder, fault):
    """Write two joints at 100 Hz. All faults but "stale" begin long after the first batch."""
    rng = np.random.default_rng(1)
    positions = np.cumsum(rng.uniform(0, 0.01, (COUNT, 2)), axis=0)
    if fault == "stale":
        positions[1::2, 1] = positions[::2, 1]
    with Writer(folder, version=8, storage_plugin=StoragePlugin.SQLITE3) as writer:
        connection = writer.add_connection("/arm", "sensor_msgs/msg/JointState", typestore=TYPES)
        for row, position in enumerate(positions):
            stamp, names, none = header(row / 100), ["a", "b"], np.empty(0)
            match fault if row == LATE_ROW else None:
                case "order":
                    names, position = names[::-1], position[::-1].copy()
                case "absent":
                    names, position = names[:1], position[:1]
                case "nan":
                    position = position * np.nan
                case "repeat":
                    stamp = header((row - 1) / 100)
                case "late":
                    stamp = header((row - 2.5) / 100)
                case "unstamped":
                    stamp.stamp = new("builtin_interfaces/Time", 0, 0)
            message = new("sensor_msgs/JointState", stamp, names, position, none, none)
            data = TYPES.serialize_cdr(message, connection.msgtype)
            writer.write(connection, START_NS + row * 10**7 + 300_000, data)
    return folder


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    "fault", ["none", "order", "absent", "nan", "repeat", "late", "unstamped", "stale"]
)
def test_a_long_stream_is_read_as_by_rosbags_and_aligned_as_a_short_one(
    tmp_path, monkeypatch, fault, is_saved
):
    path = write_bag(tmp_path / "bag", fault)
    short = Recording(Bag(path), RIG)
    expected, notes = values_at(short.series, short.alignment)["arm"], short.notes
    assert not is_in_a_file(short.samples["arm"].values)
    assert fault != "stale" or "faster than they are read" in notes[0]

    shrink_limits(monkeypatch)
    bag = Bag(path)
    with sharing_scans([(bag, None)] if is_saved else []):
        bag.read_samples(RIG.rig)
        long = Recording(bag, RIG)
        samples = long.samples["arm"]
    assert is_in_a_file(samples.values)
    with AnyReader([path]) as reader:
        for row, (connection, received_ns, data) in enumerate(reader.messages()):
            message = reader.deserialize(data, connection.msgtype)
            held = dict(zip(message.name, message.position, strict=True))
            stamp = message.header.stamp
            np.testing.assert_array_equal(samples.values[row], [held.get(j, np.nan) for j in "ab"])
            assert samples.present[row].tolist() == [joint in held for joint in "ab"]
            assert samples.header_ns[row] == stamp.sec * 10**9 + stamp.nanosec
            assert samples.received_ns[row] == received_ns
    assert len(samples) == COUNT
    np.testing.assert_array_equal(values_at(long.series, long.alignment)["arm"], expected)
    assert long.notes == notes


def test_rows_are_taken_as_numpy_takes_them(monkeypatch):
    shrink_limits(monkeypatch)
    rng = np.random.default_rng(2)
    plain = rng.normal(size=(200, 3))
    long = GrowingArray.of(plain).finish()
    assert is_in_a_file(long)
    long[7] = plain[7] = 0  # A change must outlast the release of its window.
    for rows in rng.permutation(200), plain[:, 0] > 0, np.arange(0), slice(3, 90, 7), [7, -1]:
        np.testing.assert_array_equal(take_rows(long, rows), plain[rows], strict=True)


@pytest.mark.parametrize("room_bytes", [0, 1001])
def test_on_a_disk_that_fills_the_rows_stay_in_memory(tmp_path, monkeypatch, room_bytes):
    class SmallFile(io.FileIO):
        def write(self, data):
            if self.tell() >= room_bytes:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: room_bytes - self.tell()])

    shrink_limits(monkeypatch)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: SmallFile(tmp_path / "rows", "w+"))
    plain = np.random.default_rng(3).normal(size=(200, 3))
    long = GrowingArray.of(plain).finish()
    assert not is_in_a_file(long)
    np.testing.assert_array_equal(long, plain)


def test_reading_ahead_raises_an_error_after_the_items_before_it():
    def failing():
        yield from range(10)
        raise ValueError("damaged")

    taken = []
    with pytest.raises(ValueError, match="damaged"), read_ahead(failing()) as items:
        taken.extend(items)
    assert taken == list(range(10))


def test_a_reader_that_is_left_early_is_closed_on_its_own_thread():
    threads = []

    def endless():
        threads.append(threading.current_thread())
        try:
            while True:
                yield 1
        finally:
            threads.append(threading.current_thread())

    with read_ahead(endless()) as items:
        next(items)
    assert threads[0] is threads[1]
    assert not threads[0].is_alive()
