"""What the source server, its schema and other destinations do to a captured table, and we to them."""

# ruff: noqa: F811
import shutil
import subprocess
from functools import partial

import pytest

import asset_lib as al
from asset_lib import codec
from asset_lib.sources import postgres_changes, sql_table
from asset_lib.sources.postgres_changes.slot import ReplicationSlot
from asset_lib.testing.warehouse import Warehouse
from tests.servers import running_postgres, running_postgres_18
from tests.sources.test_changes import TABLE, assert_equal, copy_of
from tests.sql_databases import as_reader, pg, postgres_database  # noqa: F401

HISTORY = "select v from t where id = 1 order by _al_valid_from"


@pytest.fixture(scope="module")
def postgres_18():
    with running_postgres_18("fsync=off") as server:
        yield server


@pytest.fixture
def pg18(postgres_18):
    with postgres_database(postgres_18) as database:
        yield database


def slots(pg):
    return [
        name for (name,) in pg.execute("select slot_name from pg_replication_slots where database = current_database()")
    ]


def forget_owner(pg, db):
    """Leaves the state and the publication as the first release wrote them."""
    (name,) = slots(pg)
    pg.execute(f"comment on publication {name} is null")
    content = codec.decode(db.value("select content from _al_state"))
    content["state"] = {key: content["state"][key] for key in ("lsn", "slot", "published", "key", "shape")}
    db.execute(f"update {db.dataset}._al_state set content = '{codec.encode(content)}'")


@pytest.mark.parametrize(("slot", "owner_recorded"), [(None, True), ("s", True), (None, False)])
def test_a_second_destination_leaves_the_first_its_history(pg, duck, caplog, slot, owner_recorded):
    pg.execute(TABLE)
    laptop, options = duck.fresh(), {"slot": slot, "write_disposition": "scd2"}
    copy_of(pg, duck, **options).run()
    if not owner_recorded:
        forget_owner(pg, duck)
    for change in "abc":
        pg.execute(f"update t set v = '{change}' where id = 1")
        copy_of(pg, laptop, **options).run()
    copy_of(pg, duck, **options).run()
    assert (duck.column(HISTORY), laptop.column(HISTORY)) == (["first", "a", "b", "c"], ["a", "b", "c"])
    assert len(slots(pg)) == 2 and "pg_drop_replication_slot" in caplog.text


def test_a_copied_warehouse_goes_on_with_a_slot_of_its_own(pg, tmp_path):
    pg.execute(TABLE)
    first, second = (Warehouse(f"duckdb:///{tmp_path}/{name}.duckdb", "raw") for name in ("a", "b"))
    copy_of(pg, first, write_disposition="scd2").run()
    shutil.copy(tmp_path / "a.duckdb", tmp_path / "b.duckdb")
    pg.execute("update t set v = 'a' where id = 1; update t set v = 'b' where id = 1")
    for db in (second, first):
        copy_of(pg, db, write_disposition="scd2").run()
        assert db.column(HISTORY) == ["first", "a", "b"]


def test_a_full_refresh_keeps_a_slot_whose_owner_was_never_recorded(pg, duck):
    pg.execute(TABLE)
    copy_of(pg, duck, slot="s").run()
    forget_owner(pg, duck)
    copy_of(pg, duck, slot="s").run(full_refresh=True)
    assert slots(pg) == ["s"]


def test_row_security_stops_a_snapshot_but_not_the_stream(pg, duck):
    pg.execute(f"{TABLE}; create publication s for table t; alter table t enable row level security")
    role, url = as_reader(pg, "replication")
    pipeline = duck.pipeline(postgres_changes(url, "t", slot="s"))
    with pytest.raises(al.ConfigError, match="BYPASSRLS"):
        pipeline.run()
    assert slots(pg) == []
    pg.execute(f"alter role {role} bypassrls")
    pipeline.run()
    pg.execute(f"alter role {role} nobypassrls; update t set v = 'streamed'")
    pipeline.run()
    assert_equal(pg, duck)
    for change in ("update t set id = 9 where id = 1", "alter table t add more int"):
        pg.execute(change)
        with pytest.raises(al.ConfigError, match="BYPASSRLS"):
            pipeline.run()
    assert duck.value("select count(big) from t") == 3


@pytest.mark.parametrize(("server", "kind"), [("pg", "stored"), ("pg18", "stored"), ("pg18", "virtual")])
def test_generated_columns_follow_their_inputs(request, duck, server, kind):
    pg = request.getfixturevalue(server)
    pg.execute(
        f"{TABLE}; alter table t add both_ text generated always as (v || '%' || left(big, 1)) {kind},"
        f"add size int generated always as (length(big)) {kind}, add pair int[] generated always as (array[id, 1]) "
        f"{kind}, add third numeric(5,2) generated always as (id / 3.0) {kind}"
    )
    pipeline = copy_of(pg, duck, excluded_columns=["big"])
    pipeline.run()
    pg.execute(
        "update t set v = 'new' where id = 1; update t set id = 7 where id = 2; insert into t values (4, 'x', 'y')"
    )
    assert pipeline.run()["t"].rows_read == 4
    assert_equal(pg, duck, "id, both_, size, third")
    assert duck.value("select pair from t where id = 7") == "[7,1]"


def test_postgres_18_can_still_update_a_table_whose_identity_has_a_generated_column(pg18, duck):
    pg18.execute(f"{TABLE}; alter table t replica identity full, add size int generated always as (length(v)) stored")
    for publication in ("select 1", "alter publication s set (publish_generated_columns = none)"):
        pg18.execute(publication)
        copy_of(pg18, duck, slot="s").run()
        pg18.execute("update t set v = v || '!'")
    copy_of(pg18, duck, slot="s").run()
    assert_equal(pg18, duck, "id, v, size")


@pytest.mark.parametrize(
    ("server", "change", "repair"),
    [
        ("pg", "drop constraint t_pkey", "add primary key (id)"),
        ("pg", "replica identity nothing", "replica identity default"),
        ("pg18", "replica identity full, add twice int generated always as (id * 2)", "replica identity default"),
    ],
)
def test_a_table_that_cannot_be_updated_while_published_is_withdrawn(request, duck, server, change, repair):
    pg = request.getfixturevalue(server)
    pg.execute(TABLE)
    copy_of(pg, duck).run()
    pg.execute(f"alter table t {change}")
    for message in ("taken out of the publication", "replica identity"):
        with pytest.raises(al.ConfigError, match=message):
            copy_of(pg, duck).run()
        pg.execute("update t set v = v || '!'")
    pg.execute(f"alter table t {repair}")
    copy_of(pg, duck).run()
    assert_equal(pg, duck)


def test_a_renamed_label_or_attribute_is_copied_again_but_a_new_label_is_not(pg, duck):
    pg.execute(
        "create type mood as enum ('ok'); create type pair as (a int);"
        "create table t (id int primary key, one mood, many mood[], p pair);"
        "insert into t values (1, 'ok', '{ok}', '(1)')"
    )
    pipeline = copy_of(pg, duck)
    pipeline.run()
    pg.execute("alter type mood add value 'sad'")
    assert pipeline.run()["t"].rows_read == 0
    pg.execute("insert into t values (2, 'ok', '{ok}', '(1)')")
    for change, name in [("mood rename value 'ok' to 'fine'", "a"), ("pair rename attribute a to b", "b")]:
        pg.execute(f"alter type {change}")
        pipeline.run()
        assert duck.rows("select one, many, p from t") == [("fine", '["fine"]', f'{{"{name}":1}}')] * 2


def test_a_key_that_is_only_spelt_anew_keeps_its_row(pg, duck):
    pg.execute(
        "create extension citext; create table t (n numeric, k citext, v int, primary key (n, k));"
        "insert into t values (1.0, 'a', 0), (2, 'b', 0), (3, 'c', 0)"
    )
    copy_of(pg, duck).run()
    pg.execute("update t set v = 1 where n = 3; update t set n = 1.00 where n = 1; update t set k = 'B' where n = 2")
    copy_of(pg, duck).run()
    assert duck.rows("select n, k from t order by n") == [(1, "a"), (2, "B"), (3, "c")]


def test_a_restored_server_is_copied_again_but_not_one_that_crashed(duck, monkeypatch):
    with running_postgres("fsync=off") as server, postgres_database(server) as pg:
        pg.execute(TABLE)
        pipeline = copy_of(pg, duck)
        pipeline.run()
        pg.execute("insert into t values (4)")
        with monkeypatch.context() as patched:
            patched.setattr(ReplicationSlot, "advance", lambda *_: None)  # as a crash may undo it
            pipeline.run()
        server.stop()
        subprocess.run(["cp", "-a", "data", "backup"], cwd=server.folder, check=True)
        server.start()
        pg.execute("insert into t values (5)")
        assert pipeline.run()["t"].rows_read == 1
        server.stop()
        shutil.rmtree(server.folder / "data")
        (server.folder / "backup").rename(server.folder / "data")
        server.start()
        pg.execute("insert into t values (6); create table filler as select generate_series(1, 20000)")
        pipeline.run()
        assert duck.column("select id from t order by id") == [1, 2, 3, 4, 6]


@pytest.mark.parametrize("source", [postgres_changes, partial(sql_table, cursor="u")], ids=["changes", "cursor"])
def test_a_retyped_key_and_a_respelt_column_stay_one_column_each(pg, duck, source):
    pg.execute("""create table t (id int primary key, "firstName" text, u int); insert into t values (1, 'Ann', 1)""")
    pipeline = duck.pipeline(source(pg.url, "t"))
    pipeline.run()
    pg.execute('alter table t alter id type text; alter table t rename "firstName" to first_name')
    pipeline.run()
    pg.execute("update t set first_name = 'Anna', u = 2; insert into t values ('01', 'Bo', 3)")
    pipeline.run()
    assert duck.rows("select id, first_name from t order by u") == [("1", "Anna"), ("01", "Bo")]


def test_a_latin_1_database_gives_the_same_text_by_snapshot_and_stream(postgres, duck):
    postgres.execute("create database latin encoding 'LATIN1' locale 'C' template template0")
    try:
        postgres.execute("create table t (city text primary key); insert into t values ('São')", "latin")
        pipeline = duck.pipeline(postgres_changes(postgres.url("latin"), "t"))
        pipeline.run()
        postgres.execute("insert into t values ('Køge')", "latin")
        pipeline.run()
    finally:
        postgres.execute("drop database latin with (force)")
    assert duck.column("select city from t order by city") == ["Køge", "São"]
