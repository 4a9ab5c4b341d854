"""Checks on when samples were taken."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rigsync.bags.one_clock import FUTURE_NS, stamp_leads_ns
from rigsync.bags.samples import Samples
from rigsync.quality.finding import (
    Evidence,
    Finding,
    NotApplicable,
    Severity,
    Skip,
    seconds,
    stretches,
)
from rigsync.spec.clock import ClockState
from rigsync.spec.vocabulary import Kind, OnGap, Rule, StampSource
from rigsync.timing.align import MAX_TIME_ERROR, runs, time_error
from rigsync.timing.sampling import Flags, Sampler, Times, measured_rate_hz

_LOAD = "Check the host's load and the topic's QoS, then the device and its cable."
_EXPOSURE = "Its rate falls as under auto exposure in dim light: add light, or fix the exposure."
_UNCOVERED = {
    "late_start": "Start its publisher before the recording",
    "early_end": "Find out why its publisher stopped",
}
_HOPELESS_LOSS_SHARE = 0.3
_SLIGHT_SHARE = 0.1
_MIN_SAMPLES = 10
_MAX_BEHIND_NS = 300_000_000


def zero_stamps(episode: Evidence) -> Iterator[Finding]:
    """Find messages whose header stamp is zero."""
    for name, samples in _own(episode):
        for rows, span in stretches(samples.header_ns == 0, samples.stamps_ns, join_s=5):
            count = (samples.header_ns[rows] == 0).sum()
            remedy = "Make its publisher fill in header.stamp; until then arrival times are used."
            what = "the number of zero stamps is"
            yield episode.finding("zero_stamps", "note", name, span, (count, 0, ""), what, remedy)


def stamp_offset(episode: Evidence) -> Iterator[Finding]:
    """Find streams whose stamps are steadily ahead of, or far behind, those of the others.

    Each is measured against its messages' arrival. An old stamp is accepted from a stream that is
    calibrated or has a rigsync driver. An offset of over a second means another clock, which is
    found elsewhere.
    """
    # One that changes on the way is a jump or a drift, so both ends must show it.
    every = episode.samples.items()
    # A latency that rigsync measured is never held against the data.
    rig = episode.rig.with_keys({name: {"latency_ms": 0.0} for name in episode.measured})
    first = stamp_leads_ns(rig, {name: values[: len(values) // 4] for name, values in every})
    last = stamp_leads_ns(rig, {name: values[-len(values) // 4 :] for name, values in every})
    leads_ns = {n: ns for n, ns in first.items() if abs(ns - last.get(n, ns)) < FUTURE_NS}
    for name, lead_ns in leads_ns.items():
        others = [leads_ns.get(n, 0) for n in episode.samples if n != name]
        off_ns = lead_ns - float(np.median(others or [lead_ns]))
        remedy = "Put its host on the recorder's clock, or set 'stamps: translate'."
        is_vouched_for = episode.rig.streams[name].calibration or _is_from_our_driver(episode, name)
        if min(lead_ns, off_ns) > FUTURE_NS and off_ns > 2 * FUTURE_NS:
            what = "its stamps lie in the future by"
            measured = lead_ns / 1e6, FUTURE_NS / 1e6, "ms"
            yield episode.finding("stamp_offset", "reject", name, None, measured, what, remedy)
        elif max(lead_ns, off_ns) < -_MAX_BEHIND_NS and not is_vouched_for:
            what = "on arrival, its stamps are older than the other streams' by"
            measured = -off_ns / 1e6, _MAX_BEHIND_NS / 1e6, "ms"
            remedy = f"If it really takes so long to arrive, accept it. If not: {remedy}"
            yield episode.finding("stamp_offset", "review", name, None, measured, what, remedy)


def clock_jump(episode: Evidence) -> Iterator[Finding]:
    """Find stamps that leap while arrivals go steadily on, as they do when a clock steps."""
    limit_ns = episode.limits.max_clock_change_ms * 1e6
    for name, samples in _steady(episode):
        stored = episode.record.streams.get(name)
        if stored and stored.stamp_source in (StampSource.HOST, StampSource.KERNEL):
            continue  # Its stamps stall with its driver, and the clock node sees the host's steps.
        stamps_ns, delays_ns = samples.stamps_ns, samples.received_ns - samples.stamps_ns
        period_ns = 1e9 / measured_rate_hz(_distinct(stamps_ns))
        leaps_ns, width = np.diff(stamps_ns) - period_ns, max(5, round(5e8 / period_ns))
        for row in np.flatnonzero(np.abs(leaps_ns) > limit_ns)[:1000] + 1:
            before, after = delays_ns[max(row - width, 0) : row], delays_ns[row : row + width]
            change_ns, leap_ns = before.min() - after.min(), leaps_ns[row - 1]
            if min(len(before), len(after)) >= 5 and abs(change_ns - leap_ns) < abs(leap_ns) / 4:
                at_ns = int(stamps_ns[row - 1])
                span = at_ns + min(round(leap_ns), 0), at_ns + max(round(leap_ns), 0)
                measured = leap_ns / 1e6, limit_ns / 1e6, "ms"
                remedy = "Keep its clock from being stepped while recording."
                what = "its clock jumps by"
                yield episode.finding("clock_jump", "reject", name, span, measured, what, remedy)


def clock_drift(episode: Evidence) -> Iterator[Finding]:
    """Find streams whose stamps steadily gain or lose against their arrival times."""
    limit_ms = episode.limits.max_clock_change_ms
    for name, samples in _steady(episode):
        delays_ms = (samples.received_ns - samples.stamps_ns) / 1e6
        quickest_ms = np.array([part.min() for part in np.array_split(delays_ms, 8)])
        if _is_from_our_driver(episode, name) and quickest_ms.min() > -limit_ms / 2:
            continue
        line = np.polyval(np.polyfit(np.arange(8), quickest_ms, 1), np.arange(8))
        drift_ms = (line[0] - line[-1]) * 8 / 7
        if abs(drift_ms) > max(limit_ms, 6 * np.abs(quickest_ms - line).max()):
            remedy = "Discipline its clock, or set 'stamps: translate'."
            what, measured = "against arrival times, its stamps gain", (drift_ms, limit_ms, "ms")
            yield episode.finding("clock_drift", "review", name, None, measured, what, remedy)


def stamp_order(episode: Evidence) -> Iterator[Finding]:
    """Find stamps that repeat or run backward."""
    for name, samples in _own(episode):
        if (video := episode.series[name].video) and video.reordered:
            continue  # B-frames are sent after images that they come before.
        steps_ns = np.diff(samples.stamps_ns + samples.delay_ns)
        comparable = (samples.delay_ns[1:] == 0) & (samples.delay_ns[:-1] == 0)
        for check, flags in ("duplicate_stamps", steps_ns == 0), ("backward_stamps", steps_ns < 0):
            for rows, span in stretches(flags & comparable, samples.stamps_ns[1:], join_s=5):
                what, count = f"the number of {check.replace('_', ' ')} is", flags[rows].sum()
                remedy = (
                    "Make sure that one node publishes it, in order, with a new stamp each time."
                )
                stuck = count > max(0.8 * len(flags), _MIN_SAMPLES)
                if check == "duplicate_stamps" and samples.has_stuck_stamps:
                    what, stuck = f"its content changes, yet {what}", True
                severity: Severity = "reject" if stuck else _by_share(count / len(flags))
                if check == "duplicate_stamps" and not samples.restamped[1:][rows].any():
                    what, stuck = "the number of messages that came twice is", False
                    severity, remedy = "note", "Each is used once, so nothing is lost."
                if stuck:
                    remedy += " 'stamps: received' does without them."
                yield episode.finding(check, severity, name, span, (count, 0, ""), what, remedy)


def coverage(episode: Evidence) -> Iterator[Finding]:
    """Find required streams that start later or end earlier than the others.

    A bag that rigsync did not record is cut to what its streams share, so they are compared with
    each other. Any other bag, and an episode that is cut or trimmed, gives no finding.
    """
    if episode.is_ours or not episode.is_whole:
        return
    ends = {
        name: stream_series.stamps_ns[[0, -1]] - stream_series.stream.latency_ns
        for name, stream_series in episode.series.items()
        if not (stream_series.stream.on_change or stream_series.stream.is_velocity)
    }
    for name, (first_ns, last_ns) in ends.items():
        if not episode.rig.streams[name].required:
            continue  # It cuts nothing, and `gap` notes the steps that lack it.
        start_ns, stop_ns = int(np.min(list(ends.values()))), int(np.max(list(ends.values())))
        rate_hz = episode.rig.streams[name].rate_hz or episode.rig.fps
        limit_s = episode.limits.max_late_s + 2 / rate_hz
        for check, span in ("late_start", (start_ns, first_ns)), ("early_end", (last_ns, stop_ns)):
            if seconds(span) > limit_s:
                what, measured = "the other streams go on for", (seconds(span), limit_s, "s")
                remedy = f"{_UNCOVERED[check]}, or set 'required: false'."
                severity = _by_share(seconds(span) / seconds((start_ns, stop_ns)))
                yield episode.finding(check, severity, name, span, measured, what, remedy)


def gap(episode: Evidence) -> Iterator[Finding]:
    """Find holes in a stream that are longer than its tolerance, also at its start or end.

    A hole rejects the episode if it is too long to fill, the stream is required, and the rig file
    does not split at gaps. Any other is a note.
    """
    rig, steps_ns = episode.rig, episode.alignment.steps_ns
    for name, series in episode.series.items():
        stream, sampler = series.stream, Sampler.of(rig, name)
        limit_ns = float(sampler.tolerance_ns)
        if sampler.rule is Rule.NEAREST:
            limit_ns = max(2 * limit_ns, 2.5e9 / (stream.rate_hz or rig.fps))
        events_ns = series.delivered_ns - sampler.offset_ns
        is_hole = np.diff(events_ns) > limit_ns
        if (at_rest := series.at_rest) is not None:
            is_hole &= ~at_rest[:-1]
        holes = [
            (int(events_ns[row]), int(events_ns[row + 1]))
            for row in np.flatnonzero(is_hole)
            if events_ns[row + 1] > episode.span_ns[0] and events_ns[row] < episode.span_ns[1]
        ]
        missed = ~episode.alignment.matches[name].valid
        too_long = [
            (first_ns, last_ns + round(1e9 / rig.fps))
            for rows, (first_ns, last_ns) in stretches(missed, steps_ns)
            if rows.stop - rows.start > rig.max_fill_steps
        ]
        # Steps can also be missed at an end, or where the tolerance is tighter than the rate.
        holes += [a for a in too_long if not any(a[0] < b[1] and b[0] < a[1] for b in holes)]
        for span in sorted(holes):
            unfilled = any(span[0] < gap[1] and gap[0] < span[1] for gap in too_long)
            fatal = unfilled and stream.required and rig.on_gap is OnGap.REJECT
            check = "late_start" if span[0] < events_ns[0] else "gap"
            check = "early_end" if span[0] > events_ns[-1] else check
            remedy = _cause_of_loss(episode, name) + (
                " 'on_gap: split' keeps the rest." if fatal else ""
            )
            measured = seconds(span) * 1e3, min(limit_ns / 1e6, seconds(span) * 1e3), "ms"
            severity: Severity = "reject" if fatal else "note"  # Filled steps are marked.
            yield episode.finding(check, severity, name, span, measured, "no sample for", remedy)


def rate(episode: Evidence) -> Iterator[Finding]:
    """Find streams that run at another rate than the rig file declares.

    That rejects the episode only for the camera that sets the steps, if it bends their time.
    """
    limit = episode.limits.max_rate_error_share
    for name, stamps_ns in _paced(episode):
        declared_hz = episode.rig.streams[name].rate_hz or 0
        rate_hz = measured_rate_hz(stamps_ns)
        bends_time = name == episode.rig.lead and (
            time_error(episode.alignment.steps_ns, episode.rig.fps) > MAX_TIME_ERROR
        )
        if bends_time or abs(rate_hz / declared_hz - 1) > limit + 1 / len(stamps_ns):
            severity: Severity = "reject" if bends_time else _by_share(1 - rate_hz / declared_hz)
            measured = rate_hz, declared_hz * (1 + np.copysign(limit, rate_hz - declared_hz)), "Hz"
            what, remedy = f"declared as {declared_hz:g} Hz, it runs at", "Correct its 'rate_hz'."
            if rate_hz < declared_hz and episode.rig.streams[name].kind is Kind.CAMERA:
                remedy += " If that is right, auto exposure may be slowing it in dim light."
            yield episode.finding("rate", severity, name, None, measured, what, remedy)


def loss(episode: Evidence) -> Iterator[Finding]:
    """Find streams that lose too many samples, a few at a time, each too few for a gap."""
    limit = episode.limits.max_loss_share
    for name, stamps_ns in _paced(episode):
        periods = np.diff(stamps_ns) / 1e9 * measured_rate_hz(stamps_ns)
        brief = periods < 4.5
        missing = periods[brief].sum() - brief.sum()
        share = missing / max(periods[brief].sum(), 1)
        if len(holes := np.flatnonzero(brief & (periods > 1.5))) > 2 and share > limit:
            is_hopeless = share > max(_HOPELESS_LOSS_SHARE, limit)
            severity: Severity = "reject" if is_hopeless else _by_share(share)
            span = int(stamps_ns[holes[0]]), int(stamps_ns[holes[-1] + 1])
            measured = 100 * share, 100 * limit, "%"
            remedy = _cause_of_loss(episode, name)
            yield episode.finding("loss", severity, name, span, measured, "it loses", remedy)


def skew(episode: Evidence) -> Iterator[Finding]:
    """Find streams that have no sample within tolerance at too many steps."""
    limit, steps_ns = episode.limits.max_loss_share, episode.alignment.steps_ns
    for name, match in episode.alignment.matches.items():
        missed = steps_ns[~match.valid]
        if len(missed) > max(2, limit * len(steps_ns)):
            span = int(missed[0]), int(missed[-1])
            measured = 100 * len(missed) / len(steps_ns), 100 * limit, "%"
            what = "the share of steps with no sample within tolerance is"
            remedy = "Raise its rate or its 'tolerance_ms', or lower 'fps'."
            is_needed = episode.rig.streams[name].required and episode.rig.on_gap is OnGap.REJECT
            severity = _by_share(len(missed) / len(steps_ns) if is_needed else 0.0)
            yield episode.finding("skew", severity, name, span, measured, what, remedy)


def clock_lock(episode: Evidence) -> Iterator[Finding]:
    """Find hosts whose clock lost its lock or stepped during the episode.

    Raise `NotApplicable` if no clock state was recorded.
    """
    if not episode.record.clocks:
        raise NotApplicable(Skip.NO_CLOCK_STATE)
    for host, clock in episode.record.clocks.items():
        sound = {state.value for state in ClockState if state.is_sound}
        troubles = [event for event in clock.events if event.kind not in sound]
        if troubles or not clock.worst_state.is_sound:
            fatal = clock.worst_state is ClockState.TAI_UTC
            start_ns = troubles[0].time_ns if troubles else episode.span_ns[0]
            span = start_ns, max(start_ns, episode.span_ns[1])
            kinds = dict.fromkeys([e.kind for e in troubles] or [clock.worst_state.value])
            what = f"the clock of {host} had {', '.join(kinds)}; its largest offset was"
            measured = (clock.max_offset_ns or 0) / 1e6, episode.rig.clock.tolerance_ms, "ms"
            remedy = "Check the time daemon and the network, then `rigsync preflight`."
            severity: Severity = "reject" if fatal else "review"
            yield episode.finding("clock_lock", severity, None, span, measured, what, remedy)


def _is_from_our_driver(episode: Evidence, name: str) -> bool:
    """Tell whether one of rigsync's drivers stamped a stream.

    It keeps its stamps on the rig's clock, so its late messages only waited for the CPU.
    """
    stored = episode.record.streams.get(name)
    return bool(stored and stored.stamp_faults)


def _cause_of_loss(episode: Evidence, name: str) -> str:
    """Return the remedy for a stream's lost samples, by their likely cause: exposure, or else load.

    Lost frames come at random. A long exposure makes every interval long for a while.
    """
    series = episode.series[name]
    if series.stream.kind is not Kind.CAMERA or not series.stream.rate_hz:
        return _LOAD
    is_slow = np.diff(series.delivered_ns) * series.stream.rate_hz > 1.3e9
    return _EXPOSURE if any(end - first >= 8 for first, end in runs(is_slow)) else _LOAD


def _by_share(share: float) -> Severity:
    """Return "review" if a share of lost samples is above `_SLIGHT_SHARE`, and else "note"."""
    return "review" if share > _SLIGHT_SHARE else "note"


def _own(episode: Evidence) -> Iterator[tuple[str, Samples]]:
    """Yield each stream's name and its samples within the episode, in the order of arrival.

    Where joints are published apart, only the messages with the first joint count. A stream with no
    sample there is left out.
    """
    for name, samples in episode.samples.items():
        rows = episode.inside(name, samples.stamps_ns) & samples.present[:, 0]
        if rows.any():
            # From the first to the last, so that a stamp that leapt outside still shows.
            first, last = np.flatnonzero(rows)[[0, -1]]
            between = samples[first : last + 1]
            yield name, _where(between, between.present[:, 0])


def _steady(episode: Evidence) -> Iterator[tuple[str, Samples]]:
    """Yield each stream that has a rate and enough header stamps, with those samples."""
    for name, samples in _own(episode):
        stamped = _where(samples, samples.header_ns > 0)
        if episode.rig.streams[name].rate_hz and len(_distinct(stamped.stamps_ns)) > _MIN_SAMPLES:
            yield name, stamped


def _paced(episode: Evidence) -> Iterator[tuple[str, Times]]:
    """Yield each stream that has a rate and enough samples, with its distinct stamps."""
    for name, samples in _own(episode):
        stamps_ns = _distinct(samples.stamps_ns)
        if episode.rig.streams[name].rate_hz and len(stamps_ns) > _MIN_SAMPLES:
            yield name, stamps_ns


def _where(samples: Samples, is_wanted: Flags) -> Samples:
    """Return the flagged samples, without a copy if that is all of them."""
    return samples if is_wanted.all() else samples[is_wanted]


def _distinct(stamps_ns: Times) -> Times:
    """Return the distinct stamps in order. They nearly always are so, which spares a sort."""
    return stamps_ns if (stamps_ns[1:] > stamps_ns[:-1]).all() else np.unique(stamps_ns)
