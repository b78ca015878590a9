"""Sums up what a tool stored, so that tools can be compared whatever they call their columns."""

from collections import Counter
from pathlib import Path
from typing import Any

import duckdb

import asset_lib as al

_BOOKKEEPING = ("_al_", "_dlt_", "_sling_", "source_file")
# A row's id, its parent's id, and its place in the list.
_LINKS = (("_al_id", "_al_parent_id", "_al_index"), ("_dlt_id", "_dlt_parent_id", "_dlt_list_idx"))


def summary(url: str, folder: Path) -> Counter[Any]:
    """For each column that has values: its table, the row count, and a digest of each value with its row's key."""
    found: Counter[Any] = Counter()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        tables = {name: sql for name, sql in _tables(connection, url, folder).items() if not name.startswith("_")}
        for name, relation in tables.items():
            stored = connection.sql(f"from {relation}")
            values = [
                _canonical(f't."{column}"', str(type_))
                for column, type_ in zip(stored.columns, stored.types, strict=True)
                if not column.startswith(_BOOKKEEPING)
            ]
            key, rows = "cast(t.id as bigint)", f"{relation} t"
            for row_id, parent_id, index in (links for links in _LINKS if links[1] in stored.columns):
                key = f"cast(p.id as bigint), t.{index}"
                rows += f" left join {tables[name.partition('__')[0]]} p on p.{row_id} = t.{parent_id}"
            digests = ", ".join(f"sum(hash(hash({key}), {value})) filter ({value} is not null)" for value in values)
            count, *sums = connection.sql(f"select count(*), {digests} from {rows}").fetchall()[0]
            found.update((name, count, digest) for digest in sums if digest is not None)
    return found


def _canonical(column: str, type_: str) -> str:
    """Tools choose different widths, but a number, a time, a flag and text must stay what they are."""
    if type_.startswith("TIMESTAMP"):
        return f"epoch_us({column})"
    if type_ == "VARCHAR":
        return f"nullif({column}, '')"  # Sling reads an empty CSV field as empty text
    return column if type_ == "BOOLEAN" else f"cast({column} as double)"


def _tables(connection: duckdb.DuckDBPyConnection, url: str, folder: Path) -> dict[str, str]:
    if url.startswith("duckdb"):
        connection.execute(f"attach '{folder / url.removeprefix('duckdb:///')}' as stored (read_only)")
        listed = connection.sql("select table_name from information_schema.tables where table_schema = 'bench'")
        return {name: f'stored.bench."{name}"' for (name,) in listed.fetchall()}
    if url.startswith("delta"):
        from deltalake import DeltaTable

        connection.register("items", DeltaTable(f"{url.removeprefix('delta+')}/bench/items").to_pyarrow_table())
        return {"items": "items"}
    if url.startswith("iceberg"):
        from pyiceberg.table import StaticTable

        newest = max((folder / "lake").glob("bench/items/metadata/*.metadata.json"))
        connection.register("items", StaticTable.from_metadata(str(newest)).scan().to_arrow())
        return {"items": "items"}
    if url.startswith("clickhouse"):
        connection.register(
            "items", al.Pipeline("bench", [], destination=url, dataset="bench").query("select * from items")
        )
        return {"items": "items"}
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as postgres, postgres.cursor() as cursor:
        cursor.execute(
            "select case data_type when 'numeric' then format('cast(%I as float8)', column_name) "
            "else quote_ident(column_name) end from information_schema.columns "
            "where table_schema = 'bench' and table_name = 'items'"
        )
        columns = ", ".join(column for (column,) in cursor.fetchall())  # the driver gives numeric as text
        connection.register("items", cursor.execute(f"select {columns} from bench.items").fetch_arrow_table())
    return {"items": "items"}
