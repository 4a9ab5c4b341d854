"""Measure each recording session's latencies once, and keep them in its bags' sidecars."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import Entry, digest, new_entry
from rigsync.episodes.executors import Executor
from rigsync.episodes.latencies import measurable, moving_streams
from rigsync.episodes.takes import ReadOptions, planned_takes
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.vocabulary import Kind
from rigsync.timing.estimate import Doubt, Estimate

MIN_SESSION_S = 8.0
MAX_BAG_S = 120.0
_SETTLED_MS = 5.0
_SETTLED_S = 240.0
_MAX_PEERS = 40
_DAY_NS = 86_400 * 10**9


# How a bag is to be read; or what tells that, once the bag is open.
Told = ReadOptions | Callable[[Bag], ReadOptions]


@dataclass(frozen=True)
class _Member:
    """A bag of a session. `entry` is the newest measurement in its sidecar that fits its rig."""

    reading: ReadOptions
    rig: Rig
    session: str
    entry: Entry | None
    start_ns: int
    seconds: float
    checksums: dict[str, str] | None


Session = list[tuple[Bag, _Member]]


def keep_latencies(
    bags: Sequence[tuple[Bag, Told]], executor: Executor = map, measure: bool | None = None
) -> None:
    """Give each bag its session's result.

    A result that is settled is passed on to later bags as it is. One that is not is measured anew
    whenever the session has doubled, and then corrects the earlier bags too. If `measure` is
    true, every bag that is given is read anew. If it is false, results are only passed on.
    """
    sessions: dict[str, Session] = defaultdict(list)
    for (bag, _), member in zip(bags, executor(_look_at, bags), strict=True):
        if member:
            vars(bag).update({"checksums": member.checksums} if member.checksums else {})
            sessions[member.session].append((bag, member))
    for session in sessions.values():
        _keep(session, executor, measure)


def _keep(session: Session, executor: Executor, measure: bool | None) -> None:
    lacking = [(bag, member) for bag, member in session if not member.entry]
    if lacking and not (measure or _is_settled(session)):
        session = session + _peers(session, executor)
    session = sorted(session, key=lambda each: each[1].start_ns)
    known = [(member.start_ns, member.entry) for _, member in session if member.entry]
    total_s = sum(member.seconds for _, member in session)
    has_doubled = total_s >= 2 * max((entry["seconds"] + 0.05 for _, entry in known), default=0)
    if measure or (has_doubled and not _is_settled(session)):
        return None if measure is False else _measure(session, executor, bool(measure))
    for bag, member in lacking:
        entry = next((e for ns, e in reversed(known) if ns <= member.start_ns), known[0][1])
        content = {key: entry[key] for key in entry if key not in ("kind", "time", "version")}
        _store(bag, content | {"bag": [member.start_ns, member.seconds]})
    return None


def _measure(session: Session, executor: Executor, again: bool) -> None:
    rig, seconds = session[-1][1].rig, [member.seconds for _, member in session]
    keys, basis = measurable(rig), moving_streams(rig)[0]
    found = [dict.fromkeys(keys, Estimate(doubt=Doubt.SCANT))] * len(session)
    if sum(seconds) >= MIN_SESSION_S:
        # OpenCV is slow to load, and most jobs find their result kept.
        from rigsync.calibration.pooling import session_latencies

        told = [(bag, member.reading) for bag, member in session]
        found = session_latencies(
            list(keys), seconds, lambda ns: executor(_gather, [told[n] for n in ns]), again
        )
    for (bag, member), estimates in zip(session, found, strict=True):
        later = {n: e.moved(-rig.streams[basis].latency_ms) for n, e in estimates.items()}
        content = {
            "streams": {
                n: [e.latency_ms, e.uncertainty_ms, basis] for n, e in later.items() if not e.doubt
            },
            "doubts": {name: each.doubt.name for name, each in later.items() if each.doubt},
            "keys": keys,
            "applied": [name for name in keys if not member.rig.streams[name].has_latency],
            "session": member.session,
            "seconds": round(sum(seconds), 1),
            "bag": [member.start_ns, member.seconds],
            "limit_ms": rig.checks.max_latency_error_ms,
        }
        _store(bag, content)


def _gather(told: tuple[Bag, ReadOptions]) -> object:
    from rigsync.calibration.evidence import gather

    return gather(told[1], told[0], MAX_BAG_S)


def _is_settled(session: Session) -> bool:
    """Whether one of its results is narrow for every camera, or as narrow as it will get."""
    for rig, entry in ((member.rig, member.entry) for _, member in session if member.entry):
        named = {key: name for name, key in entry["keys"].items()}
        keys = [key for n, key in measurable(rig).items() if rig.streams[n].kind is Kind.CAMERA]
        widths_ms = [entry["streams"].get(named[key], [0, float("inf")])[1] for key in keys]
        if entry["seconds"] >= _SETTLED_S or max(widths_ms, default=0) <= _SETTLED_MS:
            return True
    return False


def _peers(session: Session, executor: Executor) -> Session:
    """The session's other bags: the newest, if that has a settled result, or else many."""
    given, (first, own) = {bag.path.resolve() for bag, _ in session}, session[0]
    others = [bag for bag in first.peers() if bag.path.resolve() not in given]
    found: Session = []
    for some in others[-1:], others[-_MAX_PEERS:-1]:
        members = zip(some, executor(_look_at, [(bag, own.reading) for bag in some]), strict=True)
        found += [(bag, each) for bag, each in members if each and each.session == own.session]
        if _is_settled(found):
            break
    return found


def _look_at(told: tuple[Bag, Told]) -> _Member | None:
    """None for a bag with nothing to measure. One that cannot be read is reported by its job."""
    handle, how = told
    with contextlib.suppress(DataError, UsageError, OSError), handle.opened() as bag:
        reading = how if isinstance(how, ReadOptions) else how(bag)
        recording, record = planned_takes(bag, reading)[0].whole, bag.record
        rig = recording.given_rig
        keys = measurable(rig)
        is_wanted = "latency" not in rig.checks.off or not all(
            rig.streams[n].has_latency for n in keys
        )
        if not (keys and is_wanted) or (record and not record.checksums):
            return None
        fitting = (
            entry
            for entry in reversed(bag.entries)
            if entry["kind"] == "latency" and {*entry.get("keys", {}).values()} >= {*keys.values()}
        )
        entry = next(fitting, None)
        if entry and not record:  # It takes a pass over a foreign bag to find these.
            first_ns, seconds = entry["bag"]
            return _Member(reading, rig, entry["session"], entry, first_ns, seconds, bag.checksums)
        start_ns, stop_ns = (record.start_ns, record.stop_ns) if record else (None, None)
        if start_ns is None or stop_ns is None:
            start_ns, stop_ns = recording.span_ns
        # A foreign bag names no session, so one day of one rig file stands for it.
        place = start_ns // _DAY_NS if bag.is_foreign or not record else str(record.folder.parent)
        session = digest(place, recording.rig_file.text, keys)
        seconds = min((stop_ns - start_ns) / 1e9, MAX_BAG_S)
        checksums = None if record else bag.checksums
        return _Member(reading, rig, session, entry, start_ns, seconds, checksums)
    return None


def _store(bag: Bag, content: dict[str, Any]) -> None:
    try:
        bag.append("latency", **content)
    except (DataError, UsageError):  # On a read-only disk, it lasts for this job.
        bag.unsaved.append(new_entry("latency", **content))
