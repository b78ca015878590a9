"""Reads several streams at once, and hands on their items through one bounded queue."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from queue import Queue
from threading import Event
from typing import Any

from asset_lib.extract.event_loop import EventLoop


class FanOut:
    """Leaving the `with` block stops each stream at its next item, and waits for that."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._running = concurrency, 0
        self._threads = ThreadPoolExecutor(concurrency, "asset-lib")
        self._queue: Queue[Any] = Queue(concurrency)
        self._stopped, self.loop = Event(), EventLoop()

    def merged(self, streams: Iterable[Generator[Any]]) -> Iterator[Any]:
        for stream in streams:
            self._threads.submit(copy_context().run, self._pump, stream)
            self._running += 1
            yield from self._until_running(self._concurrency - 1)
        yield from self._until_running(0)

    def _pump(self, stream: Generator[Any]) -> None:
        outcome: Future[None] = Future()
        try:
            with closing(stream):
                for item in stream:
                    self._queue.put(item)
                    if self._stopped.is_set():
                        break
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)
        self._queue.put(outcome)

    def _until_running(self, most: int) -> Iterator[Any]:
        while self._running > most:
            item = self._queue.get()
            if not isinstance(item, Future):
                yield item
                continue
            self._running -= 1
            if not self._stopped.is_set():
                item.result()

    def __enter__(self) -> FanOut:
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        with closing(self.loop), self._threads:
            for _ in self._until_running(0):
                pass
