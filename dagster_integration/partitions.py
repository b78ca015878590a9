"""Turns Dagster's partitions into the windows and partition keys to load."""

from dataclasses import dataclass
from typing import Any

import dagster as dg

import asset_lib as al

Partitions = dg.PartitionsDefinition[Any]


@dataclass
class Load:
    """One call of `pipeline.run`, and the Dagster partitions that it fills."""

    windows: dict[str, al.Window | None]
    """By Dagster's partition key, in order. Empty where the assets have no partitions."""
    window: al.Window | None = None
    partition: str | None = None


def time_dimension(partitions_def: Partitions | None) -> dg.TimeWindowPartitionsDefinition | None:
    """The time partitions, also where they are one of two dimensions. `None` if there are none."""
    if isinstance(partitions_def, dg.MultiPartitionsDefinition) and partitions_def.has_time_window_dimension:
        return partitions_def.time_window_partitions_def
    return partitions_def if isinstance(partitions_def, dg.TimeWindowPartitionsDefinition) else None


def check_partitions(step: al.Step, partitions_def: Partitions | None) -> None:
    """Fails at definition if the step cannot run with these partitions."""
    if partitions_def is None:
        if step.keyed:
            raise al.ConfigError(f"{step.name!r} keeps its rows by partition. Pass partitions_def to build_assets.")
    elif step.kind != "resource":
        if not (step.windowed and isinstance(partitions_def, dg.TimeWindowPartitionsDefinition)):
            raise al.ConfigError(
                f"{step.name!r} cannot have these partitions. A model needs partition_by in its config, and time "
                "partitions such as DailyPartitionsDefinition."
            )
    elif not step.partitioned:
        raise al.ConfigError(f"{step.name!r} cannot have partitions. Define it with partition_by or partitioned=True.")
    elif not step.keyed and not isinstance(partitions_def, dg.TimeWindowPartitionsDefinition):
        raise al.ConfigError(
            f"{step.name!r} has partition_by, so it needs time partitions such as DailyPartitionsDefinition, "
            f"not a {type(partitions_def).__name__}. For other partitions, define it with partitioned=True."
        )


def plan_loads(step: al.Step, partitions_def: Partitions | None, context: dg.OpExecutionContext) -> list[Load]:
    """Adjacent windows are read in one pass. Rows that carry their partition's key need a load for each."""
    if partitions_def is None:
        return [Load({})]
    if not (context.has_partition_key or context.has_partition_key_range):
        raise al.ConfigError(f"{step.name!r} is partitioned. Choose a partition, or a range of them.")
    loads: list[Load] = []
    for key in context.partition_keys:
        window = _window(partitions_def, key)
        last = loads[-1].window if loads and not step.keyed else None
        if window and last and last.end.timestamp() == window.start.timestamp():
            loads[-1].windows[key], loads[-1].window = window, al.Window(last.start, window.end)
        else:
            # For plain time partitions the core derives the key, so that both hosts store the same one.
            derived = isinstance(partitions_def, dg.TimeWindowPartitionsDefinition)
            loads.append(Load({key: window}, window, None if derived else str(key)))
    return loads


def _window(partitions_def: Any, key: str) -> al.Window | None:
    if time_dimension(partitions_def) is None:
        return None
    period = partitions_def.time_window_for_partition_key(key)
    return al.Window(period.start, period.end)
