"""Rows that appear below the cursor, with no open transaction to warn of them."""

# ruff: noqa: F811
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from urllib.parse import urlsplit

import pytest

import asset_lib as al
from asset_lib.definitions.context import NOTES
from asset_lib.sources import sql_table
from asset_lib.sources.sql import postgres_transactions, recent_rows
from asset_lib.state.position import Position
from tests.sql_databases import as_reader, lite, maria, open_transaction, pg, postgres_database, source  # noqa: F401

TABLE = "create table t (id int primary key, v text, state text)"
# A table is merged on its key, and a query is appended.
either_way = pytest.mark.parametrize("query", [None, "select * from t"])
SERIALS = {
    "pg": ("serial primary key", "truncate t restart identity"),
    "maria": ("int auto_increment primary key", "truncate t"),
    "lite": ("integer primary key autoincrement", "delete from t; delete from sqlite_sequence"),
}


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr(recent_rows, "FEWEST_ROWS", 4)  # so a first load notes 20
    monkeypatch.setattr(recent_rows, "MOST_ROWS", 100)


def insert(ids, label="old"):
    return "insert into t values " + ", ".join(f"({n}, '{label} {n}', 'open')" for n in ids)


def add(count, label="old"):
    return "insert into t (v) values " + ", ".join(f"('{label} {n}')" for n in range(count))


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
    def put(*numbers):
        source.execute("insert into t values " + ", ".join(f"({n}, {spelling.format(n)})" for n in numbers))

    source.execute(f"create table t (id int, u {type_})")
    put(*(n for n in range(1, 25) if n != 18))
    pipeline = duck.pipeline(sql_table(source.url, "t", cursor="u"))
    pipeline.run()
    source.execute("delete from t where id = 19")
    put(18, 25)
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


def assert_refused_until_reset(duck, pipeline, new_rows):
    with pytest.raises(al.ConfigError, match="started its 'id' again"):
        pipeline.run()
    pipeline.reset_state()
    pipeline.run()
    assert duck.value("select count(*) from t where v like 'new%'") == new_rows


@either_way
@pytest.mark.parametrize(("before", "after"), [(3, 1), (60, 2), (60, 45)])
def test_ids_that_have_fallen_to_other_rows_are_refused(source, duck, query, before, after):
    pipeline = loaded(duck, source, range(1, before + 1), query=query)
    source.execute("delete from t")
    pipeline.run()
    source.execute(insert(range(1, after + 1), "new"))
    assert_refused_until_reset(duck, pipeline, after)


@pytest.mark.parametrize("kind", SERIALS)
@pytest.mark.parametrize("disposition", ["merge", "append"])
def test_a_counter_that_went_back_is_refused_but_deleted_rows_are_not(request, duck, kind, disposition):
    source, (key, restart) = request.getfixturevalue(kind), SERIALS[kind]
    source.execute(f"create table t (id {key}, v text); {add(60)}")
    (pipeline := duck.pipeline(sql_table(source.url, "t", cursor="id", write_disposition=disposition))).run()
    source.execute("delete from t where id > 5")
    pipeline.run()
    source.execute(f"{restart}; {add(59, 'new')}")
    assert_refused_until_reset(duck, pipeline, 59)


@either_way
@pytest.mark.parametrize("after", [59, 150])
def test_a_restarted_sequence_is_seen_by_a_role_that_cannot_read_it(pg, duck, query, after):
    pg.execute(f"create table t (id serial primary key, v text); {add(60)}")
    (pipeline := duck.pipeline(sql_table(as_reader(pg)[1], "t", cursor="id", query=query))).run()
    pg.execute("alter sequence t_id_seq as bigint")
    pipeline.run()
    pg.execute("update t set v = md5(v)")
    pg.execute("vacuum full t")
    pipeline.run()
    pg.execute(f"truncate t restart identity; {add(after, 'new')}")
    assert_refused_until_reset(duck, pipeline, after)


@either_way
@pytest.mark.parametrize("kept", [0, 25])
def test_rows_with_other_creation_times_are_other_rows(lite, duck, query, kept):
    lite.execute(f"{TABLE}; alter table t add created_at int")
    fill = "insert into t values " + ", ".join(f"({n}, '{{0}} {n}', 'open', {{1}}{n})" for n in range(1, 31))
    lite.execute(fill.format("old", 1))
    (pipeline := duck.pipeline(sql_table(lite.url, "t", cursor="id", query=query))).run()
    lite.execute(f"delete from t where id > {kept}; {fill.format('new', 2)} on conflict do nothing")
    if query or not kept:
        assert_refused_until_reset(duck, pipeline, 30 - kept)
    else:  # a restore, which a merge follows
        pipeline.run()
        assert duck.column("select id from t where v like 'new%' order by id") == list(range(26, 31))


@either_way
@pytest.mark.parametrize(
    "change",
    [
        "update t set v = replace(v, 'old', 'done') where id > 57",
        "update t set v = replace(v, 'old', 'anonymous')",
        "delete from t where id = 60; update t set v = replace(v, 'old', 'anonymous')",
    ],
)
def test_rewriting_all_that_tells_rows_apart_stops_nothing(source, duck, query, change):
    pipeline = loaded(duck, source, range(1, 61), query=query)
    for each in (change, insert([61])):
        source.execute(each)
        pipeline.run()
    # An append keeps both versions of the row at the cursor.
    assert duck.column("select id from t where id <> 60 order by id") == [*range(1, 60), 61]
    if not query:
        assert duck.value("select count(*) from t where id < 60 and v like 'old%'") == (57 if "done" in change else 0)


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


def test_the_rows_that_are_read_again_follow_how_many_arrive(lite, duck):
    pipeline, sizes = loaded(duck, lite, range(500)), []
    for ids in ([500], [501], [502], range(600, 680, 2), [700]):
        lite.execute(insert(ids))
        pipeline.run()
        (note,) = Position.decode(duck.value("select content from _al_state")).state[NOTES]["recent_rows"]
        sizes.append(len(note["fingerprints"]) // 4)
    assert sizes == [12, 8, 6, 44, 24]
    assert pipeline.state()[0]["state"] == {}
    lite.execute(insert([651]))
    assert pipeline.run()["t"].rows_loaded == 1


@contextmanager
def overtaken(warehouse, resource):
    """Starts a run that has read the source when the block begins, and commits when it ends."""
    has_read, may_commit = Event(), Event()

    def pause(report):
        if report.rows_read:
            has_read.set()
            assert may_commit.wait(30)

    with ThreadPoolExecutor() as threads:
        run = threads.submit(warehouse.pipeline(resource).run, on_progress=pause)
        try:
            assert has_read.wait(30)
            yield
        finally:
            may_commit.set()
        run.result()


@either_way
def test_runs_that_commit_in_reverse_order_succeed_and_leave_the_right_table(pg, db, query, monkeypatch):
    monkeypatch.setattr(recent_rows, "FEWEST_ROWS", 20)
    pipeline = loaded(db, pg, [1, 2, 5], query=query)
    pg.execute(f"{insert([3, 6])}; update t set v = 'first' where id = 2")
    with overtaken(db, sql_table(pg.url, "t", cursor="id", query=query)):
        pg.execute(f"{insert([4, 7, 8])}; update t set v = 'second' where id <= 2")
        pipeline.run()
    # Row 1 is again as the slower run saw it, and only the quicker run has seen row 7.
    pg.execute("update t set v = 'old 1' where id = 1; update t set v = 'edited' where id = 7")
    pipeline.run()
    assert db.column("select id from t order by id") == list(range(1, 9))
    if not query:
        assert db.rows("select id, v from t order by id") == pg.execute("select id, v from t order by id")
    assert pipeline.run()["t"].rows_read == 1


def test_racing_runs_succeed_while_a_transaction_holds_the_cursor(pg, db, monkeypatch):
    monkeypatch.setattr(postgres_transactions, "WAIT_SECONDS", 0)
    pg.execute("create table t (id serial, v text)")

    def write_and_load(_):
        pg.execute(add(2))
        db.pipeline(sql_table(pg.url, "t", cursor="id")).run()

    for _ in range(2):
        with open_transaction(pg, add(1)), ThreadPoolExecutor(3) as threads:
            list(threads.map(write_and_load, range(6)))
    write_and_load(None)
    assert db.column("select id from t order by id") == list(range(1, 29))
