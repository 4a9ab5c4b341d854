"""What lerobot's own writer records from the latest messages is re-timed, and loads again."""

import numpy as np

from converting import rigsync
from other_datasets import TOP, latest_rows
from rigsync.devices.sim.score import picture_to_state_ms

STATE = "observation.state"


def test_the_median_error_falls_under_10_ms(lerobot, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    rows = dict(zip([TOP, STATE, "action"], latest_rows(), strict=True))
    np.savez(tmp_path / "rows.npz", **rows)
    features = {
        key: {"dtype": "video" if key == TOP else "float32", "shape": each.shape[1:], "names": None}
        for key, each in rows.items()
    }
    features[TOP]["names"] = ["height", "width", "channels"]
    lerobot.run("record", out=old, features=features, episodes=[("reach", tmp_path / "rows.npz")])
    run = rigsync("convert", old, "--out", new)
    assert run.code == 0, run.out + run.err
    before_ms, after_ms = (
        np.nanmedian(np.abs(picture_to_state_ms(read[TOP], read[STATE])))
        for read in (lerobot.read(each, indexes=list(range(0, 340, 5))) for each in (old, new))
    )
    assert before_ms > 40 and after_ms < 10
