"""From images in bags, through `check` and `ingest`, to the day on which a camera drifted."""

import cv2
import numpy as np
import pytest

from converting import rigsync
from rigsync.bags.sidecar import read_entries
from rigsync.spec.camera import load_calibrations
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, rig_text, simulate

DAY_NS = 86_400 * 10**9  # START_NS is on 2027-01-15.
LENS = """\
image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
"""

pytestmark = pytest.mark.slow


def days(folder, measure):
    assert rigsync("ingest", folder / "bags", folder / "store").code == 0
    tables = rigsync("report", folder / "store", "--json").json["tables"]
    (series,) = (row for row in tables["cameras"] if row["measure"] == measure)
    return series["off_since"], [
        r["value"] for r in tables["camera_days"] if r["measure"] == measure
    ]


def test_a_camera_that_becomes_later(tmp_path):
    for day, true_ms in enumerate([42, 142]):
        head, _, tail = rig_text(streams=["top", "arm"]).rpartition("latency_ms: 42")
        text = f"{head}latency_ms: {true_ms}{tail}"
        simulate(14, start_ns=START_NS + day * DAY_NS, text=text).record(tmp_path / "bags")
    rigsync("check", tmp_path / "bags", "--workers", 1)
    assert days(tmp_path, "latency_ms") == ("2027-01-16", pytest.approx([42, 142], abs=15))


def test_a_camera_that_is_knocked(tmp_path):
    text = rig_text(size=(640, 480), streams=["top"])
    (rig := tmp_path / "rig.yaml").write_text(
        text.replace("mount: fixed", "mount: fixed\n    camera_info: top.yaml")
    )
    (tmp_path / "top.yaml").write_text(LENS)
    rig_file = RigFile.load(rig)
    streams = EpisodeRecord.of_rig(
        rig_file.rig, load_calibrations(rig_file), episode_id="e"
    ).streams
    bags = []
    for day, shift_px in enumerate([0, 6, 6]):
        take = simulate(0.5, start_ns=START_NS + day * DAY_NS, text=text)
        for message in take.of("top"):
            image = np.roll(cv2.imdecode(message.data.data, cv2.IMREAD_COLOR), shift_px, axis=1)
            message.data.data = cv2.imencode(".jpg", image)[1].ravel()
        if day == 0:
            cv2.imwrite(str(tmp_path / "top.png"), cv2.imdecode(take.of("top")[0].data.data, 1))
        bags.append(take.record(tmp_path / "bags", streams=streams))
    rigsync("check", *bags[:2], "--rig", rig, "--workers", 1)
    # A new scan brings a new reference, which says nothing of the episodes before it.
    (tmp_path / "top.yaml").write_text(LENS.replace("500", "501"))
    rigsync("check", *bags, "--rig", rig, "--workers", 1)
    assert days(tmp_path, "shift_px") == ("2027-01-16", pytest.approx([0, 6], abs=0.5))
    assert [e["kind"] for e in read_entries(bags[1] / "sidecar.jsonl")].count("movement") == 1
