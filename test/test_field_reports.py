"""Datasets and bags modelled on public reports, each against what its README calls right."""

import numpy as np
import pytest

from converting import columns, rigsync
from tiny_datasets import STATE, codes_of, frames_of, info_of, tasks_of


class Report:
    def __init__(self, shared, tmp_path, name, *options):
        self.source, self.out = shared / "field-reports" / name, tmp_path / "out"
        task = ["--task", "reach"] if any(self.source.glob("*.mcap")) else []
        self.run = rigsync(
            "convert", self.source, "--out", self.out, "--workers", 1, *task, *options
        )
        if self.out.exists():
            self.info, self.rows = info_of(self.out), columns(self.out)
            self.episodes = self.info["total_episodes"]

    def action_lead_s(self, dimensions):
        """How far the action is ahead of the state, by the shift that fits best."""
        steps = np.flatnonzero(self.rows["episode_index"] == 0)
        state, action = (self.rows[key][steps][:, dimensions] for key in (STATE, "action"))
        times_s, leads_s = self.rows["timestamp"][steps], np.arange(-0.2, 0.3, 0.002)

        def misfit(lead_s):
            later = np.array([np.interp(times_s + lead_s, times_s, column) for column in state.T])
            return np.abs(later.T - action)[10:-10].mean()

        return min(leads_s, key=misfit)


@pytest.fixture
def report(shared, tmp_path, request):
    name = request.function.__name__.removeprefix("test_")
    return lambda *options: Report(shared, tmp_path, name, *options)


def test_no_report_is_missed(shared):
    names = {path.name for path in (shared / "field-reports").iterdir() if path.is_dir()}
    assert {name for name in names if f"test_{name}" not in globals()} == set()


def test_cameras_swapped(report):
    found = report("--json")
    flagged = ["cameras_swapped" in (bag["reason"] or "") for bag in found.run.json["bags"]]
    assert flagged == [False] * 4 + [True] * 2 and found.episodes == 4


def test_dropped_pictures(report):
    found = report()
    assert "wrist has 116 frames for 120 rows" in found.run.err
    codes = codes_of(found.out, "observation.images.wrist")
    assert codes == [*range(120), *range(1024, 1024 + 120)]


def test_stale_file_index(report):
    found = report()
    assert {code >> 9 for code in codes_of(found.out)} == {0, 1, 2, 3} and found.episodes == 4


def test_odd_names(report):
    found = report()
    for key, feature in info_of(found.source)["features"].items():
        assert found.info["features"][key].items() >= feature.items()


def test_empty_task(report):
    assert report().episodes == 2


def test_openpi_keys(report):
    found = report()
    assert found.info["features"].keys() >= info_of(found.source)["features"].keys()
    was, is_first = columns(found.source), found.rows["episode_index"] == 0
    shown = np.array(codes_of(found.out, "image"))[is_first]
    for key in "state", "actions":  # Each frame says which row it shows.
        np.testing.assert_allclose(found.rows[key][is_first], was[key][shown], atol=0.01)


def test_takes_run_together(report, shared):
    assert report().run.code == 1
    checked = rigsync("check", shared / "field-reports/takes_run_together", "--json").json
    findings = checked["episodes"][0]["findings"]
    jumps = [(each["start_s"], each["severity"]) for each in findings if each["check"] == "jump"]
    assert jumps == [(3, "review"), (6, "review")]


def test_aloha_at_30_hz(report):
    found = report()
    assert (found.info["fps"], found.info["total_frames"]) == (30, 90)


def test_aloha_true_jpegs(report):
    option = "--set", "streams.cam_high.encoding=bgr8"
    assert "red and blue exchanged" in (said := report().run.err) and " ".join(option) in said
    patch = frames_of(report(*option).out, "observation.images.cam_high")[0][2, 2]
    assert patch == pytest.approx([220, 30, 30], abs=15)


def test_robomimic_hdf5(report):
    assert report().episodes == 2


def test_unitree_low_state(report):
    found = report()
    assert found.rows[STATE].shape[1] == found.rows["action"].shape[1] == 14
    assert 0.08 <= found.action_lead_s(slice(None)) <= 0.105  # A command holds for 20 ms.


def test_two_frankas_with_leaders(report):
    found = report()
    names, action = found.info["features"]["action"]["names"], found.rows["action"]
    assert len(names) == 16 and all("gello" in name or "percent" in name for name in names)
    for gripper in 7, 15:
        assert np.corrcoef(action[:, gripper], found.rows[STATE][:, gripper])[0, 1] > 0.9


def test_prefixed_twin(report):
    assert report().rows[STATE].shape[1] == 6


def test_stale_joint_reports(report):
    found = report()
    assert "published faster than they are read" in found.run.err
    assert (np.diff(found.rows[STATE][10:-10], axis=0) != 0).all()


def test_sim_sent_by_wall_clock(report):
    assert 0.08 <= report().action_lead_s(slice(None)) <= 0.105


def test_three_tasks_one_bag(report):
    found = report("--cut", "/task_description")
    assert found.episodes == len(set(tasks_of(found.out)) - {"reach"}) == 3
    texts = np.array(tasks_of(found.out))[found.rows["task_index"]]
    assert texts.tolist() == found.rows["task_description"].tolist()


def test_imu_repeats_samples(report):
    found = report()
    assert found.episodes == 1 and "came twice" in found.run.err


def test_smooth_short_takes(report):
    found = report("--json")
    (camera,) = (timing for timing in found.run.json["timing"] if timing["is_camera"])
    assert found.episodes == 3 and camera["latency_ms"] == [0, 0]
