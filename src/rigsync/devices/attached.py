"""The cameras and serial ports of this host, as lines for a rig file. It starts none of them."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from rigsync.devices import realsense
from rigsync.devices import videodev as v
from rigsync.devices.device import DeviceError
from rigsync.spec.errors import UsageError

DEV = Path("/dev")


@dataclass(frozen=True)
class Attached:
    """`line` goes under a stream, or for a port under its `driver:`. It is empty if unusable."""

    kind: str
    description: str
    line: str = ""


def cameras() -> list[Attached]:
    """List the cameras on this machine, each with the rig-file line that would use it.

    A camera that cannot be opened is listed with the error as its description, and an empty line.
    None is started.
    """
    devices: list[Attached] = []
    modes: dict[Path, tuple[str, str]] = {}
    has_realsense = False
    for path in _files("video[0-9]*"):
        try:
            with contextlib.closing(v.VideoFile(path)) as file:
                capability = file.call(v.VIDIOC_QUERYCAP, v.Capability())
                card = capability.card.decode(errors="replace")
                has_realsense |= "RealSense" in card
                if v.can_capture(capability) and "RealSense" not in card:
                    modes[path] = card, _mode(file)
        except OSError as error:
            devices.append(Attached("camera", str(DeviceError.of_path(path, error, "video"))))
    for path, (card, mode) in modes.items():
        stable, note = _stable(path, "v4l", [p for p, rival in modes.items() if rival[0] == card])
        line = f"driver: {{type: v4l2, device: {stable}, {mode}}}"
        if not mode:
            line, note = f"driver: {{type: opencv, source: {stable}}}", ", with no MJPEG or YUYV"
        devices.append(Attached("camera", card + note, line))
    try:
        rs = realsense.sdk()
        for serial, device in realsense.attached(rs.context()).items():
            line = f'driver: {{type: realsense, serial: "{serial}"}}'
            devices.append(Attached("camera", device.get_info(rs.camera_info.name), line))
    except (UsageError, RuntimeError) as error:
        if has_realsense:
            devices.append(Attached("camera", str(error)))
    return devices


def serial_ports() -> list[Attached]:
    """List the USB serial ports on this machine, each with the rig-file line that would use it."""
    ports = _files("ttyACM*") + _files("ttyUSB*")
    devices = []
    for port in ports:
        stable, note = _stable(port, "serial", ports)
        devices.append(Attached("serial", f"Serial port {port.name}{note}", f"port: {stable}"))
    return devices


def _files(pattern: str) -> list[Path]:
    """List the files in /dev that match a glob pattern, with video2 before video10."""
    return sorted(DEV.glob(pattern), key=lambda path: (len(path.name), path.name))


def _mode(file: v.VideoFile) -> str:
    """Return rig-file text for a mode of the camera, as "format: mjpeg, width: 640, height: 480".

    It prefers MJPEG to YUYV, at the size nearest to 640x480, and changes nothing in the camera.
    Return '' if the camera offers neither.
    """
    for name, code in v.FORMATS.items():
        pix = file.call(v.VIDIOC_TRY_FMT, v.capture_format(name, 640, 480)).fmt.pix
        if pix.pixelformat == code:
            return f"format: {name}, width: {pix.width}, height: {pix.height}"
    return ""


def _stable(path: Path, folder: str, alike: list[Path]) -> tuple[str, str]:
    """Return the most lasting path of a device as YAML, and a caveat to add to its description.

    That is its by-id link under /dev/`folder`, with no caveat, else its by-path link, else `path`
    itself. The by-id link is used only if every device in `alike`, which includes this one, has its
    own: twins without serial numbers compete for one link, so neither may rely on it.
    """
    by_id, by_path = (
        {link.resolve(): link for link in sorted((DEV / folder / kind).glob("*"), reverse=True)}
        for kind in ("by-id", "by-path")
    )
    name, note = path, ", whose number may change at a restart"
    if all(rival.resolve() in by_id for rival in alike):
        name, note = by_id[path.resolve()], ""
    elif path.resolve() in by_path:
        name, note = by_path[path.resolve()], ", known by its USB socket: keep it there"
    return str(name) if re.fullmatch(r"[\w/.-]+", str(name)) else json.dumps(str(name)), note
