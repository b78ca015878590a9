"""Postgres as a source: psycopg reads its catalog, and ADBC its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.sql import quote as literal

from asset_lib.destinations.base import quote
from asset_lib.destinations.postgres.address import Address
from asset_lib.errors import SourceError
from asset_lib.sources.sql.postgres_scan import SETTINGS, scan
from asset_lib.sources.sql.postgres_types import PostgresColumn, column_of
from asset_lib.sources.sql.ranges import ISO_DAY, Range
from asset_lib.sources.sql.selection import Selection
from asset_lib.sources.sql.server import Reflection

Connection = psycopg.Connection[Any]
PAGES_PER_CONNECTION = 1024
"""8 MB. Less than this is read sooner than a connection is made."""
_IN_SCHEMA = (
    "from pg_class c join pg_namespace n on n.oid = relnamespace where case when cast(%(schema)s as text) is null "
    "then nspname = any(current_schemas(false)) and pg_table_is_visible(c.oid) else nspname = %(schema)s end"
)


@dataclass(frozen=True)
class Relation:
    sql: str
    """As a from clause names it."""
    oid: int | None
    """`None` for a query."""
    columns: Sequence[PostgresColumn]


class PostgresServer:
    def __init__(self, url: str) -> None:
        self.address = Address(url)

    @contextmanager
    def connect(self, **parameters: Any) -> Iterator[Connection]:
        """In autocommit mode. Driver errors that pass through become ours."""
        with (
            self.address.translating(psycopg.Error, SourceError),
            closing(psycopg.connect(self.address.url, autocommit=True, prepare_threshold=None, **parameters)) as link,
        ):
            yield link

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One transaction, whose settings end with it, since a pooler may hand the session on."""
        with self.connect(client_encoding="utf8") as connection:
            connection.execute(f"begin isolation level read committed, read only; {SETTINGS}")
            yield connection
            connection.execute("rollback")

    def tables(self, schema: str | None) -> list[str]:
        with self.reading() as connection:
            return _names(connection, schema, "relkind in ('r', 'p') and not relispartition")

    def reflect(self, selection: Selection) -> Reflection:
        with self.reading() as connection:
            relation = describe(connection, selection)
            key = index_columns(connection, relation.oid, "indisprimary")
        return Reflection({column.name: column.type for column in relation.columns}, key)

    def read(self, selection: Selection, wanted: Range | None, connections: int) -> Iterator[pa.RecordBatch]:
        with self.reading() as leader:
            relation = describe(leader, selection)
            if wanted:  # an index may serve it, and would not be used with ranges of pages
                yield from scan(self.address, relation.sql, relation.columns, [_within(wanted, relation)], None)
                return
            parts, snapshot = page_ranges(leader, relation, connections), None
            if len(parts) > 1:
                # Taken after `describe` has locked the table, so that no TRUNCATE or rewrite can come between.
                ((snapshot,),) = leader.execute("select pg_export_snapshot()")
            yield from scan(self.address, relation.sql, relation.columns, parts, snapshot)


def describe(connection: Connection, selection: Selection) -> Relation:
    """Also locks out changes to the columns, until the transaction ends."""
    if selection.query:
        sql, oid = f"({selection.subquery}) as query", None
    else:
        readable = "relkind in ('r', 'p', 'v', 'm', 'f')"
        found = connection.execute(
            f"select format('%%I.%%I', nspname, relname), c.oid {_IN_SCHEMA} and {readable} and relname = %(table)s",
            {"schema": selection.schema, "table": selection.table},
        ).fetchone()
        if found is None:
            raise selection.not_found(_names(connection, selection.schema, readable))
        sql, oid = found
    # A user who may read only some columns cannot select *.
    listed = "*" if oid is None else ", ".join(map(quote, selection.kept(_column_names(connection, oid))))
    # A binary result goes by the extended protocol, which takes only one statement.
    cursor = connection.execute(f"select {listed} from {sql} limit 0", binary=True)
    assert cursor.pgresult
    names = [each.name for each in cursor.description or ()]
    kept = selection.kept(names) if oid is None else names
    types = [(name, cursor.pgresult.ftype(n), cursor.pgresult.fmod(n)) for n, name in enumerate(names) if name in kept]
    return Relation(sql, oid, [column_of(connection, *each) for each in types])


def index_columns(connection: Connection, table: int | None, which: str) -> list[str]:
    """The key columns of the table's index that meets this condition on pg_index."""
    rows = connection.execute(
        "select attname from pg_index, unnest(indkey) with ordinality k(number, place) "
        "join pg_attribute on attnum = number "
        f"where indrelid = %s and attrelid = indrelid and {which} and place <= indnkeyatts order by place",
        [table],
    )
    return [name for (name,) in rows]


def page_ranges(connection: Connection, relation: Relation, connections: int) -> list[str]:
    """Conditions that between them take each row once."""
    found = connection.execute(
        "select pg_relation_size(oid) / cast(current_setting('block_size') as int) from pg_class where oid = %s "
        "and relkind in ('r', 'm') and not relhassubclass and has_table_privilege(oid, 'select')",
        [relation.oid],
    ).fetchone()
    # Before version 14, each range would scan the whole table.
    pages = found[0] if found and connection.info.server_version >= 140000 else 0
    count = min(connections, pages // PAGES_PER_CONNECTION)
    if count < 2:
        return ["true"]
    cuts = [f"'({pages * n // count},0)'" for n in range(count)]
    return [f"ctid >= {cut}" + (f" and ctid < {cuts[n + 1]}" if n + 1 < count else "") for n, cut in enumerate(cuts)]


def _names(connection: Connection, schema: str | None, which: str) -> list[str]:
    rows = connection.execute(f"select relname {_IN_SCHEMA} and {which} order by 1", {"schema": schema})
    return [name for (name,) in rows]


def _column_names(connection: Connection, table: int) -> list[str]:
    rows = connection.execute(
        "select attname from pg_attribute where attrelid = %s and attnum > 0 and not attisdropped order by attnum",
        [table],
    )
    return [name for (name,) in rows]


def _within(wanted: Range, relation: Relation) -> str:
    column = next((each for each in relation.columns if each.name == wanted.column), None)
    if column is None or column.type != wanted.type:
        raise SourceError(f"The column {wanted.column!r} changed as this run started. Run it again.", retryable=True)
    value = quote(column.name)
    always = f"{value} is null"
    if column.type == "text":
        value = f'({column.text}) collate "C"'
        always += f" or {value} not like '{ISO_DAY}'" if wanted.order == "time" else f" or {value} = ''"
    elif wanted.order == "time":  # no range holds these, and the loader keeps them aside
        always += f" or {value} < '0001-01-01' or {value} > '9999-12-31 23:59:59.999999'"
    elif column.base_type == "money":
        value = f"cast({value} as numeric)"
    # Without a type of its own, a time takes the column's, in the session's zone: UTC.
    bounds = [(test, str(bound) if isinstance(bound, datetime) else bound) for test, bound in wanted.typed_bounds()]
    return " and ".join(f"{value} {test} {literal(bound)}" for test, bound in bounds) + f" or {always}"
