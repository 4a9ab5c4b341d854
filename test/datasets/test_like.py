"""`--like`: bags and datasets in one output, in the form of one of them."""

import json

import numpy as np
import pytest

import rigsync as library
from converting import columns, rigsync
from mixed_sources import FRONT, write_bags, write_old
from rigsync.datasets.like.matching import match_cameras, match_joints
from rigsync.datasets.like.units import arm_unit, factor_between
from rigsync.spec.errors import DataError
from rigsync.spec.template import Dimension
from tiny_datasets import STATE, episode, frames_of, info_of, tasks_of, write_dataset


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab") / "bags"
    return folder, write_bags(folder)


def test_bags_take_the_keys_order_units_and_size_of_the_dataset(bags, tmp_path):
    folder, joints = bags
    old, out = write_old(tmp_path / "old", joints), tmp_path / "out"
    run = rigsync("convert", folder, old, "--out", out, "--workers", 1)
    assert run.code == 0 and "Camera top as front" in run.err, run.err
    info, was = info_of(out), info_of(old)
    assert info["total_episodes"] == 4 and info["robot_type"] == was["robot_type"]
    for key in STATE, "action", FRONT:
        assert info["features"][key].items() >= was["features"][key].items()
    assert tasks_of(out) == ["stack the cups"]
    rows = columns(out)
    assert {frame.shape for frame in frames_of(out, FRONT)} == {(32, 96, 3)}
    factors = [1 if "gripper" in joint else 180 / np.pi for joint in joints]
    first = next(library.read(folder))
    for key in STATE, "action":
        written = rows[key][rows["episode_index"] == 0]
        np.testing.assert_allclose(written, (first[key] * factors)[:, ::-1], atol=1e-3)
    own = next(library.read(old))[STATE]
    np.testing.assert_array_equal(rows[STATE][rows["episode_index"] == 2], own)
    assert "Nothing changed" in rigsync("convert", folder, old, "--out", out, "--workers", 1).out
    assert rigsync("trace", out, 0, 5).code == 0
    with pytest.raises(library.RigsyncError, match="--like"):
        library.Observer(out)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"largest": 90}, "percent or deg"),
        ({"largest": 4000}, "counts"),
        ({"gripper": 90}, "reaches"),
    ],
)
def test_a_unit_that_is_not_certain_is_refused(bags, tmp_path, sizes, cause):
    folder, joints = bags
    old, out = write_old(tmp_path / "old", joints, **sizes), tmp_path / "out"
    run = rigsync("convert", folder, "--like", old, "--out", out, "--workers", 1)
    assert run.code == 1 and cause in run.err and "--set 'scale={" in run.err
    assert not out.exists()


def test_a_given_scale_is_applied_and_a_checkpoint_names_the_dataset(bags, tmp_path):
    folder, joints = bags
    old, out = write_old(tmp_path / "old", joints, gripper=90), tmp_path / "out"
    (tmp_path / "train_config.json").write_text(json.dumps({"dataset": {"root": str(old)}}))
    changes = {"scale": {"arm.gripper": 80, "leader.gripper": 80}, "offset": {"arm.gripper": 5}}
    assert library.convert(folder, out, like=tmp_path, set=changes).total_episodes == 2
    first, place = next(library.read(folder)), joints.index("gripper")
    written = columns(out)[STATE][: first.steps, -1 - place]
    np.testing.assert_allclose(written, first[STATE][:, place] * 80 + 5, atol=1e-3)


def test_a_real_arms_bag_takes_the_form_of_a_dataset_in_degrees(shared, tmp_path):
    bag = shared / "data/interbotix/waist_diagnostics.bag"
    names = ["wrist_rotate.pos", "wrist_angle.pos", "elbow.pos", "shoulder.pos", "waist.pos"]
    rows = np.sin(np.outer(np.arange(43) / 30, np.linspace(2, 3, 5))).astype(np.float32) * 150
    old = episode(0, keys=(FRONT, STATE, "action")) | {STATE: rows[:40], "action": rows[3:]}
    del old[FRONT]
    features = {key: {"names": names} for key in (STATE, "action")}
    like = write_dataset(tmp_path / "old", [old], features=features)
    run = rigsync("convert", bag, "--like", like, "--task", "t", "--out", tmp_path / "out")
    assert run.code == 0, run.err
    # The waist has a command of its own, so the draft puts it first.
    waist_rad = next(library.read(bag))[STATE][:, 0]
    assert np.ptp(waist_rad) > 1
    written = columns(tmp_path / "out")[STATE]
    np.testing.assert_allclose(written[:, -1], np.degrees(waist_rad), atol=1e-3)


def test_a_real_force_sensor_keeps_its_wrench(shared, tmp_path):
    bag = shared / "data/jsk-wrench/wrench_sensing_drill_vibration.bag"
    library.convert(bag, tmp_path / "old", task="t")
    library.convert(bag, tmp_path / "out", task="t", like=tmp_path / "old")
    old, new = (columns(tmp_path / name)["observation.wrench"] for name in ("old", "out"))
    np.testing.assert_array_equal(new, old)


@pytest.mark.parametrize(
    ("wanted", "own", "indices"),
    [
        (["main_elbow", "main_gripper"], ["arm.gripper", "arm.elbow_joint"], [1, 0]),
        (["motor_0", "motor_1", "gripper"], ["a.finger", "a.joint2", "a.joint1"], [2, 1, 0]),
        (["joint_0", "joint_1"], ["joint_1", "joint_2"], [0, 1]),
        (["kLeftElbow", "kRightElbow"], ["a.right_elbow_joint", "a.left_elbow_joint"], [1, 0]),
        (["left_waist", "right_waist"], ["puppet_right.waist", "puppet_left.waist"], [1, 0]),
        (["left_waist"], ["puppet_right.waist"], None),
        (["left_joint1", "left_joint2"], ["right_arm.joint1", "right_arm.joint2"], None),
        (["action_0", "action_1"], ["a.joint1", "a.joint2"], None),
        (["state_0", "state_1"], ["a.elbow", "a.pan"], None),
        (["motor_0", "motor_1"], ["a.joint1", "a.joint2", "a.joint3"], None),
        (["left_gripper", "right_gripper"], ["a.finger", "b.finger"], None),
    ],
)
def test_joints_are_matched_by_name_and_never_by_order_alone(wanted, own, indices):
    if indices:
        assert match_joints(wanted, own) == indices
    else:
        with pytest.raises(DataError, match="rename="):
            match_joints(wanted, own)


def test_cameras_are_matched_by_name_or_by_a_role_that_only_one_has():
    assert match_cameras(["front", "wrist"], ["hand_cam", "scene"]) == [1, 0]
    with pytest.raises(DataError, match="rename="):
        match_cameras(["front", "side"], ["one", "two"])
    with pytest.raises(DataError, match="rename="):
        match_cameras(["camera1", "camera2"], ["cam_0", "cam_1"])


def first_factor(own_sizes, wanted_sizes, own_unit="unknown"):
    own, wanted = (
        [Dimension(name=f"joint{n}", unit=unit, size=size) for n, size in enumerate(sizes)]
        for sizes, unit in ((own_sizes, own_unit), (wanted_sizes, "unknown"))
    )
    return factor_between(own[0], wanted[0], (arm_unit(own), arm_unit(wanted)))


def test_one_odd_column_is_not_taken_for_an_angle_and_does_not_decide_the_unit():
    assert first_factor([1, 2, 1], [2, 2, 120]) == 1
    assert first_factor([150, 90, 60], [2, 2, 1]) == pytest.approx(np.pi / 180)
    with pytest.raises(DataError, match="scale="):
        first_factor([0.3, 2, 2], [0.4, 150, 150])
    with pytest.raises(DataError, match="scale="):
        first_factor([80, 80, 80], [99, 99, 99], "deg")
