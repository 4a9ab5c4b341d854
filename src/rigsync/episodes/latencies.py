"""Each stream's latency, and how it is known: given, measured from the motion, or not at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rigsync.bags.sidecar import Entry
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind, LatencyFrom
from rigsync.timing.estimate import Doubt, Estimate

_SURE_MS = 10.0
_NEGLIGIBLE_MS = 2.0
_REMEDIES: dict[str | None, str] = {
    Doubt.NO_JOINTS.value: "Record a flash that all cameras see, and run `rigsync calibrate`.",
    Doubt.FAR.value: "Put the camera on the joints' clock, or set its 'stamps: translate'.",
}


@dataclass(frozen=True)
class Latency:
    """`latency_ms` is what alignment uses, and `found` what the motion says."""

    latency_ms: float
    origin: LatencyFrom
    found: Estimate = Estimate(doubt=Doubt.UNMEASURED)  # noqa: RUF009

    def __str__(self) -> str:
        found = self.found
        if found.latency_ms is None or found.uncertainty_ms is None:
            seen = found.reason
        else:
            seen = f"{found.latency_ms:.1f} +/- {found.uncertainty_ms:.1f} ms"
        if self.origin is LatencyFrom.MEASURED:
            return f"{seen}, measured"
        if self.origin is LatencyFrom.UNVERIFIED:
            return f"timing unverified ({seen})"
        checked = f" (measured: {seen})" * (found.doubt is None)
        return f"{self.latency_ms:g} ms, {self.origin}{checked}"

    @property
    def facts(self) -> dict[str, Any]:
        """As JSON. `measured_ms` is what the motion says, whether or not that was applied."""
        told = {
            "latency_ms": self.latency_ms,
            "latency_from": self.origin.value,
            "measured_ms": self.found.latency_ms,
            "uncertainty_ms": self.found.uncertainty_ms,
            "doubt": self.found.reason if self.origin is LatencyFrom.UNVERIFIED else None,
        }
        return {key: value for key, value in told.items() if value is not None}

    def is_off(self, allowed_ms: float) -> bool:
        """Whether the motion contradicts it."""
        if self.found.latency_ms is None:
            return False
        return abs(self.found.latency_ms - self.latency_ms) > self.found.limit_ms(allowed_ms)


def moving_streams(rig: Rig) -> list[str]:
    """The streams that say where the rig is, the reference first; none if it has only cameras."""
    places = {n: s for n, s in rig.streams.items() if s.field not in (("velocity",), ("effort",))}
    joints, poses, grippers = (
        [name for name in rig.of_kind(kind) if name in places]
        for kind in (Kind.JOINTS, Kind.POSE, Kind.GRIPPER)
    )
    has_arm = any(len(rig.streams[name].joints) > 1 for name in joints)
    arms = sorted(joints if has_arm else poses + joints, key=lambda name: name != rig.reference)
    return [*arms, *grippers] if arms else []


def measurable(rig: Rig) -> dict[str, str]:
    """The streams that the motion can time. A result holds for any stream with the same key."""
    keys = {name: f"{stream.topics[0]} {stream.stamps}" for name, stream in rig.streams.items()}
    return {
        name: f"{keys[name]} against {keys[basis]}"
        for basis in moving_streams(rig)[:1]
        for name in rig.of_kind(Kind.CAMERA, Kind.DEPTH, Kind.WRENCH)
    }


def kept_estimate(entries: Sequence[Entry], key: str) -> Estimate | None:
    """The newest in a sidecar: how much later the stream's stamps are than the joints' stamps."""
    for entry in reversed(entries):
        for name, own in entry.get("keys", {}).items() if entry["kind"] == "latency" else ():
            if own == key and name in entry["streams"]:
                return Estimate(*entry["streams"][name][:2])
            if own == key:
                return Estimate(doubt=Doubt.__members__.get(entry["doubts"][name], Doubt.SCANT))
    return None


def latencies(rig: Rig, entries: Sequence[Entry]) -> dict[str, Latency]:
    """Of every stream. One that nothing can time, such as a command, is taken at its stamps."""
    kept = {n: e for n, key in measurable(rig).items() if (e := kept_estimate(entries, key))}
    basis = next(iter(moving_streams(rig)), rig.reference or rig.lead)
    reference = rig.streams.get(rig.reference or "")
    base_ms = rig.streams[basis].latency_ms if basis else 0.0
    own = kept.get(rig.reference or "", Estimate())  # the reference's
    later_ms, found = own.latency_ms, {}
    if basis and reference and later_ms is not None and not rig.streams[basis].has_latency:
        # The reference is itself a camera, so it is the joints that have to move.
        base_ms = round(reference.latency_ms - later_ms, 2)
        found[basis] = Latency(base_ms, LatencyFrom.MEASURED, own.moved(base_ms - later_ms))
    for name, stream in rig.streams.items():
        usual = Estimate(doubt=Doubt.UNMEASURED if moving_streams(rig) else Doubt.NO_JOINTS)
        estimate = kept.get(name, usual).moved(base_ms)
        if stream.has_latency:
            origin = LatencyFrom.GIVEN
        elif name == (rig.reference or basis):
            origin = LatencyFrom.REFERENCE
        elif _is_worth_applying(estimate, base_ms, stream.is_picture):
            # Stamps that the motion confirms stay as they are.
            measured_ms, width_ms = estimate.latency_ms or 0.0, estimate.uncertainty_ms or 0.0
            is_on_time = abs(measured_ms - base_ms) <= width_ms
            used_ms = base_ms if is_on_time else measured_ms
            found[name] = Latency(used_ms, LatencyFrom.MEASURED, estimate)
            continue
        else:
            origin = LatencyFrom.UNVERIFIED if stream.is_picture else LatencyFrom.STAMPS
        found.setdefault(name, Latency(stream.latency_ms, origin, estimate))
    return found


def _is_worth_applying(estimate: Estimate, base_ms: float, is_picture: bool) -> bool:
    """A vague result could be further off than the stamps are. Force sensors are seldom late."""
    if estimate.latency_ms is None or estimate.uncertainty_ms is None:
        return False
    if estimate.latency_ms + estimate.uncertainty_ms < min(base_ms, 0):
        return False  # The exposure would come after the stamp.
    is_late = abs(estimate.latency_ms - base_ms) > max(estimate.uncertainty_ms, _NEGLIGIBLE_MS)
    return is_late or (is_picture and estimate.uncertainty_ms <= _SURE_MS)


def remedy_for(doubt: str | None) -> str:
    """What to do about a camera whose timing is unverified for that reason."""
    usual = "Record 20 s in which the arm starts and stops unevenly in the camera's view."
    return _REMEDIES.get(doubt, usual)
