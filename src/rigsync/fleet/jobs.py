"""`check` and `convert` on a store. Each task fetches one episode and runs the usual code on it."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rigsync.bags.sidecar import SIDECAR_NAME, digest
from rigsync.datasets.convert import (
    Report,
    Result,
    Settings,
    fill,
    objection_to,
    outcome_into,
    prepare,
)
from rigsync.episodes.executors import Executor
from rigsync.episodes.takes import Reading
from rigsync.fleet.cluster import Cluster
from rigsync.fleet.releases.release import Pinned
from rigsync.fleet.scratch import Parcel, Scratch
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.objects import StoreError
from rigsync.fleet.store.store import Store, Stored
from rigsync.quality.cameras import MIN_EPISODE_S
from rigsync.quality.checks import Assessment
from rigsync.quality.finding import Finding
from rigsync.quality.inspection import Checked, check
from rigsync.quality.trail import Verdict, in_force, verdicts_in
from rigsync.spec.errors import DataError, RejectedError
from rigsync.spec.program import Program
from rigsync.spec.program_rules import release_bars

_SESSIONS = """
SELECT episode_id, duration_s, json_array(site_id, day, session_id, rig_id) AS session,
    episode_id IN (SELECT episode_id FROM measurements WHERE measure = 'latency_ms') AS is_measured
FROM episodes ORDER BY start_ns, episode_id
"""


@dataclass(frozen=True)
class _Checking:
    """`measured` is the episode that holds the session's latency measurement."""

    episode_id: str
    latency: bool | None
    measured: str | None = None

    def __str__(self) -> str:
        return self.episode_id


@dataclass(frozen=True)
class _Converting:
    """`done` is the fingerprint that the dataset has for it."""

    episode_id: str
    pinned: Pinned | None
    source: str
    done: str | None

    def __str__(self) -> str:
        return self.episode_id


def check_stored(
    catalog: Catalog,
    ids: Sequence[str],
    reading: Reading,
    executor: Executor = map,
    latency: bool | None = None,
) -> Iterator[Checked]:
    """New verdicts go to the store. Episodes that measure a session's latency come first."""
    work = partial(_check, catalog.store, reading)
    rows = {row["episode_id"]: row for row in catalog.query(_SESSIONS)}
    sessions = {name: row["session"] for name, row in rows.items()}
    measured, first = _measured(catalog), dict[str, str]()
    for name in ids if latency is None else ():
        is_long = name in rows and (rows[name]["duration_s"] or 0) >= MIN_EPISODE_S
        if is_long and sessions[name] not in measured:
            first.setdefault(sessions[name], name)
    if first:
        for checked in executor(work, [_Checking(name, None) for name in first.values()]):
            yield from checked
        measured = _measured(catalog.refresh())
    rest = [
        _Checking(name, bool(latency), measured.get(sessions.get(name, "")))
        for name in ids
        if first.get(sessions.get(name, "")) != name
    ]
    for checked in executor(work, rest):
        yield from checked


def convert_stored(
    store: Store,
    episodes: Sequence[str | Pinned],
    out: Path,
    settings: Settings,
    executor: Executor = map,
    on_result: Callable[[Result], None] = lambda result: None,
    program: Program | None = None,
) -> Report:
    """An id means the episode as it is now. What `program` bars from releases is left out."""

    def prepared(done: dict[str, str], staging: Path) -> Iterator[Result]:
        jobs = []
        for each in episodes:
            name, pinned = (each, None) if isinstance(each, str) else (each.episode_id, each)
            source = source_of(name, settings)
            jobs.append(_Converting(name, pinned, source, done.get(source)))
        work = partial(_convert, store, settings, program)
        if not isinstance(executor, Cluster):
            yield from executor(partial(work, staging), jobs)
            return
        scratch = stack.enter_context(contextlib.closing(Scratch(store)))
        results = executor(partial(_convert_far, work, scratch), jobs)
        stack.callback(results.close)  # The tasks end before their scratch goes.
        for result, parcels in results:
            yield replace(result, parts=[scratch.receive(each, staging) for each in parcels])

    with contextlib.ExitStack() as stack:
        return fill(out, settings.format, prepared, on_result)


def source_of(episode_id: str, settings: Settings) -> str:
    """What a dataset knows the episode by."""
    return settings.privacy.alias(episode_id) if settings.privacy else episode_id


def _measured(catalog: Catalog) -> dict[str, str]:
    rows = reversed(catalog.query(_SESSIONS))
    return {row["session"]: row["episode_id"] for row in rows if row["is_measured"]}


def _check(store: Store, reading: Reading, job: _Checking) -> list[Checked]:
    name = job.episode_id
    try:
        with store.checkout(name) as bag:
            if job.measured:  # Where the latency check looks for the session's other takes.
                (beside := bag.with_name("_session")).mkdir()
                entries = store.episode(job.measured).entries
                (beside / SIDECAR_NAME).write_text("".join(json.dumps(e) + "\n" for e in entries))
            found = list(check([bag], reading, latency=job.latency))
    except DataError as error:
        told = {"message": error.cause, "remedy": error.remedy}
        finding = Finding.model_validate({"check": "unreadable", "severity": "reject"} | told)
        found = [Checked(Path(name), Verdict.of_rules(name, Assessment(findings=[finding]), ""))]
    return [replace(checked, bag=Path(name)) for checked in found]


def _convert(
    store: Store, settings: Settings, program: Program | None, staging: Path, job: _Converting
) -> Result:
    name = job.episode_id
    result = Result(Path(name), source=job.source)
    with outcome_into(result), tempfile.TemporaryDirectory(prefix="rigsync-") as folder:
        stored = job.pinned.restored(store) if job.pinned else store.episode(name)
        _refuse_early(stored, settings, program)
        fingerprint = source_of(_fingerprint(stored, settings), settings)
        if fingerprint == job.done:
            result.status = "unchanged"
            return result
        bag = store.fetch(name, Path(folder, name), stored)
        result = replace(prepare(settings, {}, staging, None, bag), bag=Path(name))
        result.source, result.fingerprint = job.source, fingerprint
        if program and stored.record.site_id in program.held_out_sites:
            remedy = "`rigsync release` keeps it out of training"
            result.notes.append(f"site {stored.record.site_id} is held out; {remedy}")
    if isinstance(result.error, StoreError):  # It would be the same for every other episode.
        raise result.error
    return result


def _convert_far(
    work: Callable[[Path, _Converting], Result], scratch: Scratch, job: _Converting
) -> tuple[Result, list[Parcel]]:
    with tempfile.TemporaryDirectory(prefix="rigsync-") as staging:
        result = work(Path(staging), job)
        return replace(result, parts=[]), [scratch.send(part) for part in result.parts]


def _refuse_early(stored: Stored, settings: Settings, program: Program | None) -> None:
    """What can be told without fetching the bag."""
    record = stored.record
    for bar in release_bars(program, record) if program else ():
        remedy = "If that is wrong, correct the program file and ingest it."
        raise RejectedError(f"The program bars it: {bar.message}", remedy)
    if settings.reading.times or settings.reading.marker_topic:
        return  # Its pieces have outcomes and verdicts of their own.
    verdict = in_force(verdicts_in(stored.entries, record.episode_id, record.episode_id))
    person = verdict if verdict and verdict.by == "person" else None
    if objection := objection_to(record, person, settings):
        raise objection


def _fingerprint(stored: Stored, settings: Settings) -> str:
    reading = settings.reading
    rig = reading.rig_file and reading.rig_file.text
    how = rig, reading.changes, reading.task, dict(reading.wordings), reading.times
    choice = reading.marker_topic, sorted(settings.outcomes), sorted(settings.tags)
    # A pass by the rules changes nothing, since converting checks what has no verdict.
    deciding = [
        entry
        for entry in stored.entries
        if entry["kind"] == "record"
        or (entry["kind"] == "verdict" and (entry["by"], entry["standing"]) != ("rule", "passed"))
    ]
    return digest(deciding, how, choice, settings.written)
