"""Cuts a stream into blocks of whole lines, and works on several at once."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, TypeVar

import numpy as np

from asset_lib.errors import DataError

T = TypeVar("T")
BLOCK_BYTES = 4 << 20
MAX_RECORD_BYTES = 32 << 20
_MOST_THREADS = 8
_WAITING_JOBS = 4  # so that the threads have work while the caller uses a result


def line_blocks(stream: IO[bytes], name: str, start: bytes = b"") -> Iterator[bytes]:
    """The blocks of `start` and then the stream. Lines end in LF, CRLF or CR."""
    size, rest = BLOCK_BYTES, b""
    first = (start[at : at + size] for at in range(0, len(start), size))
    for data in chain(first, iter(lambda: stream.read(size), b"")):
        # A CR at the very end may be half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield b"".join((rest, memoryview(data)[:end]))
            rest = data[end:]
        elif len(rest := rest + data) > MAX_RECORD_BYTES:
            raise DataError(f"{name} has a line of more than {MAX_RECORD_BYTES >> 20} MB. Check its format.")
    if rest:
        yield rest


def count_lines(data: bytes) -> int:
    """The number of line ends."""
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == ord("\n")
    if b"\r" in data:
        returns = codes == ord("\r")
        feeds[1:] &= ~returns[:-1]
        feeds |= returns
    return int(np.count_nonzero(feeds))


def in_threads(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Their results in order. Only a few run ahead, so memory stays flat."""
    jobs = iter(jobs)
    first = list(islice(jobs, 2))
    if len(first) < 2:
        yield from (job() for job in first)
        return
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads, "asset-lib-files") as pool:
        for job in chain(first, jobs):
            running.append(pool.submit(job))
            if len(running) > threads + _WAITING_JOBS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
