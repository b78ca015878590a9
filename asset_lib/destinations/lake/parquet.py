"""Plain Parquet folders. What lies in a table's folder is the table, so files wait elsewhere until they commit."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from asset_lib.destinations.lake.files import NULL_FOLDER
from asset_lib.destinations.lake.log import KEPT, written_for
from asset_lib.destinations.lake.tables import LOG_FOLDER, Change, DataFile, Definition, Snapshot, TableFormat
from asset_lib.errors import ConfigError

# Readers pass over it, and it keeps a table with no rows from looking dropped.
_SUCCESS_FILE = "_SUCCESS"
_HIDDEN = re.compile(r"(^|/)[._]")


class ParquetFormat(TableFormat):
    atomic = False

    def draft_folder(self, table: str) -> str:
        return f"{self.root}/{LOG_FOLDER}/drafts/{table}"

    def check(self, table: str, definition: Definition) -> None:
        if name := next((split.name for split in definition.splits if split.name.startswith("_")), None):
            raise ConfigError(
                f"{table} cannot be split by {name}, since readers of Parquet folders skip names that start with _. "
                "Put the value in a field of your own, and name that in file_partitions."
            )

    def exists(self, table: str) -> bool:
        return bool(self.store.names(self.folder(table)))

    def snapshot(self, table: str, version: Any = None) -> Snapshot | None:
        """A folder has no history, so its version is the list of its files."""
        foreign = None
        if version is None:
            sizes = self.store.sizes(self.folder(table))
            if not sizes:
                return None
            version = {path: size for path, size in sorted(sizes.items()) if written_for(path)}
            # Other engines would read rows that no load or query sees.
            shown = (path for path, size in sizes.items() if size and not _HIDDEN.search(path))
            foreign = next((f"the file {path}" for path in shown if path not in version), None)
        files = [DataFile(path, size, _partition(path)) for path, size in version.items()]
        return Snapshot(version, files, unreadable=foreign)

    def commit(self, table: str, on: Snapshot | None, number: int, definition: Definition, change: Change) -> bool:
        folder, drafts = self.folder(table), self.draft_folder(table)
        self.store.create(f"{folder}/{_SUCCESS_FILE}", b"")
        for file in change.added:
            with suppress(FileNotFoundError):  # another writer has moved it
                self.store.move(file.under(drafts), file.under(folder))
        self.store.remove(file.under(folder) for file in change.removed)
        # What killed runs left, and can no longer commit.
        abandoned = (path for path in self.store.sizes(drafts) if (written_for(path) or number) <= number - KEPT)
        self.store.remove(f"{drafts}/{path}" for path in abandoned)
        return True


def _partition(path: str) -> tuple[str | None, ...]:
    values = (folder.partition("=")[2] for folder in path.split("/")[:-1])
    return tuple(None if value == NULL_FOLDER else unquote(value) for value in values)
