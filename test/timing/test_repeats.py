"""The share of repeated frames."""

import numpy as np

from rigsync.timing.repeats import repeated_frames


def test_brief_motions_do_not_make_a_camera_look_faster():
    three_new_frames, rest = [5.0, 0.0, 5.0, 0.0, 5.0], [0.0] * 20
    changes = np.array((three_new_frames + rest) * 10)
    assert repeated_frames(changes, rate_hz=30, is_lossy=True).share == 0.5
