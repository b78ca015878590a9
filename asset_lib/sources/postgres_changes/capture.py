"""One run of change capture: the changes since the stored LSN, and a snapshot where those are not enough."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from asset_lib.context import Context
from asset_lib.errors import ConfigError, SourceError
from asset_lib.markers import Checkpoint, Truncate
from asset_lib.resources import Resource
from asset_lib.schema.naming import tag
from asset_lib.sources.postgres_changes.captured_table import CapturedTable, captured_table
from asset_lib.sources.postgres_changes.changes import OUR_TYPES, Changes, stamp, version
from asset_lib.sources.postgres_changes.pgoutput import Begin, Change, Commit, Decoder, Layout, Truncation
from asset_lib.sources.postgres_changes.slot import Slot, lsn_number, lsn_text
from asset_lib.sources.sql.postgres import PostgresServer, page_ranges
from asset_lib.sources.sql.postgres_scan import scan
from asset_lib.sources.sql.selection import Location, Selection, is_postgres
from asset_lib.sources.sql.server import Reflection
from asset_lib.sources.sql.table import completed

MESSAGES_PER_COMMIT = 500_000
_BATCH_BYTES = 4 << 20
_SNAPSHOT_CONNECTIONS = 2


def capturing(resource: Resource, ctx: Context, location: Location, selection: Selection, slot: str | None) -> Resource:
    """The resource with the table's key and types, ready to run."""
    if not is_postgres(url := location.resolve(ctx)):
        raise ConfigError("postgres_changes needs a postgresql:// URL. For other databases, use sql_table.")
    with PostgresServer(url).reading() as connection:
        table = captured_table(connection, selection, resource.primary_key)
        # Slots are named across all the databases of a server.
        origin = tag((connection.info.dbname, table.relation.sql, resource.name))
    name = slot or f"asset_lib_{re.sub('[^a-z0-9_]', '', resource.name)[:40]}_{origin}"
    types = {column.name: column.type for column in table.relation.columns} | OUR_TYPES

    def read(ctx: Context) -> Iterator[Any]:
        return _Capture(ctx, PostgresServer(location.resolve(ctx)), selection, table, name).items()

    return replace(completed(resource, selection, Reflection(types, table.key)), data=read)


class _Capture:
    """`ctx.state["lsn"]` is the truth: the copy has every transaction that committed before it. The slot trails it."""

    def __init__(
        self, ctx: Context, server: PostgresServer, selection: Selection, table: CapturedTable, slot: str
    ) -> None:
        self._ctx, self._server, self._selection, self._table = ctx, server, selection, table
        self._slot = Slot(server, slot)

    @property
    def _position(self) -> int:
        return lsn_number(self._ctx.state.get("lsn", "0/0"))

    def items(self) -> Iterator[Any]:
        state, slot = self._ctx.state, self._slot
        with self._server.reading() as connection:
            until = lsn_number(*connection.execute("select cast(pg_current_wal_flush_lsn() as text)").fetchall()[0])
        if until < self._position:
            raise ConfigError(
                f"The copy is at LSN {state['lsn']}, but {self._server.address} is only at {lsn_text(until)}: "
                "it is another server, or was restored. Run a full refresh."
            )
        confirmed = slot.confirmed()
        published = slot.publish(self._table)
        gap = self._gap(confirmed, published) if state else None
        if state and not gap:
            slot.advance(self._position)  # in case the last run ended between its commit and this
            yield from self._stream(until)
            gap = "its columns were altered" if self._table.altered_since(state["shape"]) else None
        if gap:
            self._ctx.log.warning("%s is copied again, since %s.", self._selection, gap)
        if gap or not state:
            yield from self._snapshot()
        state.update(slot=slot.name, published=published, key=list(self._table.key), shape=self._table.shape)

    def _gap(self, confirmed: int | None, published: int) -> str | None:
        """Why the slot cannot give every change since the stored LSN."""
        state, name = self._ctx.state, self._slot.name
        if state["slot"] != name:
            return f"its slot is now {name}. Drop {state['slot']}, or it will keep WAL for ever"
        if confirmed is None:
            return f"the slot {name} was dropped or has lost its WAL"
        if confirmed > self._position:
            return f"the slot {name} was made anew or read by another. Each pipeline needs a slot= of its own"
        if state["published"] != published:
            return "the table or its publication was made anew"
        return "its key has changed" if state["key"] != list(self._table.key) else None

    def _snapshot(self) -> Iterator[Any]:
        relation = self._table.relation
        with self._slot.snapshot() as (lsn, snapshot), self._server.reading() as leader:
            if captured_table(leader, self._selection, self._table.key).altered_since(self._table.shape):
                raise SourceError(f"{self._selection} was altered as this run started. Run it again.", retryable=True)
            ((now,),) = leader.execute("select now()")
            parts = page_ranges(leader, relation, _SNAPSHOT_CONNECTIONS)
            for batch in scan(self._server.address, relation.sql, relation.columns, parts, snapshot):
                yield stamp(batch, version(lsn, 0), now)
        # Last, so that a run with a limit does not take its sample for the whole table.
        yield Truncate(version=version(lsn, 0))
        self._reached(lsn)

    def _stream(self, until: int) -> Iterator[Any]:
        most: int | None = MESSAGES_PER_COMMIT
        while self._position < until:
            messages, last = yield from self._transactions(until, most)
            if (confirmed := self._slot.confirmed()) is None or confirmed > self._position:
                raise self._slot.in_use()  # it moved before we read it, so what we read may have a gap
            if most is None or messages < most:
                self._reached(max(last, until))
                return
            self._reached(last)
            yield Checkpoint()
            if self._slot.confirmed() != last:  # not committed, as under a limit: read the rest in one go
                most = None

    def _transactions(self, until: int, most: int | None) -> Generator[Any, None, tuple[int, int]]:
        """Returns the number of messages, and the LSN after the last commit."""
        decoder, start = Decoder(self._table.oid), self._position
        count, last, size, place, transaction = 0, start, 0, 0, None
        with self._server.reading() as connection, closing(self._slot.peek(until, most)) as messages:
            changes = Changes(connection, self._table)
            for data in messages:
                count, size, place = count + 1, size + len(data), place + 1
                match decoder.decode(data):
                    case Change() as change if transaction:
                        changes.add(change, transaction, place)
                    case Begin() as begin:
                        transaction, place = begin if begin.commit_lsn >= start else None, 0
                    case Commit(end_lsn):
                        last = max(last, end_lsn)
                    case Truncation() if transaction:
                        yield Truncate(version=version(transaction.commit_lsn, place))
                    case Layout() as layout:
                        yield from changes.adopt(layout)
                        place -= 1
                    case None:
                        place -= 1  # whether such a message is sent depends on where the reading began
                if size > _BATCH_BYTES:
                    yield from changes.flush()
                    size = 0
            yield from changes.flush()
        return count, last

    def _reached(self, lsn: int) -> None:
        self._ctx.state["lsn"] = lsn_text(lsn)
        self._ctx.after_commit(partial(self._acknowledge, lsn))

    def _acknowledge(self, lsn: int) -> None:
        try:
            self._slot.advance(lsn)
        except SourceError as error:
            self._ctx.log.warning("The rows are committed, and the next run will advance the slot. %s", error)
