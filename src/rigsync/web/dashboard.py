"""The routes of the dashboard page: a store's report, as JSON and as CSV."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse, JSONResponse, Response

from rigsync.collection.collection import Collection
from rigsync.fleet.reports.columns import COLUMNS
from rigsync.fleet.reports.report import report
from rigsync.fleet.reports.table import as_csv, known_table
from rigsync.web.server import STATIC

Where = Annotated[tuple[str, ...], Query()]


def dashboard_router(collection: Collection) -> APIRouter:
    """Build the routes of the dashboard page and of its report.

    Each request for the report refreshes the collection. Golden episodes, which reviewers judge
    independently, count as pending there.
    """
    router = APIRouter()

    @router.get("/dashboard")
    async def page() -> Response:
        return FileResponse(STATIC / "dashboard.html")

    @router.get("/api/columns")
    def columns() -> list[tuple[str, str, str]]:
        """Return the title, key and format of each column that the dashboard shows."""
        return [
            (column.title, name, column.form) for name, column in COLUMNS.items() if column.title
        ]

    @router.get("/api/report")
    def whole(where: Where = ()) -> Response:
        """Refresh the collection, and return the report as JSON, with blind verdicts hidden."""
        return JSONResponse(report(collection.refresh(), where, is_blind=True))

    @router.get("/api/report/{table}.csv")
    def one_table(table: str, where: Where = ()) -> Response:
        """Refresh the collection, and return one table of the report as a CSV download."""
        text = as_csv(
            known_table(table), report(collection.refresh(), where, is_blind=True)["tables"][table]
        )
        headers = {"content-disposition": f'attachment; filename="{table}.csv"'}
        # Without the byte-order mark, Excel misreads all that is not ASCII.
        return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)

    return router
