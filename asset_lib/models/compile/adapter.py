"""The objects that dbt's templates expect: relations, `target` and `adapter`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

from asset_lib.errors import ConfigError
from asset_lib.load.run import Run
from asset_lib.models.compile.names import Names
from asset_lib.models.project.nodes import Node
from asset_lib.models.project.packages import Project
from asset_lib.models.project.sql import quote, relation
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    import pyarrow as pa


class LiveDestination(Protocol):
    """What a template may ask of the destination while its model is built."""

    @property
    def run(self) -> Run: ...

    def run_query(self, text: str, node: Node) -> pa.Table | None: ...

    def columns(self, table: TableName, node: Node) -> dict[str, str]: ...

    def exists(self, table: TableName) -> bool: ...


@dataclass(frozen=True)
class Relation:
    """A table's name, as `ref`, `source` and `this` give it to a template."""

    _table: TableName
    _dialect: str
    database: str | None = None

    @property
    def schema(self) -> str:
        return self._table.dataset

    @property
    def name(self) -> str:
        return self._table.name

    identifier = table = name

    def render(self) -> str:
        database = f"{quote(self.database, self._dialect)}." if self.database else ""
        return database + relation(self._table, self._dialect)

    __str__ = render


class Target:
    """dbt's `target`."""

    def __init__(self, names: Names, project: Project, *, at_home: bool) -> None:
        self._names = names
        away = None if at_home else names.environment
        self.name = away.name if away else project.target
        self.schema = away.dataset(names.dataset) if away else names.dataset
        self.type, self.threads = names.dialect, project.threads

    @property
    def database(self) -> str:
        destination = self._names.destination
        return destination.lineage_name("", "")[1].removesuffix("..") if destination else ""

    dbname = database


class _Row(tuple[Any, ...]):
    """Its values go by place or by name."""

    names: list[str]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(key)
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def values(self) -> tuple[Any, ...]:
        return tuple(self)


def _row(values: Any, names: list[str]) -> _Row:
    row = _Row(values)
    row.names = names
    return row


class Result(list[_Row]):
    """What `run_query` gives."""

    def __init__(self, names: list[str], columns: list[list[Any]]) -> None:
        super().__init__(_row(values, names) for values in zip(*columns, strict=True))
        self.column_names, self.rows = names, self
        self.columns = _row([_row(values, []) for values in columns], names)


class Adapter:
    """dbt's `adapter`. Without a `live` destination, its look-ups find nothing."""

    def __init__(
        self, dialect: str, node: Node, live: LiveDestination | None, macro: Callable[[str, str], Any]
    ) -> None:
        self._dialect, self._node, self._live, self._macro = dialect, node, live, macro
        self.was_asked = False
        """The template looked at the destination, or would have with one."""

    def type(self) -> str:
        return self._dialect

    def quote(self, name: str) -> str:
        return quote(name, self._dialect)

    def dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Any:
        project = self._node.project
        packages = [project.root.name, macro_namespace or self._node.package.name]
        for entry in project.root.settings.entries("dispatch", "macro_namespace"):
            packages = entry.items_of("search_order") if entry["macro_namespace"] == macro_namespace else packages
        for package in packages:
            for prefix in (self.type(), "default"):
                if found := self._macro(f"{prefix}__{macro_name}", package):
                    return found
        raise ConfigError(f"there is no macro {self.type()}__{macro_name} or default__{macro_name}.")

    def run_query(self, sql: str) -> Result | None:
        self.was_asked = True
        table = self._live.run_query(str(sql), self._node) if self._live else None
        return None if table is None else Result(table.column_names, [each.to_pylist() for each in table.columns])

    def get_columns_in_relation(self, relation: Relation) -> list[SimpleNamespace]:
        self.was_asked = True
        found = self._live.columns(relation._table, self._node) if self._live else {}
        return [
            SimpleNamespace(name=name, column=name, quoted=self.quote(name), dtype=type_, data_type=type_)
            for name, type_ in found.items()
        ]

    def get_relation(self, database: str | None = None, schema: str = "", identifier: str = "") -> Relation | None:
        self.was_asked = True
        table = TableName(schema, identifier)
        return Relation(table, self._dialect) if self._live and self._live.exists(table) else None
