"""Rows of a transaction that is still open while a run reads."""

# ruff: noqa: F811
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

import asset_lib as al
from asset_lib.sources import sql_table
from asset_lib.sources.sql import late_commits, postgres_transactions
from tests.servers import running_postgres
from tests.sql_databases import Source, as_reader, maria, open_transaction, pg  # noqa: F401


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(postgres_transactions, "WAIT_SECONDS", 0)
    monkeypatch.setattr(late_commits, "WINDOW_WAIT_SECONDS", 0)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("pg", "timestamptz default now()"),
        ("pg", "timestamp default now() at time zone 'America/Denver'"),
        ("pg", "serial"),
        ("pg", "text default to_json(now()) #>> '{}'"),
        ("maria", "timestamp(6) default now(6)"),
        ("maria", "datetime(6) default (utc_timestamp(6) - interval 7 hour)"),
        ("maria", "int auto_increment unique"),
        ("maria", "varchar(30) default (utc_timestamp(6))"),
    ],
)
def test_a_late_commit_is_appended_once_by_a_role_that_cannot_see_other_sessions(request, duck, kind, column):
    source = request.getfixturevalue(kind)
    column = column.replace("default ", "default (") + ")" * ("default" in column)
    source.execute(f"create table t (id int, u {column}); insert into t (id) values (1)")
    pipeline = duck.pipeline(sql_table(as_reader(source)[1] if kind == "pg" else source.url, "t", cursor="u"))
    pipeline.run()
    with open_transaction(source, "insert into t (id) values (2)"):
        source.execute("insert into t (id) values (3)")
        pipeline.run()
    report = pipeline.run()["t"]
    assert duck.column("select id from t order by id") == [1, 2, 3]
    assert report.rows_loaded == 1
    if "text" not in column and "varchar" not in column:
        assert pipeline.run()["t"].rows_read == 1


@pytest.mark.parametrize("column", ["timestamptz default now()", "timestamp default timezone('Etc/GMT+7', now())"])
@pytest.mark.parametrize("sees_sessions", [True, False])
def test_a_transaction_that_writes_only_after_the_run_has_the_time_when_it_began(pg, duck, column, sees_sessions):
    pg.execute(f"create table t (id int primary key, v text, u {column}); insert into t values (1, 'first')")
    pipeline = duck.pipeline(sql_table(pg.url if sees_sessions else as_reader(pg)[1], "t", cursor="u"))
    with open_transaction(pg, "select 1") as execute:
        pg.execute("update t set v = 'quick', u = default")
        pipeline.run()
        execute("update t set v = 'slow', u = default; insert into t values (2, 'slow')")
    pipeline.run()
    assert duck.rows("select id, v from t order by id") == [(1, "slow"), (2, "slow")]


def test_the_cursor_moves_though_some_transaction_is_open_at_every_run(pg, duck):
    pg.execute("create table t (id serial primary key)")
    pipeline, insert = duck.pipeline(sql_table(pg.url, "t", cursor="id")), "insert into t default values"
    cursors = []
    for _ in range(3):
        with open_transaction(pg, insert):
            pg.execute(insert)
            cursors.append(pipeline.run()["t"].cursor)
    pipeline.run()
    assert (cursors, duck.column("select id from t order by id")) == ([None, 2, 4], [1, 2, 3, 4, 5, 6])
    assert "open_transactions" not in duck.value("select content from _al_state")


def test_a_prepared_transaction_holds_the_cursor(duck):
    with running_postgres("fsync=off", "max_prepared_transactions=1") as server:
        server.execute("create table t (id serial primary key)")
        server.execute("begin; insert into t default values; prepare transaction 'slow'")
        server.execute("insert into t default values")
        pipeline = duck.pipeline(sql_table(server.url(), "t", cursor="id"))
        pipeline.run()
        server.execute("commit prepared 'slow'")
        pipeline.run()
    assert duck.column("select id from t order by id") == [1, 2]


@pytest.mark.parametrize("kind", ["pg", "maria"])
def test_a_write_to_another_table_holds_no_id_back(request, duck, kind):
    source = request.getfixturevalue(kind)
    source.execute("create table t (id serial); create table other (id serial); insert into t values (1), (2)")
    with open_transaction(source, "insert into other values (default)"):
        assert duck.pipeline(sql_table(source.url, "t", cursor="id")).run()["t"].cursor == 2


def test_an_open_update_within_the_same_second_is_not_missed(maria, duck):
    maria.execute(
        "create table t (id int primary key, v text, u datetime);"
        "insert into t values (1, 'old', '2024-03-01 10:00:00'), (2, 'other', '2024-03-01 10:00:05')"
    )
    pipeline = duck.pipeline(sql_table(maria.url, "t", cursor="u"))
    with open_transaction(maria, "update t set v = 'new' where id = 1"):
        pipeline.run()
        assert duck.value("select v from t where id = 1") == "old"
    pipeline.run()
    assert duck.column("select v from t order by id") == ["new", "other"]


@pytest.mark.parametrize(("kind", "type_"), [("pg", "timestamptz"), ("maria", "timestamp(6)")])
def test_a_window_is_not_loaded_while_a_row_of_it_is_uncommitted(request, duck, kind, type_):
    source = request.getfixturevalue(kind)
    source.execute(f"create table t (id int, u {type_})")
    pipeline = duck.pipeline(sql_table(source.url, "t", partition_by="u"))
    with open_transaction(source, "insert into t values (1, current_timestamp(6))"):
        now = datetime.now(UTC)
        earlier, window = (al.Window(now - timedelta(hours=n + 1), now - timedelta(hours=n)) for n in (1, 0))
        pipeline.run(window=earlier)
        with pytest.raises(al.SourceError, match="when that transaction has ended") as caught:
            pipeline.run(window=window)
    assert (caught.value.retryable, pipeline.run(window=window)["t"].rows_loaded) == (True, 1)


def test_a_standby_holds_cursor_and_window_for_a_transaction_on_its_primary(duck):
    with running_postgres("fsync=off") as primary, running_postgres("fsync=off") as standby:
        primary.execute("create table t (id int, u timestamptz default now())")
        for server in (primary, standby):
            server.stop()
        shutil.rmtree(standby.folder / "data")
        subprocess.run(["cp", "-a", primary.folder / "data", standby.folder], check=True)
        (standby.folder / "data/standby.signal").touch()
        standby.password = primary.password
        standby.settings.append(f"primary_conninfo={primary.url()}")
        for server in (primary, standby):
            server.start()
        pipeline = duck.pipeline(sql_table(standby.url(), "t", cursor="u"))

        def load_once_it_has(rows):
            while standby.execute("select count(*) from t") != [(rows,)]:
                time.sleep(0.02)
            return pipeline.run()["t"]

        with open_transaction(Source(primary.url(), primary.execute), "insert into t values (1)"):
            primary.execute("insert into t values (2)")
            load_once_it_has(1)
            window = al.Window(datetime.now(UTC) - timedelta(hours=1), datetime.now(UTC))
            with pytest.raises(al.SourceError, match="when that transaction has ended"):
                pipeline.run(window=window)
        assert load_once_it_has(2).cursor is not None
        assert pipeline.run(window=window)["t"].rows_read == 2
        standby.execute("select pg_wal_replay_pause()")
        primary.execute("insert into t values (3)")
        while standby.execute("select pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn()") != [(True,)]:
            time.sleep(0.02)
        with pytest.raises(al.SourceError, match="has not replayed"):
            pipeline.run(window=al.Window(window.end, datetime.now(UTC)))
    assert duck.column("select id from t order by id") == [1, 2]


def test_ids_that_sessions_draw_in_blocks_need_a_lookback(pg, duck):
    pg.execute("create table t (id int generated always as identity (cache 20)); insert into t default values")
    with pytest.raises(al.ConfigError, match="CACHE above 1"):
        duck.pipeline(sql_table(pg.url, "t", cursor="id")).run()
    assert duck.pipeline(sql_table(pg.url, "t", cursor="id", lookback=100)).run()["t"].rows_loaded == 1
