"""The driver against the real SDK, with its `software_device` as the camera."""

import contextlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from cameras import device_of
from rigsync.devices import attached
from rigsync.devices.device import DeviceError

with contextlib.suppress(ImportError):
    from rclpy.utilities import get_rmw_implementation_identifier

    # As in our nodes, ROS's Fast DDS is loaded before the SDK's copy, or Python crashes at exit.
    get_rmw_implementation_identifier()
try:
    import pyrealsense2 as rs
except ImportError as error:  # `importorskip` skips only a module that is not installed.
    pytest.skip(f"needs the extra 'realsense' and libusb-1.0 ({error})", allow_module_level=True)

KEYS = rs.frame_metadata_value
DRIVER = "driver: {type: realsense, serial: 0123, width: 64, height: 48}"
START_NS = 1_700_000_000 * 10**9


class SoftwareCamera:
    def __init__(self, one_sensor):
        self.device = rs.software_device()
        # `add_to` does not make a context list it.
        self.context = SimpleNamespace(query_devices=lambda: [self.device])
        self.device.register_info(rs.camera_info.serial_number, "0123")
        self.device.register_info(rs.camera_info.name, "Software camera")
        self.lens = lens = rs.intrinsics()
        lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = 64, 48, 60, 61, 32, 23
        lens.model, lens.coeffs = rs.distortion.inverse_brown_conrady, [-0.05, 0.06, 1e-3, 0, -0.02]
        depth = self.device.add_sensor("Depth")
        depth.add_read_only_option(rs.option.depth_units, 0.0001)
        colour = depth if one_sensor else self.device.add_sensor("Colour")
        for sensor, most in {colour: 10_000, depth: 165_000}.items():
            sensor.add_option(rs.option.exposure, rs.option_range(1, most, 1, 1))
            sensor.add_option(rs.option.enable_auto_exposure, rs.option_range(0, 1, 1, 1))
        colour.add_option(rs.option.gain, rs.option_range(0, 128, 1, 1))
        colour.add_option(rs.option.white_balance, rs.option_range(0, 6500, 1, 1))
        self.streams = {}
        for uid, (name, sensor, kind, layout, size) in enumerate(
            [
                ("depth", depth, rs.stream.depth, rs.format.z16, 2),
                ("colour", colour, rs.stream.color, rs.format.bgr8, 3),
            ]
        ):
            stream = rs.video_stream()
            stream.type, stream.fmt, stream.bpp, stream.uid = kind, layout, size, uid
            stream.width, stream.height, stream.fps, stream.intrinsics = 64, 48, 30, lens
            self.streams[name] = sensor, sensor.add_video_stream(stream), size

    def send(self, name, number, pixel=0, **metadata):
        sensor, profile, size = self.streams[name]
        for key, value in metadata.items():
            sensor.set_metadata(getattr(KEYS, key), value)
        frame = rs.software_video_frame()
        frame.bpp, frame.stride, frame.frame_number = size, 64 * size, number
        frame.profile = profile.as_video_stream_profile()
        shape, kind = ((48, 64), "u2") if name == "depth" else ((48, 64, 3), "u1")
        frame.pixels = np.full(shape, pixel, kind)
        sensor.on_video_frame(frame)


@pytest.fixture
def pair(request, monkeypatch):
    camera = SoftwareCamera(getattr(request, "param", False))
    monkeypatch.setattr(rs, "context", lambda: camera.context)
    device = device_of(colour=f"kind: camera, {DRIVER}", depth=f"kind: depth, {DRIVER}")
    yield camera, device
    device.close()


@pytest.mark.parametrize("pair", [False, True], indirect=True)
def test_colour_depth_in_millimetres_and_the_factory_lens(pair):
    camera, device = pair
    for _ in range(2):  # as after a reconnection
        device.close()
        device.open()
        camera.send("colour", 1, (200, 100, 0))
        camera.send("depth", 1, 12346)
        colour, depth = device.read() + device.read()
    bgr = cv2.imdecode(np.frombuffer(colour.data, np.uint8), cv2.IMREAD_COLOR)
    assert bgr[0, 0].tolist() == pytest.approx((200, 100, 0), abs=3)
    assert set(np.frombuffer(depth.data, "<u2")) == {1235} and depth.encoding == "16UC1"
    lens, point = colour.intrinsics, [0.4, -0.3, 1.0]
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    ours = cv2.projectPoints(np.array([point]), np.zeros(3), np.zeros(3), matrix, lens.distortion)
    assert ours[0].ravel() == pytest.approx(
        rs.rs2_project_point_to_pixel(camera.lens, point), abs=0.01
    )
    assert device.stamp_source == "host"
    assert "no metadata" in device.diagnostics("depth")["warning"]


def test_stamps_are_at_mid_exposure_through_jitter_a_wrap_and_changing_exposure(pair):
    camera, device = pair
    random, errors_ms = np.random.default_rng(0), []
    device.host = SimpleNamespace(now=lambda: (arrival_ns, 0))
    device.open()
    for number in sorted(set(range(240)) - {100, 101}):
        readout_us, half_us = number * 33_333, int(random.integers(500, 15_000))
        arrival_ns = START_NS + readout_us * 1000 + 20_000_000 + int(random.uniform(0, 5e6))
        ticks = round(readout_us * 1.0001) - 150 * 33_333 - 400
        stamps = {"frame_timestamp": ticks % 2**32, "sensor_timestamp": (ticks - half_us) % 2**32}
        camera.send("colour", number, **stamps)
        stamp_ns = device.read()[0].stamp_ns
        errors_ms.append((stamp_ns - START_NS) / 1e6 - (readout_us - half_us) / 1e3)
    assert errors_ms[90:] == pytest.approx([20] * 148, abs=0.7)  # The least delay remains.
    assert (device.stamp_source, device.lost["colour"]) == ("device", 2)
    assert device.diagnostics("colour") == {"stamped_at": "mid_exposure"}


def test_a_missing_or_busy_camera_and_a_wrong_mode_are_named(pair):
    _, device = pair
    with pytest.raises(DeviceError, match=r"No RealSense 9 .*found: .*0123"):
        device_of(top="kind: camera, driver: {type: realsense, serial: 9}").probe()
    with pytest.raises(DeviceError, match="one of: 64x48 at 30 Hz"):
        device_of(top="kind: camera, driver: {type: realsense, serial: 0123}").probe()
    device.open()
    with pytest.raises(DeviceError, match="cannot start"):
        device_of(top=f"kind: camera, {DRIVER}").probe()


@pytest.mark.parametrize(("pair", "exposure"), [(False, 80), (True, 8000)], indirect=["pair"])
def test_exposure_gain_and_white_balance_are_fixed_in_each_sensors_units(pair, exposure):
    def with_keys(keys):
        return device_of(top=f"kind: camera, {DRIVER[:-1]}, {keys}}}")

    with_keys("exposure_ms: 8, gain: 20, white_balance_k: 5000").probe()
    names = "enable_auto_exposure", "exposure", "gain", "white_balance"
    sensor = pair[0].streams["colour"][0]
    assert [sensor.get_option(getattr(rs.option, n)) for n in names] == [0, exposure, 20, 5000]
    with pytest.raises(DeviceError, match=r"no gain of 200\. Use one from 0 to 128"):
        with_keys("gain: 200").probe()


def test_a_stalled_camera_is_reset(pair, monkeypatch, wait_until):
    resets, (_, device) = [], pair
    monkeypatch.setattr("rigsync.devices.camera.SILENT_S", 0.01)
    monkeypatch.setattr(rs.device, "hardware_reset", lambda _: resets.append(1))
    device.open()
    with pytest.raises(DeviceError, match="sent no frame"):
        wait_until(device.read)
    assert resets == [1]


def test_devices_lists_it(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(attached, "DEV", tmp_path)
    assert 'driver: {type: realsense, serial: "0123"}' in [c.line for c in attached.cameras()]
