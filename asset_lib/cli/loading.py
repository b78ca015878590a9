"""The commands that load: run and replay."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asset_lib.cli.models import checks_of, print_checks
from asset_lib.cli.output import print_rows
from asset_lib.cli.target import command, confirm, pipeline_of
from asset_lib.definitions.report import LoadReport
from asset_lib.window import Window


def add_commands(commands: Any) -> None:
    parser = command(commands, "run", run)
    parser.add_argument("--start", help="the window's start, such as 2024-03-01; UTC unless it has a zone")
    parser.add_argument("--end", help="the window's end, which is excluded")
    parser.add_argument("--partition", help="the key, for resources with partitioned=True")
    parser.add_argument("--run-id", help="give a retry the same id, so that an append is not doubled")
    parser.add_argument("--limit", type=int, metavar="ROWS", help="stop early, and leave cursors as they are")
    parser.add_argument("--full-refresh", action="store_true", help="drop tables and state, and load again")
    parser.add_argument("--drop-history", action="store_true", help="let a full refresh drop scd2 tables too")
    parser.add_argument("--yes", action="store_true", help="do not ask before a full refresh")
    command(commands, "replay", replay)


def run(arguments: argparse.Namespace) -> None:
    """Load from the stored cursors, or load one window; then build the models and run their tests."""
    pipeline, select = pipeline_of(arguments), arguments.select or None
    window = Window(arguments.start, arguments.end) if arguments.start or arguments.end else None
    if arguments.full_refresh:
        names = ", ".join(step.name for step in pipeline.describe(select))
        history = ", scd2 history" if arguments.drop_history else " (but for scd2 history)"
        confirm(arguments, f"Drop the tables{history} and state of {names} in {pipeline.dataset}, and load them again?")
    done: dict[str, LoadReport] = {}
    try:
        with _progress() as show:

            def on_progress(load: LoadReport) -> None:
                show(load)
                if load.finished:
                    done[load.name] = load

            pipeline.run(
                select,
                window=window,
                partition=arguments.partition,
                run_id=arguments.run_id,
                limit=arguments.limit,
                full_refresh=arguments.full_refresh,
                drop_history=arguments.drop_history,
                on_progress=on_progress,
            )
    finally:
        _summarize(list(done.values()))  # after a failure too, since these are committed
    for load in done.values():
        if window and not load.window and not load.partition and not load.action:
            print(f"{load.name} ignored the window: it has no partition_by, and no cursor of that kind.")


def replay(arguments: argparse.Namespace) -> None:
    """Load the rejected rows that the contract now allows."""
    _summarize(list(pipeline_of(arguments).replay(arguments.select or None).values()))


@contextmanager
def _progress() -> Iterator[Callable[[LoadReport], None]]:
    if not sys.stderr.isatty():
        yield lambda load: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Starting", total=None)
        yield lambda load: progress.update(task, description=f"{load.name}: {load.rows_read:,} rows read")


def _summarize(loads: list[LoadReport]) -> None:
    rows: list[list[Any]] = []
    built = [load for load in loads if load.action]
    for load in (load for load in loads if not load.action):
        counts = [load.rows_loaded, load.rows_skipped, load.rows_rejected, load.rows_deleted]
        seconds = round(load.extract_seconds + load.commit_seconds, 2)
        rows.append([load.name, *counts, seconds, "" if load.cursor is None else load.cursor])
        others = [table for table in load.tables.values() if table.name != load.name]
        rows += [[f"  {table.name}", table.rows_loaded, "", "", "", "", ""] for table in others]
    if rows:
        print_rows(["asset", "loaded", "skipped", "rejected", "deleted", "seconds", "cursor"], rows)
    if built:
        rows = [[load.name, load.action, load.rows_loaded, round(load.commit_seconds, 2)] for load in built]
        print_rows(["model", "result", "rows", "seconds"], rows)
        print_checks(checks_of(loads))
    for change in (change for load in loads for change in load.schema_changes):
        print(f"schema: {change}")
