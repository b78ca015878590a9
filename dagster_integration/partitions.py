"""Turns a Dagster partition into a window or a partition key."""

from typing import Any

import dagster as dg

import asset_lib as al


def partitions_for(
    step: al.Step, partitions_def: dg.PartitionsDefinition[Any] | None
) -> dg.PartitionsDefinition[Any] | None:
    """The partitions of a step's assets. A pairing that could never run fails here, at definition."""
    if not step.partitioned:
        return None
    if partitions_def is None:
        if step.keyed:
            raise al.ConfigError(f"{step.name!r} keeps its rows by partition. Pass partitions_def to build_assets.")
        return None
    if not step.keyed and not isinstance(partitions_def, dg.TimeWindowPartitionsDefinition):
        raise al.ConfigError(
            f"{step.name!r} has partition_by, so it needs time partitions such as DailyPartitionsDefinition, "
            f"not a {type(partitions_def).__name__}. For other partitions, define it with partitioned=True."
        )
    return partitions_def


def scope_of(
    context: dg.AssetExecutionContext, partitions_def: dg.PartitionsDefinition[Any] | None
) -> tuple[al.Window | None, str | None]:
    """The window and the partition key to load."""
    if partitions_def is None:
        return None, None
    if isinstance(partitions_def, dg.TimeWindowPartitionsDefinition):
        # The core derives the key from the window, so that both hosts store the same one.
        period = partitions_def.time_window_for_partition_key(context.partition_key)
        return al.Window(period.start, period.end), None
    return None, str(context.partition_key)
