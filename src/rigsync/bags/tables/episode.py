"""An episode of a dataset as a source of streams."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag
from rigsync.bags.containers.container import Container
from rigsync.bags.images.image import Fallback, Image
from rigsync.bags.opening import dataset_of
from rigsync.bags.samples import BagSamples, Samples
from rigsync.bags.series import Series, to_series
from rigsync.bags.sidecar import Entry, cached_sha256, digest, new_entry, read_entries
from rigsync.bags.sidecar_places import SidecarPlaces, is_decision
from rigsync.bags.tables.identity import (
    Ancestry,
    ancestry,
    appearance_in,
    carried_id,
    content_key,
    motion_id,
    twins_of,
    usual_id,
)
from rigsync.bags.tables.roles import Roles, dimension_names, find_roles, has_true_times
from rigsync.bags.tables.table import Camera, InputDataset, Table
from rigsync.bags.tables.twins import Appearance, matched_ids
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream, absolute
from rigsync.spec.vocabulary import UNKNOWN
from rigsync.timing.sampling import Times

# What the record of an episode with an empty task says. Its copy keeps the empty text.
NO_TASK = "(no task)"
_EPOCH_NS = 10**18  # Datasets hold no dates. Episodes start a second apart, to keep their order.
_SAMPLED_EPISODES = 5


class DatasetEpisode(Bag):
    """`path` is an ALOHA file, `FILE/demo_N` in robomimic's, or `ROOT/episode_N` in LeRobot's."""

    holds_latest_frames = True
    alias: str | None = None  # its id in this call, if a twin from elsewhere has its own

    @property
    def number(self) -> int:
        """Return the last number in its name, or 0."""
        return int(["0", *re.findall(r"\d{1,9}", self.path.stem)][-1])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was read, so that a copy stays a small handle."""
        return {k: v for k, v in vars(self).items() if k not in ("dataset", "table", "roles")}

    @cached_property
    def dataset(self) -> InputDataset:
        """Return the dataset that it belongs to."""
        return dataset_of(self.path)

    @cached_property
    def table(self) -> Table:
        """Read the episode's rows from its dataset, once. The frames are not decoded."""
        return self.dataset.read(self.path)

    @cached_property
    def roles(self) -> Roles:
        """Return which of its dataset's columns are state, action and cameras."""
        return roles_in(self.dataset, self.path)

    @property
    def files(self) -> list[Path]:
        """Return the files that hold its rows and videos, which other episodes may share."""
        return self.table.files

    @cached_property
    def containers(self) -> list[Container]:
        """Return an empty list, since a dataset's episode has no bag files to read."""
        return []

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Return the SHA-256 of each of its files, by path within `folder`. They may be cached."""
        return {str(f.relative_to(self.folder)): cached_sha256(f) for f in self.files}

    @cached_property
    def heads(self) -> dict[Path, str]:
        """Return an empty dict, so that it is never taken for a partial copy of another."""
        return {}  # Episodes share files, so none is a half-copied other.

    @property
    def id(self) -> str:
        """Return the id that rigsync wrote into the episode, or one from its states and actions."""
        return self.alias or self.own_id

    @cached_property
    def own_id(self) -> str:
        """Return its id within its dataset, under which its sidecar entries are filed."""
        if carried := carried_id(self.path, self.table):
            return carried
        if judged := self._judged_twins():
            return self._twin_ids(judged)[self.path]
        return usual_id(self.dataset, self.path, self.table)

    @property
    def entries(self) -> list[Entry]:
        """Read its sidecar entries, under its alias if it has one."""
        return [_renamed(entry, self.own_id, self.id) for entry in super().entries]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry to its sidecar, under its own id.

        A person's decision on an episode with twins first notes the appearance of each, so that
        they keep their ids when one of them is deleted.
        """
        if is_decision({"kind": kind, **content}) and not carried_id(self.path, self.table):
            judged = self._judged_twins()
            if len(twins_of(self.dataset, self.path, self.table)) > 1:
                ids = self._twin_ids(judged)
                if new := {
                    i: appearance_in(self.dataset, p) for p, i in ids.items() if i not in judged
                }:
                    self._twin_places.write(new_entry("twins", by="person", appearances=new))
        super().append(kind, **_renamed(content, self.id, self.own_id))

    @property
    def _twin_places(self) -> SidecarPlaces:
        """Return where the appearances of the episodes with its motion are filed."""
        name = f"{motion_id(self.table)}.twins"
        return SidecarPlaces.of(self.folder, name, name, self._shared_sidecars)

    def _judged_twins(self) -> dict[str, Appearance]:
        """Return, by id, the twins with its motion that there were when a person judged one."""
        entries = (entry for file in self._twin_places.files for entry in read_entries(file))
        return {i: seen for entry in entries for i, seen in entry.get("appearances", {}).items()}

    def _twin_ids(self, judged: dict[str, Appearance]) -> dict[Path, str]:
        """Return its own id and those of its twins, by path, given those that are known."""
        usual = twins_of(self.dataset, self.path, self.table)
        twins = [(usual[path], appearance_in(self.dataset, path)) for path in usual]
        return dict(zip(usual, matched_ids(twins, judged), strict=True))

    @property
    def content_key(self) -> str:
        """Return a digest of its rows, labels and cameras, to cache results under."""
        return self._content_key

    @cached_property
    def _content_key(self) -> str:
        """Digest its content once."""
        return content_key(self.table)

    @property
    def folder(self) -> Path:
        """Return the root of its LeRobot dataset, or the folder that its HDF5 file lies in."""
        return self.path.parent if self.path.parent.is_dir() else self.path.parents[1]

    @cached_property
    def sidecar_places(self) -> SidecarPlaces:
        """Return where later decisions on it and results from it are filed.

        An episode that rigsync wrote has its original's id but not its times, so it must not get
        its trims. Its decisions are therefore filed under `ID.copy`.
        """
        is_copy = carried_id(self.path, self.table)
        name = f"{self.own_id}.copy" if is_copy else self.own_id
        results = digest(self.own_id, self.content_key)
        return SidecarPlaces.of(self.folder, name, results, self._shared_sidecars)

    @property
    def ancestry(self) -> Ancestry | None:
        """Return what its dataset's provenance says of it, or None if rigsync did not write it."""
        return self._ancestry

    @cached_property
    def _ancestry(self) -> Ancestry | None:
        """Read its provenance once, if rigsync wrote its dataset."""
        return ancestry(self.path, self.table)

    @property
    def rig_text(self) -> str:
        """Return a rig file that is inferred from the dataset's columns and cameras."""
        return self.roles.rig_text

    @property
    def task(self) -> str:
        """Return its task with the white space collapsed, or "(no task)" if that is empty."""
        return " ".join(self.table.task.split()) or NO_TASK

    @cached_property
    def stamps_ns(self) -> Times:
        """Return a stamp for each row: by its measured time, or else evenly at the dataset's rate.

        Datasets hold no dates, so the start is made up from the episode's number.
        """
        times_s = self.table.times_s
        if times_s is None or not has_true_times(self.table, self.roles.rate_hz):
            times_s = np.arange(self.table.rows) / self.roles.rate_hz
        return _EPOCH_NS + self.number * 10**9 + np.rint(times_s * 1e9).astype(np.int64)

    def rows_at(self, times_ns: Times) -> NDArray[np.intp]:
        """Return the row that is nearest to each time."""
        middles_ns = self.stamps_ns[:-1] + np.diff(self.stamps_ns) // 2
        return np.searchsorted(middles_ns, times_ns)

    def rows_of_steps(self, rig: Rig, steps_ns: Times) -> NDArray[np.intp]:
        """Return, for each step, the row of the dataset whose labels, such as a reward, it takes.

        Labels stay with the frames of the lead camera, or else the first, so its latency is added.
        """
        cameras = (name for name, stream in rig.streams.items() if stream.is_image)
        camera = rig.lead or next(cameras, None)
        return self.rows_at(steps_ns + (rig.streams[camera].latency_ns if camera else 0))

    def key_of(self, stream: Stream) -> str:
        """Return the dataset's own name for a stream's column or camera."""
        return self.roles.keys[absolute(stream.topic)]

    def dimensions_of(self, stream: Stream) -> list[int]:
        """Return the indices that a stream takes of its column: those of its `joints`, or else all.

        Raise a `UsageError` if a joint is missing, and a `RejectedError` if it names none and the
        column has another width.
        """
        key = self.key_of(stream)
        names = dimension_names(key, self.dataset.description, self.table.columns[key].shape[1])
        for joint in set(stream.joints) - set(names):
            raise UsageError(f"{key} in {self.path} has no '{joint}'", suggest(joint, names))
        if not stream.joints and len(stream.fields) != len(names):
            cause = f"{key} in {self.path} has {len(names)} dimensions, not {len(stream.fields)}"
            raise RejectedError(cause, "Convert episodes of one robot together.")
        return [names.index(joint) for joint in stream.joints] or list(range(len(names)))

    def corrected(self, record: EpisodeRecord) -> EpisodeRecord:
        """Return `record` with its unknowns filled in from the dataset, and the sidecar's changes.

        The instruction comes from the task, and the site and the operator from any provenance.
        """
        if record.instruction == UNKNOWN:
            record = record.changed(instruction=self.task)
        if self.ancestry:  # A withdrawal must be able to find the episode in any later copy.
            names = ("site_id", "operator_id")
            unknown = (name for name in names if getattr(record, name) == UNKNOWN)
            record = record.changed(**{name: self.ancestry.record.get(name) for name in unknown})
        return super().corrected(record)

    def count(self) -> dict[tuple[str, str], int]:
        """Return the number of rows for each (topic, name of the column or camera behind it)."""
        return dict.fromkeys(self.roles.keys.items(), self.table.rows)

    def read_samples(self, rig: Rig) -> BagSamples:
        """Return the rig's streams from the dataset's columns, with one sample for each row.

        A camera's values are row numbers. A stream that the episode cannot supply is left out, and
        reported in the result's `misfits` if it is required.
        """
        streams, misfits = {}, dict[str, RigsyncError]()
        for name, stream in rig.streams.items():
            try:
                values = self._values_of(name, stream)
            except (RejectedError, UsageError) as error:
                if stream.required:
                    misfits[name] = error
                continue
            stamps_ns, present = self.stamps_ns, np.ones(values.shape, bool)
            streams[name] = Samples(stamps_ns, stamps_ns, stamps_ns, 0 * stamps_ns, values, present)
        return BagSamples(streams, int(self.stamps_ns[0]), misfits, {}, {})

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        """Sort a stream's usable samples by stamp, and give a camera's a reader of its frames.

        Numbers are marked `may_leap`, since a dataset does not say which can be interpolated. Raise
        a `RejectedError` if a camera's frames cannot be paired with the rows.
        """
        series = to_series(rig, name, samples)
        if not series.stream.is_image:
            return replace(series, may_leap=True)
        camera = self.table.cameras[self.key_of(series.stream)]
        notes = camera.require_frames()
        return replace(series, notes=notes, video=camera.video, footage=partial(_reader, camera))

    def _values_of(self, name: str, stream: Stream) -> NDArray[np.float64] | NDArray[np.int64]:
        """Return a stream's numbers, or for a camera the number of each row.

        Raise a `UsageError` if the dataset has no such topic or joint. Raise a `RejectedError` if
        this episode lacks the column, its rows are uneven, or its frames do not pair with the rows.
        """
        if absolute(stream.topic) not in self.roles.keys:
            cause = f"{self.path} has no {stream.topic} for the stream '{name}'"
            raise UsageError(cause, suggest(stream.topic, list(self.roles.keys)))
        key = self.key_of(stream)
        remedy = f"To do without it in every episode, add --without {name}."
        if key not in (self.table.cameras if stream.is_image else self.table.columns):
            raise RejectedError(f"It lacks {key}, which other episodes have", remedy)
        if not stream.is_image:
            if self.table.columns[key].dtype == object:
                raise RejectedError(f"Its rows of {key} differ in length, or are empty", remedy)
            return self.table.columns[key][:, self.dimensions_of(stream)].astype(np.float64)
        try:
            self.table.cameras[key].require_frames()
        except RejectedError as error:
            raise RejectedError(error.cause, f"{error.remedy} {remedy}") from None
        return np.arange(self.table.rows, dtype=np.int64)[:, None]


def _renamed(entry: Entry, old_id: str, new_id: str) -> Entry:
    """Return a sidecar entry about an episode, or a part of it, under another id."""
    subject = str(entry.get("episode_id"))
    if not subject.startswith(old_id):
        return entry
    return entry | {"episode_id": new_id + subject.removeprefix(old_id)}


def roles_in(dataset: InputDataset, episode: Path) -> Roles:
    """Return which of a dataset's columns are its state, action and cameras, and its rate.

    They are inferred from its first episodes, and from `episode` only if none of those can be read.
    """
    if roles := _shared_roles(dataset):
        return roles
    return find_roles([dataset.read(episode)], dataset.description, dataset.usual_fps)


@lru_cache(maxsize=16)
def _shared_roles(dataset: InputDataset) -> Roles | None:
    """Infer the roles of a dataset's columns, and its rate, from its first five readable episodes.

    Return None if none of the first twenty can be read.
    """

    def readable(episode: Path) -> Table | None:
        with contextlib.suppress(DataError):
            return dataset.read(episode)
        return None

    tables = filter(None, map(readable, dataset.episodes[: 4 * _SAMPLED_EPISODES]))
    samples = list(islice(tables, _SAMPLED_EPISODES))
    return find_roles(samples, dataset.description, dataset.usual_fps) if samples else None


def _reader(
    camera: Camera, series: Series, fallback: Fallback | None, halvings: int, defer: bool
) -> Callable[[int], Image]:
    """Return a function that gives a dataset camera's image at an index of its series."""
    image_at = camera.reader(series.stream, halvings, defer)
    return lambda index: image_at(int(series.values[index, 0]))
