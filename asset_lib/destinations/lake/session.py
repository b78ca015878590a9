"""A transaction on a lake. Each table is a view over its files; a write makes new files and moves the view."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, zip_longest
from typing import TYPE_CHECKING

from asset_lib.destinations.duckdb.session import DuckDBSession
from asset_lib.destinations.lake.dataset import Dataset, is_private
from asset_lib.destinations.lake.files import FILE, ROW, ParquetFiles, check_splits
from asset_lib.destinations.lake.log import file_prefix, written_for
from asset_lib.destinations.lake.other_tools import check_columns, check_readable
from asset_lib.destinations.lake.tables import DataFile, Definition, Snapshot
from asset_lib.destinations.statements import Rows, Split
from asset_lib.errors import DestinationError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REWRITTEN_BYTES = 64 * 2**20


@dataclass
class OpenTable:
    name: str
    definition: Definition
    base: Snapshot | None
    """As the transaction found it."""
    files: list[DataFile]
    replaced: bool = False
    keeps_rows: bool = False
    """It was replaced by a copy of its rows."""
    viewed: bool = False
    journal: list[str | list[DataFile]] = field(default_factory=list)
    """The condition of each delete and the files of each insert, to do them again on another base."""

    @property
    def changed(self) -> bool:
        return self.replaced or self.files != (self.base.files if self.base else [])


class LakeSession(DuckDBSession):
    def __init__(self, connection: DuckDBPyConnection, dataset: Dataset, *, writable: bool) -> None:
        super().__init__(connection, dataset.name)
        self.pinned, self._writable = dataset, writable
        self.stored = dataset.definitions()
        self.opened: dict[str, OpenTable] = {}
        self.written: list[str] = []
        """Every file that this transaction has made."""
        self._foreign: set[str] | None = None
        self._files = ParquetFiles(self, dataset.stored_as, dataset.format.self_contained)
        prefix = file_prefix(dataset.record.number + 1)
        self._prefixes: Iterator[str] = (f"{prefix}-{number}" for number in count())
        self.execute(f"create schema if not exists {self.quote(dataset.name)}")

    def tables(self) -> set[str]:
        if self._foreign is None:
            # Looking would create an Iceberg catalog, and a read creates nothing.
            self._foreign = self.pinned.foreign() if self._writable or self.pinned.record.number else set()
        definitions = self.stored | {name: table.definition for name, table in self.opened.items()}
        return self._foreign | {name for name, definition in definitions.items() if not definition.dropped}

    def table(self, name: str) -> str:
        if (name in self.stored or name in self.opened) and not (table := self.open(name)).viewed:
            table.viewed = True
            self._show(table)
        return super().table(name)

    def _show(self, table: OpenTable) -> None:
        relation = super().table(table.name)
        if table.viewed and table.definition.dropped:
            self.execute(f"drop view if exists {relation}")
        elif table.viewed:
            self.execute(f"create or replace view {relation} as {self._scan(table, table.files)}")

    def folder(self, table: str) -> str:
        return self.pinned.log.private_folder(table) if is_private(table) else self.pinned.format.folder(table)

    def _scan(self, table: OpenTable, files: Sequence[DataFile], *, places: bool = False) -> str:
        return self._files.scan(table.definition, files, self.folder(table.name), places=places)

    def _snapshot(self, name: str) -> Snapshot | None:
        if is_private(name):
            return Snapshot(None, self.pinned.record.private_files.get(name, []))
        snapshot = self.pinned.snapshot(name)
        check_readable(f"{self.dataset}.{name}", snapshot)
        return snapshot

    def open(self, name: str) -> OpenTable:
        if name not in self.opened:
            if name not in self.stored:
                raise DestinationError(f"The table {self.dataset}.{name} does not exist, or asset-lib did not make it.")
            base = self._snapshot(name)
            check_columns(f"{self.dataset}.{name}", base, self.stored[name], self.pinned.stored_as)
            self.opened[name] = OpenTable(name, self.stored[name], base, list(base.files if base else ()))
        return self.opened[name]

    def _start_over(self, name: str, definition: Definition) -> OpenTable:
        """Leaves the table with no files."""
        table = self.opened.get(name) or OpenTable(name, definition, self._snapshot(name), [])
        self.opened[name], table.files, table.replaced, table.keeps_rows = table, [], True, False
        self._define(table, definition)
        return table

    def _define(self, table: OpenTable, definition: Definition) -> None:
        check_splits(table.name, definition)
        self.pinned.format.check(table.name, definition)
        if self.pinned.format.self_contained and not is_private(table.name):
            # As the format will number them: a column that is new, or has a new type, takes the next id.
            old = table.base and self.pinned.record.tables.get(table.name)
            fresh = count((table.base.last_field_id if table.base else 0) + 1)
            ids = {
                name: old.field_ids[name] if old and old.columns.get(name) == type_ else next(fresh)
                for name, type_ in definition.columns.items()
            }
            definition = replace(definition, field_ids=ids)
        table.definition = definition
        self._show(table)

    def create_table(self, name: str, columns: Mapping[str, str]) -> None:
        if name in self.tables():
            raise DestinationError(f"The table {self.dataset}.{name} exists already.")
        base = self._start_over(name, Definition(dict(columns))).base
        if base and base.applied == 0:  # made since ours was dropped
            raise DestinationError(f"The table {self.dataset}.{name} exists already, and asset-lib did not make it.")

    def create_shared_tables(self, tables: Mapping[str, Mapping[str, str]]) -> None:
        for name in tables.keys() - self.tables():
            self._start_over(name, Definition(dict(tables[name]), shared=True))

    def drop_table(self, name: str) -> None:
        if definition := self.opened[name].definition if name in self.opened else self.stored.get(name):
            self._start_over(name, replace(definition, dropped=True))

    def add_columns(self, table: str, columns: Mapping[str, str]) -> None:
        if columns:
            opened = self.open(table)
            self._define(opened, replace(opened.definition, columns={**opened.definition.columns, **columns}))

    def convert_column(self, table: str, column: str, type_: str) -> None:
        definition = self.open(table).definition
        self._rewrite(table, replace(definition, columns={**definition.columns, column: type_}))

    def partition(self, table: str, splits: Sequence[Split]) -> None:
        if (definition := self.open(table).definition).splits != tuple(splits):
            self._rewrite(table, replace(definition, splits=tuple(splits)))

    def _rewrite(self, name: str, definition: Definition, select: str | None = None) -> None:
        """Copies the table's rows, or `select` of them, to files with another definition."""
        table = self.open(name)
        rows = (select or self._scan(table, table.files)) if table.files else None
        keeps_rows = table.keeps_rows or not table.replaced
        self._start_over(name, definition).keeps_rows = keeps_rows
        if rows:
            self.insert(name, list(definition.columns), rows)

    def describe_column(self, table: str, column: str, description: str | None) -> None:
        opened = self.open(table)
        descriptions = {**opened.definition.descriptions, column: description}
        opened.definition = replace(opened.definition, descriptions={c: d for c, d in descriptions.items() if d})

    def append(self, table: str, rows: Rows) -> None:
        varying = {name: type_ for name, type_ in rows.columns.items() if name not in rows.constants}
        self._add(self.open(table), list(varying), self.select_of(rows.narrowed(varying)), rows.constants)

    def insert(self, table: str, columns: Sequence[str], select: str) -> int:
        return self._add(self.open(table), columns, select)

    def _add(
        self, table: OpenTable, columns: Sequence[str], select: str, constants: Mapping[str, str] | None = None
    ) -> int:
        files, rows = self._write(table, columns, select, constants)
        table.journal.append(files)
        self._swap(table, [], files)
        return rows

    def delete(self, table: str, where: str) -> int:
        opened, folder = self.open(table), self.folder(table)
        opened.journal.append(where)
        if not opened.files:
            return 0
        if where == "true":
            rows = self.value(f"select count(*) from ({self._scan(opened, opened.files)})")
            self._swap(opened, opened.files, [])
            return int(rows)
        everything = self._scan(opened, opened.files, places=True)
        deleted = self.scratch(f"select {FILE}, {ROW} from ({everything}) {self.quote(table)} where {where}")
        counts = dict(self.fetch(f"select {FILE}, count(*) from {deleted} group by 1"))
        hit = [file for file in opened.files if file.under(folder) in counts]
        assert len(hit) == len(counts)
        if not hit:
            return 0
        sizes = dict(self.fetch(f"select {FILE}, count(*) from ({self._scan(opened, hit, places=True)}) group by 1"))
        kept = []
        for files in _rewritten_together(f for f in hit if counts[f.under(folder)] < sizes[f.under(folder)]):
            paths = ", ".join(self.literal(file.under(folder)) for file in files)
            # One number for NOT IN. An anti join may put the files' rows in its hash table, and so out of order.
            place = f"{ROW} * {len(files)} + list_position([{paths}], {FILE})"
            survivors = (
                f"select * exclude ({FILE}, {ROW}) from ({self._scan(opened, files, places=True)}) "
                f"where {place} not in (select {place} from {deleted} where {FILE} in ({paths}))"
            )
            kept += self._write(opened, list(opened.definition.columns), survivors)[0]
        self._swap(opened, hit, kept)
        return int(sum(counts.values()))

    def has_null(self, table: OpenTable, files: Sequence[DataFile], column: str) -> bool:
        return bool(
            self.value(f"select 1 from ({self._scan(table, files)}) where {self.quote(column)} is null limit 1")
        )

    def merge_files(self, table: OpenTable, files: Sequence[DataFile]) -> None:
        self._swap(table, files, self._write(table, list(table.definition.columns), self._scan(table, files))[0])

    def _swap(self, table: OpenTable, old: Sequence[DataFile], new: list[DataFile]) -> None:
        if old or new:
            gone = set(old)
            table.files = [file for file in table.files if file not in gone] + new
            self._show(table)

    def _write(
        self, table: OpenTable, columns: Sequence[str], select: str, constants: Mapping[str, str] | None = None
    ) -> tuple[list[DataFile], int]:
        """The files' paths are whole until the commit, since they may wait in another folder."""
        if not self._writable:
            raise DestinationError("This session only reads.")
        store, prefix = self.pinned.store, next(self._prefixes)
        folder = self.draft_folder(table.name)
        store.prepare(folder)
        try:
            written = self._files.write(table.definition, columns, select, folder, prefix, constants)
        except BaseException:
            self.written += [f"{folder}/{path}" for path in store.sizes(folder) if written_for(path) and prefix in path]
            raise
        self.written += [file.under(folder) for file, _ in written]
        files = [replace(file, path=file.under(folder)) for file, rows in written if rows]
        self._files.check_partitions(table.name, table.definition, files)
        return files, sum(rows for _, rows in written)

    def draft_folder(self, table: str) -> str:
        return self.folder(table) if is_private(table) else self.pinned.format.draft_folder(table)

    def redo(self, table: OpenTable, files: list[DataFile]) -> None:
        """Makes this transaction's changes to a table again, starting from other files."""
        journal, table.journal = table.journal, []
        table.base, table.files, table.replaced = Snapshot(None, files), list(files), False
        for step in journal:
            if isinstance(step, str):
                self.delete(table.name, step)
            else:
                table.journal.append(step)
                self._swap(table, [], step)


def _rewritten_together(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """Groups for one statement each. No two files are of one partition, so each keeps its range of keys and times."""
    partitions: dict[object, list[DataFile]] = {}
    for file in files:
        partitions.setdefault(file.partition, []).append(file)
    for one_of_each in zip_longest(*partitions.values()):
        group, size = list[DataFile](), 0
        for file in filter(None, one_of_each):
            if group and size + file.size > _REWRITTEN_BYTES:
                yield group
                group, size = [], 0
            group.append(file)
            size += file.size
        yield group
