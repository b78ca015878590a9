"""A dataset's numbered records. A load is committed by creating the next one, which only one writer can do."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace

from asset_lib.destinations.lake.record import FORMAT_VERSION, Record, decode_record, encode_record
from asset_lib.destinations.lake.store import Store
from asset_lib.destinations.lake.tables import LOG_FOLDER
from asset_lib.errors import ConfigError, DestinationError

KEPT = 100
"""Records that stay, at the least. A reader or writer that falls further behind starts again."""
_TRIM_EVERY = 25
_OUR_FILE = re.compile(r"(?:.*/)?al-(\d+)-[^/]+\.parquet")


class FellBehind(DestinationError):
    retryable = True


def file_prefix(number: int) -> str:
    """For files that are written for this record, or at most `KEPT` later."""
    return f"al-{number}-{os.urandom(6).hex()}"


def written_for(path: str) -> int | None:
    """`None` for a file of someone else's."""
    match = _OUR_FILE.fullmatch(path)
    return int(match[1]) if match else None


class Log:
    def __init__(self, store: Store, dataset: str, kind: str) -> None:
        self._store, self._kind = store, kind
        self._root = f"{store.root}/{dataset}/{LOG_FOLDER}"
        self._read: dict[int, Record] = {}

    def private_folder(self, table: str) -> str:
        return f"{self._root}/tables/{table}"

    def _path(self, number: int, ending: str = "json") -> str:
        return f"{self._root}/records/{number:020}.{ending}"

    def _listing(self) -> tuple[int, set[str]]:
        names = {name for name in self._store.names(f"{self._root}/records") if re.fullmatch(r"\d+\.\w+", name)}
        return max((int(name.partition(".")[0]) for name in names), default=0), names

    def head(self) -> Record:
        number, names = self._listing()
        return self._record(number, names) if number else Record()

    def after(self, pinned: Record) -> list[Record]:
        last, names = self._listing()
        if not 0 <= last - pinned.number < KEPT - 1:
            raise FellBehind(f"{self._root} went from record {pinned.number} to {last} meanwhile.")
        return [self._record(number, names) for number in range(pinned.number + 1, last + 1)]

    def _record(self, number: int, listed: set[str]) -> Record:
        if number not in self._read:
            try:
                stored = json.loads(self._store.read(self._path(number)))
            except ValueError as error:
                raise DestinationError(f"{self._path(number)} is damaged. Restore the dataset from a copy.") from error
            if stored["format_version"] > FORMAT_VERSION:
                raise DestinationError(
                    f"{self._root} is in format {stored['format_version']}, and this asset-lib reads up to "
                    f"{FORMAT_VERSION}. Upgrade asset-lib."
                )
            if stored["kind"] != self._kind:
                raise ConfigError(
                    f"{self._root.removesuffix(LOG_FOLDER)} holds {stored['kind']} tables, not {self._kind}. "
                    f"Start the URL with {stored['kind']}+, or choose another folder or dataset."
                )
            self._read[number] = decode_record(number, stored)
        record = self._read[number]
        return replace(record, published=not record.changes or f"{number:020}.done" in listed)

    def put(self, record: Record) -> bool:
        """False if another writer took the number. After an error, the record may or may not be there."""
        if record.number == 1:
            self._store.check_exclusive_create(self._root)
        header = {"format_version": FORMAT_VERSION, "kind": self._kind, "id": os.urandom(16).hex()}
        if not self._store.create(self._path(record.number), json.dumps(header | encode_record(record)).encode()):
            return False
        # The number might have been free only because its record was trimmed.
        if self._listing()[0] >= record.number + KEPT:
            raise DestinationError(
                f"This commit stalled while {KEPT} others were made, and may not have landed. Run it again.",
                retryable=True,
            )
        return True

    def mark_published(self, record: Record) -> None:
        if record.changes:
            self._store.create(self._path(record.number, "done"), b"")
        record.published = True

    def trim(self, head: int) -> None:
        """Now and then, removes old records, and the private files that no later record can name."""
        oldest = head - KEPT
        if head % _TRIM_EVERY or oldest < 1:
            return
        names = self._listing()[1]
        private = self._record(oldest, names).private_files
        needed = {f"{name}/{file.path}" for name, files in private.items() for file in files}
        self._store.remove(
            f"{self._root}/tables/{path}"
            for path in self._store.sizes(f"{self._root}/tables")
            if path not in needed and (written_for(path) or head) <= oldest - KEPT
        )
        old = (name for name in names if int(name.partition(".")[0]) < oldest)
        self._store.remove(f"{self._root}/records/{name}" for name in old)
