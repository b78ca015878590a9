"""What Dagster shows about a table and about each load of it."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

import asset_lib as al


def table_metadata(table: al.TableInfo) -> dict[str, Any]:
    return {"dagster/table_name": f"{table.dataset}.{table.name}", **_column_schema(table.columns)}


def stored_metadata(pipeline: al.Pipeline, report: al.LoadReport, table: str) -> dict[str, Any]:
    """Where the table is in this environment, and its columns after the load."""
    columns = report.tables[table].columns if table in report.tables else ()
    return {
        "dagster/storage_kind": pipeline.destination.kind,
        **table_metadata(al.TableInfo(pipeline.dataset, table, columns)),
    }


def load_metadata(report: al.LoadReport, table: str | None, *, is_root: bool) -> dict[str, Any]:
    """`table` is `None` for the one asset of a resource that routes its rows."""
    loaded = report.tables.get(table, al.TableReport(table)) if table else report
    metadata: dict[str, Any] = {}
    if report.window:
        metadata["window"] = str(report.window)
    elif report.cursor is not None:
        metadata["cursor"] = str(report.cursor)
    metadata["rows_loaded"] = loaded.rows_loaded
    if is_root:
        metadata |= {
            "rows_skipped": report.rows_skipped,
            "rows_rejected": report.rows_rejected,
            "rows_deleted": report.rows_deleted,
            "rows_by_table": {name: counts.rows_loaded for name, counts in report.tables.items()},
            "load_id": report.load_id,
        }
    if changes := [str(change) for change in report.schema_changes if is_root or change.table == table]:
        metadata["schema_changes"] = changes
    return metadata


def _column_schema(columns: Sequence[al.ColumnInfo]) -> dict[str, Any]:
    if not columns:
        return {}
    described = [
        dg.TableColumn(
            column.name, column.type, column.description, dg.TableColumnConstraints(nullable=column.nullable)
        )
        for column in columns
    ]
    return {"dagster/column_schema": dg.TableSchema(described)}
