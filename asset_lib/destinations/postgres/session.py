"""One Postgres transaction."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from asset_lib.destinations.interruption import raise_if_stopped
from asset_lib.destinations.postgres.connection import Connection, Reply
from asset_lib.destinations.postgres.decoding import arrow_table
from asset_lib.destinations.postgres.dependents import Dependents
from asset_lib.destinations.postgres.dialect import PostgresDialect
from asset_lib.destinations.postgres.encoding import copy_blocks, values_list
from asset_lib.destinations.postgres.plans import compares_all_pairs
from asset_lib.destinations.session import Delete, Insert, Pending, Rows, Session, column_list, quote
from asset_lib.schema.naming import tag

MOST_INLINE_VALUES, _MOST_INLINE_BYTES = 20_000, 1 << 20
MOST_BATCHED_ROWS = 1000
"""Even a plan that compares all pairs is quick for so few."""
_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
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


class PostgresSession(PostgresDialect, Session):
    def __init__(self, connection: Connection, dataset: str, locks: Sequence[str] | None) -> None:
        """Begins in one request. With no `locks`, it only reads."""
        super().__init__(dataset)
        self._connection = connection
        self._dependents = Dependents(self)
        self._wanted_indexes: dict[str, tuple[str, str, Pending[list[Any]]]] = {}
        self._newly_indexed: set[str] = set()
        self._described: dict[tuple[str, int], tuple[bool, dict[str, str]]] = {}
        # A writer's statements must see what was committed while it waited for its locks.
        connection.queue(f"begin isolation level {'repeatable read, read only' if locks is None else 'read committed'}")
        connection.queue("select " + ", ".join(f"set_config('{k}', '{value}', true)" for k, value in _SETTINGS.items()))
        connection.queue(_NOTICE_A_DEAD_CLIENT)
        if locks is not None:
            self.lock(locks)
            self.create_dataset()
        tables = self._list_tables()
        self._listed = (connection.statements, dataset), tables

    def expect_rows(self, count: int) -> None:
        self.batching = count <= MOST_BATCHED_ROWS

    def execute(self, sql: str) -> None:
        self._queue(sql)
        if ";" in sql or not self.batching:
            self._connection.flush()

    def script(self, statement: str) -> None:
        self._connection.reusable = False  # it may have set a role or a search path
        super().script(statement)

    def modify(self, sql: str) -> int:
        return self._connection.answer(self._queue(sql)).count

    def send(self, statement: Insert | Delete) -> Pending[int]:
        reply = self._queue(self.sql_of(statement))
        return lambda: self._connection.answer(reply).count

    def ask(self, select: str) -> Pending[list[tuple[Any, ...]]]:
        self._connection.questions += 1
        reply = self._queue(select)
        return lambda: self._connection.answer(reply).rows or []

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return self.ask(sql)()

    def arrow(self, sql: str) -> pa.Table:
        quadratic = self._is_quadratic(sql)
        if quadratic:
            self._connection.queue("set local enable_nestloop = off")
        with self._connection.run(sql) as cursor:
            if quadratic:
                self._connection.queue("set local enable_nestloop to default")
            return arrow_table(cursor)

    def _queue(self, sql: str) -> Reply:
        if not self._is_quadratic(sql):
            return self._connection.queue(sql)
        self._connection.queue("set local enable_nestloop = off")
        reply = self._connection.queue(sql)
        self._connection.queue("set local enable_nestloop to default")
        return reply

    def _is_quadratic(self, sql: str) -> bool:
        """Scratch tables have no index. Joins to stored tables that have one keep their nested loops."""
        return not self.batching and bool(_JOINS_SCRATCH.match(sql)) and compares_all_pairs(self.plan(sql))

    def plan(self, sql: str) -> dict[str, Any]:
        reply = self._connection.answer(self._connection.queue(f"explain (format json) {sql}"))
        assert reply.rows
        return dict(json.loads(reply.rows[0][0])[0]["Plan"])

    def _lock_key(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(ascii((self.dataset, name)).encode()).digest()[:8], signed=True)

    def lock(self, names: Iterable[str]) -> None:
        """In one order for all writers, so that none can deadlock."""
        for name in sorted(set(names)):
            self._connection.queue(f"select 1 from pg_advisory_xact_lock({self._lock_key(name)})")

    def create_dataset(self) -> None:
        # `if not exists` would need the right to create, and fails in a race.
        missing = f"not exists (select from pg_namespace where nspname = {self.literal(self.dataset)})"
        body = (
            f"begin if {missing} then perform pg_advisory_xact_lock({self._lock_key('')}); "
            f"if {missing} then create schema {quote(self.dataset)}; end if; end if; end"
        )
        self._connection.queue(f"do {self.literal(body)}")

    def create_shared_tables(self, tables: Mapping[str, Mapping[str, str]]) -> None:
        self.lock([""])
        super().create_shared_tables(tables)

    def commit(self) -> None:
        self.batching = True  # what is left goes with the commit
        self._create_indexes()
        self._dependents.restore()
        for table in sorted(self._newly_indexed):
            body = f"begin if to_regclass({self.literal(table)}) is not null then analyze {table}; end if; end"
            self._connection.queue(f"do {self.literal(body)}")
        raise_if_stopped()
        self._connection.queue("select 1")  # fails if an error was swallowed, where a commit would quietly roll back
        self._connection.queue("commit")
        self._connection.flush()

    def tables(self) -> set[str]:
        when, tables = self._listed
        return set(tables) if when == (self._connection.statements, self.dataset) else self._list_tables()

    def _list_tables(self) -> set[str]:
        rows = self.fetch(
            "select cast(relname as text) from pg_class c join pg_namespace n on n.oid = c.relnamespace "
            f"where nspname = {self.literal(self.dataset)} and relkind in ('r', 'p', 'v', 'm', 'f')"
        )
        return {name for (name,) in rows}

    def scratch(self, select: str) -> str:
        name = self.scratch_name()
        self._queue(self.temporary.format(name=name, select=select))
        self._analyze_scratch(name)
        return name

    def _analyze_scratch(self, name: str) -> None:
        """Autovacuum never sees temporary tables. A small sample tells the planner enough."""
        self._connection.queue("set local default_statistics_target = 10")
        self._connection.queue(f"analyze {name}")
        self.execute("set local default_statistics_target to default")

    def stage(self, rows: Rows) -> str:
        name = self.scratch_name()
        columns = ", ".join(f"{quote(column)} {self.sql_type(type_)}" for column, type_ in rows.columns.items())
        self._connection.queue(f"create temporary table {name} ({columns}) on commit drop")
        if (batches := self._inline(name, rows)) is not None:
            self._copy(name, rows, batches)
        self._analyze_scratch(name)
        return name

    def append(self, table: str, rows: Rows) -> None:
        if (batches := self._inline(self.table(table), rows)) is None:
            return
        # COPY takes bytes and does not cast, so a column that someone altered by hand would get garbage.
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
            self._copy(self.table(table), rows, batches)
        else:
            super().append(table, Rows(rows.columns, lambda: batches))

    def _inline(self, relation: str, rows: Rows) -> Iterator[pa.RecordBatch] | None:
        """Puts a few rows into the request itself. If there are more, it gives all of them back."""
        batches, held, values, size = rows.batches(), [], 0, 0
        for batch in batches:
            held.append(batch)
            values, size = values + batch.num_rows * batch.num_columns, size + batch.nbytes
            if values > MOST_INLINE_VALUES or size > _MOST_INLINE_BYTES:
                return chain(held, batches)
        if values:
            # Cast to our types first, as a large load is. An error quotes its line, so the values have their own.
            typed = ", ".join(self.cast(f"column{n}", type_) for n, type_ in enumerate(rows.columns.values(), 1))
            insert = f"insert into {relation} ({column_list(rows.columns)}) select {typed} from"
            self._connection.queue(f"{insert}\n(values {values_list(held)}) v")
        return None

    def _copy(self, relation: str, rows: Rows, batches: Iterator[pa.RecordBatch]) -> None:
        statement = f"copy {relation} ({column_list(rows.columns)}) from stdin (format binary)"
        self._connection.copy(statement, copy_blocks(batches))

    def drop_table(self, name: str) -> None:
        self._dependents.set_aside(name, dropping=True)
        self._queue(f"drop table if exists {self.table(name)}")

    def convert_column(self, table: str, column: str, type_: str) -> None:
        self._dependents.set_aside(table, dropping=False)
        super().convert_column(table, column, type_)

    def index(self, table: str, columns: Sequence[str]) -> None:
        name = f"_al_index_{tag(table)}{tag((table, *columns))}"
        # `if not exists` would still wait for a lock on the table.
        found = self.ask(
            f"select 1 from pg_indexes where schemaname = {self.literal(self.dataset)} and indexname = '{name}'"
        )
        self._wanted_indexes[name] = self.table(table), column_list(columns), found
        if not self.batching:
            self._create_indexes()

    def _create_indexes(self) -> None:
        for name, (table, columns, found) in self._wanted_indexes.items():
            if not found():
                self.execute(f"create index {name} on {table} ({columns})")
                self._newly_indexed.add(table)
        self._wanted_indexes.clear()
