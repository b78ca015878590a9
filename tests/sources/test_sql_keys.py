"""Each source row is stored once."""

# ruff: noqa: F811
import pytest

import asset_lib as al
from asset_lib.sources import sql_database, sql_table
from tests.sql_databases import lite, maria, pg, source  # noqa: F401

KEYED = "create table t (id int primary key, u int); insert into t values (1, 1)"


def test_a_keyed_table_with_a_cursor_is_merged_unless_told_to_append(source, duck):
    source.execute(KEYED)
    table = sql_table(source.url, "t", cursor="u")
    pipeline = duck.pipeline(
        table,
        table.with_options(name="log", write_disposition="append"),
        table.with_options(name="mapped").add_map(lambda row: {**row, "more": 1}),
        table.with_options(name="keyless").add_map(lambda row: {"u": row["u"]}),
    )
    pipeline.run()
    source.execute("update t set u = 2")
    pipeline.run()
    stored = {name: duck.column(f"select u from {name} order by u") for name in pipeline.assets}
    assert stored == {"t": [2], "log": [1, 2], "mapped": [2], "keyless": [1, 2]}


def test_an_appended_table_goes_on_as_a_merge(lite, duck):
    lite.execute(KEYED)
    duck.pipeline(sql_table(lite.url, "t", cursor="u", write_disposition="append")).run()
    lite.execute("update t set u = 2")
    duck.pipeline(sql_table(lite.url, "t", cursor="u")).run()
    assert duck.records() == [{"id": 1, "u": 2}]


def test_versions_that_were_appended_stay_until_a_full_refresh(lite, duck, caplog):
    lite.execute(KEYED)
    for options in ({"write_disposition": "append"}, {"write_disposition": "append"}, {}):
        lite.execute("update t set u = u + 1")
        (pipeline := duck.pipeline(sql_table(lite.url, "t", cursor="u", **options))).run()
    assert duck.column("select u from t order by u") == [2, 3, 4]
    assert "already holds several versions" in caplog.text
    pipeline.run(full_refresh=True)
    lite.execute("update t set u = 5")
    pipeline.run()
    assert duck.column("select u from t") == [5]


def test_shards_that_share_a_table_keep_their_equal_ids(lite, duck):
    lite.execute(f"{KEYED}; create table other (id int primary key, u int); insert into other values (1, 2)")
    duck.pipeline(*(sql_table(lite.url, name, cursor="u", table_name="both") for name in ("t", "other"))).run()
    assert duck.column('select u from "both" order by u') == [1, 2]


@pytest.mark.parametrize(
    ("kind", "type_", "first", "later", "other"),
    [
        ("pg", "citext", "Bob", "bOB", "bob "),
        ("pg", "text collate blind", "Émile", "éMILE", "Emile"),
        ("maria", "varchar(9) collate utf8mb4_general_ci", "José", "JOSE ", "Josa"),
        ("maria", "varchar(9) collate utf8mb4_bin", "Bob", "Bob ", "bob"),
        ("maria", "varchar(9) character set latin1 collate latin1_general_ci", "Éa", "éA", "Ea"),
        ("lite", "text collate nocase", "Bobé", "BOBé", "BobÉ"),
    ],
)
def test_a_key_is_compared_as_its_source_compares_it(request, db, kind, type_, first, later, other):
    source = request.getfixturevalue(kind)
    if kind == "pg":
        source.execute("create extension citext")
        source.execute("create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    source.execute(
        f"create table t (k {type_} primary key, u int); insert into t values ('{first}', 1), ('{other}', 2)"
    )
    pipeline = db.pipeline(sql_table(source.url, "t", cursor="u"))
    pipeline.run()
    source.execute(f"update t set k = '{later}', u = 3 where u = 1")
    pipeline.run()
    assert db.rows("select k, u from t order by u") == [(other, 2), (later, 3)]


def test_a_key_that_the_source_does_not_keep_unique_is_compared_exactly(maria, duck):
    maria.execute("create table t (k varchar(9), u int); insert into t values ('a', 1), ('A', 2)")
    duck.pipeline(sql_table(maria.url, "t", cursor="u", primary_key="k")).run()
    assert duck.column("select k from t order by u") == ["a", "A"]


def test_each_row_of_inheriting_tables_and_partitions_is_copied_once(pg, duck):
    pg.execute(
        "create schema chunks; create table t (id int primary key); create table kid (more int) inherits (t);"
        "create table chunks.a () inherits (t); create table chunks.b () inherits (kid);"
        "create table grandkid () inherits (kid); create table p (id int) partition by range (id);"
        "create table part partition of p default; insert into p values (6); insert into t values (1);"
        "insert into chunks.a values (2); insert into kid values (3, 3); insert into chunks.b values (4);"
        "insert into grandkid values (5)"
    )
    tables = duck.pipeline(sql_database(pg.url)).run()["database"].tables
    stored = {name: duck.column(f"select id from {name} order by id") for name in tables}
    assert stored == {"t": [1, 2], "kid": [3, 4], "grandkid": [5], "p": [6]}
    assert duck.fresh().pipeline(sql_table(pg.url, "t")).run()["t"].rows_loaded == 5


def test_a_key_that_an_inheriting_table_repeats_is_refused(pg, duck):
    pg.execute(f"{KEYED}; create table kid () inherits (t); insert into kid values (2, 1)")
    pipeline = duck.pipeline(sql_table(pg.url, "t", cursor="u"))
    assert pipeline.run()["t"].rows_loaded == 2
    pg.execute("insert into kid values (1, 2)")
    with pytest.raises(al.ConfigError, match="repeat values of its key"):
        pipeline.run()
