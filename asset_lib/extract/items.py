"""Sorts what a resource yields into chunks of rows, and markers."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Generator, Iterable, Iterator, Mapping
from typing import Any

from asset_lib.definitions.markers import Checkpoint, Truncate, Unreadable
from asset_lib.errors import DataError
from asset_lib.normalize.chunks import Chunk, Records, column_chunks, is_tabular
from asset_lib.normalize.scalars import conversion_hint

Marker = Checkpoint | Truncate | Unreadable
_FIRST_ROWS, _MOST_ROWS, _TARGET_BYTES = 64, 4096, 16 << 20


class Chunker:
    def __init__(self, limit: int | None) -> None:
        self._left = limit
        self._rows = _FIRST_ROWS
        self._pending: list[dict[Any, Any]] = []

    @property
    def cut_short(self) -> bool:
        return self._left == 0

    def adjust_size(self, rows: int, nbytes: int) -> None:
        """Sets the number of rows in later chunks from the bytes that these rows took."""
        self._rows = max(1, min(_MOST_ROWS, _TARGET_BYTES * rows // max(nbytes, 1)))

    def chunks(self, data: Any) -> Generator[Chunk | Marker]:
        items = each_item(data)
        try:
            if self.cut_short:
                return
            for item in self._gathered(items):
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
        # Records are copied, since a resource may fill and yield one dict again and again.
        pending = self._pending
        enough = min(self._rows, self._left or self._rows)
        for item in items:
            if type(item) is dict:
                pending.append(item.copy())
            elif type(item) is list and set(map(type, item)) <= {dict}:
                pending.extend(map(dict.copy, item))
            else:
                yield from self._other(item)
            if len(pending) >= enough:
                yield from self._flush()
                enough = min(self._rows, self._left or self._rows)
        yield from self._flush()

    def _other(self, item: Any, inside_list: bool = False) -> Iterator[Chunk | Marker]:
        if isinstance(item, Mapping):
            self._pending.append(dict(item))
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
        else:
            # The value itself stays out of the message: it may be personal or secret.
            raise DataError(
                f"A record must be a mapping, such as a dict, but the resource gave a {type(item).__name__}. "
                f"Yield dicts, lists of dicts, Arrow tables or DataFrames. {conversion_hint(item)}"
            )

    def _flush(self) -> Iterator[Records]:
        start = 0
        while start < len(self._pending):
            rows = self._pending[start : start + self._rows]
            start += len(rows)
            yield Records(rows)
        self._pending.clear()


def each_item(data: Any) -> Iterator[Any]:
    """The items of whatever a resource returned, async or not."""
    if inspect.isawaitable(data) or isinstance(data, AsyncIterable):
        return _awaited(data)
    if data is None:
        raise DataError("The resource's function returned None. It must yield or return its records.")
    single = isinstance(data, Mapping | str | bytes) or is_tabular(data) or not isinstance(data, Iterable)
    return iter([data] if single else data)


def _awaited(data: Awaitable[Any] | AsyncIterable[Any]) -> Iterator[Any]:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    # In a thread of its own, since the caller's may be running a loop already.
    runner = asyncio.Runner()
    with ThreadPoolExecutor(1) as thread:
        try:
            if not isinstance(data, AsyncIterable):
                yield from each_item(thread.submit(runner.run, wait(data)).result())
                return
            items, end = aiter(data), object()
            while (item := thread.submit(runner.run, wait(anext(items, end))).result()) is not end:
                yield item
        finally:
            thread.submit(runner.close).result()
