"""Writes the files of Delta's change data feed.

Without them, its readers take each row of a rewritten file for deleted and inserted again.
"""

from __future__ import annotations

from dataclasses import replace

from asset_lib.destinations.lake.engine import stored_files
from asset_lib.destinations.lake.files import difference
from asset_lib.destinations.lake.log import file_prefix
from asset_lib.destinations.lake.tables import Change, DataFile, Definition, TableFormat

_FOLDER = "_change_data"


def write_changes(
    format_: TableFormat, table: str, number: int, definition: Definition, change: Change
) -> list[DataFile]:
    """Returns files of the rows that `change` deletes and inserts, with their paths from the table's folder."""
    folder = format_.folder(table)
    feed = replace(definition, columns={**definition.columns, "_change_type": "text"})
    format_.store.prepare(f"{folder}/{_FOLDER}")
    with stored_files(format_) as files:
        before, after = (files.scan(definition, each, folder) for each in (change.removed, change.added))
        rows = (
            f"select *, 'delete' from ({difference(before, after)}) "
            f"union all select *, 'insert' from ({difference(after, before)})"
        )
        written = files.write(feed, list(feed.columns), rows, f"{folder}/{_FOLDER}", file_prefix(number))
    changes = [replace(file, path=f"{_FOLDER}/{file.path}") for file, count in written if count]
    format_.store.flush(file.under(folder) for file in changes)
    return changes
