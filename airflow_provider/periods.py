"""Finds the period that a DAG run stands for."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from airflow.sdk import Context
from croniter import croniter

import asset_lib as al

_LONGEST_CLOCK_CHANGE = timedelta(hours=2)


def run_period(context: Context) -> al.Window | None:
    """The run's data interval, or else the last period that its schedule completed."""
    dag, run = context["dag"], context["dag_run"]
    if run.partition_key is not None:
        raise al.ConfigError(
            f"This run has Airflow's partition key {run.partition_key!r}, which does not become a window. "
            'Schedule the DAG with a cron string such as "@daily", or with a data-interval timetable.'
        )
    # AssetOrTimeSchedule wraps the timetable that has the periods.
    timetable = getattr(dag.timetable, "timetable", dag.timetable)
    start, end = run.data_interval_start, run.data_interval_end
    if start and end and start < end:
        crons = _crons(timetable)
        return _window(start, end, _zone(crons[0]) if crons else dag.timezone)
    # Under "@daily" the interval has no width, and a run with no date has no interval.
    return last_period(timetable, run.logical_date or run.run_after, dag.timezone)


def last_period(timetable: Any, moment: datetime, dag_zone: tzinfo) -> al.Window | None:
    """The latest period that ends at or before `moment`. `None` where the timetable has no periods."""
    moment = moment.astimezone(UTC)
    if crons := _crons(timetable):
        *_, start, end = sorted({tick for cron in crons for tick in _recent_ticks(cron, moment)})
        return _window(start, end, _zone(crons[0]))
    if delta := getattr(timetable, "delta", None):
        return _window(moment - delta, moment, dag_zone)
    return None


def _recent_ticks(cron: Any, moment: datetime) -> set[datetime]:
    """At least the last two times, up to `moment`, at which Airflow's scheduler starts a run.

    A task sees a timetable as plain data, so this follows the scheduler's rules for a clock change:
    a time that is skipped or repeated fires late and once, but an hourly schedule fires in both hours.
    """
    zone = _zone(cron)
    now = datetime.combine(moment.astimezone(zone).date(), moment.astimezone(zone).time())
    clock = croniter(cron.expression, now + _LONGEST_CLOCK_CHANGE)
    hourly = clock.expanded[1] == ["*"]
    ticks: set[datetime] = set()
    wall = now
    while len(ticks) < 2 or wall > now - _LONGEST_CLOCK_CHANGE:
        wall = clock.get_prev(datetime)
        first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        late = max(first, second)
        ticks |= {tick for tick in ((first, late) if hourly else (late,)) if tick <= moment}
    return ticks


def _crons(timetable: Any) -> list[Any]:
    return [part for part in getattr(timetable, "timetables", [timetable]) if hasattr(part, "expression")]


def _zone(cron: Any) -> tzinfo:
    return cron.timezone if isinstance(cron.timezone, tzinfo) else ZoneInfo(cron.timezone)


def _window(start: datetime, end: datetime, zone: tzinfo) -> al.Window:
    # In the schedule's zone, so that the partition key is the local day.
    return al.Window(start.astimezone(zone), end.astimezone(zone))
