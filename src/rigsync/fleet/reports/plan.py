"""What a fleet of rigs yields, stores, needs in people, and costs."""

from __future__ import annotations

import math
from typing import Annotated

from pydantic import Field, model_validator

from rigsync.spec.model import Model, problem

Amount = Annotated[float, Field(ge=0, le=1e9)]
Ratio = Annotated[float, Field(ge=1e-6, le=1e6)]


class Assumptions(Model):
    """What `rigsync plan` assumes. The prices are placeholders, in any one currency.

    Attributes:
        rigs, shifts, days_a_month: The size of the fleet, its shifts a day, and its working days.
        shift_hours, recorded_hours: Hours paid, and hours recorded by one rig, in one shift. 7.5
            leaves little for resets, so lower it for short tasks.
        usable_share: The yield.
        usable_hours: Of one rig in one shift. If it is given, `recorded_hours` follows from it.
        gb_per_recorded_hour: The data rate.
        operators_per_rig_shift, operators_per_reviewer: Staff are rounded up to whole people.
        rigs_per_engineer: 8 to 10 is usual.
        operator_wage, reviewer_wage, engineer_wage: For an hour.
        rig_price, rig_life_months: A rig is written off evenly over its life.
        overhead_a_month: Any other cost.
        tb_price_a_month, months_kept: A month bears the whole cost of keeping its bags.
        vendor_price: The price of a usable hour that is bought.
    """

    rigs: int = Field(default=1, ge=1, le=10**6)
    shifts: int = Field(default=1, ge=1, le=24)
    days_a_month: float = Field(default=22, ge=1, le=31)
    shift_hours: Ratio = 8
    recorded_hours: Ratio = 7.5
    usable_share: float = Field(default=0.8, ge=1e-6, le=1)
    usable_hours: Ratio | None = None
    gb_per_recorded_hour: Amount = 20
    operators_per_rig_shift: Ratio = 1.2
    operators_per_reviewer: Ratio = 4
    rigs_per_engineer: Ratio = 10
    operator_wage: Amount = 30
    reviewer_wage: Amount = 30
    engineer_wage: Amount = 80
    rig_price: Amount = 30_000
    rig_life_months: Ratio = 36
    overhead_a_month: Amount = 0
    tb_price_a_month: Amount = 23
    months_kept: Amount = 12
    vendor_price: Amount = 100

    @property
    def hours_to_record(self) -> float:
        """Return the hours that one rig records in one shift.

        That is `usable_hours` over `usable_share` if the former is given, and else
        `recorded_hours`.
        """
        return self.usable_hours / self.usable_share if self.usable_hours else self.recorded_hours

    @model_validator(mode="after")
    def _check(self) -> Assumptions:
        """Refuse shifts that do not fit a day, or more recorded hours than a shift has."""
        if self.shifts * self.shift_hours > 24:
            cause = f"{self.shifts} shifts of {self.shift_hours:g} hours do not fit into a day"
            raise problem((), cause, "Lower 'shifts' or 'shift_hours'.")
        if self.hours_to_record > self.shift_hours + 1e-9:
            cause = (
                f"{self.hours_to_record:.3g} recorded hours, of which {self.usable_share:.0%} are "
                f"usable, do not fit into a shift of {self.shift_hours:g}"
            )
            raise problem((), cause, "Ask for fewer, or raise 'usable_share' or 'shift_hours'.")
        return self


def plan(given: Assumptions) -> dict[str, float]:
    """Work out the hours, storage, staff and cost that a collection program's assumptions give.

    The figures are for the whole fleet, rounded to four decimals, under keys such as
    `usable_hours_a_month` and `cost_per_usable_hour`. They include the cost of buying as many hours
    from a vendor.
    """
    rig_shifts = given.rigs * given.shifts
    recorded_a_day = rig_shifts * given.hours_to_record
    usable_a_month = recorded_a_day * given.usable_share * given.days_a_month
    tb_a_day = recorded_a_day * given.gb_per_recorded_hour / 1000
    operators = _people(rig_shifts * given.operators_per_rig_shift)
    reviewers = _people(operators / given.operators_per_reviewer)
    engineers = _people(given.rigs / given.rigs_per_engineer)
    wages = operators * given.operator_wage + reviewers * given.reviewer_wage
    wages += engineers * given.engineer_wage
    cost = (
        wages * given.shift_hours * given.days_a_month
        + given.rigs * given.rig_price / given.rig_life_months
        # A month is charged for keeping its own recordings for as long as they are kept.
        + tb_a_day * given.days_a_month * given.tb_price_a_month * given.months_kept
        + given.overhead_a_month
    )
    results = {
        "usable_hours_a_day": recorded_a_day * given.usable_share,
        "usable_hours_a_month": usable_a_month,
        "storage_tb_a_day": tb_a_day,
        "storage_tb_a_month": tb_a_day * given.days_a_month,
        "storage_tb_a_year": tb_a_day * given.days_a_month * 12,
        "operators": operators,
        "reviewers": reviewers,
        "data_engineers": engineers,
        "cost_a_month": cost,
        "cost_per_usable_hour": cost / usable_a_month,
        "vendor_cost_a_month": usable_a_month * given.vendor_price,
        "saving_per_usable_hour": given.vendor_price - cost / usable_a_month,
    }
    return {name: round(value, 4) for name, value in results.items()}


def _people(needed: float) -> int:
    """Round a need for people up to a whole number, at least one."""
    # 50 * 1.1 is a little over 55 in binary, and that must not hire a person.
    return max(1, math.ceil(round(needed, 6)))
