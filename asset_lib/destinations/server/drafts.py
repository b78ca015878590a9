"""A commit on an engine that has no locks, and whose DDL commits by itself.

New columns and empty scratch tables are made ahead of the transaction. Any other change of a table is made to a
draft. The commit lists its drafts, and they take their tables' places after it, or when the next session finds them.
"""

from __future__ import annotations

import json
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, NoReturn

from asset_lib.destinations.base import retry_on_conflict
from asset_lib.destinations.interruption import raise_if_stopped
from asset_lib.destinations.server.revisions import COLUMNS, REVISIONS
from asset_lib.destinations.server.script import Connection, Reply, RevisionMoved
from asset_lib.destinations.server.session import ServerSession
from asset_lib.destinations.statements import Delete, Insert
from asset_lib.errors import ConfigError, DestinationError

DRAFT = "_al_draft_"
_UNUSED = "new"
"""Begins a revision that no commit has made."""


class Draft(NamedTuple):
    name: str
    """It holds the revision that it was made from."""
    drops: bool = False
    """It is empty, and stands for the dropping of its table."""


class DraftSession(ServerSession):
    begin: ClassVar[str] = "begin"
    meets_foreign_ddl = True
    create_dataset: ClassVar[str] = "create schema if not exists {}"

    def __init__(self, connection: Connection, dataset: str, locks: Sequence[str] | None) -> None:
        super().__init__(connection, dataset, None if locks is None else locks or [""])
        self.batching = True
        self._scratch: list[str] = []

    def _begin_try(self) -> None:
        self._drafts: dict[str, Draft] = {}
        super()._begin_try()
        self._made: list[str] = []
        self._stored: dict[str, set[str]] = {}
        self._asked_early = False
        """It read tables in the request that listed them, so before it could finish a publication."""

    @abstractmethod
    def swap(self, draft: str, table: str, *, drops: bool) -> str:
        """One statement that replaces the table by a copy of the draft, or drops it. With no draft it does nothing.

        Several sessions may run it, at once too, so it must not rename or exchange. The draft is dropped after it.
        """

    @abstractmethod
    def describe(self, select: str) -> dict[str, str]:
        """As `columns_of`, with no DDL."""

    def _look(self) -> None:
        if self._listing is None and self._locks and REVISIONS not in self.expected:
            self._ahead(self.create_dataset.format(self.quote(self.dataset)))
            self._create_if_missing(REVISIONS, COLUMNS)
        super()._look()

    def _open(self) -> Reply:
        self._revision_rows()
        return self._script.open([self.begin, *self._guards()], repeatable=True)

    def _ahead(self, sql: str) -> None:
        self._script.make_way_for_ddl()
        super()._ahead(sql)

    def _write(self, statement: Insert | Delete) -> Reply:
        if statement.table not in self._drafts:
            return super()._write(statement)
        if isinstance(statement, Insert):
            return self._queue(self.sql_of(statement))
        named = f"{self.table(statement.table)} as {self.quote(statement.table)}"  # as the condition knows it
        return self._queue(f"delete from {named} where {statement.where}")

    def start_over(self) -> None:
        self.abandon()
        super().start_over()

    def abandon(self) -> None:
        self._script.forget()
        if self._check:
            self._script.ahead("rollback")
        self._drop(self._made)
        self._script.flush()

    def commit(self) -> None:
        raise_if_stopped()
        publication = [(draft.name, table, draft.drops) for table, draft in self._drafts.items()]
        if publication:
            self._change(self._revision.noting(json.dumps(publication)))
        self._script.finish_repeating()
        # If the answer is lost, the commit may be there, and then its drafts must be.
        self._is_committing = True
        unused, self._made = sorted({*self._made} - {name for name, _, _ in publication}), []
        for statement in ["commit"] * bool(self._check) + [f"drop table if exists {name}" for name in self._scratch]:
            self._script.queue(statement)
        self._script.flush()
        self._script.forget()
        self._drop(unused)
        self._publish(publication)

    def _publish(self, publication: Sequence[tuple[str, str, bool]]) -> None:
        def attempt() -> None:
            for draft, table, drops in publication:
                self._ahead(self.swap(draft, table, drops=drops))
                self._drop([draft])
            self._script.flush(only_ahead=True)

        try:
            retry_on_conflict(attempt)
        except Exception as error:  # a conflict too, which must not make the committed work run again
            tables = ", ".join(table for _, table, _ in publication)
            raise DestinationError(
                f"A commit to {self.dataset} stands, but its new {tables} could not be put in place: {error} "
                "Remove what prevents that, and run again.",
                retryable=True,
            ) from error

    def _drop(self, names: Sequence[str]) -> None:
        for name in names:
            self._ahead(f"drop table if exists {super().table(name)}")

    def expected_tables(self) -> set[str]:
        self._asked_early = bool(self.expected)
        return super().expected_tables()

    def tables(self) -> set[str]:
        if self.dataset not in self._stored:
            self._stored[self.dataset] = self._published_tables()
        if self.dataset != self._first.dataset:
            return set(self._stored[self.dataset])
        dropped = {table for table, draft in self._drafts.items() if draft.drops}
        return (self._stored[self.dataset] | self._drafts.keys()) - dropped

    def _published_tables(self) -> set[str]:
        listed = super().tables()
        if not (drafts := {name for name in listed if name.startswith(DRAFT)}):
            return listed
        rows = self.fetch(f"select revision, publication from {self.table(REVISIONS)}")
        recorded = {tuple(entry) for _, text in rows if text for entry in json.loads(text) if entry[0] in drafts}
        if self._locks:  # whoever drafted from a revision that has moved can no longer commit
            current, committed = {revision for revision, _ in rows}, {entry[0] for entry in recorded}
            self._drop([name for name in drafts - committed if name.split("_")[3] not in current])
        if not recorded:
            return listed - drafts
        self._publish(sorted(recorded))
        if self._asked_early:
            raise RevisionMoved
        return self._published_tables()

    def _revision_rows(self) -> list[tuple[str, str]]:
        """Rivals must have a row to meet on, so a name's first is added by itself, and then all are read again."""
        self.tables()
        revision, before = self._revision, self._revision.seen or []
        if revision.missing:
            self._ahead(revision.first_rows(f"{_UNUSED}{revision.next}"))
            revision.reply = self._script.answer(self._queue(revision.select))
            if any(row not in before and not row[1].startswith(_UNUSED) for row in revision.seen or ()):
                raise RevisionMoved
        return revision.seen or []

    def table(self, name: str) -> str:
        draft = self._drafts.get(name) if self.dataset == self._first.dataset else None
        return super().table(draft.name if draft else name)

    def execute(self, sql: str) -> None:
        self._ahead(sql)

    def scratch_name(self) -> str:
        self._scratch.append(name := super().scratch_name())
        return name

    def scratch(self, select: str) -> str:
        name = self.scratch_name()
        self._ahead(self.temporary.format(name=name, select=f"select * from ({select}) s where false"))
        self._queue(f"insert into {name} select * from ({select}) s")
        return name

    def columns_of(self, select: str) -> dict[str, str]:
        self._script.flush(only_ahead=True)
        return self.describe(select)

    def _create_if_missing(self, name: str, columns: Mapping[str, str]) -> None:
        self._ahead(f"create table if not exists {self.table(name)} ({self.column_definitions(columns)})")

    def create_shared_tables(self, tables: Mapping[str, Mapping[str, str]]) -> None:
        for name in sorted(tables.keys() - self.tables()):
            self._create_if_missing(name, tables[name])
            self._stored[self.dataset].add(name)

    def _draft(self, table: str, columns: Mapping[str, str], *, drops: bool = False) -> None:
        name = f"{DRAFT}{self._revision_rows()[0][1]}_{os.urandom(8).hex()}"
        self._drafts[table] = Draft(name, drops)
        self._made.append(name)
        self._create_if_missing(table, columns)

    def _redraft(self, table: str, columns: Mapping[str, str], values: Mapping[str, str]) -> None:
        """With the same rows, and with `values` in place of some of their columns."""
        select = f"select {', '.join(values.get(name, self.quote(name)) for name in columns)} from {self.table(table)}"
        self._draft(table, columns)
        self.send(Insert(table, list(columns), select))

    def create_table(self, name: str, columns: Mapping[str, str]) -> None:
        if name in self.tables():
            raise DestinationError(f"The table {self.dataset}.{name} exists already.")
        self._draft(name, columns)

    def drop_table(self, name: str) -> None:
        if name in self.tables():
            self._draft(name, {"nothing": "bigint"}, drops=True)

    def add_columns(self, table: str, columns: Mapping[str, str]) -> None:
        if not columns:
            return
        added = (f"add column if not exists {self.column_definitions(dict([each]))}" for each in columns.items())
        self._ahead(f"alter table {self.table(table)} {', '.join(added)}")
        # A writer that did not commit may have left an empty column of this name, and of another type.
        counts = ", ".join(f"count({self.quote(name)})" for name in columns)
        (values,) = self.fetch(f"select {counts} from {self.table(table)}")
        if taken := [name for name, count in zip(columns, values, strict=True) if count]:
            raise ConfigError(f"{self.dataset}.{table} has a column {taken[0]} that asset-lib did not fill. Rename it.")
        nulls = {name: f"{self.cast('null', type_)} as {self.quote(name)}" for name, type_ in columns.items()}
        wanted, found = self.columns_of(f"select {', '.join(nulls.values())}"), self.columns(table)
        if misfits := {name: nulls[name] for name in wanted if found[name] != wanted[name]}:
            self._redraft(table, found | wanted, misfits)

    def prepare_to_retype(self, tables: Iterable[str]) -> None:
        for table in tables:
            self._redraft(table, self.columns(table), {})

    def convert_column(self, table: str, column: str, type_: str) -> None:
        self._redraft(table, self.columns(table) | {column: type_}, {column: self.cast(self.quote(column), type_)})

    def drop_column(self, table: str, column: str) -> None:
        self._redraft(table, {name: type_ for name, type_ in self.columns(table).items() if name != column}, {})

    def replace_table(self, name: str, select: str) -> int:
        columns = self.columns_of(select)
        self._draft(name, columns)
        return self.insert(name, list(columns), f"select {self.column_list(columns)} from ({select}) s")

    def script(self, statement: str) -> NoReturn:
        raise ConfigError(f"This destination runs only selects, and this is none: {statement.strip()[:80]}")
