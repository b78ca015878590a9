"""A sensor that loads a resource when its source has new or changed files."""

from hashlib import sha256

import dagster as dg

import asset_lib as al
from dagster_integration.resource import bound
from dagster_integration.specs import identifier

_FINISHED = {dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED}


def build_sensor(
    pipeline: al.Pipeline,
    step: str,
    assets: dg.AssetsDefinition,
    *,
    resource_key: str | None,
    poll_seconds: int,
    running: bool,
) -> dg.SensorDefinition:
    """A sensor that starts one run for each new set of waiting files, and none while its last run goes on."""
    name = identifier(f"{pipeline.name}_{step}_new_files")

    def poll(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        unfinished = [status for status in dg.DagsterRunStatus if status not in _FINISHED]
        if context.instance.get_runs_count(dg.RunsFilter(statuses=unfinished, tags={"dagster/sensor_name": name})):
            return dg.SensorResult(skip_reason="The last run has not finished.")
        here, resource = bound(pipeline, context.resources, resource_key)
        waiting = here.pending(step, secrets=resource.secret)[step]
        if not waiting:
            return dg.SensorResult(skip_reason="No new files.", cursor="none")
        # The destination records what is loaded. The cursor only stops a bad file from starting a run at every tick.
        digest = sha256("\n".join(sorted(waiting)).encode()).hexdigest()
        if digest == context.cursor:
            return dg.SensorResult(
                skip_reason=f"The last run did not load its files ({len(waiting)}). Fix them, or re-execute that run."
            )
        return dg.SensorResult([dg.RunRequest(tags={"asset_lib/new_files": str(len(waiting))})], cursor=digest)

    return dg.SensorDefinition(
        name,
        evaluation_fn=poll,
        description=f"Loads {step} when it has new or changed files.",
        asset_selection=dg.AssetSelection.assets(*assets.keys),
        minimum_interval_seconds=poll_seconds,
        required_resource_keys={resource_key} if resource_key else None,
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
    )
