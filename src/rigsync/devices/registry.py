"""Find the devices that a rig file asks for."""

from __future__ import annotations

from typing import Any

from rigsync.devices.device import Device, Options
from rigsync.spec.model import suggest
from rigsync.spec.plugins import Plugins
from rigsync.spec.rig_file import RigFile
from rigsync.spec.secrets import with_secrets

DRIVERS = Plugins[type[Device[Any]]]("rigsync.drivers")


def make_devices(rig_file: RigFile) -> dict[str, Device[Any]]:
    """Make every device of a rig, on any host, unopened, by the name of its first stream.

    Streams with the same driver, host and address share one device, and those with no driver have
    none. `${NAME}` in an option is taken from the environment.

    Raise a `UsageError` for an unknown or unsuitable driver, a wrong option or an unset variable.
    """
    groups: dict[tuple[type[Device[Any]], str], dict[str, Options]] = {}
    for name, stream in rig_file.rig.streams.items():
        if stream.driver is None:
            continue
        at, driver = ("streams", name, "driver"), stream.driver.type
        if driver not in DRIVERS:
            remedy = suggest(driver, list(DRIVERS))
            raise rig_file.error((*at, "type"), f"no driver '{driver}'", remedy)
        device = DRIVERS[driver]
        if stream.kind not in device.kinds:
            cause = f"'{driver}' cannot feed a {stream.kind} stream"
            remedy = f"Use another driver, or 'kind: {device.kinds[0]}'."
            raise rig_file.error(at, cause, remedy)
        try:
            given = {key: with_secrets(value) for key, value in stream.driver.model_dump().items()}
        except KeyError as unset:
            raise rig_file.error(at, f"the variable {unset} is not set", "Export it.") from None
        options = rig_file.validate(device.options_model, given, at)
        address = f"{rig_file.rig.host_of(name)} {options.address or f'stream {name}'}"
        groups.setdefault((device, address), {})[name] = options
    return {next(iter(group)): device(rig_file, group) for (device, _), group in groups.items()}
