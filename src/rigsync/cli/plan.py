"""`rigsync plan`."""

from __future__ import annotations

from typing import Annotated

import typer

from rigsync.cli.options import AsJson, Where, show
from rigsync.fleet.reports.plan import Assumptions, plan
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.yaml_file import YamlFile


def command(
    store: Annotated[
        str | None,
        typer.Argument(metavar="[STORE]", help="Measure the yield and the data rate here."),
    ] = None,
    rigs: int | None = None,
    shifts: Annotated[int | None, typer.Option(help="A day.")] = None,
    usable_hours: Annotated[
        float | None, typer.Option(help="Of one rig in one shift. Default: from the yield.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change any assumption that is printed."),
    ] = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Work out a fleet's usable hours, storage, staff and cost per usable hour."""
    if where and not store:
        raise UsageError("--where picks episodes of a store", "Name the store.")
    flags = {"rigs": rigs, "shifts": shifts, "usable_hours": usable_hours}
    typed = YamlFile("{}", "The plan")
    typed.data |= {name: value for name, value in flags.items() if value is not None}
    for change in changes or ():
        typed.change(change)
    measured = _measured(store, where or []) if store else {}
    assumed = typed.validate(Assumptions, measured | typed.data)
    results = plan(assumed)
    assumptions = assumed.model_dump() | {
        "recorded_hours": assumed.hours_to_record,
        "usable_hours": assumed.hours_to_record * assumed.usable_share,
    }
    sources = dict.fromkeys(assumptions, "default") | dict.fromkeys(measured, "measured")
    sources |= dict.fromkeys(typed.data, "given")
    sources["recorded_hours" if assumed.usable_hours else "usable_hours"] = "follows"
    lines = [
        *(
            f"{k.replace('_', ' ').replace('tb', 'TB'):26}{_number(v):>12}"
            for k, v in results.items()
        ),
        "\nAssumptions, each of which --set KEY=VALUE changes:",
        *(f"{name:26}{_number(value):>12}  {sources[name]}" for name, value in assumptions.items()),
    ]
    show(as_json, {**results, "assumptions": assumptions, "sources": sources}, lines)


def _measured(store: str, where: list[str]) -> dict[str, float]:
    """Return the `usable_share` and `gb_per_recorded_hour` of a store's matching episodes.

    Raise a `DataError` if none of them is usable.
    """
    # Imported here, since a plan without a store needs none of it.
    from rigsync.fleet.reports.report import report
    from rigsync.library.sources import collection_of

    total = report(collection_of(store), where)["total"]
    if not total["usable_hours"]:
        cause = f"None of the {total['episodes']} episodes is usable, so there is no yield"
        raise DataError(cause, "See why with `rigsync report`, or plan without the store.")
    return {
        "usable_share": total["yield"],
        "gb_per_recorded_hour": total["size_gb"] / total["raw_hours"],
    }


def _number(value: float) -> str:
    """Spell a number with up to two decimals, or four if it is below 1."""
    return f"{value:,.{2 if abs(value) >= 1 else 4}f}".rstrip("0").rstrip(".")
