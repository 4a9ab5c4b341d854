"""Question a depth camera's scale and range by the distances that it shows."""

from __future__ import annotations

import re

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.images.footage import image_reader
from rigsync.bags.series import Series
from rigsync.episodes.drafting.survey import Guess, Topic
from rigsync.spec.checks import Thresholds
from rigsync.spec.errors import DataError

_SAMPLED_FRAMES = 5
_MAX_DEPTH_M = 65.535
# A D405 sees from 7 to 50 cm, and its SDK counts in tenths of a millimetre. Read as millimetres,
# nothing is then nearer than 0.7 m, not even the gripper, and the table is metres away.
_D405_NEAREST_M, _D405_MEDIAN_M = 0.65, 1.2


def judge_depth(bag: Bag, top: Guess, guess: Guess, series: Series, topic: Topic) -> None:
    """Sample a depth camera's images, and correct its drafted stream `guess` by the distances seen.

    If nothing is near, a D405 gets its scale, and another wrist camera an open question. The usual
    distance is noted for the summary. If much is far away, the allowed depth range is widened in
    `top`, the draft's top-level keys. Nothing changes if the images cannot be read or hold no
    depth.
    """
    try:
        image_at = image_reader(bag, series)
        rows = np.linspace(0, len(series.stamps_ns) - 1, _SAMPLED_FRAMES).astype(int).tolist()
        frames = [image_at(row).frame.to_ndarray() for row in rows]
        depths_m = np.concatenate([frame.astype(float).ravel() for frame in frames]) / 1000
    except DataError:
        return
    depths_m = depths_m[(depths_m > 0) & (depths_m < _MAX_DEPTH_M)]
    if not len(depths_m):
        return
    nearest_m, median_m = np.quantile(depths_m, [0.02, 0.5])
    first = topic.examples[0]
    label = f"{topic.name} {getattr(getattr(first, 'header', first), 'frame_id', '')}".lower()
    is_in_counts = (
        "32f" not in str(getattr(first, "encoding", getattr(first, "format", ""))).lower()
    )
    if is_in_counts and nearest_m > _D405_NEAREST_M and median_m > _D405_MEDIAN_M:
        seen = f"in millimetres, it would see nothing nearer than {nearest_m:.1f} m"
        if "d405" in label:
            guess.set("mm_per_unit", 0.1, f"a D405 counts in tenths of a millimetre; {seen}")
            depths_m, median_m = depths_m / 10, median_m / 10
        elif re.search("wrist|hand|gripper", label):
            guess.keys["undecided"] = (
                f"{topic.name} is on a wrist, but {seen}. If it counts in tenths of a millimetre, "
                "as a D405 does, write 'mm_per_unit: 0.1'. If it is right, keep it as it is"
            )
    guess.detail = f"mostly {median_m:.2g} m away"
    near_m, far_m = Thresholds().depth_range_m
    # Every depth camera has some far pixels. Where much of the scene is far, it is meant.
    if np.count_nonzero(depths_m > far_m) > len(depths_m) / 3:
        why = f"{guess.topic} reaches {depths_m.max():g} m; if not, set its 'mm_per_unit'"
        top.set("checks", {"depth_range_m": [near_m, _MAX_DEPTH_M]}, why)
