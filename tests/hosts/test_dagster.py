from datetime import UTC, datetime
from itertools import count

import dagster as dg
import pytest

import asset_lib as al
from dagster_integration import build_assets
from deployments.dagster_definitions import months
from deployments.github_issues import build_pipeline
from tests.hosts import github_data
from tests.hosts.github_data import rows

DAYS = dg.DailyPartitionsDefinition(start_date="2024-01-01", timezone="Europe/Berlin")
REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield instance


@pytest.fixture
def materialize(instance):
    """Runs assets, and returns the metadata of each materialization by asset key."""

    def run(assets, partition=None, **options):
        result = dg.materialize(assets, partition_key=partition, instance=instance, **options)
        events = [event.materialization for event in result.get_asset_materialization_events()]
        return {
            event.asset_key.to_user_string(): {name: entry.value for name, entry in event.metadata.items()}
            for event in events
        }

    return run


@pytest.fixture
def pipeline_of(warehouse):
    return lambda *resources: al.Pipeline("my-cases", resources, destination=warehouse, dataset="raw")


def asked(ctx):
    yield {"at": ctx.start or datetime(2024, 1, 1, tzinfo=UTC), "asked": str(ctx.window)}


def job_of(assets, **options):
    job = dg.define_asset_job("load", **options)
    return dg.Definitions(assets=assets, jobs=[job]).resolve_job_def("load")


def test_github_issues_load_by_month(materialize, github):
    pipeline = build_pipeline(partition_by="updated_at")
    assets = build_assets(pipeline, months)
    # Newest first, since the order must not matter.
    used = sorted({f"{issue['updated_at'][:7]}-01" for issue in github.issues}, reverse=True)
    loads = {month: materialize(assets, month)["raw/issues"] for month in ["2023-03-01", *used]}
    github_data.assert_figures(pipeline)
    assert [load["rows_loaded"] for load in loads.values()][:6] == [0, 9, 6, 7, 9, 9]
    assert sum(load["rows_by_table"].get("issues__labels", 0) for load in loads.values()) == 34
    february = loads["2023-02-01"]
    assert february["window"] == "[2023-02-01T00:00:00+00:00, 2023-03-01T00:00:00+00:00)"
    assert {"id", "user__login"} <= {column.name for column in february["dagster/column_schema"].columns}

    before = github_data.contents(pipeline)
    for month in used[:5]:
        assert materialize(assets, month)["raw/issues"]["rows_loaded"] == 0
    assert github_data.contents(pipeline) == before

    old = github_data.edit_an_issue(github.issues)
    assert materialize(assets, "2023-03-01")["raw/issues"]["rows_loaded"] == 1
    github_data.assert_edited(pipeline, old)

    # A late backfill that still sees the old version does not bring it back.
    github.issues.append(old)
    materialize(assets, f"{old['updated_at'][:7]}-01")
    github_data.assert_edited(pipeline, old)


def test_only_a_partitioned_resource_gets_the_window(materialize, pipeline_of):
    pipeline = pipeline_of(
        al.resource(asked, name="windowed", partition_by="at"),
        al.resource(asked, name="keyed", partitioned=True),
        al.resource(asked, name="incremental", cursor="at"),
    )
    assets = build_assets(pipeline, DAYS)
    assert [asset.partitions_def for asset in assets] == [DAYS, DAYS, None]
    materialize(assets, "2024-03-31")
    short_day = "[2024-03-31T00:00:00+01:00, 2024-04-01T00:00:00+02:00)"
    assert rows(pipeline, "select asked from windowed") == [(short_day,)]
    assert rows(pipeline, "select asked, _al_partition from keyed") == [(short_day, "2024-03-31")]
    assert rows(pipeline, "select asked from incremental") == [("None",)]


def test_with_no_partitions_a_windowed_resource_loads_whole(materialize, pipeline_of):
    pipeline = pipeline_of(al.resource(asked, partition_by="at"))
    materialize(build_assets(pipeline))
    assert rows(pipeline, "select asked from asked") == [("None",)]


def test_a_static_partition_replaces_only_its_own_rows(materialize, pipeline_of):
    versions = count()

    @al.resource(partitioned=True, write_disposition="replace")
    def sales(ctx):
        yield {"region": ctx.partition, "version": next(versions)}

    pipeline = pipeline_of(sales)
    for region in ["eu", "us", "eu"]:
        materialize(build_assets(pipeline, REGIONS), region)
    assert rows(pipeline, "select region, version from sales order by 1") == [("eu", 2), ("us", 1)]


@pytest.mark.parametrize(
    ("options", "partitions", "message"),
    [
        ({"partitioned": True}, None, "Pass partitions_def"),
        ({"partition_by": "at"}, REGIONS, "time partitions"),
    ],
)
def test_partitions_that_cannot_work_fail_at_definition(pipeline_of, options, partitions, message):
    with pytest.raises(al.ConfigError, match=message):
        build_assets(pipeline_of(al.resource(asked, **options)), partitions)


def test_a_declared_child_table_is_an_asset_below_its_parent(materialize, pipeline_of, tmp_path):
    import pyarrow as pa

    columns = pa.schema({"id": pa.int64(), "tags": pa.list_(pa.string())})
    assets = build_assets(pipeline_of(al.resource([{"id": 1, "tags": ["a", "b"]}], name="posts", columns=columns)))
    assert not list(tmp_path.iterdir())
    assert assets[0].asset_deps[dg.AssetKey(["raw", "posts__tags"])] == {dg.AssetKey(["raw", "posts"])}
    loads = materialize(assets)
    assert {key: load["rows_loaded"] for key, load in loads.items()} == {"raw/posts": 1, "raw/posts__tags": 2}
    assert list(materialize(assets, selection="raw/posts")) == ["raw/posts"]


def test_resources_that_share_a_table_get_a_key_each(materialize, pipeline_of):
    pipeline = pipeline_of(*(al.resource([{"app": app}], name=app, table_name="events") for app in ("ios", "web")))
    assert set(materialize(build_assets(pipeline))) == {"raw/events/ios", "raw/events/web"}
    assert rows(pipeline, "select app from events order by 1") == [("ios",), ("web",)]


def test_a_resource_that_routes_its_rows_is_one_asset(materialize, pipeline_of):
    events = al.resource([{"kind": "a"}, {"kind": "b"}], name="events", table_name=lambda row: row["kind"])
    load = materialize(build_assets(pipeline_of(events)))["raw/events"]
    assert (load["rows_loaded"], load["rows_by_table"]) == (2, {"a": 1, "b": 1})


def test_names_in_any_script_are_kept(materialize, pipeline_of):
    pipeline = pipeline_of(*(al.resource([{"n": 1}], name=name) for name in ("名前", "住所")))
    assert set(materialize(build_assets(pipeline))) == {"raw/名前", "raw/住所"}


@pytest.mark.parametrize(
    ("error", "succeeds"),
    [
        (al.SourceError("no such account"), False),
        (al.SourceError("busy", retryable=True), True),
        (ConnectionError("reset"), True),
    ],
)
def test_the_retry_policy_applies_unless_the_error_is_final(instance, pipeline_of, error, succeeds):
    tries = count()

    @al.resource
    def flaky():
        if next(tries) == 0:
            raise error
        yield {"n": 1}

    job = job_of(build_assets(pipeline_of(flaky)), op_retry_policy=dg.RetryPolicy(max_retries=2))
    assert job.execute_in_process(instance=instance, raise_on_error=False).success is succeeds
    assert next(tries) == 1 + succeeds


def append_job():
    events = al.resource([{"n": 1}, {"n": 1}], name="events")
    pipeline = al.Pipeline("cases", [events], destination=build_pipeline().destination, dataset="raw")
    return job_of(build_assets(pipeline), executor_def=dg.in_process_executor)


def test_a_re_execution_appends_nothing_and_a_new_run_appends_again(pipeline_of):
    job, counts = dg.reconstructable(append_job), []
    with dg.instance_for_test() as instance:
        parent = None
        for re_execute in (False, True, True, False):
            options = dg.ReexecutionOptions(parent_run_id=parent) if re_execute else None
            with dg.execute_job(job, instance, reexecution_options=options, raise_on_error=True) as result:
                parent = result.run_id
            counts += rows(pipeline_of(), "select count(*) from events")
    assert counts == [(2,), (2,), (2,), (4,)]
