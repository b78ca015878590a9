"""Keeps a file that is open only for the next commit out of the way of whoever else wants it.

Every way into the file ends in `open()`, which a lease makes wait until we have closed it. The exception is an `ATTACH`
in this process: DuckDB refuses that before it opens anything, so it can only be noticed.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

if sys.platform == "linux":
    import fcntl


class Lease:
    """On a descriptor that DuckDB owns. See "Leases" in fcntl(2)."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def take(cls, descriptor: int | None) -> Lease | None:
        """Only Linux gives one, to the file's owner, while nobody else has the file open."""
        if sys.platform == "linux" and descriptor is not None:
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end the process
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                return cls(descriptor)
        return None

    @property
    def is_awaited(self) -> bool:
        return fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) != fcntl.F_WRLCK

    def end(self) -> None:
        with suppress(OSError):  # the kernel has ended one that was awaited for too long
            fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    @contextmanager
    def outlasting_close(self) -> Iterator[None]:
        """DuckDB closes its descriptor before it forgets the path, and would refuse a thread that came in between."""
        self._descriptor = os.dup(self._descriptor)
        try:
            yield
        finally:
            self.end()
            os.close(self._descriptor)


@cache
def report_refusals(listener: Callable[[str], None]) -> None:
    """Passes on DuckDB's message each time that it refuses a file which this process has open, whoever catches it."""
    import duckdb

    construct = duckdb.Error.__init__

    def noticing(error: duckdb.Error, *arguments: object) -> None:
        construct(error, *arguments)
        if "file handle conflict" in str(error):
            listener(str(error))

    duckdb.Error.__init__ = noticing  # type: ignore[assignment]
