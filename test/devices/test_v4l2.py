"""The layouts against the kernel's header, and the driver against a stand-in for a UVC camera."""

import ctypes
import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from cameras import device_of
from rigsync.bags.images.image import ImageDecoder
from rigsync.cli.app import main
from rigsync.devices import attached, camera, v4l2
from rigsync.devices import videodev as v
from rigsync.devices.device import DeviceError
from rigsync.spec.errors import UsageError
from servo_buses import forbidden

SAMPLE = Path(__file__).parents[1] / "samples/camera-v1/top.yaml"
JPEG = cv2.imencode(".jpg", np.zeros((480, 640), np.uint8))[1].tobytes()


def fields(struct, prefix="", start=0):
    for name, kind in struct._fields_:
        if not name.startswith("_"):
            offset = start + getattr(struct, name).offset
            if hasattr(kind, "_fields_"):
                yield from fields(kind, f"{prefix}{name}.", offset)
            else:
                yield prefix + name, offset, ctypes.sizeof(kind)


def test_structs_and_constants_are_those_of_the_header():
    if not (shutil.which("cc") and Path("/usr/include/linux/videodev2.h").exists()):
        pytest.skip("needs a C compiler and linux/videodev2.h")
    claims = []
    for name, value in vars(v).items():
        if name.startswith(("V4L2_", "VIDIOC_")):
            claims.append(f"{name} == {value}u")
        elif name[0] != "_" and hasattr(value, "_fields_"):
            struct = f"struct v4l2_{name.lower().removeprefix('v4l2')}"
            claims.append(f"sizeof({struct}) == {ctypes.sizeof(value)}")
            for field, offset, size in fields(value):
                claims.append(f"offsetof({struct}, {field}) == {offset}")
                claims.append(f"sizeof((({struct} *)0)->{field}) == {size}")
    assert len(claims) > 120
    lines = [f"#include <{header}.h>" for header in ("stddef", "sys/time", "linux/videodev2")]
    source = "\n".join(lines + [f'_Static_assert({claim}, "{claim}");' for claim in claims])
    subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source.encode(), check=True)


class Webcam:
    """640x480 at 30 Hz. Its YUYV rows are padded."""

    def __init__(self):
        self.frames, self.controls, self.failures, self.queued = [], {}, {}, set()
        self.memory = [bytearray(1 << 20) for _ in range(2)]

    def send(self, sequence, stamp_ns, data=JPEG, flags=0x12000):
        self.frames.append((sequence, stamp_ns, data, flags))

    def call(self, request, argument):
        if request in self.failures:
            raise OSError(self.failures[request], "refused")
        if request == v.VIDIOC_QUERYCAP:
            argument.driver, argument.card, argument.device_caps = b"uvcvideo", b"Cam", 0x4000001
        elif request in (v.VIDIOC_S_FMT, v.VIDIOC_TRY_FMT):
            pix = argument.fmt.pix
            pix.width, pix.height, pix.bytesperline = 640, 480, 1344
        elif request == v.VIDIOC_S_PARM:
            period = argument.parm.capture.timeperframe
            period.numerator, period.denominator = 1001, 30000
        elif request == v.VIDIOC_REQBUFS:
            argument.count = len(self.memory)
        elif request == v.VIDIOC_QBUF:
            self.queued.add(argument.index)
        elif request == v.VIDIOC_DQBUF:
            argument.sequence, stamp_ns, data, argument.flags = self.frames.pop(0)
            argument.timestamp.tv_sec, argument.timestamp.tv_usec = divmod(stamp_ns // 1000, 10**6)
            argument.index, argument.bytesused = self.queued.pop(), len(data)
            self.memory[argument.index][: len(data)] = data
        elif request == v.VIDIOC_QUERYCTRL:
            argument.minimum, argument.maximum = 0, 250
        elif request == v.VIDIOC_S_CTRL:
            self.controls[argument.id] = argument.value
        return argument

    def map(self, buffer):
        return self.memory[buffer.index]

    def wait(self, timeout_s):
        return bool(self.frames or self.failures)

    def close(self):
        self.queued.clear()


@pytest.fixture
def webcam(monkeypatch, tmp_path):
    webcam = Webcam()
    monkeypatch.setattr(v, "VideoFile", lambda path: webcam)
    monkeypatch.setattr(v4l2, "HARDWARE_STAMPS", tmp_path / "hwtimestamps")
    v4l2.HARDWARE_STAMPS.write_text("0\n")
    return webcam


def opened(options="", keys="", path="x"):
    device = device_of(
        top=f"kind: camera, {keys} driver: {{type: v4l2, device: {path}, {options}}}"
    )
    device.open()
    return device


@pytest.mark.parametrize("clock", [time.monotonic_ns, time.time_ns])
@pytest.mark.parametrize(("parameter", "source"), [("0\n", "kernel"), ("1\n", "device")])
def test_mjpeg_passes_through_with_its_buffers_stamp(webcam, clock, parameter, source):
    v4l2.HARDWARE_STAMPS.write_text(parameter)
    device = opened(keys=f"camera_info: {SAMPLE},")
    before_ns, stamp_ns, after_ns = time.time_ns(), clock(), time.time_ns()
    webcam.send(0, stamp_ns - 40_000_000)
    (frame,) = device.read()
    assert before_ns - 10**6 < frame.stamp_ns + 40_000_000 < after_ns + 10**6
    assert (frame.data, frame.encoding, device.stamp_source) == (JPEG, "jpeg", source)
    assert (frame.intrinsics.fy, frame.intrinsics.cx) == pytest.approx((605, 325), abs=2)


@pytest.mark.parametrize(("late_ns", "flags"), [(0, 0), (10**10, 0x2000)])
def test_a_stamp_of_no_known_clock_is_replaced_and_labelled(webcam, late_ns, flags):
    device, before_ns = opened(), time.time_ns()
    webcam.send(0, time.monotonic_ns() + late_ns, flags=flags)
    assert before_ns - 10**6 < device.read()[0].stamp_ns < time.time_ns() + 10**6
    assert (device.stamp_source, device.diagnostics("top")["host_stamps"]) == ("host", 1)


def test_gaps_and_damaged_frames_are_counted_across_a_reconnection(webcam):
    device, now_ns = opened(), time.monotonic_ns()
    for sent in (5, now_ns), (8, now_ns), (9, now_ns, JPEG[:-9]), (10, now_ns, JPEG, 0x2040):
        webcam.send(*sent)
    assert [len(device.read()) for _ in range(5)] == [1, 1, 0, 0, 0]
    webcam.failures[v.VIDIOC_DQBUF] = errno.ENODEV
    with pytest.raises(DeviceError, match="unplugged"):
        device.read()
    device.close()
    webcam.failures.clear()
    device.open()
    webcam.send(20, time.monotonic_ns())
    assert device.read() and device.lost["top"] == 4


def test_yuyv_loses_its_padding_and_decodes(webcam):
    device = opened("format: yuyv")
    webcam.send(0, time.monotonic_ns(), (bytes([81, 90, 81, 240]) * 320 + bytes(64)) * 480)
    (frame,) = device.read()
    image = SimpleNamespace(**vars(frame), step=1280, is_bigendian=0)
    rgb = ImageDecoder(device.streams["top"]).decode(image).frame.to_ndarray(format="rgb24")
    assert np.abs(rgb.astype(int) - (255, 0, 0)).max() < 5


def test_a_fixed_setting_ends_its_automatic_mode(webcam):
    opened("exposure_ms: 8.3, focus: 30")
    assert list(webcam.controls.items()) == [
        (v.V4L2_CID_EXPOSURE_AUTO_PRIORITY, 0),
        (v.V4L2_CID_EXPOSURE_AUTO, 1),
        (v.V4L2_CID_EXPOSURE_ABSOLUTE, 83),
        (v.V4L2_CID_FOCUS_AUTO, 0),
        (v.V4L2_CID_FOCUS_ABSOLUTE, 30),
    ]


@pytest.mark.parametrize(
    ("options", "failures", "words"),
    [
        ("width: 800", {}, "nearest is mjpeg at 640x480"),
        ("exposure_ms: 30", {}, "from 0 to 25"),
        ("focus: 3", {v.VIDIOC_QUERYCTRL: errno.EINVAL}, "does not let 'focus' be set"),
        ("", {v.VIDIOC_S_FMT: errno.EBUSY}, "busy"),
        (
            "",
            {v.VIDIOC_STREAMON: errno.ENOSPC},
            "another USB controller.*in mjpeg many cameras reserve",
        ),
    ],
)
def test_what_the_camera_cannot_do_is_refused(webcam, options, failures, words):
    webcam.failures = failures
    with pytest.raises(DeviceError, match=words):
        opened(options)


def test_silence_is_an_error(webcam, monkeypatch, wait_until):
    monkeypatch.setattr(camera, "SILENT_S", 0)
    with pytest.raises(DeviceError, match="sent no frame"):
        wait_until(opened().read)


def test_a_file_that_is_missing_no_camera_forbidden_or_named_twice(tmp_path):
    with pytest.raises(DeviceError, match="missing"):
        opened(path=tmp_path / "video")
    (tmp_path / "video").touch()
    with pytest.raises(DeviceError, match="not such a device"):
        opened(path=tmp_path / "video")
    device = device_of(top=f"kind: camera, driver: {{type: v4l2, device: {tmp_path}/video}}")
    with forbidden(tmp_path / "video"), pytest.raises(DeviceError, match="usermod -aG video"):
        device.open()
    stream = "kind: camera, driver: {type: v4l2, device: x}"
    with pytest.raises(UsageError, match="'top' has this camera too"):
        device_of(top=stream, side=stream)


def test_devices_prints_lines_that_open_and_tells_twins_apart(
    webcam, tmp_path, monkeypatch, capsys
):
    links = {"v4l/by-id/cam": "video2", "v4l/by-path/usb-0:1": "video0"}
    links |= {"v4l/by-path/usb-0:2": "video2", "serial/by-id/arm": "ttyACM0"}
    for link, target in links.items():
        (tmp_path / target).touch()
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(tmp_path / target)
    monkeypatch.setattr(attached, "DEV", tmp_path)
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    with pytest.raises(SystemExit):
        main(["devices", "--json"])
    *lines, port = [found["line"] for found in json.loads(capsys.readouterr().out)["devices"]]
    probes = [device_of(top=f"kind: camera, {line}").probe() for line in lines]
    assert [probe.found for probe in probes] == [
        f"Cam on {tmp_path}/v4l/by-path/usb-0:{socket}, hardware stamps off" for socket in (1, 2)
    ]
    assert port == f"port: {tmp_path}/serial/by-id/arm"
