"""Faults to plant in a simulated take. Each strikes one stream from START_S to END_S."""

import copy

import cv2
import numpy as np

START_S, END_S = 1.2, 2.3


def during(take, stream, start_s=START_S, end_s=END_S):
    return [message for message in take.of(stream) if start_s <= take.at_s(message) < end_s]


def lose(take, messages):
    gone = set(map(id, messages))
    take.messages = [message for message in take.messages if id(message) not in gone]


def paint(take, stream, level, shape=(48, 64, 3)):
    rng = np.random.default_rng(0)
    for message in during(take, stream):
        pixels = (level + rng.normal(0, 1, shape)).clip(0, 255).astype(np.uint8)
        message.data.data = cv2.imencode(".jpg", pixels)[1].ravel()


def freeze(take, stream):
    first, *rest = during(take, stream)
    for message in rest:
        header, message.data = message.data.header, copy.copy(first.data)
        message.data.header = header


def restamp(messages, stamp_of):
    for message, stamp_ns in [(message, stamp_of(message)) for message in messages]:
        message.stamp_ns = stamp_ns


def offset(messages, joint, by):
    for message in messages:
        message.data.position = message.data.position + by * np.eye(7)[joint]


def push(messages, newtons_of):
    for n, message in enumerate(messages):
        message.data.wrench.force.z += newtons_of(n / max(len(messages) - 1, 1))


def garble(take, stream, keep_end):
    for message in during(take, stream)[:1]:
        data = message.data.data
        message.data.data = np.concatenate([data[:100], data[len(data) - 2 * keep_end :]])


def swap(messages):
    for first, second in zip(messages[::20], messages[1::20], strict=False):
        first.log_ns, second.log_ns = second.log_ns, first.log_ns


def jam(take):
    messages = during(take, "arm", START_S - 0.3, END_S + 0.3)
    for message, share in zip(messages, np.hanning(len(messages)), strict=True):
        offset([message], 2, 0.9 * min(1, 2 * share))


# Name: how to plant it, and the check, stream, verdict and start of the finding.
FAULTS = {
    "gap in a camera": (lambda t: lose(t, during(t, "wrist")), "gap", "wrist", "reject", START_S),
    "gap in the lead": (lambda t: lose(t, during(t, "top")), "gap", "top", "reject", START_S),
    "gap in joints": (lambda t: lose(t, during(t, "arm")), "gap", "arm", "reject", START_S),
    "brief gap": (lambda t: lose(t, during(t, "ft")[:40]), "gap", "ft", "review", START_S),
    "every 13th": (lambda t: lose(t, t.of("top")[12::13]), "loss", "top", "review", 0.4),
    "half rate": (lambda t: lose(t, t.of("arm")[::2]), "rate", "arm", "review", 0.2),
    "empty": (lambda t: lose(t, t.of("ft")), "missing_stream", "ft", "reject", None),
    "empty lead": (lambda t: lose(t, t.of("top")), "missing_stream", "top", "reject", None),
    "late": (lambda t: lose(t, during(t, "ft", -1, START_S)), "late_start", "ft", "reject", 0.2),
    "early": (lambda t: lose(t, during(t, "arm", END_S, 9)), "early_end", "arm", "reject", END_S),
    "duplicates": (
        lambda t: t.messages.extend(map(copy.copy, during(t, "arm")[::9])),
        "duplicate_stamps",
        "arm",
        "review",
        START_S,
    ),
    "backward": (lambda t: swap(during(t, "ft")), "backward_stamps", "ft", "review", START_S),
    "zero stamps": (
        lambda t: restamp(during(t, "wrist"), lambda m: 0),
        "zero_stamps",
        "wrist",
        "review",
        START_S,
    ),
    "jump ahead": (
        lambda t: restamp(during(t, "wrist", START_S, 9), lambda m: m.stamp_ns + 2 * 10**8),
        "clock_jump",
        "wrist",
        "reject",
        START_S,
    ),
    "jump back": (
        lambda t: restamp(during(t, "ft", START_S, 9), lambda m: m.stamp_ns - 10**8),
        "clock_jump",
        "ft",
        "reject",
        START_S - 0.1,
    ),
    "drift": (
        lambda t: restamp(t.of("ft"), lambda m: m.stamp_ns + t.at_s(m) * 1.5e7),
        "clock_drift",
        "ft",
        "review",
        0.2,
    ),
    "37 s": (
        lambda t: restamp(t.of("arm"), lambda m: m.stamp_ns + 37 * 10**9),
        "other_clock",
        "arm",
        "reject",
        None,
    ),
    "nan": (lambda t: offset(during(t, "arm"), 1, np.nan), "not_finite", "arm", "reject", START_S),
    "one nan": (
        lambda t: offset(during(t, "arm")[:1], 1, np.nan),
        "not_finite",
        "arm",
        "review",
        START_S,
    ),
    "out of range": (
        lambda t: offset(during(t, "arm"), 0, 9),
        "out_of_range",
        "arm",
        "reject",
        START_S,
    ),
    "glitch": (lambda t: offset(during(t, "arm")[:1], 3, 0.4), "jump", "arm", "review", START_S),
    "frozen joints": (lambda t: freeze(t, "arm"), "frozen", "arm", "reject", START_S),
    "frozen force": (lambda t: freeze(t, "ft"), "frozen", "ft", None, START_S),
    "frozen camera": (lambda t: freeze(t, "wrist"), "frozen", "wrist", "reject", START_S),
    "black": (lambda t: paint(t, "top", 2), "black", "top", "reject", START_S),
    "white": (lambda t: paint(t, "wrist", 255), "saturated", "wrist", "reject", START_S),
    "resized": (
        lambda t: paint(t, "top", 99, (96, 128, 3)),
        "size_change",
        "top",
        "reject",
        START_S,
    ),
    "cut picture": (lambda t: garble(t, "top", False), "undecodable", "top", "review", START_S),
    "bad picture": (lambda t: garble(t, "top", True), "undecodable", "top", "reject", START_S),
    "spike": (
        lambda t: push(during(t, "ft")[:1], lambda _: 60),
        "force_spike",
        "ft",
        "review",
        START_S,
    ),
    "overload": (
        lambda t: push(during(t, "ft"), lambda x: 400 * np.sin(np.pi * x)),
        "force_envelope",
        "ft",
        "review",
        START_S + 0.1,
    ),
    "not following": (jam, "tracking", "arm", "review", START_S),
}
