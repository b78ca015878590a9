"""Sends a large load to a server before its lock, and only once, however often the commit is planned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from asset_lib.destinations import Rows, Session
from asset_lib.load.staging import Stager
from asset_lib.schema.naming import ID, LOAD_ID, PARENT_ID, ROOT_ID
from asset_lib.write.target import Part


@dataclass
class _Upload:
    session: Session
    stager: Stager
    tables: dict[str, tuple[Rows, str]]
    """The rows of each, and the relation that holds them."""

    def serves(self, session: Session, stager: Stager, tables: dict[str, Rows]) -> bool:
        """Whether a new plan puts the same values in the same columns."""
        return (
            session is self.session
            and stager.arrivals is self.stager.arrivals
            and stager.root_ids is self.stager.root_ids is None
            and stager.plan.routes == self.stager.plan.routes
            and tables.keys() == self.tables.keys()
            and all(rows.columns.items() <= tables[name].columns.items() for name, (rows, _) in self.tables.items())
        )

    def select(self, table: str, columns: Sequence[tuple[str, str]], stager: Stager) -> str:
        """Its rows with the new plan's ids, and with null in the columns that other loads have added."""
        session, (rows, relation) = self.session, self.tables[table]

        def value(name: str, type_: str) -> str:
            if name in (ID, PARENT_ID, ROOT_ID):
                return f"{name} + {stager.first_id - self.stager.first_id}"
            if name == LOAD_ID or name not in rows.columns:
                return session.cast(session.literal(stager.constants.get(name)), type_)
            return session.quote(name)

        return f"select {', '.join(f'{value(*each)} as {session.quote(each[0])}' for each in columns)} from {relation}"


class Uploads:
    def __init__(self) -> None:
        self._by_root: dict[str, _Upload] = {}

    def stage(self, session: Session, root: Part, stager: Stager) -> None:
        """Sets `staged` in each part that has rows, unless the session would rather have them later."""
        parts = {part.name: part for part in root.walk()}
        tables = {name: part.source for name, part in parts.items() if isinstance(part.source, Rows)}
        if (earlier := self._by_root.get(root.name)) and earlier.serves(session, stager, tables):
            for name, rows in tables.items():
                parts[name].staged = session.view(earlier.select(name, list(rows.columns.items()), stager))
        elif relations := session.upload(list(tables.values())):
            staged = dict(zip(tables, relations, strict=True))
            self._by_root[root.name] = _Upload(session, stager, {name: (tables[name], staged[name]) for name in staged})
            for name, relation in staged.items():
                parts[name].staged = relation
