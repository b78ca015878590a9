"""Reads the field that an option names, such as `user.id`, from plain records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from asset_lib.definitions.options import Record
from asset_lib.errors import DataError, did_you_mean
from asset_lib.schema.naming import Path, find_path


def parent_field(record: Record, name: str) -> Any:
    path = _path(record, name)
    if path is None:
        found = [".".join(path) for path in _paths(record)]
        raise DataError(f"A parent record has no field {name!r}. {did_you_mean(name, found, 'Fields found')}")
    return _at(record, path)


def field_values(records: list[Record], name: str) -> list[Any]:
    """Each record's value for an option such as `cursor`, or `None`."""
    path = next(filter(None, (_path(record, name) for record in records)), None)
    return [path and _at(record, path) for record in records]


def _path(record: Record, name: str) -> Path | None:
    if name in record:
        return (name,)
    paths = list(_paths(record))
    # A null object has each of its fields, as null.
    null = (path for path in paths if name.startswith(".".join(path) + ".") and _at(record, path) is None)
    return find_path(name, paths) or (tuple(name.split(".")) if any(null) else None)


def _paths(record: Mapping[Any, Any], prefix: Path = ()) -> Iterator[Path]:
    for key, value in record.items():
        yield (*prefix, str(key))
        if isinstance(value, Mapping):
            yield from _paths(value, (*prefix, str(key)))


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
