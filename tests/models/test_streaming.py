"""Streaming tables."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import asset_lib as al
from asset_lib.destinations.duckdb.dialect import DuckDBDialect
from tests.models.folder import configured


def streaming(select, **settings):
    return configured(select, materialized="streaming_table", **settings)


def events(*numbers, **options):
    return al.resource([{"n": n} for n in numbers], name="t", **options)


def numbers(folder, table="m"):
    return [n for (n,) in folder.rows(table, "n")]


def test_each_load_is_read_once_through_views_child_tables_and_other_streams(each):
    each.write(
        staged="select n from t where n > 0",
        m=streaming("select * from staged"),
        chained=streaming("select n * 10 as n from m"),
        tags=streaming("select c.value as n from t__tags c join t on t._al_id = c._al_root_id", stream="t__tags"),
    )

    def tagged(*values):
        return al.resource([{"n": n, "tags": [n]} for n in values], name="t")

    assert each.actions(tagged(0, 1, 1))["m"] == "built from 1 load"
    each.run(tagged(2), select="t")
    for _ in range(2):
        report = each.run(tagged(1), run_id="retried")
    assert report["m"].action == "unchanged"
    assert (numbers(each), numbers(each, "chained")) == ([1, 1, 1, 2], [10, 10, 10, 20])
    assert numbers(each, "tags") == [0, 1, 1, 1, 2]


def test_a_load_with_an_earlier_id_and_clock_is_still_read(one, monkeypatch):
    one.write(m=streaming("select n from t")).run(events(1))
    monkeypatch.setattr("asset_lib.load.commit.new_load_id", lambda after: "0" * 27)
    assert one.actions(events(2))["m"] == "read 1 load"
    assert numbers(one) == [1, 2]


def test_racing_loads_and_readers(each):
    each.write(m=streaming("select n from t"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: each.run(events(n, -n)), range(1, 7)))
    assert numbers(each) == [*range(-6, 0), *range(1, 7)]


def test_a_failed_run_leaves_its_loads_unread(one):
    one.write(m=streaming("select n from t")).run(events(1))
    with pytest.raises(al.Error, match="nowhere"):
        one.write(m=streaming("select n from t", post_hook="select nowhere()")).run(events(2))
    assert one.write(m=streaming("select n from t")).actions(events(3))["m"] == "read 2 loads"
    assert numbers(one) == [1, 2, 3]


def test_other_tables_are_looked_up_as_they_are_when_a_row_is_read(one):
    one.write(m=streaming("select n * rate as n from t cross join rates", stream="t"))
    for rate in (10, 100):
        one.run(events(1), al.resource([{"rate": rate}], name="rates", write_disposition="replace"))
    assert numbers(one) == [10, 100]


@pytest.mark.parametrize("disposition", ["merge", "replace"])
def test_rows_that_can_arrive_again_need_a_key(each, disposition):
    def load(*pairs):
        rows = [{"id": key, "n": n} for key, n in pairs]
        return al.resource(rows, name="t", write_disposition=disposition, primary_key="id")

    with pytest.raises(al.ConfigError, match=f"written by {disposition}.*Add a unique_key"):
        each.write(m=streaming("select * from t")).run(load((1, 1), (2, 2)))
    each.write(m=streaming("select * from t", unique_key="id")).run(load((1, 1), (2, 2)))
    each.run(load((1, 5)))
    assert each.rows("m", "id, n") == [(1, 5), (2, 2)]
    each.run(load((3, 3)), select="t", full_refresh=True)
    each.run(load(), select="m")
    assert each.rows("m", "id, n") == [(1, 5), (2, 2), (3, 3)]


def test_a_replayed_row_is_read_although_its_id_is_old(one):
    def load(rows, mode):
        contract = al.Contract(columns=mode)
        return al.resource(rows, name="t", write_disposition="merge", primary_key="n", contract=contract)

    one.write(m=streaming("select n from t", unique_key="n")).run(load([{"n": 1}], "discard_row"))
    one.run(load([{"n": 2, "new": 1}, {"n": 3}], "discard_row"))
    one.pipeline(load([], "evolve")).replay()
    one.run(load([], "evolve"), select="m")
    assert numbers(one) == [1, 2, 3]


def test_without_a_key_it_stops_where_the_stream_lost_rows_or_was_made_anew(one):
    one.write(m=streaming("select n from t")).run(events(1, 2))
    one.execute("delete from $.t where n = 1")
    with pytest.raises(al.ConfigError, match="1 of the rows that it has read are gone"):
        one.run(events(3))
    one.write(m=streaming("select n from t", ignore_deletes=True)).run(events())
    one.run(events(2, 3), select="t", full_refresh=True)
    with pytest.raises(al.ConfigError, match="Run a full refresh of m too"):
        one.run(events())
    assert numbers(one) == [1, 2, 3]
    with pytest.raises(al.ConfigError, match="would drop 1 of its rows"):
        one.run(events(), select="m", full_refresh=True)
    one.run(events(), select="m", full_refresh=True, drop_history=True)
    assert numbers(one) == [2, 3]


@pytest.mark.parametrize(
    ("select", "problem"),
    [
        ("select n, count(*) from t group by 1", "group by"),
        ("with a as (select max(n) as n from t) select * from a", "an aggregate"),
        ("select row_number() over () from t", "a window function"),
        ("select distinct n from t", "distinct"),
        ("select n from t limit 1", "a limit"),
        ("select n from t union all select 1", "union with other rows"),
        ("select n from t union select n from t", "distinct"),
        ("select a.n from t a join t b using (n)", "with itself"),
        ("select n from t where n in (select n + 1 from t)", "a subquery"),
        ("select n from (select 1 as n) a left join t using (n)", "looks rows up"),
        ("select n from t full join (select 1 as n) a using (n)", "a full join"),
        ("select n from t join t__tags using (n)", "Say whose loads"),
        ("select 1", "must read a loaded table"),
    ],
)
def test_a_select_that_depends_on_batches_is_refused_when_defined(one, select, problem):
    with pytest.raises(al.ConfigError, match=f"m.sql.*{problem}"):
        one.write(m=streaming(select)).pipeline(events())


def test_an_aggregate_that_only_the_engine_knows_is_refused(one):
    with pytest.raises(al.ConfigError, match="materialized_view"):
        one.write(m=streaming("select entropy(n) from t")).run(events(1))


def test_an_environment_reads_on_its_own_and_a_sample_leaves_no_gap(one):
    one.write(m=streaming("select n from t"), chained=streaming("select n from m")).run(events(1, 2, 3))
    for sample, count in ((2, 2), (None, 3)):
        developer = one.pipeline(events()).in_environment("dev", sample=sample)
        developer.run()
        assert developer.query("select * from chained").num_rows == count
    one.run(events(4))
    assert numbers(one, "chained") == [1, 2, 3, 4]


@pytest.mark.parametrize("settings", [{"unique_key": "n"}, {"ignore_deletes": True}])
def test_the_only_copy_of_a_row_is_dropped_only_on_request(one, settings):
    one.write(m=streaming("select n from t", **settings)).run(events(1, 2))
    assert one.actions(events(1, 2), full_refresh=True) == {"m": "built from 1 load"}
    one.execute("delete from $.t where n = 1")
    one.run(events(3))
    with pytest.raises(al.ConfigError, match="would drop 1 of its rows"):
        one.run(events(), select="m", full_refresh=True)
    with pytest.raises(al.ConfigError, match="rows that its stream has lost"):
        one.write(m="select n from t").run(events())
    assert numbers(one) == [1, 2, 3]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("edit", ["", "update $.t set n = 5", "update $.m set n = 5"])
def test_an_edit_is_seen_though_the_hash_function_changes_with_it(one, monkeypatch, key, edit):
    def load(number):
        return one.actions(al.resource([{"id": number, "n": number}], name="t"))["m"]

    one.write(m=streaming("select id, n from t", unique_key=key) if key else streaming("select id, n from t"))
    load(1)
    one.execute(*filter(None, [edit]))
    monkeypatch.setattr(DuckDBDialect, "checksum", "hash(row({}), 1)")
    if edit and not key:
        with pytest.raises(al.ConfigError, match="hash function has changed"):
            load(2)
        return
    assert load(2).startswith("read 2 loads again" if edit else "read 1 load")
    assert one.rows("m", "id, n") == one.rows("t", "id, n")
