"""A connection that sends its statements together, once the answer to one of them is needed."""

from __future__ import annotations

import selectors
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from asset_lib.destinations.interruption import interruptibly


@dataclass
class Reply:
    sql: str
    count: int = -1
    """Of the rows that it wrote or selected."""
    rows: list[tuple[Any, ...]] | None = None
    """`None` until it has run."""


class Connection:
    def __init__(self, url: str) -> None:
        # Transactions are begun and ended in the requests themselves. Poolers lose prepared statements.
        self.driver = psycopg.connect(url, autocommit=True, prepare_threshold=None, client_encoding="utf8")
        for name in ("json", "jsonb", "uuid"):
            self.driver.adapters.register_loader(name, TextLoader)
        self.statements = 0
        """How many have been queued so far."""
        self.questions = 0
        """How many of those were selects, which change nothing."""
        self.reusable = True
        self._queued: list[Reply] = []

    def queue(self, sql: str) -> Reply:
        """Only the last of a request may be several statements, or the answers could not be told apart."""
        self.statements += 1
        self._queued.append(reply := Reply(sql))
        return reply

    def answer(self, reply: Reply) -> Reply:
        if reply.rows is None:
            self.flush()
        return reply

    def flush(self) -> None:
        replies, self._queued = self._queued, []
        if replies:
            with self.run("\n;".join(reply.sql for reply in replies)) as cursor:
                for reply in replies:
                    reply.count, reply.rows = cursor.rowcount, cursor.fetchall() if cursor.description else []
                    cursor.nextset()

    def run(self, sql: str) -> psycopg.Cursor[Any]:
        self.flush()
        return interruptibly(lambda: self.driver.execute(sql), self.driver.cancel_safe)

    def copy(self, statement: str, blocks: Iterable[memoryview]) -> None:
        self.flush()
        cancelled, libpq = threading.Event(), self.driver.pgconn

        def send() -> None:
            with (
                self.driver.cursor() as cursor,
                cursor.copy(statement) as copy,
                selectors.DefaultSelector() as selector,
            ):
                selector.register(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
                for block in blocks:
                    if cancelled.is_set():
                        raise psycopg.errors.QueryCanceled
                    copy.write(block)
                    # libpq would otherwise buffer all that the server has yet to take.
                    while libpq.flush():
                        selector.select(1)
                        libpq.consume_input()

        def cancel() -> None:
            cancelled.set()
            self.driver.cancel_safe()

        interruptibly(send, cancel)

    def hung_up(self) -> bool:
        """A server says nothing to an idle connection, unless it is ending it."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.driver.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))

    def close(self) -> None:
        self.driver.close()
