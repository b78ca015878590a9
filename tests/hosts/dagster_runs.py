"""Runs assets in Dagster, and reads back what it recorded."""

from datetime import UTC, datetime

import dagster as dg

DAYS = dg.DailyPartitionsDefinition(start_date="2024-01-01", timezone="Europe/Berlin")
REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])


def asked(ctx):
    yield {"at": ctx.start or datetime(2024, 1, 1, tzinfo=UTC), "asked": str(ctx.window)}


def job_of(assets, **options):
    job = dg.define_asset_job("load", **options)
    return dg.Definitions(assets=assets, jobs=[job]).resolve_job_def("load")


def run(assets, partition=None, *, through=None, **options):
    """With `through`, a range of partitions in one run, as a single-run backfill asks for it."""
    if through:
        options["tags"] = {
            "dagster/asset_partition_range_start": partition,
            "dagster/asset_partition_range_end": through,
        }
    return dg.materialize(assets, partition_key=None if through else partition, **options)


def materializations(result):
    return [event.materialization for event in result.get_asset_materialization_events()]


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}


def materialize(assets, partition=None, **options):
    """The metadata of each materialization, by asset key."""
    return {
        each.asset_key.to_user_string(): values(each) for each in materializations(run(assets, partition, **options))
    }


def failures(result):
    """The message of each failed step."""
    return {event.step_key: event.step_failure_data.error.to_string() for event in result.get_step_failure_events()}
