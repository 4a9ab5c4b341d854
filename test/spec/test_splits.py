from collections import Counter

import pytest

from rigsync.spec.record import EpisodeRecord
from rigsync.spec.splits import Splits

SHARES = {"val": 0.1, "test": 0.2}
RECORDS = [
    EpisodeRecord(
        episode_id=f"e{n}", site_id=f"s{n % 23}", operator_id=f"o{n % 41}", scene_id=f"c{n % 59}"
    )
    for n in range(3000)
]


@pytest.mark.parametrize("by", ["site", "operator", "scene"])
def test_no_group_is_in_two_splits_and_a_held_out_site_in_no_other(by):
    splits = Splits(by=by, shares=SHARES, held_out_sites=("s3",))
    assert {splits.of(r) for r in RECORDS if r.site_id == "s3"} == {"held_out"}
    pairs = {(getattr(r, f"{by}_id"), splits.of(r)) for r in RECORDS if r.site_id != "s3"}
    assert len(pairs) == len(dict(pairs))
    assert "train" in dict(pairs).values() and len(set(dict(pairs).values())) > 1


def test_shares_are_met_whatever_their_order():
    found = list(map(Splits(shares=SHARES).of, RECORDS))
    shares = {name: count / len(RECORDS) for name, count in Counter(found).items()}
    assert shares == pytest.approx(SHARES | {"train": 0.7}, abs=0.03)
    assert list(map(Splits(shares=dict(reversed(SHARES.items()))).of, RECORDS)) == found


def test_the_rule_never_changes():
    """`printf operator:op-01 | sha256sum` begins with d484, which is 0.8301 of the way."""
    record = EpisodeRecord(episode_id="e", operator_id="op-01")
    assert Splits(by="operator", shares={"val": 0.8301 - 0.001}).of(record) == "train"
    assert Splits(by="operator", shares={"val": 0.8301 + 0.001}).of(record) == "val"


def test_an_episode_that_could_belong_anywhere_gets_no_split():
    record = EpisodeRecord(episode_id="e")
    assert Splits().of(record) == "train"
    assert Splits(held_out_sites=("s3",)).of(record) is None
    assert Splits(by="scene", shares=SHARES).of(record) is None


def test_letter_case_makes_no_other_site_or_operator():
    splits = Splits(by="operator", shares=SHARES, held_out_sites=("s3",))
    for record in RECORDS[:100]:
        loud = {"site_id": record.site_id.upper(), "operator_id": record.operator_id.upper()}
        assert splits.of(record.changed(**loud)) == splits.of(record)
