"""Keeps a file in DuckDB 1.x's format readable by 1.x.

DuckDB keeps a file's format, and refuses most of what that cannot hold. But it stores TIMESTAMPTZ_NS in any file,
and 1.x then cannot open the file at all.
"""

from __future__ import annotations

from asset_lib.destinations.session import Session
from asset_lib.errors import DataError


def readable_by_version_1(session: Session) -> bool:
    version = session.value(
        "select tags['storage_version'] from duckdb_databases() where database_name = current_database()"
    )
    return bool(version and version.startswith(("v0.", "v1.")) and not _user_of_newer_type(session))


def check_still_readable(session: Session) -> None:
    """Loads store such times as text, so this stops a model or a hook."""
    if name := _user_of_newer_type(session):
        raise DataError(
            f"{name} would use TIMESTAMPTZ_NS, and DuckDB 1.x, whose format this file has, could not open it any "
            "more. Use text or timestamptz there, or a file that DuckDB 2 made."
        )


def _user_of_newer_type(session: Session) -> str | None:
    name: str | None = session.value(
        "select concat_ws('.', schema_name, table_name, column_name) from duckdb_columns() "
        "where database_name = current_database() and data_type like '%TIMESTAMPTZ_NS%' "
        "union all select concat_ws('.', schema_name, view_name) from duckdb_views() "
        """where database_name = current_database() and regexp_matches(sql, ' AS "?TIMESTAMPTZ_NS', 'i')"""
    )
    return name
