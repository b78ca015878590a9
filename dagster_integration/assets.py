"""One Dagster op for each step of a pipeline, with an asset for each of the step's tables."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

import asset_lib as al
from dagster_integration.metadata import load_metadata, table_metadata
from dagster_integration.partitions import partitions_for, scope_of


def build_assets(
    pipeline: al.Pipeline, partitions_def: dg.PartitionsDefinition[Any] | None = None
) -> list[dg.AssetsDefinition]:
    """The pipeline's assets, keyed `[dataset, table]`. `partitions_def` applies to partitioned resources."""
    steps = pipeline.describe()
    writers = Counter(table.name for step in steps for table in step.tables)
    shared = {name for name, count in writers.items() if count > 1}
    return [
        _step_assets(pipeline, step, _specs(pipeline, step, shared), partitions_for(step, partitions_def))
        for step in steps
    ]


def _specs(pipeline: al.Pipeline, step: al.Step, shared: Collection[str]) -> dict[str, dg.AssetSpec]:
    """By table name, parents first."""
    common: dict[str, Any] = {"description": step.description, "group_name": _identifier(pipeline.name)}
    if not step.tables:
        # Its tables are known only once rows arrive.
        return {step.name: dg.AssetSpec([pipeline.dataset, step.name], **common)}
    specs: dict[str, dg.AssetSpec] = {}
    for table in step.tables:
        # Dagster allows one writer for each key.
        key = [table.dataset, table.name, *([step.name] if table.name in shared else [])]
        parents = [specs[table.parent].key] if table.parent else []
        specs[table.name] = dg.AssetSpec(key, deps=parents, metadata=table_metadata(table), **common)
    return specs


def _step_assets(
    pipeline: al.Pipeline,
    step: al.Step,
    specs: dict[str, dg.AssetSpec],
    partitions_def: dg.PartitionsDefinition[Any] | None,
) -> dg.AssetsDefinition:
    # Outputs named by Dagster would repeat the key, which fails for a name that is not ASCII.
    outputs = {_identifier("__".join(spec.key.path)): spec for spec in specs.values()}

    @dg.multi_asset(
        name=_identifier(f"{pipeline.dataset}__{step.name}"),
        outs={
            name: dg.AssetOut.from_spec(spec.replace_attributes(deps=[]), dg.Nothing, is_required=False)
            for name, spec in outputs.items()
        },
        internal_asset_deps={name: {dep.asset_key for dep in spec.deps} for name, spec in outputs.items()},
        partitions_def=partitions_def,
        can_subset=True,
    )
    def load(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        report = _run(pipeline, step, context, partitions_def)
        for table, spec in specs.items():
            if spec.key in context.selected_asset_keys:
                yield dg.MaterializeResult(asset_key=spec.key, metadata=load_metadata(report, step, table))

    return load


def _run(
    pipeline: al.Pipeline,
    step: al.Step,
    context: dg.AssetExecutionContext,
    partitions_def: dg.PartitionsDefinition[Any] | None,
) -> al.LoadReport:
    # A re-execution is the same work as its root run, so it must not append the same rows again.
    run_id = f"dagster/{context.run.root_run_id or context.run.run_id}/{step.name}"
    window, partition = scope_of(context, partitions_def)
    try:
        report = pipeline.run(step.name, window=window, partition=partition, run_id=run_id, log=context.log)
    except al.Error as error:
        if error.retryable:
            raise
        raise dg.Failure(str(error), allow_retries=False) from error
    return report[step.name]


def _identifier(name: str) -> str:
    """Dagster's op and group names are ASCII. Other letters are spelt by number, to stay distinct."""
    return re.sub(r"[^A-Za-z0-9_]", lambda found: "_" if found[0].isascii() else f"u{ord(found[0]):x}", name)
