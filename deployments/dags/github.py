"""The example on Airflow: two ways to load the issues, and a DAG that follows their table."""

import os
from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Asset, task

from airflow_provider import AssetLibHook, build_dag
from deployments.github_issues import build_pipeline

CONN_ID = None if os.environ.get("WAREHOUSE_URL") else "warehouse"
RETRIES = {"retries": 2, "retry_delay": timedelta(seconds=10)}

by_day = build_dag(
    build_pipeline(partition_by="updated_at"),
    dag_id="github",
    description="Loads the issues that were updated on one day. Backfill it for earlier days.",
    schedule="@daily",
    start_date=datetime(2018, 1, 1, tzinfo=UTC),
    conn_id=CONN_ID,
    default_args=RETRIES,
)

latest = build_dag(
    build_pipeline(),
    dag_id="github_latest",
    description="Loads what has changed since the stored cursor.",
    schedule="@hourly",
    conn_id=CONN_ID,
    default_args=RETRIES,
)

with DAG(
    "github_report",
    description="Counts the issues whenever their table has been loaded.",
    schedule=[Asset("raw.issues")],
    max_active_runs=1,
    is_paused_upon_creation=False,
) as report:

    @task
    def count_issues() -> int:
        pipeline = AssetLibHook(CONN_ID).bind(build_pipeline())
        return pipeline.query("select count(*) from raw.issues")[0][0].as_py()

    count_issues()
