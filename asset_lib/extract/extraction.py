"""Takes chunks through the resource's steps, checks their rows, and normalizes those that stay."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from asset_lib.definitions.markers import Truncate, Unreadable
from asset_lib.definitions.options import Record
from asset_lib.definitions.resources import TABLE_FIELD, Resource
from asset_lib.errors import DataError, did_you_mean
from asset_lib.extract.arrivals import Arrivals
from asset_lib.extract.pii import Scrubber
from asset_lib.extract.roles import Roles
from asset_lib.extract.row_flags import original, set_fields_of
from asset_lib.extract.spool import Spool
from asset_lib.normalize.chunks import Chunk, Columns, Records
from asset_lib.normalize.flatten import Flattener
from asset_lib.normalize.scalars import UnsupportedValue
from asset_lib.schema import naming
from asset_lib.schema.naming import DELETED, RECORD, SET_FIELDS

MAX_ROUTED_TABLES = 1000
_REJECTION_GROUP_BYTES = 1 << 20


@dataclass
class Rejection:
    table: str | None
    action: str
    """discard_row, discard_value, unplaced (no usable key, version or window value) or unreadable."""
    reason: str
    record: str
    row_id: int | None = None
    """Its place in the table's order of arrival, and after discard_value, the stored row's `_al_id`."""


@dataclass
class Extracted:
    """Everything that one commit writes."""

    spool: Spool = field(default_factory=Spool)
    arrivals: dict[str, Arrivals] = field(default_factory=dict)
    truncations: list[Truncate] = field(default_factory=list)
    unreadable_truncations: list[Truncate] = field(default_factory=list)
    rows_read: int = 0
    rows_rejected: int = 0
    rows_filtered: int = 0
    rows_outside_window: int = 0
    final: bool = True
    """False at a checkpoint."""
    _rejection_keys: tuple[object, ...] = ("rejected",)

    def arrivals_for(self, table: str) -> Arrivals:
        if table not in self.arrivals:
            self.arrivals[table] = Arrivals(table, self.spool)
        return self.arrivals[table]

    def reject(self, rejections: list[Rejection]) -> None:
        self.rows_rejected += len(rejections)
        self.spool.put(self._rejection_keys[-1], rejections, _size(rejections))

    def rejections(self) -> Iterator[list[Rejection]]:
        """Small groups are joined: malformed lines come one by one, and each group costs a batch to write."""
        joined: list[Rejection] = []
        size = 0
        for group in (group for key in self._rejection_keys for group in self.spool.read(key)):
            joined += group
            size += _size(group)
            if size >= _REJECTION_GROUP_BYTES:
                yield joined
                joined, size = [], 0
        if joined:
            yield joined

    def for_commit(self) -> Extracted:
        """A copy for one try at committing. The rows that this try rejects stay out of later tries."""
        return replace(self, _rejection_keys=(*self._rejection_keys, object()))


class Extraction:
    def __init__(
        self, resource: Resource, roles: Roles, flattener: Flattener, scrubber: Scrubber | None, keep_records: bool
    ) -> None:
        self._resource, self._roles, self._flattener = resource, roles, flattener
        self._scrubber, self._keep_records = scrubber, keep_records
        self.extracted = Extracted()

    def add_truncation(self, item: Truncate) -> None:
        if personal := [name for name in item.where if naming.find_name(name, self._resource.pii)]:
            raise DataError(
                f"Truncate cannot pick rows by {personal[0]!r}, since pii keeps its values out of the table."
            )
        (self.extracted.unreadable_truncations if item.unreadable_only else self.extracted.truncations).append(item)

    def add_unreadable(self, item: Unreadable, mask: Callable[[str], str]) -> None:
        # Personal fields cannot be found in input that does not parse.
        raw = None if self._resource.pii else mask(item.raw)
        self.extracted.rows_read += 1
        self.extracted.reject(
            [Rejection(self._resource.table, "unreadable", mask(item.reason), original({**item.origin, "raw": raw}))]
        )

    def add(self, chunk: Chunk) -> int:
        """Returns the size of the normalized rows, in bytes."""
        self.extracted.rows_read += len(chunk)
        if self._resource.steps or self._scrubber:
            read, chunk = len(chunk), Records(self._transformed(chunk.records()))
            self.extracted.rows_filtered += read - len(chunk)
        return sum(self._add_to(table, part) for table, part in self._routed(chunk) if len(part))

    def _transformed(self, records: list[Record]) -> list[Record]:
        records = apply_steps(self._resource.steps, records)
        try:
            return list(map(self._scrubber.scrub, records)) if self._scrubber else records
        except UnsupportedValue as error:
            raise DataError(f"A record holds {error}") from None

    def _routed(self, chunk: Chunk) -> Iterator[tuple[str, Chunk]]:
        if table := self._resource.table:
            yield table, chunk
            return
        positions: dict[str, list[int]] = {}
        for position, record in enumerate(chunk.records()):
            positions.setdefault(self._table_for(record), []).append(position)
        if len(positions.keys() | self.extracted.arrivals.keys()) > MAX_ROUTED_TABLES:
            raise DataError(
                f"table_name gives more than {MAX_ROUTED_TABLES} tables. Route by a field with fewer values."
            )
        for table, rows in positions.items():
            yield table, chunk.take(np.array(rows))

    def _table_for(self, record: Record) -> str:
        route: Any = self._resource.table_name
        if callable(route):
            return naming.table_name(route(record))

        def value(match: Any) -> str:
            if record.get(match[1]) is None:
                raise DataError(
                    f"table_name={route!r} needs {match[1]!r}, which a record lacks. "
                    + did_you_mean(match[1], set(map(str, record)) - {match[1]}, "Fields found")
                )
            return str(record[match[1]])

        return naming.table_name(TABLE_FIELD.sub(value, route))

    def _add_to(self, table: str, chunk: Chunk) -> int:
        batch = self._flattener.flatten(chunk)
        outcomes = self._roles.check_rows(batch[()])
        for reason, rows in outcomes.rejected.items():
            records = chunk.take(np.flatnonzero(rows)).records()
            self.extracted.reject([Rejection(table, "unplaced", reason, original(record)) for record in records])
        rejected = sum(int(np.count_nonzero(rows)) for rows in outcomes.rejected.values())
        self.extracted.rows_outside_window += len(chunk) - int(np.count_nonzero(outcomes.keep)) - rejected
        if not outcomes.keep.any():
            return batch[()].nbytes
        if not outcomes.keep.all():
            # Flatten again, so that rows which are not loaded leave no trace in the schema.
            chunk = chunk.take(np.flatnonzero(outcomes.keep))
            batch = self._flattener.flatten(chunk)
        root = batch[()]
        if self._resource.delete_flag:
            root.row_flags[DELETED] = pa.array(outcomes.deleted[outcomes.keep])
        if self._resource.keep_omitted:
            whole = frozenset(path for path, kind in root.values if kind == "json")
            root.row_flags[SET_FIELDS] = set_fields_of(chunk, whole)
        if self._keep_records:
            root.row_flags[RECORD] = pa.array(list(map(original, chunk.records())), pa.string())
        return self.extracted.arrivals_for(table).add(batch, chunk.lent if isinstance(chunk, Columns) else frozenset())


def apply_steps(steps: Iterable[tuple[str, Callable[[Record], Any]]], records: list[Record]) -> list[Record]:
    for kind, function in steps:
        if kind == "filter":
            records = [record for record in records if function(record)]
        else:
            records = [_mapped(function(record)) for record in records]
    return records


def _size(rejections: list[Rejection]) -> int:
    return sum(len(each.record) + 200 for each in rejections)


def _mapped(result: object) -> Record:
    if not isinstance(result, Mapping):
        raise DataError(
            f"A map step must return the record, but returned {type(result).__name__}. To drop records, use add_filter."
        )
    return result if type(result) is dict else dict(result)
