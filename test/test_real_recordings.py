"""What other people recorded goes through the one command, and passes the checks."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

from converting import columns, rigsync
from foreign import add, header, new
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, Take


def converted(source, out, *options):
    run = rigsync("convert", source, "--out", out, "--workers", 1, "--json", *options)
    assert {bag["status"] for bag in run.json["bags"]} == {"converted"}, run.err
    return run.json


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("interbotix/waist_diagnostics.bag", 100),
        ("jsk-wrench/wrench_sensing_drill_vibration.bag", 10),
    ],
)
def test_ros_1_bags(shared, tmp_path, name, seconds):
    assert converted(shared / "data" / name, tmp_path, "--task", "t")["total_frames"] > 30 * seconds


def test_a_bag_of_commands_alone_passes_the_checks(shared):
    (episode,) = rigsync("check", shared / "data/interbotix/duck_dunk.bag", "--json").json[
        "episodes"
    ]
    assert episode["verdict"] == "pass"


@pytest.mark.slow
def test_the_cr5_dataset_whose_loop_stalls_keeps_every_image(shared, tmp_path):
    source, old = shared / "data/cr5", tmp_path / "old"
    for pattern, folder in {
        "info.json": "meta",
        "*.parquet": "data/chunk-000",
        "*.mp4": "videos/chunk-000/observation.images.top",
    }.items():
        (old / folder).mkdir(parents=True)
        for path in source.glob(pattern):
            shutil.copyfile(path, old / folder / path.name)
    (old / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "t"}')
    (old / "meta/episodes.jsonl").write_text(
        "\n".join(f'{{"episode_index": {n}}}' for n in range(3))
    )
    top = converted(old, tmp_path / "new")["timing"][0]
    assert (top["stream"], top["latency_from"]) == ("top", "measured")
    table = columns(tmp_path / "new")
    used = np.unique(
        np.column_stack([table["episode_index"], table["sync.stamp_ns"][:, 0]]), axis=0
    )
    assert len(used) >= len(columns(old)["index"]) - 3 * 3  # A row or two at either end are cut.


@pytest.mark.slow
def test_droid_episodes_as_bags(shared, tmp_path):
    for number, path in enumerate(sorted(shared.glob("data/droid/*/annotation.json"))):
        rows, take = json.loads(path.read_text()), Take(None, START_NS, 0, [])
        names, none = [f"joint_{n}" for n in range(7)], np.empty(0)
        for topic, key in (
            ("/a", "observation.state.joint_position"),
            ("/b", "action.joint_position"),
        ):
            for row, values in enumerate(rows[key]):
                fields = header(row / 15), names, np.array(values), none, none
                add(take, topic, row / 15, new("sensor_msgs/JointState", *fields))
        for camera in range(3):
            with av.open(path.with_name(f"{camera}.mp4")) as video:
                for row, frame in enumerate(video.decode(video=0)):
                    jpeg = cv2.imencode(".jpg", frame.to_ndarray(format="bgr24"))[1]
                    image = new("sensor_msgs/CompressedImage", header(row / 5), "jpeg", jpeg)
                    add(take, f"/camera_{camera}/compressed", row / 5, image)
        take.write(tmp_path / f"bags/{number}")
    assert converted(tmp_path / "bags", tmp_path / "new", "--task", "t")["total_episodes"] == 2
    streams = RigFile.load(tmp_path / "new/rig.yaml").rig.streams.values()
    kinds = {stream.topic: stream.kind for stream in streams}
    assert (kinds["/a"], kinds["/b"], len(kinds)) == ("joints", "command", 5)
