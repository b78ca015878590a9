"""One commit in a dataset's log, and the JSON that it is stored as.

Users' lakes hold these keys, so they stay as they are when a field is renamed. A change that an older reader would
misread raises `FORMAT_VERSION`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from asset_lib.destinations.lake.tables import Change, DataFile, Definition
from asset_lib.destinations.statements import Split

FORMAT_VERSION = 1


@dataclass
class Record:
    number: int = 0
    tables: dict[str, Definition] = field(default_factory=dict)
    """All of them, those that were dropped too."""
    private_files: dict[str, list[DataFile]] = field(default_factory=dict)
    """The files of our own tables, which no format knows of."""
    changes: dict[str, Change] = field(default_factory=dict)
    """To the other tables."""
    locks: list[str] = field(default_factory=list)
    published: bool = True


def encode_record(record: Record) -> dict[str, Any]:
    return {
        "locks": record.locks,
        "changes": {name: _encode_change(change) for name, change in record.changes.items()},
        "tables": {name: _encode_definition(definition) for name, definition in record.tables.items()},
        "private_files": {name: _encode_files(files) for name, files in record.private_files.items()},
    }


def decode_record(number: int, stored: Mapping[str, Any]) -> Record:
    return Record(
        number=number,
        locks=stored["locks"],
        changes={name: _decode_change(change) for name, change in stored["changes"].items()},
        tables={name: _decode_definition(definition) for name, definition in stored["tables"].items()},
        private_files={name: _decode_files(files) for name, files in stored["private_files"].items()},
    )


def _encode_definition(definition: Definition) -> dict[str, Any]:
    return {
        "columns": dict(definition.columns),
        "splits": [[split.column, split.period] for split in definition.splits],
        "descriptions": dict(definition.descriptions),
        "field_ids": dict(definition.field_ids),
        "dropped": definition.dropped,
        "shared": definition.shared,
    }


def _decode_definition(stored: Mapping[str, Any]) -> Definition:
    return Definition(
        columns=stored["columns"],
        splits=tuple(Split(column=column, period=period) for column, period in stored["splits"]),
        descriptions=stored["descriptions"],
        field_ids=stored["field_ids"],
        dropped=stored["dropped"],
        shared=stored["shared"],
    )


def _encode_change(change: Change) -> dict[str, Any]:
    return {
        "base": change.base,
        "added": _encode_files(change.added),
        "removed": _encode_files(change.removed),
        "replaces": change.replaces,
        "same_rows": change.same_rows,
        **({"keeps_rows": True} if change.keeps_rows else {}),
    }


def _decode_change(stored: Mapping[str, Any]) -> Change:
    return Change(
        base=stored["base"],
        added=_decode_files(stored["added"]),
        removed=_decode_files(stored["removed"]),
        replaces=stored["replaces"],
        same_rows=stored["same_rows"],
        keeps_rows=stored.get("keeps_rows", False),
    )


def _encode_files(files: Iterable[DataFile]) -> list[list[Any]]:
    return [[file.path, file.size, *file.partition] for file in files]


def _decode_files(stored: Iterable[list[Any]]) -> list[DataFile]:
    return [DataFile(path=path, size=size, partition=tuple(partition)) for path, size, *partition in stored]
