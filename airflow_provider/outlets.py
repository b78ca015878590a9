"""Tables as Airflow assets, and what a load tells Airflow about itself."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import Any

from airflow.sdk import Asset, AssetAlias, Context

import asset_lib as al
from airflow_provider.compat import alias_extra

_MOST_CHANGES = 20
_IF_ANY = ("action", "why_skipped", "rows_replayed", "rows_waiting")


def table_asset(dataset: str, table: str) -> Asset:
    """Named so that a downstream DAG can write `Asset("raw.issues")`, whatever the destination."""
    return Asset(f"{dataset}.{table}")


def other_tables(owner: str) -> AssetAlias:
    """Stands for the tables that only a run finds: undeclared children, and routed tables."""
    return AssetAlias(f"{owner}: other tables")


def declared_assets(steps: Iterable[al.Step]) -> list[Asset]:
    """An asset for each table that is known before a run."""
    names = dict.fromkeys((table.dataset, table.name) for step in steps for table in step.tables)
    return [table_asset(*name) for name in names]


def dataset_of(pipeline: al.Pipeline, name: str) -> str:
    """Where a step's tables are. A model may have a schema of its own."""
    return next((table.dataset for table in pipeline.describe(name)[0].tables), pipeline.dataset)


def summary(report: al.LoadReport) -> dict[str, Any]:
    """One step's run as plain JSON, of a size that does not grow with the data."""
    window = report.window
    return {
        "rows_loaded": report.rows_loaded,
        "rows_skipped": report.rows_skipped,
        "rows_rejected": report.rows_rejected,
        "rows_deleted": report.rows_deleted,
        "changed": report.changed,
        "window_start": _plain(window and window.start),
        "window_end": _plain(window and window.end),
        "partition": report.partition,
        "cursor": _plain(report.cursor),
        "load_id": report.load_id,
        **{name: value for name in _IF_ANY if (value := getattr(report, name))},
    }


def emit_events(context: Context, alias: AssetAlias, pipeline: al.Pipeline, reports: Iterable[al.LoadReport]) -> None:
    """Gives each table's event its counts. Airflow sends the events if the task succeeds."""
    extras: dict[al.TableName, dict[str, Any]] = {}
    for report in reports:
        dataset = dataset_of(pipeline, report.name)
        for table in report.tables.values():
            key, extra = al.TableName(dataset, table.name), _table_extra(report, table)
            # Several resources may feed one table, which has one event.
            for name, earlier in extras.get(key, {}).items():
                if name.startswith("rows_") or name in ("schema_changes", "failed_checks", "warnings"):
                    extra[name] = earlier + extra[name] if name in extra else earlier
                elif name == "changed":
                    extra[name] = extra.get(name) or earlier
            extras[key] = extra
    events, outlets = context["outlet_events"], context["task"].outlets
    for key, extra in extras.items():
        asset = table_asset(*key)
        if asset in outlets:
            events[asset].extra.update(extra)
        else:
            events[alias].add(asset, extra=alias_extra(extra))


def _table_extra(report: al.LoadReport, table: al.TableReport) -> dict[str, Any]:
    extra = {**summary(report), "rows_loaded": table.rows_loaded}
    # The other counts are of the whole step's root rows.
    if table.parent or sum(not each.parent for each in report.tables.values()) > 1:
        for name in ("rows_skipped", "rows_rejected", "rows_deleted", "why_skipped", "rows_replayed", "rows_waiting"):
            extra.pop(name, None)
    changes = [str(change) for change in report.schema_changes if change.table == table.name]
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"and {len(changes) - _MOST_CHANGES} more"]
    extra["schema_changes"] = changes or None
    extra["failed_checks"] = [check.name for check in report.failed_checks] or None
    if not table.parent:
        extra["warnings"] = [line for check in report.checks.values() for line in check.lines][:_MOST_CHANGES] or None
    return {name: value for name, value in extra.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | float) else str(value)
