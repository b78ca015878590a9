"""Looks at a lake on disk as other tools do."""

from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from pyiceberg.catalog import load_catalog

FORMATS = ["delta", "iceberg"]
LAKES = [*FORMATS, "parquet"]
MERGE = {"write_disposition": "merge", "primary_key": "id"}


def on(*kinds):
    return pytest.mark.parametrize("destination", kinds, indirect=True)


def kind(db):
    return db.url.partition("+")[0]


def folder(db, table="t"):
    return Path(db.url.partition("://")[2].partition("?")[0], db.dataset, table)


def catalog(db):
    return closing(load_catalog("default", uri=f"sqlite:///{folder(db).parents[1]}/catalog.db"))


def scan(db, table="t"):
    if kind(db) == "delta":
        return pl.scan_delta(str(folder(db, table)))
    if kind(db) == "parquet":
        return pl.scan_parquet(folder(db, table), missing_columns="insert")
    with catalog(db) as opened:
        return pl.scan_iceberg(opened.load_table((db.dataset, table)))


def outside(db, table="t", where=True):
    """What Polars reads, in the form of `Warehouse.records`."""
    rows = scan(db, table).filter(where).collect().sort("_al_id").to_dicts()
    return [{name: v for name, v in row.items() if v is not None and not name.startswith("_al_")} for row in rows]


def live_files(db, table="t"):
    with db.pipeline().destination.read(db.dataset) as session:
        return {Path(file.under(session.folder(table))) for file in session.open(table).files}
