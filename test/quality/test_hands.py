"""A hand's digits are judged as a gripper is."""

import numpy as np

from converting import rigsync
from tiny_datasets import STATE, episode, write_dataset


def test_a_thumb_may_snap_shut_and_a_wrist_may_not(tmp_path):
    rows = episode(0)
    rows[STATE][20:, 2] += np.float32(2.4)
    for name, jumps in ("kRightHandThumbBend", 0), ("kRightWristYaw", 1):
        features = {key: {"names": ["pan", "lift", name]} for key in (STATE, "action")}
        source = write_dataset(tmp_path / name, [rows], features=features)
        (checked,) = rigsync("check", source, "--no-latency", "--json").json["episodes"]
        assert [finding["check"] for finding in checked["findings"]].count("jump") == jumps
