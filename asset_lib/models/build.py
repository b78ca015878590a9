"""Builds one model in one transaction, unless nothing that it depends on has changed."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from asset_lib.description import ColumnInfo
from asset_lib.destinations import Session
from asset_lib.errors import DestinationError
from asset_lib.load.catalog import LOADS
from asset_lib.models import contracts
from asset_lib.models.config import HOOKS
from asset_lib.models.feeds import forget_feed
from asset_lib.models.files import listed
from asset_lib.models.hidden_inputs import hook_inputs, is_behind
from asset_lib.models.incremental import incremental
from asset_lib.models.job import Job
from asset_lib.models.materialized import materialized_view
from asset_lib.models.nodes import CHECKS_ONLY, Model
from asset_lib.models.rendering import Rendering
from asset_lib.models.snapshots import snapshot
from asset_lib.models.state import IdUse, ModelState, Store, digest, next_version, transact
from asset_lib.models.streaming import streaming_table
from asset_lib.models.tables import table, view
from asset_lib.report import LoadReport, TableReport
from asset_lib.run import Run

MATERIALIZATIONS: dict[str, Callable[[Job], None]] = {
    "view": view,
    "table": table,
    "seed": table,
    "incremental": incremental,
    "streaming_table": streaming_table,
    "materialized_view": materialized_view,
    "snapshot": snapshot,
    "scd2": snapshot,
}
_REMEMBERED_WINDOWS = 1000


def build(model: Model, run: Run) -> LoadReport:
    if model.kind in CHECKS_ONLY:
        return LoadReport(model.name, action="checked")
    started = time.perf_counter()
    try:
        report = transact(
            run.pipeline.destination, model.target.dataset, model.target.name, lambda s: _build(model, run, s, started)
        )
    except DestinationError as error:
        if not error.retryable and (empty := _awaited(model, run)):
            run.logger.warning("%s cannot be built until %s has loaded a row: %s", model.name, empty, error)
            return LoadReport(model.name, action="waiting")
        raise DestinationError(f"{model.place.path}: {error}", retryable=error.retryable) from error
    report.commit_seconds = time.perf_counter() - started
    return report


def _build(model: Model, run: Run, session: Session, started: float) -> LoadReport:
    job, began = Job(model, run, session), datetime.now(UTC)
    if model.kind == "operation":
        for code in (*model.config.get("pre_hook", ()), model.code, *model.config.get("post_hook", ())):
            job.run_script(code)
        job.report.action, job.report.changed, job.report.data_version = "ran", True, job.report.load_id
    else:
        _materialize(job)
    job.report.commit_seconds = time.perf_counter() - started
    job.store.add(model.target.dataset, LOADS, [_history_row(job, began)])
    return job.report


def _history_row(job: Job, began: datetime) -> dict[str, object]:
    report, window = job.report, job.window if job.window and job.window.is_time else None
    changes = [
        {"kind": c.kind, "table": c.table, "column": c.column, "type": c.type, "previous_type": c.previous_type}
        for c in report.schema_changes
    ]
    return {
        "load_id": report.load_id,
        "pipeline": job.run.pipeline.name,
        "resource": job.model.name,
        "run_id": job.run.run_id,
        "scope": str(job.window or ""),
        "table_rows": json.dumps({name: each.rows_loaded for name, each in report.tables.items()}),
        "schema_changes": json.dumps(changes),
        "window_start": window and window.start,
        "window_end": window and window.end,
        "started_at": began,
        "committed_at": datetime.now(UTC),
        "rows_read": report.rows_read,
        "rows_loaded": report.rows_loaded,
        "rows_skipped": report.rows_skipped,
        "rows_rejected": report.rows_rejected,
        "rows_deleted": report.rows_deleted,
        "changed": report.changed,
        "extract_seconds": report.extract_seconds,
        "commit_seconds": report.commit_seconds,
    }


def _materialize(job: Job) -> None:
    model, report, before = job.model, job.report, job.previous
    job.claim_table()
    # A pre-hook may make what a template or a view looks at, so these cannot be judged before it has run.
    looks_ahead = model.dynamic or model.kind == "view"
    is_known = model.language != "python" and not (looks_ahead and "pre_hook" in model.config)
    state = ModelState(model.kind, job.definition, extra=before.extra if before and not job.refresh else {})
    state.inputs, work = _fingerprints(job, state) if is_known else ("", "")
    same_inputs = before and state.inputs and before.inputs == state.inputs and not job.refresh
    is_done = before and same_inputs and work in before.done and not (is_behind(job) and not _has_run(job))
    if before and (is_done or _is_retry(job)):
        report.action, state = "unchanged", before
    else:
        job.state = state
        for hook in model.config.get("pre_hook", ()):
            job.run_script(hook)
        if before and before.kind != model.kind:
            forget_feed(job)
        MATERIALIZATIONS[model.kind](job)
        contracts.check_constraints(job)
        for index in listed(model.config.get("indexes")) if state.kind != "view" else ():
            job.session.index(model.target.name, listed(index["columns"]))
        for hook in model.config.get("post_hook", ()):
            job.run_script(hook)
        report.changed |= before is None or any(key in model.config for key in HOOKS)
        last_version = before.data_version if before else ""
        state.data_version = before.data_version if before and not report.changed else next_version(last_version)
        if model.kind == "incremental" and not job.is_incremental and is_known and not model.dynamic:
            # The next run will render the other branch, which has nothing to add to a full build.
            state.done.append(_work(job, job.binding.select(model, job.render(incremental=True))))
        # Other windows stay as they were built. Any other work replaces what came before it.
        other_windows = before and same_inputs and job.window and not model.dynamic
        state.done += [*(before.done[-_REMEMBERED_WINDOWS:] if before and other_windows else ()), work]
        job.store.save(model.target, state)
    report.data_version = state.data_version
    if state.kind == "view":
        report.data_version = Store(job.session, job.graph.hand_written).version(model.target) or report.load_id
    described = {column.name.lower(): column for column in job.graph.lineage.columns(model)}
    columns = [
        replace(described.get(name.lower(), ColumnInfo("", "")), name=name, type=type_.lower())
        for name, type_ in job.session.columns(model.target.name).items()
    ]
    report.tables[model.target.name] = TableReport(model.target.name, report.rows_loaded, tuple(columns))


def _fingerprints(job: Job, state: ModelState) -> tuple[str, str]:
    """Of the inputs, if they have versions, and of the work to do on them. Versions are read before any row is."""
    work = _work(job, job.sql)
    binding = job.binding
    reads = [each for each in binding.reads if each != job.model.target]
    functions = {name for query in binding.queries for name in query.functions}
    steady = not any(query.volatile for query in binding.queries)
    steady = steady and (not functions or job.session.builtin_functions(functions) == functions)
    state.reads, state.id_use = [list(each) for each in reads] if steady else None, IdUse.of(binding.queries)
    if job.model.kind == "view" and job.can_be_view:
        # Its rows follow its inputs. Its columns do not, where it has a star.
        return digest(job.definition, state.reads, job.session.columns_of(job.select)), work
    if (hooked := hook_inputs(job, _hooks(job))) is None:
        return "", work
    versions = [job.store.version(each, state.id_use) for each in reads]
    versions += [job.store.version(each, IdUse.BY_STAR) for each in hooked]
    ephemeral = [query.text for query in binding.queries[1:]]
    return digest(job.definition, ephemeral, reads, versions) if steady and None not in versions else "", work


def _work(job: Job, sql: str) -> str:
    return digest(sql, _hooks(job), str(job.window))


def _hooks(job: Job) -> list[str]:
    outline = Rendering(job.graph.names, job.model, window=job.window)  # which runs no query of a hook's macros
    return [outline.text(hook) for key in HOOKS for hook in job.model.config.get(key, ())]


def _is_retry(job: Job) -> bool:
    """With no key and no window, only the run's id can tell that these rows were appended already."""
    config = job.model.config
    keyed = config.get("unique_key") and config.get("incremental_strategy") != "append"
    if not job.is_incremental or keyed or "partition_by" in config:
        return False
    return bool(job.previous and not job.previous.inputs and _has_run(job))


def _has_run(job: Job) -> bool:
    run, catalog = job.run, job.store.catalog(job.model.target.dataset)
    if not run.run_id:
        return False
    same = catalog.where(pipeline=run.pipeline.name, resource=job.model.name, run_id=run.run_id)
    return bool(catalog.select(LOADS, ["load_id"], same))


def _awaited(model: Model, run: Run) -> str | None:
    """An upstream resource that has run but never loaded a row, so that its table has no columns to select yet."""
    graph = run.pipeline.graph
    assert graph
    with run.pipeline.destination.read(model.target.dataset) as session:
        store = Store(session)
        waiting, seen = [model], {model}
        for reader in waiting:
            for each in graph.inputs(reader):
                upstream = graph.names.model(each)
                if upstream and upstream not in seen and not store.exists(each):
                    waiting.append(upstream)
                    seen.add(upstream)
                loaders = [graph.names.resources[name] for name in graph.names.loaders(each)]
                for loader in (loader for loader in loaders if loader.table):
                    family = store.family(each._replace(name=str(loader.table)))
                    if family and not family.established:
                        return loader.name
    return None
