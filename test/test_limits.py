"""Small files that claim a huge chunk, image or array, each read under a cap on memory."""

import bz2
import json
import resource
import struct
import subprocess
import sys
import zlib

import cv2
import h5py
import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from foreign import clean, new, retell
from other_datasets import write_aloha, write_lerobot_v2
from rigsync.bags.bag import Bag
from simulated import simulate

pytestmark = pytest.mark.slow
CAP_BYTES, MAX_CPU_S = 1500 << 20, 60
HUGE, SIDE = 0xFFFF_FFF0, 60_000
CASES = {}


def case(function):
    """It writes into a folder, and returns the arguments that name what it wrote."""
    CASES[function.__name__] = function
    return function


def written(path, data):
    path.write_bytes(data)
    return [path]


def mcap(folder, method, packed, claimed):
    chunk = struct.pack("<QQQII", 0, 0, claimed, 0, len(method)) + method
    chunk += struct.pack("<Q", len(packed)) + packed
    return written(folder / "a.mcap", b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, len(chunk)) + chunk)


def sized(*fields):
    return b"".join(struct.pack("<I", len(each)) + each for each in fields)


def bag_of(take, folder):
    return [take.write(folder / "bag"), "--rig", take.write_rig(folder / "rig.yaml")]


def with_images(folder, format, data, kind="camera"):
    pixels = np.frombuffer(data, np.uint8)
    take = retell(
        clean(), "top", lambda m: new("sensor_msgs/CompressedImage", m.header, format, pixels)
    )
    return [*bag_of(take, folder), "--set", f"streams.top.kind={kind}"]


def encoded(suffix):
    return cv2.imencode(suffix, np.zeros((8, 8, 3), np.uint8))[1].tobytes()


def rows(count=40):
    return np.zeros((count, 48, 64, 3), np.uint8), *np.zeros((2, count, 7), np.float32)


@case
def mcap_chunk(folder):
    return mcap(folder, b"lz4", lz4.frame.compress(bytes(1000)), 1 << 40)


@case
def mcap_chunk_that_swells(folder):
    return mcap(folder, b"zstd", zstandard.compress(bytes(64 << 20)) * 64, 1000)


@case
def mcap_record(folder):
    return written(folder / "a.mcap", b"\x89MCAP0\r\n" + struct.pack("<BQ", 5, 1 << 40) + bytes(99))


@case
def ros1_chunk(folder):
    header = sized(b"op=\5", b"compression=bz2", b"size=" + struct.pack("<I", HUGE))
    return written(folder / "a.bag", b"#ROSBAG V2.0\n" + sized(header, bz2.compress(bytes(999))))


@case
def packed_file(folder):
    return written(folder / "a.db3.zstd", zstandard.compress(bytes(64 << 20)))


@case
def array_in_a_message(folder):
    bag, *rig = bag_of(clean(), folder)
    (file,) = Bag(bag).files
    names = struct.pack("<II", 7, 4) + b"pan\0"
    data = file.read_bytes()
    assert names in data
    file.write_bytes(data.replace(names, struct.pack("<I", HUGE) + names[4:]))
    return [bag, *rig]


@case
def raw_image(folder):
    def tell(old):
        pixels = np.zeros(99, np.uint8)
        return new("sensor_msgs/Image", old.header, SIDE, SIDE, "rgb8", 0, 3 * SIDE, pixels)

    return bag_of(retell(clean(), "top", tell), folder)


@case
def jpeg(folder):
    at = (data := encoded(".jpg")).index(b"\xff\xc0") + 5
    return with_images(folder, "jpeg", data[:at] + struct.pack(">HH", SIDE, SIDE) + data[at + 4 :])


@case
def png(folder):
    data = encoded(".png")
    head = b"IHDR" + struct.pack(">II", 16_000, 16_000) + data[24:29]
    return with_images(
        folder, "png", data[:12] + head + struct.pack(">I", zlib.crc32(head)) + data[33:]
    )


@case
def rvl_depth(folder):
    data = struct.pack("<iffII", 0, 0, 0, SIDE, SIDE) + bytes(99)
    return with_images(folder, "16UC1; compressedDepth rvl", data, "depth")


def aloha(folder, name, shape, dtype):
    path = write_aloha(folder / "episode_0.hdf5", *rows(), is_compressed=False)
    with h5py.File(path, "r+") as file:
        del file[name]
        file.create_dataset(name, shape, dtype, chunks=True)
    return [path]


@case
def hdf5_rows(folder):
    return aloha(folder, "observations/qpos", (10**9, 14), "f8")


@case
def hdf5_width(folder):
    return aloha(folder, "action", (40, 10**9), "f8")


@case
def hdf5_image(folder):
    return aloha(folder, "observations/images/top", (40, SIDE, SIDE, 3), "u1")


@case
def parquet_rows(folder):
    root = write_lerobot_v2(folder / "dataset", [rows()])
    (path,) = root.rglob("*.parquet")
    many = pq.read_table(path).take(np.zeros(1 << 18, int))
    with pq.ParquetWriter(path, many.schema) as file:
        for _ in range(64):
            file.write_table(many)
    return [root]


@case
def parquet_text(folder):
    root = write_lerobot_v2(folder / "dataset", [rows(4000)])
    (path,) = root.rglob("*.parquet")
    text = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * (1 << 20)])
    table = pq.read_table(path).append_column("note", text)
    pq.write_table(table, path, store_schema=False, dictionary_pagesize_limit=1 << 22)
    info = json.loads((root / "meta/info.json").read_text())
    info["features"]["note"] = {"dtype": "string", "shape": [1]}
    (root / "meta/info.json").write_text(json.dumps(info))
    return [root]


@case
def yaml_aliases(folder):
    lines = ["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]" for n in range(12))]
    arguments = bag_of(clean(), folder)
    written(folder / "rig.yaml", "\n".join([*lines, "? *a12", ": 1"]).encode())
    return arguments


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_S,) * 2)

    command = [sys.executable, "-m", "rigsync", *map(str, arguments), "--workers", "1"]
    run = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    for sign in "Unexpected", "Traceback", "Memory", "alloc":
        assert sign not in run.stdout + run.stderr, run.stdout + run.stderr
    return run


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused(tmp_path, name):
    run = capped("convert", *CASES[name](tmp_path), "--task", "reach", "--out", tmp_path / "out")
    assert (
        run.returncode == (2 if name == "yaml_aliases" else 1) and not (tmp_path / "out").exists()
    ), run.stderr


def test_a_sound_bag_converts_under_the_same_cap(tmp_path):
    bag = bag_of(clean(), tmp_path)
    assert capped("convert", *bag, "--task", "reach", "--out", tmp_path / "out").returncode == 0


@pytest.mark.parametrize("stream", ["top", "arm"])
def test_one_stamp_that_is_years_off_does_not_stop_calibration(tmp_path, stream):
    take = simulate(12, streams=["top", "arm"])
    take.of(stream)[100].stamp_ns -= 9 * 365 * 86_400 * 10**9
    found = json.loads(capped("calibrate", *bag_of(take, tmp_path), "--json").stdout)
    assert found["streams"]["top"]["latency_ms"] == pytest.approx(42, abs=8)
