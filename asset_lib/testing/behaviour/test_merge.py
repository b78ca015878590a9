from itertools import permutations

import pytest

import asset_lib as al

MERGE = {"write_disposition": "merge", "primary_key": "id", "cursor": "u"}
FEED = {**MERGE, "delete_flag": "gone"}
SPELLINGS = [("2024-01-01T00:00:00Z", None), (1, 0), ("true", "0000-00-00 00:00:00")]
PATCHES = {**FEED, "keep_omitted": True}


def test_the_highest_version_in_a_batch_wins_with_its_children(db):
    report = db.load([{"id": 1, "u": 2, "xs": ["new"]}, {"id": 1, "u": 1, "xs": ["old"]}], **MERGE)
    assert (db.records(), db.records("t__xs")) == ([{"id": 1, "u": 2}], [{"value": "new"}])
    assert (report.rows_loaded, report.rows_skipped) == (1, 1)


def test_with_no_cursor_the_later_arrival_wins(db):
    options = {"write_disposition": "merge", "primary_key": "id"}
    db.load([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}, {"id": 2, "v": "a"}], **options)
    db.load([{"id": 2, "v": "c"}], **options)
    assert db.rows("select id, v from t order by id") == [(1, "b"), (2, "c")]


@pytest.mark.parametrize("emptied", [{"xs": []}, {}])
def test_children_follow_their_parent(db, emptied):
    db.load([{"id": 1, "u": 1, "xs": [[1], [2]]}, {"id": 2, "u": 1, "xs": [[3]]}], **MERGE)
    db.load([{"id": 1, "u": 1, **emptied}], **MERGE)
    assert (db.value("select count(*) from t__xs"), db.records("t__xs__value")) == (1, [{"value": 3}])


def test_a_second_run_changes_nothing(db):
    rows = [{"id": n, "u": n, "xs": [{"a": [n]}]} for n in range(3)]
    db.load(rows, **MERGE)
    before = [db.dicts(f"select * from {table} order by _al_id") for table in ("t", "t__xs", "t__xs__a")]
    report = db.load(rows, **MERGE)
    assert [db.dicts(f"select * from {table} order by _al_id") for table in ("t", "t__xs", "t__xs__a")] == before
    assert (report.rows_loaded, report.rows_skipped, report.changed) == (0, 3, False)


def test_compound_and_nested_keys(db):
    options = {"write_disposition": "merge", "primary_key": ["orgId", "user.id"]}
    for org, user, v in ((4, 56, "a"), (45, 6, "b"), (4, 56, "c")):
        db.load([{"orgId": org, "user": {"id": user}, "v": v}], **options)
    assert db.rows("select org_id, user__id, v from t order by 1") == [(4, 56, "c"), (45, 6, "b")]


def test_a_key_stays_one_key_when_its_type_drifts(db):
    for key, v in ((1, "a"), ("x", "b"), ("1", "c"), ("x", "d")):
        db.load([{"id": key, "u": 1, "v": v}], **MERGE)
    assert db.column("select v from t order by v") == ["c", "d"]


def test_a_null_key_is_rejected_once(db):
    for _ in range(2):
        report = db.load([{"id": 1, "u": 1}, {"id": None, "u": 1}, {"u": 2}], **MERGE)
    assert (db.records(), report.rows_rejected) == ([{"id": 1, "u": 1}], 2)
    assert db.column("select reason from _al_rejected") == ["no value for the key id"] * 2


def test_the_version_may_be_another_field_than_the_cursor(db):
    db.load([{"id": 1, "u": 1, "rev": 7}], version="rev", **MERGE)
    report = db.load([{"id": 1, "u": 2, "rev": 6}], version="rev", **MERGE)
    assert (db.column("select rev from t"), report.cursor) == ([7], 2)


def test_a_deleted_row_is_not_brought_back_by_an_older_version(db):
    db.load([{"id": 1, "u": 1, "xs": [1]}, {"id": 2, "u": 1, "gone": False}], **FEED)
    report = db.load([{"id": 1, "u": 3, "gone": True}], **FEED)
    db.load([{"id": 1, "u": 2, "xs": [2]}], **FEED)
    assert (db.column("select id from t"), db.records("t__xs"), report.rows_deleted) == ([2], [], 1)
    db.load([{"id": 1, "u": 4}], **FEED)
    assert db.column("select id from t order by id") == [1, 2]


def test_a_delete_may_carry_only_the_key(db):
    db.load([{"id": 1, "u": 5}], **FEED)
    db.load([{"id": 1, "gone": True}], **FEED)
    db.load([{"id": 1, "u": 5}], **FEED)
    assert db.records() == []
    for _ in range(2):  # the retry must not delete what its first try wrote
        db.load([{"id": 1, "gone": True}, {"id": 1, "u": 6}], **FEED)
        assert db.column("select u from t") == [6]


@pytest.mark.parametrize(("set_", "unset"), SPELLINGS)
def test_spellings_of_the_delete_flag(db, set_, unset):
    db.load([{"id": 1, "u": 1, "gone": set_}, {"id": 2, "u": 1, "gone": unset}], **FEED)
    assert db.column("select id from t") == [2]


def test_omitted_fields_keep_their_values_in_any_order(db):
    changes = [
        {"id": 1, "u": 1, "a": "first", "b": "first", "c": {"x": 1, "y": 1}, "xs": [[1], [2]]},
        {"id": 1, "u": 2, "a": "second", "c": {"x": 2}},
        {"id": 1, "u": 3, "b": None},
    ]
    for order in permutations(changes):
        db = db.fresh()
        for change in order:
            db.load([change], **PATCHES)
        assert db.records() == [{"id": 1, "u": 3, "a": "second", "c__x": 2, "c__y": 1}]
        lists = "t join t__xs x on x._al_parent_id = t._al_id join t__xs__value v on v._al_parent_id = x._al_id"
        assert db.rows(f"select x._al_index, value from {lists} order by 1") == [(0, 1), (1, 2)]


def test_omitted_fields_are_kept_from_rows_stored_before_the_option(db):
    options = {"write_disposition": "merge", "primary_key": "id"}
    db.load([{"id": 1, "a": 1, "b": 1}], **options)
    db.load([{"id": 1, "a": 2}], keep_omitted=True, **options)
    db.load([{"id": 1, "c": 3}], keep_omitted=True, **options)
    assert db.records() == [{"id": 1, "a": 2, "b": 1, "c": 3}]


def test_a_versioned_truncate_deletes_only_what_came_before_it(db):
    db.load([{"id": 1, "u": 1}, {"id": 2, "u": 1}], **FEED)
    for _ in range(2):
        db.load([{"id": 3, "u": 2}, al.Truncate(version=3), {"id": 2, "u": 4}], **FEED)
    db.load([{"id": 1, "u": 1}], **FEED)
    assert db.rows("select id, u from t") == [(2, 4)]


def test_a_new_key_applies_or_is_refused(db):
    db.load([{"id": 1, "u": 1, "code": "a"}, {"id": 2, "u": 1, "code": "b"}], **MERGE)
    db.load([{"id": 3, "u": 1, "code": "a"}], **{**MERGE, "primary_key": "code"})
    assert db.column("select id from t order by id") == [2, 3]
    with pytest.raises(al.ConfigError, match="repeat or lack that key"):
        db.load([{"id": 4, "u": 1}], **{**MERGE, "primary_key": "u"})


def test_a_new_disposition_applies_or_is_refused(db):
    db.load([{"id": 1, "u": 1}])
    db.load([{"id": 1, "u": 2}], **MERGE)
    db.load([{"id": 1, "u": 3}])
    assert db.column("select u from t order by u") == [2, 3]
    with pytest.raises(al.ConfigError, match="repeat or lack that key"):
        db.load([{"id": 1, "u": 4}], **MERGE)
    with pytest.raises(al.ConfigError, match="full refresh"):
        db.load([{"id": 1, "u": 4}], **{**MERGE, "write_disposition": "scd2"})
    db.load([{"id": 1, "u": 5}], **{**MERGE, "write_disposition": "replace"})
    assert db.column("select u from t") == [5]


def test_omitted_fields_of_a_wide_sparse_feed(db):
    names = ["step", "fields", "holder", *(f"c{n}" for n in range(150))]
    db.load([{"id": 1, "u": n, name: n + 77} for n, name in enumerate(names)], **PATCHES)
    assert db.records() == [{"id": 1, "u": 152, **{name: n + 77 for n, name in enumerate(names)}}]


def test_a_discarded_value_counts_as_omitted(db):
    for row in ({"u": 1, "n": 1}, {"u": 2, "n": "bad"}):
        db.load([{"id": 1, **row}], contract=al.Contract(data_type="discard_value"), **PATCHES)
    assert db.records() == [{"id": 1, "u": 2, "n": 1}]


def test_a_backfill_with_no_cursor_goes_by_the_tables_version(db):
    db.load([{"id": 1, "u": 5}, {"id": 2, "u": 5, "gone": True}], **FEED)
    old = [{"id": 1, "u": 1}, {"id": 2, "u": 1}, {"id": 3, "u": 1}]
    for _ in range(2):
        db.load(old, "backfill", table_name="t", write_disposition="merge", primary_key="id")
    db.load([{"id": 4, "u": 1}], "extra", table_name="t")
    db.load([{"id": 2, "u": 4}], **FEED)
    assert db.rows("select id, u from t order by id") == [(1, 5), (3, 1), (4, 1)]
    with pytest.raises(al.ConfigError, match="same primary_key and version"):
        db.load([{"id": 1, "rev": 1}], "other", table_name="t", **{**MERGE, "cursor": "rev"})


def test_a_resource_that_drops_its_cursor_goes_by_arrival(db):
    db.load([{"id": 1, "u": 5}], **MERGE)
    db.load([{"id": 1, "u": 1}], write_disposition="merge", primary_key="id")
    assert db.column("select u from t") == [1]


@pytest.mark.parametrize("renamed", [{"ident": 1, "u": 2}, {"id": 1, "updated": 2}])
def test_a_key_or_cursor_that_the_source_renames_is_an_error(db, renamed):
    db.load([{"id": 1, "u": 1}], **MERGE)
    assert db.load([{"id": 2}], **MERGE).rows_loaded == 1
    with pytest.raises(al.ConfigError, match="no record has"):
        db.load([renamed], **MERGE)


@pytest.mark.parametrize("options", [MERGE, FEED], ids=["plain", "feed"])
def test_versions_that_differ_only_in_nanoseconds(db, options):
    rows = {n: {"id": 1, "u": f"2024-03-01T12:00:00.000000{n}Z", "n": n} for n in (100, 200, 300)}
    for load, newest in (([200, 100], 200), ([100], 200), ([300], 300), ([200], 300)):
        db.load([rows[n] for n in load], **options)
        assert db.column("select n from t") == [newest]


def test_a_retried_delete_with_no_version_spares_the_fields_that_came_after_it(db):
    options = {**FEED, "keep_omitted": True}
    db.load([{"id": 1, "u": 1, "a": "before"}], **options)
    for _ in range(2):
        db.load([{"id": 1, "gone": True}, {"id": 1, "u": 8, "b": "after"}, {"id": 1, "u": 10}], **options)
        assert db.rows("select u, a, b from t") == [(10, None, "after")]
    db.load([{"id": 1, "u": 11}], **options)
    assert db.rows("select u, a, b from t") == [(11, None, "after")]
