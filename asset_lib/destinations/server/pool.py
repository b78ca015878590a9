"""Keeps connections from one transaction to the next, for as long as a run lasts."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asset_lib.destinations.server.script import Connection

_LONGEST_IDLE_SECONDS = 30  # after that a firewall may have dropped it, without a word


class Pool:
    def __init__(self) -> None:
        self._lock, self._runs, self._process = threading.Lock(), 0, os.getpid()
        self._idle: list[tuple[float, Connection]] = []

    @contextmanager
    def keeping(self) -> Iterator[None]:
        with self._lock:
            self._runs += 1
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                while self._idle and not self._runs:
                    self._idle.pop()[1].close()

    def take(self) -> Connection | None:
        with self._lock:
            if self._process != os.getpid():  # a forked child must not talk on its parent's sockets
                self._process, self._idle = os.getpid(), []
            while self._idle:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE_SECONDS and not connection.hung_up():
                    return connection
                connection.close()
        return None

    def give_back(self, connection: Connection) -> None:
        with self._lock:
            if self._runs and connection.reusable:
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()

    def __reduce__(self) -> tuple[type[Pool], tuple[()]]:
        """A copy of a destination, as hosts make, starts with no connections."""
        return Pool, ()
