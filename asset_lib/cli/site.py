"""The command that writes a pipeline's page."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from asset_lib.cli.target import command, pipeline_of
from asset_lib.errors import ConfigError


def add_commands(commands: Any) -> None:
    parser = command(commands, "docs", docs)
    parser.add_argument("--output", type=Path, default=Path("docs.html"), metavar="FILE", help="default: docs.html")
    parser.add_argument("--offline", action="store_true", help="do not read the destination: no results or loads")


def docs(arguments: argparse.Namespace) -> None:
    """Write one HTML page with lineage, descriptions, test results and recent loads."""
    from asset_lib.site import page

    text = page(pipeline_of(arguments), arguments.select or None, offline=arguments.offline)
    try:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {arguments.output}: {error.strerror}. Choose another --output.") from None
    print(f"Wrote {arguments.output}.")
