"""What is done differently where the installed DuckDB is 1.x."""

from __future__ import annotations

from asset_lib.destinations.session import Session


def is_installed() -> bool:
    import duckdb

    return duckdb.__version__.startswith("1.")


def recreate_table(session: Session, table: str) -> None:
    """Makes the table again as it is. 1.x cannot commit an ALTER that follows a DELETE, except on a new table."""
    relation = session.table(table)
    where = (
        f"where database_name = current_database() and schema_name = {session.literal(session.dataset)} "
        f"and table_name = {session.literal(table)}"
    )
    ((create, comment),) = session.fetch(f"select sql, comment from duckdb_tables() {where}")
    descriptions = session.fetch(f"select column_name, comment from duckdb_columns() {where} and comment is not null")
    indexes = session.fetch(f"select sql from duckdb_indexes() {where}")
    rows = session.scratch(f"select * from {relation}")
    session.execute(f"drop table {relation}")
    session.execute(create)
    if session.value(f"select 1 from {rows} limit 1"):  # even an empty insert fails on a generated column
        session.execute(f"insert into {relation} select * from {rows}")
    for (index,) in indexes:
        session.execute(index)
    session.execute(f"comment on table {relation} is {session.literal(comment)}")
    for column, description in descriptions:
        session.describe_column(table, column, description)
