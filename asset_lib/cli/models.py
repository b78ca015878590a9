"""The commands for models: compile and test."""

from __future__ import annotations

import argparse
import gc
import json
import sys
from collections.abc import Iterable
from typing import Any

from asset_lib.cli.output import print_rows
from asset_lib.cli.target import command, pipeline_of
from asset_lib.definitions.report import CheckResult, ChecksFailed, LoadReport


def add_commands(commands: Any) -> None:
    command(commands, "compile", compile_)
    command(commands, "test", test).add_argument("--unit", action="store_true", help="only unit tests: no destination")


def compile_(arguments: argparse.Namespace) -> int:
    """Print the graph and its SQL as JSON, and find unknown tables and columns. It touches no data."""
    collecting = gc.isenabled()
    gc.disable()  # syntax trees are many and stay alive, so searching them for garbage only takes time
    try:
        compiled = pipeline_of(arguments).compile(arguments.select or None)
    finally:
        if collecting:
            gc.enable()
    steps = ",\n".join(json.dumps(step, ensure_ascii=False) for step in compiled.pop("steps"))
    print(f'{json.dumps(compiled, ensure_ascii=False)[:-1]}, "steps": [\n{steps}\n]}}')
    for problem in compiled["problems"]:
        print(f"error: {problem}", file=sys.stderr)
    return int(bool(compiled["problems"]))


def test(arguments: argparse.Namespace) -> int:
    """Run the unit tests, then the data tests on the tables as they are. It builds nothing."""
    pipeline, select = pipeline_of(arguments), arguments.select or None
    results = list(pipeline.unit_test(select).values())
    if not arguments.unit:
        try:
            results += checks_of(pipeline.test(select).values())
        except ChecksFailed as failed:
            results += checks_of((failed.report or {}).values())
    print_checks(results)
    if not results:
        print("No test ran.")
    return int(any(not each.passed and each.severity == "error" for each in results))


def checks_of(reports: Iterable[LoadReport]) -> list[CheckResult]:
    return [check for report in reports for check in report.checks.values()]


def print_checks(results: list[CheckResult]) -> None:
    failed = [each for each in results if not each.passed]
    if failed:
        rows = ([each.name, each.severity, detail] for each in failed for detail in each.details)
        print_rows(["test", "result", "details"], rows)
    if results:
        print(f"{len(results) - len(failed)} of {len(results)} tests passed.")
