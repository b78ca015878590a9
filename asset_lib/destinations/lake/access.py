"""Opens a lake to read, to write or to query, and sorts what goes wrong into retryable and final."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import ClassVar, Protocol

import duckdb
import pyarrow as pa

from asset_lib.destinations.base import CommitAgain, LostRace
from asset_lib.destinations.duckdb.dialect import quote
from asset_lib.destinations.duckdb.memory import MemoryLimit
from asset_lib.destinations.lake.address import Address
from asset_lib.destinations.lake.commit import commit, mergeable
from asset_lib.destinations.lake.dataset import Dataset
from asset_lib.destinations.lake.engine import connect
from asset_lib.destinations.lake.log import FellBehind
from asset_lib.destinations.lake.model_session import ModelSession
from asset_lib.destinations.lake.record import Record
from asset_lib.destinations.lake.session import LakeSession
from asset_lib.destinations.lake.store import Store, store_at
from asset_lib.destinations.lake.tables import LOG_FOLDER, TableFormat
from asset_lib.errors import DestinationError, Error
from asset_lib.schema.capabilities import Capabilities

_LIBRARIES = (
    "duckdb",
    "_duckdb",
    "deltalake",
    "_internal",
    "pyiceberg",
    "sqlalchemy",
    "botocore",
    "azure",
    "gcsfs",
    "google",
    "aiohttp",
    "pyarrow",
)
_RETRYABLE = re.compile(
    "IO|Timeout|Connection|Operational|Service(Request|Response)|Transport|CommitStateUnknown|Server|Unavailable|Client[A-Z]\\w+Error"
)
_VANISHED = re.compile("No files found|No such file|FileNotFound")
_FINAL = re.compile(
    "Permission denied|Access ?Denied|Forbidden|NoSuchBucket|(bucket|container) does not exist|credentials"
    "|name too long|Auth(entication|orization)(Fail|Permission)",
    re.I,
)


class Lake(Protocol):
    """What opening a lake needs of its destination."""

    kind: ClassVar[str]
    address: Address
    capabilities: Capabilities
    memory: MemoryLimit

    def table_format(self, store: Store, dataset: str) -> TableFormat: ...


@contextmanager
def _translating(lake: Lake) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and type(error).__module__.partition(".")[0] not in _LIBRARIES:
            raise
        text = f"{lake!r}: {error}"
        retryable = isinstance(error, OSError) or _RETRYABLE.search(type(error).__name__)
        final = isinstance(error, PermissionError | NotADirectoryError) or _FINAL.search(text)
        masked = lake.address.masked(text)
        raise DestinationError(masked, retryable=bool(retryable and not final)) from (error if masked == text else None)


@contextmanager
def _pinned(lake: Lake, store: Store, name: str) -> Iterator[Dataset]:
    with closing(lake.table_format(store, name)) as format_:
        dataset = Dataset(format_, lake.kind, lake.capabilities.stored_as)
        found = replace(dataset.record)
        try:
            yield dataset
        except (FellBehind, FileNotFoundError, duckdb.Error) as error:
            # Another writer may have moved or removed a file, but only if the log has moved too.
            vanished = not isinstance(error, duckdb.Error) or _VANISHED.search(str(error))
            moving = not (format_.atomic or found.published)
            if vanished and (moving or dataset.log.head().number != found.number):
                raise LostRace(f"Other runs kept changing {name} meanwhile.") from error
            raise


def _session(
    lake: Lake, connection: duckdb.DuckDBPyConnection, dataset: Dataset, stack: ExitStack, locks: Sequence[str] | None
) -> LakeSession:
    """With no `locks`, it only reads."""

    def pin(name: str) -> Dataset:
        return stack.enter_context(_pinned(lake, dataset.store, name))

    if "spark" not in lake.address.options:
        return ModelSession(connection, dataset, pin, writable=locks is not None)
    from asset_lib.destinations.lake.spark_session import SparkLakeSession  # which loads sqlglot

    session = SparkLakeSession(connection, dataset, pin, writable=locks is not None)
    return stack.enter_context(session.running(locks or ()))


@contextmanager
def reading(lake: Lake, name: str) -> Iterator[LakeSession]:
    store = store_at(lake.address)
    with _translating(lake), _pinned(lake, store, name) as dataset, connect(store) as connection, ExitStack() as stack:
        yield _session(lake, connection, dataset, stack, None)


@contextmanager
def writing(lake: Lake, name: str, locks: Sequence[str]) -> Iterator[LakeSession]:
    with _transaction(lake, name, locks) as session:
        yield session
    fragmented = [
        table.name
        for table in session.opened.values()
        if session.pinned.format.atomic and table.changed and any(mergeable(table.files))
    ]
    if fragmented:
        # In a commit of its own, which tells streaming readers that no row changed. The load stands without it.
        try:
            with suppress(CommitAgain), _transaction(lake, name, [], same_rows=True) as compaction:
                for table in map(compaction.open, fragmented):
                    for files in mergeable(table.files):
                        compaction.merge_files(table, files)
        except Error as error:
            logging.getLogger("asset_lib").warning("Small files were not merged: %s", error)


@contextmanager
def _transaction(lake: Lake, name: str, locks: Sequence[str], *, same_rows: bool = False) -> Iterator[LakeSession]:
    store = store_at(lake.address)
    with _translating(lake), _pinned(lake, store, name) as dataset:
        dataset.publish(dataset.record)
        _forget_missing_tables(dataset)
        with connect(store) as connection, _within_memory(lake, connection), ExitStack() as stack:
            session = _session(lake, connection, dataset, stack, locks)
            try:
                yield session
                record = commit(session, locks, same_rows=same_rows)
            finally:
                with suppress(OSError):
                    store.remove(session.written)
        if record:
            _finish(lake, dataset, record)


def _finish(lake: Lake, dataset: Dataset, record: Record) -> None:
    try:
        with _translating(lake):
            dataset.publish(record)
    except DestinationError as error:
        raise DestinationError(
            f"The load is committed, but other engines do not see all of it yet. The next run finishes that. {error}",
            retryable=error.retryable,
        ) from error
    with suppress(OSError):  # a later trim does as well
        dataset.log.trim(record.number)


def _forget_missing_tables(dataset: Dataset) -> None:
    """Before anything is written, since a new file would make the table's folder look alive again."""
    if missing := dataset.missing():
        head = dataset.record
        tables = {name: replace(each, dropped=True) if name in missing else each for name, each in head.tables.items()}
        dataset.log.put(Record(head.number + 1, tables, head.private_files, locks=sorted(missing)))
        raise CommitAgain(f"{', '.join(sorted(missing))} had been dropped.")


@contextmanager
def _within_memory(lake: Lake, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    memory = lake.memory
    machine = connection.sql("select parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0]
    connection.execute(
        f"set memory_limit = '{memory.limit(machine)}'; set threads = {memory.threads}; "
        "set preserve_insertion_order = false"
    )
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise memory.exceeded(machine) from error


def query(lake: Lake, sql: str, name: str, *, confined: bool) -> pa.Table:
    store, text, files = store_at(lake.address), sql.lower(), list[str]()
    with _translating(lake), connect(store) as connection, ExitStack() as stack:
        others = [
            other
            for other in store.names(store.root)
            if other != name and other in text and store.exists(f"{store.root}/{other}/{LOG_FOLDER}")
        ]
        for each in (*others, name):
            session = LakeSession(connection, stack.enter_context(_pinned(lake, store, each)), writable=False)
            _show_tables(session, text)
            files += [file.under(session.folder(t.name)) for t in session.opened.values() for file in t.files]
        if confined:
            allowed = ", ".join(map(session.literal, files))
            session.execute(f"set allowed_paths = [{allowed}]; set enable_external_access = false")
        session.execute(f"set search_path = {session.literal(quote(name) + ',main')}")
        return session.query(sql)


def _show_tables(session: LakeSession, text: str) -> None:
    """Opens only the tables that a query may name. The others are there for one that lists tables or columns."""
    lists = re.search(r"information_schema|duckdb_|pg_|pragma|\b(show|describe)\b", text)
    for name, definition in session.stored.items():
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
            session.table(name)
        elif lists:
            nulls = ", ".join(f"{session.cast('null', t)} as {quote(c)}" for c, t in definition.columns.items())
            refusal = session.literal(f"Spell out the name of the table {name} in the query.")
            relation = f"{quote(session.dataset)}.{quote(name)}"
            session.execute(f"create view {relation} as select {nulls} where error({refusal})")
