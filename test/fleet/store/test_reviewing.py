"""Reviewing the episodes of a store, from more than one server."""

from dataclasses import replace

import pytest

from plain_bags import plain_bag
from rigsync.bags.bag import Bag
from rigsync.collection.folder import FolderCollection
from rigsync.fleet.store import cached_bag
from rigsync.fleet.store.catalog import Catalog, cache_folder
from rigsync.fleet.store.ingest import Ingest
from rigsync.fleet.store.store import Store
from rigsync.pipeline.check import check
from rigsync.review.review import Review
from rigsync.spec.errors import DataError, UnknownEpisodeError
from rigsync.spec.options import Options
from simulated import simulate


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr("rigsync.collection.collection._MAX_REST_S", 0)


def serve(store, data):
    list(Ingest(data, store).run())
    return Catalog(Store(store.name))


def test_it_lists_and_opens_what_the_folder_would(store, tmp_path):
    bag = simulate(1.0, size=(64, 48)).record(data := tmp_path / "data", episode_id="e1")
    list(check([Bag(bag)], Options(), latency=False))
    collection, local = serve(store, data), FolderCollection.watching(data, Options())
    (summary,) = collection.listings()
    assert [summary] == [replace(row, folder="") for row in local.listings()]
    assert summary.standing and not summary.is_due
    assert collection.listings()[0] is summary
    assert collection.open("e1").fingerprint == local.open("e1").fingerprint
    Review(collection).correct("e1", "reviewer-a", {"instruction": "wave"})
    assert collection.open("e1").record.instruction == "wave" and collection.listings()[0].is_due
    with pytest.raises(UnknownEpisodeError):
        collection.open("../e1")


def test_reviewers_at_two_servers_see_each_other(store, tmp_path):
    plain_bag(data := tmp_path / "data", 1)
    first, second = serve(store, data), serve(store, data)
    assert second.listings()[0].standing is None
    Review(first).judge("e1", "reviewer-a", accept=False, why="dark", seen=0)
    with pytest.raises(DataError, match="reviewer-a has just changed"):
        Review(second).judge("e1", "reviewer-b", accept=True, seen=0)
    Review(second).judge("e1", "reviewer-b", accept=True, seen=1, overrule=True)
    (summary,) = first.listings()
    assert (summary.standing, summary.reviewers) == ("passed", ("reviewer-a", "reviewer-b"))


def test_the_bags_opened_longest_ago_leave_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cached_bag, "_IN_USE_S", -1)
    for number in range(3):
        plain_bag(tmp_path / "data", number, size=100_000)
    store = Store(tmp_path / "store").create()
    monkeypatch.setattr(cached_bag, "CACHE_BYTES", 250_000)
    collection = serve(store, tmp_path / "data")
    for name in "e0", "e1", "e0", "e2":
        assert collection.bag(name).files
    assert sorted(p.name for p in (cache_folder(store) / "bags").iterdir()) == ["e0", "e2"]
