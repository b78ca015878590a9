"""The check that shows which periods of a model are out of date."""

from datetime import UTC, date, datetime

import pytest

import asset_lib as al
from asset_lib.models.build import late_rows
from asset_lib.models.build.evidence import Evidence
from asset_lib.testing.warehouse import day, days
from tests.models.folder import configured, loaded

DAILY = "select cast(seen as date) as day, sum(n) as n from t where {{ in_window('seen') }} group by 1"


def by_day(select=DAILY, **settings):
    return configured(select, partition_by="day", **settings)


def table(*pairs, name="t", **more):
    """Each pair is a day and a value."""
    return loaded(name, *({"seen": day(number), "n": n, **more} for number, n in pairs))


def late(folder, window, *resources, model="m"):
    """Runs a window, and gives the times that the check lists, or their days if the window is a day's number."""
    is_day = isinstance(window, int)
    check = folder.run(*resources, window=days(window) if is_day else window)[model].checks["late_rows"]
    assert check.passed or check.failures, check
    found = [] if check.passed else folder.rows(check.failures, "first_at")
    return [each.day if is_day else each for (each,) in found]


def test_a_replaced_input_shows_edits_deletions_and_both_ends_of_a_move(each):
    each.write(m=by_day())
    before = table((1, 10), (2, 20), (3, 30), (4, 40), (5, 50), (6, 60))
    assert late(each, None, before) == late(each, 7, before) == []
    after = table((1, 11), (4, 30), (4, 40), (5, 50), (6, 60), (7, 70), (8, 80))
    assert late(each, 7, after) == [1, 2, 3, 4]
    assert [late(each, number, after) for number in (3, 1, 4, 2)] == [[1, 2, 4], [2, 4], [2], []]
    assert [(each.day, n) for each, n in each.rows("m")] == [(1, 11), (4, 70), (5, 50), (6, 60), (7, 70)]


SHAPES = {
    "table": "select cast(seen as date) as day, * from stored",
    "view": "select cast(seen as date) as day, * from shown",
    "ctes": "with a as (select * from inlined), b(day, n) as (select seen, n from a) select * from b",
    "union": "select seen as day, n from other union all select seen, n from t",
    "join": "select seen as day, t.n from other full join t using (seen)",
    "calendar": (
        "select c.day, sum(n) as n from generate_series({{ window.start }}, {{ window.end }} - interval '1 day', "
        "interval '1 day') c(day) left join t on date_trunc('day', seen) = c.day group by 1"
    ),
    "window": "select {{ window.start }} as day, sum(n) as n from t where {{ in_window('seen') }}",
    "dynamic": "{% set _ = run_query('select 1') %}" + DAILY,
}


def test_the_input_is_followed_through_any_select(each):
    each.write(
        stored=configured("select seen, n, now() as built_at from t", materialized="table"),
        shown="select * from stored",
        inlined=configured("select * from t", materialized="ephemeral"),
        **{f"by_{name}": by_day(select) for name, select in SHAPES.items()},
    )
    python = (
        "config = {'materialized': 'incremental', 'partition_by': 'seen'}\ndef model(t):\n    return t.select(['seen'])"
    )
    each.write({"by_python.py": python})
    for number, pairs, expected in (
        (1, [(1, 1), (1, 2)], 0),
        (2, [(1, 1), (1, 2)], 0),
        (2, [(1, 1)], 1),
        (1, [(1, 1)], 0),
    ):
        report = each.run(table(*pairs), table((1, 0), name="other"), window=days(number))
        checks = {name: step.checks["late_rows"] for name, step in report.items() if name.startswith("by_")}
        assert len(checks) == len(SHAPES) + 1
        found = {name: (check.failed_rows, bool(check.failures)) for name, check in checks.items()}
        assert found == dict.fromkeys(checks, (expected, bool(expected))), checks


def test_a_row_counts_for_the_period_that_the_select_gives_it(each):
    each.write(m=by_day("select cast(to_timestamp(secs) + interval '2 day' as date) as day, n from t where n > 0"))

    def rows(*values):
        return loaded("t", *({"secs": int(datetime(2024, 3, 1, tzinfo=UTC).timestamp()), "n": n} for n in values))

    assert late(each, 3, rows(1)) == late(each, 4, rows(1, -1)) == []
    assert late(each, 4, rows(2)) == late(each, 1, rows(2)) == [3]
    assert late(each, 3, rows(2)) == []


def test_child_rows_belong_to_the_period_of_their_root(one):
    select = "select cast(seen as date) as day, i.price from t join t__items i on i._al_parent_id = t._al_id"
    one.write(m=by_day(select))
    assert late(one, 1, table((1, 1), items=[{"price": 5}])) == late(one, 2, table((1, 1), items=[{"price": 5}])) == []
    assert late(one, 2, table((1, 1), items=[{"price": 6}])) == [1]


def test_windows_may_end_within_an_hour(each):
    each.write(m=configured("select seen from t", partition_by="seen"))

    def at(minute):
        return datetime(2024, 3, 1, 9, minute, tzinfo=UTC)

    def run(start, *minutes):
        return late(each, al.Window(at(start), at(start + 10)), loaded("t", *({"seen": at(m)} for m in minutes)))

    assert run(0, 5, 15) == run(10, 5, 15, 25) == []
    assert run(20, 5, 15, 19, 25) == run(0, 5, 15, 19, 25) == [at(5)]
    assert run(10, 5, 15, 19, 25) == []
    assert run(0, 5, 15, 19, 25, 35) == []  # the rest of the latest hour is still to come


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("select seen as day, n from s", []),
        ("select * from (select seen as day, n from (select s.* from s) a) b", []),
        ("select seen as day, n from (select distinct * from s) a", [1]),
        ("select seen as day, n from (select * from s union select * from s) a", [1]),
        ("select seen as day, to_json(s) as whole from s", [1]),
        ("select seen as day, * from s", [1]),
    ],
)
def test_a_column_that_a_star_passes_on_counts_only_if_it_is_used(one, select, expected):
    one.write(m=by_day(f"with s as (select * from t) {select}"))
    assert late(one, 1, table((1, 1), note="a")) == []
    assert late(one, 2, table((1, 1), note="b")) == expected
    assert late(one, 2, table((1, 2), note="b")) == [1]


def test_a_new_type_of_period_does_not_clear_the_warning(one):
    one.write(m=by_day("select cast(seen as timestamp) as day, n from t"))
    assert late(one, 1, table((1, 1))) == []
    assert late(one, 2, table((1, 2))) == [1]
    one.write(m=by_day("select cast(seen as date) as day, n from t"))
    assert late(one, 3, table((1, 2))) == [1]
    assert late(one, 1, table((1, 2))) == []


def test_a_new_column_neither_hides_a_change_nor_looks_like_one(each):
    each.write(m=by_day("select cast(seen as date) as day, * from t"))
    assert late(each, None, table((1, 1), (2, 2))) == []
    changed = loaded("t", {"seen": day(1), "n": 1}, {"seen": day(2), "n": 3}, {"seen": day(3), "n": 3, "extra": 1})
    assert late(each, 3, changed) == late(each, 4, changed) == [2]


def test_deletes_or_all_changes_can_be_ignored(one):
    one.write(m=by_day(ignore_deletes=True), other=by_day(ignore_changes=True))
    assert late(one, None, table((1, 1), (2, 2))) == []
    assert late(one, 3, table((2, 5))) == [2]
    assert late(one, 3, table((2, 5)), model="other") == []
    with pytest.raises(al.ConfigError, match="ignore_deletes needs partition_by"):
        one.write(m=configured(DAILY, materialized="incremental", ignore_deletes=True)).pipeline(table())


def test_a_scan_that_fails_is_a_warning_and_the_model_is_built(each):
    rows = "select cast(d as date) as day from t where d <> 'never'"
    each.write(m=by_day(rows), other=by_day(f"with s as (select * from t) {rows.replace('from t', 'from s')}"))
    source = loaded("t", {"d": "never"}, {"d": "2024-03-01"}, columns={"d": "text"})
    report = each.run(source)
    assert report["m"].checks["late_rows"].passed
    assert "could not be checked" in report["other"].checks["late_rows"].details[0]
    assert not each.pipeline(source).test("other")["other"].checks["late_rows"].passed
    assert each.rows("other") == [(date(2024, 3, 1),)]


def test_a_large_input_is_not_scanned_for_each_window_of_a_backfill(one, monkeypatch):
    monkeypatch.setattr(Evidence, "is_large", lambda *_: True)
    one.write(m=by_day())
    assert late(one, 1, table((1, 1))) == late(one, 2, table((1, 5), (2, 2))) == []
    with monkeypatch.context() as later:
        later.setattr(late_rows, "SECONDS_BETWEEN_LARGE_SCANS", 0)
        assert late(one, 3, table((1, 5), (2, 2))) == [1]
    assert late(one, 4, table((1, 5), (2, 2))) == [1]
    assert late(one, 1, table((1, 5), (2, 2))) == []


def test_a_key_that_moves_to_a_later_window_leaves_nothing_late(each):
    each.write(m=configured("select id, seen from t", partition_by="seen", unique_key="id"))

    def run(window, **days_by_id):
        return late(each, window, loaded("t", *({"id": id_, "seen": day(n)} for id_, n in days_by_id.items())))

    assert run(1, a=1, b=1, c=1, d=1) == run(2, a=2, b=1, c=1, d=1) == run(3, a=2, b=1, c=1, d=1) == []
    assert run(3, a=2, b=4, c=1, d=1) == [1]
    assert run(4, a=2, b=4, c=1, d=1) == []
    assert run(5, a=5, b=4, c=5, e=2) == run(6, a=5, b=4, c=5, e=2) == [1, 2]  # d is gone, and e is late
    assert [run(number, a=5, b=4, c=5, e=2) for number in (1, 2)] == [[2], []]
    assert each.rows("m", "id") == [("a",), ("b",), ("c",), ("e",)]
