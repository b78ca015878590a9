"""The example's DAGs, and its move between the two hosts."""

import os
import shutil
import subprocess
import sys
from datetime import date, datetime, timedelta

import dagster as dg
import pytest
import yaml

from dagster_integration import build_assets
from deployments.airflow_cluster.mart import FACTS, expected_facts
from deployments.github_issues import build_pipeline
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues
from tests.hosts import github_data
from tests.hosts.airflow_process import edges, run
from tests.servers import require

pytestmark = pytest.mark.xdist_group("airflow")

LOADED = {"issues": ("success", 1)}


def test_real_issues_load_from_the_stored_cursor(in_airflow, github):
    pipeline = build_pipeline()
    assert in_airflow(run, "github.py", dag_id="github_latest").tasks == LOADED
    github_data.assert_figures(pipeline)

    old, asked = github_data.edit_an_issue(github.issues), len(github.queries)
    assert in_airflow(run, "github.py", dag_id="github_latest").tasks == LOADED
    assert [query["since"] for query in github.queries[asked:]] == ["2023-02-21T10:10:31Z"]
    github_data.assert_edited(pipeline, old)


def test_the_daily_dag_goes_from_the_api_to_the_mart_in_any_order(in_airflow, stored, monkeypatch):
    staging = {"stg_issues", "stg_issue_labels"}
    graph = {"issues": set(), **{name: {"issues"} for name in staging}, "issue_facts": staging}
    assert in_airflow(edges, "github.py", "github") == graph

    issues, done = sample_issues(40, days=5), set()
    first, second, third = sorted({issue["updated_at"][:10] for issue in issues})[:3]

    def load(day):
        # A manual run loads the last period that is complete at its date.
        due = f"{date.fromisoformat(day) + timedelta(days=1)}T00:00Z"
        outcome = in_airflow(run, "github.py", due, due, dag_id="github")
        assert outcome.tasks == dict.fromkeys(graph, ("success", 1))
        done.add(day)
        assert sorted(stored(FACTS)) == expected_facts(each for each in api.issues if each["updated_at"][:10] in done)
        *_, extra = (extra for name, _, extra in outcome.events if name == "raw.issue_facts")
        assert extra["window_start"][:10] == day
        return extra["rows_loaded"]

    with serve(issues) as api:
        monkeypatch.setenv("GITHUB_REPO_URL", api.repository_url)
        assert [load(third), load(first)] == [8, 8]
        # An issue of the first day is edited on the second. Then the first day is cleared.
        api.issues[0] = {**issues[0], "comments": 99, "labels": [], "updated_at": f"{second}T23:59:00Z"}
        assert load(second) == 9
        load(first)
    assert stored("select count(*) from issue_facts") == [(24,)]


def test_a_pipeline_moves_between_the_hosts_and_goes_on_from_its_cursor(in_airflow, stored, monkeypatch):
    def on_dagster():
        assert dg.materialize(build_assets(build_pipeline())).success

    def on_airflow():
        assert in_airflow(run, "github.py", dag_id="github_latest").tasks == LOADED

    issues = sample_issues(30)
    with serve([]) as api:
        monkeypatch.setenv("GITHUB_REPO_URL", api.repository_url)
        for count, load in [(10, on_dagster), (20, on_airflow), (30, on_dagster)]:
            api.issues[:] = issues[:count]
            load()
            assert stored("select id from issues order by id") == [(issue["id"],) for issue in issues[:count]]
    before_cursors = [datetime.fromisoformat(issues[n]["updated_at"]) - timedelta(seconds=1) for n in (9, 19)]
    assert [query.get("since") for query in api.queries] == [None, *(f"{each:%FT%TZ}" for each in before_cursors)]
    assert stored("select rows_loaded from _al_loads order by committed_at") == [(10,)] * 3


PARSE = """
import sys
import airflow.sdk

touched = []
sys.addaudithook(
    lambda event, arguments: touched.append(arguments)
    if event == "socket.connect" or (event in ("open", "os.scandir") and "untouched" in str(arguments[0]))
    else None
)
import deployments.dags.github, deployments.dags.inbox
from tests.hosts import airflow_cases as cases

assert "issue_facts" in deployments.dags.github.by_day.task_ids
cases.mapped(), cases.decorated(True), cases.connected(), cases.waits_for_files("untouched/*.csv")
print({"pyarrow", "duckdb", "pandas"} & set(sys.modules), touched)
"""


def test_parsing_dags_does_no_io_and_imports_no_data_library(tmp_path, warehouse, monkeypatch, pytestconfig):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    output = subprocess.check_output([sys.executable, "-c", PARSE], cwd=pytestconfig.rootpath, text=True)
    assert output.splitlines()[-1] == "set() []"
    assert not list(tmp_path.glob("*.duckdb"))


def test_the_compose_file_has_two_workers_and_publishes_the_ui_on_loopback(pytestconfig):
    compose = require(shutil.which("docker-compose"), "docker-compose")
    needed = dict.fromkeys(["POSTGRES_PASSWORD", "AIRFLOW_SECRET", "AIRFLOW_FERNET_KEY", "GITHUB_REPO_URL"], "x")
    folder = pytestconfig.rootpath / "deployments" / "airflow_cluster"
    config = subprocess.check_output([compose, "config"], cwd=folder, env={"PATH": os.environ["PATH"], **needed})
    services = yaml.safe_load(config)["services"]
    published = {name: "127.0.0.1" in str(each["ports"]) for name, each in services.items() if "ports" in each}
    assert published == {"api-server": True}
    assert services["worker"]["deploy"]["replicas"] == 2
