"""Make sure that a bag's streams share a clock. Receive times are what they all have in common."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rigsync.bags.samples import Samples
from rigsync.spec.errors import DataError
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Stamps
from rigsync.timing.restarts import restart_s
from rigsync.timing.sampling import Times
from rigsync.timing.steps import SECOND_NS

# No delivery takes this long for a whole recording; a larger difference is another clock.
APART_NS = SECOND_NS
TAI_OFFSET_S = 37
# Hosts that keep time by NTP differ by less than this.
FUTURE_NS = 50_000_000
_TIME_ZONE_S = 900
_MAX_DELIVERY_NS = 100_000_000
_BURST_NS = 250_000_000
_MAX_SCHEDULED_NS = 10 * SECOND_NS
_STRAY_NS = 60 * SECOND_NS
# Deliveries of small messages vary by less than this.
_EVEN_CLOCK_S = 0.005
_SIMULATOR_STEP_NS = 5_000_000
# More than a stray stamp or two, and no more than a 30 Hz camera sends in a short pre-roll.
_PROMPT_DELIVERIES = 3


class ClockError(DataError):
    def __init__(self, cause: str, remedy: str, streams: tuple[str, ...] = ()) -> None:
        super().__init__(cause, remedy)
        self.streams = streams


@dataclass(frozen=True)
class ClockMap:
    """Pairs of simultaneous times on two clocks. With none, they are one clock."""

    source_ns: Times | None = None
    target_ns: Times | None = None

    def __call__(self, times_ns: Times) -> Times:
        """Map times from the source clock to the target clock.

        The offset is interpolated between the known pairs, and held beyond them. A map with no
        pairs returns the times as they are.
        """
        if self.source_ns is None or self.target_ns is None:
            return times_ns
        origin_ns, offsets_ns = self.source_ns[0], self.target_ns - self.source_ns
        drift_ns = np.interp(
            times_ns - origin_ns, self.source_ns - origin_ns, offsets_ns - offsets_ns[0]
        )
        moved_ns: Times = times_ns + offsets_ns[0] + np.rint(drift_ns).astype(np.int64)
        return moved_ns


@dataclass(frozen=True)
class OneClock:
    """The samples with their stamps on the rig clock, and how receive times map to that."""

    samples: dict[str, Samples]
    from_received: ClockMap
    notes: list[str]

    def as_received(self) -> dict[str, Samples]:
        """Return each stream's samples with their receive times moved onto the stamps' clock.

        The stamps themselves stay as they are.
        """
        return {
            name: replace(
                stream_samples, received_ns=self.from_received(stream_samples.received_ns)
            )
            for name, stream_samples in self.samples.items()
        }


def stamp_leads_ns(rig: Rig, samples: dict[str, Samples]) -> dict[str, int]:
    """Return, by stream, how far its events lie after their arrival at its quickest deliveries.

    An event's time is its stamp less the stream's latency, and the figure is the 90th percentile.
    Above zero, the events lie in the future.

    Streams with at most five header stamps are left out. So are trajectories, which may be stamped
    with when they are to start, and values that hold until replaced, which may be of any age.
    """
    return {
        name: int(
            np.quantile((stream_samples.stamps_ns - stream_samples.received_ns)[stamped], 0.9)
        )
        - stream.latency_ns
        for name, stream_samples in samples.items()
        if (stamped := stream_samples.header_ns > 0).sum() > 5
        and not ((stream := rig.streams[name]).on_change or stream.points)
    }


def on_one_clock(rig: Rig, samples: dict[str, Samples]) -> OneClock:
    """Put every stream's stamps on one clock, without stray stamps, and note what was done.

    Streams with `stamps: translate` are moved by their receive times. The result also maps receive
    times to that clock. The arguments are not changed.

    Raise a `ClockError` for a stream that is on another clock and not set to be translated, or
    whose clock goes back and starts again.
    """
    notes = []
    for name, stream_samples in samples.items():
        if (stray := _strays(stream_samples)).any() and not rig.streams[name].on_change:
            notes.append(f"{name}: {stray.sum()} stamps are far off the rest and were not used")
            samples = samples | {name: stream_samples[~stray]}
        _refuse_restart(name, samples[name])
    stamped = {
        name: stream_samples[stream_samples.header_ns > 0]
        if stream_samples.header_ns.min() <= 0
        else stream_samples
        for name, stream_samples in samples.items()
        if stream_samples.header_ns.max() > 0
    }
    trusted = {
        n: stream_samples
        for n, stream_samples in stamped.items()
        if rig.streams[n].stamps is Stamps.HEADER
    }
    from_received = _rig_clock(rig, trusted)
    if from_received.source_ns is not None:
        notes.append("stamps are not on the recorder's clock, as under simulated time")
    timed = {}
    for name, stream_samples in samples.items():
        stamps_ns = stream_samples.stamps_ns
        if from_received.source_ns is not None:
            stamps_ns = np.where(stream_samples.header_ns > 0, stamps_ns, from_received(stamps_ns))
        if name in stamped and name not in trusted:
            to_received = _translation(stamped[name].stamps_ns, stamped[name].received_ns)
            moved_ns = from_received(to_received(stream_samples.stamps_ns))
            stamps_ns = np.where(stream_samples.header_ns > 0, moved_ns, stamps_ns)
            shift_s = np.median(stamps_ns - stream_samples.stamps_ns) / 1e9
            notes.append(f"{name}: stamps translated by {shift_s:+.3f} s, from receive times")
        timed[name] = replace(stream_samples, stamps_ns=stamps_ns)
    return OneClock(timed, from_received, notes)


def _strays(samples: Samples) -> NDArray[np.bool_]:
    """Flag each lone header stamp that is over a minute off those that arrived around it."""
    stray = np.zeros(len(samples), bool)
    is_stamped = samples.header_ns > 0
    lags_ns = _only(samples.lags_ns(), is_stamped)
    if len(lags_ns) >= 5 and np.ptp(lags_ns) > _STRAY_NS:
        usual_ns = np.median(sliding_window_view(np.pad(lags_ns, 2, "reflect"), 5), axis=1)
        stray[is_stamped] = np.abs(lags_ns - usual_ns) > _STRAY_NS
    return stray


def _only(times_ns: Times, is_wanted: NDArray[np.bool_]) -> Times:
    """Return the flagged times, without a copy if that is all of them."""
    return times_ns if is_wanted.all() else times_ns[is_wanted]


def _refuse_restart(name: str, samples: Samples) -> None:
    """Raise a `ClockError` if a stream's stamps go back and start again."""
    if fall_s := restart_s(_only(samples.header_ns, samples.header_ns > 0)):
        remedy = "Give each such stream 'stamps: received', or record one bag for each run."
        raise ClockError(f"The clock of '{name}' goes back by {fall_s:.2f} s", remedy, (name,))


def _rig_clock(rig: Rig, stamped: dict[str, Samples]) -> ClockMap:
    """Return the map from receive times to the clock that most streams' stamps agree on.

    In a tie, the recorder's own clock is preferred, for which the map changes nothing. Raise a
    `ClockError` if a stream is more than a second off the chosen clock.
    """
    steady = {
        n: stream_samples for n, stream_samples in stamped.items() if not rig.streams[n].on_change
    } or stamped
    if not steady:
        return ClockMap()

    lag_ns = {
        name: _distance_from_recorder_ns(stream_samples) for name, stream_samples in stamped.items()
    }

    def ahead_of(base: str) -> dict[str, int]:
        clock = ClockMap(stamped[base].received_ns, stamped[base].stamps_ns)
        ahead = {}
        for name, stream_samples in stamped.items():
            if max(lag_ns[base], lag_ns[name]) <= APART_NS:
                continue  # Both are on the recorder's clock, however long it stalled later.
            some = stream_samples[:: len(stream_samples) // 500 + 1]
            leads_ns = some.stamps_ns - clock(some.received_ns)
            # A latched command may be of any age, so only its freshest message counts.
            ahead[name] = int(leads_ns.max() if name not in steady else np.median(leads_ns))
            if name not in steady and np.ptp(stream_samples.received_ns) < _BURST_NS:
                ahead[name] = max(ahead[name], 0)
            if rig.streams[name].space and 0 < ahead[name] < _MAX_SCHEDULED_NS:
                ahead[name] = 0  # A command may be stamped with the time when it is to start.
        return {name: lead_ns for name, lead_ns in ahead.items() if abs(lead_ns) > APART_NS}

    odd = {name: ahead_of(name) for name in steady}
    name = min(steady, key=lambda n: (len(odd[n]), lag_ns[n] > APART_NS, -len(steady[n])))
    if odd[name]:
        offsets = ", ".join(
            f"'{n}' is {abs(ns) / 1e9:.1f} s {'ahead' if ns > 0 else 'behind'}"
            + (" (TAI against UTC)" if round(abs(ns) / 1e9) == TAI_OFFSET_S else "")
            for n, ns in odd[name].items()
        )
        remedy = "Give that stream 'stamps: translate' to move its stamps by their receive times."
        raise ClockError(
            f"Not every stream is on the same clock: {offsets}", remedy, tuple(odd[name])
        )
    base = steady[name]
    lags_ns = base.lags_ns()
    if max(lag_ns[name], abs(int(lags_ns[len(base) // 2 :].min()))) <= APART_NS:
        return ClockMap()
    # A simulator's speed may change from step to step. Otherwise only the deliveries vary.
    window_ns = _SIMULATOR_STEP_NS if _runs_unevenly(base) else SECOND_NS // 4
    stamps_ns, received_ns = _quickest(base.stamps_ns, base.received_ns, window_ns)
    return ClockMap(np.maximum.accumulate(received_ns), stamps_ns)


def _distance_from_recorder_ns(samples: Samples) -> int:
    """Return how far a stream's clock is from the recorder's, at least.

    A stall can hold up nearly every message of a recording, but it cannot make one come early. So
    a few prompt deliveries show that a stream which looks late is on the recorder's clock.
    """
    lags_ns = samples.lags_ns()
    lags_ns.sort()
    quick_lag_ns = int(lags_ns[len(lags_ns) // 10])
    if quick_lag_ns < 0:
        return -quick_lag_ns
    return max(int(lags_ns[min(_PROMPT_DELIVERIES, len(lags_ns)) - 1]), 0)


def _runs_unevenly(samples: Samples) -> bool:
    """Tell whether the stamps' clock changes speed against the receive times, as a simulator's may.

    It does if the middle half of the arrivals scatters by over 5 ms about a straight line.
    """
    stamps_s = (samples.stamps_ns - samples.stamps_ns[0]) / 1e9
    arrivals_s = (samples.received_ns - samples.received_ns[0]) / 1e9
    if not np.ptp(stamps_s):
        return False
    misses_s = arrivals_s - np.polyval(np.polyfit(stamps_s, arrivals_s, 1), stamps_s)
    return bool(np.subtract(*np.percentile(misses_s, [75, 25])) > _EVEN_CLOCK_S)


def _translation(stamps_ns: Times, received_ns: Times) -> ClockMap:
    """Map a stream's own clock to the recorder's. The quickest delivery is taken as instant."""
    source_ns, target_ns = _quickest(stamps_ns, received_ns, 10 * SECOND_NS)
    if (offset_ns := conventional_offset_ns(target_ns - source_ns)) is not None:
        return ClockMap(source_ns[:1], source_ns[:1] + offset_ns)
    return ClockMap(source_ns, target_ns)


def conventional_offset_ns(offsets_ns: Times) -> int | None:
    """Return the exact offset of two clocks that differ by TAI, a time zone or nothing at all.

    `offsets_ns` are measurements of it. Return None unless all lie within 100 ms of one such value:
    37 s either way, or a multiple of 15 minutes under 15 hours.
    """
    whole_s = round(int(offsets_ns.min()) / 1e9)
    is_usual = abs(whole_s) == TAI_OFFSET_S or (
        whole_s % _TIME_ZONE_S == 0 and abs(whole_s) < 54_000
    )
    is_near = np.abs(offsets_ns - whole_s * SECOND_NS).max() < _MAX_DELIVERY_NS
    return whole_s * SECOND_NS if is_usual and is_near else None


def _quickest(stamps_ns: Times, received_ns: Times, window_ns: int) -> tuple[Times, Times]:
    """Return the stamps and receive times of the least delayed message in each window of time.

    They form the lower envelope of the delays, which is extended to the first and the last stamp.
    """
    order = np.argsort(stamps_ns, kind="stable")
    stamps_ns, lags_ns = stamps_ns[order], (received_ns - stamps_ns)[order]
    elapsed, change = (stamps_ns - stamps_ns[0]).astype(float), (lags_ns - lags_ns[0]).astype(float)
    windows = np.array_split(
        np.arange(len(order)), min(int(elapsed[-1] // window_ns) + 1, len(order))
    )
    rate = np.polyfit(elapsed, change, 1)[0] if elapsed[-1] else 0.0
    # Within one window, a slope below this is delivery noise and not drift.
    rate = rate if len(windows) > 1 or abs(rate) > 0.002 else 0.0
    best = [rows[np.argmin(change[rows] - rate * elapsed[rows])] for rows in windows]
    at, near = [0, *best, -1], [best[0], *best, best[-1]]
    carried_ns = np.rint(rate * (elapsed[at] - elapsed[near])).astype(np.int64)
    return stamps_ns[at], stamps_ns[at] + lags_ns[near] + carried_ns
