"""Finds the open Postgres transactions whose rows a cursor or a window would pass over.

Any role can see in pg_locks which transactions are open and what they write. Not every role sees when they began.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.destinations.postgres.dialect import quote
from asset_lib.extract.ordering import sort_key
from asset_lib.schema.types import order_of_type
from asset_lib.sources.sql.postgres_catalog import Connection, Relation, descendants
from asset_lib.sources.sql.ranges import Range

WAIT_SECONDS = 1.0
"""Most transactions end within this, and then hold nothing back."""
_WAITING = "open_transactions"
_FURTHEST_BEHIND_UTC = timedelta(hours=12)
_STANDBY_PATIENCE = timedelta(hours=1)
_REPLAY = "replay"
_FIRST_USER_OID = 16384


@dataclass(frozen=True)
class _Transaction:
    id: str
    began: datetime | None
    writes: bool
    """Whether it has written to what we read."""


class OpenTransactions:
    def __init__(self, connection: Connection, relation: Relation, wanted: Range) -> None:
        """`connection` has just described the relation, and so has a lock on each table under it."""
        self._connection, self._relation, self._wanted = connection, relation, wanted
        ((locked, self._on_standby, self._sequence),) = connection.execute(
            "select array(select relation from pg_locks where pid = pg_backend_pid() and relation >= %s), "
            "pg_is_in_recovery(), cast(cast(pg_get_serial_sequence(%s, %s) as regclass) as oid)",
            [_FIRST_USER_OID, relation.oid and relation.sql, wanted.column],
        )
        self._tables = [*locked, *descendants(connection, locked), self._sequence]

    def limit_cursor(self, ctx: Context) -> None:
        # In this order: whatever begins after the list is taken writes values from `highest` on.
        highest = self._highest()
        limits, unbounded = [] if highest is None else [highest], []
        for each in self._list():
            if self._sequence and not each.writes:
                continue  # it has yet to draw its ids
            if each.began and not each.writes and isinstance(highest, datetime):
                limits.append(self._lowest_time(each.began, highest))
            else:
                unbounded.append(each.id)
        limit = min(limits, default=None)
        deadline = time.monotonic() + WAIT_SECONDS
        while unbounded and time.monotonic() < deadline:
            time.sleep(0.05)
            unbounded = self._still_open(unbounded)
        if unbounded:
            ctx.log.info("The cursor is held back, since %d transactions are open in the source.", len(unbounded))
            ctx.limit_cursor(self._earlier_limit(ctx, limit, unbounded))
            return
        ctx.leave_note(_WAITING, None)
        if limit is not None:
            ctx.limit_cursor(limit)

    def _earlier_limit(self, ctx: Context, limit: Any, transactions: list[str]) -> Any:
        """An earlier run's limit, once its transactions have ended, so that a busy source's cursor still moves."""
        cursor = {"column": self._wanted.column, "type": self._wanted.type}
        earlier = next((each for each in ctx.notes(_WAITING) if cursor.items() <= each.items()), None)
        if earlier and self._still_open(earlier["transactions"]):
            return None
        ctx.leave_note(_WAITING, cursor | {"limit": limit, "transactions": sorted(transactions)})
        if not earlier or earlier["limit"] is None or limit is None:
            return None
        return min(earlier["limit"], limit)

    def writers_before(self, end: datetime, among: Collection[str]) -> list[str]:
        """The open transactions that may have written a time before `end`: any, or only those `among` these."""
        if self._on_standby:
            return self._awaited_on_standby(end, among)
        if self._wanted.type != "timestamp":
            end += _FURTHEST_BEHIND_UTC
        found = [each.id for each in self._list() if each.writes and (each.began is None or each.began < end)]
        return [each for each in found if each in among or not among]

    def _awaited_on_standby(self, end: datetime, among: Collection[str]) -> list[str]:
        lags = "select pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn() and pg_last_xact_replay_timestamp() < "
        if self._value(f"{lags} '{end.isoformat()}'"):
            return [_REPLAY]
        # It knows neither what they write nor when they began, so a busy primary must not block a window for long.
        if datetime.now(UTC) - end > _STANDBY_PATIENCE:
            return []
        return self._still_open(among) if among and _REPLAY not in among else [each.id for each in self._list()]

    def _highest(self) -> Any:
        """A committed value of the cursor that nothing new will fall below. `None` for text."""
        wanted, order = self._wanted, order_of_type(self._wanted.type or "")
        if wanted.type == "timestamp" and not self._on_standby:
            return self._value("select now()")
        if order is None:
            return None
        is_money = any(each.name == wanted.column and each.base_type == "money" for each in self._relation.columns)
        value = f"cast({quote(wanted.column)} as numeric)" if is_money else quote(wanted.column)
        where = f"{value} between '0001-01-01' and now()" if order == "time" else "true"
        highest = self._value(f"select max({value}) from {self._relation.sql} where {where}")
        if highest is None:
            return None
        if order == "time":
            instant = sort_key(highest)
            return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
        return highest if math.isfinite(highest) else None

    def _lowest_time(self, began: datetime, highest: datetime) -> datetime:
        if self._wanted.type == "timestamp":
            return began
        # The column's clock may be in any zone, but it has run for as long as ours has.
        age: timedelta = self._value("select clock_timestamp()") - began
        earliest = began - _FURTHEST_BEHIND_UTC - timedelta(days=self._wanted.type == "date")
        return highest if highest <= earliest else max(highest - age, earliest)

    def _list(self) -> list[_Transaction]:
        if self._on_standby:  # which knows only that the primary has some open, below a certain id
            oldest, following = self._transaction_ids()
            return [_Transaction(str(following), None, True)] if oldest < following else []
        self._connection.execute("select pg_stat_clear_snapshot()")
        # A prepared transaction has no pid, and autovacuum has no role. Our own readers never write.
        rows = self._connection.execute(
            "select virtualtransaction, min(xact_start), bool_or(writes) from ("
            "select *, coalesce(relation = any(cast(%s as oid[])), false) as writes from pg_locks "
            "where (locktype, mode) in (('virtualxid', 'ExclusiveLock'), ('relation', 'RowExclusiveLock')) "
            "and pid is distinct from pg_backend_pid()) l left join pg_stat_activity a using (pid) "
            "where coalesce(datid, database) = (select oid from pg_database where datname = current_database()) "
            "and (pid is null or usesysid is not null) "
            "group by 1 having bool_or(writes or application_name is distinct from 'asset-lib')",
            [self._tables],
        )
        return [_Transaction(*row) for row in rows]

    def _still_open(self, ids: Collection[str]) -> list[str]:
        if self._on_standby:
            oldest, _ = self._transaction_ids()
            return [each for each in ids if each.isdigit() and oldest < int(each)]
        return [each.id for each in self._list() if each.id in ids]

    def _transaction_ids(self) -> tuple[int, int]:
        ((oldest, following),) = self._connection.execute(
            "select txid_snapshot_xmin(s), txid_snapshot_xmax(s) from txid_current_snapshot() s"
        )
        return oldest, following

    def _value(self, select: str) -> Any:
        return self._connection.execute(select, binary=True).fetchall()[0][0]
