"""`rigsync devices`."""

from __future__ import annotations

import json
from dataclasses import asdict

from rigsync.cli.options import AsJson


def command(as_json: AsJson = False) -> None:
    """List attached cameras and serial ports, as lines to paste into a rig file."""
    from rigsync.devices.attached import cameras, serial_ports

    found = cameras() + serial_ports()
    if as_json:
        print(json.dumps({"devices": [asdict(device) for device in found]}))
        return
    for device in found:
        print(f"# {device.description}\n{device.line}".rstrip())
    if not found:
        print("# No camera or USB serial port was found. In a container, pass the devices in.")
