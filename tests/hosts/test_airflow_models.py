"""Models and data tests as Airflow tasks."""

import json

import pytest

from tests.hosts.airflow_process import edges, lines_to_define, run
from tests.models.folder import Folder
from tests.models.growing_project import SIZES, faster_than_linear, write_groups

pytestmark = pytest.mark.xdist_group("airflow")

SUCCESS = ("success", 1)
FILES = {
    "paid.sql": "{{ config(materialized='ephemeral') }} select sold_at, amount from sales",
    "staged.sql": "select sold_at, amount from paid",
    "revenue.sql": """{{ config(materialized='incremental', partition_by='sold_at', schema='marts') }}
        select sold_at, sum(amount) as total from staged where {{ in_window('sold_at') }} group by 1""",
    "counted.sql": "{{ config(materialized='table') }} select count(*) as n from sales",
    "schema.yml": """
models:
  - name: staged
    columns:
      - name: amount
        data_tests:
          - accepted_values: {name: known_amount, values: [1, 2, 3], quote: false}
          - accepted_values: {name: usual_amount, values: [1], quote: false, config: {severity: warn}}
""",
}


@pytest.fixture
def folder(tmp_path, warehouse, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TARGET", json.dumps({"conn_type": "assetlib", "host": warehouse}))
    (tmp_path / "models").mkdir()
    for name, text in FILES.items():
        (tmp_path / "models" / name).write_text(text)
    return repr(str(tmp_path / "models"))


def test_tasks_follow_what_they_read_even_through_steps_that_are_left_out(in_airflow, folder):
    whole = {"sales": set(), "staged": {"sales"}, "counted": {"sales"}, "revenue": {"staged"}}
    assert in_airflow(edges, f"modelled({folder})") == whole
    assert in_airflow(edges, f"modelled({folder}, ['sales', 'revenue'])") == {"sales": set(), "revenue": {"sales"}}
    assert in_airflow(edges, f"modelled({folder}, 'staged+')") == {"staged": set(), "revenue": {"staged"}}


def test_defining_tasks_grows_in_step_with_the_models(in_airflow, tmp_path, duck):
    folders = [write_groups(Folder(tmp_path / str(groups), duck), groups).path for groups in (1, *SIZES)]
    _, *counts = (in_airflow(lines_to_define, f"modelled({str(each)!r})") for each in folders)
    assert not faster_than_linear(*counts)


def test_a_model_gets_the_period_and_reports_under_its_own_schema(in_airflow, folder, stored):
    outcome = in_airflow(run, f"modelled({folder})", "2024-03-03T00:00Z", lineage=True)
    assert outcome.tasks == dict.fromkeys(["sales", "staged", "counted", "revenue"], SUCCESS)
    assert stored("select total from marts.revenue") == [(2,)]
    assert "Running revenue, window: [2024-03-02T00:00:00+00:00, 2024-03-03T00:00:00+00:00)" in outcome.log
    assert "Check usual_amount warns: 1 failing row" in outcome.log

    extras = {name: extra for name, _, extra in outcome.events}
    assert extras.keys() == {"raw.sales", "raw.staged", "raw.counted", "marts.revenue"}
    assert (extras["marts.revenue"]["rows_loaded"], extras["marts.revenue"]["window_start"][:10]) == (1, "2024-03-02")
    assert extras["raw.staged"]["failed_checks"] == ["usual_amount"]
    assert outcome.xcom["counted"]["counted"]["action"] == "built"

    started, completed = (event for event in outcome.lineage if event["job"]["name"] == "modelled.revenue")
    for event in (started, completed):
        assert [table["name"] for table in event["inputs"]] == ["warehouse.raw.staged"]
        (output,) = event["outputs"]
        assert output["name"] == "warehouse.marts.revenue"
        (source,) = output["facets"]["columnLineage"]["fields"]["total"]["inputFields"]
        assert (source["name"], source["field"]) == ("warehouse.raw.staged", "amount")


def test_a_failed_test_is_final_and_stops_only_what_is_downstream(in_airflow, folder, stored):
    outcome = in_airflow(run, f"modelled({folder})", "2024-03-14T00:00Z")
    stopped = {"staged": ("failed", 1), "revenue": ("upstream_failed", 0)}
    assert outcome.tasks == {"sales": SUCCESS, "counted": SUCCESS, **stopped}
    assert {event[0] for event in outcome.events} == {"raw.sales", "raw.counted"}
    assert "known_amount: 1 failing row, kept in raw._al_failed__staged__known_amount" in outcome.log
    assert all(text in outcome.log for text in ("amount is one of [1, 2, 3]", "Failing row: ", "run staged again"))
    assert stored("select count(*) from information_schema.tables where table_name = 'revenue'") == [(0,)]


def test_a_groups_window_goes_to_the_tasks_that_take_one(in_airflow, folder, stored):
    case = f"modelled({folder}, '+revenue', window_start='2024-03-03', window_end='2024-03-05')"
    assert in_airflow(run, case).tasks == dict.fromkeys(["sales", "staged", "revenue"], SUCCESS)
    assert stored("select total from marts.revenue") == [(3,)]


def test_one_task_runs_a_selection_in_order(in_airflow, folder, stored):
    outcome = in_airflow(run, f"modelled_in_one_task({folder})", "2024-03-02T00:00Z")
    assert list(outcome.xcom["all"]) == ["sales", "staged", "revenue"]
    assert {name: extra["rows_loaded"] for name, _, extra in outcome.events if name != "raw.staged"} == {
        "raw.sales": 1,
        "marts.revenue": 1,
    }
    assert stored("select total from marts.revenue") == [(1,)]
