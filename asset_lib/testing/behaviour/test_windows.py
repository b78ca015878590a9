from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day, days

DISPOSITIONS = [
    {"write_disposition": "append"},
    {"write_disposition": "replace"},
    {"write_disposition": "replace", "primary_key": "id"},
    {"write_disposition": "merge", "primary_key": "id"},
    {"write_disposition": "scd2", "primary_key": "id"},
    {"write_disposition": "scd2", "primary_key": "id", "cursor": "u"},
]
REPLACE = {"write_disposition": "replace", "partition_by": "u"}


@pytest.mark.parametrize("options", DISPOSITIONS, ids=str)
def test_windows_load_in_any_order_and_any_number_of_times(db, options):
    source = [{"id": n, "u": day(n), "xs": [n]} for n in (2, 5, 9)]
    reports = [db.load(source, partition_by="u", window=days(n), **options) for n in (5, 2, 5)]
    assert db.column("select id from t order by id") == db.column("select value from t__xs order by 1") == [2, 5]
    assert (reports[0].rows_loaded, reports[0].rows_skipped) == (1, 2)
    assert [report.changed for report in reports] == [True, True, False]
    assert reports[2].data_version == reports[0].data_version != reports[1].data_version


@pytest.mark.parametrize("disposition", ["merge", "replace"])
def test_a_backfill_does_not_overwrite_a_newer_version(db, disposition):
    options = {"write_disposition": disposition, "primary_key": "id", "cursor": "u"}
    db.load([{"id": 1, "u": day(5), "xs": ["new"]}], window=days(5), **options)
    report = db.load([{"id": 1, "u": day(2), "xs": ["old"]}], window=days(2), **options)
    assert (report.rows_loaded, report.rows_skipped) == (0, 1)
    assert [at.day for at in db.column("select u from t")] == [5]
    assert db.records("t__xs") == [{"value": "new"}]


@pytest.mark.parametrize(
    "spell",
    [day, lambda n: day(n)[:-1], lambda n: day(n)[:10], lambda n: date(2024, 3, n)],
    ids=["aware", "naive", "text", "date"],
)
@pytest.mark.parametrize("left", [[2], []])
def test_replacing_a_day_matches_the_source_and_leaves_other_days(db, left, spell):
    db.load([{"id": n, "u": spell(1 + n // 2), "xs": [n]} for n in range(5)], window=days(1, 3), **REPLACE)
    report = db.load([{"id": n, "u": spell(2), "xs": [n]} for n in left], window=days(2), **REPLACE)
    assert (
        db.column("select id from t order by id") == db.column("select value from t__xs order by 1") == [0, 1, *left, 4]
    )
    assert report.rows_deleted == 2 - len(left)


def test_a_window_is_half_open_and_a_row_with_no_value_is_rejected(db):
    rows = [
        {"u": "2024-03-02T00:00:00Z"},
        {"u": "2024-03-03T00:00:00Z"},
        {"u": "2024-03-03T00:30:00+01:00"},
        {"u": None},
    ]
    for _ in range(2):
        report = db.load(rows, window=days(2), **REPLACE)
    assert (report.rows_loaded, report.rows_skipped, report.rows_rejected) == (2, 1, 1)
    assert db.column("select record from _al_rejected") == ['{"u": null}']


@pytest.mark.parametrize("spell", [date.fromisoformat, str])
def test_a_date_belongs_to_the_day_of_the_windows_zone(db, spell):
    zone = ZoneInfo("America/New_York")
    source = [{"u": spell(f"2024-03-{n}"), "n": n} for n in (10, 11)]
    for n in (10, 11, 10):
        window = al.Window(datetime(2024, 3, n, tzinfo=zone), datetime(2024, 3, n + 1, tzinfo=zone))
        db.load([row for row in source if row["n"] == n], window=window, **REPLACE)
    assert db.column("select n from t order by n") == [10, 11]


def test_a_window_of_numbers(db):
    for start in (0, 10, 0):
        db.load([{"u": n} for n in (0, 9, 10, 20)], window=al.Window(start, start + 10), **REPLACE)
    assert db.column("select u from t order by u") == [0, 9, 10]


def test_skipped_rows_leave_no_trace_in_the_schema(db):
    db.load([{"u": day(1), "a": 1}, {"u": day(2), "a": "x", "b": [1]}], window=days(1), **REPLACE)
    assert db.dicts("select * from t")[0].keys() == {"u", "a", "_al_id", "_al_load_id"}
    assert "t__b" not in db.tables()


def test_a_resource_with_no_time_field_ignores_the_window(db):
    report = db.load(lambda ctx: [{"open": ctx.start is None}], write_disposition="replace", window=days(1))
    assert (db.records(), report.window) == ([{"open": True}], None)


@pytest.mark.parametrize("key", [{}, {"primary_key": "id"}])
def test_keyed_partitions_are_replaced_one_at_a_time(db, key):
    options = {"write_disposition": "replace", "partitioned": True, **key}
    for region, ids in (("eu", [1, 2]), ("us's", [1]), ("eu", [2])):
        db.load(lambda ctx, ids=ids: [{"id": n, "of": ctx.partition} for n in ids], partition=region, **options)
    assert db.rows('select _al_partition, "of", id from t order by 1') == [("eu", "eu", 2), ("us's", "us's", 1)]


def test_a_window_names_the_partition_of_a_report(db):
    for n in (1, 2, 1):
        db.load(lambda ctx: [{"total": 7}] if ctx.start and ctx.end else [], partitioned=True, window=days(n))
    assert db.column("select _al_partition from t order by 1") == ["2024-03-01", "2024-03-02"]


def test_each_partition_has_its_own_cursor(db):
    for region, value in (("eu", 10), ("us", 3)):
        db.load([{"u": value}], cursor="u", partitioned=True, partition=region)
    state = db.pipeline(al.resource([], name="t")).state()
    assert [(each["partition"], each["cursor"]) for each in state] == [("eu", 10), ("us", 3)]


def test_reading_the_partition_without_saying_so_is_refused(db):
    with pytest.raises(al.ConfigError, match="partitioned=True"):
        db.load(lambda ctx: [{"of": ctx.partition}], write_disposition="replace", partition="eu")


def test_the_last_instant_of_a_day_stays_in_that_day(db):
    last = [{"u": "2024-03-01T23:59:59.9999999Z"}]
    for n in (1, 1, 2):
        db.load(last, window=days(n), **REPLACE)
    assert len(db.records()) == 1


def test_a_key_and_a_window_together_make_the_partition(db):
    for region, n in (("eu", 1), ("eu", 2), ("us", 1), ("eu", 1)):
        db.load([{"total": 7}], write_disposition="replace", partitioned=True, partition=region, window=days(n))
    assert db.column("select _al_partition from t order by 1") == ["2024-03-01|eu", "2024-03-01|us", "2024-03-02|eu"]
    db.load([{"total": 1}], write_disposition="replace", partitioned=True, partition="eu", full_refresh=True)
    assert db.column("select _al_partition from t") == ["eu"]


def numbered(ctx):
    ctx.state["reads"] = ctx.state.get("reads", 0) + 1
    yield al.Checkpoint("begun")
    if not isinstance(ctx.start, datetime) and not ctx.checkpoint:
        yield from ({"u": n, "reads": ctx.state["reads"]} for n in (1, 2))


def test_a_source_that_cannot_use_a_time_for_its_numeric_cursor_is_read_without_the_window(db):
    report = db.load(numbered, cursor="u", window=days(1))
    assert (report.window, report.cursor) == (None, 2)
    assert db.rows("select u, reads from t order by u") == [(1, 1), (2, 1)]


def test_an_empty_first_window_loads_nothing_and_looks_at_the_source_once(db):
    starts, acknowledged = [], []

    def read(ctx):
        starts.append(ctx.start and ctx.start.day)
        while ctx.start is None:
            ctx.after_commit(lambda: acknowledged.append(True))
            yield {"u": day(9)}

    for n in (1, 2):
        report = db.load(read, cursor="u", window=days(n))
        assert (report.rows_read, report.cursor, report.window) == (0, None, days(n))
    assert (starts, acknowledged, db.records()) == ([1, None, 2], [], [])


def test_a_source_that_needs_its_window_may_have_an_empty_first_one(duck):
    assert duck.load(lambda ctx: [{"u": day(9)}][ctx.end.day :], cursor="u", window=days(1)).window == days(1)


def test_a_source_that_refuses_to_go_without_a_window_may_have_an_empty_first_one(duck):
    def read(ctx):
        if ctx.window is None:
            raise ValueError("a window is required")
        return []

    assert duck.load(read, cursor="u", window=days(1)).window == days(1)


def test_an_empty_first_window_fails_if_the_cursors_kind_cannot_be_learnt(duck):
    def read(ctx):
        if ctx.start is None:
            raise ConnectionError("no answer")
        return []

    with pytest.raises(ConnectionError, match="set initial_value"):
        duck.load(read, cursor="u", window=days(1))
    assert duck.load(read, cursor="u", initial_value="2024-01-01", window=days(1)).rows_read == 0
