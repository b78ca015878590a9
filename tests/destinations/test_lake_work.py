"""How much work a load does, counted in snapshots, manifests, files and statements."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.table
import pytest
from pyiceberg.table.update import SetSnapshotRefUpdate

from asset_lib.destinations import Rows
from asset_lib.destinations.lake import iceberg_snapshots, session
from asset_lib.destinations.lake.files import ParquetFiles
from tests.destinations.lakes import FORMATS, LAKES, MERGE, folder, live_files, on, outside
from tests.destinations.test_iceberg_settings import table
from tests.destinations.test_lake_commits import note

pytestmark = pytest.mark.slow


def calls(monkeypatch, owner, name):
    """The arguments of each call from now on."""
    made, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: made.append(given) or original(*given, **named))
    return made


@on("iceberg")
def test_a_commit_does_not_copy_the_history_at_each_step_yet_keeps_it(db, monkeypatch):
    note(db, 0, "t")
    with table(db) as iceberg:
        iceberg.transaction().set_properties({"write.metadata.previous-versions-max": "2"}).commit_transaction()
        iceberg.manage_snapshots().create_tag(iceberg.current_snapshot().snapshot_id, "first").commit()
    copies = calls(monkeypatch, pyiceberg.table, "update_table_metadata")
    for number in (1, 2, 3):
        note(db, number, "t")
    assert {(len(metadata.snapshots), len(metadata.snapshot_log)) for metadata, *_ in copies} == {(1, 0)}
    with table(db) as iceberg:
        assert [len(iceberg.scan(snapshot_id=each.snapshot_id).to_arrow()) for each in iceberg.history()] == [
            1,
            2,
            3,
            4,
        ]
        assert iceberg.refs().keys() == {"main", "first"}
    assert len(list(folder(db).glob("metadata/*.metadata.json"))) == 3


@on("iceberg")
@pytest.mark.parametrize("splits", [[], ["id"]], ids=["merges of one file", "a partition each"])
def test_manifests_do_not_pile_up(db, monkeypatch, splits):
    monkeypatch.setattr(iceberg_snapshots, "_MANIFESTS_TO_MERGE", 3)
    ids = [0, 1, 2, 3, 4, 1] if splits else [0] * 5
    rows = [{"id": id_, "n": number} for number, id_ in enumerate(ids)]
    for row in rows:
        db.load([row], **MERGE, file_partitions=splits)
    with table(db) as iceberg:
        for number, snapshot in enumerate(iceberg.snapshots(), 1):
            earlier = [
                each for each in snapshot.manifests(iceberg.io) if each.added_snapshot_id != snapshot.snapshot_id
            ]
            assert len(earlier) <= (2 if splits else 0)
            found = iceberg.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
            assert sorted((row["id"], row["n"]) for row in found) == sorted(
                {row["id"]: row["n"] for row in rows[:number]}.items()
            )
    assert outside(db) == db.records()


@on("iceberg")
def test_manifests_stay_apart_on_request(db, monkeypatch):
    monkeypatch.setattr(iceberg_snapshots, "_MANIFESTS_TO_MERGE", 2)
    note(db, 0, "t")
    with table(db) as iceberg:
        iceberg.transaction().set_properties({"commit.manifest-merge.enabled": "false"}).commit_transaction()
    note(db, 1, "t")
    note(db, 2, "t")
    with table(db) as iceberg:
        assert len(iceberg.current_snapshot().manifests(iceberg.io)) == 3


@on("iceberg")
def test_the_main_branch_keeps_its_own_retention(db, monkeypatch):
    note(db, 0, "t")
    with table(db) as iceberg:
        current = iceberg.current_snapshot().snapshot_id
        keep = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=current, min_snapshots_to_keep=9)
        iceberg.catalog.commit_table(iceberg, (), (keep,))
    monkeypatch.setattr(iceberg_snapshots, "_KEPT_SNAPSHOTS", 1)
    monkeypatch.setattr(iceberg_snapshots, "_KEPT_MILLISECONDS", 0)
    note(db, 1, "t")
    with table(db) as iceberg:
        assert (len(iceberg.snapshots()), iceberg.refs()["main"].min_snapshots_to_keep) == (2, 9)


@on(*LAKES)
def test_a_constant_column_is_not_read_and_is_stored_as_any_text_is(db):
    columns, text = {"_al_id": "bigint", "label": "text"}, 'it\'s "é"'
    plain, constant = (
        Rows.of(columns, [{"_al_id": 1, "label": text}]),
        Rows(columns, Rows.of(columns, [{"_al_id": 2, "label": "unread"}]).batches, constants={"label": text}),
    )
    with db.pipeline().destination.write(db.dataset, ["t"]) as writer:
        writer.create_table("t", columns)
        writer.append("t", plain)
        writer.append("t", constant)
    assert outside(db) == db.records() == [{"label": text}] * 2
    first, second = map(pq.read_metadata, live_files(db))
    assert {str(each.schema.column(1).logical_type) for each in (first, second)} == {"String"}
    assert {each.row_group(0).column(1).statistics.min for each in (first, second)} == {text}


@on(*FORMATS)
@pytest.mark.parametrize("together", [True, False])
def test_a_merge_rewrites_its_partitions_in_one_statement_and_keeps_their_files_apart(db, monkeypatch, together):
    rows = [{"id": n, "part": ["a", "it's", None][n % 3], "text": "old"} for n in range(60)]
    for half in (rows[:30], rows[30:]):
        db.load(half, **MERGE, file_partitions="part")
    changed = sorted(random.Random(1).sample(range(60), 25))
    if not together:
        monkeypatch.setattr(session, "_REWRITTEN_BYTES", 0)
    writes = calls(monkeypatch, ParquetFiles, "write")
    db.load([rows[n] | {"text": "new"} for n in changed], **MERGE)
    assert sum("part" in definition.columns for _, definition, *_ in writes) == 1 + (2 if together else 6)
    expected = [(n, row["part"], "new" if n in changed else "old") for n, row in enumerate(rows)]
    assert sorted((row["id"], row.get("part"), row["text"]) for row in outside(db)) == expected
    files = [pq.ParquetFile(path).read().to_pydict() for path in live_files(db)]
    assert [len({n < 30 for n in each["id"]}) for each in files if "old" in each["text"]] == [1] * 6


@on("parquet")
def test_a_column_of_many_repeated_values_keeps_its_dictionary(db):
    db.load(pa.table({"customer": [f"customer {n % 15_000}" for n in range(120_000)]}))
    (group,) = (pq.read_metadata(path).row_group(0) for path in folder(db).glob("*.parquet"))
    (column,) = (each for each in group.to_dict()["columns"] if each["path_in_schema"] == "customer")
    assert column["has_dictionary_page"]
