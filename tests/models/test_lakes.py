"""What is particular to models on a lake."""

import polars
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse, day, days
from deployments.github_issues import build_pipeline  # noqa: TID251 (the example is tested here)
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues
from tests.models.folder import Folder, configured, loaded
from tests.test_demo import expected_facts


def on_lake(kind, tmp_path):
    return Folder(tmp_path / "project", Warehouse(f"{kind}+file://{tmp_path}/lake", "raw"))


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path):
    return on_lake(request.param, tmp_path)


@pytest.fixture
def delta(tmp_path):
    return on_lake("delta", tmp_path)


def test_the_demo_needs_only_another_url(lake, monkeypatch):
    issues = sample_issues()[-40:]
    middle = sorted(issue["updated_at"] for issue in issues)[20]
    with serve(issues) as api:
        monkeypatch.setenv("GITHUB_REPO_URL", api.repository_url)
        monkeypatch.setenv("WAREHOUSE_URL", lake.db.url)
        pipeline = build_pipeline("updated_at", models=True)
        for window in (al.Window(middle, "2100-01-01"), al.Window("2000-01-01", middle)):
            assert [check.passed for check in pipeline.run(window=window)["issue_facts"].checks.values()] == [True] * 4
    assert lake.db.dicts("select * from issue_facts order by issue_id") == [expected_facts(each) for each in issues]


def test_a_view_is_a_table_that_follows_its_inputs_in_another_dataset(delta, tmp_path):
    delta.write(doubled=configured("select n * 2 as n from t", schema="marts"))
    assert delta.actions(loaded("t", {"n": 1})) == {"doubled": "built"}
    assert delta.actions(loaded("t", {"n": 1})) == {"doubled": "unchanged"}
    delta.run(loaded("t", {"n": 2}))
    (folder,) = tmp_path.glob("lake/*marts/doubled")
    assert polars.read_delta(str(folder)).rows() == [(4,)]


def test_a_seed_and_its_snapshot_change_columns_and_keep_failing_rows(lake):
    history = configured("select * from prices", unique_key="id", strategy="check", check_cols="all")
    lake.write(
        {
            "prices.csv": "id,price\n1,10\n2,20\n",
            "history.sql": history.replace("config(", "config(materialized='snapshot', "),
            "tests/cheap.sql": configured("select id, [price] as seen from prices where price > 20", severity="warn"),
        }
    ).run()
    report = lake.write({"prices.csv": "id,price,note\n1,10,\n2,25,up\n"}).run()
    assert lake.rows("history", "id, price, note, dbt_valid_to is null") == [
        (1, 10, None, True),
        (2, 20, None, False),
        (2, 25, "up", True),
    ]
    assert lake.rows(report["prices"].checks["cheap"].failures.name) == [(2, "[25]")]


def test_columns_keep_the_types_that_they_have_on_duckdb(lake, duck):
    select = (
        "select 1 as a, sum(9223372036854775807) * 2 as b, 0.1::float as c, 1.50 as d, null as e, time '01:02' as f, "
        "uuid '00000000-0000-0000-0000-000000000001' as g, timestamp '2024-03-01' as h, interval 90 minute as i"
    )
    lake.write(m=configured(select, materialized="table")).run()
    (reference := Folder(lake.path, duck)).run()
    assert lake.db.pipeline().query("from m").equals(reference.db.pipeline().query("from m"))


def test_an_incremental_model_adds_widens_and_drops_columns(lake):
    settings = {"materialized": "incremental", "unique_key": "id", "on_schema_change": "sync_all_columns"}
    lake.write(m=configured("select 1 as id, 1 as n, 'x' as old", **settings)).run()
    lake.write(m=configured("select 2 as id, 5000000000 as n, true as fresh", **settings)).run()
    assert lake.rows("m") == [(1, 1, None), (2, 5000000000, True)]


def test_a_streaming_table_and_a_materialized_view_follow_appends(delta):
    delta.write(
        seen=configured("select value from t__tags", materialized="streaming_table"),
        total=configured("select k, sum(n) as n from t group by k", materialized="materialized_view"),
    )
    for n in (1, 2):
        delta.run(loaded("t", {"k": "a", "n": n, "tags": [n]}, write_disposition="append"))
    assert (delta.rows("seen", "value"), delta.rows("total")) == ([(1,), (2,)], [("a", 3)])


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("select [1] as ns", r"m.ns is integer\[\], which a lake cannot store"),
        ("select interval 1 month as span", "m.span holds an interval of months"),
        ("select count(*)", r"a column named 'count_star\(\)'"),
        ("{% do run_query('create table x (n int)') %} select 1 as n", "runs only selects"),
    ],
)
def test_what_a_lake_cannot_store_is_refused(delta, select, message):
    with pytest.raises(al.Error, match=message):
        delta.write(m=select).run()
    assert "m" not in delta.db.tables()


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("delta", {"post_hook": "delete from {{ this }}"}, "the post_hook of m cannot run"),
        ("delta", {"materialized": "streaming_table"}, "m cannot read the view v"),
        ("parquet", {"materialized": "incremental", "unique_key": "n"}, "it needs merge"),
    ],
)
def test_what_a_lake_cannot_build_is_refused_at_definition(tmp_path, kind, settings, message):
    folder = on_lake(kind, tmp_path).write(v="select n from t", m=configured("select n from v", **settings))
    with pytest.raises(al.ConfigError, match=message):
        folder.pipeline(loaded("t", {"n": 1}, write_disposition="append")).describe()


def test_a_period_whose_input_has_changed_is_late(lake):
    lake.write(m=configured("select seen, n from t", partition_by="seen"))
    for number, n, passes in ((1, 1, True), (2, 1, True), (2, 5, False), (1, 5, True)):
        report = lake.run(loaded("t", {"seen": day(1), "n": n}), window=days(number))
        assert report["m"].checks["late_rows"].passed is passes
