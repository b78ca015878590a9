"""Builds one model in one transaction, unless nothing that it depends on has changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from asset_lib.definitions.report import LoadReport, SchemaChange, TableReport
from asset_lib.destinations import Session
from asset_lib.errors import DestinationError
from asset_lib.models.build import contracts, late_rows
from asset_lib.models.build.change_tracking import drop_tracking
from asset_lib.models.build.fallback import Fallback
from asset_lib.models.build.incremental import incremental
from asset_lib.models.build.materialized import materialized_view
from asset_lib.models.build.model_build import ModelBuild
from asset_lib.models.build.model_run import ModelRun
from asset_lib.models.build.postponed import resume_hooks, save_state
from asset_lib.models.build.snapshots import snapshot
from asset_lib.models.build.staleness import Staleness
from asset_lib.models.build.streaming import streaming_table
from asset_lib.models.build.table_settings import finish_table, prepare_table
from asset_lib.models.build.tables import table, view
from asset_lib.models.compile.walk import reachable
from asset_lib.models.project.config import HOOKS
from asset_lib.models.project.nodes import CHECKS_ONLY, Model
from asset_lib.models.project.settings import LATE_ROWS
from asset_lib.schema.description import ColumnInfo
from asset_lib.state.catalog import LOADS
from asset_lib.state.load_records import load_record
from asset_lib.state.warehouse_state import WarehouseState, transact

MATERIALIZATIONS: dict[str, Callable[[ModelBuild], None]] = {
    "view": view,
    "table": table,
    "seed": table,
    "incremental": incremental,
    "streaming_table": streaming_table,
    "materialized_view": materialized_view,
    "snapshot": snapshot,
    "scd2": snapshot,
}


def build_model(model: Model, run: ModelRun) -> LoadReport:
    """Builds the model if it is out of date, and records the run in `_al_loads`."""
    if model.kind in CHECKS_ONLY:
        return LoadReport(model.name, action="checked")
    started, fallback = time.perf_counter(), Fallback()

    def attempt() -> LoadReport:
        return transact(run.pipeline.destination, *model.target, lambda s: _build_in(model, run, s, started, fallback))

    try:
        report = fallback.or_without(attempt)
    except DestinationError as error:
        if not error.retryable and (empty := _empty_upstream(model, run)):
            run.logger.warning("%s cannot be built until %s has loaded a row: %s", model.name, empty, error)
            return LoadReport(model.name, action="waiting")
        raise DestinationError(f"{model.place.path}: {error}", retryable=error.retryable) from error
    report.commit_seconds = time.perf_counter() - started
    return report


def _build_in(model: Model, run: ModelRun, session: Session, started: float, fallback: Fallback) -> LoadReport:
    build, began = ModelBuild(model, run, session, fallback), datetime.now(UTC)
    if model.kind == "operation":
        for code in (*model.config.get("pre_hook", ()), model.code, *model.config.get("post_hook", ())):
            build.run_script(code)
        build.report.action, build.report.changed, build.report.data_version = "ran", True, build.report.load_id
    else:
        _materialize(build)
    build.report.commit_seconds = time.perf_counter() - started
    scope = str(build.window or "")
    recorded = replace(build.report, schema_changes=list(_column_changes(build)))
    record = load_record(
        recorded, pipeline=run.pipeline.name, run_id=run.run_id, scope=scope, window=build.window, started_at=began
    )
    build.warehouse.catalog(model.target.dataset).add(LOADS, [record])
    return build.report


def _column_changes(build: ModelBuild) -> Iterator[SchemaChange]:
    """Those that its materialization reports, and those that came of building the table anew."""
    yield from build.report.schema_changes
    if not (table := build.report.tables.get(build.name)):
        return
    if not build.previous:
        yield SchemaChange("new_table", build.name)
    elif before := build.previous.columns:
        after, reported = {c.name: c.type for c in table.columns}, {c.column for c in build.report.schema_changes}
        for name in (name for name in before | after if name not in reported and before.get(name) != after.get(name)):
            kind: Any = "new_column" if name not in before else "retyped" if name in after else "dropped_column"
            yield SchemaChange(kind, build.name, name, after.get(name), before.get(name))


def _materialize(build: ModelBuild) -> None:
    model, report, before = build.model, build.report, build.previous
    build.claim_table()
    staleness = Staleness(build)
    if state := staleness.unchanged_state():
        report.action = "unchanged"
        resume_hooks(build, state)
    else:
        state = build.state
        prepare_table(build)
        for hook in model.config.get("pre_hook", ()):
            build.run_script(hook)
        if before and before.kind != model.kind:
            drop_tracking(build)
        with late_rows.scanning(build) if model.by_period else nullcontext():
            MATERIALIZATIONS[model.kind](build)
        contracts.check_constraints(build)
        finish_table(build)
        for hook in model.config.get("post_hook", ()):
            build.run_script(hook)
        report.changed |= before is None or bool(build.edited) or any(key in model.config for key in HOOKS)
        if model.config.get("post_hook") and not build.compiler.exists(model.target):
            report.data_version = report.load_id  # its own hook has dropped or renamed it, so it is built each time
            return
        staleness.note_build()
    stored_columns = {name: type_.lower() for name, type_ in build.session.columns(model.target.name).items()}
    fingerprints = build.run.fingerprints.kept_with(model)
    if (fingerprints, stored_columns) != (state.fingerprints, state.columns):
        state = replace(state, fingerprints=fingerprints, columns=stored_columns)
    save_state(build, state)
    if model.by_period:
        report.checks[LATE_ROWS] = late_rows.check_periods(model, build.run, build.session, state)
    report.data_version = state.data_version
    if state.kind == "view":
        report.data_version = build.warehouse_now().version(model.target) or report.load_id
    described = {column.name.lower(): column for column in build.graph.lineage.columns(model)}
    columns = [
        replace(described.get(name.lower(), ColumnInfo("", "")), name=name, type=type_)
        for name, type_ in stored_columns.items()
    ]
    report.tables[model.target.name] = TableReport(model.target.name, report.rows_loaded, tuple(columns))


def _empty_upstream(model: Model, run: ModelRun) -> str | None:
    """An upstream resource that has run but never loaded a row, so that its table has no columns to select yet."""
    graph = run.graph
    with run.pipeline.destination.read(model.target.dataset) as session:
        warehouse = WarehouseState(session)

        def unbuilt_inputs(reader: Model) -> list[Model]:
            return [m for each in graph.inputs(reader) if (m := graph.names.model(each)) and not warehouse.exists(each)]

        for each in (each for reader in reachable([model], unbuilt_inputs) for each in graph.inputs(reader)):
            for loader in (graph.names.resources[name] for name in graph.names.loaders(each)):
                family = warehouse.family(each._replace(name=loader.table)) if loader.table else None
                if family and not family.established:
                    return loader.name
    return None
