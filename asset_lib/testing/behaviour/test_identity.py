"""What makes two rows, partitions or loads the same one."""

import hashlib
import time

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day, days

MERGE = {"write_disposition": "merge", "primary_key": "id"}


def prune(db):
    with db.pipeline().destination.write(db.dataset, ["t"]) as session:
        session.delete("_al_loads", "true")


@pytest.mark.parametrize("options", [{"cursor": "u"}, {"window": days(1)}, {"run_id": "one"}], ids=list)
def test_a_repeated_append_is_skipped_after_the_log_of_loads_is_pruned(db, options):
    db.load([{"u": 1}, {"u": 2}], **options)
    prune(db)
    assert db.load([{"u": 1}, {"u": 2}], **options).rows_skipped == 2


def test_a_replace_spares_another_resources_rows_after_the_log_is_pruned(db):
    shared = {"table_name": "t", "write_disposition": "replace"}
    pipeline = db.pipeline([al.resource([{"of": name}], name=name, **shared) for name in ("eu", "us")])
    pipeline.run()
    prune(db)
    pipeline.run("eu")
    assert db.column("select of from t order by 1") == ["eu", "us"]


def test_a_windows_data_version_outlives_the_log(db):
    options = {"write_disposition": "replace", "partition_by": "u", "window": days(1)}
    version = db.load([{"u": day(1)}], **options).data_version
    prune(db)
    assert db.load([{"u": day(1)}], **options).data_version == version


def stateful(ctx):
    seen, ctx.state["seen"] = ctx.state.get("seen"), True
    return [] if seen else [{"u": 1}, {"u": 1}]


REPEATING = pytest.mark.parametrize(
    ("data", "options"),
    [([{"u": 1}] * 2, {"cursor": "u"}), ([{"u": 1}] * 2, {"window": days(1)}), (stateful, {})],
    ids=["cursor", "window", "state"],
)


@REPEATING
def test_a_renamed_resource_does_not_append_its_rows_again(db, data, options):
    db.load(data, name="orders", table_name="t", **options)
    for _ in range(2):
        db.load(data, name="shop_orders", table_name="t", renamed_from="Orders", **options)
    assert db.column("select u from t") == [1, 1]


@REPEATING
def test_resources_of_two_pipelines_of_one_name_keep_their_equal_rows(db, data, options):
    for name in ("eu", "us", "eu", "us"):
        db.load(data, name=name, table_name="t", renamed_from=[], **options)
    assert db.column("select u from t") == [1] * 4


@REPEATING
def test_equal_rows_of_what_may_be_a_former_name_are_refused(db, data, options):
    db.load(data, name="orders", table_name="t", **options)
    with pytest.raises(al.ConfigError, match=r"renamed_from=\['orders'\].*renamed_from=\[\]"):
        db.load(data, name="shop_orders", table_name="t", **options)
    assert db.column("select u from t") == [1, 1]


def test_a_former_name_need_not_be_given_where_it_makes_no_difference(db):
    shared = {"table_name": "t", "cursor": "u"}
    db.load([{"u": 1}], name="eu", **shared)
    db.load([{"u": 2}], name="us", **shared)
    db.load([{"u": 1}], name="us", renamed_from=[], **shared)
    db.load([{"u": 1}, {"u": 2}, {"u": 3}], name="us", **shared)
    assert db.column("select u from t order by u") == [1, 1, 2, 3]


def test_a_second_rename_needs_both_former_names(db):
    db.load([{"u": 1, "tags": ["x"]}], name="a", table_name="t", cursor="u")
    with pytest.raises(al.ConfigError, match=r"renamed_from=\['b', 'a'\]"):
        db.load([{"u": 1, "tags": ["x"]}], name="c", table_name="t", cursor="u", renamed_from="b")


def load_in(db, pipeline, **options):
    rows = al.resource([{"u": 1}], name="t", cursor="u", **options)
    al.Pipeline(pipeline, [rows], destination=db.url, dataset=db.dataset).run()


def test_a_renamed_pipeline_does_not_append_its_rows_again(db):
    load_in(db, "shop")
    with pytest.raises(al.ConfigError, match="shop/t"):
        load_in(db, "store")
    load_in(db, "store", renamed_from="shop/t")
    assert db.column("select u from t") == [1]


def test_a_misspelt_former_name_doubles_nothing(db):
    load_in(db, "shop")
    with pytest.raises(al.ConfigError, match="shop/t"):
        db.load([{"u": 1}], name="sales", table_name="t", cursor="u", renamed_from="shop/tt")


def test_a_renamed_resource_may_change_its_key(db):
    db.load([{"id": 1, "line": 1}], **MERGE)
    options = {**MERGE, "primary_key": ["id", "line"], "table_name": "t", "renamed_from": "t"}
    db.load([{"id": 1, "line": 2}], name="lines", **options)
    assert db.column("select line from t order by 1") == [1, 2]


def test_two_pipelines_in_one_run_of_a_host_keep_their_equal_rows(db):
    for name in ("eu", "us", "eu"):
        al.Pipeline(name, [al.resource([{"u": 1}], name="t")], destination=db.url, dataset=db.dataset).run(run_id="one")
    assert db.column("select u from t") == [1, 1]


def test_another_pipelines_equal_rows_are_its_own(db):
    for name in ("eu", "us", "eu"):
        rows = al.resource([{"u": 1}], name=name, table_name="t", cursor="u")
        al.Pipeline(name, [rows], destination=db.url, dataset=db.dataset).run()
    assert db.column("select u from t") == [1, 1]


def load_whole(db, owner, rows=None, window=None, **options):
    pipeline, name = owner.split("/")
    rows = al.resource(rows or [{"id": owner}], name=name, table_name="t", **options)
    db.pipeline(rows)  # skips where the disposition is not offered
    al.Pipeline(pipeline, [rows], destination=db.url, dataset=db.dataset).run(window=window)


@pytest.mark.parametrize("second", ["shop/us", "store/eu", "store/us"])
@pytest.mark.parametrize(
    ("options", "current"),
    [({"write_disposition": "replace"}, "true"), ({**MERGE, "write_disposition": "scd2"}, "_al_valid_to is null")],
    ids=["replace", "snapshot"],
)
def test_another_pipeline_objects_rows_are_removed_only_on_request(db, options, current, second):
    ids = f"select id from t where {current} order by id"
    load_whole(db, "shop/eu", **options)
    with pytest.raises(al.ConfigError, match=r"renamed_from=\['(shop/)?eu'\].*renamed_from=\[\]"):
        load_whole(db, second, **options)
    for owner in (second, "shop/eu", second):
        load_whole(db, owner, renamed_from=[], **options)
    assert db.column(ids) == ["shop/eu", second]
    load_whole(db, second, renamed_from="shop/eu", **options)
    load_whole(db, second, **options)
    assert db.column(ids) == [second]


def test_a_replace_need_not_name_a_resource_whose_rows_are_outside_its_window(db):
    options = {"write_disposition": "replace", "partition_by": "u"}
    load_whole(db, "shop/old", [{"u": day(1)}], days(1), **options)
    load_whole(db, "shop/new", [{"u": day(2)}], days(2), **options)
    with pytest.raises(al.ConfigError, match="renamed_from"):
        load_whole(db, "shop/new", [{"u": day(1)}], days(1), **options)
    assert len(db.records()) == 2


def test_a_replace_reloads_a_table_that_another_pipeline_adds_to(db):
    load_whole(db, "hourly/orders", **MERGE)
    load_whole(db, "nightly/orders", write_disposition="replace", primary_key="id")
    assert db.column("select id from t") == ["nightly/orders"]


def test_a_replace_that_spares_other_rows_does_not_clear_them_for_a_new_type(db):
    load_whole(db, "shop/eu", [{"n": 1.5}], write_disposition="replace")
    load_whole(db, "shop/us", [{"n": True}], write_disposition="replace", renamed_from=[])
    assert db.value("select max(n) from t") == 1.5


@pytest.mark.parametrize(
    ("key", "window", "stored"),
    [
        ("20", days(2), "2024-03-02|20"),
        ("2024", days(2), "2024-03-02|2024"),
        ("2024-03", days(2), "2024-03-02|2024-03"),
        ("2024-03-02", al.Window("2024-03-02T05:00", "2024-03-02T06:00"), "2024-03-02T05:00:00+00:00|2024-03-02"),
        ("store12", al.Window(1, 2), "1|store12"),
        ("2024-03", al.Window("2024-03-01", "2024-04-01"), "2024-03"),
        ("2024-03-02T05", al.Window("2024-03-02T05:00", "2024-03-02T06:00"), "2024-03-02T05"),
        ("2024-03-02|eu", days(2), "2024-03-02|eu"),
    ],
)
def test_a_partition_key_stands_for_the_period_only_if_it_names_it(db, key, window, stored):
    db.load([{"n": 1}], write_disposition="replace", partitioned=True, partition=key, window=window)
    assert db.column("select _al_partition from t") == [stored]


def test_data_version_moves_when_the_clock_is_set_back(db, monkeypatch):
    def versions(*rows):
        return db.load(list(rows), table_name="t_{id}", **MERGE).data_version

    first, time_ns = versions({"id": "a", "v": 1}, {"id": "b", "v": 1}), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() - 3600 * 10**9)
    second = versions({"id": "a", "v": 1}, {"id": "b", "v": 2})
    assert first != second == versions({"id": "a", "v": 1})


@pytest.mark.parametrize("options", [{}, {"cursor": "u"}], ids=["snapshots", "versions"])
def test_a_full_refresh_keeps_history_unless_told_to_drop_it(db, options):
    history = {"write_disposition": "scd2", "primary_key": "id", **options}
    for version in (1, 2):
        db.load([{"id": 1, "u": version}], **history)
    db.load(lambda ctx: [] if ctx.start else [{"id": 1, "u": 3}], full_refresh=True, **history)
    assert db.column("select u from t order by u") == [1, 2, 3]
    with pytest.raises(al.ConfigError, match="drop_history=True"):
        db.load([{"id": 1, "u": 3}], full_refresh=True, **MERGE)
    db.load([{"id": 1, "u": 3}], full_refresh=True, drop_history=True, **history)
    assert db.column("select u from t") == [3]


@pytest.mark.parametrize(("rule", "field"), [("emial", "email"), ("emial", "Email"), ("snn", "ssn")])
def test_a_misspelt_personal_field_is_refused_on_a_live_table(db, rule, field):
    db.load([{"id": 1, field: "old"}], **MERGE)
    with pytest.raises(al.ConfigError, match=f"'{field}' would be stored"):
        db.load([{"id": 2, field: "new"}], pii={rule: "drop"}, **MERGE)
    assert db.column("select id from t") == [1]


def test_a_personal_field_may_be_absent_once_it_has_been_seen(db):
    db.load([{"id": 1, "email": "a", "emails": 1}], pii={"email": "drop"}, **MERGE)
    db.load([{"id": 2, "emails": 2}], pii={"email": "drop"}, **MERGE)
    assert db.records() == [{"id": 1, "emails": 1}, {"id": 2, "emails": 2}]


HASHED = {"pii": {"id": "hash"}}
KEYED = {**HASHED, "pii_secret": "pepper", "secrets": {"pepper": "first-pepper"}.get}


@pytest.mark.parametrize(
    ("before", "after", "held"),
    [
        ({}, HASHED, "in clear"),
        (HASHED, {}, "hashed,"),
        (KEYED, {**KEYED, "secrets": {"pepper": "other-pepper"}.get}, "hashed with another pii_secret"),
    ],
)
def test_a_change_to_how_the_key_is_hashed_is_refused(db, before, after, held):
    for _ in range(2):
        db.load([{"id": "ada"}], **MERGE, **before)
    with pytest.raises(al.ConfigError, match=f"holds its key id {held}"):
        db.load([{"id": "ada"}], **MERGE, **after)
    db.load([{"id": "ada"}], full_refresh=True, **MERGE, **HASHED)
    assert db.column("select id from t") == [hashlib.sha256(b"ada").hexdigest()]
