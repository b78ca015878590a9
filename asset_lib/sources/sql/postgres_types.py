"""How each Postgres type is read, so that a query and a replication stream give the same exact values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.destinations.postgres.dialect import quote
from asset_lib.normalize.fit import matching, only
from asset_lib.normalize.timestamps import DAY
from asset_lib.schema.arrow_types import arrow_type, valid_mask
from asset_lib.schema.types import MAX_DIGITS, base, decimal_digits, parse_type
from asset_lib.sources.sql.decimals import decimal_type

# ADBC reads these as they are.
_NATIVE = {
    **dict.fromkeys(("int2", "int4", "int8"), "bigint"),
    **dict.fromkeys(("float4", "float8"), "double"),
    **dict.fromkeys(("text", "varchar", "bpchar"), "text"),
    "bool": "bool",
    "bytea": "binary",
    "date": "date",
    "time": "time",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
}
_CAST_TO_TEXT = {"json": "json", "jsonb": "json", "uuid": "text"}
_CLOCK = r"([01]\d|2[0-3]):[\d:.]+"
# The lowest and highest value that every destination holds, and how those between are written.
# Others, such as infinity, 24:00 and the years BC, are read as text.
_ORDINARY = {
    "date": ("0001-01-01", "9999-12-31", DAY),
    "time": ("00:00", "23:59:59.999999", _CLOCK),
    "timestamp_ntz": ("0001-01-01", "9999-12-31 23:59:59.999999", f"{DAY} {_CLOCK}"),
    "timestamp": ("0001-01-01", "9999-12-31 23:59:59.999999", rf"{DAY} {_CLOCK}\+00"),
}


@dataclass(frozen=True)
class PostgresColumn:
    name: str
    type: str
    """Our type."""
    base_type: str
    """Postgres's, under any domains."""
    conversion: str | None = None
    """SQL that turns a value into the text that we read, where that is not how Postgres prints it."""

    @property
    def text(self) -> str:
        name = quote(self.name)
        if self.conversion:
            return self.conversion.format(name)
        if self.base_type in ("text", "varchar", "numeric", *_CAST_TO_TEXT):
            return f"cast({name} as text)"
        return printed(name)

    @property
    def selects(self) -> list[str]:
        name = quote(self.name)
        if self.type in _ORDINARY:
            ordinary = "{} between '{}' and '{}'".format(name, *_ORDINARY[self.type])
            return [f"case when {ordinary} then {name} end", f"case when not {ordinary} then cast({name} as text) end"]
        return [name if self.base_type in _NATIVE else self.text]

    def from_selects(self, arrays: Iterator[pa.Array]) -> pa.Array:
        """Takes as many arrays as it has `selects`."""
        if self.type in _ORDINARY:
            return _one_of([next(arrays), next(arrays)])
        return next(arrays) if self.base_type in _NATIVE else self.from_text(next(arrays))

    def from_text(self, text: pa.Array) -> pa.Array:
        if self.type == "text":
            return text
        if self.type == "json":
            return pa.ExtensionArray.from_storage(pa.json_(), text)
        if self.type == "bool":
            return pc.equal(text, "t")
        if self.type == "binary":
            return pa.array([value and bytes.fromhex(value[2:]) for value in text.to_pylist()], pa.binary())
        if self.type in _ORDINARY:
            ordinary = matching(text, _ORDINARY[self.type][2])
            others = only(text, ordinary.is_null())
            if self.type == "time":
                ordinary = pc.binary_join_element_wise("1970-01-01", ordinary, " ").cast(pa.timestamp("us"))
            return _one_of([ordinary.cast(arrow_type(self.type)), others])
        if base(self.type) == "decimal":
            return _one_of(list(_decimals(text, decimal_digits(self.type)[1])))
        return text.cast(pa.float32() if self.base_type == "float4" else arrow_type(self.type))


def printed(value: str) -> str:
    """SQL for a value as Postgres prints it, which is what replication sends. A cast to text can differ."""
    return f"case when num_nonnulls({value}) = 1 then concat({value}) end"


def column_of(connection: psycopg.Connection[Any], name: str, oid: int, modifier: int) -> PostgresColumn:
    known = psycopg.postgres.types.get(oid)
    if known and known.oid == oid:
        return _built_in(name, known.name, modifier)
    found = connection.execute(
        "select typbasetype, typtypmod, typcategory in ('A', 'C'), format_type(oid, -1) from pg_type where oid = %s",
        [oid],
    ).fetchone()
    under, its_modifier, nested, spelling = found or (0, -1, False, "dropped")
    if under:
        return column_of(connection, name, under, its_modifier)
    if nested:  # ADBC would flatten an array's dimensions
        return PostgresColumn(name, "json", spelling, "cast(to_json({}) as text)")
    return PostgresColumn(name, "text", spelling)


def _built_in(name: str, type_name: str, modifier: int) -> PostgresColumn:
    if type_name == "money":
        return PostgresColumn(name, parse_type("decimal"), type_name, "cast(cast({} as numeric) as text)")
    if type_name != "numeric":
        return PostgresColumn(name, _NATIVE.get(type_name) or _CAST_TO_TEXT.get(type_name, "text"), type_name)
    precision, scale = divmod(modifier - 4, 1 << 16)
    return PostgresColumn(name, decimal_type(precision, scale), type_name)


def _decimals(text: pa.Array, column_scale: int) -> Iterator[pa.Array]:
    """An array for each scale that is needed, then as text what no decimal holds: NaN, infinity, over 38 digits."""
    length, wholes, scales = _digits(text)
    if scales.max(initial=0) > column_scale or wholes.max(initial=0) + scales.max(initial=0) > MAX_DIGITS:
        # Trailing zeros would take up places that large values need.
        trimmed = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
        text = pc.if_else(pa.array(scales > 0), trimmed, text)
        length, wholes, scales = _digits(text)
    if wholes.max(initial=0) + scales.max(initial=0) <= MAX_DIGITS:
        try:
            yield text.cast(pa.decimal128(MAX_DIGITS, scales.max(initial=0)))
            return
        except pa.ArrowInvalid:
            pass
    unsigned = pc.utf8_ltrim(text, "-0")
    wholes = np.maximum(wholes - (length - pc.binary_length(unsigned).fill_null(0).to_numpy()), 0)
    left = held = valid_mask(matching(text, r"[-\d.]+")) & (wholes + scales <= MAX_DIGITS)
    while left.any():
        scale = scales[left].max()
        fitting = left & (wholes + scale <= MAX_DIGITS)
        yield only(text, pa.array(fitting)).cast(pa.decimal128(MAX_DIGITS, scale))
        left = left & ~fitting
    yield only(text, pa.array(~held))


def _digits(text: pa.Array) -> tuple[Any, Any, Any]:
    """The characters of each number: in all, before its point, and after it."""
    length, point = (each.fill_null(0).to_numpy() for each in (pc.binary_length(text), pc.find_substring(text, ".")))
    return length, np.where(point > 0, point, length), np.where(point > 0, length - point - 1, 0)


def _one_of(parts: Sequence[pa.Array]) -> pa.Array:
    """One column from arrays of different types, of which at most one has a value in each row."""
    parts = [part for part in parts if part.null_count < len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    chosen = np.argmax([valid_mask(part) for part in parts], axis=0).astype(np.int8)
    return pa.UnionArray.from_sparse(pa.array(chosen), parts)
