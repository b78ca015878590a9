"""Keeps a run from passing over rows that are written but not yet committed."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.errors import SourceError
from asset_lib.extract.ordering import sort_key
from asset_lib.schema.naming import find_name
from asset_lib.schema.types import order_of_type
from asset_lib.sources.sql.ranges import Range
from asset_lib.sources.sql.selection import TableSelection
from asset_lib.sources.sql.server import Server

WINDOW_WAIT_SECONDS = 10.0
_RECENT = timedelta(days=1)


def allow_for_late_commits(
    server: Server,
    selection: TableSelection,
    resource: Resource,
    ctx: Context,
    types: Mapping[str, str | None],
    wanted: Range | None,
) -> None:
    """Holds the cursor back, or waits until a window is complete. Call it before reading the rows."""
    if not ctx.target:  # read as another resource's parent, which stores no cursor
        return
    if ctx.window:
        if wanted and wanted.end and wanted.order == order_of_type(wanted.type or "") == "time":
            _wait_for_window(server, selection, wanted)
        return
    column = resource.cursor and find_name(resource.cursor, types)
    if column and resource.write_disposition != "replace":
        server.limit_cursor(selection, wanted or Range(column, types[column], None, None), ctx)


def _wait_for_window(server: Server, selection: TableSelection, wanted: Range) -> None:
    """A window is loaded once, so one that has just ended has to be complete."""
    if not timedelta() <= datetime.now(UTC) - sort_key(wanted.end) <= _RECENT:
        return
    deadline = time.monotonic() + WINDOW_WAIT_SECONDS
    waiting = server.writers_in(selection, wanted)
    while waiting:
        if time.monotonic() >= deadline:
            raise SourceError(
                f"{selection} may yet get rows before {wanted.end}, the end of this window, from a transaction that is "
                "open, or that a standby has not replayed. Run it again when that transaction has ended. A standby "
                "waits for every open write on its primary: read the primary, or run windows an hour after their end.",
                retryable=True,
            )
        time.sleep(0.5)
        waiting = server.writers_in(selection, wanted, waiting)
