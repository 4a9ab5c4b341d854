"""Draft the rig file of one bag.

A draft makes no stream optional, and takes units only from the message type.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rigsync.bags.bag import Bag
from rigsync.bags.images.footage import read_images, read_series
from rigsync.bags.messages.definitions import layouts_of
from rigsync.bags.one_clock import FUTURE_NS, ClockError, on_one_clock, stamp_leads_ns
from rigsync.bags.samples import Samples
from rigsync.bags.series import Series, to_series
from rigsync.episodes.drafting.by_type import guess_by_type
from rigsync.episodes.drafting.depth import judge_depth
from rigsync.episodes.drafting.rates import choose_steps, set_rate
from rigsync.episodes.drafting.roles import MovingStream, Pair, Roles
from rigsync.episodes.drafting.spool import Spool
from rigsync.episodes.drafting.survey import Guess, Topic, survey
from rigsync.episodes.drafting.text import name_streams, rig_text, summary
from rigsync.episodes.drafting.twins import drop_twins
from rigsync.spec.errors import DataError
from rigsync.spec.rig import TAKEN_FEATURES, Rig
from rigsync.spec.rig_file import RigFile
from rigsync.spec.stream import Stream
from rigsync.spec.yaml_file import YamlFile
from rigsync.timing.likeness import Track

DRAFT_ORIGIN = "The drafted rig file"
_JOINT_DATA = re.compile(
    "joint|motor|servo|actuator|qpos|low_?(state|cmd)|(arm|robot|gripper)_?stat", re.IGNORECASE
)


@dataclass(frozen=True)
class Draft:
    """`questions` are what the data cannot decide. While there is one, the text is no rig file."""

    text: str
    topics: frozenset[str]
    summary: list[str]
    questions: list[str]
    has_motion: bool  # a state or a command


@lru_cache(maxsize=16)
def drafted_rig_file(text: str, changes: tuple[str, ...] = ()) -> RigFile:
    """Parse the text of a drafted rig file, with KEY=VALUE `changes`. The result is cached.

    Raise a `DataError` if a stream in the text is still `undecided`, whatever the changes say.
    """
    streams = YamlFile(text, DRAFT_ORIGIN).data["streams"].values()
    if questions := [stream["undecided"] for stream in streams if "undecided" in stream]:
        remedy = "Write the draft with `rigsync init BAG > rig.yaml`, decide there, and give --rig."
        raise DataError(". ".join(questions), remedy)
    return RigFile(text, DRAFT_ORIGIN, changes)


def draft_rig(bag: Bag, definitions: str | None = None) -> Draft:
    """Draft a rig file from one scan of a bag. `definitions` is where its .msg files lie.

    The draft may leave questions for the user, and cannot be used until those are settled. Raise a
    `DataError` if no stream of numbers or images is found.
    """
    with tempfile.TemporaryFile(buffering=0) as file:
        return _draft(bag, Spool(bag, file), definitions)


def _draft(bag: Bag, spool: Spool, definitions: str | None) -> Draft:
    """Draft a rig file for a foreign bag from its topics and from how their values move.

    Raise a `DataError` if no stream of numbers or images is found.
    """
    topics = {topic.name: topic for topic in survey(bag, spool.scan(), definitions)}
    guesses = [guess for topic in topics.values() for guess in guess_by_type(topic)]
    used = [guess for guess in guesses if not guess.unused]
    for guess in used if definitions else ():
        channel = topics[guess.topic].channel
        if not channel.definition and not layouts_of(channel.type, "", None):
            guess.keys["definitions"] = definitions
    name_streams(used)
    rig, samples = _read(spool, [guess for guess in used if topics[guess.topic].examples])

    moving = [g for g in used if g.kind in ("joints", "pose", "command")]
    others = [guess for guess in used if guess not in moving]
    drop_twins(others, topics, samples, partial(_has_colour, bag, rig, samples))
    series = {
        name: to_series(rig, name, stream_samples) for name, stream_samples in samples.items()
    }
    series = {
        name: stream_series
        for name, stream_series in series.items()
        if len(stream_series.stamps_ns)
    }
    for guess in used:
        if guess.name not in series and not guess.is_image:
            guess.unused = guess.unused or "no usable message"
        elif guess.name in series:
            set_rate(guess, series[guess.name])
    tracks = [MovingStream(g, _track(g, series[g.name])) for g in moving if not g.unused]
    pairs = Roles(tracks).pairs()
    others = sorted((g for g in others if not g.unused), key=lambda g: g.kind != "camera")
    images = [guess for guess in others if guess.is_image]
    states, commands = [p.state for p in pairs if p.state], [p.command for p in pairs if p.command]
    streams = [*images, *states, *(g for g in others if g not in images), *commands]
    top = Guess("", {})
    for guess in images:
        if guess.kind == "depth" and guess.name in series:
            with contextlib.suppress(DataError):
                frames = read_series(bag, rig, guess.name, samples[guess.name])
                judge_depth(bag, top, guess, frames, topics[guess.topic])
    if images and not pairs:
        unused = [topic for topic in topics.values() if all(g.topic != topic.name for g in streams)]
        _ask_about_unused_joints(images[0], unused, guesses)
    choose_steps(top, streams)
    name_streams(streams)
    _set_action(top, pairs)
    for number, guess in enumerate(g for g in streams if g.kind in ("text", "vector")):
        feature = guess.name if guess.kind == "text" else f"observation.{guess.name}"
        if re.fullmatch(TAKEN_FEATURES, feature):
            guess.set(
                "feature", f"{guess.kind}_{number}", f"datasets keep '{feature}' for their own"
            )
    left_out = {g.topic: g.unused for g in guesses if g.unused}
    left_out = {t: why for t, why in left_out.items() if all(g.topic != t for g in streams)}
    if not any(guess.kind != "text" for guess in streams):
        raise _nothing_known(bag, left_out)
    questions = [guess.keys["undecided"] for guess in streams if "undecided" in guess.keys]
    text, description = rig_text(top, streams, left_out), summary(streams, pairs, left_out)
    return Draft(
        text, frozenset(guess.topic for guess in streams), description, questions, bool(pairs)
    )


def _nothing_known(bag: Bag, left_out: dict[str, str]) -> DataError:
    """Make the error for a bag in which no stream could be guessed, saying what it holds."""
    if bag.warnings and not left_out:
        return DataError(f"No message can be read: {bag.warnings[0]}", "Copy the whole bag again.")
    held = "; ".join(f"{topic} ({why})" for topic, why in list(left_out.items())[:5])
    cause = f"{bag.path} has no camera, state or command. It holds: {held or 'nothing'}"
    return DataError(cause, "Write a rig file that names its numbers by 'field', and give --rig.")


def _read(spool: Spool, guesses: list[Guess]) -> tuple[Rig, dict[str, Samples]]:
    """Read the guessed streams, and return a provisional rig and their samples on one clock.

    A stream whose stamps are stuck, on another clock or in the future gets a `stamps` key in its
    guess, so that it is timed by its messages' arrival.
    """

    def rig() -> Rig:
        streams = {}
        for guess in guesses:
            keys = {"topic": guess.topic} | guess.keys
            if guess.role == "command":
                keys = {"space": "joint_position"} | keys | {"kind": "command"}
            streams[guess.name] = Stream.model_validate(keys)
        return Rig.model_construct(fps=1, streams=streams)

    by_name = {guess.name: guess for guess in guesses}
    samples = spool.samples(rig())
    for name, stream_samples in samples.items():
        if stream_samples.has_stuck_stamps:
            by_name[name].set("stamps", "received", "its stamps repeat while its content changes")
            samples[name] = stream_samples.as_received()
    try:
        clock = on_one_clock(rig(), samples)
    except ClockError as error:
        for name in error.streams:
            by_name[name].set("stamps", "translate", "it is on another clock than the rest")
        clock = on_one_clock(rig(), samples)
    leads_ns = stamp_leads_ns(rig(), clock.as_received())
    ahead = [name for name, lead_ns in leads_ns.items() if lead_ns > FUTURE_NS]
    # Streams that are all equally ahead agree with each other: the recorder's clock was behind.
    if ahead and np.ptp([leads_ns.get(name, 0) for name in samples]) > 2 * FUTURE_NS:
        for name in ahead:
            why = f"its stamps lie {leads_ns[name] / 1e9:.2f} s after their arrival"
            by_name[name].set("stamps", "translate", why)
        clock = on_one_clock(rig(), samples)
    return rig(), clock.samples


def _has_colour(bag: Bag, rig: Rig, samples: dict[str, Samples], guess: Guess) -> bool | None:
    """Tell whether a camera's middle image has any colour. None if it cannot be read.

    A stream that is no camera gives False.
    """
    if not guess.is_image:
        return False
    try:
        series = read_series(bag, rig, guess.name, samples[guess.name])
        (image,) = read_images(bag, guess.name, series, [len(series.stamps_ns) // 2])
        return bool(np.ptp(image.frame.to_ndarray(format="rgb24"), axis=2).max() > 4)
    except (DataError, IndexError):
        return None


def _track(guess: Guess, series: Series) -> Track:
    """Return a stream's motion without lone spikes, and with angles unwrapped.

    Joints that wrap round are marked `continuous` in the guess, whose `units` become degrees if
    they wrap at 360.
    """
    values = series.values.copy()
    if len(values) > 20 and "rate_hz" in guess.keys:
        around = sliding_window_view(np.pad(values, [(1, 1), (0, 0)], "edge"), 3, axis=0)
        values = np.median(around, axis=2)
    for column, joint in enumerate(guess.keys.get("joints", ())):
        leaps, span = np.abs(np.diff(values[:, column])), np.ptp(values[:, column])
        for turn in 2 * np.pi, 360:
            is_wrap = leaps > turn / 2
            if (
                is_wrap.any()
                and span < 1.001 * turn
                and leaps[is_wrap].min() > 0.9 * turn
                and np.median(leaps) < 0.05 * turn
                and np.mean(leaps[~is_wrap] > 0) > 0.05
            ):
                values[:, column] = np.unwrap(values[:, column], period=turn)
                turning = [*guess.keys.get("continuous", ()), joint]
                guess.set("continuous", turning, "it wraps round")
                if turn == 360:
                    guess.set("units", "deg", "it wraps round at 360")
                break
    return Track(series.stamps_ns, values, None if guess.array else series.stream.fields)


def _ask_about_unused_joints(camera: Guess, topics: list[Topic], guesses: list[Guess]) -> None:
    """Mark the guess `camera` as undecided if any of these unused topics may hold joints.

    A bag with joint data that we cannot find must not pass for one of images alone.
    """
    unknown = {guess.topic for guess in guesses if guess.is_tentative}
    names = [
        topic.name
        for topic in topics
        if topic.count > 1
        and (topic.name in unknown or _JOINT_DATA.search(f"{topic.name} {topic.type}"))
        and not re.search("Image|CameraInfo|String", topic.type)
    ]
    if names:
        camera.keys["undecided"] = (
            f"No state was found, but {', '.join(names[:5])} may hold joints. Add a stream with "
            "'kind: joints', its 'joints' and their 'field', or give --definitions if the bag "
            "lacks that type. For a dataset of images alone, keep it as it is"
        )


def _set_action(top: Guess, pairs: list[Pair]) -> None:
    """Set each guessed command's `follows` to the state that it drives.

    If a state stands in for a missing command, also list the action's streams in `top`, the draft's
    top-level keys.
    """
    for pair in pairs:
        if pair.state and pair.command:
            pair.command.keys["follows"] = pair.state.name
    if any(pair.is_derived for pair in pairs):
        why = "a state here has no command, so its next value is its action"
        top.set("action", {"streams": [pair.action.name for pair in pairs if pair.action]}, why)
