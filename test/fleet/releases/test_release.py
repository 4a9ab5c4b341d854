"""Releases, and `check`, `convert` and `trace` on a store, through the command line."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from converting import columns, rigsync
from rigsync import Observer
from rigsync.bags.bag import Bag
from rigsync.datasets.manifest import read_manifest
from rigsync.datasets.staging import FORMATS
from rigsync.episodes.recording import Recording
from rigsync.fleet.releases.build import ReleaseLabel, builds_of
from rigsync.fleet.releases.release import load_release
from rigsync.fleet.store.programs import keep_program
from rigsync.fleet.store.store import Store
from simulated import START_NS, rig_text, simulate
from sites import EPISODES, checksums, record_sites, write_program

ALONE = "--workers", 1


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """data/, a store/ with release 1.0.0, and its datasets in out/. No test changes them."""
    root = tmp_path_factory.mktemp("sites")
    record_sites(root / "data")
    rigsync("ingest", root / "data", root / "store", "--program", write_program(root / "p.yaml"))
    assert release("make", root / "store", "1.0.0", *ALONE).code == 0
    built = release("convert", root / "store", "1.0.0", "--out", root / "out", *ALONE)
    assert (built.code, built.json["state"]) == (0, "first")
    return root


@pytest.fixture
def url(first, tmp_path):
    """A copy of that store."""
    return shutil.copytree(first / "store", tmp_path / "store")


def release(*arguments):
    return rigsync("release", *arguments, "--json")


def draft(url, *options, name="9.0.0"):
    """What is left out, and why."""
    made = release("make", url, name, "--dry-run", *ALONE, *options).json
    return {each["episode_id"]: each["reason"] for each in made["left_out"]}


def revise(url, version=2, **changes):
    keep_program(Store(url), write_program(url.parent / "p.yaml", version, **changes))


def judge(url, name, standing, by="person"):
    told = {"standing": standing, "by": by, "name": "reviewer-a", "why": "op-02 was in view"}
    basis = Store(url).episode(name).entries[-1].get("basis", "")
    Store(url).append(name, "verdict", episode_id=name, basis=basis, **told)


def ids(dataset):
    return [episode["id"] for episode in read_manifest(dataset)["episodes"]]


def bag_file(url, name):
    return url / f"episodes/{name}/bag-1/{name}.mcap"


def test_a_held_out_site_is_a_dataset_of_its_own_and_the_manifest_pins_the_sources(first):
    assert ids(first / "out/train") == ["oslo-1_a", "oslo-1_b", "oslo-1_c"]
    assert ids(first / "out/held_out") == ["lima-1_a"]
    for pinned in load_release(Store(first / "store"), "1.0.0").episodes:
        (bag,) = first.glob(f"data/**/{pinned.episode_id}")
        assert pinned.files == {n: sha for n, sha in checksums(bag).items() if "sidecar" not in n}
        assert pinned.verdict["standing"] == "passed"
        assert pinned.calibration["top"]["latency_ms"] == 42


def test_later_verdicts_and_corrections_change_the_next_release_but_no_rebuild(first, url):
    before = checksums(url)
    judge(url, "oslo-1_a", "excluded")
    Store(url).append("oslo-1_b", "record", changes={"instruction": "wave"})
    again = release("convert", url, "1.0.0", "--out", url.parent / "again", *ALONE)
    assert (again.code, again.json["state"]) == (0, "identical")
    assert checksums(url.parent / "again") == checksums(first / "out")

    assert "never changes" in release("make", url, "1.0.0").err
    assert release("make", url, "1.0.1", *ALONE).code == 0
    change = release("compare", url, "1.0.0", "1.0.1").json
    assert list(change["removed"]) == ["oslo-1_a"]
    assert "reviewer-a marked it excluded" in change["removed"]["oslo-1_a"]
    assert "labels" in change["changed"]["oslo-1_b"]
    assert checksums(url).items() >= before.items()
    mixed = release("convert", url, "1.0.1", "--out", url.parent / "again")
    assert mixed.code == 2 and "holds release 1.0.0" in mixed.err


def test_the_program_bars_episodes_by_default(url):
    revise(url, op_02={"consent": None}, lima={"rights": [], "pilot_approved": None})
    judge(url, "oslo-1_c", "needs_review", by="rule")
    assert draft(url) == {"oslo-1_b": "consent", "oslo-1_c": "review", "lima-1_a": "rights"}
    assert draft(url, "--allow", "consent,rights", "--allow", "review") == {"lima-1_a": "pilot"}
    assert [each["release"] for each in release("list", url).json["releases"]] == ["1.0.0"]


def test_who_withdraws_is_left_out_for_good_and_earlier_releases_are_listed(url):
    out = "--out", url.parent / "all", *ALONE
    rigsync("convert", url, "--where", "scene=shelf", *out)
    assert ids(url.parent / "all") == ["oslo-1_b", "oslo-1_c"]
    revise(url, op_01={"withdrawn": "2026-06-01"}, lima={"withdrawn": "2026-06-01"})
    gone = dict.fromkeys(["oslo-1_a", "oslo-1_c", "lima-1_a"], "withdrawn")
    assert draft(url, "--allow", "rights,consent,pilot,deviation,review") == gone
    release("make", url, "1.0.1", *ALONE)
    listed = {each["release"]: each["withdrawn"] for each in release("list", url).json["releases"]}
    assert listed == {"1.0.0": {"operator op-01": 2, "site lima": 1}, "1.0.1": {}}

    bag_file(url, "oslo-1_b").unlink()  # What has not changed is not even fetched.
    assert rigsync("convert", url, *out).code == 0
    assert ids(url.parent / "all") == ["oslo-1_b"]


def test_no_correction_or_misspelling_frees_a_held_out_site_or_a_withdrawn_operator(url):
    def correct(name, **changes):
        Store(url).append(name, "record", changes=changes, by="person", name="reviewer-a")
        judge(url, name, "repaired")

    revise(url, op_02={"withdrawn": "2026-06-01"})
    correct("lima-1_a", site_id="oslo")
    correct("oslo-1_b", operator_id="unknown")
    correct("oslo-1_c", site_id="lmia")
    lenient = "--allow", "rights,consent,pilot"
    assert draft(url, *lenient) == {
        "lima-1_a": "corrected",
        "oslo-1_b": "corrected",
        "oslo-1_c": "split",
    }
    assert draft(url, *lenient, "--allow", "corrected") == {"oslo-1_c": "split"}


def test_the_version_must_say_how_much_has_changed(url):
    def refusal(name, *options):
        return release("make", url, name, *ALONE, *options).json.get("remedy")

    assert "2.0.0" in refusal("1.1.0", "--set", "fps=15")
    assert "2.0.0" in refusal("1.1.0", "--hold-out", "oslo")
    assert refusal("1.0.1", "--where", "scene=shelf") is None
    assert "1.1.0" in refusal("1.0.2")
    revise(url, lima={"held_out": False})
    assert "2.0.0" in refusal("1.1.0")
    assert refusal("other-0.1.0") is None


@pytest.mark.parametrize("format", FORMATS)
def test_dropped_fields_are_in_no_file_and_frames_can_still_be_traced(url, format):
    judge(url, "oslo-1_b", "passed")
    drop = "--drop", "operator,site", "--drop", "reviewer"
    assert release("make", url, "2.0.0", "--where", "episode=*_b,lima*", *drop, *ALONE).code == 0
    out = url.parent / "out"
    assert release("convert", url, "2.0.0", "--out", out, "--format", format, *ALONE).code == 0

    private = re.compile(rb"oslo|lima|op-0|reviewer-a|" + str(url.parent).encode(), re.IGNORECASE)
    for path in filter(Path.is_file, out.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".parquet":  # It is compressed.
            content = repr((pq.read_table(path).to_pylist(), pq.read_schema(path))).encode()
        assert not private.search(str(path.relative_to(out)).encode() + content), path
    record = read_manifest(out / "train")["episodes"][0]["provenance"]["record"]
    assert (record["scene_id"], record["rig_id"]) == ("shelf", "unknown")

    assert Observer(out / "train").topics["arm"] == "/joint_states"

    found = rigsync("trace", out / "train", 0, 7, "--source", url, "--json").json
    assert (found["source_id"], found["release"]) == ("oslo-1_b", "2.0.0")
    assert Path(found["bag"]) == bag_file(url, "oslo-1_b").parent
    recording = Recording(Bag(Path(found["bag"])))
    for name, match in recording.alignment.matches.items():
        assert found["streams"][name] == {
            "topic": recording.rig.streams[name].topic,
            "stamp_ns": recording.series[name].stamps_ns[match.closest[7]],
            "latency_ms": recording.rig.streams[name].latency_ms,
            "skew_ms": pytest.approx(match.skew_ns[7] / 1e6),
            "valid": True,
        }


def test_a_task_that_names_what_is_dropped_is_refused(url):
    Store(url).append("oslo-1_a", "record", changes={"instruction": "Hand it to OP-03"})
    assert "Hand it to" in release("make", url, "2.0.0", "--drop", "operator", *ALONE).err
    reworded = "--drop", "operator", "--reword", "hand it to op-03=Hand it over"
    release("make", url, "2.0.0", "--where", "episode=oslo-1_a", *reworded, *ALONE)
    release("convert", url, "2.0.0", "--out", url.parent / "out")
    told = json.dumps(read_manifest(url.parent / "out/train"))
    assert "Hand it over" in told and "OP-03" not in told


def test_a_stored_session_shares_one_measurement_of_latency(tmp_path):
    text = rig_text(streams=("top", "arm", "leader")).replace("site: demo", "site: oslo")
    text = text.replace("\n    latency_ms: 42", "\n    latency_ms: 90")
    for name, seconds, at_s in ("short", 1.6, 0), ("long", 9, 10):
        take = simulate(seconds, text=text, start_ns=START_NS + at_s * 10**9)
        take.record(tmp_path / "data", episode_id=name, operator_id="op-01", scene_id=name)
    url = tmp_path / "store"
    rigsync("ingest", tmp_path / "data", url, "--program", write_program(tmp_path / "p.yaml"))
    (found,) = rigsync("check", url, "--where", "scene=short", *ALONE, "--json").json["episodes"]
    assert [each["check"] for each in found["findings"]] == ["latency"]
    assert draft(url) == {"short": "review", "long": "review"}


def test_a_store_gives_the_rows_of_its_bags_and_both_can_be_traced(first, tmp_path):
    (bag,) = first.glob("data/**/lima-1_a")
    rigsync("convert", bag, "--out", tmp_path, "--no-sync-columns")
    stored = columns(first / "out/held_out")
    for key, values in columns(tmp_path).items():
        np.testing.assert_array_equal(values, stored[key])
    found = rigsync("trace", tmp_path, "lima-1_a", 3, "--source", first / "data", "--json").json
    assert found["bag"] == str(bag)
    assert [s["stamp_ns"] for s in found["streams"].values()] == stored["sync.stamp_ns"][3].tolist()
    assert "no frame" in rigsync("trace", tmp_path, 0, 1000).err
    assert "no episode" in rigsync("trace", tmp_path, 1, 0).err
    assert "Name one" in rigsync("trace", first / "out", 0, 0).err
    assert rigsync("trace", tmp_path, 0, 0, "--source", first / "data/oslo").code == 1


def test_verify_finds_each_kind_of_damage(first, url):
    out = shutil.copytree(first / "out", url.parent / "out")
    (out / "train/README.md").write_text("With a licence")
    assert release("verify", url, "1.0.0", "--dataset", out).code == 0
    assert release("verify", url, "1.0.0", *ALONE).code == 0

    next(out.glob("train/videos/**/*.mp4")).write_bytes(b"other")
    next(out.glob("held_out/data/**/*.parquet")).unlink()
    problems = release("verify", url, "1.0.0", "--dataset", out).json["problems"]
    assert [problem.split()[-1] for problem in problems] == ["missing", "extra"]
    rebuilt = release("convert", url, "1.0.0", "--out", out, *ALONE)
    assert (rebuilt.code, rebuilt.json.get("state")) == (0, "identical"), rebuilt.err

    bag_file(url, "oslo-1_b").write_bytes(b"rot")
    shutil.rmtree(url / "episodes/lima-1_a/entries")
    verified = release("verify", url, "1.0.0", *ALONE)
    assert verified.code == 1 and len(verified.json["problems"]) == 2
    checked = rigsync("check", url, "--where", "operator=op-02", "--json")
    assert checked.json["episodes"][0]["findings"][0]["check"] == "unreadable"

    manifest = url / "releases/1.0.0/release.json"
    manifest.write_text(manifest.read_text().replace('"split": "held_out"', '"split": "train"'))
    assert "was changed" in release("verify", url, "1.0.0").err


def test_a_damaged_dataset_never_becomes_the_reference(first, url):
    out = shutil.copytree(first / "out", url.parent / "out")
    shutil.rmtree(url / "releases/1.0.0/builds")
    video = next(out.glob("train/videos/**/*.mp4"))
    video.write_bytes(bytes(video.stat().st_size))
    assert release("convert", url, "1.0.0", "--out", out, *ALONE).json["state"] == "first"
    assert release("verify", url, "1.0.0", "--dataset", first / "out").code == 0
    (out / "train/more.txt").write_text("not ours")
    assert release("convert", url, "1.0.0", "--out", out, *ALONE).json["state"] == "differs"


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_plain_conversion_does_not_write_into_a_release(first, tmp_path, split):
    before = checksums(out := shutil.copytree(first / "out", tmp_path / "out"))
    run = rigsync("convert", first / "data/lima", "--out", out / split)
    assert (run.code, "belongs to a release" in run.err, checksums(out)) == (2, True, before)
    moved = shutil.move(out / "train", tmp_path / "moved")
    assert rigsync("convert", first / "data/lima", "--out", moved).code == 2


def test_a_release_that_the_program_has_turned_against_is_not_converted(url):
    def remedy():
        run = release("convert", url, "1.0.0", "--out", url.parent / "out")
        assert run.code == 1 and not (url.parent / "out").exists()
        return run.json["remedy"]

    revise(url, op_02={"withdrawn": "2026-06-01"})
    assert f"release make {url} 1.0.1" in remedy()
    release("make", url, "1.0.1", *ALONE)
    assert remedy() == "Convert 1.0.1 instead."
    revise(url, 3, oslo={"held_out": True})
    assert f"release make {url} 2.0.0" in remedy()


def test_a_releases_hours_are_those_that_trims_keep(url):
    Store(url).append("lima-1_a", "record", changes={"trim_s": [None, 1.2]})
    made = release("make", url, "1.0.1", *ALONE).json
    assert made["splits"]["held_out"]["hours"] * 3600 == pytest.approx(0.7)


def test_a_build_that_failed_midway_ends_with_the_same_bytes(first, url):
    file, out = bag_file(url, "oslo-1_b"), url.parent / "out"
    file.rename(url / "away")
    failed = release("convert", url, "1.0.0", "--out", out, *ALONE)
    assert (failed.code, list(failed.json["failed"])) == (1, ["oslo-1_b"])
    (url / "away").rename(file)
    assert release("convert", url, "1.0.0", "--out", out, *ALONE).json["state"] == "identical"


def test_cold_storage_gets_only_bags_that_nothing_waits_for(url):
    def cold(*options):
        return {e["episode_id"]: e["reason"] for e in release("cold", url, *options).json["bags"]}

    assert cold() == {}
    assert cold("--days", 0) == dict.fromkeys(EPISODES, "converted in 1.0.0")
    judge(url, "oslo-1_a", "excluded")
    judge(url, "oslo-1_b", "needs_review")
    release("make", url, "1.0.1", "--where", "site=lima", *ALONE)
    expected = {"oslo-1_a": "excluded by a reviewer", "oslo-1_c": "converted in 1.0.0"}
    assert cold("--days", 0) == expected


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("release make URL v2", "MAJOR.MINOR.PATCH"),
        ("release make URL 2.0.0 --hold-out Lima", "Did you mean 'lima'"),
        ("release make URL 2.0.0 --split val=10", "val=0.1"),
        ("release make URL 2.0.0 --split val=50% --split test=.5", "nothing to train on"),
        ("release make URL 2.0.0 --split held_out=0.1", "cannot set"),
        ("release make URL 2.0.0 --split-by site", "nothing to split"),
        ("release make URL 2.0.0 --allow withdrawn", "does not know"),
        ("release make URL 2.0.0 --drop operater", "Did you mean 'operator'"),
        ("release make URL 2.0.0 --set fsp=15", "fps"),
        ("release verify URL 3.0.0", "1.0.0"),
        ("release list URL/episodes", "no rigsync store"),
        ("release convert URL 1.0.0 --out URL", "no sound release.json"),
        ("release convert URL 1.0.0 --out s3://bucket/x", "is a URL"),
        ("check URL URL", "one at a time"),
        ("check URL/episodes --where sight=oslo", "Did you mean"),
        ("check URL --sidecars URL", "from elsewhere"),
    ],
)
def test_a_wrong_call_says_what_to_do(first, call, told):
    before = checksums(first / "store")
    result = rigsync(*call.replace("URL", str(first / "store")).split())
    assert result.code == 2 and told in result.err
    assert checksums(first / "store") == before


def test_a_release_of_format_1_opens():
    sample = Path(__file__).parents[2] / "samples/release-v1"
    store = Store(sample)
    assert list(load_release(store, "1.0.0").by_split) == ["train", "held_out"]
    assert builds_of(store, "1.0.0")[0].format == "lerobot-v3"
    assert (
        ReleaseLabel.model_validate(json.loads((sample / "release.json").read_text())).release
        == "1.0.0"
    )
