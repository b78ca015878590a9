"""DuckDB: one file, which one process may hold at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from urllib.parse import parse_qsl

from asset_lib.description import TableName
from asset_lib.destinations.base import Capabilities, CommitAgain, Destination, Rows, Session, quote
from asset_lib.destinations.duckdb_file import DatabaseFile, Settings
from asset_lib.destinations.duckdb_format import check_still_readable
from asset_lib.destinations.duckdb_memory import MemoryLimit
from asset_lib.destinations.duckdb_query import check_reads_only, only_select
from asset_lib.destinations.duckdb_stream import ROW_GROUP_ROWS, Stream, in_row_groups
from asset_lib.destinations.interruption import interruptibly, raise_if_stopped
from asset_lib.destinations.user_functions import UserFunction
from asset_lib.errors import ConfigError, DestinationError, did_you_mean

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_OPTIONS = {"lock_timeout": "600", "memory_limit": "auto"}
_MOST_THREADS, _FEW_ROWS = 8, 1000
T = TypeVar("T")


class DuckDBSession(Session):
    types: ClassVar = {
        "text": "varchar",
        "bool": "boolean",
        "binary": "blob",
        "timestamp": "timestamptz",
        "timestamp_ns": "timestamptz_ns",
        "timestamp_ntz": "timestamp",
        "timestamp_ntz_ns": "timestamp_ns",
    }
    digest = "sha256(cast(row({}) as varchar))"
    pick = "any_value({value}) filter (where {where})"
    checksum = "hash(row({}))"

    def __init__(self, connection: DuckDBPyConnection, dataset: str) -> None:
        super().__init__(dataset)
        self.connection = connection
        self.before_staging: Callable[[Rows], object] = lambda rows: None
        connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")

    def _run(self, statement: Callable[[], T]) -> T:
        return interruptibly(statement, self.connection.interrupt)

    def execute(self, sql: str) -> None:
        self._run(lambda: self.connection.execute(sql))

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

    def append(self, table: str, rows: Rows) -> None:
        if rows.count is None or not _FEW_ROWS < rows.count <= ROW_GROUP_ROWS:
            super().append(table, Rows(rows.columns, lambda: in_row_groups(rows.batches())))
            return
        # Threads could not share one row group: they would each store a part, for one of them to copy.
        threads = self.value("select current_setting('threads')")
        self.execute("set threads = 1")
        super().append(table, rows)
        self.execute(f"set threads = {threads}")

    def convert_column(self, table: str, column: str, type_: str) -> None:
        # ALTER casts deleted rows too, so only the live ones are held to a strict cast.
        relation, name, sql_type = self.table(table), quote(column), self.sql_type(type_)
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
        return [UserFunction(name, None, implicit=not name.isidentifier()) for (name,) in rows]

    def builtin_functions(self, names: Iterable[str]) -> set[str]:
        rows = self.fetch(
            f"select function_name from duckdb_functions() where {self.one_of('function_name', names)} group by 1 "
            "having bool_and(internal and (function_type not like 'table%' or function_name similar to "
            "'json_each|json_tree|repeat|range|generate_series|unnest|histogram'))"
        )
        return {name for (name,) in rows}


class FileSession(DuckDBSession):
    """A session on a database file, where a small load costs little more than its statements' planning."""

    def __init__(self, connection: DuckDBPyConnection, dataset: str) -> None:
        super().__init__(connection, dataset)
        self.old_format = False
        """DuckDB 1.x can read the file."""
        self._brief = False

    def expect_rows(self, count: int) -> None:
        self._brief = count <= _FEW_ROWS

    def _run(self, statement: Callable[[], T]) -> T:
        # The thread that lets a statement be interrupted would cost as much as a brief one does.
        return statement() if self._brief else super()._run(statement)

    def tables(self) -> set[str]:
        where = f"where schema_name = {self.literal(self.dataset)} and database_name = current_database()"
        listed = (
            f"select table_name from duckdb_tables() {where} union all select view_name from duckdb_views() {where}"
        )
        return {name for (name,) in self.returned_by(listed)}

    def stage(self, rows: Rows) -> str:
        if not self._brief:
            return super().stage(rows)
        self.before_staging(rows)
        self.connection.register(name := self.scratch_name(), rows.reader().read_all())
        return name


class DuckDB(Destination):
    kind = "duckdb"
    capabilities = Capabilities(nanoseconds=True)

    def __init__(self, url: str) -> None:
        location, _, query = url.removeprefix("duckdb:///").partition("?")
        if not url.startswith("duckdb:///") or not location or location.startswith(":memory:"):
            raise ConfigError(
                "A DuckDB URL names a file: duckdb:///relative.duckdb or duckdb:////absolute/path.duckdb. "
                "A database in memory would not outlive one commit."
            )
        options = {**_OPTIONS, **dict(parse_qsl(query, keep_blank_values=True))}
        for name in options.keys() - _OPTIONS.keys():
            raise ConfigError(f"A DuckDB URL has no option {name!r}. {did_you_mean(name, _OPTIONS)}")
        if not re.fullmatch(r"\d+(\.\d+)?", options["lock_timeout"]):
            raise ConfigError("lock_timeout is a number of seconds.")
        if not re.fullmatch(r"auto|\d+(\.\d+)? ?[MGT]i?B", options["memory_limit"], re.IGNORECASE):
            raise ConfigError("memory_limit is a size, such as 2GB.")
        self.path = Path(location).expanduser().resolve()
        self._file = DatabaseFile(self.path, float(options["lock_timeout"]))
        self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
        self._memory = MemoryLimit(options["memory_limit"], self._threads)

    def staying_connected(self) -> AbstractContextManager[None]:
        return self._file.keeping()

    def disconnect(self) -> None:
        self._file.release()

    def was_in_the_way(self, error: Exception) -> bool:
        return self._file.stop_keeping_after(error)

    @contextmanager
    def read(self, dataset: str) -> Iterator[Session]:
        with self._file.connected(dataset, writing=False) as (connection, _):
            connection.execute("begin transaction read only")
            yield FileSession(connection, dataset)

    @contextmanager
    def write(self, dataset: str, locks: Sequence[str]) -> Iterator[Session]:
        import duckdb

        with self._file.connected(dataset, writing=True) as (connection, database):
            session = FileSession(connection, dataset)
            if database.found is None:
                database.found = found = Settings.of(session)
                connection.execute(f"set threads = {min(found.threads, self._threads)}")
            self._memory.start(session, database.found.memory_bytes)
            session.old_format = database.found.old_format
            try:
                connection.execute(f"begin; create schema if not exists {quote(dataset)}")
                yield session
                if session.old_format:
                    check_still_readable(session)
                raise_if_stopped()
                connection.execute("commit")
            except duckdb.Error as error:
                if "Out of Memory" not in str(error) and "failed to pin block" not in str(error):
                    raise
                limit = self._memory.limit
                if not self._memory.double():
                    raise DestinationError(
                        f"DuckDB needs more than {limit} of memory for this load. Allow more with ?memory_limit= "
                        "in the URL, or keep wide objects whole as json columns."
                    ) from error
                raise CommitAgain(f"DuckDB needs more than {limit} of memory.") from error

    def query(self, sql: str, dataset: str) -> pa.Table:
        if not self.path.exists():
            raise DestinationError(f"{self.path} does not exist. Run the pipeline first.")
        with self._file.connected(dataset, writing=False, shared=False) as (connection, _):
            session = DuckDBSession(connection, dataset)
            if session.tables():
                session.execute(f"set search_path = {session.literal(quote(dataset) + ',main')}")
            return session.query(sql)

    def capabilities_in(self, session: Session) -> Capabilities:
        return replace(self.capabilities, nanoseconds=not (isinstance(session, FileSession) and session.old_format))

    def lineage_name(self, dataset: str, table: str) -> tuple[str, str]:
        return f"duckdb://{self.path}", f"{self.path.stem}.{dataset}.{table}"

    def __repr__(self) -> str:
        return f"DuckDB({str(self.path)!r})"
