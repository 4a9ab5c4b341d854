"""Images that go from a bag into a dataset as they are."""

from dataclasses import replace

import av
import numpy as np
import pytest

from converting import convert, rigsync
from h264_bags import SIZE, UNEVEN, video_episode
from made_episodes import decode, draw, meta, put, read_number
from rigsync.bags.images.image import ImageDecoder
from rigsync.bags.sidecar import append_entry
from rigsync.datasets.cameras import convert_colours
from rigsync.quality.trail import Verdict
from rigsync.spec.vocabulary import Standing
from simulated import simulate


def written(folder, shown, *changes, codec="h264_copy", **options):
    """The numbers of the images whose packets were copied, once all are seen to be right."""
    episode, sent = video_episode(folder / "bag", shown, *changes, **options)
    (video,) = put(folder / "out", "a", episode, codec=codec).glob("videos/*/*/*.mp4")
    assert list(map(read_number, decode(video))) == list(shown)
    with av.open(video) as file:
        packets = [packet for packet in file.demux() if packet.size]
        assert [p.pts * p.time_base * 30 for p in packets] == list(range(len(shown)))
    return [n for n, packet in zip(shown, packets, strict=True) if bytes(packet).endswith(sent[n])]


def test_h264_that_is_all_used_is_all_copied_and_measured(tmp_path):
    assert written(tmp_path, range(10, 55)) == list(range(10, 55))
    stats = meta(tmp_path / "out", "stats")["observation.images.top"]
    images = np.array([draw(n, *SIZE) for n in [10] * 30 + [40] * 15]) / 255  # One a second.
    assert np.ravel(stats["mean"]) == pytest.approx(images.mean(axis=(0, 1, 2)), abs=0.02)


@pytest.mark.parametrize(("group", "is_copied"), [(2, True), (3, False)])
def test_by_default_only_keyframes_as_close_as_lerobots_are_copied(tmp_path, group, is_copied):
    copied = written(tmp_path, range(6, 18), codec="h264", x264=f"keyint={group}:bframes=0")
    assert copied == (list(range(6, 18)) if is_copied else [])


def test_only_what_follows_a_break_is_encoded_and_only_up_to_the_next_keyframe(tmp_path):
    assert written(tmp_path, UNEVEN) == [
        *range(10, 36),
        *range(40, 58),
        *range(60, 71),
        *range(70, 75),
    ]


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ([], {"x264": "keyint=10:bframes=2:b-adapt=0"}),
        ([], {"x264": "keyint=61:bframes=0"}),
        ([], {"colorspace": "bt709"}),
        ([], {"color_range": "pc"}),
        (["streams.top.size=[64, 48]"], {}),
    ],
    ids=["b-frames", "rare keyframes", "bt709", "full range", "resized"],
)
def test_h264_that_would_not_serve_is_encoded_again(tmp_path, changes, options):
    assert written(tmp_path, range(61, 85), *changes, **options) == []


def test_a_jpegs_range_is_narrowed_to_the_nearest_level():
    frame = av.VideoFrame.from_ndarray(np.tile(np.arange(256, dtype="u1"), (6, 1)), "yuvj420p")
    levels, full = convert_colours(None, frame, "yuv420p").to_ndarray(), np.arange(256)
    assert np.abs(levels[:4] - (16 + full * 219 / 255)).max() < 0.54
    assert np.abs(levels[4:] - (128 + (full - 128) * 224 / 255)).max() < 0.54


@pytest.fixture(scope="module")
def take():
    return simulate(seconds=3, size=(64, 48), streams=["top", "arm"])


@pytest.fixture
def decoded(monkeypatch):
    """For each JPEG that gets decoded, whether coarsely."""
    calls, still = [], ImageDecoder._still

    def counted(self, data, label, coarse=False):
        calls.append(coarse)
        return still(self, data, label, coarse)

    monkeypatch.setattr(ImageDecoder, "_still", counted)
    return calls


def check(folder, *more):
    reading = "--rig", folder / "rig.yaml", "--task", "reach", "--sidecars", folder / "sidecars"
    return rigsync("check", folder / "bag", *reading, *more, "--json").json["episodes"][0]


def test_checks_share_the_writers_decode_and_rlds_needs_none_after_a_pass(tmp_path, take, decoded):
    steps = convert(take, tmp_path / "video", "--json").json["total_frames"]
    assert decoded == [False] * (steps + 1)  # The first also tells the size.
    decoded.clear()
    assert convert(take, tmp_path, "--format", "rlds").code == 0
    assert (len(decoded), decoded.count(False)) == (steps + 1, 4)

    assert check(tmp_path)["verdict"] == "pass"
    decoded.clear()
    more = "--sidecars", tmp_path / "sidecars", "--out", tmp_path / "again"
    assert convert(take, tmp_path, "--format", "rlds", *more).code == 0
    assert decoded == [False] * 4 + [True]


@pytest.mark.parametrize("passed_by", [None, "person", "rule"])
def test_a_damaged_jpeg_never_reaches_rlds(tmp_path, take, passed_by):
    whole = take.of("top")[40]
    data = replace(whole.data, data=np.delete(whole.data.data, slice(-150, -2)))
    damaged = replace(whole, data=data)
    take = replace(take, messages=[damaged if m is whole else m for m in take.messages])
    take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    more = ["--set", "checks.off=[undecodable]"] if passed_by == "rule" else []
    if passed_by:
        checked = check(tmp_path, *more)
        assert checked["verdict"] == ("pass" if more else "reject")
    if passed_by == "person":
        passed = {"standing": Standing.PASSED, "by": "person", "name": "reviewer-a"}
        (sidecar,) = (tmp_path / "sidecars").iterdir()
        append_entry(
            sidecar, "verdict", **Verdict(episode_id=checked["episode_id"], **passed).content
        )
    result = convert(take, tmp_path, "--format", "rlds", *more)
    assert result.code == 1
    assert ("undecodable in 'top'" if passed_by == "person" else "Image 40 of 'top'") in result.err
    assert not (tmp_path / "out").exists()
