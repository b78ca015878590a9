"""A lake's session in which Spark writes a model's rows, and DuckDB only asks about them.

The materializations send the same statements as ever. One that copies rows of a model's select is translated, and Spark
runs it from files to files. Counts and checks stay in DuckDB, which reads the columns that they need of those files.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import sqlglot
from sqlglot import exp

from asset_lib.destinations.lake.dataset import Dataset, is_private
from asset_lib.destinations.lake.files import FILE
from asset_lib.destinations.lake.model_session import ModelSession
from asset_lib.destinations.lake.session import OpenTable
from asset_lib.destinations.lake.spark_folder import SparkFolder, is_from_spark
from asset_lib.destinations.lake.spark_rows import Files, Query, Untranslatable
from asset_lib.destinations.lake.spark_sql import translate
from asset_lib.destinations.lake.tables import DataFile, Definition
from asset_lib.errors import DestinationError, needs_extra
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

    from asset_lib.destinations.lake.spark_connect import Spark

_SCHEMA = "_al_spark"
_RELATION = re.compile(rf"{_SCHEMA}\.\w+")
# What a Python model or a template asks for. There is nothing in it to compute.
_WHOLE_TABLE = re.compile(r'select \* from "[^"]+"\."[^"]+"\s*')
_NOT_ROW_BY_ROW = (exp.Window, exp.AggFunc, exp.Group, exp.Distinct, exp.Limit, exp.CurrentTimestamp, exp.CurrentDate)
# Spark has only their stand-ins, which take values that these do not.
_NARROWER = ("uuid", "json", "time", "utinyint", "usmallint", "uinteger", "ubigint")
_FILE_BYTES = 128 * 2**20


class SparkLakeSession(ModelSession):
    def __init__(
        self, connection: DuckDBPyConnection, dataset: Dataset, pin: Callable[[str], Dataset], *, writable: bool
    ) -> None:
        self._rows: dict[str, Files | Query] = {}
        """Of each relation that both engines know."""
        self._waiting: set[str] = set()
        """Those that Spark has not evaluated, so that DuckDB has only their columns."""
        super().__init__(connection, dataset, pin, writable=writable)
        self._server: Spark | None = None
        self._folder, self._views = SparkFolder(dataset, ()), count()

    @contextmanager
    def running(self, locks: Sequence[str]) -> Iterator[SparkLakeSession]:
        """Around the transaction and its commit."""
        self._folder = SparkFolder(self.pinned, locks)
        try:
            yield self
        finally:
            if self._server:
                self._server.close()
            self._folder.remove()
        if self._writable:
            with suppress(OSError):  # the commit stands without it
                self._folder.sweep(map(self.draft_folder, self.opened))

    @property
    def _spark(self) -> Spark:
        """Loads need no server."""
        if self._server is None:
            with needs_extra("spark"):
                from asset_lib.destinations.lake.spark_connect import Spark
            self._server = Spark(self.pinned.store, self.pinned.stored_as)
        return self._server

    def evaluate(self, select: str, reads: Sequence[TableName]) -> str:
        """Nothing runs yet, so that a window's filter or a contract's casts join the same job."""
        super().evaluate(select, reads)
        if _WHOLE_TABLE.fullmatch(select) and len(reads) == 1:
            owner = self.at(reads[0].dataset)
            table = owner.open(reads[0].name)
            return f"select * from {self._relation(owner._files_of(table), owner._scan(table, table.files))}"
        return f"select * from {self._relation(self._query(select, reads, is_users=True))}"

    def view(self, select: str) -> str:
        if _RELATION.search(select):
            with self._or_on_the_worker():
                return self._relation(self._query(select))
        return super().scratch(select)

    def scratch(self, select: str) -> str:
        if self._writable and _RELATION.search(select):
            with self._or_on_the_worker():
                query, tree = self._query(select), sqlglot.parse_one(select, "duckdb")
                is_written = not self._waiting.intersection(_RELATION.findall(select))
                if is_written and len(list(tree.find_all(exp.Table))) == 1 and not tree.find(*_NOT_ROW_BY_ROW):
                    return self._relation(query, select)  # it gives the same rows each time, so a copy would be waste
                self._evaluate(name := self._relation(query))
                return name
        return super().scratch(select)

    def insert(self, table: str, columns: Sequence[str], select: str) -> int:
        if _RELATION.search(select):
            opened = self.open(table)
            given = dict(zip(columns, self.columns_of(select), strict=True))
            values = ", ".join(
                f"{self.cast(f's.{self.quote(given[name])}' if name in given else 'null', type_)} as {self.quote(name)}"
                for name, type_ in opened.definition.columns.items()
            )
            with self._or_on_the_worker():
                files, rows = self._write_to(opened, self._query(f"select {values} from ({select}) s"))
                opened.journal.append(files)
                self._swap(opened, [], files)
                return rows
        return super().insert(table, columns, select)

    def delete(self, table: str, where: str) -> int:
        opened, alias = self.open(table), self.quote(table)
        builds_on_spark = self._server or any(isinstance(rows, Query) for rows in self._rows.values())
        if not builds_on_spark or is_private(table) or not opened.files or where == "true":
            return super().delete(table, where)

        def counts(files: Sequence[DataFile], condition: str) -> dict[DataFile, int]:
            rows = f"({self._scan(opened, files, places=True)}) {alias} where {condition}"
            found = dict(self.fetch(f"select {FILE}, count(*) from {rows} group by 1"))
            return {file: found[path] for file in files if (path := file.under(self.folder(table))) in found}

        deleted = counts(opened.files, where)
        sizes = counts(list(deleted), "true") if deleted else {}
        with self._or_on_the_worker():
            kept, rows = list[DataFile](), 0
            if partly := [file for file in deleted if deleted[file] < sizes[file]]:
                relation = self._relation(self._files_of(opened, partly), self._scan(opened, partly))
                survivors = f"select * from {relation} {alias} where not coalesce({where}, false)"
                kept, rows = self._write_to(opened, self._query(survivors))
            if rows != (expected := sum(sizes.values()) - sum(deleted.values())):
                raise DestinationError(
                    f"Spark would keep {rows} rows of {table}, and DuckDB {expected}: they compare its keys in "
                    "different ways. Use a key of integers or text."
                )
            opened.journal.append(where)
            self._swap(opened, list(deleted), kept)
            return sum(deleted.values())
        return super().delete(table, where)

    def merge_files(self, table: OpenTable, files: Sequence[DataFile]) -> None:
        size = sum(file.size for file in files)
        if size < _FILE_BYTES or not any(map(is_from_spark, files)):
            return super().merge_files(table, files)
        return self._swap(table, files, self._write_to(table, self._files_of(table, files), size // _FILE_BYTES)[0])

    def columns_of(self, select: str) -> dict[str, str]:
        waiting, self._waiting = self._waiting, set()
        try:
            return super().columns_of(select)
        finally:
            self._waiting = waiting

    def result(self, select: str) -> pa.Table:
        """The worker is to have these rows, and in their order."""
        return super().result(self._answerable(select, in_memory=True))

    def execute(self, sql: str) -> None:
        super().execute(self._answerable(sql))

    def arrow(self, sql: str) -> pa.Table:
        return super().arrow(self._answerable(sql))

    def returned_by(self, statement: str) -> list[tuple[Any, ...]]:
        return super().returned_by(self._answerable(statement))

    def _answerable(self, sql: str, *, in_memory: bool = False) -> str:
        for name in self._waiting.intersection(_RELATION.findall(sql)) if self._waiting else ():
            self._evaluate(name, in_memory=in_memory or not self._writable)
        return sql

    @contextmanager
    def _or_on_the_worker(self) -> Iterator[None]:
        """For our own statements, which DuckDB can run as well, through its temporary folder."""
        try:
            yield
        except Untranslatable as error:
            logging.getLogger("asset_lib").info("The worker copies these rows, in place of Spark. %s", error)

    def _files_of(self, table: OpenTable, files: Sequence[DataFile] | None = None) -> Files:
        in_path = {} if self.pinned.format.self_contained else table.definition.partition_columns
        return Files(table.definition, list(table.files if files is None else files), self.folder(table.name), in_path)

    def _query(self, select: str, reads: Sequence[TableName] | None = None, *, is_users: bool = False) -> Query:
        columns = {}
        for name, type_ in self.columns_of(select).items():
            if (kept := self._kept_as(type_)) is None:
                raise Untranslatable(f"{name} is {type_.lower()}, which a lake cannot store. Cast it in the select.")
            columns[name] = kept
        if reads is None:
            reads = [TableName(each.db, each.name) for each in sqlglot.parse_one(select, "duckdb").find_all(exp.Table)]
        tables, views, inputs = {}, {}, dict[str, tuple[Files | Query, Sequence[str | None]]]()
        for table in dict.fromkeys(reads):
            if table.dataset == _SCHEMA:
                rows = self._rows[relation := f"{_SCHEMA}.{table.name}"]
            elif table.dataset:
                owner = self.at(table.dataset)
                rows, relation = owner._files_of(owner.open(table.name)), owner.table(table.name)
            else:
                raise Untranslatable("They are joined with rows that only the worker has.")
            tables[table], views[table] = self.columns_of(f"select * from {relation}"), f"_al_input_{next(self._views)}"
            # An interval is stored as a number, and must not be read as one. A select that uses it fails by name.
            names = [None if is_users and type_ == "INTERVAL" else name for name, type_ in tables[table].items()]
            inputs[views[table]] = rows, names
        return Query(translate(select, tables, views, is_users=is_users), columns, inputs)

    def _relation(self, rows: Files | Query, select: str | None = None) -> str:
        """`select` gives the same rows in DuckDB."""
        name = f"{_SCHEMA}.{self.scratch_name()}"
        self.execute(f"create schema if not exists {_SCHEMA}")
        if select is None:
            assert isinstance(rows, Query)
            nulls = ", ".join(f"{self.cast('null', type_)} as {self.quote(c)}" for c, type_ in rows.columns.items())
            self.execute(f"create view {name} as select {nulls} where error('Spark has not evaluated this.')")
            self._waiting.add(name)
        else:
            self.execute(f"create view {name} as {select}")
        self._rows[name] = rows
        return name

    def _evaluate(self, name: str, *, in_memory: bool = False) -> None:
        query = self._rows[name]
        assert isinstance(query, Query)
        # Numbered, since a select may name its columns as no file can.
        definition = Definition({f"c{number}": type_ for number, type_ in enumerate(query.types)})
        if in_memory:
            self.connection.register(fetched := self.scratch_name(), self._spark.fetch(query))
            values = (
                f"to_microseconds({c})" if t == "interval" else self.cast(c, t) for c, t in definition.columns.items()
            )
            select = f"select {', '.join(values)} from {fetched}"
        else:
            self._rows[name] = written = self._written(query, definition)[0]
            select = self._files.scan(definition, written.files, written.folder)
        self._waiting.remove(name)
        self.execute(f"create or replace view {name} ({self.column_list(query.columns)}) as {select}")

    def _written(self, rows: Files | Query, definition: Definition, files: int | None = None) -> tuple[Files, int]:
        output, ids = self._folder.new_output(), definition.field_ids
        number = self._spark.write(rows, list(definition.columns), ids, output, files)
        written = Files(definition, self._folder.files(output, number, ids), output)
        if narrower := [self.quote(name) for name, type_ in definition.columns.items() if type_ in _NARROWER]:
            counts = ", ".join(f"count({name})" for name in narrower)  # reading a value that does not fit fails
            self.fetch(f"select {counts} from ({self._files.scan(definition, written.files, output)})")
        return written, number

    def _write_to(self, table: OpenTable, rows: Files | Query, files: int | None = None) -> tuple[list[DataFile], int]:
        """Spark's files become the table's, under names that tell which transaction they are from."""
        if table.definition.splits:
            raise Untranslatable(f"{table.name} has partitions.")
        written, number = self._written(rows, table.definition, files)
        moved = []
        for file in written.files:
            moved.append(replace(file, path=self._folder.path_in(self.draft_folder(table.name))))
            self.written.append(moved[-1].path)
            self.pinned.store.move(file.under(written.folder), moved[-1].path)
        return moved, number
