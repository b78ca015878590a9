"""Our column types as Arrow types, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asset_lib.schema.arrow_arrays import array_of
from asset_lib.schema.types import ISO, MAX_DIGITS, decimal, decimal_digits

Positions = NDArray[np.int64]
Mask = NDArray[np.bool_]

_ARROW = {
    "text": pa.string(),
    "json": pa.string(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "bool": pa.bool_(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "interval": pa.duration("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "timestamp_ntz_ns": pa.timestamp("ns"),
}
_TESTS = {
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "bigint": (pa.types.is_integer,),
    "double": (pa.types.is_floating,),
    "bool": (pa.types.is_boolean,),
    "binary": (
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_binary_view,
        pa.types.is_fixed_size_binary,
    ),
    "date": (pa.types.is_date,),
    "time": (pa.types.is_time,),
    "interval": (pa.types.is_duration,),
}


@cache
def arrow_type(kind: str) -> pa.DataType:
    if kind.startswith(ISO):
        return pa.string()
    return _ARROW[kind] if kind in _ARROW else pa.decimal128(*decimal_digits(kind))


def arrow_schema(columns: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, arrow_type(type_)) for name, type_ in columns.items()])


def record_batch(columns: Mapping[str, str], records: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """For rows of our own making, whose values are known to match their types."""
    arrays = [array_of([row.get(name) for row in records], arrow_type(t)) for name, t in columns.items()]
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))


def column_type(arrow: pa.DataType) -> str | None:
    """The column type for a scalar Arrow type, where there is one."""
    if pa.types.is_dictionary(arrow):
        return column_type(arrow.value_type)
    if isinstance(arrow, pa.JsonType):
        return "json"
    if isinstance(arrow, pa.UuidType):
        return "text"
    if pa.types.is_timestamp(arrow):
        return "timestamp" if arrow.tz else "timestamp_ntz"
    if pa.types.is_decimal(arrow):
        fits = 0 <= arrow.scale <= arrow.precision <= MAX_DIGITS
        return decimal(arrow.scale, arrow.precision) if fits else None
    return next((name for name, tests in _TESTS.items() if any(test(arrow) for test in tests)), None)


def is_list(arrow: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(arrow, lists)


def valid_count(array: pa.Array) -> int:
    return int(len(array) - array.null_count)


def valid_mask(array: pa.Array) -> Mask:
    if array.null_count == 0:
        return np.ones(len(array), np.bool_)
    bitmap = array.buffers()[0]
    return _bits(bitmap, array) if bitmap else true_mask(array.is_valid())


def true_mask(flags: pa.Array) -> Mask:
    """A null counts as false."""
    values = _bits(flags.buffers()[1], flags)
    return values & valid_mask(flags) if flags.null_count else values


def _bits(bitmap: pa.Buffer | None, array: pa.Array) -> Mask:
    """Unpacks only the array's part, since it may be a slice of a long one."""
    first, skipped = divmod(array.offset, 8)
    end = skipped + len(array)
    packed = np.frombuffer(bitmap or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=end, bitorder="little")[skipped:].view(np.bool_)
