"""One Dagster op for each step of a pipeline, with an asset for each of the step's tables."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import dagster as dg

import asset_lib as al
from dagster_integration.checks import check_specs
from dagster_integration.execution import execute
from dagster_integration.partitions import Partitions
from dagster_integration.specs import SpecOptions, StepSpecs, build_specs, identifier, key_identifier


class AssetOptions(SpecOptions, total=False):
    """The keyword options of `build_assets` and `build_definitions`."""

    resource_key: str
    retry_policy: dg.RetryPolicy
    backfill_policy: dg.BackfillPolicy
    pool: str
    op_tags: Mapping[str, Any]
    row_counts: bool


def build_assets(
    pipeline: al.Pipeline, partitions_def: Partitions | None = None, **options: Unpack[AssetOptions]
) -> list[dg.AssetsDefinition]:
    """The pipeline's assets, keyed `[dataset, table]`. `partitions_def` applies to partitioned resources."""
    return list(assets_by_step(pipeline, partitions_def, options).values())


def assets_by_step(
    pipeline: al.Pipeline, partitions_def: Partitions | None, options: AssetOptions
) -> dict[str, dg.AssetsDefinition]:
    """Checks the options, and returns each step's assets by the step's name."""
    if unknown := options.keys() - AssetOptions.__optional_keys__:
        name = min(unknown)
        raise al.ConfigError(f"There is no option {name!r}. {al.did_you_mean(name, AssetOptions.__optional_keys__)}")
    kinds = set() if options.get("resource_key") else {_own_destination_kind(pipeline)}
    return {
        specs.step.name: _step_assets(pipeline, specs, options)
        for specs in build_specs(pipeline, partitions_def, options, kinds)
    }


def _own_destination_kind(pipeline: al.Pipeline) -> str:
    try:
        return pipeline.destination.kind
    except al.ConfigError:
        raise al.ConfigError(
            f"Pipeline {pipeline.name!r} has no destination. Give it one, or name an AssetLibResource: "
            "build_assets(pipeline, resource_key='warehouse')."
        ) from None


def _step_assets(pipeline: al.Pipeline, specs: StepSpecs, options: AssetOptions) -> dg.AssetsDefinition:
    # Not `multi_asset`: it names inputs, outputs and checks after their keys, which fails for a key that is not ASCII.
    outputs = {key_identifier(spec.key): spec.key for spec in specs.tables.values()}
    upstream = {dep.asset_key for spec in specs.tables.values() for dep in spec.deps} - set(outputs.values())
    inputs = {f"after__{key_identifier(key)}": key for key in sorted(upstream)}
    checks, resource_key = check_specs(specs), options.get("resource_key")

    @dg.op(
        name=identifier(f"{pipeline.dataset}__{specs.step.name}"),
        ins={name: dg.In(dg.Nothing) for name in inputs},
        out={name: dg.Out(dg.Nothing, is_required=False) for name in (*outputs, *checks)},
        required_resource_keys={resource_key} if resource_key else None,
        retry_policy=options.get("retry_policy"),
        pool=options.get("pool"),
        tags=options.get("op_tags"),
    )
    def load(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from execute(context, pipeline, specs, resource_key, options.get("row_counts", True))

    return dg.AssetsDefinition(
        node_def=load,
        specs=list(specs.tables.values()),
        keys_by_input_name=inputs,
        keys_by_output_name=outputs,
        check_specs_by_output_name=checks,
        can_subset=True,
        backfill_policy=options.get("backfill_policy") if specs.partitions_def else None,
    )
