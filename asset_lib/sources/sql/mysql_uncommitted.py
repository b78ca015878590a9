"""Finds the rows that open MySQL transactions have written, by comparing a dirty read with a committed one.

This takes no lock, and needs no right but SELECT. The list of open transactions would need PROCESS.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from asset_lib.sources.sql.dialects import Expression

_BUCKETS = 4096


def highest_and_uncommitted(
    committed: sa.Connection,
    dirty: sa.Connection,
    source: sa.FromClause,
    value: Expression,
    where: Expression,
    compared: Sequence[str],
    *,
    up_to_highest: bool,
) -> tuple[Any, Any]:
    """The highest committed `value`, and the lowest of a row that is not committed. Either may be `None`.

    Rows are told apart by the `compared` columns.
    """
    committed.exec_driver_sql("start transaction with consistent snapshot")
    dirty.exec_driver_sql("set session transaction isolation level read uncommitted")
    dirty.exec_driver_sql("start transaction")
    parts = (sa.func.ifnull(sa.func.crc32(sa.cast(sa.column(name), sa.BINARY)), -1) for name in compared)
    checksum = sa.func.crc32(sa.func.concat_ws(",", *parts))
    bucket = checksum.op("&")(_BUCKETS - 1)

    def summary(connection: sa.Connection) -> set[tuple[Any, ...]]:
        select = sa.select(bucket, sa.func.sum(checksum), sa.func.count(), sa.func.max(value))
        return set(map(tuple, connection.execute(select.select_from(source).where(where).group_by(sa.text("1")))))

    before = summary(committed)
    highest = max((row[-1] for row in before), default=None)
    if up_to_highest:
        if highest is None:
            return None, None
        where = sa.and_(where, value <= highest)
    if not (differing := [row[0] for row in summary(dirty) - before]):
        return highest, None
    rows = sa.select(value, checksum).select_from(source).where(where, bucket.in_(differing)).order_by(sa.text("1, 2"))
    rows = rows.execution_options(yield_per=1024)
    with committed.execute(rows) as old_rows, dirty.execute(rows) as new_rows:
        # Both are in order, so this holds no rows in memory.
        known = map(tuple, old_rows)
        for row in map(tuple, new_rows):
            if row != next((each for each in known if each >= row), None):
                return highest, row[0]
    return highest, None
