"""The two forms that rows arrive in: records, and columns (Arrow or pandas)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa

from asset_lib.codec import RawJSON
from asset_lib.errors import DataError
from asset_lib.schema.arrow_types import Positions, is_list, valid_mask

COLUMN_CHUNK_BYTES = 16 << 20
COLUMN_CHUNK_ROWS = 1 << 17


@dataclass
class Records:
    rows: list[dict[Any, Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Positions) -> Records:
        return Records(list(map(self.rows.__getitem__, positions.tolist())))

    def records(self) -> list[dict[Any, Any]]:
        return self.rows


@dataclass
class Columns:
    columns: dict[str, pa.Array | list[Any]]
    """A list holds a pandas column of Python objects, which Arrow could not be trusted to convert."""
    size: int
    lent: frozenset[int] = field(default=frozenset(), kw_only=True)
    """The addresses of buffers that stay in memory whatever becomes of this chunk."""

    def __len__(self) -> int:
        return self.size

    def take(self, positions: Positions) -> Columns:
        return Columns({name: _taken(column, positions) for name, column in self.columns.items()}, len(positions))

    def records(self) -> list[dict[Any, Any]]:
        lists = [column if isinstance(column, list) else python_values(column) for column in self.columns.values()]
        if not lists:
            return [{} for _ in range(self.size)]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*lists, strict=True)]


Chunk = Records | Columns


def _taken(column: pa.Array | list[Any], positions: Positions) -> pa.Array | list[Any]:
    if not isinstance(column, list):
        with suppress(pa.ArrowNotImplementedError):  # as for string views
            return column.take(positions)
        column = python_values(column)
    return list(map(column.__getitem__, positions.tolist()))


def python_values(array: pa.Array) -> list[Any]:
    if isinstance(array.type, pa.JsonType):
        return [None if text is None else RawJSON(text) for text in array.storage.to_pylist()]
    array = map_entries(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
    # `to_pylist` knows nothing of JSON and maps further down, and cuts the nanoseconds of a time.
    values: list[Any]
    if pa.types.is_struct(array.type):
        check_unique(array.type.names)
        values = Columns(dict(zip(array.type.names, array.flatten(), strict=True)), len(array)).records()
    elif is_list(array.type):
        items = iter(python_values(array.flatten()))
        values = [list(islice(items, length or 0)) for length in array.value_lengths().to_pylist()]
    elif array.type == pa.time64("ns") and (array.view(pa.int64()).drop_null().to_numpy() % 1000).any():
        values = array.cast(pa.string()).to_pylist()
    else:
        return list(array.to_pylist())
    return [value if valid else None for value, valid in zip(values, valid_mask(array), strict=True)]


def map_entries(array: pa.Array) -> pa.Array:
    """A map is a list of key and value pairs, since its keys are data and may repeat."""
    if not pa.types.is_map(array.type):
        return array
    return array.cast(pa.list_(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))


def is_tabular(item: object) -> bool:
    return hasattr(item, "__arrow_c_stream__") and type(item).__name__ not in ("Series", "ChunkedArray")


def column_chunks(table: Any) -> Iterator[Columns]:
    if type(table).__module__.startswith(("pandas", "geopandas")):
        yield from _from_pandas(table)
        return
    for columns, size in _slices(table):
        yield Columns({name: _copied(array) for name, array in columns.items()}, size)


def lent_chunks(tables: Sequence[pa.Table | pa.RecordBatch]) -> Iterator[Columns]:
    """Of tables that a resource gave all at once. None of its code runs after that, so nothing needs a copy."""
    for columns, size in (part for table in tables for part in _slices(table)):
        yield Columns(columns, size, lent=frozenset().union(*map(addresses, columns.values())))


def addresses(array: pa.Array) -> set[int]:
    return {buffer.address for buffer in array.buffers() if buffer}


def _slices(table: Any) -> Iterator[tuple[dict[str, Any], int]]:
    for batch in [table] if isinstance(table, pa.RecordBatch) else pa.RecordBatchReader.from_stream(table):
        check_unique(batch.schema.names)
        step = max(1, min(COLUMN_CHUNK_ROWS, COLUMN_CHUNK_BYTES * len(batch) // max(batch.nbytes, 1)))
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            yield dict(zip(part.schema.names, part.columns, strict=True)), len(part)


def _copied(array: pa.Array) -> pa.Array:
    """Copies numbers, since they may be a view of a NumPy array that the resource fills again."""
    return pa.concat_arrays([array]) if pa.types.is_primitive(array.type) or array.type.num_fields else array


def _from_pandas(frame: Any) -> Iterator[Columns]:
    # An index is data, unless it only numbers the rows or repeats a column.
    levels = [
        level
        for level, name in enumerate(frame.index.names)
        if (name is not None or frame.index.get_level_values(level).dtype.kind not in "iu")
        and not (name in frame.columns and frame.index.get_level_values(level).tolist() == frame[name].tolist())
    ]
    frame = frame.rename_axis([f"{name}_index" if name in frame.columns else name for name in frame.index.names])
    frame = frame.reset_index(level=levels) if levels else frame
    names = [
        "__".join(str(p) for p in name if p != "") if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    check_unique(names)
    for start in range(0, len(frame), COLUMN_CHUNK_ROWS // 4):
        part = frame.iloc[start : start + COLUMN_CHUNK_ROWS // 4]
        yield Columns({name: _series(part.iloc[:, i]) for i, name in enumerate(names)}, len(part))


def _series(series: Any) -> pa.Array | list[Any]:
    if series.dtype.name.startswith(("period", "interval")):
        series = series.astype("str")
    elif series.dtype.name.startswith(("object", "category", "Sparse", "complex")):
        missing = series.isna().tolist()
        return [None if absent else value for value, absent in zip(series.tolist(), missing, strict=True)]
    # A copy, since Arrow would share memory that the resource may change after yielding.
    array = pa.array(series.copy(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def check_unique(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"More than one field is named {repeated[0]!r}. Rename all but one of them.")
