"""The tests' side of the process that runs Airflow. Arguments and results are plain data."""

import os
import runpy
from contextlib import redirect_stdout
from copy import deepcopy
from datetime import datetime
from io import StringIO
from pathlib import Path

SETTINGS = ("WAREHOUSE_URL", "GITHUB_REPO_URL", "GITHUB_TOKEN")


def start(home):
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        del os.environ[name]
    os.environ.update(AIRFLOW_HOME=str(home), AIRFLOW__CORE__LOAD_EXAMPLES="false")
    os.chdir(home)
    from airflow.utils.db import initdb

    with redirect_stdout(StringIO()):
        initdb()


def configure(settings):
    for name, value in settings.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def find_dag(file, dag_id):
    from airflow.sdk import DAG

    names = runpy.run_path(str(Path("dags") / file))
    return next(dag for dag in names.values() if isinstance(dag, DAG) and dag.dag_id == dag_id)


def run(file, dag_id, date, run_after=None, **run_fields):
    """Calls `dag.test()`, and returns the state and the number of tries of each task."""
    from airflow.models.dagrun import DagRun
    from sqlalchemy import event

    # dag.test() makes only manual runs, so another kind is set as the run's row is stored.
    def set_fields(mapper, connection, dag_run):
        for name, value in run_fields.items():
            setattr(dag_run, name, value)

    event.listen(DagRun, "before_insert", set_fields)
    try:
        dag_run = find_dag(file, dag_id).test(logical_date=_time(date), run_after=_time(run_after))
    finally:
        event.remove(DagRun, "before_insert", set_fields)
    return {task.task_id: (task.state, task.try_number) for task in dag_run.get_task_instances()}


def providers():
    from airflow.providers_manager import ProvidersManager

    return {name: provider.version for name, provider in ProvidersManager().providers.items()}


def copied_tasks(file, dag_id):
    return sorted(deepcopy(find_dag(file, dag_id)).task_ids)


def define_operator(**options):
    from airflow_provider import LoadOperator
    from deployments.github_issues import build_pipeline

    LoadOperator(task_id="load", pipeline=build_pipeline(), **options)


def scheduled_periods(expressions, zone, start, count):
    """The times of the runs that Airflow's scheduler makes, each with the period that we give it."""
    import pendulum
    from airflow.sdk import CronTriggerTimetable, MultipleCronTriggerTimetable
    from airflow.serialization.encoders import coerce_to_core_timetable
    from airflow.timetables.base import TimeRestriction

    from airflow_provider.periods import last_period

    kind = CronTriggerTimetable if len(expressions) == 1 else MultipleCronTriggerTimetable
    timetable = kind(*expressions, timezone=zone)
    scheduler = coerce_to_core_timetable(timetable)
    restriction = TimeRestriction(pendulum.parse(start), None, catchup=True)
    runs, interval = [], None
    for _ in range(count):
        info = scheduler.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction)
        interval = info.data_interval
        window = last_period(timetable, info.logical_date, pendulum.UTC)
        runs.append((info.logical_date.timestamp(), window.start.timestamp(), window.end.timestamp()))
    return runs


def _time(text):
    return text and datetime.fromisoformat(text)
