"""What users have built on a loaded table outlives the changes that Postgres would refuse."""

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse

CHANGES = {"widening": {"write_disposition": "replace"}, "full-refresh": {"full_refresh": True}}


@pytest.fixture
def db(postgres):
    db = Warehouse(postgres.url(), "raw").fresh()
    db.load([{"id": 1, "n": 1, "secret": "a", "xs": [1]}])
    postgres.execute(f"create role {db.dataset}; grant usage on schema {db.dataset} to {db.dataset}")
    return db


@pytest.fixture
def sql(db, postgres):
    """Runs statements in the dataset. `{analyst}` is a role that may look into it."""
    return lambda text: postgres.execute(f"set search_path = {db.dataset}; {text.format(analyst=db.dataset)}")


@pytest.fixture(params=CHANGES)
def change(db, request):
    return lambda: db.load([{"id": 1, "n": 2.5, "secret": "b", "xs": [3.5]}], **CHANGES[request.param])


def may_select(db, relation, column):
    return db.value(f"select has_column_privilege('{db.dataset}', '{relation}', '{column}', 'select')")


def test_views_on_views_keep_their_owner_options_and_comment(db, sql, change):
    sql("""
        create view joined with (security_barrier) as select n, value from t join t__xs x on x._al_root_id = t._al_id;
        create view "On Top" as select j.n + j.value + t.id as total from joined j, t;
        comment on view joined is 'it''s mine'; comment on column joined.n is 'a number';
        grant select on joined, t to {analyst}; alter view "On Top" owner to {analyst}
    """)
    facts = (
        "select relname, relowner, reloptions, obj_description(oid), col_description(oid, 1) from pg_class "
        f"where relkind = 'v' and relnamespace = '{db.dataset}'::regnamespace order by 1"
    )
    before = db.rows(facts)
    change()
    assert db.value('select total from "On Top"') == 7
    assert db.rows(facts) == before


def test_grants_on_tables_views_and_columns(db, sql, change):
    sql("""
        create view v as select n from t; create view w as select n, secret from t;
        grant select on t__xs, v to {analyst}; grant select (n) on t, w to {analyst}
    """)
    change()
    granted = [("t__xs", "value"), ("v", "n"), ("t", "n"), ("w", "n")]
    assert [each for each in [*granted, ("t", "secret"), ("w", "secret")] if may_select(db, *each)] == granted


def test_a_revoked_default_grant_stays_revoked(db, sql, change):
    sql("""
        alter default privileges in schema {analyst} grant select on tables to {analyst};
        create view v as select n, secret from t; revoke all on v from {analyst}
    """)
    change()
    assert not may_select(db, "v", "secret") and not may_select(db, "t", "secret")


def test_a_materialized_view_and_its_index(db, sql, change):
    sql("""
        create view v as select id, n from t; create materialized view m as select * from v;
        create unique index on m (id); create view w as select n from m; grant select on m to {analyst}
    """)
    change()
    sql("refresh materialized view concurrently m")
    assert db.value("select n from w") == 2.5
    assert may_select(db, "m", "n")


def test_row_security_still_hides_rows(db, sql, change):
    sql("""
        alter table t enable row level security; grant select on t to {analyst};
        create policy small on t for select to {analyst} using (n < 2)
    """)
    change()
    assert db.value("select relrowsecurity from pg_class where oid = 't'::regclass")
    assert db.column(f"select policyname from pg_policies where schemaname = '{db.dataset}'") == ["small"]


def test_indexes_and_triggers(db, sql, change):
    sql("""
        create index mine on t (n); create view v as select n from t;
        create function nothing() returns trigger language plpgsql as 'begin return null; end';
        create trigger ignore_writes instead of insert on v for each row execute function nothing()
    """)
    change()
    sql("insert into v values (9); drop index mine")
    assert 9 not in db.column("select n from t")


def test_a_refresh_that_would_break_a_view_is_refused(db, sql):
    sql("create view needs_secret as select secret from t")
    with pytest.raises(al.Error, match="needs_secret") as failure:
        db.load([{"id": 2}], full_refresh=True)
    assert not failure.value.retryable
    assert db.column("select secret from needs_secret") == ["a"]
