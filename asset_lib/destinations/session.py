"""SQL access to one dataset, within one transaction."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from asset_lib.destinations.dialect import Dialect
from asset_lib.destinations.user_functions import UserFunction
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    import pyarrow as pa


T = TypeVar("T")
Pending = Callable[[], T]
"""Gives the result of a statement. Calling it sends the statement, and all before it, if they are still waiting."""
SCRATCH = "_al_scratch_"


class Insert(NamedTuple):
    table: str
    columns: Sequence[str]
    select: str


class Delete(NamedTuple):
    table: str
    where: str


class Split(NamedTuple):
    """One level of a table's partitions: a column's value, or its year, month or day."""

    column: str
    period: str | None = None

    @property
    def name(self) -> str:
        return f"{self.column}__{self.period}" if self.period else self.column

    @classmethod
    def parse(cls, text: str) -> Split:
        match = re.fullmatch(r"(year|month|day)\((.+)\)", text)
        return cls(match[2], match[1]) if match else cls(text)


@dataclass(frozen=True)
class Rows:
    """Rows to write. Each call of `batches` reads them again from the start."""

    columns: Mapping[str, str]
    batches: Callable[[], Iterator[pa.RecordBatch]]
    only: Callable[[Mapping[str, str]], Rows] | None = None
    """Gives some of the columns without the cost of the others."""
    count: int | None = None
    records: Sequence[Mapping[str, Any]] | None = None
    """The same rows, where they began as Python values."""

    def reader(self) -> pa.RecordBatchReader:
        import pyarrow as pa

        from asset_lib.schema.arrow_types import arrow_schema

        return pa.RecordBatchReader.from_batches(arrow_schema(self.columns), self.batches())

    def narrowed(self, columns: Mapping[str, str]) -> Rows:
        if self.only:
            return self.only(columns)
        return Rows(columns, lambda: (batch.select(list(columns)) for batch in self.batches()))

    @classmethod
    def of(cls, columns: Mapping[str, str], records: Sequence[Mapping[str, Any]]) -> Rows:
        from asset_lib.schema.arrow_types import record_batch

        return cls(columns, lambda: iter([record_batch(columns, records)]), records=records)


quote, column_list = Dialect.quote, Dialect.column_list


class Session(Dialect, ABC):
    """SQL access to one dataset. Stored tables change only through the methods below, never by `execute`."""

    def __init__(self, dataset: str) -> None:
        self.dataset = dataset
        self.batching = False
        """Asking costs more than a needless statement, so the write is sent in one piece and takes no shortcuts."""
        self._numbers = count()

    def expect_rows(self, count: int) -> None:
        """A load says that its work grows only with so many rows. A distant engine may then turn `batching` on."""

    @abstractmethod
    def execute(self, sql: str) -> None: ...

    @abstractmethod
    def arrow(self, sql: str) -> pa.Table: ...

    @abstractmethod
    def stage(self, rows: Rows) -> str:
        """Makes the rows selectable until the session ends, and returns the relation's name."""

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.arrow(sql).columns), strict=True))

    def value(self, sql: str) -> Any:
        rows = self.fetch(sql)
        return rows[0][0] if rows else None

    def ask(self, select: str) -> Pending[list[tuple[Any, ...]]]:
        """As `fetch`, but the select may wait to share a request. Its result outlasts the session."""
        rows = self.fetch(select)
        return lambda: rows

    def may_find(self, select: str) -> bool:
        """False only if the select has no rows, so that work can be saved."""
        return self.batching or bool(self.fetch(f"{select} limit 1"))

    def send(self, statement: Insert | Delete) -> Pending[int]:
        """As `insert` and `delete`, but the statement may wait to share a request."""
        rows = self.insert(*statement) if isinstance(statement, Insert) else self.delete(*statement)
        return lambda: rows

    def sql_of(self, statement: Insert | Delete) -> str:
        if isinstance(statement, Insert):
            return f"insert into {self.table(statement.table)} ({column_list(statement.columns)}) {statement.select}"
        return f"delete from {self.table(statement.table)} where {statement.where}"

    def scratch_name(self) -> str:
        return f"{SCRATCH}{next(self._numbers)}"

    def scratch(self, select: str) -> str:
        """Keeps a select's result until the session ends, and returns the relation's name."""
        name = self.scratch_name()
        self.execute(self.temporary.format(name=name, select=select))
        return name

    def table(self, name: str) -> str:
        return f"{quote(self.dataset)}.{quote(name)}"

    def tables(self) -> set[str]:
        """The dataset's tables and views."""
        rows = self.fetch(
            "select cast(table_name as text) from information_schema.tables "
            f"where table_schema = {self.literal(self.dataset)} and table_catalog = current_database()"
        )
        return {name for (name,) in rows}

    def create_table(self, name: str, columns: Mapping[str, str]) -> None:
        listed = ", ".join(f"{quote(column)} {self.sql_type(type_)}" for column, type_ in columns.items())
        self.execute(f"create table {self.table(name)} ({listed})")

    def create_shared_tables(self, tables: Mapping[str, Mapping[str, str]]) -> None:
        """Creates those that are missing, of tables that writers with other locks use too."""
        for name in tables.keys() - self.tables():
            self.create_table(name, tables[name])

    def drop_table(self, name: str) -> None:
        self.execute(f"drop table if exists {self.table(name)}")

    def add_columns(self, table: str, columns: Mapping[str, str]) -> None:
        for column, type_ in columns.items():
            self.execute(f"alter table {self.table(table)} add column {quote(column)} {self.sql_type(type_)}")

    def convert_column(self, table: str, column: str, type_: str) -> None:
        self.execute(
            f"alter table {self.table(table)} alter column {quote(column)} "
            f"type {self.sql_type(type_)} using {self.cast(quote(column), type_)}"
        )

    def describe_column(self, table: str, column: str, description: str | None) -> None:
        self.execute(f"comment on column {self.table(table)}.{quote(column)} is {self.literal(description)}")

    def index(self, table: str, columns: Sequence[str]) -> None:
        """A hint that later loads look rows up by these columns."""

    def partition(self, table: str, splits: Sequence[Split]) -> None:
        """A hint at how to divide the table's files."""

    def append(self, table: str, rows: Rows) -> None:
        self.insert(table, list(rows.columns), f"select {column_list(rows.columns)} from {self.stage(rows)}")

    def insert(self, table: str, columns: Sequence[str], select: str) -> int:
        """Returns the number of rows."""
        return self.modify(self.sql_of(Insert(table, columns, select)))

    def delete(self, table: str, where: str) -> int:
        """Returns the number of rows."""
        return self.modify(self.sql_of(Delete(table, where)))

    def modify(self, sql: str) -> int:
        return int(self.value(sql))

    # The rest serves models, whose columns have the engine's own types.

    def at(self, dataset: str) -> Self:
        """The same transaction, on another dataset."""
        other = copy(self)
        other.dataset = dataset
        return other

    def evaluate(self, select: str, reads: Sequence[TableName]) -> str:
        """Every select that a user wrote passes here. Returns one with the same rows, for the other methods."""
        return select

    def script(self, statement: str) -> None:
        """Runs a user's hook or operation."""
        self.execute(statement)

    def result(self, select: str) -> pa.Table:
        """As `arrow`, and exact for columns of any type."""
        return self.arrow(select)

    def columns_of(self, select: str) -> dict[str, str]:
        """The engine's own name for the type of each column. It reads no rows."""
        return dict(self.fetch(f"select column_name, column_type from (describe select * from ({select}) s)"))

    def columns(self, table: str) -> dict[str, str]:
        return self.columns_of(f"select * from {self.table(table)}")

    def summarize(self, table: str, aggregate: str) -> str:
        """The text that an aggregate gives for all of a table's rows. It may be remembered until the table changes."""
        return str(self.value(f"select {aggregate} from {self.table(table)} r"))

    def is_view(self, name: str) -> bool:
        return bool(
            self.value(
                f"select 1 from information_schema.views where table_schema = {self.literal(self.dataset)} "
                f"and table_name = {self.literal(name)} and table_catalog = current_database()"
            )
        )

    def replace_table(self, name: str, select: str) -> int:
        """Puts the select's rows in place of the table or view of this name, if any, and returns their number."""
        if self.is_view(name):
            self.drop_view(name)
        return self.modify(f"create or replace table {self.table(name)} as {select}")

    def replace_view(self, name: str, select: str) -> None:
        """Puts a view in place of the table or view of this name, if any."""
        if not self.is_view(name):
            self.drop_table(name)
        self.execute(f"create or replace view {self.table(name)} as {select}")

    def drop_view(self, name: str) -> None:
        self.execute(f"drop view if exists {self.table(name)}")

    def drop_column(self, table: str, column: str) -> None:
        self.execute(f"alter table {self.table(table)} drop column {quote(column)}")

    def views_on(self, name: str) -> list[TableName]:
        """The working views that may read this table or view, directly or not."""
        return []

    def revive_view(self, name: str, select: str | None = None) -> bool:
        """Whether one of `views_on` works after the change, as it was or else as `select`. A failure undoes nothing."""
        return True

    def builtin_functions(self, names: Iterable[str]) -> set[str]:
        """Those of these functions that are the engine's own and read no table or file."""
        return set()

    def user_functions(self) -> list[UserFunction]:
        return []

    def view_definition(self, name: str) -> str | None:
        """`None` if it is no view."""
        return None

    def change_marker(self, table: str) -> str | None:
        """Differs after anyone has changed the table's rows. `None` if only reading their values can tell."""
        return None
