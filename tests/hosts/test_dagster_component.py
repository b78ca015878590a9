import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster.components.core.component_tree import ComponentTreeException
from dagster.components.testing import create_defs_folder_sandbox

import asset_lib as al
from dagster_integration import PipelineComponent
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues
from tests.hosts.dagster_runs import materialize

# Dagster's own loader of YAML gives these warnings.
pytestmark = pytest.mark.filterwarnings(
    "ignore:`parse_obj_as` is deprecated",
    "ignore:Class `.*CodeReference.*` is currently in beta",
    "ignore:Parameter `owners` of initializer `S.*Definition",
)


@pytest.fixture
def define(duck):
    """Scaffolds a component, edits its YAML as a user would, and loads it."""

    def definitions(source, edit):
        with create_defs_folder_sandbox() as sandbox:
            folder = sandbox.scaffold_component(PipelineComponent, "shop", scaffold_params={"source": source})
            text = yaml.safe_load((folder / "defs.yaml").read_text())
            text["attributes"]["destination"] = duck.url
            edit(text["attributes"])
            (folder / "defs.yaml").write_text(yaml.safe_dump(text))
            with sandbox.load_component_and_build_defs(folder) as (_, defs):
                return defs

    return definitions


def test_a_rest_pipeline_with_partitions(define, duck, monkeypatch):
    issues = sample_issues(20, 2)
    day = issues[0]["updated_at"][:10]

    def edit(attributes):
        api = attributes["rest_api"]
        api["base_url"] = "{{ env.API_URL }}"
        api["resources"][0]["partition_by"] = "updated_at"
        api["resources"][0]["params"] |= {"state": "all", "version": "1.10"}
        partitions = {"type": "daily", "start_date": day}
        attributes["asset_attributes"] = {"partitions_def": partitions, "owners": ["team:data"], "deps": ["export"]}
        attributes |= {"single_run_backfills": True, "pool": "api"}

    with serve(issues) as api:
        monkeypatch.setenv("API_URL", api.repository_url)
        monkeypatch.setenv("API_TOKEN", "token")
        defs = define("rest", edit)
        assert materialize(defs.assets, day)["raw/issues"]["dagster/partition_row_count"] == 10
    assert api.queries[0]["version"] == "1.10"
    (assets,) = defs.assets
    assert (assets.get_asset_spec().owners, assets.dependency_keys) == (["team:data"], {dg.AssetKey("export")})
    assert (assets.op.pool, assets.op.retry_policy.max_retries) == ("api", 3)
    assert assets.backfill_policy == dg.BackfillPolicy.single_run()
    assert [schedule.cron_schedule for schedule in defs.schedules] == ["@hourly"]


def test_a_folder_of_models_joins_the_pipeline(define, duck, tmp_path):
    (tmp_path / "orders.csv").write_text("id\n1\n2\n")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "totals.sql").write_text("select count(*) as n from orders")
    orders = {"name": "orders", "glob": str(tmp_path / "*.csv")}
    defs = define("files", lambda attributes: attributes.update(files=[orders], models=str(tmp_path / "models")))
    assert defs.resolve_job_def("load_shop").execute_in_process().success
    assert duck.value("select n from totals") == 2


def test_a_sql_pipeline(define, duck, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as source:
        source.executescript(
            "create table orders (id integer primary key, updated_at integer); insert into orders values (1, 5), (2, 6)"
        )
    monkeypatch.setenv("SOURCE_URL", f"sqlite:///{tmp_path}/shop.db")
    materialize(define("sql", lambda attributes: None).assets)
    assert duck.rows("select id, updated_at from orders order by 1") == [(1, 5), (2, 6)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda attributes: attributes.pop("files"), "has no source"),
        (lambda attributes: attributes.pop("destination"), "needs a destination or a resource_key"),
        (lambda attributes: attributes["files"][0].pop("glob"), "needs a glob"),
        (lambda attributes: attributes["files"][0].update(primary_keys="id"), "Did you mean 'primary_key'"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(define, edit, message):
    with pytest.raises(ComponentTreeException) as raised:
        define("files", edit)
    assert message in str(raised.value.__cause__)


def test_dg_scaffolds_and_launches_a_file_pipeline_with_no_python(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "shop"\n[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "shop"\n'
        'code_location_target_module = "shop.definitions"\n'
    )
    (tmp_path / "shop" / "defs").mkdir(parents=True)
    (tmp_path / "shop" / "__init__.py").touch()
    (tmp_path / "shop" / "defs" / "__init__.py").touch()
    # What `create-dagster project` writes.
    (tmp_path / "shop" / "definitions.py").write_text(
        "from pathlib import Path\nimport dagster as dg\n"
        "defs = dg.definitions(lambda: dg.load_from_defs_folder(path_within_project=Path(__file__).parent))\n"
    )
    (tmp_path / "data" / "orders").mkdir(parents=True)
    (tmp_path / "data" / "orders" / "march.csv").write_text("id,zip\n1,00501\n2,10001\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DG_CLI_CONFIG", str(tmp_path / "cli.toml"))
    (tmp_path / "cli.toml").write_text("[cli.telemetry]\nenabled = false\n")
    for command in (
        "scaffold defs dagster_integration.PipelineComponent orders --source files",
        "launch --assets raw/orders",
    ):
        dg_command = [Path(sys.executable).with_name("dg"), *command.split()]
        result = subprocess.run(dg_command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    loaded = al.Pipeline("orders", [], destination=f"duckdb:///{tmp_path}/warehouse.duckdb", dataset="raw")
    assert loaded.query("select zip from orders order by id")["zip"].to_pylist() == ["00501", "10001"]


def test_the_yaml_of_the_manual_defines_its_three_tables(define, duck, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", duck.url)
    page = (Path(__file__).parents[2] / "docs" / "dagster-yaml.md").read_text()
    written = yaml.safe_load(page.split("```yaml")[1].split("```")[0])["attributes"]
    defs = define("rest", lambda attributes: attributes.update(written))
    dg.Definitions.validate_loadable(defs)
    partitioned = {spec.key.path[-1]: bool(spec.partitions_def) for spec in defs.resolve_all_asset_specs()}
    assert partitioned == {"tickets": True, "customers": False, "orders": False}
    assert [sensor.name for sensor in defs.sensors] == ["shop_orders_new_files"]
