"""`_al_revisions`: a row for each lock's name, which every commit that names it must find as it was, and changes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from asset_lib.destinations.server.script import Reply
from asset_lib.destinations.session import Session
from asset_lib.destinations.statements import Insert

REVISIONS = "_al_revisions"
COLUMNS = {"name": "text", "revision": "text", "publication": "text", "format_version": "bigint"}
FORMAT_VERSION = 1


class Revision:
    """That of one try at a commit. It is random: two writers may both add a name's first row, and must not mix them."""

    def __init__(self, session: Session, names: Iterable[str]) -> None:
        self._session, self._table = session, session.table(REVISIONS)
        self.names = sorted(set(names))
        self.next = os.urandom(8).hex()
        self.reply: Reply | None = None
        """To `select`."""

    @property
    def select(self) -> str:
        return f"select name, revision from {self._table} where {self._session.one_of('name', self.names)}"

    @property
    def seen(self) -> list[tuple[str, str]] | None:
        return None if self.reply is None or self.reply.rows is None else sorted(self.reply.rows)

    @property
    def missing(self) -> list[str]:
        return sorted({*self.names} - {name for name, _ in self.seen or ()})

    def updates(self) -> Iterator[tuple[str, int]]:
        """The statements that raise it, each with the number of rows that it changes unless it has moved."""
        literal = self._session.literal
        update = f"update {self._table} set revision = '{self.next}', publication = null where "
        if seen := self.seen:
            pairs = (f"name = {literal(name)} and revision = {literal(revision)}" for name, revision in seen)
            yield update + " or ".join(pairs), len(seen)
        if self.missing:
            yield update + self._session.one_of("name", self.missing), 0

    def first_rows(self, revision: str) -> str:
        literal = self._session.literal
        rows = " union all ".join(f"select {literal(name)}, '{revision}', {FORMAT_VERSION}" for name in self.missing)
        return self._session.sql_of(Insert(REVISIONS, ["name", "revision", "format_version"], rows))

    def noting(self, publication: str) -> str:
        """Records, in the commit, the drafts that are to take their tables' places."""
        ours = f"{self._session.one_of('name', self.names)} and revision = '{self.next}'"
        return f"update {self._table} set publication = {self._session.literal(publication)} where {ours}"
