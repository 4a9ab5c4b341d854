"""Give a policy the observations that its dataset gave to training, and read its actions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigsync.bags.images.image import ImageDecoder, fit
from rigsync.datasets.episode import camera_key
from rigsync.datasets.manifest import load_index, load_provenance
from rigsync.episodes.latencies import moving_streams
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import UNKNOWN, Kind, LatencyFrom
from rigsync.sync.commands import command_of
from rigsync.sync.measured import MeasuredLatencies
from rigsync.sync.synchronizer import SyncedStep

# What differs from seat to seat. The rest of a stream must be as it was in training.
_OF_THE_SEAT = ("topic", "rate_hz", "latency_ms", "stamps", "driver")
_NOT_FOR_POLICIES = ("sync.", "rollout.")


class Observer:
    """Timing, joint order, units, crop and size, from a dataset's manifest; and the way back.

    Topics, rates and latencies are those of the dataset's last episode, or of this seat. `rig` is
    the seat's rig file, and `data` its data folder, which holds the latencies that it measured. A
    camera whose latency the seat does not know keeps that of training.

    Attributes:
        rig: The observed streams, for `AlignedSynchronizer`.
        topics: The topic of each observed stream.
        names: The dimensions of each feature, such as "observation.state" and "action".
        units: Their units.
    """

    def __init__(
        self, dataset: Path | str, rig: Path | str | None = None, data: Path | str | None = None
    ) -> None:
        """Prepare to build live observations as a dataset's were built.

        `rig` is the file of the rig at hand, and `data` its data folder with the latencies that it
        measured. Without them, topics and latencies are those of the dataset's last episode.

        Raise an error if the dataset's episodes differ in their crops, it was made with --like, or
        it has lost its rig file or needed topics; or if `rig` lacks a stream or has other units.
        """
        manifest = load_index(Path(dataset))
        provenance = load_provenance(dataset, len(manifest.episodes) - 1)
        if any(entry.crops != manifest.episodes[0].crops for entry in manifest.episodes):
            cause = f"The episodes of {dataset} were cropped in different ways"
            raise DataError(cause, "Convert them again, all with one crop.")
        if "like" in provenance["settings"]:
            cause = f"{dataset} was made --like another, so its features are not the rig's own"
            raise UsageError(cause, "Run its policy as you would run one of that other dataset.")
        if "rig_file" not in provenance:
            cause = f"An earlier rigsync dropped the rig file from {dataset}"
            raise UsageError(cause, "Convert its release again.")
        stored_rig = provenance["rig_file"], f"The rig file in {dataset}", provenance["rig_changes"]
        self._trained = trained = RigFile(*stored_rig, is_stored=True).rig.executed
        self._latencies_ms = {n: used["latency_ms"] for n, used in provenance["streams"].items()}
        timing = manifest.episodes[-1].timing
        self._unverified = [
            n for n, t in timing.items() if t["latency_from"] == LatencyFrom.UNVERIFIED
        ]
        self._seat = None
        if rig:
            self._seat = MeasuredLatencies(RigFile.load(Path(rig)), Path(data) if data else None)
            here = self._seat.rig.streams.items()
            self._trained = trained.with_keys(
                {n: {"follows": s.follows} for n, s in here if s.follows}
            )
        self.rig = self._observed()
        self.topics = {name: stream.topic for name, stream in self.rig.streams.items()}
        for name in (name for name, topic in self.topics.items() if topic == UNKNOWN):
            cause = f"The topic of '{name}' was dropped from {dataset}"
            raise UsageError(cause, "Give this seat's rig file as `rig`.")
        layout = manifest.layout
        vectors = {k: v for k, v in layout.vectors.items() if not k.startswith(_NOT_FOR_POLICIES)}
        self.names = {key: vector.names for key, vector in vectors.items()}
        self.units = {key: vector.units for key, vector in vectors.items()}
        self._meaning, self._action = layout.action, layout.vectors.get("action")
        self._sizes = {name: (c.width, c.height) for name, c in layout.cameras.items()}
        self._decoders = {name: ImageDecoder(self.rig.streams[name]) for name in self._sizes}

    @property
    def commanded(self) -> dict[str, Stream]:
        """Return the streams that the action stands for, as they were in training."""
        return {name: self._trained.streams[name] for name in self._meaning}

    def refresh(self) -> bool:
        """Update `rig` with any newly measured latencies, and tell whether they have changed.

        It is always False unless the observer was given a rig file and a data folder.
        """
        if is_changed := bool(self._seat and self._seat.refresh()):
            self.rig = self._observed()
        return is_changed

    def commands(self, action: ArrayLike, step: SyncedStep) -> dict[str, dict[str, float]]:
        """Turn one action of a policy into absolute commands, by stream and then by joint or axis.

        A delta is applied to the state in `step`, the observation that the action answers. The
        commands are in the units of the dataset's streams, and a pose has a unit quaternion.

        Raise an error if the action has the wrong shape or is not finite.
        """
        values, names = np.asarray(action, np.float64).squeeze(), self.names.get("action", [])
        if self._action is None or values.size != len(names) or values.ndim > 1:
            cause = f"The action has the shape {values.shape}, but the dataset's has {len(names)}"
            raise UsageError(cause, f"Give one number for each of: {', '.join(names)}.")
        owners, commands = np.array(self._action.streams), {}
        for name, stream in self.commanded.items():
            own = values.reshape(-1)[owners == name]
            with np.errstate(invalid="ignore"):
                command = command_of(self._trained, name, self._meaning[name], own, step.values)
            if not np.isfinite(command).all():
                raise DataError(
                    f"The action for '{name}' is no command: {own}", "Check the policy."
                )
            commands[name] = dict(zip(stream.fields, command.tolist(), strict=True))
        return commands

    def observation(self, step: SyncedStep) -> dict[str, NDArray[Any]]:
        """Return the step under the dataset's feature names.

        Vectors are float32. Images are (height, width, 3) uint8 RGB, and depth is (height, width,
        1) uint16 millimetres.

        Raise a `DataError` if an image's size differs from the dataset's.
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

    def _observed(self) -> Rig:
        """Return the dataset's observed streams as a rig, timed for the rig at hand.

        Commands and texts are left out, and every other stream is required. Without a rig file at
        hand, topics and latencies are those of training. With one, a stream still keeps the latency
        of training, shifted as the joints' is, if that rig has not verified its own, or has
        measured one that training lacked.
        """
        trained, seat = self._trained, self._seat
        kinds = {name: trained.streams[name].kind for name in self._latencies_ms}
        names = [name for name, kind in kinds.items() if kind not in (Kind.COMMAND, Kind.TEXT)]
        keys: dict[str, dict[str, Any]] = {n: {"latency_ms": self._latencies_ms[n]} for n in names}
        if seat:
            keys = {name: _at_seat(trained.streams[name], seat.rig, name) for name in names}
            # Latencies are differences, so those of training count from its joints'.
            joints = [name for name in moving_streams(trained) if name in keys][:1]
            shift_ms = sum(keys[name]["latency_ms"] - self._latencies_ms[name] for name in joints)
            for name in names:
                origin = seat.latencies[name].origin
                # A policy that learnt from late images must go on seeing them late.
                was_late = name in self._unverified and seat.latencies[name].is_from_motion
                if was_late or origin is LatencyFrom.UNVERIFIED:
                    keys[name]["latency_ms"] = self._latencies_ms[name] + shift_ms
        streams = {
            n: trained.streams[n].model_copy(update=keys[n] | {"required": True}) for n in keys
        }
        max_wait_ms = (seat.rig if seat else trained).max_wait_ms
        return trained.model_copy(update={"streams": streams, "max_wait_ms": max_wait_ms})


def require_units(name: str, here: Stream, trained: Stream) -> None:
    """Raise a `UsageError` if a stream's units here differ from those in training."""
    units = dict(zip(here.fields, here.field_units, strict=True))
    for field, unit in zip(trained.fields, trained.field_units, strict=True):
        if units.get(field, unit) != unit:
            cause = f"{name}.{field} is in {units[field]} here, but was in {unit} in training"
            raise UsageError(cause, "Give it the units of the dataset.")


def _at_seat(trained: Stream, seat: Rig, name: str) -> dict[str, Any]:
    """Return the settings of the stream `name` that are taken from the live rig, `seat`.

    They are its `topic`, `rate_hz`, `latency_ms`, `stamps` and `driver`. Raise a `UsageError` if
    that rig lacks the stream, or has it in other units than `trained`.
    """
    if name not in seat.streams:
        raise UsageError(f"The rig file has no stream '{name}', which training had", "Add it.")
    require_units(name, seat.streams[name], trained)
    return {key: getattr(seat.streams[name], key) for key in _OF_THE_SEAT}
