"""The commands that look at the destination: query, status, rejected and state."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from asset_lib.cli.output import print_rows
from asset_lib.cli.target import command, confirm, pipeline_of

SHOWN_ROWS = 200


def add_commands(commands: Any) -> None:
    listings = [command(commands, "query", query, select=False)]
    listings[0].add_argument("sql")
    listings += [command(commands, "status", status), command(commands, "rejected", rejected)]
    state = commands.add_parser("state", help="Show or reset cursors and ctx.state.").add_subparsers(required=True)
    listings.append(command(state, "show", show_state))
    command(state, "reset", reset_state).add_argument("--yes", action="store_true", help="do not ask first")
    for parser in listings:
        parser.add_argument("--json", action="store_true", help="print every row as a line of JSON")


def query(arguments: argparse.Namespace) -> None:
    """Run a select in the destination."""
    _print_table(pipeline_of(arguments).query(arguments.sql), arguments.json)


def rejected(arguments: argparse.Namespace) -> None:
    """List the rows that were not loaded whole, and why."""
    table = pipeline_of(arguments).rejected(arguments.select or None)
    _print_table(table if arguments.json else table.select(["resource", "action", "reason", "record"]), arguments.json)


def _print_table(table: Any, as_json: bool) -> None:
    shown = table if as_json else table.slice(0, SHOWN_ROWS)
    rows = (row for batch in shown.to_batches(4096) for row in zip(*map(_values, batch.columns), strict=True))
    print_rows(table.column_names, rows, as_json=as_json)
    if len(shown) < len(table):
        print(f"The first {len(shown)} of {len(table):,} rows. --json prints them all.", file=sys.stderr)


def _values(column: Any) -> Any:
    try:
        return column.to_pylist()
    except (OverflowError, ValueError):  # a time beyond Python's years
        return column.cast("string").to_pylist()


def status(arguments: argparse.Namespace) -> None:
    """Show each asset's last load, cursor and waiting rejected rows."""
    pipeline = pipeline_of(arguments)
    rows = []
    for step in pipeline.describe(arguments.select or None):
        last = next(iter(pipeline.loads(step.name, limit=1).to_pylist()), None)
        cursor = next((each["cursor"] for each in pipeline.state(step.name) if not each["partition"]), None)
        when = last["committed_at"].replace(microsecond=0) if last else None
        details = [last["scope"] or None, last["rows_loaded"]] if last else [None, None]
        row = [step.name, when, *details, cursor, len(pipeline.rejected(step.name))]
        if not arguments.json:
            row = [step.name, when or "never", *("" if value is None else value for value in row[2:])]
        rows.append(row)
    print_rows(["asset", "last_load", "window", "loaded", "cursor", "rejected"], rows, as_json=arguments.json)


def show_state(arguments: argparse.Namespace) -> None:
    """Show the stored cursors and ctx.state."""
    rows = pipeline_of(arguments).state(arguments.select or None)
    header = ["resource", "partition", "cursor", "state"]
    print_rows(header, ([row[name] for name in header] for row in rows), as_json=arguments.json)


def reset_state(arguments: argparse.Namespace) -> None:
    """Forget cursors and ctx.state, so that the next run reads from the beginning. Rows stay."""
    pipeline, select = pipeline_of(arguments), arguments.select or None
    names = ", ".join(step.name for step in pipeline.describe(select))
    confirm(arguments, f"Forget the cursor and state of {names} in {pipeline.dataset}?")
    pipeline.reset_state(select)
    print(f"Reset {names}.")
