"""Give a policy the observations that its dataset gave to training."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.pictures.picture import PictureDecoder, fit
from rigsync.datasets.lerobot.meta import camera_key
from rigsync.datasets.manifest import load_index, load_provenance
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, Kind
from rigsync.sync.synchronizer import SyncedStep

# What differs from seat to seat. The rest of a stream must be as it was in training.
_OF_THE_SEAT = {"topic", "rate_hz", "latency_ms"}


class Observer:
    """Timing, joint order, units, crop and size, from a dataset's manifest.

    Topics, rates and latencies are those of the dataset's last episode, or of the rig file `rig`.

    Attributes:
        rig: The observed streams, for `AlignedSynchronizer`.
        topics: The topic of each observed stream.
        names: The dimensions of each feature, such as "observation.state" and "action".
        units: Their units.
    """

    def __init__(self, dataset: Path | str, rig: Path | str | None = None) -> None:
        manifest = load_index(Path(dataset))
        provenance = load_provenance(dataset, len(manifest.episodes) - 1)
        if any(entry.crops != manifest.episodes[0].crops for entry in manifest.episodes):
            cause = f"The episodes of {dataset} were cropped in different ways"
            raise DataError(cause, "Convert them again, all with one crop.")
        seat = RigFile.load(Path(rig)).rig if rig else None
        if "rig_file" in provenance:
            told = provenance["rig_file"], f"The rig file in {dataset}", provenance["rig_changes"]
            trained = RigFile(*told, is_stored=True).rig
        else:
            cause = f"An earlier rigsync dropped the rig file from {dataset}"
            raise UsageError(cause, "Convert its release again.")
        streams = {}
        for name, used in provenance["streams"].items():
            stream = trained.streams[name]
            if stream.kind not in (Kind.COMMAND, Kind.TEXT):
                here = _at_seat(trained, seat, name) if seat else {"latency_ms": used["latency_ms"]}
                if here.get("topic", stream.topic) == UNKNOWN:
                    cause = f"The topic of '{name}' was dropped from {dataset}"
                    raise UsageError(cause, "Give this seat's rig file as `rig`.")
                streams[name] = stream.model_copy(update={**here, "required": True})
        self.rig = trained.model_copy(
            update={"streams": streams, "max_wait_ms": (seat or trained).max_wait_ms}
        )
        self.topics = {name: stream.topic for name, stream in streams.items()}
        vectors = {
            key: v for key, v in manifest.layout.vectors.items() if not key.startswith("sync.")
        }
        self.names = {key: vector.names for key, vector in vectors.items()}
        self.units = {key: vector.units for key, vector in vectors.items()}
        self._sizes = {name: (c.width, c.height) for name, c in manifest.layout.cameras.items()}
        self._decoders = {name: PictureDecoder(streams[name]) for name in self._sizes}

    def observation(self, step: SyncedStep) -> dict[str, NDArray[Any]]:
        """The step under the dataset's feature names.

        Vectors are float32. Pictures are (height, width, 3) uint8 RGB, and depth is
        (height, width, 1) uint16 millimetres.
        """
        features: dict[str, NDArray[Any]] = {}
        for key, names in self.rig.features.items():
            features[key] = np.concatenate([step.values[name] for name in names]).astype(np.float32)
        for name, size in self._sizes.items():
            stream = self.rig.streams[name]
            frame = fit(self._decoders[name].decode(step.values[name]), stream).frame
            if (frame.width, frame.height) != size:
                cause = f"'{name}' is {frame.width}x{frame.height}, not {size[0]}x{size[1]}"
                raise DataError(cause, "Give the camera the settings that it was recorded with.")
            is_depth = stream.kind is Kind.DEPTH
            pixels = frame.to_ndarray()[..., None] if is_depth else frame.to_ndarray(format="rgb24")
            features[camera_key(name)] = pixels
        return features


def _at_seat(trained: Rig, seat: Rig, name: str) -> dict[str, Any]:
    if name not in seat.streams:
        raise UsageError(f"The rig file has no stream '{name}', which training had", "Add it.")
    here, there = seat.streams[name], trained.streams[name]
    units = dict(zip(here.fields, here.field_units, strict=True))
    for field, unit in zip(there.fields, there.field_units, strict=True):
        if units.get(field, unit) != unit:
            cause = f"{name}.{field} is in {units[field]} here, but was in {unit} in training"
            raise UsageError(cause, "Publish it in the units of the dataset.")
    return here.model_dump(include=_OF_THE_SEAT)
