"""A schedule that loads, at each tick, the partitions that may have gained rows since the tick before."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

import dagster as dg

import asset_lib as al
from dagster_integration.partitions import Partitions, time_dimension

TICK_TAG = "asset_lib/tick"


def build_schedule(
    job: Any,
    steps: Sequence[al.Step],
    assets: Mapping[str, dg.AssetsDefinition],
    cron: str | None,
    timezone: str | None,
    running: bool,
) -> dg.ScheduleDefinition | None:
    """The job's schedule. With no `cron` it is that of the time partitions, or `None` if there are none."""
    partitioned = [each for each in assets.values() if each.partitions_def]
    partitions_def = partitioned[0].partitions_def if partitioned else None
    periods = time_dimension(partitions_def)
    expression = cron or (periods.cron_schedule if periods else None)
    if expression is None:
        return None
    zone = timezone or (periods.timezone if periods else "UTC")
    if timezone and not cron:
        raise al.ConfigError("timezone is that of the schedule's cron text. Set the partitions' own in partitions_def.")

    def requests(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        if partitions_def is None:
            yield dg.RunRequest()
            return
        now = context.scheduled_execution_time
        keys = _due(partitions_def, context, _tick_before(expression, zone, now), now)
        if not keys:
            yield dg.SkipReason("There are no partitions yet.")
        selection = [asset for name in _in_every_run(steps, assets) for asset in assets[name].keys]
        tags = {TICK_TAG: f"{job.name}/{now.isoformat()}"}
        for number, key in enumerate(keys):
            # The other assets run once a tick, with the first.
            yield dg.RunRequest(
                run_key=key, partition_key=key, asset_selection=selection if number else None, tags=tags
            )

    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=expression,
        execution_timezone=zone,
        execution_fn=requests,
        default_status=dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED,
    )


def _in_every_run(steps: Sequence[al.Step], assets: Mapping[str, dg.AssetsDefinition]) -> list[str]:
    """A tick's runs go in any order, so each has what is downstream of a partitioned step, and all that this needs."""
    names = {name for name, each in assets.items() if each.partitions_def}
    for step in steps:
        if names.intersection(step.needs):
            names.add(step.name)
    for step in reversed(steps):
        if step.name in names:
            names.update(step.needs)
    return [name for name in assets if name in names]


def _tick_before(cron: str, timezone: str, now: datetime) -> datetime:
    # Dagster's public way to step through a cron's ticks is to make partitions of them.
    start = now.replace(tzinfo=None) - timedelta(days=10 * 366)
    ticks = dg.TimeWindowPartitionsDefinition(start, "%Y-%m-%d %H:%M", timezone=timezone, cron_schedule=cron)
    with dg.partition_loading_context(effective_dt=now):
        last = ticks.get_last_partition_window()
    return last.start if last else now


def _due(
    partitions_def: Partitions, context: dg.ScheduleEvaluationContext, before: datetime, now: datetime
) -> list[str]:
    store = context.instance if context.instance_ref else None
    with dg.partition_loading_context(effective_dt=now, dynamic_partitions_store=store):
        periods = time_dimension(partitions_def)
        if periods is None:
            return list(partitions_def.get_partition_keys())
        due = _due_periods(periods, before, now)
        if not isinstance(partitions_def, dg.MultiPartitionsDefinition):
            return due
        name = partitions_def.time_window_dimension.name
        return [key for each in due for key in partitions_def.get_multipartition_keys_with_dimension_value(name, each)]


def _due_periods(periods: dg.TimeWindowPartitionsDefinition, before: datetime, now: datetime) -> list[str]:
    """Those that are new, or that were still under way at the tick before; else the latest."""
    keys, known = periods.get_partition_keys(now), set(periods.get_partition_keys(before))

    def is_due(key: str) -> bool:
        return key not in known or periods.time_window_for_partition_key(key).end.timestamp() > before.timestamp()

    return list(takewhile(is_due, reversed(keys)))[::-1] or list(keys[-1:])
