"""One transaction: schema, rows, child rows, rejected rows, position and the record of the load."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from asset_lib.definitions.report import CheckResult, LoadReport, TableReport
from asset_lib.destinations import Session
from asset_lib.destinations.base import Pending
from asset_lib.errors import ConfigError, ContractViolation, Violation
from asset_lib.extract.extraction import Extracted
from asset_lib.extract.roles import Roles
from asset_lib.function_destination import FunctionDestination
from asset_lib.load.admission import Admission, admit
from asset_lib.load.migration import planned_changes
from asset_lib.load.rejected import RejectedRows
from asset_lib.load.stored_state import StoredState
from asset_lib.load.table_load import TableLoad
from asset_lib.load.work import Work, new_load_id
from asset_lib.schema.contract import REJECTED_CHECK
from asset_lib.schema.model import Family
from asset_lib.state.catalog import LOADS, REJECTED, WRITES, Catalog, state_lock
from asset_lib.state.position import Position
from asset_lib.write.target import Write

Advance = Callable[[Position, str], Position]
"""From the stored position and the load's id, the position to store."""


def commit(
    work: Work, roles: Roles, extracted: Extracted, fed: Iterable[str], advance: Advance, extract_seconds: float
) -> LoadReport:
    """`fed` names the tables that earlier runs routed to, which a replace empties if nothing arrives."""
    resource, pipeline = work.resource, work.run.pipeline
    affects_all = resource.is_whole or extracted.truncations or work.run.full_refresh
    for table in [resource.table] if resource.table else fed if affects_all else ():
        extracted.arrivals_for(table)
    _check_routes(work, extracted)
    started = time.perf_counter()

    def transaction(session: Session) -> tuple[LoadReport, dict[str, pa.Table]]:
        if not (resource.is_snapshot or extracted.truncations):  # these go through all that is stored
            session.expect_rows(
                sum(shape.rows for each in extracted.arrivals.values() for shape in each.shapes.values())
            )
        catalog = Catalog(session)
        catalog.create()
        state = StoredState(catalog, work, extracted.arrivals)
        first_rows = _ask_first_rows(catalog, work, extracted)
        known = state.families
        latest = max((family.data_version for family in known.values()), default="")
        report = LoadReport(resource.name, new_load_id(latest), work.window, work.partition)
        report.extract_seconds, report.data_version = extract_seconds, latest
        families = _families(catalog, work, {name: known.get(name) for name in extracted.arrivals})
        stored = state.position
        position = advance(stored, report.load_id)
        tried = extracted.for_commit()
        rejected = RejectedRows(catalog, work, tried, report.load_id, waiting=state.has_rejected_rows)
        loads = _write(catalog, work, roles, tried, families, first_rows, rejected, position, report)
        if position != stored:
            catalog.save_position(pipeline.name, resource.name, work.partition or "", position)
        report.cursor = position.cursor
        report.commit_seconds = time.perf_counter() - started
        _record(catalog, work, report)
        matching = [] if extracted.final else loads
        return report, {load.family.name: session.arrow(load.matched_ids) for load in matching if load.matched_ids}

    locks = [*extracted.arrivals, state_lock(pipeline.name, resource.name)]
    report, matched = pipeline.destination.transact(pipeline.dataset, locks, transaction)
    for table, ids in matched.items():
        work.matched.setdefault(table, []).append(ids)
    report.commit_seconds = time.perf_counter() - started
    if work.run.full_refresh:
        work.run.refreshed.update(extracted.arrivals)
    return report


def _ask_first_rows(catalog: Catalog, work: Work, extracted: Extracted) -> dict[str, Pending[Any]]:
    """Whether each table is empty, where that can share a request with the state."""
    session = catalog.session
    tables = extracted.arrivals.keys() & catalog.tables if session.batching and not work.run.full_refresh else ()
    return {name: session.ask(f"select 1 from {session.table(name)} limit 1") for name in tables}


def _check_routes(work: Work, extracted: Extracted) -> None:
    for other in () if work.resource.table else work.run.pipeline.resources:
        if (table := other.table) in extracted.arrivals:
            raise ConfigError(
                f"Resource {work.resource.name!r} routes a record to {table}, which is the table of {other.name!r}. "
                "Give its table_name a prefix of its own, as in 'events_{type}'."
            )


def _families(catalog: Catalog, work: Work, stored: dict[str, Family | None]) -> dict[str, Family]:
    """The stored schemas, after clearing away what a full refresh or a dropped root table leaves."""
    families = {name: family for name, family in stored.items() if family}
    for name in stored:
        if name in families and (work.run.drops(families[name]) or name not in catalog.tables):
            for table in families.pop(name).layout():
                catalog.session.drop_table(table)
                catalog.tables.discard(table)
            catalog.session.delete(REJECTED, catalog.where(table_name=name))
        elif name in catalog.tables and name not in families:
            raise ConfigError(
                f"{catalog.session.dataset}.{name} exists already, and is not a root table that asset-lib loads. "
                f"Give resource {work.resource.name!r} another table_name or dataset, or drop that table."
            )
    return families


def _write(
    catalog: Catalog,
    work: Work,
    roles: Roles,
    extracted: Extracted,
    families: dict[str, Family],
    first_rows: dict[str, Pending[Any]],
    rejected: RejectedRows,
    position: Position,
    report: LoadReport,
) -> list[TableLoad]:
    resource, known = work.resource, work.run.pipeline.known
    roots = [family.root for family in (*families.values(), *known.values())]
    declared = [column.path for column in resource.declared if not column.table]
    roles.check({path for root in roots for path in (*root.fields, *root.untyped)}, declared, work.borrowed_version)
    first_load = bool(resource.table) or work.run.full_refresh or not _has_routed(catalog, work, position)
    admissions = [
        admit(catalog, work, roles, arrivals, families.get(name), may_be_new=first_load or name in known)
        for name, arrivals in extracted.arrivals.items()
    ]
    violations = [found for admission in admissions for found in admission.violations(roles)]
    if fatal := [violation for mode, violation in violations if mode == "freeze"]:
        raise _broken(work, admissions, fatal)
    loads = [(each, TableLoad(catalog, work, roles, extracted, each, report.load_id)) for each in admissions]
    not_loaded = extracted.rows_rejected + sum(
        a.arrived.rows - (0 if a.refused else a.admitted.rows) for a in admissions
    )
    for admission, load in loads:
        admission.keep_rejected(extracted, load.stager)
    writes = [
        (each, load.write(rejected, first_rows.get(load.family.name))) for each, load in loads if not each.refused
    ]
    rejected.save()
    for admission, write in writes:  # the first count that is read sends all of the above
        if isinstance(destination := work.run.pipeline.destination, FunctionDestination):
            destination.put_in_outbox(write, work.owner, report.load_id)
        _finish_table(catalog, work, admission, write, report)
        position.tables[write.root.name] = admission.plan.family.epoch

    report.rows_read, report.rows_rejected = extracted.rows_read, extracted.rows_rejected
    deletions = report.rows_deleted if resource.delete_flag and not extracted.truncations else 0
    report.rows_skipped = max(0, extracted.rows_read - report.rows_loaded - not_loaded - deletions)
    for check in resource.checks():
        found = [violation for _, violation in violations if violation.check == check.name]
        rows = extracted.rows_rejected if check.name == REJECTED_CHECK else sum(each.rows for each in found)
        report.checks[check.name] = CheckResult(check.name, rows, tuple(map(str, found)))
    return [load for _, load in loads]


def _has_routed(catalog: Catalog, work: Work, position: Position) -> bool:
    if position.tables or work.run.pipeline.known:
        return True
    return any(family.contract_owner == work.resource.name for family in catalog.families().values())


def _finish_table(catalog: Catalog, work: Work, admission: Admission, write: Write, report: LoadReport) -> None:
    resource, family = work.resource, admission.plan.family
    changes = planned_changes(admission.layout, admission.plan)
    family.epoch = family.epoch or report.load_id
    if resource.contract or family.contract_owner == resource.name:
        family.contract, family.contract_owner = resource.contract, resource.name if resource.contract else None
    if write.tally.changed or changes:
        family.data_version, report.changed = report.load_id, True
    if family != admission.stored:
        catalog.save_family(family)
    catalog.tables.update(family.layout())
    report.schema_changes += changes
    inserted = write.tally.inserted
    report.rows_loaded += inserted[family.name]
    report.rows_deleted += write.tally.deleted
    report.data_version = max(report.data_version, family.data_version)
    for table in family.tables.values():
        parent = family.parent(table)
        report.tables[table.name] = TableReport(
            table.name, inserted[table.name], family.column_info(table), parent.name if parent else None
        )


def _broken(work: Work, admissions: list[Admission], violations: list[Violation]) -> ContractViolation:
    owners = {each.stored.contract_owner for each in admissions if each.stored and not work.resource.contract}
    inherited = "".join(
        f" The contract was set by resource {owner!r}; pass contract=al.Contract() to lift it."
        for owner in owners - {None, work.resource.name}
    )
    listed = "".join(f"\n  {violation}" for violation in violations)
    return ContractViolation(
        f"Resource {work.resource.name!r} broke its contract, and nothing was written:{listed}\n"
        f"Fix the source, approve a change by declaring it in `columns`, or choose a milder mode.{inherited}",
        violations,
    )


def _touches_scope(catalog: Catalog, work: Work) -> str:
    """A condition on loads: they may have written rows of this window or partition, as a wider backfill does."""
    window, literal = work.run.window, catalog.session.literal
    tests = [catalog.where(partition_key=work.partition)]
    if window and not window.is_time:
        tests.append(catalog.session.one_of("scope", [work.scope, ""]))
    elif window:
        sides = (("window_start <", window.end), ("window_end >", window.start))
        tests += [f"coalesce({test} {literal(bound)}, true)" for test, bound in sides if bound]
    return " and ".join(tests)


def _record(catalog: Catalog, work: Work, report: LoadReport) -> None:
    if not report.changed and (work.window or work.partition):
        same = f"{catalog.where(resource=report.name)} and changed and {_touches_scope(catalog, work)}"
        newest = f"select load_id from {catalog.session.table(WRITES)} where {same} order by load_id desc limit 1"
        report.data_version = catalog.session.value(newest) or "none"
    window = work.run.window if work.run.window and work.run.window.is_time else None
    changes = [
        {"kind": c.kind, "table": c.table, "column": c.column, "type": c.type, "previous_type": c.previous_type}
        for c in report.schema_changes
    ]
    record = {
        "load_id": report.load_id,
        "pipeline": work.run.pipeline.name,
        "resource": report.name,
        "run_id": work.run.run_id,
        "partition_key": work.partition,
        "scope": work.scope,
        "window_start": window and window.start,
        "window_end": window and window.end,
        "started_at": work.started_at,
        "committed_at": datetime.now(UTC),
        "rows_read": report.rows_read,
        "rows_loaded": report.rows_loaded,
        "rows_skipped": report.rows_skipped,
        "rows_rejected": report.rows_rejected,
        "rows_deleted": report.rows_deleted,
        "changed": report.changed,
        "extract_seconds": report.extract_seconds,
        "commit_seconds": report.commit_seconds,
        "table_rows": json.dumps({name: table.rows_loaded for name, table in report.tables.items()}),
        "schema_changes": json.dumps(changes),
    }
    catalog.add(LOADS, [record])
    if report.changed or report.rows_loaded:
        catalog.add(WRITES, [record])
