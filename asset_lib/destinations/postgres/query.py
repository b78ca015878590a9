"""Runs a user's select through psycopg, since ADBC garbles some values as it reads them."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.types.string import TextLoader

from asset_lib.destinations.base import quote
from asset_lib.destinations.postgres.address import Address
from asset_lib.destinations.postgres.read_only import check_reads_only
from asset_lib.normalize.arrow_types import arrow_type

_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), "bigint"),
    **dict.fromkeys(("float4", "float8"), "double"),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "json", "jsonb", "uuid"), "text"),
    "bool": "bool",
    "bytea": "binary",
    "date": "date",
    "time": "time",
    "interval": "interval",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
}


def read_only_query(address: Address, sql: str, dataset: str) -> pa.Table:
    with (
        address.translating(psycopg.Error),
        psycopg.connect(address.url, prepare_threshold=None, client_encoding="UTF8") as connection,
    ):
        connection.read_only = True
        for name in ("json", "jsonb", "uuid"):
            connection.adapters.register_loader(name, TextLoader)
        connection.execute(
            "select set_config('search_path', %s, true), set_config('timezone', 'UTC', true), "
            "set_config('standard_conforming_strings', 'on', true)",
            [f"{quote(dataset)}, public"],
        )
        check_reads_only(connection, sql)
        # In pipeline mode, the server takes only one statement.
        with connection.pipeline():
            cursor = connection.execute(sql)
        described = cursor.description or []
        rows = cursor.fetchall() if described else []
        connection.rollback()
    arrays = [_array([row[n] for row in rows], column.type_code) for n, column in enumerate(described)]
    return pa.table(arrays, names=[column.name for column in described])


def _array(values: list[Any], oid: int) -> pa.Array:
    info = psycopg.postgres.types.get(oid)
    if info and info.oid == oid and info.name in _TYPES:
        return pa.array(values, arrow_type(_TYPES[info.name]))
    if all(value.is_finite() for value in values if isinstance(value, Decimal)):
        try:
            return pa.array(values)
        except pa.ArrowException:
            pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())
