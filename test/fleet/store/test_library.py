"""Reviewing the episodes of a store, from more than one server."""

import pytest

from plain_bags import plain_bag
from rigsync.bags.bag import Bag
from rigsync.fleet.store import library as library_module
from rigsync.fleet.store.catalog import Catalog, cache_folder
from rigsync.fleet.store.ingest import Ingest
from rigsync.fleet.store.library import StoreLibrary
from rigsync.fleet.store.store import Store
from rigsync.pipeline.check import check
from rigsync.review.library import FolderLibrary
from rigsync.review.review import Review
from rigsync.spec.errors import DataError, UnknownEpisodeError
from rigsync.spec.options import Options
from simulated import simulate


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr(library_module, "_REFRESH_S", 0)


def serve(store, data):
    list(Ingest(data, store).run())
    return StoreLibrary(Catalog(Store(store.name)), Options())


def test_it_lists_and_opens_what_the_folder_would(store, tmp_path):
    bag = simulate(1.0, size=(64, 48)).record(data := tmp_path / "data", episode_id="e1")
    list(check([Bag(bag)], Options(), latency=False))
    library, local = serve(store, data), FolderLibrary(data, Options())
    (summary,) = library.summaries()
    assert [summary] == local.summaries() and summary.standing and not summary.is_due
    assert library.summaries()[0] is summary
    assert library.open("e1").fingerprint == local.open("e1").fingerprint
    Review(library).correct("e1", "reviewer-a", {"instruction": "wave"})
    assert library.open("e1").record.instruction == "wave" and library.summaries()[0].is_due
    with pytest.raises(UnknownEpisodeError):
        library.open("../e1")


def test_reviewers_at_two_servers_see_each_other(store, tmp_path):
    plain_bag(data := tmp_path / "data", 1)
    first, second = serve(store, data), serve(store, data)
    assert second.summaries()[0].standing is None
    Review(first).judge("e1", "reviewer-a", accept=False, why="dark", seen=0)
    with pytest.raises(DataError, match="reviewer-a has just changed"):
        Review(second).judge("e1", "reviewer-b", accept=True, seen=0)
    Review(second).judge("e1", "reviewer-b", accept=True, seen=1, overrule=True)
    (summary,) = first.summaries()
    assert (summary.standing, summary.reviewers) == ("passed", ("reviewer-a", "reviewer-b"))


def test_the_bags_opened_longest_ago_leave_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(library_module, "_IN_USE_S", -1)
    for number in range(3):
        plain_bag(tmp_path / "data", number, size=100_000)
    store = Store(tmp_path / "store").create()
    monkeypatch.setattr(library_module, "CACHE_BYTES", 250_000)
    library = serve(store, tmp_path / "data")
    for name in "e0", "e1", "e0", "e2":
        assert library.bag(name).files
    assert sorted(p.name for p in (cache_folder(store) / "bags").iterdir()) == ["e0", "e2"]
