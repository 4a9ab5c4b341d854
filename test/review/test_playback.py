"""What a reviewer is shown at a step is what a dataset gets at that step."""

import cv2
import numpy as np
import pytest

from faults import plant
from foreign import clean, episodes, new, retell, rgb
from rigsync.bags.bag import Bag
from rigsync.episodes.recording import Recording
from rigsync.review.playback import EpisodePlayer
from rigsync.spec.errors import DataError, UsageError


def playback_of(take, folder, *changes):
    return EpisodePlayer(Recording(Bag(take.write(folder)), take.rig_file, changes))


def shown(playback, camera, step):
    return cv2.imdecode(np.frombuffer(playback.jpeg(camera, step), np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize(
    "changes",
    [(), ("fps=15", "action_shift_ms=40", "streams.wrist.crop=[0,16,48,32]")],
    ids=["as recorded", "transformed"],
)
def test_images_and_numbers_are_those_of_the_dataset(tmp_path, changes):
    playback = playback_of(clean(), tmp_path / "bag", *changes)
    (episode,) = episodes(tmp_path / "bag", *changes)
    lines = [line for plot in playback.timeline()["plots"] for line in plot["lines"]]
    for is_command, keys in (0, ["observation.state", "observation.wrench"]), (1, ["action"]):
        drawn = np.transpose([line["values"] for line in lines if line["command"] == is_command])
        stored = np.hstack([episode.vectors[key].values for key in keys])
        np.testing.assert_allclose(drawn, stored, atol=2e-5)
    stored = rgb(episode, "wrist").astype(int)
    for step in reversed(range(episode.steps)):
        errors = np.abs(stored - shown(playback, "wrist", step)[..., ::-1]).mean(axis=(1, 2, 3))
        assert errors[step] == errors.min() < 8


def test_a_spike_between_two_steps_is_drawn(tmp_path):
    take = clean()
    plant(take, "ft", "offset", size=60, dimension=2, start_s=0.5, end_s=0.501)
    plots = playback_of(take, tmp_path / "bag").timeline()["plots"]
    (force,) = [line for plot in plots for line in plot["lines"] if line["name"] == "fz"]
    assert max(force["values"]) < 20 < 50 < max(force["high"])


def test_a_broken_episode_shows_what_it_has(tmp_path):
    take = clean()
    take.messages = [message for message in take.messages if message.stream != "ft"]
    plant(take, "wrist", "silent", start_s=0.4, end_s=0.7)
    plant(take, "top", "corrupt", start_s=0, end_s=0.5)
    playback = EpisodePlayer(Recording(Bag(take.record(tmp_path))))
    timeline = playback.timeline()
    (gap,) = timeline["gaps"]
    assert timeline["cameras"][1] == {
        "name": "wrist",
        "missing": list(range(gap["first"], gap["end"])),
    }
    assert {plot["stream"] for plot in timeline["plots"]} == {"arm"}
    with pytest.raises(DataError, match="damaged"):
        playback.jpeg("top", 0)
    assert shown(playback, "top", len(timeline["times_s"]) - 1).shape == (48, 64, 3)
    for camera, step in ("top", -1), ("top", len(timeline["times_s"])), ("arm", 0):
        with pytest.raises(UsageError, match="no image"):
            playback.jpeg(camera, step)


def test_depth_is_coloured_by_distance_and_black_where_invalid(tmp_path):
    depth_mm = np.repeat(np.array([[0, 500, 1500]], "<u2"), 16, axis=1).repeat(16, axis=0)
    data = depth_mm.view(np.uint8).ravel()
    take = retell(
        clean(), "wrist", lambda m: new("sensor_msgs/Image", m.header, 16, 48, "16UC1", 0, 96, data)
    )
    changes = "streams.wrist.kind=depth", "streams.wrist.driver=null"
    invalid, near, far = shown(playback_of(take, tmp_path / "bag", *changes), "wrist", 3)[8, 8::16]
    assert invalid.max() < 10 and near.argmax() == 2 and far.argmax() == 0
