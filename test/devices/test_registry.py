from pathlib import Path

import pytest

from rigsync.devices import registry
from rigsync.devices.device import Device, Options
from rigsync.devices.sim import RIG_PATH
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind


def test_the_shipped_rig_has_one_device_a_stream():
    rig_file = RigFile.load(Path(__file__).parents[2] / "config/sim.yaml")
    assert rig_file.text == RIG_PATH.read_text()
    assert list(registry.make_devices(rig_file)) == ["top", "wrist", "arm", "ft", "leader"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("type: sim_arm", "type: sim_arn", "Did you mean 'sim_arm'"),
        ("type: sim_force", "type: sim_arm", "cannot feed a wrench"),
        ("jitter_ms: 0.4", "jiter_ms: 0.4", "Did you mean 'jitter_ms'"),
        ("jitter_ms: 0.4", "width: wide", "integer"),
        ("jitter_ms: 0.4", "width: 8", "64"),
        ("jitter_ms: 0.4", "seed: x", "integer"),
        ("jitter_ms: 0.05", "jitter_ms: 0.6", "out of order"),
        ("jitter_ms: 0.5", "rate_error_ppm: 5", "on change"),
        ("joints: [pan,", "joints: [pam,", "Did you mean 'pan'"),
        ("space: joint_position", "space: joint_velocity", "joint_position"),
        ("type: sim_arm", "type: sim_arm, arm: 3", "less than or equal to 2"),
        ("ft:\n    topic: /ft/wrench\n    kind: wrench\n    rate_hz: 1000",
         "ft:\n    topic: /ft/wrench\n    kind: wrench", "Add 'rate_hz'"),
    ],
)  # fmt: skip
def test_a_wrong_driver_is_refused_with_its_line(old, new, words):
    text = RIG_PATH.read_text()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(UsageError, match=f"line {line} .*{words}"):
        registry.make_devices(RigFile(text.replace(old, new, 1)))


def test_one_seed_holds_for_all_devices_and_two_are_refused():
    text = RIG_PATH.read_text().replace("type: sim_arm", "type: sim_arm, seed: 7")
    assert {device.world.seed for device in registry.make_devices(RigFile(text)).values()} == {7}
    with pytest.raises(UsageError, match="seed 8 differs"):
        registry.make_devices(RigFile(text.replace("type: sim_force", "type: sim_force, seed: 8")))


def test_streams_with_one_address_share_a_device(monkeypatch):
    class SerialOptions(Options):
        serial: str

        @property
        def address(self):
            return self.serial

    class DepthCamera(Device):
        options_model, kinds = SerialOptions, (Kind.CAMERA, Kind.DEPTH)
        open = read = None

    monkeypatch.setattr(registry, "DRIVERS", {"rgbd": DepthCamera})
    devices = registry.make_devices(
        RigFile("""
        schema: 1
        rig: {id: a, robot: b}
        fps: 30
        streams:
          left: {topic: /a, kind: camera, driver: {type: rgbd, serial: 1}}
          right: {topic: /b, kind: camera, driver: {type: rgbd, serial: 2}}
          range: {topic: /c, kind: depth, driver: {type: rgbd, serial: 1}}
          other: {topic: /d, kind: camera}
        """)
    )
    streams = {name: list(device.streams) for name, device in devices.items()}
    assert streams == {"left": ["left", "range"], "right": ["right"]}
