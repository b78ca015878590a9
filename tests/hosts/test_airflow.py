import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import asset_lib as al
from deployments.github_issues import build_pipeline
from tests.hosts import airflow_process, github_data
from tests.hosts.airflow_process import run
from tests.hosts.github_data import rows

# One worker takes all of these, so that Airflow starts once.
pytestmark = pytest.mark.xdist_group("airflow")

SUCCESS = ("success", 1)


@pytest.fixture
def stored(warehouse):
    return lambda sql: rows(al.Pipeline("cases", [], destination=warehouse, dataset="raw"), sql)


def test_github_issues_load_from_the_stored_cursor(in_airflow, github):
    pipeline = build_pipeline()
    assert in_airflow(run, "github.py", "github", "2024-03-01T00:00Z") == {"github.issues": SUCCESS}
    github_data.assert_figures(pipeline)
    assert len(github.queries) == 15

    before = github_data.contents(pipeline)
    assert in_airflow(run, "github.py", "github", "2024-03-02T00:00Z") == {"github.issues": SUCCESS}
    assert [query["since"] for query in github.queries[15:]] == ["2023-02-21T10:10:32Z"]
    assert github_data.contents(pipeline) == before

    old = github_data.edit_an_issue(github.issues)
    assert in_airflow(run, "github.py", "github", "2024-03-03T00:00Z") == {"github.issues": SUCCESS}
    github_data.assert_edited(pipeline, old)


@pytest.mark.parametrize(
    ("dag", "date", "run_after", "window"),
    [
        ("daily", "2024-03-02T00:00Z", None, "[2024-03-01T00:00:00+00:00, 2024-03-02T00:00:00+00:00)"),
        ("daily", "2024-03-02T15:30Z", None, "[2024-03-01T00:00:00+00:00, 2024-03-02T00:00:00+00:00)"),
        ("daily", None, "2024-03-09T15:30Z", "[2024-03-08T00:00:00+00:00, 2024-03-09T00:00:00+00:00)"),
        ("berlin", "2024-03-31T22:00Z", None, "[2024-03-31T00:00:00+01:00, 2024-04-01T00:00:00+02:00)"),
        ("delta", "2024-03-02T00:00Z", None, "[2024-03-01T18:00:00+00:00, 2024-03-02T00:00:00+00:00)"),
        ("interval", "2024-03-02T00:00Z", None, "[2024-02-01T00:00:00+00:00, 2024-03-01T00:00:00+00:00)"),
        ("unscheduled", "2024-03-02T00:00Z", None, "None"),
    ],
)
def test_only_a_partitioned_resource_gets_the_period(in_airflow, stored, dag, date, run_after, window):
    assert in_airflow(run, "cases.py", dag, date, run_after) == {"load": SUCCESS}
    assert stored("select asked from windowed") == [(window,)]
    assert stored("select asked from incremental") == [("None",)]


def test_a_backfill_gives_its_period_to_a_resource_with_only_a_cursor(in_airflow, stored):
    assert in_airflow(run, "cases.py", "daily", "2024-02-02T00:00Z", run_type="backfill") == {"load": SUCCESS}
    window = "[2024-02-01T00:00:00+00:00, 2024-02-02T00:00:00+00:00)"
    assert stored("select asked from windowed union all select asked from incremental") == [(window,)] * 2


def test_a_run_with_airflows_own_partition_key_fails_rather_than_load_another_period(in_airflow, warehouse):
    tasks = in_airflow(run, "cases.py", "daily", "2024-02-03T00:00Z", partition_key="2024-01-05T00:00:00")
    assert tasks == {"load": ("failed", 1)}


def test_the_partition_key_is_the_local_day_or_the_one_given(in_airflow, stored):
    assert in_airflow(run, "cases.py", "keys", "2024-03-02T00:00+09:00") == {
        "days": SUCCESS,
        "regions": SUCCESS,
    }
    assert stored("select _al_partition from days") == [("2024-03-01",)]
    assert stored("select _al_partition, asked from regions") == [("eu", "None")]


def test_the_same_run_appends_once_and_another_run_appends_again(in_airflow, stored):
    for date, count in [("2024-03-01T00:00Z", 2), ("2024-03-01T00:00Z", 2), ("2024-03-02T00:00Z", 4)]:
        assert in_airflow(run, "cases.py", "append", date, run_after=date) == {"load": SUCCESS}
        assert stored("select count(*) from events") == [(count,)]


def test_each_resource_retries_alone_unless_its_error_is_final(in_airflow, warehouse):
    assert in_airflow(run, "cases.py", "errors", None) == {
        "cases.final": ("failed", 1),
        "cases.retryable": ("success", 2),
        "cases.foreign": ("success", 2),
    }


@pytest.mark.parametrize("start", ["2024-03-30T23:00Z", "2024-10-26T23:00Z"])
@pytest.mark.parametrize(
    "crons",
    [["@daily"], ["@hourly"], ["*/20 * * * *"], ["30 2 * * *"], ["0 9 * * 1-5"], ["0 6 * * *", "0 20 * * 0"]],
)
def test_periods_join_the_schedulers_runs_across_a_clock_change(in_airflow, crons, start):
    runs = in_airflow(airflow_process.scheduled_periods, crons, "Europe/Berlin", start, 15)
    times, starts, ends = zip(*runs, strict=True)
    assert ends == times
    assert starts[1:] == times[:-1]


def test_the_provider_is_registered(in_airflow):
    assert in_airflow(airflow_process.providers)["asset-lib"] == version("asset-lib")


def test_a_dag_can_be_copied(in_airflow, warehouse):
    assert in_airflow(airflow_process.copied_tasks, "github.py", "github") == ["github.issues"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"select": "isues"}, "Did you mean 'issues'"), ({"partition": "eu"}, "partitioned=True")],
)
def test_bad_options_fail_when_the_dag_is_defined(in_airflow, options, message):
    with pytest.raises(al.ConfigError, match=message):
        in_airflow(airflow_process.define_operator, **options)


def test_parsing_a_dag_loads_no_data_library_and_opens_no_warehouse(tmp_path, warehouse, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    code = "import sys, deployments.dags.github; print({'pyarrow', 'duckdb', 'pandas'} & set(sys.modules))"
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    assert output.splitlines()[-1] == "set()"
    assert not list(tmp_path.glob("*.duckdb"))
