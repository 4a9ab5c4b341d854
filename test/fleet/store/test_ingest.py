"""`rigsync ingest`, with a folder and with a real S3 server."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import plain_bags
from plain_bags import PROGRAM, damage, files_back, files_in, judge_locally, plain_bag
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import SIDECAR_NAME, append_entry
from rigsync.cli.app import main
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.fleet.store import ingest as ingest_module
from rigsync.fleet.store import objects, uploads
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.ingest import Ingest
from rigsync.fleet.store.programs import program_versions
from rigsync.fleet.store.store import Store
from rigsync.quality.inspection import basis_of
from rigsync.spec.errors import StoreError, UsageError
from rigsync.spec.options import Options
from rigsync.spec.rig_file import RigFile

BIG = 20 << 20  # three parts of an S3 upload
DYING_CLIENT = """
import os, signal, sys
from rigsync.cli.app import main
from rigsync.fleet.store.ingest import Throttle

def die_halfway(_, size, moved=[]):
    moved.append(size)
    if sum(moved) > 10 << 20:
        os.kill(os.getpid(), signal.SIGKILL)

Throttle.__call__ = die_halfway
main(["ingest", *sys.argv[1:], "--max-mbit-s", "1"])
"""


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def folder_store(tmp_path):
    return Store(tmp_path / "store").create()


@pytest.fixture
def ingest(capsys):
    """Gives the exit code, and the JSON."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["ingest", *map(str, arguments), "--json"])
        return ended.value.code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def start():
    def end(process):
        process.kill()
        process.communicate()

    with contextlib.ExitStack() as stack:

        def run(*arguments):
            command = [sys.executable, "-m", "rigsync", "ingest", *map(str, arguments)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            stack.callback(end, process := subprocess.Popen(command, **pipes))
            return process

        yield run


def states(told):
    return told[0], [episode["state"] for episode in told[1]["episodes"]]


def test_finished_episodes_arrive_once(store, data, ingest, tmp_path):
    bag = plain_bag(data, 1)
    plain_bag(data, 2, finish=False)
    assert states(ingest(data, store)) == (0, ["sent", "unfinished"])
    assert states(ingest(data, store)) == (0, ["present", "unfinished"])
    assert Catalog(store).refresh().ids() == ["e1"]
    assert files_back(store, "e1", tmp_path / "back") == files_in(bag)


def test_a_bad_bag_fails_alone(folder_store, data, ingest, tmp_path):
    changed, _ = plain_bag(data, 1, size=5000) / "e1.mcap", plain_bag(data, 2)
    damage(Store(changed.parent), changed.name)
    (data / "other.mcap").write_bytes(b"something else")
    code, told = ingest(data, folder_store, "--prune-after-days", 0)
    assert states((code, told)) == (1, ["failed", "failed", "sent"])
    assert "has changed since it was recorded" in told["episodes"][1]["problem"]
    assert changed.exists() and folder_store.names("episodes") == ["e2"]
    namesake = plain_bag(tmp_path / "elsewhere", 2, size=7)
    assert "another recording" in ingest(namesake, folder_store)[1]["episodes"][0]["problem"]


def test_a_cameras_password_reaches_neither_bag_nor_store(folder_store, data, ingest, monkeypatch):
    driver = "driver: {type: opencv, source: 'rtsp://me:hunter2@127.0.0.1/a?key=hunter2'}, mount"
    monkeypatch.setattr(plain_bags, "RIG", RigFile(plain_bags.RIG.text.replace("mount", driver)))
    bag = plain_bag(data, 1)
    ingest(data, folder_store)
    stored = files_in(Path(folder_store.name))
    assert [key for key in stored if b"hunter2" in stored[key]] == []
    assert Catalog(folder_store).refresh().ids() == ["e1"]
    basis = basis_of(planned_demonstrations(Bag(bag), Options())[0])
    judge_locally(bag, "e1", "passed", by="rule", basis=basis)
    ingest(data, folder_store)
    assert Catalog(folder_store).refresh().ids(["is_due=false"]) == ["e1"]

    monkeypatch.setattr("rigsync.bags.writer.yaml_without_secrets", str)  # As version 0.1.0 wrote.
    code, told = ingest(old := plain_bag(data, 2), folder_store)
    assert code == 1 and "--allow-secrets" in told["episodes"][0]["problem"]
    assert folder_store.names("episodes") == ["e1"]
    assert ingest(old, folder_store, "--allow-secrets")[0] == 0


def test_a_stores_path_may_hold_two_colons(data, ingest, tmp_path):
    plain_bag(data, 1)
    assert ingest(data, store := Store(tmp_path / "a::b"))[0] == 0
    assert (tmp_path / "a::b/episodes/e1/episode.json").is_file() and not (tmp_path / "a").exists()
    assert Catalog(store).refresh().ids() == ["e1"]
    with pytest.raises(UsageError, match="'::'"):
        Store("memory://a::b")


def test_pruning_makes_no_store(data, ingest, tmp_path):
    """A misspelt name or an empty mount point would else hold the only copy."""
    bag = plain_bag(data, 1)
    (mount := tmp_path / "mnt").mkdir()
    for url in mount, "memory://lost":
        code, told = ingest(data, url, "--prune-after-days", 0)
        assert code == 2 and "without --prune-after-days" in told["remedy"]
    assert bag.exists() and not any(mount.iterdir())


def test_a_bag_of_unknown_age_counts_from_its_last_change(folder_store, data, ingest):
    bag = plain_bag(data, 1, stop_ns=None)
    assert states(ingest(data, folder_store, "--prune-after-days", 7)) == (0, ["sent"])
    assert bag.exists()


def test_a_wrong_call_makes_no_store(data, ingest, tmp_path):
    store = tmp_path / "store"
    assert ingest(tmp_path / "absent", store)[0] == 2
    assert ingest(data, data / "store")[0] == 2
    assert ingest(data, store, "--program", tmp_path / "absent.yaml")[0] == 2
    assert ingest(data, store, "--max-mbit-s", "inf")[0] == 2
    assert not store.exists() and not any(data.iterdir())


def test_a_corrupted_object_is_repaired_beside_itself(store, data, ingest, tmp_path):
    before = files_in(bag := plain_bag(data, 1))
    ingest(data, store)
    damage(store, key := "episodes/e1/bag-1/e1.mcap")
    damaged = store.read(key)
    assert states(ingest(data, store, "--prune-after-days", 0)) == (0, ["repaired"])
    assert not bag.exists() and store.read(key) == damaged
    assert files_back(store, "e1", tmp_path / "back") == before


def test_a_store_that_garbles_gets_no_episode(folder_store, data, ingest, monkeypatch):
    bag, pieces = plain_bag(data, 1), uploads.pieces
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "pieces", lambda *a: (p[::-1] for p in pieces(*a)))
        code, told = ingest(data, folder_store, "--prune-after-days", 0)
    assert code == 1 and "reads back wrong" in told["episodes"][0]["problem"]
    assert bag.exists() and Catalog(folder_store).refresh().ids() == []
    assert states(ingest(data, folder_store, "--verify")) == (0, ["sent"])


def test_only_old_bags_that_are_wholly_stored_are_pruned(folder_store, data, ingest):
    now_ns = time.time_ns()
    old = plain_bag(data, 1, start_ns=10**18, stop_ns=10**18 + 1)
    noted = plain_bag(data, 2, start_ns=10**18, stop_ns=10**18 + 1)
    new = plain_bag(data, 3, start_ns=now_ns, stop_ns=now_ns + 1)
    (noted / "notes.txt").write_text("mine")
    ingest(data, folder_store)
    assert old.exists()
    judge_locally(old, "e1", "excluded")
    _, told = ingest(data, folder_store, "--prune-after-days", 7)
    assert [old.exists(), noted.exists(), new.exists()] == [False, True, True]
    assert "notes.txt" in told["episodes"][1]["problem"]
    assert list(old.parent.iterdir()) == [noted]
    assert Catalog(folder_store).refresh().ids(["standing=excluded"]) == ["e1"]


def test_a_store_that_was_unmounted_is_not_filled(folder_store, data):
    bag = plain_bag(data, 1)
    shutil.rmtree(folder_store.name)
    with pytest.raises(StoreError, match="is gone"):
        list(Ingest(data, folder_store, prune_after_s=0).run())
    assert bag.exists() and not Path(folder_store.name).exists()


def test_the_cap_counts_both_directions(folder_store, data, ingest, monkeypatch):
    waits_s = []
    monkeypatch.setattr(ingest_module.time, "sleep", waits_s.append)
    monkeypatch.setattr(ingest_module.time, "monotonic", lambda: sum(waits_s))
    plain_bag(data, 1, size=10**6)
    ingest(data, folder_store, "--max-mbit-s", 0.8)
    assert sum(waits_s) == pytest.approx(20, rel=0.02)


def test_episodes_are_validated_against_the_program(folder_store, data, ingest, tmp_path):
    plain_bag(data, 1)
    assert ingest(data, folder_store, "--program", PROGRAM)[1]["episodes"][0]["flags"] == []
    plain_bag(other := tmp_path / "other", 2, rig_id="north-2", protocol_version="1.0")
    flags = ingest(other, folder_store)[1]["episodes"][0]["flags"]
    assert sorted(flag["code"] for flag in flags) == ["protocol", "shared_kit"]


def test_each_version_of_the_program_is_kept(folder_store, data, ingest, tmp_path):
    def offer(*changes):
        text = PROGRAM.read_text()
        for old, new in changes:
            text = text.replace(old, new)
        (tmp_path / "program.yaml").write_text(text)
        return ingest(data, folder_store, "--program", tmp_path / "program.yaml")

    assert offer()[0] == offer(("# Pseudonyms", "# Ids"))[0] == 0
    assert offer(("hours: 400", "hours: 5"))[1]["remedy"] == "Set its 'version' to 4."
    assert offer(("id: tabletop", "id: other"), ("version: 3", "version: 9"))[0] == 2
    assert offer(("hours: 400", "hours: 5"), ("version: 3", "version: 10"))[0] == 0
    assert program_versions(folder_store) == [3, 10]


@pytest.mark.slow
def test_watching_outlasts_an_outage_and_follows_verdicts(folder_store, data, start, wait_until):
    watcher, catalog = start(data, folder_store, "--watch"), Catalog(folder_store)
    assert "until Ctrl-C" in watcher.stdout.readline()
    away = Path(folder_store.name).rename(data.parent / "away")
    bag = plain_bag(data, 1)
    assert any("is gone. Trying again" in line for line in watcher.stdout)
    away.rename(folder_store.name)
    wait_until(lambda: catalog.refresh().ids(), 180)
    judge_locally(bag, "e1", "excluded")
    wait_until(lambda: catalog.refresh().ids(["standing=excluded"]), 90)
    watcher.terminate()
    assert watcher.wait(60) == 0


@pytest.mark.slow
def test_a_killed_client_shows_nothing_and_goes_on(store, data, ingest, monkeypatch):
    plain_bag(data, 1)
    bag, moved = plain_bag(data, 2, size=BIG), []
    client = subprocess.run([sys.executable, "-c", DYING_CLIENT, data, store.name], check=False)
    assert client.returncode == -signal.SIGKILL
    assert Catalog(store).refresh().ids() == ["e1"]
    monkeypatch.setattr(ingest_module.Throttle, "__call__", lambda _, size: moved.append(size))
    assert states(ingest(data, store, "--max-mbit-s", 1)) == (0, ["present", "sent"])
    assert BIG < sum(moved) < 1.7 * BIG  # All was read back, and not all sent again.
    assert files_back(store, "e2", data.parent / "back") == files_in(bag)


@pytest.mark.slow
def test_an_upload_outlasts_a_killed_server(s3_server, s3_url, data, monkeypatch):
    bag, store = plain_bag(data, 1, size=BIG), Store(s3_url, patience_s=600).create()
    moved, events = [], []

    def kill_before_the_second_part(_, size):
        moved.append(size)
        if len(moved) == 2:
            s3_server.kill()
            events.append("killed")

    def restart_during_the_first_wait(wait_s):
        if events == ["killed"]:
            events.append("restarted")
            s3_server.start()
            assert Catalog(store).refresh().ids() == []
        time.sleep(wait_s)

    monkeypatch.setattr(ingest_module.Throttle, "__call__", kill_before_the_second_part)
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=restart_during_the_first_wait)
    monkeypatch.setattr(objects, "time", clock)
    assert [result.state for result in Ingest(data, store, bytes_per_s=1).run()] == ["sent"]
    assert events == ["killed", "restarted"]
    assert files_back(store, "e1", data.parent / "back") == files_in(bag)


@pytest.mark.slow
def test_several_rigs_at_once(store, tmp_path, start):
    """They race for the same episodes too, as when a disk has been copied."""
    for number in range(3):
        plain_bag(tmp_path / "both", number, size=200_000)
    for rig in range(3):
        shutil.copytree(tmp_path / "both", tmp_path / f"rig{rig}")
        plain_bag(tmp_path / f"rig{rig}", 10 + rig)
    url = f"{store}/new"
    rigs = [start(tmp_path / f"rig{rig}", url, "--json", "--program", PROGRAM) for rig in range(3)]
    told = [json.loads(rig.stdout.read())["episodes"] for rig in rigs]
    assert [rig.wait() for rig in rigs] == [0, 0, 0]
    sent = sorted(each["episode_id"] for rig in told for each in rig if each["state"] == "sent")
    assert (
        sent
        == sorted(Catalog(Store(url)).refresh().ids())
        == ["e0", "e1", "e10", "e11", "e12", "e2"]
    )


@pytest.mark.slow
def test_wrong_credentials_fail_at_once_and_are_not_shown(s3_url, data, start, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-mistyped-secret")
    client = start(data, s3_url, "--debug")
    said = client.stdout.read()
    assert client.wait() == 1 and "its credentials" in said and "mistyped" not in said


def test_the_store_knows_what_was_recorded_before_a_correction(folder_store, data, ingest):
    append_entry(plain_bag(data, 1) / SIDECAR_NAME, "record", changes={"site_id": "south"})
    ingest(data, folder_store)
    stored = folder_store.episode("e1")
    assert (stored.recorded.site_id, stored.record.site_id) == ("north", "south")
