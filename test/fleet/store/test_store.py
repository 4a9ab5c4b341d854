"""Objects are whole and final, and entries have one order."""

import pickle
import shutil
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from plain_bags import damage, files_back, files_in, judge_locally, plain_bag, verdict
from rigsync.bags.bag import Bag
from rigsync.bags.sidecar import SIDECAR_NAME, append_entry
from rigsync.fleet.store import objects, uploads
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.ingest import Ingest
from rigsync.fleet.store.objects import MissingObjectError
from rigsync.fleet.store.store import STORE_NAME, Store, is_store
from rigsync.fleet.store.stored_bag import StoredBag
from rigsync.quality.trail import in_force, verdicts_in
from rigsync.spec.errors import DataError, StoreError, UnknownEpisodeError, UsageError
from rigsync.spec.secrets import without_credentials, without_secrets


def send(data, store):
    return [result.state for result in Ingest(data, store).run()]


def test_an_object_is_written_once(store):
    assert store.put("releases/a/b", b"first")
    assert not pickle.loads(pickle.dumps(store)).put("releases/a/b", b"second")
    assert store.read("releases/a/b") == b"first"
    assert (store.names("releases"), store.names("releases/a")) == (["a"], ["b"])
    assert store.names("absent") == []
    with pytest.raises(MissingObjectError):
        store.read("releases/c")


def test_of_writers_in_a_race_one_wins(store):
    with ThreadPoolExecutor(6) as pool:
        for key in "ab":
            won = list(pool.map(store.put, [key] * 6, [bytes([n]) for n in range(6)]))
            assert won.count(True) == 1
            assert store.read(key) == bytes([won.index(True)])


def test_an_interrupted_write_leaves_no_object(store, tmp_path):
    def interrupt(size, seen=[]):  # noqa: B006
        seen.append(size)
        if sum(seen) > 9 << 20:
            raise KeyboardInterrupt

    (big := tmp_path / "big").write_bytes(bytes(10 << 20))
    with pytest.raises(KeyboardInterrupt):
        store.put("folder/big", big, interrupt)
    assert store.names("folder") == []


def test_a_file_that_resumes_from_garbage_is_sent_again(tmp_path):
    bag, store = plain_bag(tmp_path / "data", 1), Store(tmp_path / "store").create()
    (folder := tmp_path / "store/episodes/e1/bag-1").mkdir(parents=True)
    (folder / ".e1.mcap.partial").write_bytes(bytes(100))
    assert send(bag, store) == ["sent"] and store.exists("episodes/e1/bag-2/e1.mcap")
    assert files_back(store, "e1", tmp_path / "back") == files_in(bag)


def test_waits_between_tries_grow_and_end(tmp_path, monkeypatch):
    waits_s, store = [], Store(tmp_path, patience_s=20)
    monkeypatch.setattr(objects.time, "sleep", waits_s.append)
    monkeypatch.setattr(objects.time, "monotonic", lambda: sum(waits_s))
    monkeypatch.setattr(uploads.os, "fsync", lambda _: (_ for _ in ()).throw(OSError(5, "I/O")))
    with pytest.raises(StoreError, match="I/O"):
        store.put("a", b"a")
    assert waits_s == sorted(waits_s) and waits_s[0] < 1 and sum(waits_s) >= 20
    assert not any(tmp_path.iterdir())


def test_a_back_end_that_is_no_object_store_serves_too(tmp_path):
    store, bag = Store(f"memory://{uuid.uuid4().hex}").create(), plain_bag(tmp_path / "data", 1)
    assert send(tmp_path / "data", store) + send(tmp_path / "data", store) == ["sent", "present"]
    assert files_back(store, "e1", tmp_path / "back") == files_in(bag)
    assert Catalog(store).refresh().ids() == ["e1"]


def test_what_is_no_store_is_named(tmp_path):
    assert not is_store(tmp_path) and is_store("s3://bucket")
    with pytest.raises(UsageError, match="no rigsync store"):
        Catalog(Store(tmp_path))
    with pytest.raises(UsageError, match="Check the URL"):
        Store("nonsense://a").create()
    (tmp_path / STORE_NAME).write_text('{"version": 2, "id": "a"}')
    with pytest.raises(DataError, match="upgrade"):
        Store(tmp_path).create()


@pytest.mark.parametrize(
    "name", ["e2", "", "..", "../e1", "e1/bag-1/metadata.yaml", "e\0", "e" * 300]
)
def test_an_id_that_is_not_there_is_unknown(name, tmp_path):
    plain_bag(tmp_path / "data", 1)
    send(tmp_path / "data", store := Store(tmp_path / "store").create())
    with pytest.raises(UnknownEpisodeError):
        store.append(name, "verdict")


def test_an_upload_never_overrides_what_a_person_decided(store, tmp_path):
    bag = plain_bag(tmp_path / "data", 1)
    judge_locally(bag, "e1", "needs_review", by="rule")
    send(bag, store)
    store.append("e1", "verdict", **verdict("e1", "excluded"))
    store.append("e1", "record", changes={"outcome": "failure"}, by="person", name="reviewer-a")
    judge_locally(bag, "e1", "passed", by="rule")
    judge_locally(bag, "e1", "passed", name="reviewer-b")
    append_entry(bag / SIDECAR_NAME, "record", changes={"outcome": "partial", "notes": "late"})
    assert send(bag, store) == ["updated"]
    stored = store.episode("e1")
    trail = verdicts_in(stored.entries, "e1")
    assert (len(trail), in_force(trail).standing) == (4, "excluded")
    assert (stored.record.outcome, stored.record.notes) == ("failure", "late")
    assert StoredBag(store, "e1").record == stored.record


def test_a_slow_clock_does_not_put_a_later_verdict_first(store, tmp_path):
    send(plain_bag(tmp_path / "data", 1), store)
    store.append("e1", "verdict", **verdict("e1", "passed"))
    store.append("e1", "verdict", **verdict("e1", "excluded"), time="2001-01-01T00:00:00.000+00:00")
    assert store.episode("e1").entries[-1]["standing"] == "excluded"


def test_a_stored_bag_is_fetched_only_to_be_read_and_what_it_gains_goes_to_the_store(
    store, tmp_path
):
    send(local := plain_bag(tmp_path / "data", 1), store)
    with StoredBag(store, "e1").opened() as bag:
        bag.append("verdict", **verdict("e1", "passed"))
        assert (bag.record, bag.checksums) == (Bag(local).record, Bag(local).checksums)
        assert not any(bag.scratch.iterdir())
        assert bag.count() == Bag(local).count()
    assert [entry["kind"] for entry in store.episode("e1").entries] == ["record", "verdict"]
    assert not bag.scratch.exists()


def test_a_changed_word_in_a_record_is_noticed(tmp_path):
    send(plain_bag(tmp_path / "data", 1), store := Store(tmp_path / "store").create())
    marker = tmp_path / "store/episodes/e1/episode.json"
    marker.write_text(marker.read_text().replace("op-01", "op-03"))
    with pytest.raises(DataError, match="cannot be read"):
        store.episode("e1")


def test_a_damaged_file_is_never_handed_out(store, tmp_path):
    send(plain_bag(tmp_path / "data", 1), store)
    damage(store, "episodes/e1/bag-1/e1.mcap")
    with pytest.raises(DataError, match=r"e1\.mcap of e1 .* is damaged"):
        store.fetch("e1", tmp_path / "back")
    assert files_in(tmp_path / "back") == {}


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("sftp://rig:hunter2@nas/store", "sftp://nas/store"),
        ("sftp://rig:hun/te@r2@nas/store", "sftp://nas/store"),
        ("az://rigs/store?sig=hunter2", "az://rigs/store"),
        ("simplecache::s3://key:hunter2@rigs/a", "simplecache::s3://rigs/a"),
        ("/mnt/a@b?c", "/mnt/a@b?c"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, public):
    assert without_secrets(url) == Store(url).name == public


def test_errors_hold_no_secret(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "swordfish")
    assert without_credentials("bad hunter2, swordfish", "x://a:hunter2@b") == "bad ***, ***"
    url = "nonsense://rig:hunter2@nas/store"
    with pytest.raises(UsageError) as caught:
        Store(url).create()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_store_of_version_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "samples/store-v1", tmp_path / "store")
    catalog = Catalog(Store(tmp_path / "store")).refresh()
    (row,) = catalog.select()
    assert (row["standing"], row["notes"], catalog.program.version) == ("excluded", "late", 1)
    (bag,) = catalog.bags([row["episode_id"]])
    assert Bag(bag.files[0]).id == bag.id and bag.record.notes == "late"
