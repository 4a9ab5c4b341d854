"""One bag, read and aligned under one rig: the start of every job."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from rigsync.bags.bag import Bag
from rigsync.bags.images.exposures import on_exposures
from rigsync.bags.images.faces import with_faces_blurred
from rigsync.bags.images.footage import read_images
from rigsync.bags.images.image import Fallback, Image
from rigsync.bags.one_clock import ClockError, OneClock, on_one_clock
from rigsync.bags.samples import BagSamples, Samples
from rigsync.bags.series import Series, on_new_frames, without_stale_readings
from rigsync.episodes.commands import Followers, followers, with_early_commands
from rigsync.episodes.drafting.draft import draft_rig, drafted_rig_file
from rigsync.episodes.latencies import Latency, latencies
from rigsync.spec.errors import RejectedError, RigsyncError, UsageError
from rigsync.spec.program import with_tasks
from rigsync.spec.record import StreamRecord
from rigsync.spec.rig import Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import absolute
from rigsync.spec.vocabulary import Faces, Kind
from rigsync.timing.align import Alignment, align, shared_span
from rigsync.timing.sampling import Flags, Times

MAX_EMPTY_STEPS = 500_000
# Streams start and end a period or a latency apart, so a shorter cut is no news.
_NOTABLE_CUT_S = 0.25


@lru_cache(maxsize=256)
def own_rig_file(text: str, changes: tuple[str, ...] = ()) -> RigFile:
    """Parse the rig file that a bag holds. Many episodes share one, so the result is cached."""
    return RigFile(text, "The bag's rig file", changes, is_stored=True)


class Recording:
    """A bag under one rig file. Samples, series and steps are each worked out on first use."""

    def __init__(
        self,
        bag: Bag,
        rig_file: RigFile | None = None,
        changes: Sequence[str] = (),
        fallback: Fallback | None = None,
    ) -> None:
        """Choose the rig for a bag: the given one, else the bag's own, else a draft.

        `changes` are then applied to it. Drafting may scan the bag.
        """
        self._is_override = rig_file is not None
        if rig_file is None and bag.rig_text is None:
            rig_file = drafted_rig_file(bag.draft or draft_rig(bag).text, tuple(changes))
        elif rig_file is None:
            rig_file = own_rig_file(bag.rig_text, tuple(changes))
        elif changes:
            rig_file = RigFile(rig_file.text, rig_file.origin, changes)
        self.bag = bag
        self.rig_file = rig_file
        self.fallback = fallback
        self._is_cut = False

    def between(self, start_s: float | None, end_s: float | None) -> Recording:
        """Return the part between these seconds from the first message. None is an open end.

        It is clipped to this recording's span, and shares its samples, which are read now if they
        have not been. With two open ends, the recording itself is returned. Raise a `RejectedError`
        if nothing is left.
        """
        if start_s is None and end_s is None:
            return self
        first_ns, last_ns = self.span_ns
        start_ns = max(first_ns, self.origin_ns + round((start_s or 0) * 1e9))
        stop_ns = last_ns if end_s is None else min(last_ns, self.origin_ns + round(end_s * 1e9))
        if stop_ns <= start_ns:
            cause = f"The bag ends at {(last_ns - self.origin_ns) / 1e9:.1f} s"
            raise RejectedError(cause, "Count the seconds from its first message.")
        part = copy.copy(self)
        vars(part).pop("alignment", None)
        part.span_ns, part._is_cut = (start_ns, stop_ns), True
        return part

    def without(self, names: Collection[str]) -> Recording:
        """Return the recording without these streams, sharing the samples that it has read.

        Its span is worked out anew, so an earlier `between` is lost. If the lead camera goes, there
        is no lead. With no names, the recording itself is returned.
        """
        if not names:
            return self
        rest = Recording(self.bag, self.rig_file, fallback=self.fallback)
        streams = {name: s for name, s in self.rig.streams.items() if name not in names}
        lead = self.rig.lead if self.rig.lead in streams else None
        rest.rig = self.rig.model_copy(update={"streams": streams, "lead": lead})
        rest.latencies = self.latencies
        rest._read = self._read._replace(
            streams={
                name: stream_samples
                for name, stream_samples in self.samples.items()
                if name in streams
            },
            misfits={
                name: misfit for name, misfit in self._read.misfits.items() if name in streams
            },
        )
        return rest

    def require_one_clock(self) -> OneClock:
        """Return the streams' samples on one clock, or raise a `ClockError` if they share none."""
        return self.clock

    def require_span(self) -> tuple[int, int]:
        """Return the episode's start and stop in ns, which takes reading its samples.

        Raise an error unless its rig file fits it, and its required streams have samples and share
        some time.
        """
        return self.span_ns

    def images(self, name: str, indices: Iterable[int]) -> Iterator[Image]:
        """Read a camera's images at these indices of its series, before any crop or resize."""
        return read_images(self.bag, name, self.series[name], indices, self.fallback)

    @cached_property
    def given_rig(self) -> Rig:
        """Return the rig before any latency that is measured from the motion is filled in.

        It is the rig file's, with the program's tasks and the calibrations in the bag's record,
        though a latency that `--rig` or `--set` gives wins. A policy's and a person's commands are
        left out where another stream passes them on.
        """
        rig = with_tasks(self.rig_file, self.bag.record)
        calibrated = {
            name: {"latency_ms": stored.latency_ms, "calibration": stored.calibration}
            for name, stored in self._calibrated.items()
            if not self._is_latency_given(name)
        }
        return rig.with_keys(calibrated).executed

    @cached_property
    def latencies(self) -> dict[str, Latency]:
        """Return each stream's latency and its origin, from the rig and the bag's sidecar."""
        return latencies(self.given_rig, self.bag.entries)

    @property
    def camera_latencies(self) -> dict[str, Latency]:
        """Return the latencies of the colour and depth cameras alone."""
        return {n: self.latencies[n] for n, stream in self.rig.streams.items() if stream.is_image}

    @property
    def camera_timings(self) -> dict[str, Latency]:
        """Return, by camera, all that is taken off its own times: its latency and any clock offset.

        Only video files have such offsets, and finding them may take reading the recording.
        """
        return {
            n: own for n, own in self.latencies_and_offsets.items() if n in self.camera_latencies
        }

    @property
    def latencies_and_offsets(self) -> dict[str, Latency]:
        """Return, by stream, all that is taken off its own times: its latency and any clock offset.

        Only video files and their logs, each on its own clock, have such offsets. For any other bag
        these are the plain latencies.
        """
        every = dict(self.latencies)
        for name, (offset, method) in self.bag.clock_offsets(self.rig).items():
            estimate = offset.moved(every[name].latency_ms)
            every[name] = Latency(estimate.latency_ms or 0.0, method, estimate)
        return every

    @property
    def blurs_faces(self) -> bool:
        """Tell whether the faces in its images are blurred, as they are by default in videos."""
        return self.rig.faces is Faces.BLUR if self.rig.faces else self.bag.is_of_videos

    @property
    def lead_latency_ms(self) -> float:
        """Return the latency of the camera that sets the steps, or 0 if none does."""
        return self.rig.streams[self.rig.lead].latency_ms if self.rig.lead else 0.0

    @cached_property
    def rig(self) -> Rig:
        """Return the rig that alignment uses, in which measured latencies are filled in."""
        measured = {
            name: {"latency_ms": latency.latency_ms}
            for name, latency in self.latencies.items()
            if latency.is_from_motion
        }
        return self.given_rig.with_keys(measured)

    @cached_property
    def _read(self) -> BagSamples:
        """Read the bag's samples. Raise a `UsageError` for `cut_claps` unless it is of videos."""
        if self.rig.cut_claps and not self.bag.is_of_videos:
            raise UsageError(f"{self.bag} has no sound to find claps in", "Cut it by times.")
        return self.bag.read_samples(self.rig)

    @property
    def samples(self) -> dict[str, Samples]:
        """Return each stream's samples in the order of arrival, with their original stamps."""
        return self._read.streams

    @property
    def misfits(self) -> dict[str, RigsyncError]:
        """Return the error of each stream whose messages do not fit the rig file."""
        if self.bag.draft != self.rig_file.text:
            return self._read.misfits
        hint = "If it is of another robot than the draft, give it apart from those bags."
        misfits = self._read.misfits.items()
        return {name: UsageError(e.cause, f"{e.remedy} {hint}") for name, e in misfits}

    @cached_property
    def clock(self) -> OneClock:
        """Return the samples moved onto one clock, or raise a `ClockError`."""
        # Our own recorder notes a step of its clock, and the checks report that.
        falls_s = self._read.restarts_s if self.bag.is_foreign else {}
        if names := tuple(name for name in self.samples if name in falls_s):
            cause = f"The recorder's clock goes back by {falls_s[names[0]]:.2f} s"
            remedy = "Record one bag for each run, as between resets of a simulator."
            raise ClockError(cause, remedy, names)
        return on_one_clock(self.rig, self.samples)

    @cached_property
    def series(self) -> dict[str, Series]:
        """Return each stream that has a usable sample, sorted by stamp and without repeats.

        Cameras are timed by their exposures where those are known, and have faces blurred if the
        rig asks for it. In a bag that rigsync did not record, stale readings are dropped, and
        commands are filled in before their first message.
        """
        every = {n: self.bag.read_series(self.rig, n, s) for n, s in self.clock.samples.items()}
        usable = {
            name: on_exposures(self.bag, name, series)
            for name, series in every.items()
            if len(series.stamps_ns)
        }
        if self.blurs_faces:
            cameras = (name for name in self.rig.of_kind(Kind.CAMERA) if name in usable)
            usable |= {name: with_faces_blurred(usable[name]) for name in cameras}
        if not self.bag.is_foreign:  # It must align offline as it did live.
            return usable
        fresh = {name: without_stale_readings(name, series) for name, series in usable.items()}
        return with_early_commands(self.rig, fresh)

    @cached_property
    def followers(self) -> Followers:
        """Map each command's (stream, column) to that of the state which it moves, where clear."""
        return followers(self.rig, self.series)

    def texts(self, name: str, steps: Alignment) -> list[str]:
        """Return a text stream's value at each step. It is empty where no message holds yet.

        A stream that has no message at all gives an empty text for every step.
        """
        if name not in self.series:
            return [""] * len(steps.steps_ns)
        match, known = steps.matches[name], self._read.texts[name]
        numbers = self.series[name].values[match.closest, 0].astype(int)
        return [known[n] if valid else "" for n, valid in zip(numbers, match.valid, strict=True)]

    @cached_property
    def origin_ns(self) -> int:
        """Return the time of the first message, from which users count their seconds."""
        return int(self.clock.from_received(np.array([self._read.first_received_ns]))[0])

    @cached_property
    def span_ns(self) -> tuple[int, int]:
        """Return the episode's start and stop: as recorded, or else the span that streams share.

        Raise an error if the rig file does not fit the bag, a required stream has no sample, or the
        streams share no span.
        """
        for error in self.misfits.values():
            raise error
        for name, stream in self.rig.streams.items():
            if stream.required and name not in self.series:
                cause = f"The stream '{name}' has no usable sample on {stream.topic}"
                raise RejectedError(cause, "Record it again, or set 'required: false'.")
        start_ns, stop_ns = shared_span(self.rig, self._stamps_ns, self._at_rest)
        record = self.bag.record
        if record and record.start_ns is not None and not self.bag.is_foreign:
            return record.start_ns, record.stop_ns or stop_ns
        for name, samples in self.samples.items() if stop_ns - start_ns <= 1 else ():
            if samples.has_stuck_stamps:
                cause = f"The stamps of '{name}' stand still while its content changes"
                raise RejectedError(cause, "Give that stream 'stamps: received' in the rig file.")
        if stop_ns <= start_ns:
            raise RejectedError("The streams share no span of time", "Put them on one clock.")
        return start_ns, stop_ns

    @cached_property
    def alignment(self) -> Alignment:
        """Return the steps, and the samples of each stream that belong to each step.

        Raise a `RejectedError` if the samples are spread over an implausibly long time.
        """
        hours = (self.span_ns[1] - self.span_ns[0]) / 3600e9
        count = sum(map(len, self._stamps_ns.values()))
        if hours * 3600 * self.rig.fps > max(MAX_EMPTY_STEPS, 20 * count):
            cause = f"Its {count} samples are spread over {hours:.3g} hours"
            raise RejectedError(cause, "If a clock jumped, set 'stamps: received'; or use --cut.")
        alignment = align(self.rig, self._stamps_ns, *self.span_ns, self._at_rest)
        matches = {
            name: on_new_frames(self.series[name], match, alignment.steps_ns)
            for name, match in alignment.matches.items()
        }
        return Alignment(alignment.steps_ns, matches)

    @property
    def notes(self) -> list[str]:
        """List, in words for the user, everything that reading left out or had to assume.

        This reads and aligns the recording, if that has not been done.
        """
        notes = [note for series in self.series.values() for note in series.notes]
        for name in self.rig.streams:
            if name not in self.series:
                notes.append(f"{name}: no samples, so it is left out")
            elif name in self.samples and set(sources := self.samples[name].stamp_sources) != {
                "header"
            }:
                counts = ", ".join(f"{count} as {source}" for source, count in sources.items())
                notes.append(f"{name}: not every message is timed by its header: {counts}")
        for name, match in self.alignment.matches.items():
            if (filled := (~match.valid).sum()) and self.rig.streams[name].kind is not Kind.TEXT:
                notes.append(f"{name}: {filled} of {len(match.valid)} steps have no sample in time")
        for name, stored in self._calibrated.items():
            filed_ms = self.rig_file.rig.streams[name].latency_ms
            if filed_ms != stored.latency_ms and self.rig_file.rig.streams[name].has_latency:
                winner = "the rig file given" if self._is_latency_given(name) else "the calibration"
                notes.append(
                    f"{name}: calibrated to {stored.latency_ms:g} ms where the rig file says "
                    f"{filed_ms:g} ms; {winner} was used"
                )
        states = ", ".join(self.rig.of_kind(Kind.JOINTS, Kind.POSE, Kind.GRIPPER))
        if states and not self.rig.action_streams and self.rig.action.streams is None:
            setting = f"action: {{streams: [{states}]}}"
            notes.append(f"no command, so no action; '{setting}' takes the next state")
        if self.bag.draft == self.rig_file.text:
            named = {absolute(word) for word in re.findall(r"[\w/.-]+", self.rig_file.text)}
            named |= {topic for stream in self.rig.streams.values() for topic in stream.topics}
            if more := sorted({channel.topic for channel in self.bag.channels} - named):
                notes.append(f"left out, since the draft does not name them: {', '.join(more)}")
        if self.bag.is_foreign and not self._is_cut:
            events = [
                s[[0, -1]] - self.rig.streams[n].latency_ns for n, s in self._stamps_ns.items()
            ]
            head_s = max(self.span_ns[0] - int(np.min(events)), 0) / 1e9
            tail_s = max(int(np.max(events)) - self.span_ns[1], 0) / 1e9
            if max(head_s, tail_s) >= _NOTABLE_CUT_S:
                notes.append(
                    f"cut to the span that the streams share: {head_s:.2f} s from the start "
                    f"and {tail_s:.2f} s from the end"
                )
        return self.bag.warnings + self.clock.notes + notes

    def _is_latency_given(self, name: str) -> bool:
        """Tell whether this call's `--rig` or `--set` gives a latency, which always wins."""
        is_set = any(
            setting.startswith((f"streams.{name}.", f"streams.{name}=")) and "latency_ms" in setting
            for setting in self.rig_file.changes
        )
        return is_set or (self._is_override and self.rig_file.rig.streams[name].has_latency)

    @property
    def _calibrated(self) -> dict[str, StreamRecord]:
        """Return the recorded streams that had a calibration and that the rig still names."""
        stored = self.bag.record.streams if self.bag.record else {}
        return {n: s for n, s in stored.items() if s.calibration and n in self.rig_file.rig.streams}

    @property
    def _at_rest(self) -> dict[str, Flags | None]:
        """Tell which samples of each velocity command are zero. Other streams give None."""
        return {name: series.at_rest for name, series in self.series.items()}

    @property
    def _stamps_ns(self) -> dict[str, Times]:
        """Return, for each stream, the stamps of the samples that were delivered."""
        return {name: series.delivered_ns for name, series in self.series.items()}
