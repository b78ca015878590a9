"""Airflow DAGs whose resources store what they were asked for."""

import os
from datetime import UTC, datetime, timedelta
from itertools import count

import pendulum
from airflow.sdk import DAG, CronDataIntervalTimetable

import asset_lib as al
from airflow_provider import LoadOperator, PipelineTaskGroup

START = datetime(2024, 1, 1, tzinfo=UTC)
DESTINATION = os.environ["WAREHOUSE_URL"]


def asked(ctx):
    yield {"at": ctx.start or START, "asked": str(ctx.window)}


def keyed(ctx):
    yield {"asked": str(ctx.window)}


def pipeline(*resources):
    return al.Pipeline("cases", resources, destination=DESTINATION, dataset="raw")


def window_dag(dag_id, schedule, start_date=START):
    windowed = al.resource(asked, name="windowed", partition_by="at")
    incremental = al.resource(asked, name="incremental", cursor="at")
    with DAG(dag_id, schedule=schedule, start_date=start_date) as dag:
        LoadOperator(task_id="load", pipeline=pipeline(windowed, incremental))
    return dag


daily = window_dag("daily", "@daily")
berlin = window_dag("berlin", "@daily", pendulum.datetime(2024, 1, 1, tz="Europe/Berlin"))
delta = window_dag("delta", timedelta(hours=6))
interval = window_dag("interval", CronDataIntervalTimetable("0 0 1 * *", "UTC"))
unscheduled = window_dag("unscheduled", None)

with DAG("keys", schedule="@daily", start_date=pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")) as keys:
    reports = pipeline(*(al.resource(keyed, name=name, partitioned=True) for name in ("days", "regions")))
    LoadOperator(task_id="days", pipeline=reports, select="days")
    LoadOperator(task_id="regions", pipeline=reports, select="regions", partition="eu")

with DAG("append", schedule=None) as append:
    LoadOperator(task_id="load", pipeline=pipeline(al.resource([{"n": 1}, {"n": 1}], name="events")))


def failing_once(name, error):
    tries = count()

    def source():
        if next(tries) == 0:
            raise error
        yield {"n": 1}

    return al.resource(source, name=name)


with DAG("errors", schedule=None) as errors:
    failing = pipeline(
        failing_once("final", al.SourceError("no such account")),
        failing_once("retryable", al.SourceError("busy", retryable=True)),
        failing_once("foreign", ConnectionError("reset")),
    )
    PipelineTaskGroup(failing, default_args={"retries": 2, "retry_delay": timedelta(0)})
