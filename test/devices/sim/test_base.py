from dataclasses import replace

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from rigsync.devices.registry import make_devices
from rigsync.devices.sim import base
from rigsync.devices.sim.time_code import read_time_code
from rigsync.spec.rig_file import RigFile
from simulated import START_NS, rig_text, simulate

SECOND_NS = 10**9


class Clock:
    """Stands in for the `time` module."""

    now_ns = START_NS

    def time_ns(self):
        return self.now_ns

    def sleep(self, seconds):
        assert seconds <= base.MAX_BLOCK_S
        self.now_ns += round(seconds * 1e9)

    def read(self, device, seconds):
        samples, until_ns = [], self.now_ns + seconds * SECOND_NS
        while self.now_ns < until_ns:
            samples += device.read()
            assert not samples or samples[-1].stamp_ns <= self.now_ns
        return samples


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(base, "time", Clock())
    return base.time


def make(name, old="", new=""):
    return make_devices(RigFile(rig_text(size=(64, 48)).replace(old, new)))[name]


@pytest.mark.parametrize("name", ["top", "arm", "ft", "leader"])
def test_a_starved_device_catches_up_with_the_same_samples(clock, name):
    device = make(name)
    device.open()
    samples = clock.read(device, 0.5)
    clock.now_ns += SECOND_NS
    samples += clock.read(device, 0.7)
    expected = [sample for _, sample in device.between(START_NS, START_NS + 2 * SECOND_NS)]
    # The stamps alone depend on how the samples were split into blocks, and only slightly.
    for sample, wanted in zip(samples[: len(expected)], expected, strict=True):
        assert replace(sample, stamp_ns=0) == replace(wanted, stamp_ns=0)
        assert abs(sample.stamp_ns - wanted.stamp_ns) < 20_000
    assert len(expected) > 50
    assert (np.diff([sample.stamp_ns for sample in samples]) > 0).all()
    assert not device.lost[name]


@pytest.mark.parametrize(("step_s", "lost"), [(3600, 1_800_000), (-3600, 0)])
def test_a_clock_step_restarts_the_device_and_counts_the_loss(clock, step_s, lost):
    device = make("arm")
    device.open()
    clock.now_ns += step_s * SECOND_NS
    assert len(clock.read(device, 1)) == pytest.approx(500, abs=10)
    assert device.lost["arm"] == pytest.approx(lost, rel=1e-3)


@pytest.mark.parametrize(("name", "rate"), [("wrist", "30"), ("arm", "500"), ("ft", "1000")])
def test_a_slow_device_keeps_its_rate(clock, name, rate):
    text = rig_text(streams=[name]).replace(f"rate_hz: {rate}", "rate_hz: 1")
    device = make_devices(RigFile(text))[name]
    device.open()
    assert len(clock.read(device, 5)) in (4, 5)


def test_stamps_follow_the_true_latency_and_not_the_believed_one():
    camera = make("top", "    latency_ms: 42\n    driver", "    latency_ms: 0\n    driver")
    assert camera.stream.latency_ms == 0
    frames = [frame for _, frame in camera.between(START_NS, START_NS + 2 * SECOND_NS)]
    images = (cv2.imdecode(np.frombuffer(frame.data, np.uint8), 1) for frame in frames)
    exposure_ns = np.array([read_time_code(image) for image in images])
    late_ms = ([frame.stamp_ns for frame in frames] - exposure_ns) / 1e6
    # 0.3 ms of jitter either way, and what the device clock's translation adds.
    assert (late_ms.min(), late_ms.max()) == pytest.approx((41.7, 42.3), abs=0.05)
    assert 1e9 / np.diff(exposure_ns).mean() == pytest.approx(29.97, abs=1e-3)


def test_each_device_has_a_drifting_counter_that_is_learnt_before_the_first_sample(clock):
    drifts_ppm = []
    for name in "top", "wrist", "arm", "ft", "leader":
        device = make(name)
        device.open()
        assert device.clocks[name].settled
        assert device.clocks[name].drift_ppm == pytest.approx(device.drift * 1e6, abs=10)
        drifts_ppm.append(device.drift * 1e6)
    assert np.ptp(drifts_ppm) > 50


def test_commands_are_irregular_and_sent_only_on_change():
    commands = [each for _, each in make("leader").between(START_NS, START_NS + 20 * SECOND_NS)]
    assert np.diff([command.values for command in commands], axis=0).any(axis=1).all()
    intervals_ms = np.diff([command.stamp_ns for command in commands]) / 1e6
    assert 0 < intervals_ms.min() < 10 and intervals_ms.max() > 200


def test_an_offline_bag_holds_the_messages_as_they_were_changed(tmp_path):
    take = simulate(0.2)
    take.messages.remove(take.of("top")[2])
    take.of("ft")[7].stamp_ns = 5
    with AnyReader([take.write(tmp_path / "bag")]) as reader:
        counts = [
            reader.topics[stream.topic].msgcount for stream in take.rig_file.rig.streams.values()
        ]
        forces = [
            reader.deserialize(data, on.msgtype)
            for on, _, data in reader.messages(reader.topics["/ft/wrench"].connections)
        ]
    assert counts[:4] == [5, 6, 100, 200]
    assert forces[7].header.stamp.nanosec == 5
