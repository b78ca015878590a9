"""A cursor never passes what has not been read."""

from datetime import UTC, date, datetime, timedelta

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day

MERGE = {"write_disposition": "merge", "primary_key": "id", "cursor": "u"}
FUTURE = "2204-03-01T12:00:00Z"


def since(rows, field="u"):
    def read(ctx):
        start = ctx.start.isoformat()[:19] if isinstance(ctx.start, date) else ctx.start
        return [row for row in rows if start is None or row[field] >= start]

    return read


@pytest.mark.parametrize(
    ("past", "future", "later"),
    [
        (day(1), FUTURE, day(2)),
        ("2024-03-01", "2204-03-01", "2024-03-02"),
        (1709254800, 7389507600, 1709341200),
        (1709254800, 1709254800000, 1709341200),
        (20240301, 22040301, 20240302),
    ],
    ids=["time", "day", "unix time", "milliseconds among seconds", "day as a number"],
)
def test_a_value_in_the_future_is_loaded_once_and_stops_no_later_load(db, past, future, later):
    rows = [{"updated": past}, {"updated": future}]
    db.load(since(rows, "updated"), cursor="updated")
    rows.append({"updated": later})
    db.load(since(rows, "updated"), cursor="updated")
    assert db.value("select count(*) from t") == 3


@pytest.mark.parametrize("form", ["{}-0{}", "{}-Q{}", "{}W0{}", "{}/03/0{}", "{}030{}T1200-a", "{}0{}", "{}03010{}"])
def test_text_or_a_number_that_spells_a_future_period_stops_no_later_load(db, form):
    def row(key, year, number):
        text = form.format(year, number)
        return {"id": key, "period": int(text) if text.isdecimal() else text}

    rows, options = [row(1, 2024, 1), row(2, 2204, 1)], {**MERGE, "cursor": "period"}
    assert db.load(since(rows, "period"), **options).cursor == rows[0]["period"]
    rows[1:] = [row(2, 2024, 2), row(3, 2024, 3)]
    assert db.load(since(rows, "period"), **options).cursor == rows[2]["period"]
    assert db.column("select period from t order by id") == [each["period"] for each in rows]


@pytest.mark.parametrize("form", ["%Y-%m", "%Y-%m-%d#zz", "%G-W%V", "4711-0042", "v9"])
def test_text_of_the_present_period_or_of_no_time_moves_the_cursor(db, form):
    value = datetime.now(UTC).strftime(form)
    assert db.load([{"u": value}], cursor="u").cursor == value


@pytest.mark.parametrize("name", ["id", "change_id", "change_number"])
def test_a_counter_is_not_taken_for_a_time(db, name):
    assert db.load([{name: 1709254800}, {name: 7389507600}], cursor=name).cursor == 7389507600


@pytest.mark.parametrize("name", ["published", "last_activity"])
def test_a_unix_time_in_the_future_is_known_without_other_values(db, name):
    options = {**MERGE, "cursor": name}
    assert db.load([{"id": 1, name: 7389507600}], **options).cursor is None
    assert db.load([{"id": 1, name: 1709254800}], **options).cursor == 1709254800
    assert db.column(f"select {name} from t") == [1709254800]


@pytest.mark.parametrize("options", [{}, {"keep_omitted": True}], ids=str)
def test_the_correction_of_a_future_version_wins(db, options):
    db.load([{"id": 1, "u": FUTURE, "v": "typo", "xs": [1]}, {"id": 2, "u": FUTURE}], **MERGE, **options)
    for _ in range(2):
        db.load([{"id": 1, "u": day(2), "v": "right", "xs": [2]}], **MERGE, **options)
        assert db.rows("select id, v, extract(year from u) from t order by id") == [(1, "right", 2024), (2, None, 2204)]
        assert db.records("t__xs") == [{"value": 2}]


def test_a_future_version_that_the_source_still_has_stays(db):
    rows = [{"id": 1, "u": FUTURE, "v": "planned"}, {"id": 1, "u": day(1), "v": "old"}]
    db.load(rows, **MERGE)
    assert not db.load(rows, **MERGE).changed
    assert db.column("select v from t") == ["planned"]


def test_a_slower_run_does_not_correct_what_was_loaded_since_it_began(db):
    db.load([{"id": 2, "u": FUTURE}], **MERGE)

    def slow():
        yield {"id": 1, "u": day(1), "v": "old"}
        db.load([{"id": 1, "u": FUTURE, "v": "new"}], **MERGE)

    db.load(slow, **MERGE)
    assert db.column("select v from t where id = 1") == ["new"]


def test_a_deletion_dated_in_the_future_can_be_corrected(db):
    db.load([{"id": 1, "u": FUTURE, "gone": True}], **MERGE, delete_flag="gone")
    db.load([{"id": 1, "u": day(2)}], **MERGE, delete_flag="gone")
    assert db.column("select id from t") == [1]


def test_a_history_keeps_a_corrected_future_version_as_never_valid(db):
    history = {**MERGE, "write_disposition": "scd2"}
    for when, value in ((day(1), "first"), (FUTURE, "typo"), (day(2), "right"), (day(3), "last")):
        db.load([{"id": 1, "u": when, "v": value}], **history)
    ends = db.rows("select v, extract(day from _al_valid_to), _al_valid_to = _al_valid_from from t order by u")
    assert ends == [("first", 2, False), ("right", 3, False), ("last", None, None), ("typo", 1, True)]


@pytest.mark.parametrize("hours", [0, -5, -9.5], ids="the source's clock is at UTC{:+}".format)
def test_the_cursor_does_not_pass_a_row_that_was_edited_behind_the_read(db, hours):
    def now():
        return datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=hours)

    missed = []

    def read():
        yield {"id": 1, "u": datetime(2024, 3, 1)}
        missed.append(now())
        yield {"id": 2, "u": now() + timedelta(microseconds=1)}

    cursor = db.load(read, **MERGE).cursor.replace(tzinfo=None)
    assert missed[0] - timedelta(minutes=5) < cursor <= missed[0]


def test_a_resumed_read_is_held_to_the_start_of_its_first_try(db):
    def read(ctx):
        if not ctx.checkpoint:
            yield {"id": 1, "u": day(1)}
            yield al.Checkpoint(1)
            raise RuntimeError("the source broke")
        yield {"id": 2, "u": edited + timedelta(microseconds=1)}

    with pytest.raises(RuntimeError):
        db.load(read, run_id="one", **MERGE)
    edited = datetime.now(UTC)
    assert db.load(read, run_id="one", **MERGE).cursor < edited


@pytest.mark.parametrize(
    ("value", "limit", "cursor"),
    [
        (9, 7, 7),
        (5, 7, 5),
        (day(9), day(7), datetime(2024, 3, 7, 12, tzinfo=UTC)),
        ("2024-03-09", day(7), date(2024, 3, 7)),
    ],
)
def test_a_source_can_limit_its_cursor(db, value, limit, cursor):
    assert db.load(lambda ctx: ctx.limit_cursor(limit) or [{"u": value}], cursor="u").cursor == cursor


def test_an_iterator_with_a_numeric_cursor_ignores_a_window_of_time(db):
    report = db.load(iter([{"u": 1}, {"u": 2}]), cursor="u", window=al.Window("2024-03-01", "2024-03-02"))
    assert (report.rows_loaded, report.window, report.cursor) == (2, None, 2)


def test_a_counter_ignores_a_window_of_time_from_its_first_run(db):
    def read(ctx):
        return [] if isinstance(ctx.start, datetime) else [{"event_id": 7}]

    assert db.load(read, cursor="event_id", window=al.Window("2024-03-01", "2024-03-02")).cursor == 7


def test_a_source_can_leave_its_cursor_where_it_is(db):
    db.load([{"u": 5}], cursor="u")
    assert db.load(lambda ctx: ctx.limit_cursor(None) or [{"u": 9}], cursor="u").cursor == 5


def test_a_later_read_of_current_rows_wins_even_with_a_lower_cursor_value(db):
    def load(data):
        db.pipeline(al.Resource(data, "t", gives_current_rows=True, **MERGE)).run()

    def slow():
        yield {"id": 1, "u": 6, "v": "stale"}
        load([{"id": 1, "u": 7, "v": "fresh"}])

    load([{"id": 1, "u": 5, "v": "first"}])
    load([{"id": 1, "u": 4, "v": "committed late"}])
    assert db.column("select v from t") == ["committed late"]
    load(slow)
    assert db.column("select v from t") == ["fresh"]
