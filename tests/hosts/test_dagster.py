import os
from datetime import timedelta
from itertools import count

import dagster as dg
import pytest

import asset_lib as al
from asset_lib.schema.file import schema_text
from dagster_integration import AssetLibResource, build_assets
from tests.hosts.dagster_runs import failures, job_of, materializations, materialize, run
from tests.hosts.github_data import rows


def test_a_declared_child_table_is_an_asset_below_its_parent(duck, tmp_path):
    import pyarrow as pa

    columns = pa.schema({"id": pa.int64(), "tags": pa.list_(pa.string())})
    assets = build_assets(duck.pipeline(al.resource([{"id": 1, "tags": ["a", "b"]}], name="posts", columns=columns)))
    assert not list(tmp_path.iterdir())
    assert assets[0].asset_deps[dg.AssetKey(["raw", "posts__tags"])] == {dg.AssetKey(["raw", "posts"])}
    loads = materialize(assets)
    assert {key: load["rows_loaded"] for key, load in loads.items()} == {"raw/posts": 1, "raw/posts__tags": 2}
    assert list(materialize(assets, selection="raw/posts")) == ["raw/posts"]


def test_resources_that_share_a_table_get_a_key_each(duck):
    pipeline = duck.pipeline(*(al.resource([{"app": app}], name=app, table_name="events") for app in ("ios", "web")))
    assert set(materialize(build_assets(pipeline))) == {"raw/events/ios", "raw/events/web"}
    assert rows(pipeline, "select app from events order by 1") == [("ios",), ("web",)]


def test_a_resource_that_routes_its_rows_is_one_asset(duck):
    events = al.resource([{"kind": "a"}, {"kind": "b"}], name="events", table_name=lambda row: row["kind"])
    load = materialize(build_assets(duck.pipeline(events)))["raw/events"]
    assert (load["rows_loaded"], load["rows_by_table"]) == (2, {"a": 1, "b": 1})


def test_names_in_any_script_are_kept(duck):
    pipeline = duck.pipeline(*(al.resource([{"n": 1}], name=name) for name in ("名前", "住所")))
    assert set(materialize(build_assets(pipeline))) == {"raw/名前", "raw/住所"}


@pytest.mark.parametrize(
    ("error", "succeeds"),
    [
        (al.SourceError("no such account"), False),
        (al.SourceError("busy", retryable=True), True),
        (ConnectionError("reset"), True),
    ],
)
def test_the_retry_policy_applies_unless_the_error_is_final(duck, error, succeeds):
    tries = count()

    @al.resource
    def flaky():
        if next(tries) == 0:
            raise error
        yield {"n": 1}

    job = job_of(build_assets(duck.pipeline(flaky)), op_retry_policy=dg.RetryPolicy(max_retries=2))
    assert job.execute_in_process(raise_on_error=False).success is succeeds
    assert next(tries) == 1 + succeeds


def append_job():
    events = al.resource([{"n": 1}, {"n": 1}], name="events")
    pipeline = al.Pipeline("cases", [events], destination=os.environ["WAREHOUSE_URL"], dataset="raw")
    return job_of(build_assets(pipeline), executor_def=dg.in_process_executor)


def test_a_re_execution_appends_nothing_and_a_new_run_appends_again(duck, warehouse):
    job, counts = dg.reconstructable(append_job), []
    with dg.instance_for_test() as instance:
        parent = None
        for re_execute in (False, True, True, False):
            options = dg.ReexecutionOptions(parent_run_id=parent) if re_execute else None
            with dg.execute_job(job, instance, reexecution_options=options, raise_on_error=True) as result:
                parent = result.run_id
            counts += rows(duck.pipeline(), "select count(*) from events")
    assert counts == [(2,), (2,), (2,), (4,)]


def test_a_child_table_of_the_schema_file_is_an_asset(duck, tmp_path):
    posts = al.resource([{"id": 1, "tags": ["a"]}], name="posts")
    duck.pipeline(posts).run()
    (tmp_path / "schema.json").write_text(schema_text(duck.pipeline(posts).schema()))
    (assets,) = build_assets(duck.pipeline(posts, schema_file=tmp_path / "schema.json"))
    tags = assets.get_asset_spec(dg.AssetKey(["raw", "posts__tags"]))
    assert tags.metadata["dagster/column_schema"].columns[0].name == "value"


def tagged_posts():
    import pyarrow as pa

    columns = pa.schema({"id": pa.int64(), "tags": pa.list_(pa.string())})
    return al.resource([{"id": 1, "tags": ["a", "b"]}], name="posts", columns=columns)


def test_a_subset_loads_only_its_resources_and_observes_their_other_tables(duck):
    assets = build_assets(duck.pipeline(tagged_posts(), al.resource([{"id": 1}], name="users")))
    result = run(assets, selection="raw/posts__tags")
    assert [each.asset_key.path[1] for each in materializations(result)] == ["posts__tags"]
    (observed,) = result.asset_observations_for_node("raw__posts")
    assert (observed.asset_key.path[1], observed.metadata["rows_loaded"].value) == ("posts", 1)
    assert "users" not in duck.tables()


def test_a_resource_retries_alone(duck):
    reads = []

    def read(name, fails):
        reads.append(name)
        if reads.count(name) <= fails:
            raise ConnectionError("reset")
        yield {"n": 1}

    steady, flaky = (
        al.resource(lambda: read("steady", 0), name="steady"),
        al.resource(lambda: read("flaky", 1), name="flaky"),
    )
    run(build_assets(duck.pipeline(steady, flaky), retry_policy=dg.RetryPolicy(max_retries=1)))
    assert sorted(reads) == ["flaky", "flaky", "steady"]


@pytest.mark.parametrize(("retryable", "will_retry"), [(False, "false"), (True, "true")])
def test_run_retries_pass_over_a_final_error(duck, retryable, will_retry):
    def broken():
        raise al.SourceError("no", retryable=retryable)

    with dg.DagsterInstance.ephemeral(settings={"run_retries": {"enabled": True, "max_retries": 2}}) as instance:
        result = run(build_assets(duck.pipeline(al.resource(broken))), instance=instance, raise_on_error=False)
        assert instance.get_run_by_id(result.run_id).tags["dagster/will_retry"] == will_retry


def test_own_assets_sit_upstream_and_downstream(duck):
    exported, seen = [], []

    @dg.asset
    def zz_export():
        exported.append({"id": 7})

    @dg.asset(deps=[["raw", "users"]])
    def aa_report():
        seen.extend(duck.column("select id from users"))

    pipeline = duck.pipeline(al.resource(lambda: exported, name="users"), al.resource([{"id": 1}], name="other"))
    assets = build_assets(pipeline, deps={"users": [zz_export]})
    run([aa_report, *assets, zz_export])
    assert seen == [7]
    assert assets[1].dependency_keys == set()


def test_a_load_shows_counts_cursor_schema_changes_and_a_version_that_follows_the_data(duck):
    records = [{"id": 1, "u": 5}]
    assets = build_assets(duck.pipeline(al.resource(records, name="t", primary_key="id", cursor="u")))
    (first,), (again,) = materializations(run(assets)), materializations(run(assets))
    records.append({"id": 2, "u": 6, "note": "new"})
    (changed,) = materializations(run(assets))
    versions = [each.tags["dagster/data_version"] for each in (first, again, changed)]
    assert versions[0] == versions[1] != versions[2]
    shown = {name: entry.value for name, entry in changed.metadata.items()}
    assert shown.items() >= {"rows_loaded": 1, "rows_skipped": 1, "dagster/row_count": 2, "cursor": "6"}.items()
    assert (shown["dagster/table_name"], shown["schema_changes"]) == ("raw.t", ["new column t.note (text)"])
    assert "schema_changes" not in again.metadata


def test_counting_the_table_can_be_turned_off(duck):
    assert (
        "dagster/row_count"
        not in materialize(build_assets(duck.pipeline(tagged_posts()), row_counts=False))["raw/posts"]
    )


def test_options_and_the_hook_shape_every_spec(duck):
    fresh, hourly = dg.FreshnessPolicy.time_window(timedelta(hours=6)), dg.AutomationCondition.on_cron("@hourly")
    assets = build_assets(
        duck.pipeline(tagged_posts()),
        group_name="blog",
        owners=["team:data"],
        freshness_policy=fresh,
        automation_condition=hourly,
        pool="blog_api",
        map_spec=lambda spec, step: spec.replace_attributes(key=spec.key.with_prefix(step.name)),
    )
    parent, child = assets[0].specs
    for spec in (parent, child):
        assert (spec.group_name, spec.owners, spec.kinds) == ("blog", ["team:data"], {"duckdb"})
        assert (spec.freshness_policy, spec.automation_condition) == (fresh, hourly)
    assert [dep.asset_key for dep in child.deps] == [parent.key]
    assert assets[0].op.pool == "blog_api"
    assert list(materialize(assets)) == ["posts/raw/posts", "posts/raw/posts__tags"]


def test_an_automation_condition_requests_a_table_and_its_children_together(duck):
    assets = build_assets(duck.pipeline(tagged_posts()), automation_condition=dg.AutomationCondition.missing())
    assert (
        dg.evaluate_automation_conditions(
            assets, dg.DagsterInstance.ephemeral(), dg.AssetSelection.all()
        ).total_requested
        == 2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"owner": ["team:data"]}, "Did you mean 'owners'"),
        ({"deps": {"post": ["export"]}}, "Did you mean 'posts'"),
        ({"map_spec": lambda spec, step: None}, "must return an AssetSpec"),
        ({"map_spec": lambda spec, step: spec.replace_attributes(key="one")}, "the same key"),
    ],
)
def test_bad_options_fail_at_definition(duck, options, message):
    with pytest.raises(al.ConfigError, match=message):
        build_assets(duck.pipeline(tagged_posts()), **options)


def test_a_pipeline_with_nowhere_to_load_fails_at_definition():
    with pytest.raises(al.ConfigError, match="resource_key"):
        build_assets(al.Pipeline("blog", tagged_posts()))


def test_the_resource_supplies_destination_dataset_and_secrets_and_shows_no_secret(duck, postgres, monkeypatch):
    monkeypatch.setenv("PRODUCTION_URL", postgres.url())
    monkeypatch.setenv("PRODUCTION_TOKEN", "tok-4711")

    @al.resource
    def account(ctx):
        ctx.log.info("signing in with %s", ctx.secret("token"))
        yield {"signed_in": ctx.secret("token") == "tok-4711"}

    @dg.asset(deps=[["raw", "account"]])
    def report(warehouse: AssetLibResource):
        return dg.MaterializeResult(
            metadata=warehouse.bind(pipeline).query("select signed_in from account").to_pylist()[0]
        )

    pipeline, dataset = duck.pipeline(account), duck.fresh().dataset
    secrets = {"token": dg.EnvVar("PRODUCTION_TOKEN")}
    resources = {
        "warehouse": AssetLibResource(destination=dg.EnvVar("PRODUCTION_URL"), dataset=dataset, secrets=secrets)
    }
    with dg.DagsterInstance.ephemeral() as instance:
        result = run(
            [*build_assets(pipeline, resource_key="warehouse"), report], resources=resources, instance=instance
        )
        stored = instance.get_run_by_id(result.run_id)
        recorded = str([stored, instance.get_job_snapshot(stored.job_snapshot_id), instance.all_logs(result.run_id)])
    loaded, reported = materializations(result)
    assert (loaded.metadata["dagster/table_name"].value, reported.metadata["signed_in"].value) == (
        f"{dataset}.account",
        True,
    )
    assert duck.tables() == set()
    assert "signing in with ***" in recorded
    assert "tok-4711" not in recorded and postgres.password not in recorded
    assert "hunter2" not in repr(AssetLibResource(destination="postgresql://a:hunter2@db/x", secrets={"a": "hunter2"}))


def test_an_empty_destination_is_an_error_and_not_the_pipelines_own(duck):
    assets = build_assets(duck.pipeline(tagged_posts()), resource_key="warehouse")
    result = run(assets, resources={"warehouse": AssetLibResource(destination="")}, raise_on_error=False)
    assert "A destination is a URL" in failures(result)["raw__posts"]
