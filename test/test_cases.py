"""Bags modelled on public bug reports, each through the one command and against its truth."""

import json

import av
import numpy as np
import pytest

from converting import columns, images, rigsync

CONVERTED = """
    blank_joint_name camera_clock_ahead command_on_joint_states compressed_depth constant_dimension
    deadman_twist depth_float_millimetres grey_twin gripper_by_action gripper_first_command_late
    h265_camera humble_no_definitions joint_wraps lead_and_follow leader_and_relay mobile_base nv12
    png_camera pose_in_tf protobuf_mcap quaternion_flips repeated_stamps rvl_depth stuck_stamp
    trailing_bytes two_orders unnamed_command_order
""".split()  # noqa: SIM905
REFUSED = {
    "second_publisher_zeros": "second publisher",
    "dim_light": "auto exposure",
    "mono16_depth": "reaches 40 m",
}


class Case:
    def __init__(self, shared, name, out, *arguments):
        (self.bag,) = (p for p in (shared / "cases").glob(f"{name}.*") if p.suffix != ".npz")
        self.truth, self.out = np.load(shared / f"cases/{name}.npz"), out
        self.run = rigsync("convert", self.bag, "--task", "reach", "--out", out, *arguments)
        if not self.run.code:
            self.features = json.loads((out / "meta/info.json").read_text())["features"]
            self.rows = columns(out)
            self.camera = self.features["sync.stamp_ns"]["names"][0]
            self.times_s = (self.rows["sync.stamp_ns"][:, 0] - self.truth["t0_ns"]) / 1e9

    def true(self, key, ahead_s=0.0):
        signal = self.truth[key].reshape(len(self.truth["t"]), -1)
        signal = np.unwrap(signal, axis=0) if key == "q" else signal
        return np.array([np.interp(self.times_s + ahead_s, self.truth["t"], s) for s in signal.T]).T

    def depths_mm(self):
        for path in self.out.glob("videos/*depth*/*/*.mp4"):
            with av.open(path) as video:
                codes = np.stack([frame.to_ndarray() for frame in video.decode(video=0)])
            yield 3500 * (13.5 / 3.5) ** (codes / 4095) - 3500


def off(found, true):
    """Round the circle, and without the end, where the truth of a command has run out."""
    return np.abs(np.angle(np.exp(1j * (found - true))))[:-5].max()


def test_no_case_is_missed(shared):
    assert {path.stem for path in shared.glob("cases/*.npz")} == {*CONVERTED, *REFUSED}


@pytest.mark.parametrize("name", CONVERTED)
def test_converted(shared, tmp_path, name):
    case = Case(shared, name, tmp_path / "out")
    assert case.run.code == 0, case.run.err
    state, action, times_s = case.rows["observation.state"], case.rows["action"], case.times_s
    assert times_s[-1] - times_s[0] > 3.85

    frames = images(case.out, case.camera).astype(int)
    numbers = (frames[:, -3, 4::8, 1] > 128) @ 2 ** np.arange(8)
    assert len(frames) == len(state)
    assert (np.diff(numbers) == 1).all()
    # Images that are timed by arrival are late by their delivery, which 4 s cannot measure.
    delivery_s = 0.027 * ("timed by arrival" in case.run.err)
    fps = case.features[f"observation.images.{case.camera}"]["info"]["video.fps"]
    assert np.abs(numbers / fps + delivery_s - times_s).max() < 0.02
    assert np.abs(frames[:, 3, 3] - (220, 30, 30)).max() < 25

    if name == "quaternion_flips":
        assert max(np.abs(np.diff(each, axis=0)).max() for each in (state, action)) < 0.2
        assert np.abs((state[:, 3:] * case.true("pose")[:, 3:]).sum(axis=1)).min() > 0.999
        return
    true = case.true("q")
    order = [min(range(6), key=lambda j: off(state[:, i], true[:, j])) for i in range(6)]
    assert sorted(order) == list(range(6))
    assert off(state[:, :6], true[:, order]) < 0.002
    ahead_s = 1 / 30 if name == "deadman_twist" else 0.1 - 0.01  # A held command is 0 to 20 ms old.
    step = np.abs(np.diff(np.unwrap(case.truth["q"], axis=0), axis=0)).max()
    assert off(action[:, :6], case.true("q", ahead_s)[:, order]) < 1.2 * step
    extra = {"deadman_twist": 6, "mobile_base": 6, "constant_dimension": 1}
    assert action.shape[1] == 6 + extra.get(name, "gripper" in name)

    depths = list(case.depths_mm())
    assert len(depths) == 2 if name == "compressed_depth" else len(depths) == ("depth" in name)
    for depth_mm in depths:
        assert np.abs(depth_mm[:, 10, 10] - 1000 - numbers).max() < 3
        assert np.abs(depth_mm[:, 10, -5] - 2500).max() < 3
        assert not depth_mm[:, 0, 0].any()
    PARTICULAR.get(name, lambda case: None)(case)


def _derived_gripper(case):
    manifest = json.loads((case.out / "provenance/manifest.json").read_text())
    assert [each["derived"] for each in manifest["layout"]["action"].values()] == [False, True]
    assert np.array_equal(case.rows["action"][:-1, 6], case.rows["observation.state"][1:, 6])
    assert np.abs(case.rows["observation.state"][:, 6:] - case.true("gripper")).max() < 0.01


def _late_gripper(case):
    early = case.times_s < 1.9
    assert np.allclose(case.rows["action"][early, 6], case.true("gripper")[early, 0], atol=1e-3)
    assert np.ptp(case.rows["action"][:, 6]) > np.ptp(case.truth["gripper"]) / 2


def _deadman(case):
    speeds = case.rows["action"][:, 6]
    assert 28 <= (speeds == 0).sum() <= 33
    assert case.rows["sync.valid"].all()


def _mobile(case):
    layout = json.loads((case.out / "provenance/manifest.json").read_text())["layout"]["vectors"]
    units = {n: u for v in layout.values() for n, u in zip(v["names"], v["units"], strict=True)}
    assert [units[n] for n in ("cmd_vel.vx", "odom.x", "imu.az")] == ["m/s", "m", "m/s^2"]


def _dead(case):
    assert "joint5 never changes" in case.run.err
    assert "gripper changes in under 1% of steps" in case.run.err


def _scale(case):
    assert "mm_per_unit: 1 " in (case.out / "rig.yaml").read_text()


PARTICULAR = {
    "gripper_by_action": _derived_gripper,
    "gripper_first_command_late": _late_gripper,
    "deadman_twist": _deadman,
    "mobile_base": _mobile,
    "constant_dimension": _dead,
    "depth_float_millimetres": _scale,
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(shared, tmp_path, name):
    case = Case(shared, name, tmp_path / "out")
    assert case.run.code == 1
    assert REFUSED[name] in case.run.err
    assert not case.out.exists()


def test_far_depth_is_kept_by_rlds(shared, tmp_path):
    bag = shared / "cases/mono16_depth.mcap"
    assert rigsync("convert", bag, "--task", "t", "--out", tmp_path, "--format", "rlds").code == 0
    depth = json.loads((tmp_path / "metadata.json").read_text())["statistics"]["observation.depth"]
    assert depth["max"] == [40_000]


def test_a_pose_is_picked_from_tf_by_the_line_that_init_gives(shared, tmp_path):
    draft = rigsync("init", shared / "cases/pose_in_tf.mcap").out
    line = draft[draft.index("tool: {") : draft.rindex("}") + 1]
    (tmp_path / "rig.yaml").write_text(draft.replace("streams:\n", f"streams:\n  {line}\n"))
    case = Case(shared, "pose_in_tf", tmp_path / "out", "--rig", tmp_path / "rig.yaml")
    case.times_s = (case.rows["sync.stamp_ns"][:, 1] - case.truth["t0_ns"]) / 1e9
    assert np.abs(case.rows["observation.state"][:, :7] - case.true("pose")).max() < 0.002


@pytest.mark.parametrize("name", ["two_orders", "gripper_by_action", "stuck_stamp"])
def test_the_output_of_init_gives_the_same(shared, tmp_path, name):
    plain = Case(shared, name, tmp_path / "plain")
    (tmp_path / "rig.yaml").write_text(draft := rigsync("init", plain.bag).out)
    assert draft == (plain.out / "rig.yaml").read_text()
    told = Case(shared, name, tmp_path / "told", "--rig", tmp_path / "rig.yaml")
    assert all(np.array_equal(told.rows[key], plain.rows[key]) for key in plain.rows)
