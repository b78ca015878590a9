"""The replication slot that keeps one table's changes until we have committed them, and its publication."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

from psycopg import errors

from asset_lib.destinations.base import quote
from asset_lib.errors import ConfigError, SourceError
from asset_lib.sources.postgres_changes.captured_table import CapturedTable
from asset_lib.sources.sql.postgres import Connection, PostgresServer

_ALL_CHANGES = "pubinsert and pubupdate and pubdelete and pubtruncate"


def lsn_number(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def lsn_text(number: int) -> str:
    return f"{number >> 32:X}/{number & 0xFFFFFFFF:X}"


class Slot:
    def __init__(self, server: PostgresServer, name: str) -> None:
        self._server, self.name = server, name

    def publish(self, table: CapturedTable) -> int:
        """Returns the id of the table's place in the publication. With a new one, changes may have been missed."""
        publication = quote(self.name)
        with self._connect() as connection:
            connection.execute("set lock_timeout = '2min'")
            found = self._published(connection)
            if not found:
                connection.execute(f"create publication {publication} for table only {table.relation.sql}")
            elif [oid for oid, *_ in found] == [None] and found[0][2]:  # its table was dropped
                connection.execute(f"alter publication {publication} add table only {table.relation.sql}")
            found = self._published(connection)
        if len(found) != 1 or found[0][0] != table.oid or not found[0][2]:
            raise ConfigError(
                f"The publication {self.name} must send every change of {table.relation.sql}, whole, and of no "
                f"other table. Give each table its own slot=, or run `drop publication {publication}`."
            )
        return int(found[0][1])

    def _published(self, connection: Connection) -> list[Any]:
        # Row filters and column lists came with version 15.
        whole = "coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') is null"
        return connection.execute(
            f"select prrelid, r.oid, {_ALL_CHANGES} and not puballtables and {whole} from pg_publication p "
            "left join pg_publication_rel r on prpubid = p.oid where pubname = %s",
            [self.name],
        ).fetchall()

    def confirmed(self) -> int | None:
        """It holds every transaction that commits from here on. `None` if it is missing or has lost its WAL."""
        with self._connect() as connection:
            return self._confirmed(connection)

    def _confirmed(self, connection: Connection) -> int | None:
        found = connection.execute(
            "select database = current_database() and plugin = 'pgoutput', cast(confirmed_flush_lsn as text), "
            "wal_status = 'lost' from pg_replication_slots where slot_name = %s",
            [self.name],
        ).fetchone()
        ours, lsn, lost = found or (True, "", True)
        if not ours:
            raise ConfigError(f"The slot {self.name} serves another database or plugin. Choose another with slot=.")
        if lsn is None and not lost:
            raise self.in_use()
        return None if lost else lsn_number(lsn)

    @contextmanager
    def snapshot(self) -> Iterator[tuple[int, str]]:
        """An LSN, and the name of a snapshot that shows just the transactions that committed before it.

        A sound slot is left as it is, so that the last position still holds if this snapshot is never loaded.
        """
        name, lifetime = f"asset_lib_snapshot_{os.urandom(8).hex()}", "temporary"
        with self._connect() as connection:
            if self._confirmed(connection) is None:
                name, lifetime = self.name, ""
                connection.execute(
                    "select pg_drop_replication_slot(slot_name) from pg_replication_slots "
                    "where slot_name = %s and wal_status = 'lost'",
                    [name],
                )
        with self._connect(replication="database") as sender:
            sender.execute("set idle_in_transaction_session_timeout = 0")
            ((_, lsn, snapshot, _),) = sender.execute(
                f"CREATE_REPLICATION_SLOT {quote(name)} {lifetime.upper()} LOGICAL pgoutput EXPORT_SNAPSHOT"
            )
            yield lsn_number(lsn), snapshot

    def peek(self, until: int, most: int | None) -> Generator[bytes]:
        """Whole transactions, up to an LSN or until there are `most` messages. The slot keeps them."""
        with self._server.reading() as connection, self._contended():
            rows = connection.cursor(binary=True).stream(
                "select data from pg_logical_slot_peek_binary_changes(%s, cast(%s as pg_lsn), %s, "
                "'proto_version', '1', 'publication_names', %s)",
                [self.name, lsn_text(until), most, quote(self.name)],
            )
            with closing(cast(Generator[Any], rows)):
                for (data,) in rows:
                    yield data

    def advance(self, lsn: int) -> None:
        """Lets Postgres forget the transactions that committed before this."""
        with self._connect() as connection:
            connection.execute(
                "select pg_replication_slot_advance(slot_name, cast(%(lsn)s as pg_lsn)) from pg_replication_slots "
                "where slot_name = %(name)s and confirmed_flush_lsn < cast(%(lsn)s as pg_lsn)",
                {"name": self.name, "lsn": lsn_text(lsn)},
            )

    def in_use(self) -> SourceError:
        return SourceError(f"Another run is using the replication slot {self.name}. Run this again.", retryable=True)

    @contextmanager
    def _connect(self, **parameters: Any) -> Iterator[Connection]:
        with self._server.connect(**parameters) as connection, self._contended():
            yield connection

    @contextmanager
    def _contended(self) -> Iterator[None]:
        try:
            yield
        except (errors.ObjectInUse, errors.DuplicateObject, errors.UniqueViolation) as error:
            raise self.in_use() from error
