"""The alignment rule against a plain slow version, and live against offline."""

import math
from fractions import Fraction

import numpy as np
import pytest

from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.timing.align import align, shared_span
from rigsync.timing.live import LiveAligner
from rigsync.timing.sampling import Sampler, blend

EPOCH = 1_790_000_000 * 10**9
MS = 10**6


def make_rig(lead_hz=30, fps=30, lead="top", streams=None, **settings):
    joints = {"joints": ["a"]}
    usual = {
        "top": {"kind": "camera", "rate_hz": lead_hz, "latency_ms": 40},
        "side": {"kind": "camera", "rate_hz": 30, "latency_ms": 70},
        "arm": {"kind": "joints", "rate_hz": 200, "latency_ms": 3, **joints},
        "leader": {"kind": "command", "space": "joint_position", **joints},
    }
    streams = {n: {"topic": n, **s, **(streams or {}).get(n, {})} for n, s in usual.items()}
    identity = {"id": "r", "robot": "r"}
    return Rig.model_validate(
        {"schema": 1, "rig": identity, "fps": fps, "lead": lead, "streams": streams, **settings}
    )


def steady(rate_hz, seconds=3.0, start_ms=0):
    return EPOCH + start_ms * MS + (np.arange(int(seconds * rate_hz)) * 1e9 / rate_hz).astype(int)


def random_case(seed):
    """A rig and ragged stamps, on a coarse grid in some cases so that ties happen."""
    rng = np.random.default_rng(seed)
    lead_hz, fps = [(30, 30), (29.97, 30), (60, 30), (30, 10), (30, 20), (50, 15)][seed % 6]
    rig = make_rig(
        lead_hz,
        fps,
        None if seed % 7 == 0 else "top",
        {"leader": {"rate_hz": 50}} if seed % 2 else {},
        action_shift_ms=int(rng.choice([0, 80, -30])),
        max_wait_ms=60,
    )
    grid = int(rng.choice([1, MS]))
    stamps = {}
    for name, stream in rig.streams.items():
        rate_hz = stream.rate_hz or 20
        times = steady(rate_hz, start_ms=int(rng.integers(-200, 400)))
        times = times + (rng.normal(0, rng.choice([0.01, 0.2]), len(times)) * 1e9 / rate_hz).astype(
            int
        )
        hole = EPOCH + rng.integers(0, 3000) * MS
        keep = (rng.random(len(times)) > 0.05) & ((times < hole) | (times > hole + 200 * MS))
        stamps[name] = np.unique(times[keep] // grid * grid)
    return rig, stamps, EPOCH + 200 * MS, EPOCH + 2700 * MS


def slow_steps(rig, frames, start, stop):
    interval = round(1e9 / rig.fps)
    rate = rig.streams["top"].rate_hz
    every = round(rate / rig.fps)
    steps = []
    if rig.lead and abs(rate - every * rig.fps) <= 0.01 * rate:
        half, previous = interval // (2 * every), start
        while previous < stop:
            due = previous + interval
            started = any(not lost for _, lost in steps)
            found = [f for f in frames if (due - half if started else start) <= f <= due + half]
            steps.append((found[0], False) if found else (due, True))
            previous = steps[-1][0]
    else:
        for number in range(start * rig.fps // 10**9, stop * rig.fps // 10**9 + 30):
            tick = math.floor(Fraction(number * 10**9, rig.fps) + Fraction(1, 2))
            sides = [f for f in frames if f < tick][-1:] + [f for f in frames if f >= tick][:1]
            found = [f for f in sides if abs(f - tick) <= round(0.75e9 / rate)]
            found = [f for f in found if not steps or f > steps[-1][0]]
            if not rig.lead:
                steps.append((tick, False))
            elif found:
                steps.append((min(found, key=lambda f: abs(f - tick)), False))
            else:
                steps.append((steps[-1][0] + interval if steps else tick, True))
    return [step for step in steps if start <= step[0] < stop]


def slow_sample(rule, tolerance, events, t):
    """The (fractional) index of the sample at t, and whether it is valid."""
    closest = min(range(len(events)), key=lambda i: abs(events[i] - t))
    earlier = [i for i, event in enumerate(events) if event <= t]
    if rule == "nearest":
        return closest, abs(events[closest] - t) <= tolerance
    if rule == "hold" and earlier and t - events[earlier[-1]] <= tolerance:
        return earlier[-1], True
    if rule == "linear" and events[closest] == t:
        return closest, True
    if rule == "linear" and 0 < len(earlier) < len(events):
        a, b = events[earlier[-1] : earlier[-1] + 2]
        if b - a <= tolerance:
            return earlier[-1] + (t - a) / (b - a), True
    return closest, False


@pytest.mark.parametrize("seed", range(42))
def test_offline_equals_the_slow_version(seed):
    rig, stamps, start, stop = random_case(seed)
    aligned = align(rig, stamps, start, stop)
    events = {n: (stamps[n] - rig.streams[n].latency_ns).tolist() for n in stamps}
    steps = slow_steps(rig, events["top"], start, stop)
    assert aligned.steps_ns.tolist() == [t for t, _ in steps]
    assert np.all(np.diff(aligned.steps_ns) > 0)
    for name, rule in ("side", "nearest"), ("arm", "linear"), ("leader", "hold"):
        shift = round(rig.action_shift_ms * MS) if name == "leader" else 0
        tolerance = Sampler.of(rig, name).tolerance_ns
        index, valid = zip(
            *(slow_sample(rule, tolerance, events[name], t + shift) for t, _ in steps), strict=True
        )
        match = aligned.matches[name]
        assert match.valid.tolist() == list(valid)
        assert match.before + match.weight * (match.after - match.before) == pytest.approx(index)
    if rig.lead:
        assert aligned.matches["top"].valid.tolist() == [not lost for _, lost in steps]


@pytest.mark.parametrize("seed", range(42))
def test_live_equals_offline(seed):
    rig, stamps, start, stop = random_case(seed)
    rng = np.random.default_rng(seed)
    arrivals = [(EPOCH + ms * MS, "", 0) for ms in range(0, 3500, 5)]
    for name, times in stamps.items():
        arrived = np.maximum.accumulate(times + rng.integers(0, 60 * MS, len(times)))
        arrivals += [(int(at), name, index) for index, at in enumerate(arrived)]
    live, steps = LiveAligner(rig), []
    live.anchor(start)
    for now, name, index in sorted(arrivals):
        if name:
            live.add(name, int(stamps[name][index]), index)
        steps += [step for step in live.poll(now) if step.time_ns < stop]
    offline = align(rig, stamps, start, stop)
    assert [step.time_ns for step in steps] == offline.steps_ns.tolist()
    for name, match in offline.matches.items():
        assert [name not in step.missed for step in steps] == match.valid.tolist()
        picks = [step.picks[name] for step in steps if name in step.picks]
        expected = np.stack([match.before, match.after, match.weight, match.skew_ns], 1)
        assert [[p.before, p.after, p.weight, p.skew_ns] for p in picks] == (
            expected[match.valid].tolist()
        )


@pytest.mark.parametrize("late_frames", [0, 7, 90, 200, 201])
@pytest.mark.parametrize("first_frame", [30, 31])
def test_live_counts_from_a_start_that_it_hears_of_late(first_frame, late_frames):
    frames = steady(60, 6)
    rig = make_rig(60, streams={"top": {"latency_ms": 0}})
    start, live, steps = int(frames[first_frame]) - MS, LiveAligner(rig), []
    for index, stamp in enumerate(frames.tolist()):
        if index == first_frame + late_frames:
            live.anchor(start)
            steps.clear()
        live.add("top", stamp, index)
        steps += [step.picks["top"].before for step in live.poll(stamp) if "top" in step.picks]
    assert len(steps) > 50
    assert steps == list(range(first_frame, steps[-1] + 1, 2))[-len(steps) :]


def test_a_lost_lead_frame_keeps_time_and_stride():
    frames = steady(60)
    rig = make_rig(60, streams={"top": {"tolerance_ms": 100}})
    aligned = align(rig, {"top": np.delete(frames, [4, 7])}, EPOCH - 40 * MS, EPOCH + 120 * MS)
    assert aligned.steps_ns - frames[:10:2] + 40 * MS == pytest.approx(0, abs=2)
    assert aligned.matches["top"].valid.tolist() == [True, True, False, True, True]


def test_short_gaps_are_filled_and_long_ones_split():
    rig = make_rig(streams={"top": {"latency_ms": 0}})
    frames = np.delete(steady(30), [10, 11, 40, 41, 42])
    aligned = align(rig, {"top": frames}, EPOCH, EPOCH + 2990 * MS)
    gaps = aligned.gaps(rig)
    assert [(gap.stream, gap.first, gap.end) for gap in gaps] == [("top", 40, 43)]
    assert aligned.matches["top"].closest[9:13].tolist() == [9, 9, 10, 10]
    assert [len(part.steps_ns) for part in aligned.split(gaps)] == [40, 47]


def test_a_command_sent_on_change_never_ends_the_span():
    stamps = {"top": steady(30), "arm": steady(200, 2), "leader": np.array([EPOCH + 100 * MS])}
    start, stop = shared_span(make_rig(), stamps)
    assert (start, stop) == (EPOCH + 100 * MS, stamps["arm"][-1] - 3 * MS + 1)
    assert align(make_rig(), stamps, start, stop).matches["leader"].valid.all()


def test_blending_takes_the_short_way_round():
    arm = Stream(topic="t", kind="joints", joints=["a", "b"], continuous=["b"])
    mixed = blend(arm, np.array([[3.0, 3.0]]), np.array([[-3.0, -3.0]]), np.array([0.5]))
    assert mixed[0] == pytest.approx([0, np.pi])
    turned = [2, 0, 0, 0, 0, -math.sin(1), -math.cos(1)]
    start = np.array([[0.0, 0, 0, 0, 0, 0, 1]] * 2)
    poses = blend(
        Stream(topic="t", kind="pose"), start, np.array([turned, start[0]]), np.full(2, 0.25)
    )
    assert poses[0] == pytest.approx([0.5, 0, 0, 0, 0, math.sin(0.25), math.cos(0.25)])
    assert poses[1] == pytest.approx(start[0])


def test_live_goes_on_in_bounded_memory_when_a_stream_dies_or_runs_ahead():
    live, steps = LiveAligner(make_rig()), []
    for now in steady(200, 30).tolist():
        live.add("arm", now, None)
        live.add("side", now + 3600 * 10**9, None)
        steps += live.poll(now)
    assert len(steps) == pytest.approx(900, abs=6)
    assert steps[-1].missed["top"] == "nothing has arrived"
    assert "after the step" in steps[-1].missed["side"]
    assert "arm" in steps[-1].picks
    assert max(len(buffer.items) for buffer in live._buffers.values()) < 300


@pytest.mark.parametrize("jump_s", [3600, -3600])
def test_live_starts_afresh_after_a_clock_jump(jump_s):
    live, steps = LiveAligner(make_rig(lead=None)), []
    for now in [*steady(200, 1).tolist(), *(steady(200, 1) + jump_s * 10**9).tolist()]:
        live.add("arm", now, None)
        steps += live.poll(now)
    assert 48 <= len(steps) <= 60
    assert "arm" in steps[-1].picks
