"""What Dagster shows about a table and about each load of it."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

import asset_lib as al


def table_metadata(table: al.TableInfo) -> dict[str, Any]:
    return {"dagster/table_name": f"{table.dataset}.{table.name}", **_column_schema(table.columns)}


def load_metadata(report: al.LoadReport, step: al.Step, table: str) -> dict[str, Any]:
    # Not `dagster/row_count`: that is the size of the table, and these are counts of one load.
    loaded = report.tables.get(table, al.TableReport(table))
    rows = loaded.rows_loaded if step.tables else report.rows_loaded
    metadata = {"rows_loaded": rows, **_column_schema(loaded.columns)}
    if any(known.name == table and known.parent for known in step.tables):
        return metadata
    metadata |= {
        "rows_skipped": report.rows_skipped,
        "rows_rejected": report.rows_rejected,
        "rows_deleted": report.rows_deleted,
        "rows_by_table": {name: counts.rows_loaded for name, counts in report.tables.items()},
    }
    if report.window:
        metadata["window"] = str(report.window)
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
