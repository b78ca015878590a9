"""The floor: one library call into a new table, with no row ids, child tables, merge or checks on values."""

from itertools import chain
from typing import Any

import duckdb
import pyarrow as pa
from adbc_driver_postgresql import dbapi

IMPORTS = {"file": ["pyarrow.csv"], "clickhouse+file": ["chdb"], "delta+file": ["deltalake"]}


def _create(rows: Any, to: str, select: str = "select * from arriving") -> None:
    if not to.startswith("duckdb"):
        with dbapi.connect(to, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute("create schema bench")
            cursor.adbc_ingest("items", rows, db_schema_name="bench")
        return
    with duckdb.connect(to.removeprefix("duckdb:///")) as database:
        if rows is not None:
            database.register("arriving", rows)
        database.execute(f"create schema bench; create table bench.items as {select}")


def warm_up() -> None:
    dicts([[{"id": 1}]], "duckdb:///warm.duckdb")


def dicts(pages: Any, to: str) -> None:
    _create(pa.Table.from_struct_array(pa.array(list(chain.from_iterable(pages)))), to)


def arrow(table: pa.Table, to: str) -> None:
    from deltalake import write_deltalake

    write_deltalake(to.removeprefix("delta+"), table)


def file(path: str, to: str, merge: bool = False) -> None:
    from pyarrow import csv

    if to.startswith("clickhouse"):
        import chdb

        engine = chdb.connect(to.removeprefix("clickhouse+file://"))
        engine.query("create database bench")
        engine.query(f"create table bench.items engine MergeTree order by () as select * from file('{path}')")
        return engine.close()
    return _create(None if to.startswith("duckdb") else csv.open_csv(path), to, f"select * from '{path}'")


def table(source: str, to: str) -> None:
    with dbapi.connect(source) as connection, connection.cursor() as cursor:
        _create(cursor.execute("select * from items").fetch_record_batch(), to)
