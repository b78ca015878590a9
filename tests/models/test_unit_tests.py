"""Given these rows, expect these rows. No destination is touched."""

import pytest

import asset_lib as al
from tests.models.folder import configured, loaded

MODEL = "select id, price * 2 as twice, cast(seen as date) as day from t where note is null"


def outcome(
    folder, expect, given="[{input: t, rows: [{id: 1, price: 2, seen: 2024-03-01T10:00:00Z}]}]", extra="", url=None
):
    folder.write({"u.yml": f"unit_tests: [{{name: u, model: m, given: {given}, expect: {expect}{extra}}}]"})
    return al.Pipeline("p", [loaded("t"), al.models(folder.path)], destination=url).unit_test()["m.u"]


@pytest.mark.parametrize(
    ("expect", "details"),
    [
        ("{rows: [{id: 1, twice: 4.0, day: 2024-03-01}]}", ()),
        ('{format: csv, rows: "twice,id\\n4,1"}', ()),
        ("{format: sql, rows: select 4 as twice}", ()),
        ("{rows: [{twice: 4.2}]}", ("missing: twice=4.2", "unexpected: twice=4")),
        ("{rows: [{id: 1}, {id: 1}]}", ("missing: id=1",)),
        ("{rows: []}", ("unexpected: id=1, twice=4, day='2024-03-01 00:00:00'",)),
    ],
)
def test_rows_are_compared_exactly(one, expect, details):
    result = outcome(one.write(m=MODEL), expect)
    assert (result.passed, result.details) == (not details, details)


def test_types_come_from_upstream_models(one):
    one.write(up="select cast('1' as text) as code, 1 as n", m="select length(code) as size from up")
    assert outcome(one, "{rows: [{size: 2}]}", "[{input: ref('up'), rows: [{code: 12}]}]").passed


def test_the_incremental_branch_is_tested_with_this(one):
    newer = "select id from t {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    one.write(m=configured(newer, materialized="incremental"))
    given = "[{input: t, rows: [{id: 1}, {id: 2}]}, {input: this, rows: [{id: 1}]}]"
    assert outcome(one, "{rows: [{id: 2}]}", given, ", overrides: {macros: {is_incremental: true}}").passed


def test_postgres_sql_needs_no_server(one):
    one.write(m="select id / 2 as half, id / 2.0 as exact, to_char(seen, 'YYYY') as year from t")
    assert outcome(one, "{rows: [{half: 0, exact: 0.5, year: '2024'}]}", url="postgresql://%2Fnowhere/none").passed


def test_postgres_divides_as_the_server_does(on_postgres):
    items = [
        *(
            "sum(id) / count(*)",
            "sum(cast(id as int)) / count(*)",
            "sum(distinct id) / 2",
            "sum(id) filter (where true) / 2",
        ),
        *(
            "sum(sum(cast(id as int))) over () / 2",
            "sum(id * 0.5) / 2",
            "max(id) / 4",
            "count(*) / 4",
            "max(total) / 4",
        ),
        *("round(max(id)) / 4", "trunc(max(id)) / 4", "sign(max(id)) / 2", "extract(year from date '2025-01-01') / 2"),
        *("sum(cast(id as float8)) / 2", "round(sum(id) / 8, 2)", "sum(id) % 2"),
        "sum(min(id)) over () / 2",
        *("sum(max(cast(id as int))) over () / 4", "sum(min(cast(id as int)) filter (where true)) over () / 2"),
        "sum(count(*) filter (where true)) over () / 4",
    ]
    listed = ", ".join(f"{item} as c{place}" for place, item in enumerate(items))
    on_postgres.write(m=f"select {listed} from t, (select sum(id) as total from t) s")
    on_postgres.run(loaded("t", {"id": 1}, {"id": 2}))
    (found,) = on_postgres.db.dicts("select * from m")
    expect = "{rows: [{" + ", ".join(f"{name}: {float(value)}" for name, value in found.items()) + "}]}"
    result = outcome(on_postgres, expect, "[{input: t, rows: [{id: 1}, {id: 2}]}]", url=on_postgres.db.url)
    assert float(found["c0"]) == 1.5 and result.passed, result.details


def test_a_python_model(one):
    one.write({"m.py": "def model(t): return t.select(['price'])"})
    assert outcome(one, "{rows: [{price: 2}]}").passed


@pytest.mark.parametrize(
    ("expect", "given", "message"),
    [
        ("{rows: []}", "[]", "m reads t, and the test gives no rows"),
        ("{rows: [{twise: 1}]}", "[{input: t, rows: [{price: 1}]}]", "Did you mean 'twice'"),
    ],
)
def test_a_wrong_unit_test_says_so(one, expect, given, message):
    result = outcome(one.write(m=MODEL), expect, given)
    assert not result.passed and message in result.details[0]
