"""Queries, a refresh and a report on a store of 100,000 made-up episodes."""

import json
import os
import time

from measure import RIGSYNC, ROOT, Row, run

from rigsync.bags.sidecar import new_entry
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.programs import keep_program
from rigsync.fleet.store.store import Marker, Store, StoredFile, sealed
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.rig_file import RigFile

COUNT = 100_000
TARGET_S = 2.0
SEATS = [
    ("north", "north-1", "K-001"),
    ("north", "north-2", "K-002"),
    ("south", "south-1", "K-003"),
]
QUERIES = {
    "every id": [],
    "by site, day and standing": ["site=north", "day>=2026-06-01", "standing=passed"],
    "by a field inside the record": ["streams.top.latency_ms>0"],
}


def synthetic_store(folder, count=COUNT):
    """Markers and notices as `ingest` leaves them, but with no bag and no wait for the disk."""
    store, rig_file = Store(folder).create(), RigFile.load(ROOT / "config/sim.yaml")
    keep_program(store, ROOT / "config/program/program.yaml")
    usual = {"task_id": "pick-cube", "instruction": "pick up the cube", "protocol_version": "1.1"}
    record = EpisodeRecord.of_rig(
        rig_file.rig, episode_id="e", checksums={"e.mcap": "0" * 64}, **usual
    ).model_dump(mode="json")
    files = {"bag.mcap": StoredFile(sha256="0" * 64, bytes=250_000_000)}
    for number in range(count):
        name, start_ns = f"episode-{number:06d}", (1_775_000_000 + 150 * number) * 10**9
        record |= dict(zip(("site_id", "rig_id", "kit_serial"), SEATS[number % 3], strict=True))
        record |= {"episode_id": name, "operator_id": f"op-{number % 23:02d}"}
        record |= {"start_ns": start_ns, "stop_ns": start_ns + (15 + number % 31) * 10**9}
        record |= {"outcome": "success" if number % 7 else "failure"}
        entries = _entries(name, number)
        content = {"record": record, "rig": rig_file.text, "files": files, "entries": entries}
        marker = sealed(Marker(ingested=entries[0]["time"], **content))
        notice = f"log/{number // 500:08d}/{name}@episode"
        for key, text in (notice, b"\n"), (f"episodes/{name}/episode.json", marker):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(text)
    return store


def _entries(name, number):
    fault = {"check": "gap", "severity": "reject", "message": "a gap", "remedy": "Record again."}
    judged = (
        {"standing": "passed"} if number % 11 else {"standing": "excluded", "findings": [fault]}
    )
    entries = [new_entry("verdict", episode_id=name, by="rule", name="rules", **judged)]
    if number % 10 == 0:
        person = {"by": "person", "name": f"reviewer-{number % 4}", "standing": "passed"}
        entries.append(new_entry("verdict", episode_id=name, **person))
    moved = {"top": {"shift_px": number % 5 / 10, "moved": False}}
    return [*entries, new_entry("movement", streams=moved)]


def catalog(scratch):
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    store = synthetic_store(scratch / "store")
    rebuild_s = _timed(Catalog(store).refresh)
    size = f"{Catalog(store).path.stat().st_size / 1e6:.0f} MB"
    yield Row(f"Catalog of {COUNT:,} episodes, rebuilt from a folder", f"{rebuild_s:.0f} s, {size}")
    yield from timings(store, rebuild_s)


def timings(store, rebuild_s):
    for number in range(100):
        store.append(f"episode-{number:06d}", "record", changes={"notes": "seen"})
    took_s = _timed(Catalog(store).refresh)
    yield Row("Catalog refresh, 100 changed", f"{took_s:.2f} s", f"rebuild {rebuild_s:.0f} s")
    for name, where in QUERIES.items():
        took_s = _timed(lambda where=where: Catalog(Store(store.name)).refresh().ids(where))
        yield _row(f"Catalog refresh and query, {name}", f"{took_s:.2f} s", took_s)
    cost = run(RIGSYNC, "report", store.name, "--json")
    json.loads(cost.output)
    yield _row(f"`rigsync report` of {COUNT:,} episodes", str(cost), cost.wall_s)


def _row(case, ours, took_s):
    return Row(case, ours, target=f"< {TARGET_S:g} s", met=took_s < TARGET_S)


def _timed(call):
    began_s = time.perf_counter()
    call()
    return time.perf_counter() - began_s
