"""The whole simulated rig over real DDS: live equals offline, and episodes reach the dataset."""

import re

import numpy as np
import pytest

from converting import columns, rigsync
from rigsync.bags.bag import Bag
from rigsync.bags.messages.fields import header_stamp_ns
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.devices.sim.time_code import read_time_code
from rigsync.episodes.recording import Recording
from simulated import rig_text, simulate


class Listener:
    """Keeps what arrives on the rig's topics."""

    def __init__(self, node, namespace, topics):
        from rigsync.nodes.raw import RawSubscription

        self.subscriptions = {t: RawSubscription(node, f"{namespace}/{t}") for t in topics}
        self.messages = {topic: [] for topic in topics}

    def heard(self, topic):
        from rclpy.serialization import deserialize_message

        for name, each in self.subscriptions.items():
            arrived = each.drain()
            self.messages[name] += [
                deserialize_message(m.data, each.message_class) for m in arrived
            ]
        return self.messages[topic]

    def at_steps(self, topic):
        return {int(header_stamp_ns(message)): message for message in self.heard(topic)}

    def reports(self):
        statuses = [status for array in self.heard("diagnostics") for status in array.status]
        found = [{v.key: v.value for v in s.values} for s in statuses if s.name == "synchronizer"]
        return {int(report["step_ns"]): report for report in found}

    def counted_from(self, start_ns):
        return [t for t, report in self.reports().items() if int(report["start_ns"]) == start_ns]


def misses(report):
    return {key: reason for key, reason in report.items() if key.endswith(".reason")}


def test_live_equals_offline_and_the_dataset_follows(start_rig, ros_node, wait_until, tmp_path):
    import cv2

    # Every second frame, so that live has to count from the episode's start as offline does.
    text = rig_text().replace("fps: 30", "fps: 15") + "max_wait_ms: 10000\naction_shift_ms: 20\n"
    (tmp_path / "rig.yaml").write_text(text)
    rig = start_rig(tmp_path / "rig.yaml")
    topics = ["diagnostics", "synced/top", "synced/arm", "synced/ft", "synced/leader"]
    listener = Listener(ros_node, rig.plan.namespace, topics)
    wait_until(lambda: all(listener.heard(topic) for topic in topics))
    # The synchronizer may discover a driver seconds after the recorder has.
    wait_until(lambda: any(not misses(report) for report in listener.reports().values()))

    def record(task, outcome):
        rig.wait_until_ready()  # A start is refused while streams catch up after a stall.
        start_ns = rig.start(instruction=task).start_ns
        wait_until(lambda: len(listener.counted_from(start_ns)) > 15)
        status = rig.stop(outcome=outcome)
        stop_ns = status.episode.stop_ns
        wait_until(lambda: all(max(listener.at_steps(topic)) > stop_ns for topic in topics[1:]))
        wait_until(lambda: max(listener.reports()) > stop_ns)
        return status

    kept, failed = record("keep", "success"), record("drop", "failure")
    dataset = tmp_path / "data/dataset"
    wait_until((dataset / MANIFEST).exists, 120)

    # On a busy host, the first steps are out before the synchronizer hears of the start.
    steps = [t for t in listener.counted_from(kept.start_ns) if t < kept.episode.stop_ns]
    offline, reports = Recording(Bag(kept.bag)).alignment, listener.reports()
    data = {name: column[-len(steps) :] for name, column in columns(dataset).items()}
    assert steps == offline.steps_ns.tolist()[-len(steps) :]
    names = list(offline.matches)
    assert data["sync.valid"].all()
    assert {t: misses(reports[t]) for t in steps if misses(reports[t])} == {}
    assert [[reports[t][f"{n}.valid"] for n in names] for t in steps] == [["true"] * 5] * len(steps)
    live_stamps = [[int(reports[t][f"{name}.stamp_ns"]) for name in names] for t in steps]
    assert live_stamps == data["sync.stamp_ns"].tolist()
    top, arm, ft, leader = (listener.at_steps(topic) for topic in topics[1:])
    assert np.array_equal(np.float32([arm[t].position for t in steps]), data["observation.state"])
    assert np.array_equal(np.float32([leader[t].position for t in steps]), data["action"])
    forces = np.float32([ft[t].wrench.force.z for t in steps])
    assert np.array_equal(forces, data["observation.wrench"][:, 2])
    exposures = [read_time_code(cv2.imdecode(np.array(top[t].data), 1)) for t in steps]
    assert np.array(exposures) - steps == pytest.approx(0, abs=2e6)

    (episode,) = read_manifest(dataset)["episodes"]
    assert episode["provenance"]["bag"]["sha256"].items() < Bag(kept.bag).record.checksums.items()
    assert rigsync("convert", failed.bag, "--out", tmp_path / "none").code == 1
    both = "--out", tmp_path / "both", "--outcome", "failure"
    assert rigsync("convert", tmp_path / "data/bags", *both).code == 0
    labels = [(e["task"], e["outcome"]) for e in read_manifest(tmp_path / "both")["episodes"]]
    assert labels == [("keep", "success"), ("drop", "failure")]


def test_steps_go_on_with_the_reason_when_streams_are_silent(
    start_rig, ros_node, wait_until, tmp_path
):
    silent = "  side: {topic: /side, kind: camera, rate_hz: 30}\n"
    (tmp_path / "rig.yaml").write_text(rig_text(streams=["arm"]) + silent + "lead: side\n")
    rig = start_rig(tmp_path / "rig.yaml", nodes=("driver", "synchronizer"))
    listener = Listener(ros_node, rig.plan.namespace, ["diagnostics"])
    report = wait_until(
        lambda: next((r for r in listener.reports().values() if r["arm.valid"] == "true"), None)
    )
    assert (report["side.valid"], report["side.reason"]) == ("false", "nothing has arrived")


def test_the_converter_node_asks_cv_bridge_for_an_encoding_that_we_lack(
    start_rig, wait_until, tmp_path
):
    take = simulate(seconds=2, size=(64, 48), streams=["top", "arm", "leader"], encoding="rgb8")
    for message in take.of("top"):
        message.data.encoding = "odd8"
    take.record(tmp_path / "data/bags")
    with (tmp_path / "log").open("w") as log:
        start_rig(take.write_rig(tmp_path / "rig.yaml"), nodes=("converter",), log=log)
        wait_until(lambda: "cv_bridge" in (tmp_path / "log").read_text(), 120)
    # The bridge's own two answers. Without one, it says "where cv_bridge is installed".
    assert re.search("where cv_bridge is, or|nor to cv_bridge", (tmp_path / "log").read_text())
