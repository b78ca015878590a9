"""Sums up what a tool stored, so that tools can be compared whatever they call their columns."""

from collections import Counter
from pathlib import Path
from typing import Any

import duckdb

_BOOKKEEPING = ("_al_", "_dlt_", "_sling_", "source_file")
_SAMPLED_ABOVE = 500_000


def summary(url: str, folder: Path) -> Counter[Any]:
    """Each table's row count, and a digest of each of its columns. Large tables are digested by every 97th id."""
    found: Counter[Any] = Counter()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("set TimeZone = 'UTC'")
        for name, relation in _tables(connection, url, folder).items():
            if name.startswith("_"):
                continue
            (rows,) = connection.sql(f"select count(*) from {relation}").fetchall()[0]
            columns = [c for c in connection.sql(f"from {relation}").columns if not c.startswith(_BOOKKEEPING)]
            digests = ", ".join(f"sum(hash({_canonical(c)})) filter ({_canonical(c)} is not null)" for c in columns)
            sample = "where id % 97 = 0" if rows > _SAMPLED_ABOVE else ""
            sums = connection.sql(f"select {digests} from {relation} {sample}").fetchall()[0]
            found.update((name, rows, digest) for digest in sums if digest is not None)
    return found


def _canonical(column: str) -> str:
    text = f"nullif(cast(\"{column}\" as text), '')"  # Sling reads an empty CSV field as empty text
    as_number, as_time = (f"cast(try_cast({text} as {type_}) as text)" for type_ in ("double", "timestamptz"))
    return f"coalesce({as_number}, {as_time}, {text})"


def _tables(connection: duckdb.DuckDBPyConnection, url: str, folder: Path) -> dict[str, str]:
    if url.startswith("duckdb"):
        connection.execute(f"attach '{folder / url.removeprefix('duckdb:///')}' as stored (read_only)")
        listed = connection.sql("select table_name from information_schema.tables where table_schema = 'bench'")
        return {name: f'stored.bench."{name}"' for (name,) in listed.fetchall()}
    if url.startswith("delta"):
        from deltalake import DeltaTable

        connection.register("items", DeltaTable(f"{url.removeprefix('delta+')}/bench/items").to_pyarrow_table())
        return {"items": "items"}
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as postgres, postgres.cursor() as cursor:
        connection.register("items", cursor.execute("select * from bench.items").fetch_arrow_table())
    return {"items": "items"}
