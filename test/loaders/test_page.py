"""The blocks of docs/loaders.md, as they stand there."""

import re
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from converting import rigsync
from foreign import episodes, rgb
from simulated import simulate

PAGE = (Path(__file__).parents[2] / "docs/loaders.md").read_text()
SECTIONS = {text.split()[0].strip(","): text for text in PAGE.split("\n## ")[1:]}
LOADERS = {"LeRobot": "lerobot", "openpi": "old_lerobot", "GR00T": "old_lerobot", "OpenVLA": "tfds"}
# Else TFDS asks Google's servers about every dataset.
OFFLINE = "from tensorflow_datasets.core.utils import gcs_utils; gcs_utils._is_gcs_disabled = True"
KEEP = "import numpy; numpy.savez('got.npz', image=image, actions=actions, task=task)"


@pytest.mark.parametrize("section", SECTIONS)
def test_the_lines_give_the_first_step(request, tmp_path, monkeypatch, section):
    loader = request.getfixturevalue(LOADERS[section])
    (_, command), (_, code) = re.findall(r"```(\w+)\n(.*?)```", SECTIONS[section], re.DOTALL)
    monkeypatch.chdir(tmp_path)
    bag = (take := simulate(2)).record(tmp_path / "data/bags")
    assert rigsync(*shlex.split(command.replace("$HF_LEROBOT_HOME", "home"))[1:]).code == 0
    script = "\n".join([OFFLINE * (section == "OpenVLA"), code, KEEP])
    environment = loader.environment | {"HF_LEROBOT_HOME": "home"}
    subprocess.run([loader.bin / "python", "-c", script], env=environment, check=True)

    got, (true,) = np.load("got.npz"), episodes(bag, text=take.rig_file.text)
    assert got["task"] == "reach"
    np.testing.assert_array_equal(got["actions"], true.vectors["action"].values[:16])
    image = got["image"].transpose(1, 2, 0) * (255 if got["image"].max() <= 1 else 1)
    assert cv2.PSNR(image.round().astype(np.uint8), rgb(true)[0]) > 30
