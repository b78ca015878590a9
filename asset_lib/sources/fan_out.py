"""Reads several streams at once, and hands on their items through one bounded queue."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from queue import Queue
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class FanOut:
    """Leaving the `with` block stops each stream at its next item, and waits for that."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._running = concurrency, 0
        self._threads = ThreadPoolExecutor(concurrency, "asset-lib")
        self._queue: Queue[Any] = Queue(concurrency)
        self._stopped, self._lock, self._cleanup = Event(), Lock(), ExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None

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

    def synchronous(self, data: Any) -> Any:
        """Makes a function's result a plain one. Async functions share one loop, and so their clients and locks."""
        if inspect.isawaitable(data):
            data = self._wait(data)
        return self._iterate(data) if isinstance(data, AsyncIterable) else data

    def _iterate(self, data: AsyncIterable[Any]) -> Iterator[Any]:
        items, end = aiter(data), object()
        try:
            while (item := self._wait(anext(items, end))) is not end:
                yield item
        finally:
            if inspect.isasyncgen(items):
                self._wait(items.aclose())

    def _wait(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        async def wait() -> Any:
            return await awaitable

        with self._lock:
            self._loop = self._loop or self._start_loop()
        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        import asyncio

        started: Future[asyncio.AbstractEventLoop] = Future()
        finished: Future[None] = Future()

        async def idle() -> None:
            started.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(finished)

        self._cleanup.enter_context(ThreadPoolExecutor(1)).submit(asyncio.run, idle())
        self._cleanup.callback(finished.set_result, None)
        return started.result()

    def __enter__(self) -> FanOut:
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        with self._cleanup, self._threads:
            for _ in self._until_running(0):
                pass
