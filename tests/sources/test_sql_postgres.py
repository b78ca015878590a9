# ruff: noqa: F811
import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.sources import sql_database, sql_table
from asset_lib.sources.sql import postgres as reader
from asset_lib.sources.sql import postgres_scan
from asset_lib.testing.warehouse import days
from tests import postgres_values as values
from tests.sql_databases import as_reader, pg  # noqa: F401


@pytest.mark.parametrize("query", [None, "select * from t"])
def test_values_arrive_exactly(pg, db, query):
    pg.execute(values.CREATE + ";" + "".join(map(values.insert, range(values.ROWS))))
    report = db.pipeline(sql_table(pg.url, "t", query=query)).run()["t"]
    assert values.main_types(report) == values.COLUMNS
    assert db.records() == [values.expected(row) for row in range(values.ROWS)]


def test_ranges_of_pages_read_one_snapshot_and_equal_the_plain_read(pg, monkeypatch):
    pg.execute(
        "create table t as select n as id, md5(n::text) as v, n / 8.0 as part from generate_series(1, 30000) n;"
        "update t set v = 'moved' where id % 7 = 0; delete from t where id % 11 = 0"
    )
    monkeypatch.setattr(reader, "PAGES_PER_CONNECTION", 10)
    monkeypatch.setattr(postgres_scan, "BATCH_BYTES", 50_000)
    plain = list(sql_table(pg.url, "t", connections=1).read(al.Context()))
    connect, opened = postgres_scan.dbapi.connect, []

    def write_then_connect(url):
        pg.execute("update t set v = 'later' where id % 3 = 0; insert into t values (0, 'later', 0)")
        opened.append(url)
        return connect(url)

    monkeypatch.setattr(postgres_scan.dbapi, "connect", write_then_connect)
    split = list(sql_table(pg.url, "t", connections=3).read(al.Context()))

    def rows(batches):
        return sorted((row for batch in batches for row in batch.to_pylist()), key=lambda row: row["id"])

    assert (len(opened), len(rows(plain))) == (3, 30000 - 30000 // 11)
    assert rows(split) == rows(plain)


def test_memory_holds_a_few_batches_however_long_the_table(pg, monkeypatch):
    monkeypatch.setattr(postgres_scan, "BATCH_BYTES", 1 << 20)
    query = "select repeat('x', 10000) as wide, n::numeric from generate_series(1, 3000) n"
    sizes = [batch.nbytes for batch in sql_table(pg.url, "t", query=query).read(al.Context())]
    assert max(sizes) < 2 << 20 and sum(sizes) > 30_000_000


def test_a_row_that_moves_to_another_window_is_not_doubled(pg, duck):
    pg.execute("create table t (id int primary key, u timestamptz); insert into t values (1, '2024-03-01 23:00Z')")
    pipeline = duck.pipeline(sql_table(pg.url, "t", partition_by="u"))
    pipeline.run(window=days(1))
    pg.execute("update t set u = '2024-03-02 23:00Z'")
    pipeline.run(window=days(2))
    assert [u.day for u in duck.column("select u from t")] == [2]


def test_an_infinite_cursor_value_is_kept_aside_and_does_not_end_the_loading(pg, duck):
    pg.execute("create table t (u timestamptz); insert into t values ('infinity')")
    pipeline = duck.pipeline(sql_table(pg.url, "t", cursor="u"))
    pipeline.run()
    pg.execute("insert into t values ('2024-03-01')")
    assert pipeline.run()["t"].rows_loaded == 1
    assert pipeline.rejected()["record"] == pa.chunked_array([['{"u": "infinity"}']])


def test_schemas_partitions_and_column_grants(pg, duck):
    role = f"{pg.url.rpartition('/')[2]}_reader"
    pg.execute(
        "create schema shop; create table shop.t (id int primary key, pin int) partition by range (id);"
        "create table shop.low partition of shop.t default; insert into shop.t values (1, 1234);"
        f"create role {role}; grant usage on schema shop to {role}; grant select (id) on shop.t to {role}"
    )
    assert list(duck.pipeline(sql_database(pg.url, schema="shop")).run()["shop"].tables) == ["t"]
    table = sql_table(f"{pg.url}?options=-crole%3D{role}", "t", schema="shop", excluded_columns=["pin"])
    duck = duck.fresh()
    duck.pipeline(table).run()
    assert duck.records() == [{"id": 1}]
    with pytest.raises(al.ConfigError, match="Give the schema apart"):
        duck.pipeline(sql_table(pg.url, "shop.t")).run()


def test_a_query_cannot_write(pg, duck):
    pg.execute("create sequence s")
    with pytest.raises(al.SourceError, match="read-only"):
        duck.pipeline(sql_table(pg.url, "t", query="select nextval('s')")).run()


@pytest.mark.parametrize("options", [{}, {"query": "select * from t"}, {"query": "select * from every_row()"}])
def test_row_security_fails_the_run_unless_it_is_meant(pg, duck, options):
    pg.execute(
        "create table t as select generate_series(1, 2) as id; create function every_row() returns setof t "
        "language plpgsql as 'begin return query select * from t; end'"
    )
    _, url = as_reader(pg)
    duck.pipeline(sql_table(url, "t", **options)).run()
    pg.execute("alter table t enable row level security; create policy first on t using (id = 1)")
    with pytest.raises(al.ConfigError, match="allow_row_security=True"):
        duck.pipeline(sql_table(url, "t", **options)).run()
    assert duck.column("select id from t order by id") == [1, 2]
    duck.pipeline(sql_table(url, "t", allow_row_security=True, **options)).run()
    assert duck.column("select id from t") == [1]


def test_a_policy_that_shows_every_row_needs_no_option(pg, duck):
    pg.execute("create table t as select generate_series(1, 2) as id; alter table t enable row level security")
    role, url = as_reader(pg)
    pg.execute(f"create policy tenant on t using (id = 1); create policy loader on t for select to {role} using (true)")
    assert duck.pipeline(sql_table(url, "t")).run()["t"].rows_loaded == 2
    pg.execute("create policy narrower on t as restrictive using (id = 1)")
    with pytest.raises(al.ConfigError, match="under row security"):
        duck.pipeline(sql_table(url, "t")).run()


def test_a_roles_statement_timeout_is_lifted_but_not_the_urls(pg, duck):
    role, url = as_reader(pg)
    pg.execute(f"alter role {role} set statement_timeout = '1h'")
    query = "select current_setting('statement_timeout') as timeout"
    for suffix, timeout in [("", "0"), ("?options=-cstatement_timeout%3D2h", "2h")]:
        duck.pipeline(sql_table(url + suffix, "t", query=query)).run()
        assert duck.value("select timeout from t") == timeout
