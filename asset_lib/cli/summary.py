"""Prints what a run did, for people or as JSON."""

from __future__ import annotations

from typing import Any

from asset_lib.cli.models import checks_of, print_checks
from asset_lib.cli.output import print_rows
from asset_lib.definitions.report import Report

_FIELDS = (
    *("action", "load_id", "partition", "cursor", "changed", "rows_read", "rows_loaded", "rows_skipped"),
    *("skip_reasons", "rows_rejected", "rows_replayed", "rows_waiting", "rows_deleted"),
)


def summarize(report: Report) -> None:
    rows: list[list[Any]] = []
    loads, built = ([each for each in report.values() if bool(each.action) is is_model] for is_model in (False, True))
    for load in loads:
        counts = [load.rows_loaded, load.rows_skipped, load.rows_rejected, load.rows_deleted]
        rows.append([load.name, *counts, load.seconds, "" if load.cursor is None else load.cursor])
        others = [table for table in load.tables.values() if table.name != load.name]
        rows += [[f"  {table.name}", table.rows_loaded, "", "", "", "", ""] for table in others]
    if rows:
        print_rows(["asset", "loaded", "skipped", "rejected", "deleted", "seconds", "cursor"], rows)
    if built:
        rows = [[load.name, load.action, load.rows_loaded, round(load.commit_seconds, 2)] for load in built]
        print_rows(["model", "result", "rows", "seconds"], rows)
        print_checks(checks_of(report.values()))
    for load in loads:
        if load.skip_reasons:
            print(f"skipped in {load.name}: {load.why_skipped}")
        if load.rows_replayed:
            print(f"replayed in {load.name}: {load.rows_replayed} rejected earlier")
    for change in (change for load in report.values() for change in load.schema_changes):
        print(f"schema: {change}")
    for label, names in (("failed", list(report.errors)), ("not run", report.skipped)):
        if names:
            print(f"{label}: {', '.join(names)}")


def print_json(report: Report) -> None:
    for load in report.values():
        _print_line(
            asset=load.name,
            result=load.result,
            window=load.window and str(load.window),
            **{name: getattr(load, name) for name in _FIELDS},
            seconds=load.seconds,
            tables={name: table.rows_loaded for name, table in load.tables.items()},
            schema_changes=list(map(str, load.schema_changes)),
            failed_checks={check.name: check.lines for check in load.failed_checks},
        )
    for name, error in report.errors.items():
        _print_line(asset=name, result="error", message=str(error), error=type(error).__name__)
    for name in report.skipped:
        _print_line(asset=name, result="skipped")


def _print_line(**fields: Any) -> None:
    print_rows(list(fields), [list(fields.values())], as_json=True)
