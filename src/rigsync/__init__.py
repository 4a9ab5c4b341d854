"""Record robot demonstrations so that every training step describes one physical instant.

The names in `__all__` are the Python API. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rigsync.calibration.calibrate import LatencyReport
    from rigsync.datasets.format import DatasetFormat
    from rigsync.devices.device import CameraFrame, Device, DeviceError, Measurement, Options
    from rigsync.library.checking import calibrate, check
    from rigsync.library.converting import convert
    from rigsync.library.episodes import AlignedEpisode, Excluded
    from rigsync.library.reading import Episodes, Steps, open, read
    from rigsync.nodes.policy import PolicyLink
    from rigsync.pipeline.check import Checked
    from rigsync.pipeline.commit import DatasetResult
    from rigsync.pipeline.jobs import BagResult
    from rigsync.quality.collection.ranking import Rank
    from rigsync.quality.finding import Finding, NotApplicable
    from rigsync.spec.errors import RigsyncError
    from rigsync.sync.filter import AlignedSynchronizer
    from rigsync.sync.observer import Observer
    from rigsync.sync.synchronizer import SyncedStep

__all__ = ["RigsyncError", "__version__"]
# For policies
__all__ += ["AlignedSynchronizer", "Observer", "PolicyLink", "SyncedStep"]
# For recorded data
__all__ += ["calibrate", "check", "convert", "open", "read"]
__all__ += ["AlignedEpisode", "Episodes", "Excluded", "Steps"]
__all__ += ["BagResult", "Checked", "DatasetResult", "Finding", "LatencyReport", "Rank"]
# For plug-ins
__all__ += ["CameraFrame", "DatasetFormat", "Device", "DeviceError", "Measurement"]
__all__ += ["NotApplicable", "Options"]
__version__ = "0.1.0"

# Loaded on first use: every node and command imports this file, and most need none of them.
_HOMES = {
    "AlignedSynchronizer": "sync.filter",
    "Observer": "sync.observer",
    "PolicyLink": "nodes.policy",
    "RigsyncError": "spec.errors",
    "SyncedStep": "sync.synchronizer",
    "AlignedEpisode": "library.episodes",
    "calibrate": "library.checking",
    "check": "library.checking",
    "convert": "library.converting",
    "open": "library.reading",
    "read": "library.reading",
    "Episodes": "library.reading",
    "Excluded": "library.episodes",
    "Steps": "library.reading",
    "BagResult": "pipeline.write",
    "Checked": "pipeline.check",
    "DatasetResult": "pipeline.commit",
    "Finding": "quality.finding",
    "LatencyReport": "calibration.calibrate",
    "Rank": "quality.collection.ranking",
    "CameraFrame": "devices.device",
    "DatasetFormat": "datasets.format",
    "Device": "devices.device",
    "DeviceError": "devices.device",
    "Measurement": "devices.device",
    "NotApplicable": "quality.finding",
    "Options": "devices.device",
}


def __getattr__(name: str) -> Any:
    """Import a name of the API when it is first used."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rigsync' has no attribute '{name}'")
    return getattr(importlib.import_module(f"rigsync.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
