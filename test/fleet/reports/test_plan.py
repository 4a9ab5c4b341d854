import pytest

from converting import rigsync
from made_fleet import Fleet
from rigsync.fleet.reports.plan import Assumptions, plan


def test_ten_rigs_in_two_shifts_give_120_hours_a_day_with_24_operators():
    told = rigsync("plan", "--rigs=10", "--shifts=2", "--usable-hours=6", "--json").json
    assert (told["usable_hours_a_day"], told["usable_hours_a_month"]) == (120, 2640)
    assert (told["operators"], told["reviewers"], told["data_engineers"]) == (24, 6, 1)
    assert (told["storage_tb_a_day"], told["storage_tb_a_month"]) == (3, 66)
    cost = (30 * 30 + 80) * 8 * 22 + 10 * 30_000 / 36 + 66 * 23 * 12
    assert told["saving_per_usable_hour"] == pytest.approx(100 - cost / 2640, abs=1e-3)


@pytest.mark.parametrize("name", Assumptions.model_fields)
def test_every_assumption_counts(name):
    usual = Assumptions(rigs=20, shifts=2, overhead_a_month=1000)
    changed = usual.model_dump() | {name: (getattr(usual, name) or 6) / 2}
    changed["shift_hours"] = 10 if name == "shift_hours" else 8
    assert plan(Assumptions(**changed)) != plan(usual)


def test_rounding_hires_nobody():
    assert plan(Assumptions(rigs=50, operators_per_rig_shift=1.1))["operators"] == 55


def test_a_store_gives_the_yield_and_the_data_rate_unless_they_are_given(tmp_path):
    fleet = Fleet(tmp_path)
    assert rigsync("plan", fleet.store).code == 1
    fleet.add(), fleet.add(discarded=True), fleet.add(standing=None)
    told = rigsync("plan", fleet.store, "--json").json
    assert (told["usable_hours_a_day"], told["storage_tb_a_day"]) == (3.75, 0.075)
    assert told["sources"]["usable_share"] == "measured"
    assert "0.9  given" in rigsync("plan", fleet.store, "--set", "usable_share=0.9").out


@pytest.mark.parametrize(
    ("argument", "told"),
    [
        ("--rigs=0", "greater than or equal to 1"),
        ("--shifts=4", "do not fit into a day"),
        ("--usable-hours=7", "8.75 recorded hours"),
        ("--usable-hours=nan", "finite"),
        ("--set=vendor_prize=3", "Did you mean 'vendor_price'"),
        ("--set=usable_share=80", "less than or equal to 1"),
        ("--where=site=north", "Name the store"),
    ],
)
def test_an_impossible_plan_is_refused(argument, told):
    result = rigsync("plan", argument)
    assert result.code == 2 and told in result.err
