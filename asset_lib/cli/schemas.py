"""The schema commands: export and diff."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from asset_lib.cli.target import command, pipeline_of
from asset_lib.errors import ConfigError
from asset_lib.schema.diff import differences
from asset_lib.schema.file import read_schema_file, schema_text
from asset_lib.schema.mermaid import mermaid


def add_commands(commands: Any) -> None:
    schema = commands.add_parser("schema", help="Export the schema, or compare it.").add_subparsers(required=True)
    parser = command(schema, "export", export, select=False)
    parser.add_argument("--format", choices=["json", "mermaid"], default="json")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    command(schema, "diff", diff, select=False).add_argument("file", help="a schema file, taken as the old side")


def export(arguments: argparse.Namespace) -> None:
    """Write the destination's schema, as a file to keep in git or as a diagram."""
    families = pipeline_of(arguments).schema()
    if not families:
        raise ConfigError("The destination has none of this pipeline's tables. Run the pipeline first.")
    text = mermaid(families) if arguments.format == "mermaid" else schema_text(families)
    if arguments.output is None:
        print(text, end="")
        return
    try:
        arguments.output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {arguments.output}: {error.strerror}.") from None


def diff(arguments: argparse.Namespace) -> int:
    """Compare a schema file with the destination. Exits with 1 on a breaking change."""
    found = differences(read_schema_file(arguments.file), pipeline_of(arguments).schema())
    for each in found:
        print(f"{'breaking' if each.breaking else 'safe':8}  {each.description}")
    if not found:
        print("No differences.")
    return int(any(each.breaking for each in found))
