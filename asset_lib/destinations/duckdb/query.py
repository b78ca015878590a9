"""Checks that a user's query only reads. A read-only transaction guards DuckDB's tables, but not other files."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from asset_lib.errors import ConfigError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# An operator's "name", or its table function's. Searched for, since a plan can nest deeper than `json` parses.
_NAME_IN_PLAN = re.compile(r'"(name|Function|Name)": ?"([^"]*?) *"')
_WRITING_OPERATOR = re.compile(r"(BATCH_)?(COPY|INSERT|UPDATE|DELETE|MERGE|CREATE|EXPORT)(_\w+)?")
# Listed, since commands such as checkpoint() and enable_logging() are table functions too, and extensions add more.
_READING_FUNCTION = re.compile(
    r"(read|duckdb|pragma|parquet|st_read|test)_\w+|\w+_(scan|metadata|snapshots|names)|\w+_scan_\w+|st_read|"
    r"range|generate_series|repeat|repeat_row|unnest|glob|summary|sniff_csv|json_each|json_tree|which_secret"
)


def only_select(connection: DuckDBPyConnection, sql: str) -> str:
    """Returns the select that `sql` is, or that it explains."""
    statements = connection.extract_statements(sql)
    kinds = [statement.type.name for statement in statements]
    if kinds == ["EXPLAIN"]:
        return only_select(connection, _explained(connection, sql))
    if kinds != ["SELECT"]:
        raise ConfigError("query takes one select.")
    return str(statements[0].query)


def _explained(connection: DuckDBPyConnection, sql: str) -> str:
    """What follows EXPLAIN and its options: the longest ending that is a statement."""
    import duckdb

    starts = [start for start, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment]
    for start in starts[1:]:
        with suppress(duckdb.ParserException):
            connection.extract_statements(rest := sql.encode()[start:].decode())
            return rest
    return ""


def check_reads_only(connection: DuckDBPyConnection, select: str) -> None:
    """Goes by the plan, which shows what views, macros and query() stand for."""
    import duckdb

    try:
        plans = connection.execute(f"explain (format json)\n{select}").fetchall()
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        error.args = (re.sub(r"(?<=\nLINE )\d+", lambda line: str(int(line[0]) - 1), str(error)),)  # less our own
        raise
    for _, plan in plans:
        for key, name in _NAME_IN_PLAN.findall(plan):
            if key != "name" and not _READING_FUNCTION.fullmatch(name.lower()):
                raise ConfigError(
                    f"query only reads, and {name.lower()}() may do more. Call it on a connection of your own."
                )
            if _WRITING_OPERATOR.fullmatch(name):
                raise ConfigError(f"query only reads, and this one would write ({name}).")
