"""Adds snapshots to an Iceberg table, at a cost that hardly grows with its history, and expires old ones."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import ManifestContent, ManifestFile
from pyiceberg.table import Table, Transaction
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import SetSnapshotRefUpdate, UpdatesAndRequirements
from pyiceberg.table.update.snapshot import _FastAppendFiles, _OverwriteFiles, _SnapshotProducer

_KEPT_SNAPSHOTS, _KEPT_MILLISECONDS = 200, 5 * 86_400_000
_MANIFESTS_TO_MERGE, _FILES_IN_SMALL_MANIFEST = 20, 100
_RETENTION = {"min_snapshots_to_keep", "max_snapshot_age_ms", "max_ref_age_ms"}


@contextmanager
def transaction_on(table: Table) -> Iterator[Transaction]:
    """pyiceberg copies all of the table's metadata at each step, so the steps see only the current snapshot.

    The catalog is told only of the changes, and applies them to its own whole copy.
    """
    whole, current = table.metadata, table.current_snapshot()
    table.metadata = whole.model_copy(
        update={"snapshots": [current] if current else [], "snapshot_log": [], "metadata_log": []}
    )
    try:
        with table.transaction() as transaction:
            yield transaction
            # By this, the commit finds the old metadata files to remove.
            table.metadata = table.metadata.model_copy(update={"metadata_log": whole.metadata_log})
    except BaseException as error:
        table.metadata = whole
        # A commit to another branch leaves main alone, but takes the sequence number.
        if isinstance(error, ValueError) and table.refresh().last_sequence_number >= whole.next_sequence_number():
            raise CommitFailedException(str(error)) from error
        raise


class _Producer(_SnapshotProducer[Any]):
    def commit(self) -> None:
        """Does not register with the transaction, which on a conflict would try again or delete the manifests.

        A retry would not see that another writer has applied the same record. And the manifests may be in use:
        a request that is sent again after its answer was lost conflicts with itself.
        """
        self._transaction._apply(*self._commit())

    def _process_manifests(self, manifests: list[ManifestFile]) -> list[ManifestFile]:
        """Every load reads every manifest. pyiceberg's overwrite keeps even those that list no live file."""
        own = [each for each in manifests if each.added_snapshot_id == self.snapshot_id]
        earlier = [each for each in manifests if each not in own and _live_files(each)]
        metadata = self._transaction.table_metadata
        small = [
            each
            for each in earlier
            if (each.content, each.partition_spec_id) == (ManifestContent.DATA, metadata.default_spec_id)
            and _live_files(each) < _FILES_IN_SMALL_MANIFEST
        ]
        if len(small) < _MANIFESTS_TO_MERGE or not _is_on(metadata.properties, "commit.manifest-merge.enabled"):
            return own + earlier
        with self.new_manifest_writer(metadata.spec()) as writer:
            for entry in (entry for each in small for entry in self.fetch_manifest_entry(each)):
                writer.existing(entry)
        return [*own, writer.to_manifest_file(), *(each for each in earlier if each not in small)]

    def _commit(self) -> UpdatesAndRequirements:
        """pyiceberg would move the main branch without the retention that its owner has set on it."""
        updates, requirements = super()._commit()
        main = self._transaction.table_metadata.refs.get("main")
        retention = {name: getattr(main, name, None) for name in _RETENTION}
        kept = (
            each.model_copy(update=retention) if isinstance(each, SetSnapshotRefUpdate) else each for each in updates
        )
        return tuple(kept), requirements


class Append(_Producer, _FastAppendFiles):
    def __init__(self, transaction: Transaction, marks: dict[str, str]) -> None:
        super().__init__(Operation.APPEND, transaction, transaction._table.io, snapshot_properties=marks)


class Overwrite(_Producer, _OverwriteFiles):
    def __init__(self, transaction: Transaction, marks: dict[str, str]) -> None:
        super().__init__(Operation.OVERWRITE, transaction, transaction._table.io, snapshot_properties=marks)


class Compaction(Overwrite):
    """A `replace` snapshot, which tells incremental readers that no row changed. pyiceberg has no call for one."""

    def _summary(self, *arguments: Any, **options: Any) -> Summary:
        return Summary(Operation.REPLACE, **super()._summary(*arguments, **options).additional_properties)


def _live_files(manifest: ManifestFile) -> int:
    """A manifest of format version 1 need not count them."""
    return sum(1 if count is None else count for count in (manifest.added_files_count, manifest.existing_files_count))


def _is_on(properties: Mapping[str, str], name: str) -> bool:
    return properties.get(name, "true").lower() == "true"


def expire_snapshots(table: Table) -> None:
    """Every commit writes the whole list of snapshots again, so it must not grow for ever."""
    properties, main = table.properties, table.refs()["main"]
    if not _is_on(properties, "gc.enabled"):
        return
    age = main.max_snapshot_age_ms or int(properties.get("history.expire.max-snapshot-age-ms", _KEPT_MILLISECONDS))
    kept = main.min_snapshots_to_keep or int(properties.get("history.expire.min-snapshots-to-keep", 0))
    kept = max(kept, _KEPT_SNAPSHOTS)
    old = {each.snapshot_id for each in table.snapshots() if each.timestamp_ms < time.time() * 1000 - age}
    parents = {each.snapshot_id: each.parent_snapshot_id for each in table.snapshots()}
    for name, ref in table.refs().items():
        # Another branch's history is its owner's to expire.
        depth = kept if name == "main" else None if ref.snapshot_ref_type == SnapshotRefType.BRANCH else 1
        old.difference_update(islice(_ancestry(ref.snapshot_id, parents), depth))
    if len(old) > kept // 10:
        with suppress(CommitFailedException, ValueError):  # another writer is at it
            table.maintenance.expire_snapshots().by_ids(list(old)).commit()


def _ancestry(snapshot: int | None, parents: Mapping[int, int | None]) -> Iterator[int]:
    """pyiceberg's `ancestors_of` searches all snapshots for each parent."""
    while snapshot is not None:
        yield snapshot
        snapshot = parents.get(snapshot)
