"""Notices ids that start again below the stored cursor, where no run would read them."""

from __future__ import annotations

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError
from asset_lib.schema.types import order_of_type
from asset_lib.sources.sql.ranges import Range
from asset_lib.sources.sql.selection import TableSelection
from asset_lib.sources.sql.server import Server


def check_for_restarted_ids(
    server: Server, selection: TableSelection, resource: Resource, ctx: Context, wanted: Range
) -> None:
    """Call it when a read brought nothing, not even the row that gave the cursor its value."""
    from_cursor = not ctx.window and wanted.start != resource.initial_value
    if selection.query or not from_cursor or order_of_type(wanted.type or "") != "number":
        return
    highest, last_issued = server.highest_ids(selection, wanted.column)
    # Deleting the newest rows looks the same, so only the counter can tell, and only if the ids come from it.
    if last_issued is not None and (highest or 0) <= last_issued:
        if last_issued < wanted.start:
            raise ConfigError(
                f"{selection} has started its {wanted.column!r} again below the cursor, {wanted.start}, so its new "
                "rows would be missed. To copy it as it is now, run a full refresh. To keep the stored rows too, call "
                "reset_state: a merge then overwrites those whose key is used again."
            )
    elif highest is not None and highest < wanted.start:
        ctx.log.warning(
            "%s has %r only up to %s, and the cursor is at %s. If its newest rows were deleted, all is well. If it was "
            "restored or filled anew, its new rows are being missed: run a full refresh.",
            selection,
            wanted.column,
            highest,
            wanted.start,
        )
