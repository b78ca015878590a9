"""Hands Arrow batches to DuckDB."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from asset_lib.destinations.statements import Rows

if TYPE_CHECKING:
    import pyarrow as pa

ROW_GROUP_ROWS, MOST_BYTES = 122_880, 32 << 20
_MOST_HELD = 48  # a batch may be mapped from the spool, and so hold a file descriptor


class Stream:
    """Lets DuckDB scan rows any number of times, without holding them all."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.reader().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._rows.reader().schema.__arrow_c_schema__()


def fits_row_group(rows: Rows) -> bool:
    return rows.count is not None and rows.count <= ROW_GROUP_ROWS


def in_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of one row group, or where rows are wide, of as many as may be held.

    DuckDB compresses a whole group as it comes. Smaller batches it stores one by one, and then copies together.
    """
    from asset_lib.destinations.batching import resized

    return resized(batches, ROW_GROUP_ROWS, MOST_BYTES, _MOST_HELD)
