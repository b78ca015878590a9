"""Facts about each root row that the write needs but the table does not keep: its set fields and its record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from asset_lib import codec
from asset_lib.normalize.chunks import Chunk, Columns
from asset_lib.normalize.scalars import plain
from asset_lib.schema.arrow_types import column_type
from asset_lib.schema.naming import Path, tag


@lru_cache(maxsize=16384)
def path_token(path: Path) -> str:
    return f"<{tag(path)}>"


def set_fields_of(chunk: Chunk, whole: frozenset[Path]) -> pa.Array:
    if isinstance(chunk, Columns) and not any(map(_may_hold_objects, chunk.columns.values())):
        return pa.repeat(set_fields(dict.fromkeys(chunk.columns), whole), len(chunk))
    return pa.array([set_fields(record, whole) for record in chunk.records()], pa.string())


def _may_hold_objects(column: pa.Array | list[Any]) -> bool:
    return isinstance(column, list) or column_type(column.type) is None


def set_fields(record: Mapping[Any, Any], whole: frozenset[Path]) -> str:
    """A token for each field that the record sets, to null too. An object sets only the fields in it."""
    return "".join(sorted(map(path_token, _leaves(record, (), whole))))


def _leaves(record: Mapping[Any, Any], prefix: Path, whole: frozenset[Path]) -> Iterator[Path]:
    for key, value in record.items():
        path = (*prefix, str(key))
        if isinstance(value, Mapping) and path not in whole:
            yield from _leaves(value, path, whole)
        else:
            yield path


def original(record: Mapping[Any, Any]) -> str:
    """The record as `_al_rejected` keeps it."""
    try:
        return codec.encode(record)
    except TypeError:
        return codec.encode(_all_plain(record))


def _all_plain(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, dict):
        return {plain(key): _all_plain(item) for key, item in value.items()}
    return [_all_plain(item) for item in value] if isinstance(value, list) else value
