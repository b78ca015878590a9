"""A connection to a server, and the statements that wait to be sent on it together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asset_lib.destinations.base import LostRace

if TYPE_CHECKING:
    import pyarrow as pa


class RevisionMoved(LostRace):
    """Another writer has committed since the state was read. The session can start over, and keeps its uploads."""

    def __init__(self) -> None:
        super().__init__("Other runs kept committing to the same tables first.")


@dataclass
class Reply:
    sql: str
    count: int = -1
    """Of the rows that it wrote."""
    rows: list[tuple[Any, ...]] | None = None
    """`None` until it has run."""
    request: int | None = None
    repeats: Reply | None = None
    """The same statement, in a transaction that was rolled back."""

    def outcome(self) -> tuple[int, list[str]]:
        return self.count, sorted(map(repr, self.rows or ()))


class Connection(ABC):
    """Each method raises `RevisionMoved` where a guard fails, or the server reports a conflict between writers."""

    reusable = True

    @abstractmethod
    def send(self, replies: Sequence[Reply]) -> None:
        """Runs the statements in order, in one request, and fills in their `count` and `rows`. An error ends it."""

    @abstractmethod
    def arrow(self, select: str) -> pa.Table: ...

    @abstractmethod
    def upload(self, relation: str, columns: Mapping[str, str], batches: Iterator[pa.RecordBatch]) -> None:
        """Adds many rows to a table, in the server's quickest way."""

    @abstractmethod
    def close(self) -> None:
        """Rolls back an open transaction."""

    def hung_up(self) -> bool:
        return False


class Script:
    """Holds statements back until an answer is needed. Those that need no lock go `ahead` of all that wait."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.requests = 0
        self.changes = 0
        """How many statements so far may have changed a table, or waited for one."""
        self.inline_bytes = 0
        """Of the rows that are written out in the next request."""
        self._ahead: list[Reply] = []
        self._waiting: list[Reply] = []
        self._transaction: list[Reply] | None = None
        """What has been sent since `open`, if that is kept."""

    def queue(self, sql: str) -> Reply:
        self._waiting.append(reply := Reply(sql))
        return reply

    def ahead(self, sql: str) -> None:
        self._ahead.append(Reply(sql))

    def open(self, statements: Sequence[str], *, repeatable: bool) -> Reply:
        """Puts the start of the writing before all that wait. Returns the reply of its last statement."""
        self._waiting[:0] = replies = [Reply(sql) for sql in statements]
        self._transaction = [] if repeatable else None
        return replies[-1]

    def answer(self, reply: Reply) -> Reply:
        if reply.rows is None:
            self.flush()
        return reply

    def flush(self, *, only_ahead: bool = False) -> None:
        waiting = [] if only_ahead else self._waiting
        replies, self._ahead, self._waiting = self._ahead + waiting, [], self._waiting[len(waiting) :]
        if not replies:
            return
        self.requests += 1
        if not self._waiting:
            self.inline_bytes = 0
        self.connection.send(replies)
        for reply in replies:
            reply.request = self.requests
            if reply.repeats and reply.repeats.outcome() != reply.outcome():
                raise RevisionMoved
        if self._transaction is not None:
            self._transaction += waiting

    def make_way_for_ddl(self) -> None:
        """DDL would commit an open transaction. So that is rolled back, and sent again after it, to the same effect."""
        if self._transaction:
            self.ahead("rollback")
            self._waiting[:0] = [Reply(each.sql, repeats=each) for each in self._transaction]
            self._transaction = []

    def finish_repeating(self) -> None:
        """Before a commit, which could not be taken back if a repeated statement gave another answer."""
        self.flush(only_ahead=not any(reply.repeats for reply in self._waiting))

    def forget(self) -> None:
        """Of all that has not been sent, and of the transaction."""
        self._ahead, self._waiting, self._transaction = [], [], None
        self.changes += 1
