import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml

from rigsync.devices.registry import make_devices
from rigsync.spec.rig_file import RigFile
from simulated import rig_text

# How far two translations of one counter, begun at different times, may differ.
TRANSLATION_NS = 300_000


@pytest.fixture
def drivers(ros_node, tmp_path):
    """A process and a twin of its device, by stream. The wrist camera is raw."""
    rig = yaml.safe_load(rig_text(streams=["top", "wrist", "ft", "leader"]))
    rig["streams"]["wrist"]["driver"]["encoding"] = "rgb8"
    rig["streams"]["wrist"]["topic"] = "/wrist/image_raw"
    rig["streams"]["leader"]["joints"][:2] = "lift", "pan"
    path = tmp_path / "rig.yaml"
    path.write_text(yaml.safe_dump(rig))
    command = [sys.executable, "-m", "rigsync.nodes", "driver", "--rig", path, "--data", tmp_path]
    drivers = {
        name: (subprocess.Popen([*command, "--stream", name]), device)
        for name, device in make_devices(RigFile.load(path)).items()
    }
    yield drivers
    for process, _ in drivers.values():
        process.kill()
        process.wait()


@pytest.fixture
def hear(ros_node, wait_until):
    """`hear(topic, count)` gives all that has come on the topic, once that is `count` or more."""
    from rclpy.serialization import deserialize_message

    from rigsync.nodes.raw import RawSubscription

    topics = {}

    def hear(topic, count=1):
        subscription, heard = topics.setdefault(topic, (RawSubscription(ros_node, topic), []))

        def enough():
            for raw in subscription.drain():
                heard.append(deserialize_message(raw.data, subscription.message_class))
            return len(heard) >= count

        wait_until(enough, 90, what=topic)
        return heard

    return hear


def stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def truth(device, messages):
    """The device's samples from the first message's stamp to the last one's."""
    first_ns, last_ns = stamp_ns(messages[0]), stamp_ns(messages[-1])
    samples = device.between(first_ns - 100_000_000, last_ns)
    first_ns, last_ns = first_ns - TRANSLATION_NS, last_ns + TRANSLATION_NS
    return [sample for _, sample in samples if first_ns <= sample.stamp_ns <= last_ns]


@pytest.mark.slow
def test_drivers_publish_their_devices_samples(drivers, hear, wait_until):
    # One test, because starting the processes takes longer than all the checks.
    check_a_frozen_driver_loses_nothing(*drivers["ft"], hear)
    for name in "top", "wrist":
        check_images(drivers[name][1], hear)

    def reported(name):
        statuses = [array.status[0] for array in hear("/diagnostics")]
        pairs = (pair for status in statuses if status.name == name for pair in status.values)
        return {pair.key: pair.value for pair in pairs}

    wait_until(lambda: all(int(reported(name).get("published", 0)) for name in drivers))
    assert {reported(name)["stamp_source"] for name in drivers} == {"device"}
    for name, (_, device) in drivers.items():
        assert (reported(name)["settled"], reported(name)["backward_stamps"]) == ("true", "0")
        assert float(reported(name)["drift_ppm"]) == pytest.approx(device.drift * 1e6, abs=20)
    check_commands_reach_a_late_subscriber(drivers["leader"][1], hear)
    for process, _ in drivers.values():
        process.send_signal(signal.SIGINT)
    assert [process.wait(30) for process, _ in drivers.values()] == [0] * 4


def check_a_frozen_driver_loses_nothing(process, device, hear):
    before = len(hear("/ft/wrench", 50))
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.5)  # The fault itself.
    process.send_signal(signal.SIGCONT)
    messages = hear("/ft/wrench", before + 700)
    samples = truth(device, messages)
    apart_ns = [stamp_ns(m) - sample.stamp_ns for m, sample in zip(messages, samples, strict=True)]
    assert np.abs(apart_ns).max() < 50_000
    halves = [half for each in messages for half in (each.wrench.force, each.wrench.torque)]
    values = np.reshape([(half.x, half.y, half.z) for half in halves], (-1, 6))
    np.testing.assert_allclose(values, [sample.values for sample in samples], atol=1e-6)
    assert messages[0].header.frame_id == "tool"


def check_images(device, hear):
    messages = hear(device.stream.topic, 3)
    frames = truth(device, messages)
    assert [bytes(message.data) for message in messages] == [frame.data for frame in frames]
    if frames[0].encoding == "rgb8":
        assert (messages[0].encoding, messages[0].height, messages[0].step) == ("rgb8", 120, 480)
    info = hear(f"/{device.name}/camera_info")[0]
    assert (info.width, info.height, info.k[2]) == (160, 120, 79.5)
    assert len(truth(device, [info])) == 1


def check_commands_reach_a_late_subscriber(device, hear):
    subscribed_ns = time.time_ns()
    messages = hear("/leader/joint_commands", 10)
    assert stamp_ns(messages[0]) < subscribed_ns
    assert messages[0].name[:2] == ["lift", "pan"]
    wanted = device.world.operator(np.array([stamp_ns(each) - 2_000_000 for each in messages]))
    np.testing.assert_allclose([each.position[1] for each in messages], wanted[:, 0], atol=0.003)


def test_a_refused_message_is_published_again_until_patience_ends(ros_domain, monkeypatch):
    from rigsync.nodes import raw

    class Busy:
        refusals, sent = 2, ()

        def publish(self, message):
            self.refusals -= 1
            if self.refusals >= 0:
                raise raw._rclpy.RCLError("cannot publish data")
            self.sent += (message,)

    raw.publish(publisher := Busy(), "a")
    assert publisher.sent == ("a",)
    monkeypatch.setattr(raw, "PUBLISH_PATIENCE_S", -1)
    with pytest.raises(raw._rclpy.RCLError):
        raw.publish(Busy(), "b")
