"""`pipeline.query` reads, and does nothing else."""

import duckdb
import pytest

import asset_lib as al
from asset_lib.destinations.duckdb import version_1
from tests.destinations.lakes import on

COPY = "copy (select n from t) to 'mine.csv'"
LOG = "enable_logging(storage = 'file', storage_path = 'logs')"


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("working"))
    (folder / "mine.csv").write_text("n\n7\n")
    return folder


@on("duckdb", "parquet")
def test_duckdb_writes_no_file(db, folder):
    db.load([{"n": 1}])
    for sql in (
        COPY,
        f"with c as ({COPY}) select * from c",
        f"explain analyze {COPY}",
        f"/* é */ explain (analyze, format json) with c as ({COPY}) select 1",
        f"select 1; {COPY}",
        "export database 'exported'",
        "attach 'other.duckdb'",
        "with c as (delete from t returning n) from c",
        f"from {LOG}",
        f"from query($$from {LOG}$$)",
        f"from json_execute_serialized_sql(json_serialize_sql($$from {LOG}$$))",
        "from enable_profiling(format = 'json', save_location = 'mine.csv')",
        "from t, checkpoint()",
    ):
        with pytest.raises(
            al.Error, match=r"query (takes one select|only reads)|delete from base table|read-only|needs a SELECT"
        ):
            db.rows(sql)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"mine.csv": "n\n7\n"}


@on("duckdb", "parquet")
def test_duckdb_reads_in_every_way(db, folder):
    depth = 10 if version_1.is_installed() else 300  # 1.x would not finish planning the deeper one
    db.load([{"n": 1}])
    for sql in (
        "select 'copy' as copy from t; -- checkpoint()",
        """select n as "Name", '"Function": "checkpoint"' from t""",
        "(from t) union all (from t)",
        "from 'mine.csv'",
        "from query('from t'), range(n), unnest([n]), json_each('[1]')",
        "from information_schema.columns",
        "with c0 as (from t), "
        + ", ".join(f"c{n + 1} as (select n + 1 as n from c{n} group by all)" for n in range(depth))
        + f" from c{depth}",
        "show tables",
        "describe t",
        "summarize t",
        "explain (from t)",
        "explain analyze from t",
    ):
        assert db.rows(sql), sql


def test_a_duckdb_macro_does_not_hide_a_write_from_a_shared_connection(duck, folder):
    duck.load([{"n": 1}])
    with duckdb.connect(duck.pipeline().destination.path) as mine:
        mine.execute(
            f"create macro raw.logged() as table from {LOG}; create macro raw.ns() as table select n from raw.t"
        )
        assert duck.value("from ns()") == 1
        with pytest.raises(al.ConfigError, match="enable_logging"):
            duck.rows("from logged()")


@pytest.mark.skipif(version_1.is_installed(), reason="DuckDB 1.x cannot parse a COPY in a select")
def test_a_function_destination_reads_only(duck, folder):
    duck.load([{"n": 1}])
    pipeline = duck.pipeline().with_destination(al.destination(state=duck.url)(print))
    with pytest.raises(al.ConfigError, match="only reads"):
        pipeline.query(f"with c as ({COPY}) from c")


@on("postgres")
def test_postgres_changes_neither_files_nor_the_server(db):
    db.load([{"n": 1}])
    export, copy = "lo_export(1, 'exported')", "copy t to ''/nowhere/t.csv''"
    db.execute(
        f"set local search_path = {db.dataset}; create view exporting as select {export}; "
        f"create function dump() returns int language plpgsql as $$ begin execute '{copy}'; return 1; end $$; "
        "create function indirect() returns int language sql return (select count(*) from exporting)"
    )
    for sql in (
        "copy t to '/nowhere/t.csv'",
        "/* /* nested */ select */ copy (select 1) to program 'true'",
        "do $$ begin perform 1; end $$",
        "select 1; select 2",
        "explain analyze create table made as select 1",
        "explain (analyze) create table made as select 1",
        "checkpoint",
        f"select {export}",
        """select E'\\'', pg_catalog."lo_export" /* */ (1, 'exported')""",
        "select pg_drop_replication_slot('theirs')",
        f"select query_to_xml($$select {export}$$, true, true, '')",
        "table exporting",
        "select dump()",
        "select indirect()",
    ):
        with pytest.raises(al.ConfigError, match=r"query (takes one select|only reads)"):
            db.rows(sql)


@on("postgres")
def test_postgres_reads_in_every_way(db):
    db.load([{"n": 1}])
    db.execute(f"create function {db.dataset}.twice(n bigint) returns bigint language sql as 'select 2 * n'")
    for sql in (
        "select 'nextval(; %s' as copy, twice(n), random(), gen_random_uuid() from t; -- lo_export(",
        "(select n from t tablesample bernoulli (100)) union all (values (2))",
        "select pg_size_pretty(pg_total_relation_size('t')), clock_timestamp()",
        "select pid from pg_locks",
        "show timezone",
        "explain (table t)",
        "explain (analyze, format json) with c as (table t) table c",
    ):
        assert db.rows(sql), sql
