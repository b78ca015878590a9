"""What models need of a lake's session: other datasets, whole-table replaces, and columns of DuckDB's own types."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from asset_lib.destinations.duckdb.dialect import DuckDBDialect
from asset_lib.destinations.lake.dataset import Dataset, is_private
from asset_lib.destinations.lake.session import LakeSession
from asset_lib.destinations.user_functions import UserFunction
from asset_lib.errors import ConfigError, DataError
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# No lake has nanoseconds, and DuckDB reports a timestamptz by its long name.
_OUR_NAMES = {theirs: ours for ours, theirs in DuckDBDialect.types.items() if not ours.endswith("_ns")}
_OUR_NAMES["timestamp with time zone"] = _OUR_NAMES.pop("timestamptz")
_NATIVE = re.compile(r"bigint|double|date|decimal\(\d+,\d+\)")
# Spark refuses a Delta table that has one of these in a column's name.
_UNREADABLE = re.compile(r"[ ,;{}()\n\t=]")


class ModelSession(LakeSession):
    def __init__(
        self, connection: DuckDBPyConnection, dataset: Dataset, pin: Callable[[str], Dataset], *, writable: bool
    ) -> None:
        super().__init__(connection, dataset, writable=writable)
        self._pin = pin
        self._sessions: dict[str, Any] = {dataset.name: self}

    def at(self, dataset: str) -> Self:
        """Another dataset is only read, as of its latest commit when it is first asked for."""
        if dataset not in self._sessions:
            other = type(self)(self.connection, self._pin(dataset), self._pin, writable=False)
            other._sessions, other._numbers = self._sessions, self._numbers
            self._sessions[dataset] = other
        session: Self = self._sessions[dataset]
        return session

    def evaluate(self, select: str, reads: Sequence[TableName]) -> str:
        for dataset, name in reads:
            self.at(dataset).open(name)
            self.at(dataset).table(name)
        return select

    def replace_table(self, name: str, select: str) -> int:
        rows = self.view(select)  # it keeps the rows of a select that reads the table
        found = self.columns_of(f"select * from {rows}")
        if is_private(name):  # a test's failing rows are kept whatever their types
            columns = {column: self._kept_as(type_) or "text" for column, type_ in found.items()}
        else:
            columns = self._ours(name, found)
        self.drop_table(name)
        self.create_table(name, columns)
        return self.insert(name, list(columns), f"select * from {rows}")

    def insert(self, table: str, columns: Sequence[str], select: str) -> int:
        types = self.open(table).definition.columns
        if spans := [name for name in columns if types.get(name) == "interval" and not is_private(table)]:
            select = f"select * from {self.scratch(select)}"
            given = dict(zip(columns, self.columns_of(select), strict=True))
            for name in spans:
                span = self.cast(self.quote(given[name]), "interval")
                if self.value(f"select 1 from ({select}) where year({span}) != 0 or month({span}) != 0 limit 1"):
                    raise DataError(
                        f"{table}.{name} holds an interval of months, and a lake stores intervals as microseconds. "
                        "Select the number of months instead."
                    )
        return super().insert(table, columns, select)

    def add_columns(self, table: str, columns: Mapping[str, str]) -> None:
        super().add_columns(table, self._ours(table, columns))

    def convert_column(self, table: str, column: str, type_: str) -> None:
        super().convert_column(table, column, self._ours(table, {column: type_})[column])

    def drop_column(self, table: str, column: str) -> None:
        definition = self.open(table).definition
        kept = {name: type_ for name, type_ in definition.columns.items() if name != column}
        rows = self.scratch(f"select * exclude ({self.quote(column)}) from {self.table(table)}")
        self._rewrite(table, replace(definition, columns=kept), f"select * from {rows}")

    def _kept_as(self, type_: str) -> str | None:
        name = type_.lower()
        return name if _NATIVE.fullmatch(name) or name in self.pinned.stored_as else _OUR_NAMES.get(name)

    def _ours(self, table: str, columns: Mapping[str, str]) -> dict[str, str]:
        """DuckDB spells its types in capitals. The others are a load's, and ours already."""
        ours = dict(columns)
        for name, type_ in ((name, type_) for name, type_ in columns.items() if not type_.islower()):
            if _UNREADABLE.search(name):
                raise ConfigError(f"Other engines cannot read a column named {name!r}. Rename it in {table}.")
            if (kept := self._kept_as(type_)) is None:
                raise ConfigError(
                    f"{table}.{name} is {type_.lower()}, which a lake cannot store. "
                    "Cast it in the select, to text or with to_json()."
                )
            ours[name] = kept
        return ours

    # Each table is a view in the embedded database, but the lake itself has none.

    def is_view(self, name: str) -> bool:
        return False

    def view_definition(self, name: str) -> str | None:
        return None

    def user_functions(self) -> list[UserFunction]:
        return []

    def change_marker(self, table: str) -> str | None:
        if not self.pinned.format.atomic:  # in a plain folder, a file can be overwritten under its name
            return None
        # By name alone, since a file's folder is spelt differently before its commit.
        return " ".join(sorted(f"{file.path.rpartition('/')[2]}:{file.size}" for file in self.open(table).files))

    def views_on(self, name: str) -> list[TableName]:
        return []

    def revive_view(self, name: str, select: str | None = None) -> bool:
        return name in self.stored

    def replace_view(self, name: str, select: str) -> NoReturn:
        raise ConfigError(f"{name} cannot be a view: a lake has only tables.")

    def script(self, statement: str) -> NoReturn:
        raise ConfigError(f"A lake runs only selects, and this is none: {statement.strip()[:80]}")
