"""The example on Airflow: a daily DAG that goes on from the stored cursor."""

from datetime import UTC, datetime

from airflow.sdk import DAG

from airflow_provider import PipelineTaskGroup
from deployments.github_issues import build_pipeline

with DAG("github", schedule="@daily", start_date=datetime(2018, 1, 1, tzinfo=UTC)) as dag:
    PipelineTaskGroup(build_pipeline(), default_args={"retries": 2})
