"""What Postgres's catalog says of a table: its columns, keys, inheriting tables and row security."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.sql import quote as literal

from asset_lib.destinations.postgres.dialect import quote
from asset_lib.sources.sql.key_comparison import ASCII_LETTERS, LETTERS, comparison_sql
from asset_lib.sources.sql.postgres_settings import HIDDEN_ROWS, row_security_error
from asset_lib.sources.sql.postgres_types import PostgresColumn, column_of
from asset_lib.sources.sql.selection import TableSelection
from asset_lib.sources.sql.server import Serial

Connection = psycopg.Connection[Any]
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
    through_policies: bool
    """Whether it is read with `row_security` on."""
    origins: Mapping[str, tuple[int, int]]
    """For each column, the oid of its table and its number there. Zeros for one that a query computes."""


def describe(connection: Connection, selection: TableSelection) -> Relation:
    """Also locks out changes to the columns and policies, and sets `row_security`, until the transaction ends."""
    if selection.query:
        sql, oid = f"({selection.subquery}) as query", None
    else:
        readable = "relkind in ('r', 'p', 'v', 'm', 'f')"
        found = connection.execute(
            f"select format('%%I.%%I', nspname, relname), c.oid {_IN_SCHEMA} and {readable} and relname = %(table)s",
            {"schema": selection.schema, "table": selection.table},
        ).fetchone()
        if found is None:
            raise selection.not_found(table_names(connection, selection.schema, readable))
        sql, oid = found
    through_policies = selection.allow_row_security or _policies_show_all(connection, oid)
    connection.execute(f"set local row_security = {through_policies}")
    # A user who may read only some columns cannot select *.
    listed = "*" if oid is None else ", ".join(map(quote, selection.kept(_column_names(connection, oid))))
    try:
        # A binary result goes by the extended protocol, which takes only one statement.
        cursor = connection.execute(f"select {listed} from {sql} limit 0", binary=True)
    except psycopg.errors.InsufficientPrivilege as error:
        if HIDDEN_ROWS in str(error):
            raise row_security_error(selection) from error
        raise
    result = cursor.pgresult
    assert result
    names = [each.name for each in cursor.description or ()]
    kept = selection.kept(names) if oid is None else names
    places = {name: n for n, name in enumerate(names) if name in kept}
    columns = [column_of(connection, name, result.ftype(n), result.fmod(n)) for name, n in places.items()]
    origins = {name: (result.ftable(n), result.ftablecol(n)) for name, n in places.items()}
    return Relation(sql, oid, columns, through_policies, origins)


def _policies_show_all(connection: Connection, table: int | None) -> bool:
    ((shown,),) = connection.execute(
        "select bool_or(polpermissive and always) and bool_and(polpermissive or always) from ("
        "select polpermissive, coalesce(pg_get_expr(polqual, polrelid) = 'true', not polpermissive) as always "
        "from pg_policy where polrelid = %s and polcmd in ('r', '*') and exists ("
        "select from unnest(polroles) r(id) where case id when 0 then true else pg_has_role(id, 'usage') end)) p",
        [table],
    )
    return bool(shown)


def table_names(connection: Connection, schema: str | None, which: str) -> list[str]:
    """The names of the schema's relations that meet this condition on pg_class."""
    rows = connection.execute(f"select relname {_IN_SCHEMA} and {which} order by 1", {"schema": schema})
    return [name for (name,) in rows]


def _column_names(connection: Connection, table: int) -> list[str]:
    rows = connection.execute(
        "select attname from pg_attribute where attrelid = %s and attnum > 0 and not attisdropped order by attnum",
        [table],
    )
    return [name for (name,) in rows]


def index_columns(connection: Connection, table: int | None, which: str) -> list[str]:
    """The key columns of the table's index that meets this condition on pg_index."""
    return next(iter(indexes(connection, table, which)), [])


def indexes(connection: Connection, table: int | None, which: str) -> list[list[str]]:
    rows = connection.execute(
        "select array_agg(cast(attname as text) order by place) "
        "from pg_index, unnest(indkey) with ordinality k(number, place) join pg_attribute on attnum = number "
        f"where indrelid = %s and attrelid = indrelid and {which} and place <= indnkeyatts group by indexrelid",
        [table],
    )
    return [names for (names,) in rows]


def serials(connection: Connection, relation: Relation) -> dict[str, Serial]:
    # A restart gives a sequence a new file. Its table's file would not do: VACUUM FULL changes that too.
    rows = connection.execute(
        "select refobjid, refobjsubid, "
        "case when has_sequence_privilege(seqrelid, 'select, usage') then pg_sequence_last_value(seqrelid) end, "
        "concat(seqrelid, '/', pg_relation_filenode(seqrelid)), seqcache > 1 and refobjid = %s "
        "from pg_sequence join pg_depend on (classid, objid) = ('pg_class'::regclass, seqrelid) "
        "where refclassid = 'pg_class'::regclass and refobjid = any(cast(%s as oid[]))",
        [relation.oid or 0, list({table for table, _ in relation.origins.values()})],
    )
    found = {(table, number): Serial(*serial) for table, number, *serial in rows}
    return {name: found[origin] for name, origin in relation.origins.items() if origin in found}


def descendants(connection: Connection, tables: Sequence[int | None]) -> set[int]:
    """The partitions of these tables and the tables that inherit from them, at any depth."""
    rows = connection.execute(
        "with recursive below(id) as (select inhrelid from pg_inherits where inhparent = any(cast(%s as oid[])) "
        "union select inhrelid from pg_inherits join below on inhparent = id) select id from below",
        [list(tables)],
    )
    return {oid for (oid,) in rows}


def own_rows(connection: Connection, relation: Relation, selection: TableSelection) -> str:
    """A from item without the rows of inheriting tables that are copied on their own."""
    if not (selection.copied_separately and (inheriting := descendants(connection, [relation.oid]))):
        return relation.sql
    rows = connection.execute(
        f"select c.oid {_IN_SCHEMA} and relname = any(%(names)s)",
        {"schema": selection.schema, "names": list(selection.copied_separately)},
    )
    apart = {oid for (oid,) in rows} & inheriting
    apart |= descendants(connection, list(apart))
    if apart in (set(), inheriting):
        return f"only {relation.sql}" if apart else relation.sql
    listed = ", ".join(quote(column.name) for column in relation.columns)
    return f"(select {listed} from {relation.sql} where tableoid not in ({', '.join(map(str, apart))})) as own"


def inherited_rows_repeat_key(
    connection: Connection, relation: Relation, selection: TableSelection, key: Sequence[str]
) -> bool:
    """A primary key holds across partitions, but not across the tables that inherit from its table."""
    inherited = "select 1 from pg_inherits join pg_class c on c.oid = inhparent where c.oid = %s and relkind = 'r'"
    if not connection.execute(inherited, [relation.oid]).fetchone():
        return False
    rows, listed = own_rows(connection, relation, selection), ", ".join(map(quote, key))
    return bool(connection.execute(f"select 1 from {rows} group by {listed} having count(*) > 1 limit 1").fetchone())


def key_comparison(connection: Connection, relation: Relation, column: PostgresColumn) -> str | None:
    """For citext, and collations that are not deterministic."""
    if column.type != "text":
        return None
    ((collation, is_utf8),) = connection.execute(
        "select (select cast(cast(c.oid as regcollation) as text) from pg_collation c where c.oid = attcollation "
        "and not collisdeterministic), current_setting('server_encoding') = 'UTF8' "
        "from pg_attribute where attrelid = %s and attname = %s",
        [relation.oid, column.name],
    )
    if column.base_type.rpartition(".")[2] == "citext":
        compared = "lower(letter)"
    elif collation:
        compared = f"letter collate {collation}"
    else:
        return None
    letters = literal(LETTERS if is_utf8 else ASCII_LETTERS)
    rows = connection.execute(
        f"select string_agg(letter, '') from regexp_split_to_table({letters}, '') letter group by {compared}"
    )
    return comparison_sql([alike for (alike,) in rows], ignores_trailing_spaces=False)
