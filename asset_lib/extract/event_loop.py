"""Lets plain code read from async functions and generators."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context, copy_context
from threading import Lock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class EventLoop:
    """Runs in a thread of its own, since the caller's may have a loop already. It starts when it is first needed."""

    def __init__(self) -> None:
        self._lock, self._cleanup = Lock(), ExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None

    def synchronous(self, data: Any) -> Any:
        """Makes a function's result a plain one. Threads may share the loop, and so their async clients and locks."""
        context = copy_context()  # one for all steps, so that a generator keeps its context variables
        while inspect.isawaitable(data):
            data = self._wait(data, context)
        return self._iterate(data, context) if isinstance(data, AsyncIterable) else data

    def _iterate(self, data: AsyncIterable[Any], context: Context) -> Iterator[Any]:
        items, end = aiter(data), object()
        try:
            while (item := self._wait(anext(items, end), context)) is not end:
                yield item
        finally:
            # One that Ctrl-C left running is cancelled when the loop closes.
            if inspect.isasyncgen(items) and not items.ag_running:
                self._wait(items.aclose(), context)

    def _wait(self, awaitable: Awaitable[Any], context: Context) -> Any:
        import asyncio

        async def wait() -> Any:
            return await awaitable

        async def in_context() -> Any:
            return await asyncio.create_task(wait(), context=context)

        with self._lock:
            self._loop = self._loop or self._start()
        return asyncio.run_coroutine_threadsafe(in_context(), self._loop).result()

    def _start(self) -> asyncio.AbstractEventLoop:
        import asyncio

        started: Future[asyncio.AbstractEventLoop] = Future()
        finished: Future[None] = Future()

        async def idle() -> None:
            started.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(finished)

        self._cleanup.enter_context(ThreadPoolExecutor(1)).submit(asyncio.run, idle())
        self._cleanup.callback(finished.set_result, None)
        return started.result()

    def close(self) -> None:
        self._cleanup.close()
