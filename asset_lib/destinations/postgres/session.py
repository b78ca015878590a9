"""One Postgres transaction, over ADBC."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from asset_lib.destinations.base import Rows, Session, column_list, quote
from asset_lib.destinations.interruption import interruptibly, raise_if_stopped
from asset_lib.destinations.postgres.dependents import Dependents
from asset_lib.destinations.postgres.plans import compares_all_pairs
from asset_lib.schema.naming import tag

if TYPE_CHECKING:
    import pyarrow as pa

_SETTINGS = {
    "client_encoding": "UTF8",  # what ADBC sends and expects, whatever the database's own is
    "timezone": "UTC",
    "datestyle": "ISO",
    "standard_conforming_strings": "on",
    "extra_float_digits": "3",
    "lock_timeout": "10min",
    "work_mem": "64MB",
    "jit": "off",
    "client_min_messages": "error",
}
# Else a killed load keeps its locks until its statement ends. Servers before 14, and on Windows, cannot do this.
_NOTICE_A_DEAD_CLIENT = (
    "select set_config(name, '1s', true) from pg_settings "
    "where name = 'client_connection_check_interval' and version() ~ 'linux|darwin|bsd'"
)
_JOINS_SCRATCH = re.compile(
    r"(?s)(?=select|insert|delete|create temporary table \w+ on commit drop as ).*\b(from|join) _al_scratch_"
)


class PostgresSession(Session):
    types: ClassVar = {
        "double": "double precision",
        "bool": "boolean",
        "binary": "bytea",
        "timestamp": "timestamptz",
        "timestamp_ntz": "timestamp",
    }
    digest = "encode(sha256(convert_to(cast(row({}) as text), 'UTF8')), 'hex')"
    checksum = "hashtextextended(cast(row({}) as text), 0)"
    bytewise = '{} collate "C"'
    temporary = "create temporary table {name} on commit drop as {select}"

    def __init__(self, connection: Any, cursor: Any, dataset: str, isolation: str) -> None:
        super().__init__(dataset)
        self._connection, self._cursor = connection, cursor
        self._dependents = Dependents(self)
        self._newly_indexed: set[str] = set()
        self.execute(f"set transaction isolation level {isolation}")
        self.fetch("select " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items()))
        self.fetch(_NOTICE_A_DEAD_CLIENT)

    def _interruptibly(self, call: Callable[[], Any]) -> Any:
        return interruptibly(call, self._connection.adbc_cancel)

    def execute(self, sql: str) -> None:
        self.modify(sql)

    def modify(self, sql: str) -> int:
        statement = self._cursor.adbc_statement
        with self._in_linear_time(sql):
            statement.set_sql_query(sql)
            return int(self._interruptibly(statement.execute_update))

    def arrow(self, sql: str) -> pa.Table:
        with self._in_linear_time(sql):
            return self._result(sql)

    def _result(self, sql: str, *, by_copy: bool = True) -> pa.Table:
        with self._connection.cursor(adbc_stmt_kwargs={"adbc.postgresql.use_copy": by_copy}) as cursor:
            return self._interruptibly(lambda: cursor.execute(sql).fetch_arrow_table())

    @contextmanager
    def _in_linear_time(self, sql: str) -> Iterator[None]:
        """Scratch tables have no index. Joins to stored tables that have one keep their nested loops."""
        if _JOINS_SCRATCH.match(sql) and compares_all_pairs(self.plan(sql)):
            self.execute("set local enable_nestloop = off")
            yield
            self.execute("set local enable_nestloop to default")
        else:
            yield

    def plan(self, sql: str) -> dict[str, Any]:
        (explained,) = json.loads(self._result(f"explain (format json) {sql}", by_copy=False)[0][0].as_py())
        return dict(explained["Plan"])

    def lock(self, names: Iterable[str]) -> None:
        """In one order for all writers, so that none can deadlock."""
        for name in sorted(set(names)):
            key = int.from_bytes(hashlib.sha256(ascii((self.dataset, name)).encode()).digest()[:8], signed=True)
            self.fetch(f"select 1 from pg_advisory_xact_lock({key})")

    def create_dataset(self) -> None:
        exists = f"select 1 from pg_namespace where nspname = {self.literal(self.dataset)}"
        if not self.value(exists):
            self.lock([""])
            if not self.value(exists):
                self.execute(f"create schema {quote(self.dataset)}")

    def create_shared_tables(self, tables: Mapping[str, Mapping[str, str]]) -> None:
        self.lock([""])
        super().create_shared_tables(tables)

    def commit(self) -> None:
        self._dependents.restore()
        for table in sorted(self._newly_indexed):
            if self.value(f"select to_regclass({self.literal(table)}) is not null"):
                self.execute(f"analyze {table}")
        raise_if_stopped()
        self._connection.commit()

    def tables(self) -> set[str]:
        rows = self.fetch(
            "select cast(relname as text) from pg_class c join pg_namespace n on n.oid = c.relnamespace "
            f"where nspname = {self.literal(self.dataset)} and relkind in ('r', 'p', 'v', 'm', 'f')"
        )
        return {name for (name,) in rows}

    def scratch(self, select: str) -> str:
        name = super().scratch(select)
        self._analyze_scratch(name)
        return name

    def _analyze_scratch(self, name: str) -> None:
        """Autovacuum never sees temporary tables. A small sample tells the planner enough."""
        self.execute("set local default_statistics_target = 10")
        self.execute(f"analyze {name}")
        self.execute("set local default_statistics_target to default")

    def stage(self, rows: Rows) -> str:
        name = self.scratch_name()
        columns = ", ".join(f"{quote(column)} {self.sql_type(type_)}" for column, type_ in rows.columns.items())
        self.execute(f"create temporary table {name} ({columns}) on commit drop")
        self._copy(name, rows, temporary=True)
        self._analyze_scratch(name)
        return name

    def append(self, table: str, rows: Rows) -> None:
        # ADBC sends bytes and does not cast, so a column that someone altered by hand would get garbage.
        relation = f"cast({self.literal(self.table(table))} as regclass)"
        expected = ", ".join(
            f"({self.literal(name)}, cast({self.literal(self.sql_type(type_))} as regtype))"
            for name, type_ in rows.columns.items()
        )
        alike = self.value(
            f"select count(*) from pg_attribute where attrelid = {relation} "
            f"and (cast(attname as text), atttypid) in ({expected})"
        )
        if alike == len(rows.columns):
            self._copy(table, rows, db_schema_name=self.dataset)
        else:
            super().append(table, rows)

    def _copy(self, table: str, rows: Rows, **where: Any) -> None:
        with self._connection.cursor() as cursor:
            self._interruptibly(lambda: cursor.adbc_ingest(table, rows.reader(), mode="append", **where))

    def drop_table(self, name: str) -> None:
        self._dependents.set_aside(name, dropping=True)
        super().drop_table(name)

    def convert_column(self, table: str, column: str, type_: str) -> None:
        self._dependents.set_aside(table, dropping=False)
        super().convert_column(table, column, type_)

    def index(self, table: str, columns: Sequence[str]) -> None:
        name = f"_al_index_{tag(table)}{tag((table, *columns))}"
        # `if not exists` would still wait for a lock on the table.
        if not self.value(
            f"select 1 from pg_indexes where schemaname = {self.literal(self.dataset)} and indexname = '{name}'"
        ):
            self.execute(f"create index {name} on {self.table(table)} ({column_list(columns)})")
            self._newly_indexed.add(self.table(table))
