"""What a dataset that is shared says of people, hosts and devices."""

import re

import pyarrow.parquet as pq
import pytest

from converting import rigsync
from rigsync.bags.sidecar import append_entry
from rigsync.datasets.manifest import read_manifest
from rigsync.datasets.staging import FORMATS
from rigsync.spec.clock import ClockRecord
from simulated import rig_text, simulate

PRIVATE = re.compile(rb"maria|benchpc|sn12345|k-778|reviewer-a|aabbcc", re.IGNORECASE)
TEXT = rig_text(size=(64, 48), streams=("top", "arm")) + (
    "hosts: {benchpc: 192.0.2.1}  # under maria's desk\n"
)


def leaks(dataset):
    def content(path):
        return (
            repr(pq.read_table(path).to_pylist()).encode()
            if path.suffix == ".parquet"
            else path.read_bytes()
        )

    return [p.name for p in dataset.rglob("*") if p.is_file() and PRIVATE.search(content(p))]


@pytest.mark.parametrize("format", FORMATS)
def test_people_hosts_and_serials_get_pseudonyms_and_frames_are_still_traced(tmp_path, format):
    take = simulate(1.6, text=TEXT.replace("site: demo", "site: demo\n  kit_serial: K-778"))
    known = {
        "clocks": {
            "benchpc": ClockRecord(source="ptp", worst_state="locked", grandmaster="aabbcc")
        },
        "streams": {"top": {"kind": "camera", "settings": {"serial": "SN12345"}}},
        "notes": "Maria sneezed",
    }
    for name, operator in {"a": "maria", "b": "maria", "c": "jo"}.items():
        ids = {"episode_id": name, "operator_id": operator, "session_id": f"{operator}-monday"}
        bag = take.record(tmp_path / "data", **ids, **known)
    told = {"standing": "passed", "by": "person", "name": "reviewer-a", "why": "maria agrees"}
    append_entry(bag / "sidecar.jsonl", "verdict", episode_id="c", **told)
    rigsync("ingest", tmp_path / "data", store := tmp_path / "store")
    options = "--format", format, "--workers", 1, "--where", "operator=maria,jo"
    out = tmp_path / "out"
    assert rigsync("convert", store, "--out", out, *options).code == 0

    assert leaks(out) == []
    a, b, c = (e["provenance"]["record"]["operator_id"] for e in read_manifest(out)["episodes"])
    assert a == b != c
    found = rigsync("trace", out, 2, 5, "--source", store, "--json").json
    assert (found["source_id"], found["streams"]["arm"]["topic"]) == ("c", "/joint_states")
    assert "remembers: --where operator=maria,jo" in rigsync("convert", store, "--out", out).err
    assert rigsync("convert", store, "--out", out, "--identities", "--workers", 1).code == 0
    assert leaks(out)
