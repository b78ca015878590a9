"""The row that `_al_loads` keeps of each commit, a resource's or a model's."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from asset_lib.definitions.report import LoadReport
from asset_lib.window import Window


def load_record(
    report: LoadReport, *, pipeline: str, run_id: str | None, scope: str, window: Window | None, started_at: datetime
) -> dict[str, Any]:
    """`_al_writes` keeps some of the same columns."""
    period = window if window and window.is_time else None
    changes = [
        {"kind": c.kind, "table": c.table, "column": c.column, "type": c.type, "previous_type": c.previous_type}
        for c in report.schema_changes
    ]
    return {
        "load_id": report.load_id,
        "pipeline": pipeline,
        "resource": report.name,
        "run_id": run_id,
        "partition_key": report.partition,
        "scope": scope,
        "window_start": period and period.start,
        "window_end": period and period.end,
        "started_at": started_at,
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
