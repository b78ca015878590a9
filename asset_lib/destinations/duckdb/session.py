"""SQL on a DuckDB connection, for a database file and for the lakes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from asset_lib.destinations.duckdb import version_1
from asset_lib.destinations.duckdb.dialect import DuckDBDialect
from asset_lib.destinations.duckdb.query import check_reads_only, only_select
from asset_lib.destinations.duckdb.stream import Stream
from asset_lib.destinations.interruption import interruptibly
from asset_lib.destinations.session import Session
from asset_lib.destinations.statements import Rows
from asset_lib.destinations.user_functions import UserFunction
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

T = TypeVar("T")


class DuckDBSession(DuckDBDialect, Session):
    reads_one_snapshot = True

    def __init__(self, connection: DuckDBPyConnection, dataset: str) -> None:
        super().__init__(dataset)
        self.connection = connection
        self.before_staging: Callable[[Rows], object] = lambda rows: None
        self._configure()

    def _configure(self) -> None:
        self.connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")

    def _run(self, statement: Callable[[], T]) -> T:
        return interruptibly(statement, self.connection.interrupt)

    def execute(self, sql: str) -> None:
        self._run(lambda: self.connection.execute(sql))

    def script(self, statement: str) -> None:
        self.execute(statement)
        if not version_1.is_installed():  # 2.x runs a select only as far as its rows are fetched
            self._run(self.connection.complete)

    def arrow(self, sql: str) -> pa.Table:
        return self._run(lambda: self.connection.sql(sql).to_arrow_table())

    def modify(self, sql: str) -> int:
        return int(self.returned_by(sql)[0][0])

    def returned_by(self, statement: str) -> list[tuple[Any, ...]]:
        return self._run(lambda: self.connection.execute(statement).fetchall())

    def query(self, sql: str) -> pa.Table:
        """Runs a user's select."""
        select = only_select(self.connection, sql)
        self.execute("begin transaction read only")
        interruptibly(lambda: check_reads_only(self.connection, select), self.connection.interrupt)
        return self.arrow(sql)

    def stage(self, rows: Rows) -> str:
        self.before_staging(rows)
        name = self.scratch_name()
        self.connection.register(name, Stream(rows))
        return name

    def convert_column(self, table: str, column: str, type_: str) -> None:
        # ALTER casts deleted rows too, so only the live ones are held to a strict cast.
        relation, name, sql_type = self.table(table), self.quote(column), self.sql_type(type_)
        self.value(f"select count(cast({name} as {sql_type})) from {relation}")
        self.execute(f"alter table {relation} alter column {name} type {sql_type} using try_cast({name} as {sql_type})")

    def views_on(self, name: str) -> list[TableName]:
        # DuckDB records no dependencies of views, so this goes by the names in their text.
        views = self.fetch(
            "select schema_name, view_name, lower(sql) from duckdb_views() "
            "where not internal and not temporary and database_name = current_database()"
        )
        words = {TableName(schema, view): set(re.findall(r"\w+", sql)) for schema, view, sql in views}
        words.pop(TableName(self.dataset, name), None)
        found = [TableName(self.dataset, name)]
        for read in found:
            wanted = set(re.findall(r"\w+", read.name.lower()))
            found += [view for view in list(words) if wanted <= words[view] and words.pop(view)]
        return [view for view in found[1:] if self.at(view.dataset).revive_view(view.name)]

    def revive_view(self, name: str, select: str | None = None) -> bool:
        import duckdb

        if not version_1.is_installed():  # there, such errors never end the transaction
            self.execute("set current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
        try:
            self.replace_view(name, select) if select else self.columns(name)
        except (duckdb.BinderException, duckdb.CatalogException):
            return False
        return True

    def view_definition(self, name: str) -> str | None:
        rows = self.fetch(
            "select sql from duckdb_views() where database_name = current_database() "
            f"and schema_name = {self.literal(self.dataset)} and view_name = {self.literal(name)}"
        )
        return rows[0][0] if rows else None

    def user_functions(self) -> list[UserFunction]:
        # DuckDB shows a macro's body, but not its parameters' defaults.
        rows = self.fetch("select distinct function_name from duckdb_functions() where not internal")
        return [UserFunction(name, None, implicit=not name.isidentifier()) for (name,) in rows] + self._user_types()

    def _user_types(self) -> list[UserFunction]:
        found = []
        for *path, labels in self.fetch(
            "select database_name, schema_name, type_name, labels from duckdb_types() where not internal"
        ):
            layout = labels or self.columns_of(f"select cast(null as {'.'.join(map(self.quote, path))}) as value")
            found.append(UserFunction(path[-1], hashlib.sha256(ascii(layout).encode()).hexdigest(), implicit=True))
        return found

    def builtin_functions(self, names: Iterable[str]) -> set[str]:
        rows = self.fetch(
            f"select function_name from duckdb_functions() where {self.one_of('function_name', names)} group by 1 "
            "having bool_and(internal and (function_type not like 'table%' or function_name similar to "
            "'json_each|json_tree|repeat|range|generate_series|unnest|histogram'))"
        )
        return {name for (name,) in rows}
