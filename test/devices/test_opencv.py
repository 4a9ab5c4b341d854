import json
import socket
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from cameras import device_of, rig_text
from rigsync.bags.bag import Bag
from rigsync.bags.discovery import find_bags
from rigsync.devices.device import DeviceError
from rigsync.devices.registry import make_devices
from rigsync.episodes.recording import Recording
from rigsync.spec.camera import CameraCalibration
from rigsync.spec.errors import UsageError
from rigsync.spec.rig_file import RigFile

SAMPLE = Path(__file__).parents[1] / "samples/camera-v1/top.yaml"


@pytest.fixture
def video(tmp_path):
    """Three frames, ever more red."""
    path = tmp_path / "red.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for red in 50, 100, 150:
        writer.write(np.full((480, 640, 3), (0, 0, red), np.uint8))
    writer.release()
    return path


def opened(options):
    device = device_of(top=f"kind: camera, driver: {{type: opencv, {options}}}")
    device.open()
    return device


@pytest.mark.parametrize(("loop", "reds"), [("true", [1, 2, 3, 1]), ("false", [1, 2, 3])])
def test_a_file_plays_at_the_streams_rate_and_repeats_only_if_asked(video, loop, reds):
    began_ns = time.time_ns()
    device = opened(f"source: {video}, encoding: rgb8, loop: {loop}")
    frames = [frame for _ in range(4) for frame in device.read()]
    assert [round(frame.data[0] / 50) for frame in frames] == reds
    assert frames[2].stamp_ns - began_ns > 65e6
    assert device.stamp_source == "host"
    assert ("warning" in device.diagnostics("top")) == (loop == "false")


def test_wrong_sources_and_sizes_are_named(video, tmp_path):
    with pytest.raises(DeviceError, match="missing"):
        opened(f"source: {tmp_path}/none.avi")
    with pytest.raises(DeviceError, match="gives 640x480 images"):
        opened(f"source: {video}, width: 320").read()
    (tmp_path / "top.yaml").write_text(SAMPLE.read_text().replace("width: 640", "width: 320"))
    keys = f"camera_info: {tmp_path}/top.yaml, driver: {{type: opencv, source: {video}}}"
    (device := device_of(top=f"kind: camera, {keys}")).open()
    with pytest.raises(DeviceError, match="calibrated for 320x480"):
        device.read()
    video.write_text("no video")
    with pytest.raises(DeviceError, match="cannot open"):
        opened(f"source: {video}")


def test_the_shipped_camera_rig_loads():
    rig_file = RigFile.load(Path(__file__).parents[2] / "config/cameras.yaml")
    assert list(make_devices(rig_file)) == ["top", "side"]


@pytest.mark.slow
def test_a_running_rig_records_the_calibration(video, tmp_path, start_rig):
    (tmp_path / "top.yaml").write_text(SAMPLE.read_text())
    keys = f"camera_info: top.yaml, driver: {{type: opencv, source: {video.name}, loop: true}}"
    (tmp_path / "rig.yaml").write_text(rig_text(top=f"kind: camera, {keys}"))
    rig = start_rig(tmp_path / "rig.yaml", nodes=("driver", "recorder"))
    rig.start(instruction="look")
    rig.stop(outcome="success")
    (tmp_path / "top.yaml").unlink()
    bag = Bag(*find_bags([tmp_path / "data/bags"]))
    assert bag.record.streams["top"].camera_info == CameraCalibration.load(SAMPLE)
    assert bag.record.streams["top"].stamp_source == "host"
    assert next(Recording(bag).images("top", [0])).frame.width == 640


def test_a_password_comes_from_the_environment_and_is_never_printed(monkeypatch, capfd):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        place = f"127.0.0.1:{closed.getsockname()[1]}/top"
    driver = {"type": "opencv", "source": f"rtsp://me:${{CAMERA_PASSWORD}}@{place}"}
    stream = {"topic": "/top", "kind": "camera", "rate_hz": 30, "driver": driver}
    rig = {"schema": 1, "rig": {"id": "a", "robot": "b"}, "fps": 30, "streams": {"top": stream}}
    with pytest.raises(UsageError, match="'CAMERA_PASSWORD' is not set"):
        make_devices(RigFile(json.dumps(rig)))
    monkeypatch.setenv("CAMERA_PASSWORD", "hunter/2'")
    (device,) = make_devices(RigFile(json.dumps(rig))).values()
    assert device.settings.source == f"rtsp://me:hunter%2F2%27@{place}"
    with pytest.raises(DeviceError) as error:
        device.open()
    assert "hunter" not in str(error.value) + "".join(capfd.readouterr())
