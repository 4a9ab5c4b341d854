"""The simulator's faults, planted in a take. Most strike one stream from START_S to END_S."""

import yaml

from rigsync.spec.rig_file import RigFile
from simulated import simulate

START_S, END_S = 1.2, 2.3
WHOLE, REST = {"start_s": 0, "end_s": 10}, {"end_s": 10}


def during(take, stream, start_s=START_S, end_s=END_S):
    return [message for message in take.of(stream) if start_s <= take.at_s(message) < end_s]


def plant(take, stream, kind, **fault):
    """Simulate `stream` again, with the fault. The take must start on a multiple of 10 s."""
    rig = yaml.safe_load(take.rig_file.text)
    rig["streams"][stream]["driver"]["fault"] = {"kind": kind, "start_s": START_S, "end_s": END_S}
    rig["streams"][stream]["driver"]["fault"] |= fault
    seconds, text = (take.stop_ns - take.start_ns) / 1e9, RigFile(yaml.safe_dump(rig)).text
    faulty = simulate(seconds, start_ns=take.start_ns, text=text, only=stream)
    take.messages = [m for m in take.messages if m.stream != stream] + faulty.messages


def freeze(take, stream):
    plant(take, stream, "frozen")


def _case(stream, kind, check, verdict, at_s=START_S, **fault):
    return (lambda take: plant(take, stream, kind, **fault)), check, stream, verdict, at_s


def _one(rate_hz):
    return {"end_s": START_S + 1 / rate_hz}


# Name: how to plant it, and the check, stream, verdict and start of the finding.
FAULTS = {
    "gap in a camera": _case("wrist", "silent", "gap", "reject"),
    "gap in the lead": _case("top", "silent", "gap", "reject"),
    "gap in joints": _case("arm", "silent", "gap", "reject"),
    "brief gap": _case("ft", "silent", "gap", "pass", end_s=START_S + 0.04),
    "every 13th": _case("top", "loss", "loss", "pass", 0.4, **WHOLE),
    "every 5th": _case("wrist", "loss", "loss", "review", 0.2, every_nth=5, **WHOLE),
    "half rate": _case("arm", "loss", "rate", "review", 0.2, every_nth=2, **WHOLE),
    "empty": _case("ft", "silent", "missing_stream", "reject", None, **WHOLE),
    "empty lead": _case("top", "silent", "missing_stream", "reject", None, **WHOLE),
    "late": _case("ft", "silent", "late_start", "reject", 0.2, start_s=0, end_s=START_S),
    "early": _case("arm", "silent", "early_end", "reject", **REST),
    "duplicates": _case("arm", "duplicates", "duplicate_stamps", "pass"),
    "backward": _case("ft", "backward", "backward_stamps", "pass"),
    "zero stamps": _case("wrist", "zero_stamps", "zero_stamps", "pass"),
    "jump ahead": _case("wrist", "clock_jump", "clock_jump", "reject", size=0.2, **REST),
    "jump back": _case("ft", "clock_jump", "clock_jump", "reject", 1.1, size=-0.1, **REST),
    "drift": _case("ft", "clock_drift", "clock_drift", "review", 0.2, size=0.015, **WHOLE),
    "37 s": _case("arm", "clock_jump", "other_clock", "reject", None, size=37, **WHOLE),
    "nan": _case("arm", "nan", "not_finite", "reject", dimension=1),
    "one nan": _case("arm", "nan", "not_finite", "review", **_one(500)),
    "out of range": _case("arm", "offset", "out_of_range", "reject", size=9),
    "glitch": _case("arm", "offset", "jump", "review", size=0.4, dimension=3, **_one(500)),
    "frozen joints": _case("arm", "frozen", "frozen", "reject"),
    "frozen force": _case("ft", "frozen", "frozen", None),
    "frozen camera": _case("wrist", "frozen", "frozen", "reject"),
    "black": _case("top", "black", "black", "reject"),
    "white": _case("wrist", "saturated", "saturated", "reject"),
    "resized": _case("top", "resized", "size_change", "reject"),
    "cut image": _case("top", "cut_short", "undecodable", "pass", **_one(30)),
    "bad image": _case("top", "corrupt", "undecodable", "reject", **_one(30)),
    "spike": _case("ft", "offset", "force_spike", "review", size=60, dimension=2, **_one(1000)),
    "overload": _case("ft", "swell", "force_envelope", "review", 1.3, size=400, dimension=2),
    "not following": _case(
        "arm", "swell", "tracking", "review", start_s=0.9, end_s=2.6, dimension=2
    ),
}
