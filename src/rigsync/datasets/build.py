"""Build the episodes of a demonstration: features, images and provenance."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigsync.bags.images.footage import read_images
from rigsync.bags.images.image import Image, fit
from rigsync.bags.images.pixels import has_usual_colours, no_image
from rigsync.bags.series import Series, as_stored, values_at
from rigsync.datasets.actions import build_action, is_derived
from rigsync.datasets.episode import CameraTrack, Episode, Packets, Subtasks, Vector, subtasks_in
from rigsync.datasets.retimed import as_in_source
from rigsync.datasets.rollouts import Offers, uncorrected
from rigsync.datasets.timing import episode_timing
from rigsync.episodes.demonstrations import Demonstration
from rigsync.episodes.recording import Recording
from rigsync.quality.inspection import Watcher
from rigsync.spec.errors import RejectedError
from rigsync.spec.rig import RATE_MATCH, Rig
from rigsync.spec.secrets import without_secrets, yaml_without_comments, yaml_without_secrets
from rigsync.spec.vocabulary import Kind, OnGap, Stamps
from rigsync.timing.activity import moving
from rigsync.timing.align import MAX_TIME_ERROR, Alignment, runs, time_error
from rigsync.timing.sampling import Flags, Match, Values
from rigsync.timing.steps import stride

MIN_STEPS = 2


def build_episodes(
    demonstration: Demonstration, recording: Recording, settings: Any, watch: Watcher | None = None
) -> list[Episode]:
    """Build a demonstration's episode, or several if gaps or `only_corrections` split it.

    `recording` is the demonstration's own, already cut and trimmed. Idle ends are dropped if the
    rig file asks, and so is a piece with too few steps. The pieces' ids end in `.0`, `.1` and so
    on. `settings` go into the provenance. Images are read when they are written, and `watch` is
    then shown each one.

    Raise a `RejectedError` if a gap is not allowed, the lead camera is far off its rate, or too few
    steps are usable.
    """
    rig, whole = recording.rig, _without_idle_ends(recording)
    _check_rate(recording)
    gaps = whole.gaps(rig)
    if gaps and rig.on_gap is OnGap.REJECT:
        gap = min(gaps, key=lambda gap: gap.first)
        at_s = (whole.steps_ns[gap.first] - recording.origin_ns) / 1e9
        cause = f"'{gap.stream}' has no sample for {gap.end - gap.first} steps from {at_s:.2f} s"
        raise RejectedError(cause, "Set 'on_gap: split' in the rig file to keep the rest.")
    spare, offers, cuts = int(is_derived(rig)), Offers(recording), uncorrected(recording, whole)
    transforms = [
        *demonstration.transforms,
        *_transforms(rig),
        *_faces(recording),
        *(["Split at gaps"] if gaps else []),
    ]
    if cuts:
        transforms.append("Only the corrections of a rollout")
    gaps += cuts
    pieces = [piece for piece in whole.split(gaps) if len(piece.steps_ns) >= MIN_STEPS + spare]
    if not pieces:
        raise RejectedError(f"It has fewer than {MIN_STEPS} usable steps", "Record it again.")
    if demonstration.reworded_from:
        transforms.insert(0, "Task reworded")
    if demonstration.trimmed != demonstration.bounds:
        transforms.append("Trimmed in review")
    episodes = []
    for number, piece in enumerate(pieces):
        part = piece[: len(piece.steps_ns) - spare]
        values = values_at(recording.series, part)
        following = values_at(recording.series, piece[spare:])
        action, meaning = build_action(rig, values, following, recording.followers)
        vectors = _observations(recording, part, values) | ({"action": action} if action else {})
        provenance = _provenance(demonstration, recording, part) | {"settings": settings}
        episode = Episode(
            id=f"{demonstration.record.episode_id}.{number}"
            if gaps
            else demonstration.record.episode_id,
            task=demonstration.record.instruction,
            outcome=demonstration.record.outcome.value,
            robot=rig.rig.robot,
            fps=rig.fps,
            steps=len(part.steps_ns),
            vectors=vectors | offers.vectors(part, values) | _sync_columns(recording, part),
            cameras=_cameras(recording, part, watch),
            provenance=provenance | {"transforms": transforms, "action": meaning},
            action=meaning,
            is_cut_short=bool(piece.steps_ns[-1] != whole.steps_ns[-1]),
            texts=_texts(recording, part),
            subtasks=_subtasks(demonstration, part),
        )
        episodes.append(as_in_source(episode, recording, part))
    return episodes


def _check_rate(recording: Recording) -> None:
    """Reject a recording whose lead camera is so far off its rate that time would bend."""
    rig, steps_ns = recording.rig, recording.alignment.steps_ns
    if rig.lead and time_error(steps_ns, rig.fps) > MAX_TIME_ERROR:
        rate_hz = 1e9 / np.median(np.diff(recording.series[rig.lead].stamps_ns))
        declared_hz = rig.streams[rig.lead].rate_hz
        cause = f"The lead '{rig.lead}' runs at {rate_hz:.1f} Hz, not at {declared_hz:g} Hz"
        raise RejectedError(cause, "Correct its 'rate_hz', and keep 'fps' at or below it.")


def _without_idle_ends(recording: Recording) -> Alignment:
    """Return the steps, with the stillness at either end cut down to the rig's `trim_idle_s`.

    Without that setting, or without a state or command, all steps are returned. Raise a
    `RejectedError` if nothing moves at all.
    """
    rig, whole = recording.rig, recording.alignment
    if rig.trim_idle_s is None or not len(whole.steps_ns):
        return whole
    values = values_at(recording.series, whole)
    watched = [rows for name, rows in values.items() if not rig.streams[name].is_vector]
    if not watched:
        return whole
    active = np.flatnonzero(moving(np.hstack(watched), rig.fps))
    if not len(active):
        raise RejectedError("Nothing moves in it", "Remove 'trim_idle_s' to keep it.")
    margin = round(rig.trim_idle_s * rig.fps)
    return whole[max(active[0] - margin, 0) : active[-1] + 1 + margin]


def _observations(
    recording: Recording, part: Alignment, values: dict[str, Values]
) -> dict[str, Vector]:
    """Join the values of the streams into the dataset's observation features, by feature."""
    rig, vectors = recording.rig, {}
    values = values | {
        name: recording.series[name].windows(part.matches[name].closest)
        for name in values
        if rig.streams[name].window > 1
    }
    for feature, names in rig.features.items():
        if streams := {name: rig.streams[name] for name in names if name in values}:
            vectors[feature] = Vector(
                tuple(column for name in streams for column in rig.column_names(name)),
                tuple(unit for s in streams.values() for unit in s.field_units * s.window),
                np.hstack([values[name] for name in streams]).astype(np.float32),
                tuple(name for name, s in streams.items() for _ in s.fields * s.window),
            )
    return vectors


def _texts(recording: Recording, part: Alignment) -> dict[str, list[str]]:
    """Return each text stream's value at every step, by feature."""
    return {
        feature: recording.texts(name, part)
        for feature, (name, *_) in recording.rig.features.items()
        if recording.rig.streams[name].kind is Kind.TEXT
    }


def _subtasks(demonstration: Demonstration, part: Alignment) -> Subtasks:
    """Return the first step and the text of each of a demonstration's subtasks within these steps.

    The episode's task fills any time before the first. With no subtask there, the result is empty.
    """
    texts = ["", *(subtask.text for subtask in demonstration.record.subtasks)]
    starts_ns = np.array([subtask.start_ns for subtask in demonstration.record.subtasks], np.int64)
    begun = np.searchsorted(starts_ns, part.steps_ns, side="right")
    return subtasks_in(demonstration.record.instruction, [texts[n] for n in begun])


def _sync_columns(recording: Recording, part: Alignment) -> dict[str, Vector]:
    """Build the `sync.` features: each stream's stamp, skew and validity at every step."""
    names = tuple(n for n in part.matches if recording.rig.streams[n].kind is not Kind.TEXT)
    matches = [part.matches[name] for name in names]
    stamps = [recording.series[name].stamps_ns[part.matches[name].closest] for name in names]
    columns: dict[str, tuple[str, list[Any]]] = {
        "sync.stamp_ns": ("ns", stamps),
        "sync.skew_ms": ("ms", [(match.skew_ns / 1e6).astype(np.float32) for match in matches]),
        "sync.valid": ("1", [match.valid for match in matches]),
    }
    return {
        key: Vector(names, (unit,) * len(names), np.stack(values, axis=1))
        for key, (unit, values) in columns.items()
    }


def _cameras(
    recording: Recording, part: Alignment, watch: Watcher | None
) -> dict[str, CameraTrack]:
    """Describe each camera's images at the steps, by stream."""
    return {
        name: _camera(recording, name, match, watch)
        for name, match in part.matches.items()
        if recording.rig.streams[name].is_image
    }


def _camera(recording: Recording, name: str, match: Match, watch: Watcher | None) -> CameraTrack:
    """Describe one camera's images at the steps.

    The first image is decoded now, for its size, and the rest only when they are written. Steps in
    a gap that is too long to fill get a placeholder image.
    """
    stream = recording.rig.streams[name]
    series, indices = as_stored(recording.series[name], match)
    absent = np.zeros(len(indices), bool)
    for first, end in runs(~match.valid):
        absent[first:end] = end - first > recording.rig.max_fill_steps
    images = partial(_images, recording, name, series, indices, absent, watch)
    frame = next(images()).frame
    packets = None
    is_unchanged = has_usual_colours(frame) and not absent.any()  # A crop or resize gives RGB.
    if (video := series.video) and is_unchanged and any(video.copyable(indices.tolist())):
        packets = Packets(video.copy_codec, video.longest_group)
    is_depth = stream.kind is Kind.DEPTH
    far_m = recording.rig.checks.depth_range_m[1]
    return CameraTrack(frame.height, frame.width, is_depth, images, packets, far_m, stream.crop)


def _images(
    recording: Recording,
    name: str,
    series: Series,
    indices: NDArray[np.intp],
    absent: Flags,
    watch: Watcher | None,
    first: int = 0,
) -> Iterator[Image]:
    """Yield a camera's cropped and resized image for each step from `first` on.

    `indices` has each step's index in `series`. A step that is flagged `absent` gets a placeholder.
    After each is used, `watch` is shown the original image, unless reading has decoded them all.
    """
    stream, wanted = recording.rig.streams[name], indices[first:].tolist()
    images = read_images(recording.bag, name, series, wanted, recording.fallback)
    for index, is_absent, image in zip(wanted, absent[first:], images, strict=True):
        fitted = fit(image, stream)
        yield Image(no_image(*fitted.size, stream.kind is Kind.DEPTH)) if is_absent else fitted
        if series.image_facts is not None:
            continue
        # Afterwards, so that an image that the writer has decoded is not decoded again.
        if watch:
            watch(name, index, image)
        elif index == wanted[-1] or recording.bag.holds_latest_frames:
            # A stored verdict may end just before the last image. A dataset's has missed damage if
            # reading could not decode them all.
            image.preview()


def _transforms(rig: Rig) -> Iterator[str]:
    """Describe each change that the rig file asks for, for the provenance and the card."""
    lead_hz = rig.streams[rig.lead].rate_hz if rig.lead else None
    if lead_hz and lead_hz > (1 + RATE_MATCH) * rig.fps:
        yield f"Taken at {rig.fps} fps from a {lead_hz:g} Hz camera"
    yield from _unevenness(rig)
    for name, stream in rig.streams.items():
        if stream.stamps is not Stamps.HEADER:
            how = "translated" if stream.stamps is Stamps.TRANSLATE else "taken"
            yield f"{name}: stamps {how} from receive times"
        if stream.crop:
            yield "{0}: cropped to {3}x{4} from ({1}, {2})".format(name, *stream.crop)
        if stream.size:
            yield "{}: resized to {}x{}".format(name, *stream.size)
    for name in rig.action_streams:
        if rig.streams[name].kind is not Kind.COMMAND:
            yield f"Action derived from the next state of {name}"
    if rig.action.delta:
        yield "Action made relative to the state"
    if rig.action_shift_ms:
        yield f"Commands taken {rig.action_shift_ms:g} ms after each step"
    if rig.cut_claps:
        yield "Cut to the time between the claps"
    if rig.trim_idle_s is not None:
        yield f"Idle start and end trimmed to {rig.trim_idle_s:g} s"


def _faces(recording: Recording) -> Iterator[str]:
    """Yield a line for the provenance on whether faces were blurred, where people are expected.

    A copy of a dataset repeats its source's line. A robot's bag that is not blurred gives none.
    """
    if recording.blurs_faces:
        yield "Faces blurred by a detector, which can miss some"
    elif recording.bag.is_of_videos:
        yield "Faces NOT blurred (--keep-faces): people may be recognisable"
    elif ancestry := recording.bag.ancestry:  # A copy shows the faces as its source did.
        yield from (text for text in ancestry.transforms if text.startswith("Faces "))


def _unevenness(rig: Rig) -> Iterator[str]:
    """Describe the uneven steps that result where the lead's rate is no multiple of the fps."""
    if rig.lead and (rate_hz := rig.streams[rig.lead].rate_hz) and not stride(rig):
        short_ms = rate_hz // rig.fps * 1e3 / rate_hz
        rates = range(round(rate_hz), 0, -1)
        fitting = [fps for fps in rates if stride(rig.model_copy(update={"fps": fps}))]
        yield (
            f"Uneven steps: {short_ms:.0f} and {short_ms + 1e3 / rate_hz:.0f} ms apart, labelled "
            f"{1e3 / rig.fps:.0f}. The fps that fit are {', '.join(map(str, fitting)) or 'none'}"
        )


def _provenance(
    demonstration: Demonstration, recording: Recording, part: Alignment
) -> dict[str, Any]:
    """Gather, as JSON data, what traces an episode back to its bag, record, rig file and timing.

    The rig file loses its comments and secrets. Names of people and hosts are still in it.
    """
    streams, path = {}, recording.bag.path
    notes = [note.replace(str(path), path.name) for note in recording.notes]  # It may name a user.
    for name, match in part.matches.items():
        streams[name] = {
            "stamps_from": own.stamp_sources if (own := recording.samples.get(name)) else {},
            "latency_ms": recording.rig.streams[name].latency_ms,
            "invalid_steps": int((~match.valid).sum()),
        }
        if recording.rig.streams[name].is_image:
            reused = (np.diff(match.closest) == 0) & match.valid[1:]
            streams[name]["reused_frames"] = int(reused.sum())
    return {
        "bag": {"name": recording.bag.path.resolve().name, "sha256": recording.bag.checksums},
        "record": demonstration.record.model_dump(mode="json"),
        "rig_file": yaml_without_comments(yaml_without_secrets(recording.rig_file.text)),
        "rig_changes": list(map(without_secrets, recording.rig_file.changes)),
        "first_step_ns": int(part.steps_ns[0]),
        "last_step_ns": int(part.steps_ns[-1]),
        "streams": streams,
        "timing": episode_timing(recording, part),
        "notes": [*notes, *_unevenness(recording.rig)],
    } | ({"reworded_from": demonstration.reworded_from} if demonstration.reworded_from else {})
