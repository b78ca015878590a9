"""The result of a select as an Arrow table."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import psycopg
import pyarrow as pa

from asset_lib.schema.arrow_arrays import array_of
from asset_lib.schema.arrow_types import arrow_type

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
_BATCH_ROWS = 20_000


def arrow_table(cursor: psycopg.Cursor[Any]) -> pa.Table:
    described = cursor.description or []
    types = [_arrow_type(column.type_code) for column in described]
    # Values of a known type are converted as they come, so that few are Python objects at a time.
    columns: list[list[Any]] = [[] for _ in described]
    while described and (rows := cursor.fetchmany(_BATCH_ROWS)):
        for held, type_, values in zip(columns, types, zip(*rows, strict=True), strict=True):
            held += values if type_ is None else [array_of(values, type_)]
    arrays = [
        _inferred(held) if t is None else pa.chunked_array(held, t) for held, t in zip(columns, types, strict=True)
    ]
    return pa.table(arrays, names=[column.name for column in described])


def _arrow_type(oid: int) -> pa.DataType | None:
    info = psycopg.postgres.types.get(oid)
    return arrow_type(_TYPES[info.name]) if info and info.oid == oid and info.name in _TYPES else None


def _inferred(values: list[Any]) -> pa.Array:
    if all(value.is_finite() for value in values if isinstance(value, Decimal)):
        try:
            return pa.array(values)
        except pa.ArrowException:
            pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())
