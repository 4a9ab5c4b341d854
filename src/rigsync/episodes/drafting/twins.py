"""One camera or sensor under several topics is taken once."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from rigsync.bags.samples import Samples
from rigsync.episodes.drafting.survey import Guess, Topic

_FILLER = re.compile(
    r"images?|raw|rect|colou?r|rgb|mono|compressed(depth)?|ffmpeg|foxglove|theora|zstd|h26[45]|video|data"
)
_TRANSPORT = re.compile(r"/(compressed|compressedDepth|ffmpeg|foxglove|theora|zstd|h26[45])$")


def telling_words(topic: str) -> list[str]:
    """Return the words of a topic's name that tell it from others, without common filler."""
    return [word for word in re.findall(r"[a-z0-9]+", topic.lower()) if not _FILLER.fullmatch(word)]


def drop_twins(
    guesses: list[Guess],
    topics: dict[str, Topic],
    samples: dict[str, Samples],
    has_colour: Callable[[Guess], bool | None],
) -> None:
    """Mark as `unused` each guess that repeats the camera or sensor of a better one.

    The best is readable, complete, in colour, and compressed. Once a camera is kept, a guess with
    no samples is marked too. `has_colour` gives None for images that cannot be read.
    """
    longest_ns = max(
        (np.ptp(topic_samples.received_ns) for topic_samples in samples.values()), default=0
    )

    def rank(guess: Guess) -> tuple[object, ...]:
        own = samples.get(guess.name)
        colour = has_colour(guess) if own else None
        is_whole = own is not None and np.ptp(own.received_ns) > 0.8 * longest_ns
        rivals = (len(samples.get(g.name, ())) for g in guesses if _base(g) == _base(guess))
        is_thinned = len(own or ()) < 0.9 * max(rivals)
        is_raw = not _TRANSPORT.search(guess.topic)
        return colour is None, not is_whole, not colour, is_thinned, is_raw, len(guess.topic)

    kept: list[Guess] = []
    for guess in sorted(guesses, key=rank):
        if twin := next((g for g in kept if _are_twins(g, guess, topics, samples)), None):
            guess.unused = f"repeats {twin.topic}"
        elif guess.name not in samples and any(g.is_image for g in kept):
            guess.unused = topics[guess.topic].problem.rstrip(".") or "no messages"
        else:
            kept.append(guess)


def _are_twins(a: Guess, b: Guess, topics: dict[str, Topic], samples: dict[str, Samples]) -> bool:
    """Tell whether two streams carry the same data, as a camera's raw and compressed topics do."""
    if a.is_image and _base(a) == _base(b):
        return True
    if a.kind != b.kind or not {a.name, b.name} <= samples.keys():
        return False
    ours, theirs = samples[a.name], samples[b.name]
    common, rows, others = np.intersect1d(ours.stamps_ns, theirs.stamps_ns, return_indices=True)
    if len(common) < min(len(ours), len(theirs)) / 2:
        return False
    if not a.is_image:
        return np.array_equal(ours.values[rows], theirs.values[others])
    # Cameras on one trigger share their stamps too, so the names or the frames must agree.
    short, long = sorted((telling_words(g.topic) for g in (a, b)), key=len)
    if short == long:
        return True
    first = (topics[g.topic].examples[0] for g in (a, b))
    frames = {getattr(getattr(message, "header", message), "frame_id", "") for message in first}
    is_named_alike = long[len(long) - len(short) :] == short or long[: len(short)] == short
    is_copy = np.array_equal(ours.values[rows, -1], theirs.values[others, -1])
    return is_copy and (is_named_alike or (len(frames) == 1 and "" not in frames))


def _base(guess: Guess) -> str:
    """Return a guess's topic without its image transport suffix, such as '/compressed'."""
    return _TRANSPORT.sub("", guess.topic)
