"""A camera whose images cannot be decoded, beside one that is sound."""

import pytest
import yaml

from converting import rigsync
from rigsync.bags.bag import Bag
from rigsync.episodes.latencies import latencies
from simulated import rig_text, simulate


@pytest.mark.slow
def test_one_corrupt_camera_does_not_keep_the_other_from_being_measured(tmp_path):
    rig = yaml.safe_load(rig_text(streams=["top", "wrist", "arm", "leader"]))
    for name in "top", "wrist":
        del rig["streams"][name]["latency_ms"]
    rig["streams"]["wrist"]["driver"]["fault"] = {"kind": "corrupt", "end_s": 10}
    take = simulate(seconds=14, text=yaml.safe_dump(rig, sort_keys=False))
    bag = take.record(tmp_path / "data")
    assert rigsync("convert", bag, "--out", tmp_path / "dataset").code == 1
    known = latencies(take.rig_file.rig, Bag(bag).entries)
    assert (known["top"].origin, known["top"].latency_ms) == ("measured", pytest.approx(42, abs=3))
    assert known["wrist"].doubt == "its images cannot be decoded"
