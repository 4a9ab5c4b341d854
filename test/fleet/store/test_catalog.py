"""The catalog follows the store, and its filters reach every field."""

import json
import shutil

import pytest

from plain_bags import PROGRAM, RIG, damage, plain_record, verdict
from rigsync.collection.tables import TABLES
from rigsync.fleet.store import store as store_module
from rigsync.fleet.store.catalog import Catalog
from rigsync.fleet.store.programs import keep_program
from rigsync.fleet.store.store import Store
from rigsync.spec.errors import DataError, UsageError


def publish(store, number, **known):
    record = plain_record(number, **known).model_dump(mode="json")
    store.publish(f"e{number}", record=record, rig=RIG.text, files={}, entries=[])


def content(catalog):
    columns = {table: ", ".join(sorted(set(TABLES[table]) - {"revision"})) for table in TABLES}
    return [
        sorted(map(repr, map(tuple, catalog.query(f"SELECT {c} FROM {t}"))))
        for t, c in columns.items()
    ]


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store")).create()
    keep_program(store, PROGRAM)
    clocks = {"pc.lab": {"source": "ptp", "worst_state": "locked", "max_offset_ns": 900}}
    publish(store, 1, clocks=clocks, checksums={"e1.mcap": "ab12"})
    publish(store, 2, operator_id="op-09", tags=["practice"], instruction="Pick, then [it's] ö?")
    publish(store, 3, start_ns=None, outcome="failure", discarded=True, site_id="007", streams={})
    store.append("e1", "verdict", **verdict("e1", "passed"))
    return Catalog(store).refresh()


@pytest.mark.parametrize(
    ("where", "numbers"),
    [
        ("site=north", "12"),
        ("site_id = north, 007", "123"),
        ("site=7", ""),
        ("site!=north", "3"),
        ("outcome=Failure", "3"),
        ("discarded=false", "12"),
        ("day>=2026-05-28", "12"),
        ("day>2026-05-28", ""),
        ("date=2026-05-*", "12"),
        ("day=unknown", "3"),
        ("duration_s<=20", "12"),
        ("duration_s!=20", "3"),
        ("start_ns=1780000060000000000", "1"),
        ("start_ns=1780000060000000001", ""),
        ("standing=passed", "1"),
        ("standing!=passed", "23"),
        ("standing=unknown", "23"),
        ("reviewer=reviewer-a", "1"),
        ("tags=practice", "2"),
        ("tags!=practice", "13"),
        ("flags=consent", "23"),
        ("instruction=Pick, then [it's] ö?", "2"),
        ("instruction=*[it's]*", "2"),
        ("streams.top.latency_ms>39.5", "12"),
        ("streams.top.latency_ms!=40", "3"),
        ("streams.top.settings.rate_hz=30*", "12"),
        ("camera_layout.wrist=wrist", "123"),
        ("clocks.pc.lab.max_offset_ns<1000", "1"),
        ("checksums.e1.mcap=ab12", "1"),
    ],
)
def test_a_filter(catalog, where, numbers):
    assert sorted(catalog.ids([where])) == [f"e{number}" for number in numbers]


def test_every_field_of_a_record_finds_its_episode(catalog):
    def leaves(key, value):
        if isinstance(value, dict):
            return [leaf for name in value for leaf in leaves(f"{key}.{name}", value[name])]
        values = value if isinstance(value, list) else [value]
        return [f"{key[1:]}={each}" for each in values if each is not None]

    filters = leaves("", catalog.store.episode("e1").record.model_dump(mode="json"))
    assert len(filters) > 40 and catalog.ids(filters) == ["e1"]


@pytest.mark.parametrize(
    ("where", "remedy"),
    [
        ("north", "KEY=VALUE"),
        ("opertor=a", "Did you mean 'operator"),
        ("outcome=sucess", "Did you mean 'success'"),
        ("outcome>success", "no order"),
        ("streams.top.latency=1", "Did you mean 'latency_ms'"),
        ("streams.top=1", "streams.top.kind"),
        ("notes.a=1", "no parts"),
        ("duration_s>long", "a number"),
        ("duration_s>1e999", "a number"),
        ("day=28.5.2026", "YYYY-MM-DD"),
        ("discarded=maybe", "true or false"),
    ],
)
def test_a_wrong_filter_is_explained(catalog, where, remedy):
    with pytest.raises(UsageError, match=remedy):
        catalog.ids([where])


def test_refreshing_equals_rebuilding(store, monkeypatch):
    monkeypatch.setattr(store_module, "_NOTICES_A_PAGE", 2)
    catalog = Catalog(store)
    for number in range(6):
        publish(store, number)
        catalog.refresh()
        store.append(f"e{number // 2}", "verdict", **verdict(f"e{number // 2}", "excluded"))
        if number == 3:
            keep_program(store, PROGRAM)
    store.append("e5", "golden", **verdict("e5", "passed"))
    store.append("e5", "record", changes={"operator_id": "op-03", "trim_s": [2.5, 10.5]})
    followed = content(catalog.refresh())
    shutil.rmtree(catalog.path.parent)
    assert len(store.pages()) > 1 and content(Catalog(store).refresh()) == followed
    (row,) = catalog.select(["bars=withdrawn"])
    assert (row["episode_id"], row["kept_s"], row["standing"]) == ("e5", 8, "passed")
    assert len(catalog.query("SELECT * FROM judgements")) == 7


def test_a_refresh_reads_only_what_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_NOTICES_A_PAGE", 2)
    store, asked = Store(tmp_path).create(), []
    for number in range(12):
        publish(store, number)
    Catalog(store).refresh()
    names = store.names
    monkeypatch.setattr(store, "names", lambda folder: asked.append(folder) or names(folder))
    Catalog(store).refresh()
    assert asked == ["programs", "log", f"log/{names('log')[-1]}"]


def test_a_slow_writer_is_not_missed(tmp_path, monkeypatch):
    """The log's page turns before its notice lands, and a refresh falls before its episode."""
    store, other = Store(tmp_path).create(), Store(tmp_path)
    catalog, put = Catalog(other), store.put

    def slow_put(key, content):
        other.put("log/00000007/e0@episode", b"\n")
        assert catalog.refresh().ids() == []
        return put(key, content)

    monkeypatch.setattr(store, "put", slow_put)
    publish(store, 1)
    assert catalog.refresh().ids() == ["e1"]


def test_an_episode_whose_verdict_is_damaged_is_named_and_left_out(store):
    publish(store, 1)
    publish(store, 2)
    catalog = Catalog(store).refresh()
    store.append("e1", "verdict", **verdict("e1", "excluded"))
    damage(store, f"episodes/e1/entries/{store.names('episodes/e1/entries')[0]}")
    assert catalog.refresh().ids() == ["e2"]
    assert "cannot be read" in catalog.problems()["e1"]


def test_a_consent_entered_late_clears_the_flag(tmp_path):
    keep_program(store := Store(tmp_path / "store").create(), PROGRAM)
    publish(store, 1, operator_id="op-09", checksums={"e1.mcap": "ab12"})
    store.append("e1", "verdict", **verdict("e1", "passed"))
    catalog = Catalog(store).refresh()
    assert json.loads(catalog.select()[0]["bars"]) == ["consent"]
    text = PROGRAM.read_text().replace("op-02", "op-09").replace("version: 3", "version: 4")
    (tmp_path / "program.yaml").write_text(text)
    keep_program(store, tmp_path / "program.yaml")
    assert tuple(catalog.refresh().select(columns="flags, bars")[0]) == ("[]", "[]")


def test_a_broken_cache_says_what_to_delete(tmp_path):
    catalog = Catalog(Store(tmp_path).create()).refresh()
    catalog.path.write_bytes(b"no database" * 1000)
    with pytest.raises(DataError, match="only a cache"):
        catalog.refresh()


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("latency", {"streams": {"top": 3}}),
        ("movement", {"streams": {"top": {}}}),
        ("record", {"changes": {"start_ns": 2**64}}),
        ("record", {"changes": {"notes": "\ud800"}}),
        ("verdict", verdict("e1", "passed", why="\ud800")),
    ],
)
def test_an_entry_that_makes_no_sense_costs_only_its_episode(tmp_path, kind, content):
    store = Store(tmp_path).create()
    publish(store, 1)
    publish(store, 2)
    store.append("e1", kind, **content)
    catalog = Catalog(store).refresh()
    assert catalog.ids() == ["e2"] and list(catalog.problems()) == ["e1"]
    assert len(catalog.query("SELECT * FROM records")) == 1
