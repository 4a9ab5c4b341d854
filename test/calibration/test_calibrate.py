"""`rigsync calibrate` on the simulated rig, whose top camera is 42 ms late."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from converting import rigsync
from rigsync.bags.bag import Bag
from rigsync.bags.metadata import RecordedTopic
from rigsync.bags.writer import BagWriter
from rigsync.calibration.motion import camera_motion
from rigsync.episodes.recording import Recording
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, TYPES, rig_text, simulate

DAY_NS = 86_400 * 10**9
STREAMS = ["top", "arm", "leader"]
UNTOLD = rig_text(streams=STREAMS).replace("\n    latency_ms: 42", "\n    latency_ms: 0  # a guess")


@pytest.fixture(scope="module")
def take():
    return simulate(10, streams=STREAMS)


@pytest.fixture(scope="module")
def bag(take, tmp_path_factory):
    return take.write(tmp_path_factory.mktemp("calibrate") / "bag")


def record_episode(folder, day, text=UNTOLD):
    take = simulate(0.8, start_ns=START_NS + day * DAY_NS, streams=STREAMS)
    span = {"start_ns": take.start_ns + 2 * 10**8, "stop_ns": take.stop_ns - 2 * 10**8}
    rig = RigFile(text).rig
    record = EpisodeRecord.of_rig(rig, episode_id=folder.name, instruction="reach", **span)
    writer = BagWriter(folder, text, record)
    for m in take.messages:
        data = bytes(TYPES.serialize_cdr(m.data, m.data.__msgtype__))
        kind = m.data.__msgtype__
        channel = RecordedTopic(m.topic, kind, TYPES.generate_msgdef(kind, ros_version=2)[0])
        writer.write(channel, data, m.log_ns, m.log_ns, 0)
    return writer.finish(record).date


def test_measures_writes_and_corrects_earlier_episodes(bag, tmp_path):
    rig, old, out = tmp_path / "rig.yaml", tmp_path / "old", tmp_path / "out"
    rig.write_text(UNTOLD)
    days = [record_episode(old / f"day{day}", day) for day in range(3)]
    record_episode(old / "other", 1, UNTOLD.replace("id: sim", "id: other"))
    assert rigsync("convert", old, "--out", out, "--workers", 1).code == 0
    checksums = Bag(old / "day1").checksums

    only = "--apply-to", old, "--since", days[1], "--until", days[1]
    result = rigsync("calibrate", bag, "--rig", rig, "--write", *only, "--json")
    top = result.json["streams"]["top"]
    assert result.code == 0
    assert abs(top["latency_ms"] - 42) <= top["uncertainty_ms"] < 10
    # The arm is half way after 100 ms, and commands are 20 ms apart.
    lags = [joint["lag_ms"] for joint in result.json["command_lags"]["leader"].values()]
    assert lags == pytest.approx([110] * 7, abs=3)

    written = RigFile.load(rig)
    assert re.search(rf"latency_ms: {top['latency_ms']} +# a guess", written.text)
    calibration = written.rig.streams["top"].calibration
    assert (calibration.method, calibration.uncertainty_ms) == (
        "joint_motion",
        top["uncertainty_ms"],
    )
    assert calibration.date is not None

    assert result.json["corrected"] == [str(old / "day1")]
    assert Bag(old / "day1").checksums == checksums
    assert Recording(Bag(old / "day1"), RigFile(UNTOLD)).rig.streams["top"].latency_ms == 0
    again = rigsync("convert", old, "--out", out, "--workers", 1, "--json").json["bags"]
    assert [b["status"] for b in again] == ["unchanged", "converted", "unchanged", "unchanged"]
    stored = [json.loads(p.read_text()) for p in out.glob("provenance/episodes/*/*.json")]
    (redone,) = [text for text in map(json.dumps, stored) if "the calibration was used" in text]
    assert f'"latency_ms": {top["latency_ms"]}' in redone


def test_a_store_is_calibrated_and_corrected_as_its_folder_is(take, tmp_path):
    data, store = tmp_path / "data", tmp_path / "store"
    replace(take, rig_file=RigFile(UNTOLD)).record(data, episode_id="e1")
    rigsync("ingest", data, store)
    near, far = (rigsync("calibrate", s, "--apply-to", s, "--json").json for s in (data, store))
    assert far["streams"] == near["streams"] and far["corrected"] == ["e1"]
    corrected = rigsync("report", store, "--where", "streams.top.latency_ms>30", "--json")
    assert corrected.json["total"]["episodes"] == 1


def test_bags_that_disagree_are_reported_apart_and_not_written(bag, tmp_path):
    later, rig = simulate(5, seed=1, streams=STREAMS), tmp_path / "rig.yaml"
    for message in later.of("top"):
        message.stamp_ns += 60_000_000
    rig.write_text(UNTOLD)
    (broken := tmp_path / "broken.mcap").write_text("no bag")
    bags = bag, later.write(tmp_path / "later"), broken
    result = rigsync("calibrate", *bags, "--rig", rig, "--write", "--workers", 1, "--json")
    top = result.json["streams"]["top"]
    assert top["latency_ms"] is None
    assert [group["bags"] for group in top["groups"]] == [[str(path)] for path in bags[:2]]
    first, second = (group["latency_ms"] for group in top["groups"])
    assert second - first == pytest.approx(60, abs=10)
    assert rig.read_text() == UNTOLD
    assert (result.code, list(result.json["unread"])) == (1, [str(broken)])


def test_cameras_alone_are_timed_by_a_flash(tmp_path):
    take = simulate(4, streams=["top", "wrist"], encoding="rgb8")
    rig = take.write_rig(tmp_path / "rig.yaml")
    assert "flash" in rigsync("calibrate", take.write(tmp_path / "dark"), "--rig", rig).out
    for name, latency_s in ("top", 0.042), ("wrist", 0.027):
        for message in take.of(name):
            if any(0 < take.at_s(message) - latency_s - at_s < 0.09 for at_s in (0.71, 1.9, 3.12)):
                message.data.data = message.data.data // 2 + 127
    result = rigsync("calibrate", take.write(tmp_path / "lit"), "--rig", rig, "--json").json
    assert (result["reference"], list(result["streams"])) == ("top", ["wrist"])
    wrist = result["streams"]["wrist"]
    assert abs(wrist["latency_ms"] - 27) <= wrist["uncertainty_ms"] < 20


def test_the_joints_predict_image_motion_best_at_the_true_latency(take, bag):
    recording = Recording(Bag(bag), take.rig_file)
    right, wrong = (camera_motion(recording, "top", ms) for ms in (None, 200))
    assert len(right.stamps_ns) == len(right.image) == len(right.joints)
    assert np.std(right.image - right.joints) < 0.6 * np.std(wrong.image - wrong.joints)


@pytest.mark.parametrize("flags", [["--write"], ["--since", "2026-01-01"]])
def test_a_flag_without_its_partner_is_a_wrong_call(bag, flags):
    result = rigsync("calibrate", bag, *flags)
    assert result.code == 2
    assert flags[0] in result.err
