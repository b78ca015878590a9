"""A dataset as of one record of its log, and the publishing of a record to the tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from asset_lib.caching import cached_property
from asset_lib.destinations.lake.log import Log
from asset_lib.destinations.lake.other_tools import check_writable
from asset_lib.destinations.lake.rebase import rebased
from asset_lib.destinations.lake.record import Record
from asset_lib.destinations.lake.tables import Change, DataFile, Definition, Snapshot, TableFormat
from asset_lib.errors import DestinationError
from asset_lib.schema.naming import OUR_PREFIX

_MOST_TABLE_COMMIT_TRIES = 20


def is_private(table: str) -> bool:
    return table.startswith(OUR_PREFIX)


class Dataset:
    def __init__(self, format_: TableFormat, kind: str, stored_as: Mapping[str, str]) -> None:
        self.format, self.store, self.name, self.stored_as = format_, format_.store, format_.dataset, stored_as
        self.log = Log(self.store, self.name, kind)
        self.record = self.log.head()
        self._latest: dict[str, Snapshot | None] = {}

    def _awaited(self, table: str) -> Change | None:
        """The pinned record's change, if the format may not have it yet."""
        return None if self.record.published else self.record.changes.get(table)

    def _live(self) -> set[str]:
        return {name for name, definition in self.record.tables.items() if not definition.dropped}

    @cached_property
    def _listed(self) -> set[str]:
        return self.format.names(expected=any(not is_private(n) and not self._awaited(n) for n in self._live()))

    def missing(self) -> set[str]:
        """Tables that someone has dropped with another tool."""
        public = {name for name in self._live() if not is_private(name) and not self._awaited(name)}
        return public and public - self._listed

    def definitions(self) -> dict[str, Definition]:
        return {name: self.record.tables[name] for name in sorted(self._live() - self.missing())}

    def foreign(self) -> set[str]:
        """Tables that another tool has made in the dataset."""
        found = {name for name in self._listed - self.record.tables.keys() if self.format.exists(name)}
        return found and found - self.log.head().tables.keys()

    def snapshot(self, table: str) -> Snapshot | None:
        """The table as the pinned record left it, whether the format is behind that or ahead. Writes nothing."""
        if change := self._awaited(table):
            base = self._base(table, change)
            gone = set(change.removed)
            kept = [file for file in base.files if file not in gone] if base and not change.replaces else []
            return Snapshot(None, kept + [self._found(table, file) for file in change.added])
        latest = self._latest[table] = self.format.snapshot(table)
        if latest and (latest.applied is None or latest.applied > self.record.number):
            # The log is read second, so it has every record that the format had begun to apply.
            for later in self.log.after(self.record):
                if table in later.changes:
                    return self._base(table, later.changes[table])
            if latest.applied:
                raise DestinationError(
                    f"{self.name}.{table} is ahead of the dataset's log, which must have been restored or removed. "
                    "Put the latest log back, or drop the table and load it again."
                )
        return latest

    def _base(self, table: str, change: Change) -> Snapshot | None:
        return None if change.base is None else self.format.snapshot(table, change.base)

    def _found(self, table: str, file: DataFile) -> DataFile:
        draft = file.under(self.format.draft_folder(table))
        waiting = draft != file.under(self.format.folder(table)) and self.store.exists(draft)
        return replace(file, path=draft) if waiting else file

    def publish(self, record: Record) -> None:
        """Any number of writers may do this at once, and again. No record is written after one that is not done."""
        if record.published:
            return
        # A child's name extends its parent's, so whoever sees a new parent row finds its children.
        for table in sorted(record.changes, key=lambda name: (-len(name), name)):
            self._publish_table(record, table)
        # Where nothing fences a slow writer, it may just have put back what a later record removed.
        for later in () if self.format.atomic else self.log.after(record):
            for table in later.changes.keys() & record.changes.keys():
                self._publish_table(later, table)
        self.log.mark_published(record)

    def _publish_table(self, record: Record, table: str) -> None:
        definition, change = record.tables[table], record.changes[table]
        columns = {name: self.stored_as.get(type_, type_) for name, type_ in definition.columns.items()}
        stored = replace(definition, columns=columns)
        for _ in range(_MOST_TABLE_COMMIT_TRIES):
            on = self._latest.pop(table, None) or self.format.snapshot(table)
            if on and (on.applied or 0) >= record.number:
                return
            if on is None and (change.base is not None or self._lost(table, change)):
                return  # someone has dropped it since
            step = change
            if on:
                check_writable(f"{self.name}.{table}", on, change)
                step = rebased(self.format, table, on, record.number, stored, change) if self.format.atomic else change
            if self.format.commit(table, on, record.number, stored, step):
                return
        raise DestinationError(f"Another tool keeps committing to {self.name}.{table}.", retryable=True)

    def _lost(self, table: str, change: Change) -> bool:
        # In the order in which another writer may be moving it.
        folders = (self.format.draft_folder(table), self.format.folder(table))
        return any(not any(self.store.exists(file.under(each)) for each in folders) for file in change.added[:1])
