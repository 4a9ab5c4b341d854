"""The Python API, as a notebook uses it."""

import gc
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import rigsync
from converting import columns
from other_datasets import latest_rows, write_lerobot_v2
from rigsync.devices.sim.score import picture_to_state_ms
from rigsync.devices.sim.time_code import read_time_code
from simulated import START_NS, simulate

TOP = "observation.images.top"


@pytest.fixture(scope="module")
def take():
    return simulate(2, streams=["top", "arm", "leader"])


def test_arrays_are_aligned_and_equal_what_convert_writes(take, tmp_path):
    take.record(tmp_path / "bags")
    (episode,) = rigsync.read(tmp_path / "bags")
    assert np.nanmax(np.abs(picture_to_state_ms(episode[TOP], episode["observation.state"]))) < 1
    assert rigsync.convert(tmp_path / "bags", tmp_path / "out").total_frames == episode.steps
    for key, values in columns(tmp_path / "out").items():
        if key.startswith(("observation", "action", "sync.s")):
            np.testing.assert_array_equal(episode[key], values, key)
    assert (episode.task, episode.timing["top"]["latency_from"]) == ("reach", "given")
    assert episode.names["action"][0] == "leader.pan"


def test_images_come_in_any_order_and_in_rgb(take, tmp_path):
    (episode,) = rigsync.read(take.write(tmp_path / "bag"))
    sent = {m.stamp_ns: cv2.imdecode(m.data.data, cv2.IMREAD_COLOR_RGB) for m in take.of("top")}
    stamps_ns = episode["sync.stamp_ns"][:, episode.names["sync.stamp_ns"].index("top")]
    wanted = np.array([sent[each] for each in stamps_ns], int)
    assert np.asarray(episode[TOP]).shape == episode[TOP].shape == wanted.shape
    for steps in -1, [7, 3, 3], slice(10, 20, 3):
        assert np.abs(episode[TOP][steps] - wanted[steps]).mean() < 3


def test_images_of_a_video_outlive_the_loop(tmp_path):
    rows = latest_rows(2)
    (episode,) = list(rigsync.read(write_lerobot_v2(tmp_path / "old", [rows], g="30", bf="2")))
    gc.collect()
    for step in 40, 2, 31:
        assert read_time_code(episode[TOP][step]) == read_time_code(rows[0][step])


def test_the_gate_holds_and_what_it_keeps_out_is_named(tmp_path, capsys):
    for n, known in enumerate([{}, {"outcome": "failure"}, {"discarded": True}]):
        made = simulate(1.6, streams=["top", "arm"], start_ns=START_NS + n * 10**10)
        made.record(tmp_path, episode_id=f"e{n}", **known)
    assert [each.id for each in rigsync.read(tmp_path)] == ["e0"]
    assert len(re.findall("e[12]: left out", capsys.readouterr().err)) == 2
    assert [each.id for each in rigsync.read(tmp_path, outcome="failure")] == ["e0", "e1"]


@pytest.mark.parametrize(
    "told", [{"taks": "x"}, {"outcome": "good"}, {"set": "fps=fast"}, {"without": "tpo"}]
)
def test_a_wrong_option_is_an_error(take, tmp_path, told):
    take.record(tmp_path)
    with pytest.raises(rigsync.RigsyncError):
        list(rigsync.read(tmp_path, **told))


def test_the_manuals_examples_run_without_ros(tmp_path):
    simulate(9, streams=["top", "arm", "leader"]).write(tmp_path / "bags")
    page = (Path(__file__).parents[2] / "docs/library.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    program = "\n".join([*blocks, "import sys; assert 'rclpy' not in sys.modules"])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"(120, 160, 3)" in done.stdout and (tmp_path / "dataset/meta/info.json").exists()
