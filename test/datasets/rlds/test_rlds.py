"""How TFDS stores a dataset. test/loaders reads it with TFDS itself."""

import json
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

import made_episodes
from made_episodes import camera_of, contents, jpeg_of, make_episode, with_camera
from rigsync.datasets.rlds import tfrecord
from rigsync.datasets.rlds import writer as rlds
from rigsync.datasets.rlds.features import image_fields
from rigsync.spec.errors import DataError

put = partial(made_episodes.put, format="rlds")


def masked_crc32c(data):
    """Bit by bit, from the definition."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def test_a_record_is_framed_by_its_length_and_masked_checksums(tmp_path):
    (tmp_path / "piece").write_bytes(b"456789")
    tfrecord.write_record(tmp_path / "shard", [b"123", tmp_path / "piece"])
    length, payload = (9).to_bytes(8, "little"), b"123456789"
    expected = length + masked_crc32c(length) + payload + masked_crc32c(payload)
    assert (tmp_path / "shard").read_bytes() == expected


def test_camera_jpegs_pass_through_and_appending_touches_no_earlier_shard(tmp_path):
    first, second = (with_camera(make_episode(n, 3, cameras=()), "top", "jpeg") for n in (1, 2))
    (shard,) = put(tmp_path, "a", first).glob("*.tfrecord*")
    assert all(jpeg_of(number) in shard.read_bytes() for number in (100, 101, 102))
    before = shard.stat()
    put(tmp_path, "b", second)
    assert (shard.stat().st_ino, shard.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    (split,) = json.loads((tmp_path / "dataset_info.json").read_text())["splits"]
    size = sum(path.stat().st_size - 16 for path in tmp_path.glob("*.tfrecord*"))
    assert (split["shardLengths"], split["numBytes"]) == (["1", "1"], str(size))


@pytest.mark.parametrize("outcome", ["success", "unknown", "partial", "failure"])
def test_only_a_success_is_rewarded(tmp_path, outcome):
    (shard,) = put(tmp_path, "a", make_episode(0, 2, outcome=outcome)).glob("*.tfrecord*")
    rewards = tfrecord.read_numbers(shard, {b"steps/reward": "reward"})["reward"]
    assert list(rewards) == [0, outcome == "success"]


def test_an_image_from_a_video_keeps_its_colours(tmp_path):
    frame = next(make_episode(0).cameras["top"].pictures()).frame
    frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
    episode = replace(make_episode(0, 1), cameras={"top": camera_of(lambda: [frame])})
    (shard,) = put(tmp_path, "a", episode).glob("*.tfrecord*")
    data = shard.read_bytes()
    jpeg = np.frombuffer(data[data.index(b"\xff\xd8\xff\xe0") :], np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR)[-4, 8] == pytest.approx([30, 60, 200], abs=4)


def test_cameras_get_open_x_names_where_those_are_free():
    provenance = {"record": {"camera_layout": {"hand": "wrist"}}}
    episode = make_episode(0, cameras=("hand", "top", "side", "left_wrist"), provenance=provenance)
    episode = with_camera(with_camera(episode, "range", "depth"), "side_depth", "depth")
    assert image_fields(episode) == {
        "hand": "wrist_image",
        "top": "image",
        "side": "side_image",
        "left_wrist": "left_wrist_image",
        "range": "depth",
        "side_depth": "side_depth",
    }


def test_cameras_that_would_swap_fields_are_refused(tmp_path):
    put(tmp_path, "a", make_episode(1, 1, cameras=("top", "side")))
    with pytest.raises(DataError, match="fields top is 'top_image', not 'image'"):
        put(tmp_path, "b", make_episode(2, 1, cameras=("side", "top")))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_EPISODE_BYTES", "2 GiB at most"), ("MAX_EPISODES", "at most")]
)
def test_what_tfds_could_not_open_is_refused(tmp_path, monkeypatch, limit, message):
    before = contents(put(tmp_path, "a", make_episode(1, 1)))
    monkeypatch.setattr(rlds, limit, 1)
    with pytest.raises(DataError, match=message):
        put(tmp_path, "b", make_episode(2, 1))
    assert contents(tmp_path) == before
