"""Every reason against an episode, crossed with every way out of rigsync."""

import copy
import dataclasses
import json
import shutil

import pytest

from converting import rigsync
from faults import plant
from rigsync.bags.sidecar import append_entry
from rigsync.collection.folder import FolderCollection
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.store import Store
from rigsync.spec.options import Options
from rigsync.spec.refusal import ExclusionReason
from rigsync.spec.rig_file import RigFile
from simulated import rig_text, simulate

ALONE = "--workers", 1
SIGNED = {"pilot_approved": "2026-01-01", "rights": [{"document": "r", "signed": "2026-01-01"}]}
AGREED = {"consent": "2026-01-01"}
SITES = "home", "unlicensed", "trial", "test"
BEFORE = {
    "schema": 1,
    "id": "p",
    "version": 1,
    "sites": dict.fromkeys(SITES, SIGNED),
    "operators": dict.fromkeys(["willing", "gone", "unasked"], AGREED),
}
AFTER = BEFORE | {
    "version": 2,
    "sites": {
        "home": SIGNED,
        "unlicensed": SIGNED | {"rights": []},
        "trial": SIGNED | {"pilot_approved": None},
        "test": SIGNED | {"held_out": True},
    },
    "operators": {"willing": AGREED, "gone": AGREED | {"withdrawn": "2026-06-01"}, "unasked": {}},
    "deviations": {
        "d": {"date": "2027-01-15", "what": "loose", "episodes": ["deviation"], "exclude": True}
    },
}


def judged(standing, kind="verdict"):
    return kind, {"standing": standing, "by": "person", "name": "reviewer-a"}


def corrected(**changes):
    return "record", {"changes": changes, "by": "person", "name": "reviewer-a"}


# By episode: the reason against it, its record, and what its sidecar gains later.
CASES = {
    "good": (None, {}, None),
    "passed": (None, {"fault": "swell"}, judged("passed")),
    "withdrawn": (ExclusionReason.WITHDRAWN, {"operator_id": "gone"}, None),
    "rights": (ExclusionReason.RIGHTS, {"site_id": "unlicensed"}, None),
    "pilot": (ExclusionReason.PILOT, {"site_id": "trial"}, None),
    "consent": (ExclusionReason.CONSENT, {"operator_id": "unasked"}, None),
    "deviation": (ExclusionReason.DEVIATION, {}, None),
    "renamed": (
        ExclusionReason.CORRECTED,
        {"operator_id": "gone"},
        corrected(operator_id="willing"),
    ),
    "moved": (ExclusionReason.CORRECTED, {"site_id": "test"}, corrected(site_id="home")),
    "discarded": (ExclusionReason.DISCARDED, {}, corrected(discarded=True)),
    "unfinished": (ExclusionReason.UNFINISHED, {"stop_ns": None}, None),
    "bare": (ExclusionReason.NO_SIDECAR, {}, None),
    "stranger": (ExclusionReason.NO_PROGRAM, {"program": {"id": "other", "version": 1}}, None),
    "held": (ExclusionReason.HELD_OUT, {"site_id": "test"}, None),
    "tagged": (ExclusionReason.TAG, {}, corrected(tags=["practice"])),
    "failed": (ExclusionReason.OUTCOME, {}, corrected(outcome="failure")),
    "rejected": (ExclusionReason.REVIEWER, {}, judged("excluded")),
    "golden": (ExclusionReason.REVIEWER, {}, judged("excluded", "golden")),
    "gap": (ExclusionReason.CHECK, {"fault": "silent"}, None),
    "accepted": (ExclusionReason.UNFIT, {"fault": "silent"}, judged("passed")),
    "untitled": (ExclusionReason.NO_TASK, {"instruction": "unknown"}, None),
    "doubted": (ExclusionReason.REVIEW, {"fault": "swell"}, None),
    "unchecked": (ExclusionReason.UNCHECKED, {"fault": "silent"}, None),
}
ADMITTED = {name for name, (bar, _, _) in CASES.items() if bar is None}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """data/ and store/ with every case; and in early/, a dataset from before most reasons arose."""
    root = tmp_path_factory.mktemp("gate")
    # A worker may build this twice, and must not remember the later program from the first time.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))
        return make_cases(root)


def make_cases(root):
    text = rig_text(size=(64, 48), streams=("top", "arm", "leader")) + "program: program.yaml\n"
    (root / "rig.yaml").write_text(text := text.replace("fps: 30", "fps: 10"))
    takes = {None: dataclasses.replace(simulate(2, text=text), rig_file=RigFile(text))}
    for kind, more in ("silent", {}), ("swell", {"dimension": 2}):
        takes[kind] = copy.copy(takes[None])
        plant(takes[kind], "arm", kind, start_s=0.3, end_s=1.7, **more)
    bags = {}
    for name, (_, known, _) in CASES.items():
        usual = {"site_id": "home", "operator_id": "willing", "program": {"id": "p", "version": 1}}
        known = usual | known
        bags[name] = takes[known.pop("fault", None)].record(
            root / "data/bags", episode_id=name, **known
        )
    for name in "unfinished", "bare":
        (bags[name] / "sidecar.jsonl").unlink()
    (root / "program.yaml").write_text(json.dumps(BEFORE))
    rigsync("check", *(bag for name, bag in bags.items() if name != "unchecked"), *ALONE)
    unjudged = (sidecar := bags["unchecked"] / "sidecar.jsonl").read_bytes()
    run = rigsync("convert", root / "data", "--out", root / "early", *ALONE)
    assert len(ids(root / "early")) == 14, run.err
    sidecar.write_bytes(unjudged)

    (root / "program.yaml").write_text(json.dumps(AFTER))
    for name, (_, _, later) in CASES.items():
        if later:
            named = {"episode_id": name} if later[0] != "record" else {}
            append_entry(bags[name] / "sidecar.jsonl", later[0], **later[1], **named)
    rigsync("ingest", root / "data", root / "store", "--program", root / "program.yaml")
    rows = [f"{bag},0.2,1.7" for bag in (bag.relative_to(root) for bag in bags.values())]
    (root / "labels.csv").write_text("\n".join(["bag,start,end", *rows]))
    return root


@pytest.fixture
def root(made, tmp_path, monkeypatch):
    monkeypatch.chdir(copied := shutil.copytree(made, tmp_path / "root"))
    return copied


def ids(dataset):
    return {episode["source"] for episode in read_manifest(dataset)["episodes"]}


def test_the_cases_hold_every_reason():
    assert {bar for bar, _, _ in CASES.values()} == {None, *ExclusionReason} - {
        ExclusionReason.OTHER_SPLIT
    }  # No gate gives it.


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "data --out new",
        "data --out early",
        "data --where site!=nowhere --out new",
        "data --where episode=passed --out early",
        "data --cut 0.2-1.7 --out new",
        "data --labels labels.csv --out new",
        "data/bags/**/*.mcap --out new",
        "store --out new",
        "store --where site!=nowhere --out new",
        "store --where episode=passed --out early",
        "store/episodes --out new",
        "store/episodes/*/bag-1/*.mcap --out new",
        ". --out ../new",
    ],
)
def test_convert(root, call):
    source, *options = call.split()
    paths = sorted(root.glob(source)) if "*" in source else [source]
    run = rigsync("convert", *paths, *options, *ALONE, "--json")
    assert ids(options[-1]) == ADMITTED, run.err
    if call == "data --out new":
        bars = {bag["bag"].rpartition("/")[2]: bag["bar"] for bag in run.json["bags"]}
        told = {name: bar for name, (bar, _, _) in CASES.items()}
        assert bars == told | {
            "unchecked": ExclusionReason.CHECK,
            "untitled": None,
        }  # That one is an error.


@pytest.mark.slow
def test_a_release(root):
    assert rigsync("release", "make", "store", "1.0.0", *ALONE).code == 0
    assert rigsync("release", "convert", "store", "1.0.0", "--out", "new", *ALONE).code == 0
    assert (ids("new/train"), ids("new/held_out")) == (ADMITTED, {"held"})


@pytest.mark.slow
def test_a_push(root, monkeypatch):
    """The gate comes before the upload, which test/cli/test_push.py follows."""
    monkeypatch.setattr("rigsync.cli.push.push", lambda *_: "there")
    barred = len(ids("early") - ADMITTED)
    for source in "data", "store":
        run = rigsync("push", "early", "lab/cups", "--source", source)
        assert run.code == 1 and f"(and {barred - 1} more)" in run.err, run.err
    rigsync("convert", "data", "--out", "early", *ALONE)
    assert rigsync("push", "early", "lab/cups", "--source", "data").code == 0


@pytest.mark.slow
def test_the_converter_node(root, start_rig, wait_until):
    shutil.move(root / "early", dataset := root / "data/dataset")
    start_rig(root / "rig.yaml", root / "data", nodes=("converter",), ready=False)

    def holds(expected):
        try:
            return {
                e["id"] for e in json.loads((dataset / MANIFEST).read_text())["episodes"]
            } == expected
        except FileNotFoundError:
            return not expected

    wait_until(lambda: holds(ADMITTED), 120)
    operators = AFTER["operators"] | {"willing": AGREED | {"withdrawn": "2026-07-01"}}
    (root / "new.yaml").write_text(json.dumps(AFTER | {"version": 3, "operators": operators}))
    (root / "new.yaml").replace(root / "program.yaml")
    wait_until(lambda: holds(set()), 120)


@pytest.mark.slow
def test_the_report_and_the_pages(root):
    catalog = Catalog(Store("store")).refresh()
    # Releases take a held-out site too, and a bag that is not whole reaches no store.
    expected = {name: bar or "" for name, (bar, _, _) in CASES.items()} | {"held": ""}
    folder = FolderCollection.watching(root / "data", Options())
    assert {each.episode_id: each.left_out for each in folder.listings()} == expected
    listed = rigsync("list", "data", "--json").json["episodes"]
    assert {e["episode"] for e in listed if e["fate"] == "usable"} == {*ADMITTED, "held"}
    assert rigsync("report", "data", "--json").json["total"]["usable_episodes"] == len(ADMITTED) + 1
    del expected["unfinished"], expected["bare"]
    stored = catalog
    assert {each.episode_id: each.left_out for each in stored.listings()} == expected
    for name, bar in expected.items():
        total = rigsync("report", "store", "--where", f"episode={name}", "--json").json["total"]
        assert (name, total["usable_episodes"]) == (name, not bar)
