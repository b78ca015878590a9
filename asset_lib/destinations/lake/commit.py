"""Turns what a session did into the log's next record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from asset_lib.destinations.base import LostRace
from asset_lib.destinations.interruption import raise_if_stopped
from asset_lib.destinations.lake.dataset import is_private
from asset_lib.destinations.lake.other_tools import check_new_columns, check_partitions, check_writable
from asset_lib.destinations.lake.record import Record
from asset_lib.destinations.lake.session import LakeSession, OpenTable
from asset_lib.destinations.lake.tables import Change, DataFile
from asset_lib.errors import DataError

_SMALL, _TINY = 32 * 2**20, 256 * 2**10
_FILES_TO_MERGE = 16


def commit(session: LakeSession, locks: Sequence[str], *, same_rows: bool = False) -> Record | None:
    """Returns the record, still to be published, or `None` if nothing changed."""
    dataset, head = session.pinned, session.pinned.record
    while changed := [table for table in session.opened.values() if _differs(session, table)]:
        if later := dataset.log.after(dataset.record)[head.number - dataset.record.number :]:
            _catch_up(session, head, later, locks)
            head = later[-1]
            continue
        for table in (table for table in changed if is_private(table.name)):
            for files in mergeable(table.files):
                session.merge_files(table, files)
        record = _record(session, head, changed, locks, same_rows)
        written = session.written
        needed = {file.path for table in changed for file in table.files}.intersection(written)
        dataset.store.flush(needed)
        raise_if_stopped()
        # If the answer is lost, the record may be there, and then its files must be.
        session.written = [path for path in written if path not in needed]
        if dataset.log.put(record):
            return record
        session.written = written
    return None


def _differs(session: LakeSession, table: OpenTable) -> bool:
    return table.changed or table.definition != session.stored.get(table.name, table.definition)


def _catch_up(session: LakeSession, head: Record, later: list[Record], locks: Sequence[str]) -> None:
    """Goes on after other writers' records, if those had other locks and other tables."""
    newest = later[-1]
    theirs = {name for record in later for name in record.changes}
    theirs |= {name for name, definition in newest.tables.items() if definition != head.tables.get(name)}
    theirs |= {name for name, files in newest.private_files.items() if files != head.private_files.get(name)}
    ours = [table for table in session.opened.values() if table.name in theirs]
    clashes = [table.name for table in ours if _differs(session, table) and not table.definition.shared]
    if clashes or any(set(locks) & set(record.locks) for record in later):
        raise LostRace(f"Other runs kept committing to the same tables of {session.dataset} first.")
    session.pinned.publish(newest)
    for table in (table for table in ours if table.definition.shared):
        session.redo(table, newest.private_files[table.name])


def _record(
    session: LakeSession, head: Record, changed: list[OpenTable], locks: Sequence[str], same_rows: bool
) -> Record:
    record = Record(head.number + 1, dict(head.tables), dict(head.private_files), {}, sorted(locks), published=False)
    for table in changed:
        folder = f"{session.draft_folder(table.name)}/"
        files = [replace(file, path=file.path.removeprefix(folder)) for file in table.files]
        record.tables[table.name] = table.definition
        if is_private(table.name):
            record.private_files[table.name] = files
        elif table.base or not table.definition.dropped:
            before = table.base.files if table.base else []
            old, new = set(before), set(files)
            record.changes[table.name] = Change(
                table.base and table.base.version,
                [file for file in files if file not in old],
                [file for file in before if file not in new],
                table.replaced,
                same_rows,
                table.keeps_rows,
            )
            _check_against_other_tools(session, table, record.changes[table.name])
    return record


def _check_against_other_tools(session: LakeSession, table: OpenTable, change: Change) -> None:
    """Before the commit, since a record that a table cannot take would hold up the whole dataset."""
    if not (table.base and table.base.layout):
        return
    name = f"{session.dataset}.{table.name}"
    check_writable(name, table.base, change)
    if before := session.pinned.record.tables.get(table.name):
        check_partitions(name, table.base.layout, before)
        check_new_columns(name, table.base, before, table.definition)
    for column in sorted(table.base.rules.required_columns & table.definition.columns.keys()):
        if session.has_null(table, change.added, column):
            raise DataError(
                f"Another tool has made {name}.{column} NOT NULL, and this load has rows without it. "
                "Fill it in, or drop that constraint."
            )
    if table.keeps_rows:
        latest = session.pinned.format.snapshot(table.name)
        if latest and set(latest.files) != set(table.base.files):
            raise LostRace(f"Another tool kept changing {name} while it was being rewritten.")


def mergeable(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """Groups of small files of one partition. A file joins only its equals in sum, so each row is rewritten rarely."""
    partitions: dict[object, list[DataFile]] = {}
    for file in sorted(files, key=lambda file: file.size):
        if file.size < _SMALL:
            partitions.setdefault(file.partition, []).append(file)
    for group in partitions.values():
        total = sum(file.size for file in group)
        while group and group[-1].size > max(_TINY, total / 4):
            total -= group.pop().size
        if len(group) >= _FILES_TO_MERGE:
            yield group
