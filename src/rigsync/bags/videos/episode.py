"""A take of videos and logs as a source of streams."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.bag import Bag, ClockOffset
from rigsync.bags.containers.container import Container
from rigsync.bags.images.image import Fallback, Image
from rigsync.bags.images.video import VideoIndex
from rigsync.bags.samples import BagSamples, Samples
from rigsync.bags.series import Series, to_series
from rigsync.bags.sidecar import Entry, cached_sha256, digest, new_entry
from rigsync.bags.sidecar_places import SidecarPlaces
from rigsync.bags.videos.clip import Clip
from rigsync.bags.videos.decisions import inherited_decisions
from rigsync.bags.videos.log import Log, read_log
from rigsync.bags.videos.rig import rig_text, stream_name
from rigsync.bags.videos.takes import Take, is_video
from rigsync.bags.videos.ties import METHOD, Ties, log_key, tie_devices
from rigsync.spec.errors import DataError, RejectedError, RigsyncError, UsageError
from rigsync.spec.home import read_cache, write_cache
from rigsync.spec.model import suggest
from rigsync.spec.record import DAY_NS, UNDATED_NS, EpisodeRecord
from rigsync.spec.revisions import READING
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import UNKNOWN, LatencyFrom
from rigsync.timing.estimate import Doubt, Estimate, Floats

_CLAP_MARGIN_S = 0.5  # The hands come together, and part again, within this time of the clap.
_MAX_CLAP_SHARE = 1 / 3  # A sound further than this into the take belongs to the task.
_ID_FIELDS = ("site", "session", "operator", "rig", "scene", "task")


class _Track(NamedTuple):
    """What one topic holds, on its device's own clock. For a camera, `values` number its frames."""

    device: str
    times_s: Floats
    values: NDArray[Any]


class VideoEpisode(Bag):
    """One take. Its stamps are on its first camera's clock, and begin at `start_ns`.

    That is the midnight before the day in its name: no file says reliably when it was recorded.
    """

    def __init__(
        self, take: Take, sidecars: Path | None = None, start_ns: int | None = None
    ) -> None:
        super().__init__(take.path, sidecars)
        self.take = take
        self.program = take.program
        self._start_ns = _midnight_ns(take.fields.get("date")) if start_ns is None else start_ns
        self._known_ties: dict[str, Ties] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was read, so that a copy stays a small handle."""
        return {k: v for k, v in vars(self).items() if k not in ("clips", "logs", "_tracks")}

    @property
    def is_of_videos(self) -> bool:
        """Return True, since this is a demonstration recorded as plain video files."""
        return True

    @property
    def task(self) -> str:
        """Return the task's id in its files' names, or '' if they have none."""
        return self.take.fields.get("task", "")

    @cached_property
    def clips(self) -> dict[str, Clip]:
        """Return each camera's video, by its name."""
        return {name: Clip(paths) for name, paths in self.take.cameras.items()}

    @cached_property
    def logs(self) -> dict[str, Log]:
        """Read each device's log, by its name."""
        return {device: read_log(paths) for device, paths in self.take.logs.items()}

    @property
    def files(self) -> list[Path]:
        """Return the paths of its videos, and then of its logs."""
        return list(self.take.plain_names.values())

    def file_named(self, name: str) -> Path:
        """Return the path of the file that `checksums` lists as `name`, or raise a `KeyError`."""
        return self.take.plain_names[name]

    @cached_property
    def containers(self) -> list[Container]:
        """Return an empty list, since videos and logs have no bag files to read messages from."""
        return []

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Return each file's SHA-256, by a name such as `head.mp4` that gives only its device."""
        return {name: cached_sha256(path) for name, path in self.take.plain_names.items()}

    @property
    def id(self) -> str:
        """Return `take-` and a digest of its videos' content.

        Renaming files, or saving a log again, does not change it.
        """
        videos = (checksum for name, checksum in self.checksums.items() if is_video(Path(name)))
        return f"take-{digest(*sorted(videos))}"

    @property
    def content_key(self) -> str:
        """Return a digest of its files and the method of syncing them, to cache results under."""
        return digest(METHOD, self.checksums)

    @property
    def entries(self) -> list[Entry]:
        """Return its sidecar entries, after the decisions that it inherits.

        Those were made on its videos while they were grouped differently, and so had another id.
        """
        return [*inherited_decisions(self._places_of_videos, self.id), *super().entries]

    def append(self, kind: str, /, **content: Any) -> None:
        """Add an entry to its sidecar, and file one with `by="person"` under each video too.

        There it can still be found if the demonstration gains or loses a video, and so its id.
        """
        super().append(kind, **content)
        if content.get("by") == "person":
            entry = new_entry(kind, **content, take_id=self.id)
            for places in self._places_of_videos:
                places.write(entry)

    @cached_property
    def _places_of_videos(self) -> list[SidecarPlaces]:
        """Return where the decisions lie that are filed under each of its videos."""
        names = {
            path: f"video-{self.checksums[name][:16]}"
            for name, path in self.take.plain_names.items()
            if is_video(path)
        }
        shared = self._shared_sidecars
        return [SidecarPlaces.of(path.parent, name, name, shared) for path, name in names.items()]

    @property
    def rig_text(self) -> str:
        """Return a rig file that is inferred from its videos and logs."""
        return rig_text(self.clips, self.logs)

    @property
    def warnings(self) -> list[str]:
        """Return a warning for each camera that has a video file which is cut short."""
        clips = self.clips.items()
        cut = [name for name, clip in clips if any(c.is_cut_short for c in clip.chapters)]
        return [f"The video of '{name}' ends before its file says that it does" for name in cut]

    def corrected(self, record: EpisodeRecord) -> EpisodeRecord:
        """Return `record` with what the file names and the program say, and the sidecar's changes.

        The names override the record's ids and take number, except for an operator that is known.
        They give the date and the instruction only where the record has none.

        Raise a `DataError` if a name is not valid in a record.
        """
        fields = self.take.fields
        named: dict[str, Any] = {f"{key}_id": fields[key] for key in _ID_FIELDS if key in fields}
        if record.operator_id != UNKNOWN:  # A label gave it.
            named.pop("operator_id", None)
        number = re.fullmatch(r"\D*0*([1-9]\d{0,8})", fields.get("take", ""))
        named["take"] = int(number[1]) if number else None
        named["recorded_on"] = record.recorded_on or fields.get("date")
        if program := self.program:
            named["program"] = {"id": program.id, "version": program.version}
            if record.instruction == UNKNOWN and fields.get("task") in program.tasks:
                named["instruction"] = program.tasks[fields["task"]].instruction
        try:
            record = record.changed(**named)
        except ValueError:
            remedy = "Keep each part of the names to letters, digits, '.' and '-'."
            raise DataError(f"The file names of {self} cannot go into its record", remedy) from None
        return super().corrected(record)

    def count(self) -> dict[tuple[str, str], int]:
        """Return how many frames or log rows each stream has, by its topic and kind."""
        return {
            (f"/{name}", "video" if track.device in self.clips else "log"): len(track.times_s)
            for name, track in self._tracks.items()
        }

    def clock_offsets(self, rig: Rig) -> dict[str, ClockOffset]:
        """Return, by stream, how far its device's clock was ahead of the first camera's.

        Reading has already taken that off the stamps. A stream that cannot be synchronised gets a
        `doubt` in place of a figure, and if a file is damaged they all do.
        """
        try:
            ties, offsets = self._ties(rig), {}
        except DataError:  # The checks name the damage.
            unknown = ClockOffset(Estimate(doubt=Doubt.UNREADABLE), LatencyFrom.UNVERIFIED)
            return dict.fromkeys(rig.streams, unknown)
        for name, stream in rig.streams.items():
            track = self._tracks.get(_track_name(stream))
            if track and (tie := ties.tied.get(track.device)):
                estimate = Estimate.within(
                    tie.fit.offset_s * 1e3, tie.fit.uncertainty_s * 1e3, np.inf
                )
                offsets[name] = ClockOffset(estimate, tie.method)
            else:
                offsets[name] = ClockOffset(Estimate(doubt=Doubt.NO_EVENT), LatencyFrom.UNVERIFIED)
        return offsets

    def read_samples(self, rig: Rig) -> BagSamples:
        """Return the rig's streams from the videos and logs, stamped on the first camera's clock.

        A camera's values are frame numbers. A stream that is absent or cannot be synchronised is
        left out, and reported in the result's `misfits` if it is required. With `rig.cut_claps`,
        only the samples between the first and the last clap are kept, and a missing clap raises a
        `RejectedError`.
        """
        ties = self._ties(rig)
        first_s = min(
            float(ties.tied[track.device].fit.to_reference(track.times_s[0]))
            for track in self._tracks.values()
            if track.device in ties.tied
        )
        streams, misfits = {}, dict[str, RigsyncError]()
        for name, stream in rig.streams.items():
            try:
                track = self._tied_track(name, stream, ties)
            except (RejectedError, UsageError) as error:
                if stream.required:
                    misfits[name] = error
                continue
            times_s = ties.tied[track.device].fit.to_reference(track.times_s)
            stamps_ns = self._start_ns + np.rint((times_s - first_s) * 1e9).astype(np.int64)
            present = np.ones(track.values.shape, bool)
            samples = Samples(stamps_ns, stamps_ns, stamps_ns, 0 * stamps_ns, track.values, present)
            if rig.cut_claps:
                start_s, end_s = self._between_claps(ties)
                samples = samples[(times_s >= start_s) & (times_s <= end_s)]
            if len(samples):
                streams[name] = samples
        return BagSamples(streams, self._start_ns, misfits, {}, {})

    def read_series(self, rig: Rig, name: str, samples: Samples) -> Series:
        """Sort a stream's usable samples by stamp, and give a camera's a reader of its frames.

        The result's `notes` also say how its clock was synchronised, and warn of a varying rate or
        HDR.
        """
        series = to_series(rig, name, samples)
        device = self._tracks[_track_name(series.stream)].device
        notes = list(series.notes)
        fit, method, how = self._ties(rig).tied[device]
        if method is not LatencyFrom.REFERENCE:
            notes.append(
                f"{name}: offset {fit.offset_s * 1e3:.1f} +/- {fit.uncertainty_s * 1e3:.1f} ms, "
                f"drift {fit.drift * 1e6:.0f} ppm, {how}"
            )
        elif not rig.action_streams:
            notes.append("there is no action, since no gripper's pose or width was logged")
        if not (clip := self.clips.get(device)):
            return replace(series, notes=tuple(notes))
        if not clip.is_steady:
            notes.append(f"{name}: its frame rate varies, so each step takes its nearest frame")
        if clip.chapters[0].is_hdr:
            notes.append(f"{name}: HDR is reduced to 8 bits without tone mapping, and looks pale")
        # It lists no keyframes, so no packet of the camera's, nor anything in one, is ever copied.
        video = VideoIndex("")
        return replace(series, notes=tuple(notes), video=video, footage=partial(_reader, clip))

    @cached_property
    def _tracks(self) -> dict[str, _Track]:
        """Return the times and values of each camera and each logged reading, by name.

        Raise a `DataError` if two streams would have one name.
        """
        tracks = {
            name: _Track(name, clip.times_s, np.arange(len(clip.times_s))[:, None])
            for name, clip in self.clips.items()
        }
        for device, log in self.logs.items():
            for reading, stream in log.streams.items():
                if (name := stream_name(device, reading)) in tracks:
                    raise DataError(f"{self} has two streams named '{name}'", "Rename the camera.")
                tracks[name] = _Track(log_key(device), stream.times_s, stream.values)
        return tracks

    def _ties(self, rig: Rig) -> Ties:
        """Find how the clock of each camera and log that a rig uses relates to the first camera's.

        If the rig uses no camera, all are taken. This takes decoding, so the result is cached on
        disk.
        """
        names = map(_track_name, rig.streams.values())
        used = {self._tracks[name].device for name in names if name in self._tracks}
        clips = {name: clip for name, clip in self.clips.items() if name in used} or self.clips
        logs = {device: log for device, log in self.logs.items() if log_key(device) in used}
        name = f"video-ties/{digest(READING, self.content_key, list(clips), list(logs))}"
        if name not in self._known_ties:
            if not (content := read_cache(name)):
                content = tie_devices(clips, logs).model_dump_json().encode()
                write_cache(name, content)
            self._known_ties[name] = Ties.model_validate_json(content)
        return self._known_ties[name]

    def _tied_track(self, name: str, stream: Stream, ties: Ties) -> _Track:
        """Return the times and values of the camera or the logged reading behind a stream.

        Raise a `UsageError` if it is absent or of another kind, and a `RejectedError` if its
        device's clock could not be synchronised.
        """
        if not (track := self._tracks.get(_track_name(stream))):
            cause = f"{self} has no {stream.topic} for the stream '{name}'"
            raise UsageError(cause, suggest(_track_name(stream), list(self._tracks)))
        is_camera = track.device in self.clips
        width = 0 if is_camera else track.values.shape[1]
        if stream.is_image != is_camera or len(stream.fields) != width:
            raise UsageError(f"{stream.topic} of {self} is no {stream.kind}", "Correct its 'kind'.")
        if reason := ties.untied.get(track.device):
            advice = (
                "Clap at the start and at the end while every camera runs, and keep the files of "
                "different takes apart"
                if is_camera
                else "Move the gripper briskly and unevenly while a camera on it runs"
            )
            cause = f"Nothing ties '{name}' to the clock of '{next(iter(ties.tied))}': {reason}"
            raise RejectedError(cause, f"{advice}. To do without it, add --without {name}.")
        return track

    def _between_claps(self, ties: Ties) -> tuple[float, float]:
        """Return the times 0.5 s after the first clap and before the last, on the reference clock.

        Raise a `RejectedError` unless there are claps in both the first and the last third of the
        time during which all cameras ran.
        """
        spans = [
            ties.tied[name].fit.to_reference(clip.times_s[[0, -1]])
            for name, clip in self.clips.items()
            if name in ties.tied
        ]
        start_s, end_s = max(span[0] for span in spans), min(span[1] for span in spans)
        reach_s, claps_s = _MAX_CLAP_SHARE * (end_s - start_s), ties.claps_s
        if not (claps_s and claps_s[0] < start_s + reach_s and claps_s[-1] > end_s - reach_s):
            cause = "It lacks a clap near its start or its end to cut at"
            raise RejectedError(cause, "Give times with --cut, or trim it in review.")
        return claps_s[0] + _CLAP_MARGIN_S, claps_s[-1] - _CLAP_MARGIN_S


def _track_name(stream: Stream) -> str:
    """Return the name of the camera or the logged reading that a stream's topic stands for."""
    return stream.topic.lstrip("/")


def _midnight_ns(day: str | None) -> int:
    """Return the start of a YYYY-MM-DD day in UTC, or `UNDATED_NS` if None or out of range."""
    if day is None:
        return UNDATED_NS
    days = (datetime.date.fromisoformat(day) - datetime.date(1970, 1, 1)).days
    return days * DAY_NS if 0 < days < np.iinfo(np.int64).max // DAY_NS else UNDATED_NS


def _reader(
    clip: Clip, series: Series, fallback: Fallback | None, halvings: int, defer: bool
) -> Callable[[int], Image]:
    """Return a function that gives a clip's upright image at an index of its series.

    `fallback`, `halvings` and `defer` are ignored.
    """
    frame_at = clip.frames()
    return lambda index: Image(frame_at(int(series.values[index, 0])))
