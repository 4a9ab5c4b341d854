"""`rigsync devices`."""

from __future__ import annotations

from dataclasses import asdict

from rigsync.cli.options import AsJson, show
from rigsync.devices.attached import cameras, serial_ports


def command(as_json: AsJson = False) -> None:
    """List attached cameras and serial ports, as lines to paste into a rig file."""
    attached = cameras() + serial_ports()
    lines = [f"# {device.description}\n{device.line}".rstrip() for device in attached]
    none = "# No camera or USB serial port was found. In a container, pass the devices in."
    show(as_json, {"devices": list(map(asdict, attached))}, lines or [none])
