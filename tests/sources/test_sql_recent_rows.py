"""Rows that appear below the cursor, with no open transaction to warn of them."""

# ruff: noqa: F811
from urllib.parse import urlsplit

import pytest

import asset_lib as al
from asset_lib.sources import sql_table
from asset_lib.sources.sql import recent_rows
from tests.sql_databases import lite, maria, open_transaction, pg, postgres_database, source  # noqa: F401

TABLE = "create table t (id int primary key, v text, state text)"
# A table is merged on its key, and a query is appended.
either_way = pytest.mark.parametrize("query", [None, "select * from t"])


@pytest.fixture(autouse=True)
def twenty_rows(monkeypatch):
    monkeypatch.setattr(recent_rows, "MOST_ROWS", 20)


def insert(ids, label="old"):
    return "insert into t values " + ", ".join(f"({n}, '{label} {n}', 'open')" for n in ids)


def loaded(duck, source, ids, **options):
    source.execute(f"{TABLE}; {insert(ids)}")
    (pipeline := duck.pipeline(sql_table(source.url, "t", cursor="id", **options))).run()
    return pipeline


@pytest.mark.parametrize(
    ("type_", "spelling"),
    [
        ("bigint", "{}"),
        ("decimal(9,2)", "0.{:02}"),
        ("timestamp", "'2024-03-01 10:00:{:02}'"),
        ("date", "'20{:02}-03-01'"),
        ("varchar(30)", "'2024-03-01T10:00:{:02}Z'"),
        ("varchar(30)", "'k{:02}'"),
    ],
)
def test_a_late_row_is_found_although_a_deletion_keeps_the_count(source, duck, type_, spelling):
    def add(*numbers):
        source.execute("insert into t values " + ", ".join(f"({n}, {spelling.format(n)})" for n in numbers))

    source.execute(f"create table t (id int, u {type_})")
    add(*(n for n in range(1, 25) if n != 18))
    pipeline = duck.pipeline(sql_table(source.url, "t", cursor="u"))
    pipeline.run()
    source.execute("delete from t where id = 19")
    add(18, 25)
    assert [pipeline.run()["t"].rows_read for _ in range(2)] == [3, 1]
    assert duck.column("select id from t order by id") == list(range(1, 26))


def test_a_late_commit_behind_a_foreign_table(postgres, pg, duck):
    with postgres_database(postgres) as far:
        far.execute("create table t (id serial); insert into t default values")
        url = urlsplit(far.url)
        pg.execute(
            "create extension postgres_fdw; create server s foreign data wrapper postgres_fdw "
            f"options (host '{url.hostname}', port '{url.port}', dbname '{url.path[1:]}');"
            f"create user mapping for public server s options (user '{url.username}', password '{url.password}');"
            "create foreign table t (id int) server s"
        )
        pipeline = duck.pipeline(sql_table(pg.url, "t", cursor="id"))
        with open_transaction(far, "insert into t default values"):
            far.execute("insert into t default values")
            assert pipeline.run()["t"].cursor == 3
        pipeline.run()
    assert duck.column("select id from t order by id") == [1, 2, 3]


def test_a_late_row_that_equals_a_loaded_one_is_appended(lite, duck):
    lite.execute("create table t (u int); insert into t values (1), (1), (2)")
    (pipeline := duck.pipeline(sql_table(lite.url, "t", cursor="u"))).run()
    lite.execute("insert into t values (1)")
    pipeline.run()
    assert duck.column("select u from t order by u") == [1, 1, 1, 2]


def test_more_late_rows_than_can_be_held_are_all_loaded(source, duck):
    pipeline = loaded(duck, source, [1, 400], query="select * from t")
    source.execute(insert(range(2, 400)))
    pipeline.run()
    assert duck.column("select id from t order by id") == list(range(1, 401))


def test_late_rows_that_may_go_back_further_than_is_checked_need_a_lookback(lite, duck):
    pipeline = loaded(duck, lite, range(0, 100, 2))
    lite.execute(insert(range(1, 99, 2)[:32]))
    with pytest.raises(al.ConfigError, match="Set lookback="):
        pipeline.run()
    duck.pipeline(sql_table(lite.url, "t", cursor="id", lookback=100)).run()
    assert duck.value("select count(*) from t") == 82


def test_nothing_below_the_initial_value_is_loaded(lite, duck):
    pipeline = loaded(duck, lite, [1, 5, 7], initial_value=5)
    lite.execute(insert([4, 6]))
    pipeline.run()
    assert duck.column("select id from t order by id") == [5, 6, 7]


@either_way
@pytest.mark.parametrize(("before", "after"), [(3, 1), (3, 5), (60, 2), (60, 45), (60, 150)])
def test_ids_that_start_again_are_refused(source, duck, query, before, after):
    pipeline = loaded(duck, source, range(1, before + 1), query=query)
    source.execute("delete from t")
    pipeline.run()
    source.execute(insert(range(1, after + 1), "new"))
    with pytest.raises(al.ConfigError, match="started its 'id' again"):
        pipeline.run()
    pipeline.reset_state()
    pipeline.run()
    assert duck.value("select count(*) from t where v like 'new%'") == after


@either_way
def test_ids_that_are_used_again_after_a_restore_are_merged_or_else_refused(lite, duck, query):
    pipeline = loaded(duck, lite, range(1, 31), query=query)
    lite.execute(f"delete from t where id > 25; {insert(range(26, 33), 'new')}")
    if query:
        with pytest.raises(al.ConfigError, match="set lookback=0"):
            pipeline.run()
        assert duck.pipeline(sql_table(lite.url, "t", cursor="id", query=query, lookback=0)).run()["t"].cursor == 32
    else:
        pipeline.run()
        assert duck.column("select id from t where v like 'new%' order by id") == list(range(26, 33))


@either_way
def test_ordinary_updates_and_deletes_raise_nothing_and_double_nothing(source, duck, query):
    pipeline = loaded(duck, source, range(1, 61), query=query)
    for change in (
        "delete from t where id > 55",
        "update t set state = 'done'",
        "update t set v = 'edited' where id in (55, 50, 41)",
        "delete from t where id < 48",
        "delete from t",
        insert([61]),
    ):
        source.execute(change)
        pipeline.run()
    assert duck.column("select id from t order by id") == list(range(1, 62))


def test_a_cursor_that_was_stored_without_fingerprints_goes_on(lite, duck):
    loaded(duck, lite, [1, 2, 4, 5], query="select * from t", lookback=0)
    pipeline = duck.pipeline(sql_table(lite.url, "t", cursor="id", query="select * from t"))
    lite.execute("delete from t where id = 5; update t set state = 'done'")
    assert pipeline.run()["t"].rows_read == 0
    lite.execute(insert([3]))
    assert pipeline.run()["t"].rows_read == 1
