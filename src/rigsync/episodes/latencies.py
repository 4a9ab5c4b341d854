"""Each stream's latency, and how it is known: given, measured from the motion, or not at all.

A measured latency is applied only where that brings the stream closer to the truth than its stamps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rigsync.bags.sidecar import Entry
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind, LatencyFrom
from rigsync.timing.estimate import Doubt, Estimate

# The revision of the way in which latency is measured. Results of another one are measured again.
METHOD = 3

_SURE_MS = 10.0  # An estimate near zero confirms the stamps only if it is this narrow.
# Many streams are truly on time, and chance must not move them. A latency is applied only from
# this size on, and if it is so many times its 95% interval, which makes that about 99%.
_MIN_SHIFT_MS = 2.0
_MIN_SHIFT_INTERVALS = 1.3
_UNMEASURED = Estimate(doubt=Doubt.UNMEASURED)
_REMEDIES: dict[str | None, str] = {
    Doubt.NO_JOINTS.value: "Record a flash that all cameras see, and run `rigsync calibrate`.",
    Doubt.FAR.value: "Put the camera on the joints' clock, or set its 'stamps: translate'.",
    Doubt.UNREADABLE.value: "Check the camera's USB bandwidth, then its cable.",
    Doubt.EARLY.value: "If it is the joints that are late, give their 'latency_ms'.",
}


@dataclass(frozen=True)
class Latency:
    """`latency_ms` is what alignment uses, and `found` what the motion says."""

    latency_ms: float
    origin: LatencyFrom
    found: Estimate = _UNMEASURED

    def __str__(self) -> str:
        """Say the latency in words, with its uncertainty and where it came from."""
        estimate = self.found
        seen = estimate.reason or f"{estimate.latency_ms:.1f} +/- {estimate.uncertainty_ms:.1f} ms"
        if self.origin.is_estimate:
            kept = "" if self.latency_ms == estimate.latency_ms else ", so its stamps stand"
            return f"{seen}, {self.origin}{kept}"
        if self.origin is LatencyFrom.UNVERIFIED:
            return f"timing unverified ({seen})"
        checked = "" if estimate.doubt or not estimate.uncertainty_ms else f" (measured: {seen})"
        return f"{self.latency_ms:g} ms, {self.origin}{checked}"

    @property
    def is_from_motion(self) -> bool:
        """Tell whether it was measured, on this episode or on the others of its session."""
        return self.origin in (LatencyFrom.MEASURED, LatencyFrom.SHARED)

    @property
    def facts(self) -> dict[str, Any]:
        """Return it as JSON data, without the keys that have no value.

        `latency_ms` is what alignment uses, and `latency_from` how that is known. `measured_ms` and
        `uncertainty_ms` are what the motion says, whether or not that was applied. `doubt` says why
        it is unverified.
        """
        facts = {
            "latency_ms": self.latency_ms,
            "latency_from": self.origin.value,
            "measured_ms": self.found.latency_ms,
            "uncertainty_ms": self.found.uncertainty_ms,
            "doubt": self.doubt,
        }
        return {key: value for key, value in facts.items() if value is not None}

    @property
    def doubt(self) -> str | None:
        """Say why the latency is unverified, or return None if it is not."""
        if self.origin is not LatencyFrom.UNVERIFIED:
            return None
        return self.found.reason or Doubt.VAGUE.value

    def is_off(self, allowed_ms: float) -> bool:
        """Tell whether there is a measured latency, and the one in use is too far from it.

        Too far is more than both `allowed_ms` and three times the measurement's uncertainty.
        """
        if self.found.latency_ms is None:
            return False
        return abs(self.found.latency_ms - self.latency_ms) > self.found.limit_ms(allowed_ms)


@dataclass(frozen=True)
class _Kept:
    """A stream's result in a sidecar. `estimate` is against the stamps of the joints."""

    estimate: Estimate
    is_shared: bool = False
    lead_ms: float = 0.0


def moving_streams(rig: Rig) -> list[str]:
    """Name the streams that show how the robot moves. Cameras are timed against the first.

    Those are the joints, after the poses if no stream has several joints, and then the grippers.
    With no joints or pose, it is one odometry stream or else one IMU, which also serves where the
    rig file names it as its `reference`. The list is empty if there is none of these.
    """
    places = {n: s for n, s in rig.streams.items() if s.field not in (("velocity",), ("effort",))}
    joints, poses, grippers, odometry = (
        [name for name in rig.of_kind(kind) if name in places]
        for kind in (Kind.JOINTS, Kind.POSE, Kind.GRIPPER, Kind.ODOMETRY)
    )
    base = odometry + [name for name, stream in rig.streams.items() if imu_columns(stream)]
    if rig.reference and rig.reference in base:
        return [rig.reference]
    has_arm = any(len(rig.streams[name].joints) > 1 for name in joints)
    arms = sorted(joints if has_arm else poses + joints, key=lambda name: name != rig.reference)
    return [*arms, *grippers] if arms else base[:1]


def imu_columns(stream: Stream) -> list[int]:
    """Return the six columns of a stream's angular velocity and linear acceleration, x to z.

    The list is empty unless it is an IMU, or a vector with all those fields.
    """
    if stream.kind is Kind.IMU and stream.preset:
        paths: Sequence[str] = [dimension.path for dimension in stream.preset.dimensions]
    else:
        paths = stream.field if stream.kind is Kind.VECTOR else ()
    wanted = [f"{part}.{x}" for part in ("angular_velocity", "linear_acceleration") for x in "xyz"]
    return list(map(paths.index, wanted)) if set(wanted) <= set(paths) else []


def measurable(rig: Rig) -> dict[str, str]:
    """Return a key for each camera and force sensor whose latency the robot's motion can measure.

    The key names its topic and kind of stamps, and those of the stream that it is timed against. A
    stored result holds for any stream with that key. A rig that reports no motion gives none.
    """
    keys = {name: f"{stream.topics[0]} {stream.stamps}" for name, stream in rig.streams.items()}
    return {
        name: f"{keys[name]} against {keys[basis]}"
        for basis in moving_streams(rig)[:1]
        for name in rig.of_kind(Kind.CAMERA, Kind.DEPTH, Kind.WRENCH)
    }


def latencies(rig: Rig, entries: Sequence[Entry]) -> dict[str, Latency]:
    """Return every stream's latency and how it is known, from the rig file and sidecar entries.

    A latency that the rig file gives wins. Otherwise the stored measurement is used if it clearly
    differs from zero, and else the latency is 0. If the `reference` is a measured camera, the
    joints are shifted instead of it. Nothing is measured here.
    """
    kept = {n: k for n, key in measurable(rig).items() if (k := _newest_result(entries, key))}
    basis = next(iter(moving_streams(rig)), rig.reference or rig.lead)
    base_ms = rig.streams[basis].latency_ms if basis else 0.0
    decided = {}
    if basis and rig.reference in kept and not rig.streams[basis].has_latency:
        # The reference is itself a camera, so it is the joints that have to move.
        result = kept[rig.reference]
        if result.estimate.latency_ms is not None:
            later_ms = result.estimate.latency_ms
            own = result.estimate.moved(rig.streams[rig.reference].latency_ms - 2 * later_ms)
            decided[basis] = _from_motion(own, result.is_shared, is_camera=True)
            base_ms = decided[basis].latency_ms
    unknown = _Kept(_UNMEASURED if moving_streams(rig) else Estimate(doubt=Doubt.NO_JOINTS))
    for name, stream in rig.streams.items():
        result = kept.get(name, unknown)
        estimate = result.estimate.moved(base_ms)
        if name != rig.reference and base_ms >= 0:
            estimate = unless_early(estimate, result.lead_ms)
        if stream.has_latency:
            latency = Latency(stream.latency_ms, LatencyFrom.GIVEN, estimate)
        elif name == (rig.reference or basis):
            latency = Latency(stream.latency_ms, LatencyFrom.REFERENCE, estimate)
        else:
            latency = _from_motion(estimate, result.is_shared, stream.is_image)
        decided.setdefault(name, latency)
    return decided


def unless_early(estimate: Estimate, lead_ms: float) -> Estimate:
    """Return the estimate, or one with only the doubt `EARLY` if its latency cannot be true.

    It cannot if it would put a stream's events after the arrival of its messages. `lead_ms` is how
    far its stamps lie after their arrival, so it is negative on a sound clock.
    """
    if estimate.latency_ms is None or estimate.uncertainty_ms is None:
        return estimate
    most_ms = estimate.latency_ms + estimate.uncertainty_ms
    is_early = most_ms < lead_ms or (most_ms < 0 and estimate.latency_ms < lead_ms)
    return Estimate(doubt=Doubt.EARLY) if is_early else estimate


def remedy_for(doubt: str | None, can_record: bool = True) -> str:
    """Say what to do about a camera whose timing is unverified for the reason `doubt`.

    Without `can_record`, the advice is for someone who has only the data.
    """
    if can_record:
        usual = "Record 20 s in which the arm starts and stops unevenly in the camera's view."
        return _REMEDIES.get(doubt, usual)
    setting = "If you know the latency, give it with --set streams.NAME.latency_ms=MS."
    if doubt == Doubt.NO_JOINTS.value:
        return setting
    return _REMEDIES.get(doubt, f"More episodes at once may tell. {setting}")


def _from_motion(estimate: Estimate, is_shared: bool, is_camera: bool) -> Latency:
    """Return the latency to use: the estimate's if its interval clearly excludes zero, and else 0.

    A camera that stays at 0 counts as measured if the estimate is narrow, and else as unverified.
    `is_shared` says that the estimate is from the session's other episodes.
    """
    origin = LatencyFrom.SHARED if is_shared else LatencyFrom.MEASURED
    stamped = Latency(0.0, LatencyFrom.UNVERIFIED if is_camera else LatencyFrom.STAMPS, estimate)
    if estimate.latency_ms is None or estimate.uncertainty_ms is None:
        return stamped
    least_ms = max(_MIN_SHIFT_INTERVALS * estimate.uncertainty_ms, _MIN_SHIFT_MS)
    if abs(estimate.latency_ms) > least_ms:
        return Latency(estimate.latency_ms, origin, estimate)
    is_confirmed = is_camera and estimate.uncertainty_ms <= _SURE_MS
    return replace(stamped, origin=origin) if is_confirmed else stamped


def _newest_result(entries: Sequence[Entry], key: str) -> _Kept | None:
    """Return the last latency that today's method stored for the stream with this key, if any."""
    for entry in reversed(entries):
        if entry["kind"] != "latency" or entry.get("method") != METHOD:
            continue
        for name in (name for name, own in entry["keys"].items() if own == key):
            if name not in entry["streams"]:
                doubt = Doubt.__members__.get(entry["doubts"][name], Doubt.SCANT)
                return _Kept(Estimate(doubt=doubt))
            estimate = Estimate(*entry["streams"][name][:2])
            return _Kept(estimate, name in entry["shared"], entry["leads_ms"].get(name, 0.0))
    return None
