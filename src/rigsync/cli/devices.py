"""`rigsync devices`."""

from __future__ import annotations

from dataclasses import asdict

from rigsync.cli.options import AsJson, show
from rigsync.devices.attached import cameras, serial_ports


def command(as_json: AsJson = False) -> None:
    """List attached cameras and serial ports, as lines to paste into a rig file."""
    found = cameras() + serial_ports()
    lines = [f"# {device.description}\n{device.line}".rstrip() for device in found]
    none = "# No camera or USB serial port was found. In a container, pass the devices in."
    show(as_json, {"devices": list(map(asdict, found))}, lines or [none])
