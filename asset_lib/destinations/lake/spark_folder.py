"""The folder in which Spark writes for one transaction. No reader of the lake looks there."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count

from asset_lib.destinations.lake.dataset import Dataset
from asset_lib.destinations.lake.log import KEPT, FellBehind, file_prefix
from asset_lib.destinations.lake.record import Record
from asset_lib.destinations.lake.tables import LOG_FOLDER, DataFile
from asset_lib.errors import DestinationError

_NAME = re.compile(r"al-(\d+)-\w+-spark-(\w+)")


def is_from_spark(file: DataFile) -> bool:
    return bool(_NAME.match(file.path.rpartition("/")[2]))


class SparkFolder:
    """Its name, with which its files' names begin too, has the record that it is for and a hash of the locks."""

    def __init__(self, dataset: Dataset, locks: Sequence[str]) -> None:
        self._dataset, self._store, self._locks = dataset, dataset.store, sorted(locks)
        self._root = f"{dataset.format.root}/{LOG_FOLDER}/spark"
        self._owner = hashlib.sha256(ascii(self._locks).encode()).hexdigest()[:8]
        self._name = f"{file_prefix(dataset.record.number + 1)}-spark-{self._owner}"
        self._numbers, self._is_made = count(), False

    def new_output(self) -> str:
        if not self._is_made:  # a bucket has no empty folders, and this one must outlast its files
            self._is_made = self._store.create(f"{self._root}/{self._name}/started", b"")
        return f"{self._root}/{self._name}/{next(self._numbers)}"

    def files(self, output: str, rows: int, field_ids: Mapping[str, int]) -> list[DataFile]:
        """Those of a finished write. Sail's failed tasks leave theirs among them, so they must add up to its count."""
        files, found = [], 0
        for name, size in sorted(self._store.sizes(output).items()):
            if re.fullmatch(r"[^._/][^/]*\.parquet", name):
                footer = self._store.footer(f"{output}/{name}")
                found += footer.num_rows
                files += [DataFile(name, size)] if footer.num_rows else []
                ids = [(each.metadata or {}).get(b"PARQUET:field_id") for each in footer.schema.to_arrow_schema()]
                if field_ids and ids != [str(field_ids[column]).encode() for column in footer.schema.names]:
                    raise DestinationError("This Spark server does not write the field ids that Iceberg needs.")
        if found != rows:
            if not self._store.exists(f"{self._root}/{self._name}/started"):
                raise FileNotFoundError(f"Another run has removed {output}.")
            cause = "a task that was tried again has left files" if found > rows else "it must share the lake's files"
            raise DestinationError(
                f"Spark wrote {rows} rows, and {output} holds {found}: {cause}. Nothing was committed.", retryable=True
            )
        return files

    def path_in(self, folder: str) -> str:
        """A new name for a file that moves to a table."""
        return f"{folder}/{self._name}-{next(self._numbers)}.parquet"

    def remove(self) -> None:
        if self._is_made:
            self._remove(self._name)

    def _remove(self, name: str) -> None:
        with suppress(OSError):  # a later sweep does it
            self._store.fs.rm(f"{self._root}/{name}", recursive=True)

    def sweep(self, table_folders: Iterable[str]) -> None:
        """Removes what other transactions have written and can no longer commit, such as those that were killed."""
        folders, log = list(table_folders), self._dataset.log
        for match in filter(None, map(_NAME.fullmatch, self._store.names(self._root))):
            name, number, owner = match[0], int(match[1]), match[2]
            if owner != self._owner and number + KEPT > self._dataset.record.number:
                continue
            try:
                later = log.after(Record(number - 1))
            except FellBehind:
                self._remove(name)
                continue
            if owner != self._owner or not any(each.locks and each.locks == self._locks for each in later):
                continue
            if not any(name in file.path for record in later for file in _added(record)):
                paths = (f"{folder}/{path}" for folder in folders for path in self._store.names(folder))
                self._store.remove(path for path in paths if name in path)
            self._remove(name)


def _added(record: Record) -> Iterable[DataFile]:
    for files in (*(change.added for change in record.changes.values()), *record.private_files.values()):
        yield from files
