"""Sorts what a resource yields into chunks of rows, and markers."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa

from asset_lib.definitions.markers import Checkpoint, Truncate, Unreadable
from asset_lib.definitions.resources import refuse_dlt
from asset_lib.destinations.interruption import until_stopped
from asset_lib.errors import DataError
from asset_lib.extract.event_loop import EventLoop
from asset_lib.normalize.chunks import Chunk, Records, column_chunks, is_tabular, lent_chunks
from asset_lib.normalize.scalars import conversion_hint

Marker = Checkpoint | Truncate | Unreadable
_FIRST_ROWS, _MOST_ROWS, _TARGET_BYTES = 64, 4096, 16 << 20
_WATCHED_ROWS, _WATCHED_IN_PAGE, _SAMPLE_EVERY = 256, 32, 128
_NESTED = {dict, list}


class _Copier:
    """Copies records, since a resource may fill and yield the same objects again and again.

    Copying what is nested in them is slow, so it goes on past the first records only if one of those was changed or
    yielded again. Otherwise a sample of the records is watched for as long as they wait.
    """

    def __init__(self) -> None:
        self._watched: list[tuple[Any, Any]] = []
        self._yields = self._rows = 0
        self._refills = False
        self.deep = True

    def copies(self, records: list[dict[Any, Any]]) -> Iterable[dict[Any, Any]]:
        with suppress(RecursionError):  # the load reports a record that holds itself
            if self.deep and not self._refills:
                self._decide(records)
            if self.deep and len(records) < _WATCHED_ROWS:  # a longer list is passed on before the next is asked for
                return list(map(_deep_copy, records))
        return map(dict.copy, records)

    def _decide(self, records: list[dict[Any, Any]]) -> None:
        earlier, self._watched = self._watched, _snapshots(records[:_WATCHED_IN_PAGE])
        self._yields += 1
        shared = {id(each) for each, _ in earlier} & {id(each) for each, _ in self._watched}
        self._refills = bool(shared) or _changed(earlier)
        self.deep = self._refills or self._yields <= 2 or self._rows < _WATCHED_ROWS
        self._rows += len(records)

    def watch(self, waiting: list[dict[Any, Any]]) -> None:
        if not self.deep:
            with suppress(RecursionError):
                self._watched += _snapshots(waiting)

    def release(self) -> None:
        """Called as the waiting records are passed on."""
        if self.deep:
            return
        if _changed(self._watched):
            raise DataError(
                "The resource changed an object or list in a record that it had already yielded, so earlier rows "
                "would get later values. Make a new one for each record, or yield copy.deepcopy(record)."
            )
        self._watched = []


def _snapshots(records: list[dict[Any, Any]]) -> list[tuple[Any, Any]]:
    """Each nested object, and a copy of it."""
    return [(each, _deep_copy(each)) for record in records for each in record.values() if type(each) in _NESTED]


def _changed(snapshots: list[tuple[Any, Any]]) -> bool:
    try:
        return any(now != then for now, then in snapshots)
    except (ValueError, TypeError):  # a new array or NA cannot be compared
        return True


def _deep_copy(value: Any) -> Any:
    copy = value.copy()
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) in _NESTED:
            copy[key] = _deep_copy(item)
    return copy


class Chunker:
    def __init__(self, limit: int | None) -> None:
        self._left = limit
        self._rows = _FIRST_ROWS
        self._pending: list[dict[Any, Any]] = []
        self._copier = _Copier()

    @property
    def cut_short(self) -> bool:
        return self._left == 0

    def adjust_size(self, rows: int, nbytes: int) -> None:
        """Sets the number of rows in later chunks from the bytes that these rows took."""
        self._rows = max(1, min(_MOST_ROWS, _TARGET_BYTES * rows // max(nbytes, 1)))

    def chunks(self, data: Any, *, borrow: bool = False) -> Generator[Chunk | Marker]:
        """With `borrow`, Arrow tables are not copied, so whatever made them must not run again before the commit."""
        tables = data if type(data) is list else [data]
        is_arrow = borrow and all(isinstance(each, pa.Table | pa.RecordBatch) for each in tables)
        items = lent_chunks(tables) if is_arrow else each_item(data)
        try:
            if self.cut_short:
                return
            for item in self._gathered(until_stopped(items)):
                if self._left is not None and not isinstance(item, Marker):
                    if len(item) > self._left:
                        item = Records(item.records()[: self._left])
                    self._left -= len(item)
                yield item
                if self.cut_short:
                    return
        finally:
            if isinstance(items, Generator):
                items.close()

    def _gathered(self, items: Iterable[Any]) -> Iterator[Chunk | Marker]:
        pending, copier = self._pending, self._copier
        due = 1  # one test serves both sampling and flushing, since this loop runs for every record
        for item in items:
            if type(item) is dict and not copier.deep:
                pending.append(item.copy())
            elif type(item) is list and set(map(type, item)) <= {dict}:
                pending.extend(copier.copies(item) if copier.deep else map(dict.copy, item))
                if copier.deep and len(item) >= _WATCHED_ROWS:
                    yield from self._flush()
            else:
                yield from self._other(item)
                due = min(due, len(pending) + _SAMPLE_EVERY)
            if len(pending) >= due:
                enough = min(self._rows, self._left or self._rows)
                if len(pending) >= enough:
                    yield from self._flush()
                copier.watch(pending[-1:])
                due = min(enough, len(pending) + _SAMPLE_EVERY) if pending else 1
        yield from self._flush()

    def _other(self, item: Any, inside_list: bool = False) -> Iterator[Chunk | Marker]:
        if isinstance(item, Mapping):
            self._pending.extend(self._copier.copies([dict(item)]))
        elif isinstance(item, Unreadable):
            yield item
        elif isinstance(item, Marker | Chunk):
            yield from self._flush()
            yield item
        elif is_tabular(item):
            yield from self._flush()
            yield from column_chunks(item)
        elif isinstance(item, list | Iterator) and not inside_list:
            for each in item:
                yield from self._other(each, inside_list=True)
                if len(self._pending) >= self._rows:
                    yield from self._flush()
                if len(self._pending) % _SAMPLE_EVERY == 1:
                    self._copier.watch(self._pending[-1:])
        else:
            refuse_dlt(item)
            # The value itself stays out of the message: it may be personal or secret.
            raise DataError(
                f"A record must be a mapping, such as a dict, but the resource gave a {type(item).__name__}. "
                f"Yield dicts, lists of dicts, Arrow tables or DataFrames. {conversion_hint(item)}"
            )

    def _flush(self) -> Iterator[Records]:
        self._copier.release()
        start = 0
        while start < len(self._pending):
            # A chunk has a cost for each column, so a small remainder joins the one before it.
            is_last = len(self._pending) - start <= 1.5 * self._rows
            rows = self._pending[start : None if is_last else start + self._rows]
            start += len(rows)
            yield Records(rows)
        self._pending.clear()


def each_item(data: Any) -> Iterator[Any]:
    """The items of whatever a resource returned, async or not."""
    if inspect.isawaitable(data) or isinstance(data, AsyncIterable):
        return _awaited(data)
    if data is None:
        raise DataError("The resource's function returned None. It must yield or return its records.")
    refuse_dlt(data)
    single = isinstance(data, Mapping | str | bytes) or is_tabular(data) or not isinstance(data, Iterable)
    return iter([data] if single else data)


def _awaited(data: Any) -> Iterator[Any]:
    with closing(EventLoop()) as loop:
        yield from each_item(loop.synchronous(data))
