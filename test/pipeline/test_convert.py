"""From bag to dataset, against the simulator's truth."""

import hashlib
import shutil

import numpy as np
import pytest

from converting import columns, convert, images, rigsync
from rigsync.datasets.manifest import read_manifest
from rigsync.devices.sim.time_code import read_time_code
from rigsync.launcher.demo_score import dataset_errors_ms
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, simulate

TOP, WRIST, ARM, FT, LEADER = range(5)


@pytest.fixture
def take():
    return simulate(seconds=1.5)


def without(take, stream, start_s, end_s):
    take.messages = [
        m for m in take.messages if not (m.stream == stream and start_s < take.at_s(m) < end_s)
    ]


@pytest.mark.parametrize(("fps", "encoding"), [(30, "jpeg"), (15, "rgb8"), (20, "jpeg")])
def test_state_and_image_describe_one_instant(tmp_path, fps, encoding):
    take = simulate(seconds=3, encoding=encoding)
    rig = take.rig_file.text.replace("fps: 30", f"fps: {fps}")
    assert convert(take, tmp_path, rig=rig).code == 0
    errors_ms = dataset_errors_ms(tmp_path / "out", [0], "top")
    assert len(errors_ms) > fps
    assert errors_ms.max() < 1.5
    data = columns(tmp_path / "out")
    assert len(data["action"]) == pytest.approx(3 * fps, abs=2)
    assert data["sync.valid"].all()


def test_the_action_is_the_last_command_at_the_shifted_time(tmp_path, take):
    assert convert(take, tmp_path, rig=take.rig_file.text + "action_shift_ms: 120\n").code == 0
    data = columns(tmp_path / "out")
    for stamps, action in zip(data["sync.stamp_ns"], data["action"], strict=True):
        wanted_ns = stamps[TOP] + (-42 + 120 + 2) * 10**6
        last = [m for m in take.of("leader") if m.stamp_ns <= wanted_ns][-1]
        assert stamps[LEADER] == last.stamp_ns
        assert action == pytest.approx(last.data.position)


def test_joints_are_picked_by_name_in_the_order_given(tmp_path, take):
    convert(take, tmp_path / "all")
    rig = take.rig_file.text.replace("- pan\n    - lift", "- lift\n    - pan", 1)
    convert(take, tmp_path / "swapped", rig=rig)
    every, swapped = (
        columns(tmp_path / n / "out")["observation.state"] for n in ("all", "swapped")
    )
    assert np.array_equal(swapped[:, [1, 0]], every[:, :2])


def test_a_lost_frame_is_filled_and_marked(tmp_path, take):
    convert(take, tmp_path / "whole")
    take.messages.remove(take.of("top")[20])
    assert convert(take, tmp_path).code == 0
    whole, data = columns(tmp_path / "whole/out"), columns(tmp_path / "out")
    (lost,) = np.flatnonzero(~data["sync.valid"][:, TOP])
    assert data["observation.state"] == pytest.approx(whole["observation.state"], abs=5e-3)
    exposures = [read_time_code(image) for image in images(tmp_path / "out", "top")]
    assert exposures[lost] in (exposures[lost - 1], exposures[lost + 1])
    assert len(set(exposures)) == len(exposures) - 1


def test_a_long_gap_rejects_or_splits(tmp_path, take):
    without(take, "arm", 0.6, 0.9)
    run = convert(take, tmp_path)
    assert run.code == 1
    assert "gap in 'arm' at 0.61-0.91 s" in run.err
    assert not (tmp_path / "out").exists()
    assert convert(take, tmp_path, rig=take.rig_file.text + "on_gap: split\n").code == 0
    data = columns(tmp_path / "out")
    assert set(data["episode_index"]) == {0, 1}
    assert data["sync.valid"].all()


def test_an_optional_stream_may_have_gaps(tmp_path, take):
    without(take, "ft", 0.6, 0.9)
    rig = take.rig_file.text.replace("kind: wrench", "kind: wrench\n    required: false")
    assert convert(take, tmp_path, rig=rig).code == 0
    assert (~columns(tmp_path / "out")["sync.valid"]).sum(axis=0).tolist() == [0, 0, 0, 9, 0]


def test_a_wrong_lead_rate_does_not_bend_time(tmp_path, take):
    rig = take.rig_file.text.replace("rate_hz: 30", "rate_hz: 25", 1).replace("fps: 30", "fps: 25")
    run = convert(take, tmp_path, rig=rig)
    assert run.code == 1
    assert "declared as 25 Hz" in run.err


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("/joint_states", "/joint_state", "Did you mean '/joint_states'"),
        ("- elbow", "- elbo", "Did you mean 'elbow'"),
        ("/ft/wrench", "/joint_states", "hold no wrench values"),
    ],
)
def test_a_rig_file_that_does_not_fit_the_bag(tmp_path, take, old, new, expected):
    run = convert(take, tmp_path, rig=take.rig_file.text.replace(old, new))
    opening, error = run.err.splitlines()
    assert run.code == 2 and opening.startswith("1 bag") and expected in error
    assert not (tmp_path / "out").exists()


def test_missing_task_and_foreign_folder(tmp_path, take):
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    for arguments, expected in [
        (("--rig", rig, "--out", tmp_path / "out"), "--task"),
        (("--rig", rig, "--task", "t", "--out", tmp_path), "new or empty folder"),
    ]:
        run = rigsync("convert", bag, *arguments)
        assert run.code == 2
        assert expected in run.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "rig.yaml"]


def test_a_damaged_image_leaves_no_half_dataset(tmp_path, take):
    message = take.of("wrist")[30].data
    message.data = np.concatenate([message.data[:100], message.data[-2:]])
    run = convert(take, tmp_path)
    assert run.code == 1
    assert "Image 30 of 'wrist'" in run.err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_batch_is_the_same_for_any_workers_and_is_not_done_twice(tmp_path):
    for n in range(3):
        take = simulate(seconds=0.5, start_ns=START_NS + n * 10**10)
        take.write(tmp_path / "bags" / f"b{n}")
    shutil.copytree(tmp_path / "bags/b0", tmp_path / "bags/copy")
    (tmp_path / "bags/junk.mcap").write_text("junk")
    rig = take.write_rig(tmp_path / "rig.yaml")

    def statuses(out, workers):
        options = "--rig", rig, "--task", "t", "--workers", workers, "--json"
        run = rigsync("convert", tmp_path / "bags", "--out", tmp_path / out, *options)
        assert run.code == 1
        return [bag["status"] for bag in run.json["bags"]]

    assert statuses("one", 1) == statuses("two", 2) == ["failed", *["converted"] * 3, "left_out"]
    one, two = columns(tmp_path / "one"), columns(tmp_path / "two")
    assert all(np.array_equal(one[key], two[key]) for key in one)
    assert statuses("one", 1)[1:4] == ["unchanged"] * 3
    rig.write_text(rig.read_text() + "action_shift_ms: 10\n")
    assert statuses("one", 1)[1:4] == ["converted"] * 3
    episodes = read_manifest(tmp_path / "one")["episodes"]
    checksum = hashlib.sha256((tmp_path / "bags/b1/b1.mcap").read_bytes()).hexdigest()
    assert len(episodes) == 3
    assert episodes[1]["provenance"]["bag"]["sha256"] == {"b1.mcap": checksum}
    assert RigFile(episodes[1]["provenance"]["rig_file"]).rig.action_shift_ms == 10


@pytest.mark.parametrize("stream", ["arm", "leader"])
def test_a_value_of_1e30_reaches_no_dataset(tmp_path, take, stream):
    for message in take.of(stream)[len(take.of(stream)) // 2 :][:30]:
        message.data.position[0] = 1e30
    run = convert(take, tmp_path, "--allow", "review")
    assert run.code == 1 and f"absurd_value in '{stream}'" in run.err
    run = convert(take, tmp_path, "--allow", "review", "--set", "checks.off=[absurd_value]")
    assert run.code == 1 and "would spoil training" in run.err
    assert not (tmp_path / "out").exists()


def test_inspect_counts_what_is_there(tmp_path, take):
    topics = rigsync("inspect", take.write(tmp_path / "bag"), "--json").json["topics"]
    assert len(topics) == 5
    joints = {"topic": "/joint_states", "type": "sensor_msgs/msg/JointState"}
    assert joints | {"count": len(take.of("arm"))} in topics


def test_a_cameras_password_is_in_no_file_of_a_dataset(tmp_path, take):
    rig = take.rig_file.text + "# rtsp://me:hunter2@127.0.0.1/top?key=hunter2\n"
    assert convert(take, tmp_path, rig=rig).code == 0
    content = b"".join(f.read_bytes() for f in (tmp_path / "out").rglob("*") if f.is_file())
    assert b"/joint_states" in content and b"hunter2" not in content
