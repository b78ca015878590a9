"""What each dataset remembers of its models, and the version of the data in any table."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

from asset_lib.destinations import Destination, Session
from asset_lib.errors import DestinationError
from asset_lib.models.project.sql import Query
from asset_lib.schema.description import TableName
from asset_lib.schema.model import Family
from asset_lib.state.catalog import FORMAT_VERSION, LOADS, TABLES, Catalog

T = TypeVar("T")
MODELS, CHECKS = "_al_models", "_al_checks"
_OURS = {
    LOADS: TABLES[LOADS],
    MODELS: {"table_name": "text", "content": "text", "format_version": "bigint"},
    CHECKS: {
        **dict.fromkeys(("pipeline", "step", "check_name", "status", "details", "failures"), "text"),
        "failed_rows": "bigint",
        "checked_at": "timestamp",
        "format_version": "bigint",
    },
}
_MOST_DEADLOCKS = 5


class IdUse(IntEnum):
    """A replace that loads the same data again still gives its rows new ids. This is whether a select can tell."""

    NONE = 0
    BY_STAR = 1
    BY_NAME = 2

    @classmethod
    def of(cls, queries: Collection[Query]) -> IdUse:
        if any("_al_" in query.text.lower() for query in queries):
            return cls.BY_NAME
        return cls.BY_STAR if any(query.has_star for query in queries) else cls.NONE

    def sees_ids_of(self, family: Family) -> bool:
        # Ids that a star passes on matter only where child tables are joined by them.
        return self is IdUse.BY_NAME or (self is IdUse.BY_STAR and len(family.tables) > 1)


@dataclass
class ModelState:
    kind: str
    definition: str
    """A hash of its text and settings."""
    inputs: str = ""
    """A hash of `definition` and its inputs' versions, or nothing if they have none."""
    done: list[str] = field(default_factory=list)
    """A hash for each SQL text and window that has run on these inputs."""
    data_version: str = ""
    reads: list[list[str]] | None = None
    """A view's inputs, whose versions make its own. `None` if it can change without them."""
    id_use: int = IdUse.NONE
    extra: dict[str, Any] = field(default_factory=dict)
    """For its materialization to use."""
    evidence: str = ""
    """A hash of its inputs and functions as the destination showed them, or nothing if it could not."""
    contents: str = ""
    """The same of its own table or view, after the build."""
    checksum_method: str = ""
    runs: list[str] = field(default_factory=list)
    """A hash for each of the latest runs that added to it."""

    def to_json(self) -> dict[str, Any]:
        """The stored format. A key's name and meaning never change, and a new key has a default in `from_json`."""
        return {
            "kind": self.kind,
            "definition": self.definition,
            "inputs": self.inputs,
            "done": self.done,
            "data_version": self.data_version,
            "reads": self.reads,
            "id_use": int(self.id_use),
            "extra": self.extra,
            "evidence": self.evidence,
            "contents": self.contents,
            "checksum_method": self.checksum_method,
            "runs": self.runs,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> ModelState:
        return cls(
            kind=stored["kind"],
            definition=stored["definition"],
            inputs=stored["inputs"],
            done=stored["done"],
            data_version=stored["data_version"],
            reads=stored["reads"],
            id_use=IdUse(stored["id_use"]),
            extra=stored["extra"],
            evidence=stored.get("evidence", ""),
            contents=stored.get("contents", ""),
            checksum_method=stored.get("checksum_method", ""),
            runs=stored.get("runs", []),
        )


class WarehouseState:
    """One transaction's view of the state of every dataset."""

    def __init__(self, session: Session, unversioned: Collection[TableName] = ()) -> None:
        self._session, self._unversioned = session, unversioned
        self._catalogs: dict[str, Catalog] = {}
        self._states: dict[str, dict[str, str]] = {}
        self._versions: dict[tuple[TableName, int], str | None] = {}

    def catalog(self, dataset: str) -> Catalog:
        if dataset not in self._catalogs:
            self._catalogs[dataset] = Catalog(self._session.at(dataset))
        return self._catalogs[dataset]

    def exists(self, table: TableName) -> bool:
        return table.name in self.catalog(table.dataset).tables

    def note_table(self, table: TableName) -> None:
        """This transaction has made it."""
        self.catalog(table.dataset).tables.add(table.name)

    def state(self, table: TableName) -> ModelState | None:
        """`None` also if someone has dropped the table."""
        if not self.exists(table):
            return None
        if table.dataset not in self._states:
            self._states[table.dataset] = dict(
                self.catalog(table.dataset).select(MODELS, list(_OURS[MODELS])[:2], "true")
            )
        content = self._states[table.dataset].get(table.name)
        return ModelState.from_json(json.loads(content)) if content else None

    def save(self, table: TableName, state: ModelState) -> None:
        catalog = self.catalog(table.dataset)
        catalog.session.delete(MODELS, catalog.where(table_name=table.name))
        self.add(table.dataset, MODELS, [{"table_name": table.name, "content": json.dumps(state.to_json())}])

    def add(self, dataset: str, table: str, rows: Iterable[dict[str, Any]]) -> None:
        """As SQL, which for a few rows is much quicker than staging them."""
        session, columns = self._session.at(dataset), _OURS[table]
        selects = [
            "select "
            + ", ".join(session.cast(session.literal(row.get(name)), type_) for name, type_ in columns.items())
            for row in ({**each, "format_version": FORMAT_VERSION} for each in rows)
        ]
        if selects:
            session.insert(table, list(columns), " union all ".join(selects))

    def family(self, table: TableName) -> Family | None:
        """The loaded tables that it is one of."""
        parts = table.name.split("__")
        roots = ["__".join(parts[:length]) for length in range(1, len(parts) + 1)]
        families = self.catalog(table.dataset).families(roots).values()
        return next((each for each in families if table.name in each.layout()), None)

    def version(self, table: TableName, id_use: int = IdUse.NONE) -> str | None:
        """Changes whenever a load or a build changes the table's rows. `None` for a table that we do not track."""
        # With a stack of its own, since a chain of views can be longer than Python's.
        waiting, expanded = [(table, id_use)], set()
        while waiting:
            key = name, use = waiting[-1]
            state = self.state(name)
            reads = state.reads if state and state.kind == "view" else None
            inputs = [(TableName(*each), max(use, state.id_use)) for each in reads or ()] if state else []
            if key not in expanded:
                expanded.add(key)
                waiting += [each for each in inputs if each not in self._versions]
                continue
            waiting.pop()
            self._versions[key] = self._version(name, use, state, [self._versions.get(each) for each in inputs])
        return self._versions[table, id_use]

    def _version(self, table: TableName, id_use: int, state: ModelState | None, inputs: list[str | None]) -> str | None:
        if table in self._unversioned:
            return None
        if state and state.kind != "view":
            return state.data_version
        if state:
            return None if state.reads is None or None in inputs else combined([state.data_version, *map(str, inputs)])
        if family := self.family(table):
            ids = f"/{family.next_id}" if IdUse(id_use).sees_ids_of(family) and family.disposition == "replace" else ""
            return f"{family.data_version}/{family.epoch}{ids}"
        return None


def next_version(previous: str) -> str:
    """A counter, so that the later of two versions sorts last, and a random part, since a table may start over."""
    return f"{int(previous[:11] or '0', 16) + 1:011x}{os.urandom(5).hex()}"


def combined(versions: list[str]) -> str:
    """Changes with any of them."""
    return max(versions)[:11] + digest(versions)[:16]


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()[:32]


def transact(destination: Destination, dataset: str, lock: str, work: Callable[[Session], T]) -> T:
    """`destination.transact`, in a dataset that has our tables."""

    def prepared(session: Session) -> list[T]:
        # Making them takes a lock that all writers need, so it gets a short transaction of its own.
        if not session.tables() >= _OURS.keys():
            session.create_shared_tables(_OURS)
            return []
        return [work(session)]

    deadlocks = 0
    while True:
        try:
            for result in destination.transact(dataset, [lock], prepared):
                return result
        except DestinationError as error:
            # Two runs may each read what the other replaces. Nothing is lost by doing a select again.
            deadlocks += 1
            if not (error.retryable and "deadlock" in str(error) and deadlocks < _MOST_DEADLOCKS):
                raise
