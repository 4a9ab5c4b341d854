"""A rig that times its own camera, and the example's policy taking turns with a person."""

import contextlib
import itertools
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from converting import columns, rigsync
from handovers import TEXT, rollout
from rigsync.bags.bag import Bag
from rigsync.console.view import Input
from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.spec.errors import DataError, UsageError
from simulated import rig_text

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/policy_node.py"


def succeeds(command):
    with contextlib.suppress(DataError):
        return command()


def test_a_rig_times_its_camera_and_corrects_its_first_episodes(
    start_rig, ros_node, wait_until, tmp_path
):
    from rigsync.nodes.raw import RawSubscription

    text = rig_text(streams=["top", "arm", "leader"]).replace("\n    latency_ms: 42\n", "\n")
    (tmp_path / "rig.yaml").write_text(
        text.replace("rate_hz: 500", "rate_hz: 100") + "console: {port: 0}"
    )
    rig, dataset = start_rig(tmp_path / "rig.yaml"), tmp_path / "data/dataset"
    with contextlib.suppress(OSError):  # The converter gives way to everything else.
        Path(f"/proc/{rig.supervisor.processes['converter'].pid}/autogroup").write_text("0")

    def shown():
        view = rig.console_view(60)
        return view.streams[0].timing.text, "Timing of top is unverified" in " ".join(view.warnings)

    def stored():
        episodes = load_index(dataset).episodes if (dataset / MANIFEST).exists() else []
        return [each.timing["top"]["latency_from"] for each in episodes]

    def record(seconds):
        start_ns = rig.start(instruction="Reach").start_ns
        wait_until(lambda: time.time_ns() > start_ns + seconds * 1e9)
        rig.stop(outcome="success")

    record(3)
    wait_until(lambda: stored() == ["unverified"], 120)
    assert shown() == ("unverified", True)
    record(15)
    wait_until(lambda: stored() == ["measured"] * 2, 120)
    wait_until(lambda: not shown()[1])
    latency_ms, _, origin = shown()[0].split()
    assert (float(latency_ms), origin) == (pytest.approx(42, abs=3), "measured")
    reports = RawSubscription(ros_node, f"{rig.plan.namespace}/diagnostics")

    def is_corrected_live():
        told = [{v.key: v.value for v in array.status[0].values} for array in reports.messages()]
        late_ns = [int(t["top.stamp_ns"]) - int(t["step_ns"]) for t in told if "top.stamp_ns" in t]
        return any(abs(each / 1e6 - float(latency_ms)) <= 0.5 for each in late_ns)

    wait_until(is_corrected_live)


def test_the_example_moves_the_arm_only_in_its_turn(start_rig, wait_until, tmp_path):
    assert rigsync("convert", rollout(tmp_path / "old"), "--out", tmp_path / "dataset").code == 0
    command = [sys.executable, EXAMPLE, tmp_path / "dataset"]
    alone = subprocess.run(command, capture_output=True, text=True)
    assert (alone.returncode, "No rig is running" in alone.stderr) == (1, True)
    (tmp_path / "rig.yaml").write_text(TEXT + "console: {port: 0}\nmax_wait_ms: 300")
    nodes = "driver", "recorder", "console"
    rig = start_rig(tmp_path / "rig.yaml", nodes=nodes, isolate=True)
    refused = rigsync("arm", "--to", "policy")
    assert (refused.code, "no valid command" in refused.err) == (1, True)

    def shows(text):
        view = rig.console_view(60)
        return text in " ".join([*(light.text for light in view.lights), *view.warnings])

    def turn(key, light):
        """A busy machine may stall a node, which rightly disarms: then ask again."""
        wait_until(lambda: rig.console_input(Input(key=key)) or time.sleep(0.8) or shows(light))
        until_s = time.monotonic() + 2.5
        wait_until(lambda: succeeds(rig.arm) and time.monotonic() > until_s)

    with subprocess.Popen(command) as policy:
        try:
            turn("h", "Control: hold")
            rig.start(task_id="follow")
            turn("h", "Control: hold")
            turn("t", "Control: person")
            turn("h", "Control: hold")
            bag = rig.stop(outcome="success").bag
        finally:
            policy.terminate()
    wait_until(lambda: shows("the policy lost control") and shows("arm not armed"))

    found = Bag(bag).record.rollout
    assert (found.checkpoint, found.takeovers) == ("hold", 1)
    out = tmp_path / "out"
    assert (
        rigsync("convert", bag, "--out", out, "--allow", "review", "--set", "on_gap=split").code
        == 0
    )
    data = columns(out)
    by_person, state = data["rollout.by_person"].ravel(), data["observation.state"]
    assert np.diff(by_person.astype(int))[np.diff(by_person)].tolist() == [1, -1]
    first = slice(by_person.argmax())
    assert np.ptp(state[first], axis=0).max() < 0.001 < 0.1 < np.ptp(state[by_person], axis=0).max()
    assert np.ptp(data["rollout.person"][first], axis=0).max() > 0.1
    assert np.ptp(data["rollout.policy"][data["rollout.valid"][:, 0]], axis=0).max() == 0
    assert np.array_equal(data["action"][by_person][2:-2], data["rollout.person"][by_person][2:-2])
    assert state[-1] == pytest.approx(state[0], abs=0.01)


def test_a_link_takes_a_best_effort_camera_and_a_policy_that_hangs_loses_control(
    start_rig, ros_node, wait_until, tmp_path, request
):
    from sensor_msgs.msg import CompressedImage

    from rigsync import PolicyLink
    from rigsync.nodes.raw import RawSubscription, qos

    bag, dataset = rollout(tmp_path / "old"), tmp_path / "dataset"
    assert rigsync("convert", bag, "--out", dataset, "--set", "action.delta=true").code == 0
    camera = ros_node.create_publisher(
        CompressedImage, "/top/image_raw/compressed", qos(15, reliable=False)
    )
    frame, done = CompressedImage(format="jpeg"), threading.Event()
    frame.data.frombytes(cv2.imencode(".jpg", np.full((120, 160, 3), 99, np.uint8))[1].tobytes())

    def film():
        while not done.wait(1 / 15 - time.time() % (1 / 15)):
            frame.header.stamp = ros_node.get_clock().now().to_msg()
            camera.publish(frame)

    (thread := threading.Thread(target=film)).start()
    request.addfinalizer(lambda: (done.set(), thread.join()))
    (tmp_path / "rig.yaml").write_text(re.sub(r".*sim_camera.*\n", "", TEXT) + "max_wait_ms: 300")
    rig = start_rig(tmp_path / "rig.yaml", nodes=("driver",))
    passed = RawSubscription(ros_node, f"{rig.plan.namespace}/joint_commands")
    with PolicyLink(dataset, checkpoint="nudge") as link:
        for observation in itertools.islice(link, 1000):
            link.act([0.25, -0.125])
            succeeds(rig.hand_over)
            if sent := [m for m in passed.messages() if m.header.frame_id == "policy:nudge"]:
                state, image = (
                    observation["observation.state"],
                    observation["observation.images.top"],
                )
                break
        assert list(sent[-1].position) == pytest.approx(np.add(state, [0.25, -0.125]))
        assert image.shape == (60, 80, 3) and np.abs(image - 99.0).max() <= 2
        wait_until(lambda: not succeeds(rig.hand_over))
        wait_until(lambda: link.delay_s > 1)
        with pytest.raises(DataError, match="too old"):
            link.act([0.25, -0.125])

        # A chunk runs on for longer than one action holds. The arm is not armed, so it rests.
        sent = RawSubscription(ros_node, f"{rig.plan.namespace}/policy/joint_commands")
        wait_until(lambda: sent.drain() is not None and sent.publishers)
        state, step_ns = next(iter(link))["observation.state"], link.step.time_ns
        skipped = link.act(np.column_stack([np.arange(90) / 150, np.zeros(90)]))
        assert 0 < skipped <= 90 - len(link.remaining()) <= 15 * link.delay_s + 1
        assert len(link.remaining(since_observation=True)) == 90
        late = wait_until(lambda: [m for m in sent.drain() if m.stamp_ns > step_ns + 2e9])[0]
        since_s = (late.stamp_ns - step_ns) / 1e9
        assert sent.decode(late).position[0] == pytest.approx(state[0] + since_s / 10, abs=1e-5)
    with pytest.raises(UsageError, match="closed"):
        link.act([0, 0])
