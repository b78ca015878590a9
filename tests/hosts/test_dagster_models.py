"""Models as assets, and data tests as checks."""

from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.execution.asset_backfill import AssetBackfillData

import asset_lib as al
from dagster_integration import AssetLibResource, build_assets, build_definitions
from tests.hosts.dagster_runs import DAYS, REGIONS, failures, materializations, materialize, run, values
from tests.hosts.test_dagster_checks import ERROR, WARN, loaded, outcomes
from tests.hosts.test_dagster_definitions import tick
from tests.models.folder import Folder, configured

BY_DAY = configured("select seen, n * rate as n from staged, rates", materialized="incremental", partition_by="seen")


@pytest.fixture
def folder(duck, tmp_path):
    return Folder(tmp_path / "models", duck)


def parents(assets):
    specs = [spec for each in assets for spec in each.specs]
    return {spec.key.to_user_string(): {dep.asset_key.to_user_string() for dep in spec.deps} for spec in specs}


def checked(table, test, column="id"):
    entry = f"[{{name: {table.split('.')[-1]}, columns: [{{name: {column}, data_tests: [{test}]}}]}}]"
    is_source = "." in table
    return {
        "schema.yml": f"sources: [{{name: {table.split('.')[0]}, tables: {entry}}}]"
        if is_source
        else f"models: {entry}"
    }


def events():
    return al.resource(lambda ctx: [{"seen": ctx.start, "n": 1}], name="events", partition_by="seen")


def test_a_model_has_its_upstream_tables_and_column_lineage(folder, tmp_path):
    folder.write(
        inlined=configured("select id from users", materialized="ephemeral"),
        mart=configured(
            "select i.id + t.value as total, r.code from inlined i, users__tags t, crm.regions r", tags=["by day"]
        ),
    )

    def renamed(spec, step):
        return spec.replace_attributes(key=spec.key.with_prefix("dw"))

    pipeline = folder.pipeline(al.resource([], name="users"))
    assets = build_assets(pipeline, map_spec=renamed, deps=["export"])
    assert parents(assets) == {"dw/raw/users": {"export"}, "dw/raw/mart": {"dw/raw/users", "crm/regions"}}
    (mart,) = assets[1].specs
    sources = mart.metadata["dagster/column_lineage"].deps_by_column
    assert {name: [(dep.asset_key.path[-1], dep.column_name) for dep in deps] for name, deps in sources.items()} == {
        "total": [("users", "id"), ("users", "value")],
        "code": [("regions", "code")],
    }
    assert mart.tags["by_day"] == ""
    assert "export" in parents(build_assets(pipeline, deps={"tag:by*": ["export"]}))["raw/mart"]
    assert [path.name for path in tmp_path.iterdir()] == ["models"]


def test_a_model_says_what_it_did_and_where_it_is_in_this_environment(folder):
    folder.write(mart=configured("select id from users", materialized="table"))
    users = al.resource([{"id": 1}], name="users", write_disposition="replace")
    assets = build_assets(folder.pipeline(users), resource_key="db")
    resources = {"db": AssetLibResource(dataset="staging")}
    first, second = (materializations(run(assets, resources=resources))[1] for _ in range(2))
    assert [values(each)["action"] for each in (first, second)] == ["built", "unchanged"]
    assert (values(first)["dagster/table_name"], values(first)["dagster/row_count"]) == ("staging.mart", 1)
    assert values(first)["dagster/column_lineage"].deps_by_column["id"][0].asset_key.path == ["raw", "users"]
    assert first.tags["dagster/data_version"] == second.tags["dagster/data_version"]


@pytest.mark.parametrize(
    ("table", "severity", "materialized"),
    [
        ("raw.users", "error", []),
        ("staged", "error", ["users"]),
        ("staged", "warn", ["users", "staged", "mart"]),
    ],
)
def test_a_test_that_fails_with_an_error_stops_what_is_downstream(folder, table, severity, materialized):
    test = f"{{unique: {{name: один, severity: {severity}}}}}"
    folder.write(checked(table, test), staged="select id from users", mart="select id from staged")
    pipeline = folder.pipeline(al.resource([{"id": 1}, {"id": 1}], name="users"))
    result = run(build_assets(pipeline, retry_policy=dg.RetryPolicy(max_retries=1)), raise_on_error=False)
    (check,) = (each for each in result.get_asset_check_evaluations() if not each.passed)
    assert (check.asset_key.path[-1], check.severity) == (table.split(".")[-1], ERROR if severity == "error" else WARN)
    assert folder.db.rows(f"select * from {values(check)['failing_rows_table']}") == [(1, 2)]
    assert (loaded(result), len(failures(result))) == (materialized, int(severity == "error"))
    assert len(result.get_asset_observation_events()) == len(failures(result))
    assert not any(event.is_step_up_for_retry for event in result.all_events)


def test_late_rows_are_a_warning_check_until_their_partition_runs(folder):
    records = []
    select = "select seen from events where {{ in_window('seen') }}"
    folder.write(daily=configured(select, materialized="incremental", partition_by="seen"))
    events = al.resource(lambda: [records], name="events", primary_key="id", write_disposition="merge")
    assets = build_assets(folder.pipeline(events), DAYS)

    def late_rows(partition, *days):
        records.extend({"id": len(records), "seen": f"2024-03-0{day}T12:00:00Z"} for day in days)
        return outcomes(run(assets, partition))["late_rows"]

    assert late_rows("2024-03-01", 1) == (True, WARN)
    assert late_rows("2024-03-02", 2, 1) == (False, WARN)
    alone = dg.AssetSelection.checks(dg.AssetCheckKey(assets[-1].key, "late_rows"))
    assert outcomes(run(assets, selection=alone)) == {"late_rows": (False, WARN)}
    assert late_rows("2024-03-01") == (True, WARN)


def test_a_data_test_runs_alone_with_no_load_and_no_partition(folder):
    folder.write(checked("raw.events", "unique", "n"))
    assets = build_assets(folder.pipeline(events()), DAYS)
    alone = dg.AssetSelection.checks(dg.AssetCheckKey(assets[0].key, "unique_events_n"))
    run(assets, "2024-03-01")
    assert outcomes(run(assets, selection=alone)) == {"unique_events_n": (True, ERROR)}
    assert not run(assets, "2024-03-02", raise_on_error=False).success
    assert outcomes(run(assets, selection=alone, raise_on_error=False)) == {"unique_events_n": (False, ERROR)}
    assert folder.db.value("select count(*) from events") == 2


def test_the_tests_of_a_table_made_elsewhere_run_between_its_asset_and_its_readers(folder):
    @dg.asset(key=["crm", "regions"])
    def regions():
        folder.execute("create schema if not exists crm", "create or replace table crm.regions as select null as id")

    folder.write(checked("crm.regions", "not_null"), mart="select id from crm.regions")
    result = run([regions, *build_assets(folder.pipeline())], raise_on_error=False)
    assert (loaded(result), outcomes(result)) == (["regions"], {"not_null_regions_id": (False, ERROR)})


def test_an_operation_is_an_asset_too(folder):
    folder.write(note=configured("create table raw.noted as select 1 as id", materialized="operation"))
    assert materialize(build_assets(folder.pipeline()))["raw/note"]["action"] == "ran"
    assert folder.rows("noted") == [(1,)]


@pytest.fixture
def daily(folder):
    """A mart by day, behind a staging table and an appended table that have no partitions."""
    folder.write(staged=configured("select * from events", materialized="table"), mart=BY_DAY)
    return folder.pipeline(events(), al.resource([{"rate": 2}], name="rates"), al.resource([{"id": 1}], name="users"))


@pytest.mark.filterwarnings("ignore:Function `AssetSelection.sources`")  # in Dagster's own code
def test_a_backfill_reaches_the_same_partitions_of_a_mart_behind_an_unpartitioned_model(daily):
    graph = dg.Definitions(build_assets(daily, DAYS)).resolve_asset_graph()
    days = ["2024-03-01", "2024-03-02"]
    with dg.DagsterInstance.ephemeral() as instance:
        backfill = AssetBackfillData.from_asset_partitions(
            graph, days, list(graph.materializable_asset_keys), instance, datetime.now(UTC).timestamp(), False
        )
    assert (
        sorted(backfill.target_subset.get_partitions_subset(dg.AssetKey(["raw", "mart"])).get_partition_keys()) == days
    )


def test_the_runs_of_a_tick_build_the_mart_in_any_order_and_append_once(daily, duck):
    defs = build_definitions(daily, DAYS, schedule="0 6 */2 * *")
    job = defs.resolve_job_def("load_test")
    first, second = tick(defs, "2024-03-05T06:00+01:00")
    for each in (second, first):
        job.execute_in_process(partition_key=each.partition_key, asset_selection=each.asset_selection, tags=each.tags)
    assert duck.rows("select n from mart") == [(2,), (2,)]
    assert (duck.value("select count(*) from rates"), duck.value("select count(*) from users")) == (1, 1)


def test_partitions_that_cannot_work_fail_at_definition(folder, daily):
    def own_partitions(spec, step):
        return (
            spec.replace_attributes(partitions_def=dg.DailyPartitionsDefinition("2025-01-01"))
            if step.name == "mart"
            else spec
        )

    with pytest.raises(al.ConfigError, match="one partitions_def"):
        build_definitions(daily, DAYS, map_spec=own_partitions)
    unwindowed = [al.resource([], name=name) for name in ("events", "rates")]
    with pytest.raises(al.ConfigError, match="'mart' cannot have these partitions"):
        build_assets(folder.pipeline(*unwindowed), REGIONS)
