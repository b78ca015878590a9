"""One run of change capture: the changes since the stored LSN, and a snapshot where those are not enough."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import psycopg

from asset_lib.definitions.context import Context
from asset_lib.definitions.markers import Checkpoint, Truncate
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError, SourceError
from asset_lib.load.run import Run
from asset_lib.schema.naming import tag
from asset_lib.sources.postgres_changes.added_columns import OUR_TYPES, version
from asset_lib.sources.postgres_changes.captured_table import (
    CapturedTable,
    blocks_writes,
    captured_table,
    check_capturable,
    locate,
)
from asset_lib.sources.postgres_changes.changes import Changes, stamp
from asset_lib.sources.postgres_changes.pgoutput import Begin, Change, Commit, Decoder, TableColumns, Truncation
from asset_lib.sources.postgres_changes.publication import Publication
from asset_lib.sources.postgres_changes.slot import ReplicationSlot, admin_connection, lsn_number, lsn_text, slot_in_use
from asset_lib.sources.postgres_changes.slot_choice import choose_slot, shares_publication
from asset_lib.sources.sql.postgres import PostgresServer, page_ranges
from asset_lib.sources.sql.postgres_catalog import describe
from asset_lib.sources.sql.postgres_scan import scan
from asset_lib.sources.sql.selection import DatabaseUrl, TableSelection, is_postgres
from asset_lib.sources.sql.server import Reflection
from asset_lib.sources.sql.table import with_source_schema
from asset_lib.state.catalog import Catalog

MESSAGES_PER_COMMIT = 500_000
_BATCH_BYTES = 4 << 20
_SNAPSHOT_CONNECTIONS = 2


def prepare_capture(
    resource: Resource,
    ctx: Context,
    database: DatabaseUrl,
    selection: TableSelection,
    slot: str | None,
    before_refresh: Mapping[str, Any],
) -> Resource:
    """The resource with the table's key and types, ready to run."""
    if not is_postgres(url := database.resolve(ctx)):
        raise ConfigError("postgres_changes needs a postgresql:// URL. For other databases, use sql_table.")
    server = PostgresServer(url)
    with server.reading() as connection:
        relation = locate(connection, selection)
        check_capturable(connection, selection, relation)
        # Slots are named across all the databases of a server.
        origin = tag((connection.info.dbname, relation.sql, resource.name))
        name = slot or f"asset_lib_{re.sub('[^a-z0-9_]', '', resource.name)[:40]}_{origin}"
        problem = blocks_writes(
            connection, relation, sends_generated=Publication(connection, name).can_send_generated()
        )
        table = None if problem else captured_table(connection, selection, relation, resource.primary_key)
    if table is None:
        with admin_connection(server, name) as connection:
            raise ConfigError(f"{selection} {problem}{Publication(connection, name).withdraw(relation)}")
    types = {column.name: column.type for column in table.relation.columns} | OUR_TYPES

    def read(ctx: Context) -> Iterator[Any]:
        server = PostgresServer(database.resolve(ctx))
        if not ctx.state:  # a snapshot is due: refuse row security before there is a slot to keep WAL
            with server.reading() as connection:
                describe(connection, selection)
        with admin_connection(server, name) as connection:
            publication = Publication(connection, name)
            published = publication.publish(table.relation)
            chosen = choose_slot(connection, publication, ctx, ctx.state or before_refresh)
        history = resource.write_disposition == "scd2"
        return _Capture(ctx, server, selection, table, ReplicationSlot(server, chosen, name), history).items(published)

    return replace(with_source_schema(resource, selection, Reflection(types, table.key)), data=read)


def stored_state(resource: Resource, run: Run) -> dict[str, Any]:
    with run.pipeline.destination.read(run.pipeline.dataset) as session:
        return Catalog(session).position(run.pipeline.name, resource.name, "").state


class _Capture:
    """The copy has every transaction that committed before `ctx.state["lsn"]`. The slot is advanced afterwards."""

    def __init__(
        self,
        ctx: Context,
        server: PostgresServer,
        selection: TableSelection,
        table: CapturedTable,
        slot: ReplicationSlot,
        history: bool,
    ) -> None:
        self._ctx, self._server, self._selection, self._table, self._slot = ctx, server, selection, table, slot
        self._history = history

    @property
    def _position(self) -> int:
        return lsn_number(self._ctx.state.get("lsn", "0/0"))

    def items(self, published: int) -> Iterator[Any]:
        state, slot, table = self._ctx.state, self._slot, self._table
        with self._server.reading() as connection:
            ((flushed, started),) = connection.execute(
                "select cast(pg_current_wal_flush_lsn() as text), cast(pg_postmaster_start_time() as text)"
            )
        if (until := lsn_number(flushed)) < self._position:
            raise ConfigError(
                f"The copy is at LSN {state['lsn']}, but {self._server.address} is only at {flushed}: "
                "it is another server, or was restored. Run a full refresh."
            )
        if state and state["slot"] != slot.name and shares_publication(state["slot"], slot.publication):
            slot.copy(state["slot"], self._position)  # the destination was moved or copied, with its state
            state["slot"] = slot.name
        gap = self._gap(slot.confirmed(), published, started) if state else None
        streams = bool(state) and not gap
        state.update(slot=slot.name, target=tag(self._ctx.target), server_started=started)
        if streams:
            slot.advance(self._position)  # in case the last run ended between its commit and this
            altered = table.altered_since(state["shape"], state.get("labels", {}))
            gap = "its columns or their types were altered" if altered else None
            try:
                yield from self._stream(until)
            except SourceError as error:
                # An old value may be no value of today's type, as after renaming a label. The snapshot has today's.
                if not (altered and isinstance(error.__cause__, psycopg.DataError)):
                    raise
        if gap:
            self._ctx.log.warning("%s is copied again, since %s.", self._selection, gap)
        if gap or not streams:
            yield from self._snapshot()
        state.update(published=published, key=list(table.key), shape=table.shape, labels=table.labels)

    def _gap(self, confirmed: int | None, published: int, server_started: str) -> str | None:
        """Why the slot cannot give every change since the stored LSN."""
        state, name = self._ctx.state, self._slot.name
        if state["slot"] != name:
            return f"its slot is now {name}. Drop {state['slot']}, or it will keep WAL for ever"
        if confirmed is None:
            return f"the slot {name} was dropped or has lost its WAL"
        if confirmed > self._position:
            return f"the slot {name} was made anew or read by another"
        if state["published"] != published:
            return "the table or its publication was made anew"
        if state["key"] != list(self._table.key):
            return "its key has changed"
        # Both a crash and a restore set a slot back, but only a restore changes the WAL after that point.
        set_back = confirmed < self._position and state.get("server_started") != server_started
        if set_back and not self._has_same_history(confirmed):
            return "the server was restored, and may lack changes that the copy has"
        return None

    def _has_same_history(self, confirmed: int) -> bool:
        """Whether the last commit before the stored LSN is still the one that we loaded."""
        if not (loaded := self._ctx.state.get("last_commit")):
            return False
        decoder, last = Decoder(self._table.oid), None
        with closing(self._slot.peek(self._position, None)) as messages:
            for data in messages:
                if data[:1] == b"B" and isinstance(begin := decoder.decode(data), Begin):
                    last = _commit_record(begin) if begin.commit_lsn < self._position else last
        return bool(last == loaded if last else loaded["lsn"] < confirmed)

    def _snapshot(self) -> Iterator[Any]:
        table = self._table
        with self._slot.snapshot() as (lsn, snapshot), self._server.reading() as leader:
            relation = describe(leader, self._selection)
            if captured_table(leader, self._selection, relation, table.key).altered_since(table.shape, table.labels):
                raise SourceError(f"{self._selection} was altered as this run started. Run it again.", retryable=True)
            ((now,),) = leader.execute("select now()")
            parts = page_ranges(leader, relation, _SNAPSHOT_CONNECTIONS)
            for batch in scan(self._server.address, relation, parts, snapshot):
                yield stamp(batch, version(lsn, 0), now)
        # Last, so that a run with a limit does not take its sample for the whole table.
        yield Truncate(version=version(lsn, 0))
        self._ctx.state["last_commit"] = {"lsn": lsn - 1, "xid": None, "at": None}  # unseen, but before the snapshot
        self._reached(lsn)

    def _stream(self, until: int) -> Iterator[Any]:
        most: int | None = MESSAGES_PER_COMMIT
        while self._position < until:
            messages, last = yield from self._transactions(until, most)
            if (confirmed := self._slot.confirmed()) is None or confirmed > self._position:
                raise slot_in_use(self._slot.name)  # it moved before we read it, so what we read may have a gap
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
            changes = Changes(connection, self._selection, self._table, history=self._history)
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
                    case TableColumns() as layout:
                        yield from changes.set_columns(layout)
                        place -= 1
                    case None:
                        place -= 1  # whether such a message is sent depends on where the reading began
                if size > _BATCH_BYTES:
                    yield from changes.flush()
                    size = 0
            yield from changes.flush()
        if transaction:
            self._ctx.state["last_commit"] = _commit_record(transaction)
        return count, last

    def _reached(self, lsn: int) -> None:
        self._ctx.state["lsn"] = lsn_text(lsn)
        self._ctx.after_commit(partial(self._acknowledge, lsn))

    def _acknowledge(self, lsn: int) -> None:
        try:
            self._slot.advance(lsn)
        except SourceError as error:
            self._ctx.log.warning("The rows are committed, and the next run will advance the slot. %s", error)


def _commit_record(begin: Begin) -> dict[str, Any]:
    return {"lsn": begin.commit_lsn, "xid": begin.xid, "at": begin.committed_at.isoformat()}
