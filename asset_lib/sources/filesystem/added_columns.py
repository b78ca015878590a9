"""Adds to a file's rows what its path says: its name, and the values of its Hive folders."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from asset_lib.errors import ConfigError
from asset_lib.normalize.chunks import Columns, python_values
from asset_lib.schema.naming import plain_name
from asset_lib.sources.filesystem.json_lines import LineColumns

Rows = list[dict[str, Any]] | Columns


def add_file_column(rows: Rows, column: str, name: str) -> None:
    if any(column in each for each in (rows if isinstance(rows, list) else [rows.columns])):
        raise ConfigError(f"{name} has a field {column!r} of its own. Pass another name as file_column.")
    _add(rows, column, name)


def add_folder_columns(rows: Rows, values: Mapping[str, Any]) -> None:
    """A row's own value comes first, since some writers put it in the file too, and more exactly."""
    fields = set(chain.from_iterable(rows)) if isinstance(rows, list) else rows.columns
    own = {plain_name((field,)): field for field in fields}
    for column, value in values.items():
        _add(rows, column if column in fields else own.get(plain_name((column,)), column), value)


def _add(rows: Rows, column: str, value: Any) -> None:
    if isinstance(rows, list):
        for record in rows:
            if record.get(column) is None:
                record[column] = value
        return
    own = rows.columns.get(column)
    if own is None:
        rows.columns[column] = pa.repeat(pa.scalar(value), len(rows))
    elif isinstance(own, list) or own.null_count:
        filled = own if isinstance(own, list) else python_values(own)
        rows.columns[column] = [value if each is None else each for each in filled]
    if isinstance(rows, LineColumns):
        rows.added = {**rows.added, column: value}
