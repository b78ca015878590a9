from itertools import permutations

import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day

SNAPSHOT = {"write_disposition": "scd2", "primary_key": "id"}
VERSIONED = {**SNAPSHOT, "cursor": "u", "delete_flag": "gone"}


def test_the_history_is_the_same_in_any_order(db):
    changes = [{"id": 1, "u": 1, "xs": ["a"]}, {"id": 1, "u": 2, "gone": True}, {"id": 1, "u": 3, "xs": ["c"]}]
    for order in permutations(changes):
        db = db.fresh()
        for change in (*order, order[0]):
            db.load([change], **VERSIONED)
        history = "select value, _al_valid_from, _al_valid_to from t join t__xs x on x._al_root_id = t._al_id"
        assert db.rows(f"{history} order by 2") == [("a", 1, 2), ("c", 3, None)]


def test_validity_takes_the_cursors_type(db):
    db.load([{"id": 1, "u": day(2)}, {"id": 1, "u": day(1)}], **VERSIONED)
    (first, ended), (second, open_) = db.rows("select _al_valid_from, _al_valid_to from t order by 1")
    assert (first.day, ended, second.day, open_) == (1, second, 2, None)


def test_a_key_only_delete_ends_the_current_version_and_keeps_it(db):
    for rows in ([{"id": 1, "u": 1}], [{"id": 1, "gone": True}], [{"id": 1, "u": 1}]):
        db.load(rows, **VERSIONED)
    assert db.rows("select u, _al_valid_from, _al_valid_to from t") == [(1, 1, 1)]


def test_a_truncate_ends_every_current_version(db):
    db.load([{"id": 1, "u": 1}, {"id": 2, "u": 2}], **VERSIONED)
    assert db.load([al.Truncate(version=5)], **VERSIONED).rows_deleted == 2
    assert db.column("select _al_valid_to from t") == [5, 5]


def test_snapshots_version_changes_and_retire_missing_keys(db):
    db.load([{"id": 1, "v": "a"}, {"id": 2, "v": "a"}, {"id": 3, "v": "a"}], **SNAPSHOT)
    report = db.load([{"id": 1, "v": "a"}, {"id": 2, "v": "b"}], **SNAPSHOT)
    assert (report.rows_loaded, report.rows_skipped, report.rows_deleted) == (1, 1, 1)
    db.load([{"id": 3, "v": "a"}, {"id": 2, "v": "a"}], **SNAPSHOT)
    assert db.rows("select id, v, _al_valid_to is null from t order by id, _al_valid_from") == [
        (1, "a", False),
        (2, "a", False),
        (2, "b", False),
        (2, "a", True),
        (3, "a", False),
        (3, "a", True),
    ]
    db.load([], **SNAPSHOT)
    assert db.value("select count(*) from t where _al_valid_to is null") == 0


def test_compound_keys_do_not_run_together(db):
    db.load([{"a": 4, "b": 56}, {"a": 45, "b": 6}], write_disposition="scd2", primary_key=["a", "b"])
    assert db.value("select count(*) from t where _al_valid_to is null") == 2


def test_a_null_field_or_another_input_format_is_no_new_version(db):
    for data in ([{"id": 1}], [{"id": 1, "x": None}], pa.table({"id": [1]}), pa.table({"id": [1]})):
        db.load(data, **SNAPSHOT)
    assert db.value("select count(*) from t") == 1


def test_a_rejected_row_is_not_taken_for_a_missing_one(db):
    options = {**SNAPSHOT, "contract": al.Contract(data_type="discard_row")}
    db.load([{"id": 1, "n": 1}, {"id": 2, "n": 1}], **options)
    db.load([{"id": 1, "n": "bad"}], **options)
    assert db.column("select id from t where _al_valid_to is null") == [1]


def at(nanoseconds):
    return f"2024-03-01T12:00:00.000000{nanoseconds}Z"


@pytest.mark.parametrize("options", [{}, {"keep_omitted": True}], ids=["whole", "patches"])
@pytest.mark.parametrize("loads", [[[100, 200, 300]], [[300], [100], [200], [100, 300]]], ids=["together", "apart"])
def test_versions_within_one_microsecond_are_all_kept(db, loads, options):
    for load in loads:
        db.load([{"id": 1, "u": at(n), "n": n} for n in load], **VERSIONED, **options)
    assert db.rows("select n, _al_valid_to is null from t order by n") == [(100, False), (200, False), (300, True)]


@pytest.mark.parametrize("version", [{"u": at(200)}, {}], ids=["versioned", "key only"])
def test_a_deletion_keeps_its_place_within_a_microsecond(db, version):
    first, last = ({"id": 1, "u": at(n), "n": n} for n in (100, 300))
    for row in (first, {"id": 1, "gone": True, **version}, first):
        db.load([row], **VERSIONED)
    assert db.rows("select n, _al_valid_to is null from t") == [(100, False)]
    db.load([last], **VERSIONED)
    assert db.rows("select n, _al_valid_to is null from t order by n") == [(100, False), (300, True)]


def test_a_late_patch_keeps_its_place_within_a_microsecond(db):
    options = {**VERSIONED, "write_disposition": "merge", "keep_omitted": True}
    for row in ({"u": at(200), "a": "new"}, {"u": at(100), "a": "old", "b": "old"}):
        db.load([{"id": 1, **row}], **options)
    assert db.rows("select a, b from t") == [("new", "old")]
