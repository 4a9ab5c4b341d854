"""Publish one device's samples as standard messages."""

from __future__ import annotations

import contextlib
import gc
import time
from typing import Any

from geometry_msgs.msg import WrenchStamped
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, JointState

from rigsync.devices.arm import Arm
from rigsync.devices.device import CameraFrame, Intrinsics, Sample
from rigsync.devices.handover import Handover
from rigsync.devices.link import DeviceLink
from rigsync.devices.registry import make_devices
from rigsync.nodes.arming import Arming, HandingOver, JointsListener, Reconnecting, Switch
from rigsync.nodes.raw import CAMERA_INFO_QUEUES, publish, qos
from rigsync.nodes.shell import Shell
from rigsync.spec.diagnostics import ERROR, OK, WARN
from rigsync.spec.errors import UsageError
from rigsync.spec.record import StampFaults
from rigsync.spec.vocabulary import UNKNOWN, Kind
from rigsync.sync.topics import camera_info_topic
from rigsync.timing.stalls import silence_limit_s

REPORT_PERIOD_S = 0.25  # Within the default post-roll, so that a last fault reaches the record.
ON_CHANGE_RATE_HZ = 100.0  # Sizes the queue of a stream that declares no rate.


def run(shell: Shell) -> None:
    """Run a driver node: read its device and publish the samples until the rig stops.

    It also offers the services that arm a follower, switch a handover and reconnect a robot, and
    reports on `/diagnostics`. A device that fails is opened again, by itself or when an operator
    asks.

    Raise a `UsageError` if an earlier stream's node already runs the device.
    """
    device = make_devices(shell.rig_file).get(shell.stream)
    if device is None:
        cause = f"'{shell.stream}' comes from the same device as an earlier stream"
        raise UsageError(cause, "Start one driver, for that stream. It publishes both.")
    link = DeviceLink(device, shell.log.warning)
    outlets = {name: _Outlet(shell, name, link) for name in device.streams}
    device.inputs = {name: JointsListener(shell, name) for name in device.inputs}
    arming: Switch | None = None
    if isinstance(device, Handover):
        arming = HandingOver(shell, device.switch)
    if isinstance(device, Arm) and device.follower and device.settings.follows:
        arming = Arming(shell, device.follower, device.settings.follows)
    reconnecting = Reconnecting(shell, link) if device.connects_on_request else None
    gc.freeze()  # A full collection of all that was imported would stall the loop for 30 ms.
    with contextlib.closing(device):
        next_report_s = 0.0
        while not shell.stopping.is_set():
            shell.beat()
            for sample in link.read():
                outlets[sample.stream].publish(sample)
            if reconnecting:
                reconnecting.serve()
            if (arming and arming.serve()) or time.monotonic() >= next_report_s:
                next_report_s = time.monotonic() + REPORT_PERIOD_S
                for outlet in outlets.values():
                    outlet.report()


class _Outlet:
    """One stream's topics. Each is advertised with its first sample, which decides its type."""

    def __init__(self, shell: Shell, name: str, link: DeviceLink) -> None:
        """Prepare to publish one stream of a device, and to count its samples."""
        self._shell, self._name, self._stream = shell, name, shell.rig.streams[name]
        self._link = link
        self._topic = shell.topic(name)
        self._frame_id = name if self._stream.frame == UNKNOWN else self._stream.frame
        self._publishers: dict[str, Any] = {}
        # Reused, because building a message costs more than publishing it.
        is_wrench = self._stream.kind is Kind.WRENCH
        self._numbers = WrenchStamped() if is_wrench else JointState(name=list(self._stream.fields))
        self._reported: dict[str, int] = {}
        self._last_sample_s = time.monotonic()

    def publish(self, sample: Sample) -> None:
        """Publish one sample, and with a camera's frame its CameraInfo if the lens is known."""
        if isinstance(sample, CameraFrame):
            self._send(self._topic, _image(sample), sample.stamp_ns)
            if sample.intrinsics is not None:
                info = _camera_info(sample, sample.intrinsics)
                self._send(camera_info_topic(self._topic), info, sample.stamp_ns)
        else:
            self._send(self._topic, self._fill(sample.values), sample.stamp_ns, sample.frame)
        self._last_sample_s = time.monotonic()

    def report(self) -> None:
        """Publish the stream's status on `/diagnostics`, with any faults since the last report.

        It is an error if the device has failed or the stream is silent, and a warning for new
        faults, the device's own warnings, or a driven arm that is not armed.
        """
        status, rate_hz = self._link.status(self._name), self._stream.rate_hz
        counts = status.model_dump(include={"lost", *StampFaults.model_fields} - {"disarms"})
        rises = {key: count - self._reported.get(key, 0) for key, count in counts.items()}
        news = ", ".join(f"{key} +{rise}" for key, rise in rises.items() if rise > 0)
        self._reported, warnings = counts, "; ".join(filter(None, [status.warnings, news]))
        unarmed = f"not armed: {status.disarm_reason}" if status.awaits_arming else ""
        message = "; ".join(filter(None, [unarmed, warnings]))
        level, silent_s = WARN if message else OK, time.monotonic() - self._last_sample_s
        if status.device_error or (rate_hz and silent_s > silence_limit_s(rate_hz)):
            level, message = ERROR, status.device_error or f"no sample for {silent_s:.1f} s"
        values = status.model_dump(exclude_none=True) | {"warnings": warnings}
        self._shell.report(self._name, level, message or "running", values)

    def _fill(self, values: list[float]) -> Any:
        """Put values into the stream's reusable message, and return it."""
        if self._stream.kind is Kind.WRENCH:
            force, torque = self._numbers.wrench.force, self._numbers.wrench.torque
            force.x, force.y, force.z, torque.x, torque.y, torque.z = values
        else:
            self._numbers.position = values
        return self._numbers

    def _send(self, topic: str, message: Any, stamp_ns: int, frame: str = "") -> None:
        """Stamp a message and publish it, creating the topic's publisher at first use.

        Its frame id is `frame`, or else the stream's.
        """
        if topic not in self._publishers:
            # A late subscriber needs the command in force, and a burst needs the full depth.
            rate_hz = self._stream.rate_hz or ON_CHANGE_RATE_HZ
            if topic != self._topic:
                rate_hz *= CAMERA_INFO_QUEUES
            profile = qos(rate_hz, latched=self._stream.on_change)
            node = self._shell.node
            self._publishers[topic] = node.create_publisher(type(message), topic, profile)
        message.header.frame_id = frame or self._frame_id
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        publish(self._publishers[topic], message)


def _image(frame: CameraFrame) -> Any:
    """Wrap a camera's frame as an Image or a CompressedImage message."""
    if frame.encoding == "jpeg":
        message = CompressedImage(format="jpeg")
    else:
        step = len(frame.data) // frame.height
        message = Image(height=frame.height, width=frame.width, encoding=frame.encoding, step=step)
    message.data.frombytes(frame.data)  # Assigning may check every byte in Python.
    return message


def _camera_info(frame: CameraFrame, lens: Intrinsics) -> Any:
    """Build the CameraInfo message of a frame with this lens."""
    return CameraInfo(
        height=frame.height,
        width=frame.width,
        distortion_model="plumb_bob",
        d=list(lens.distortion),
        k=[lens.fx, 0.0, lens.cx, 0.0, lens.fy, lens.cy, 0.0, 0.0, 1.0],
        r=[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0],
        p=[lens.fx, 0.0, lens.cx, 0.0, 0.0, lens.fy, lens.cy, 0.0, 0.0, 0.0, 1.0, 0.0],
    )
