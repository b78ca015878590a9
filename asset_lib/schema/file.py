"""The schema file: a pipeline's tables and columns, as JSON to keep in git."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from asset_lib.errors import ConfigError
from asset_lib.schema.model import Family, table_from_json, table_to_json
from asset_lib.schema.types import parse_type

FORMAT_VERSION = 1


def schema_text(families: Mapping[str, Family]) -> str:
    tables = {name: list(map(table_to_json, families[name].tables.values())) for name in sorted(families)}
    text = json.dumps({"format_version": FORMAT_VERSION, "tables": tables}, indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode() + "\n"


def read_schema_file(path: str | os.PathLike[str]) -> dict[str, Family]:
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise ValueError(f"its format {content['format_version']} needs a newer asset-lib")
        families = {
            name: Family(name, {table.path: table for table in map(table_from_json, tables)}, established=True)
            for name, tables in content["tables"].items()
        }
        for family in families.values():
            for table in family.tables.values():
                family.parent(table)
                for column in (column for each in table.fields.values() for column in each.columns):
                    column.type = parse_type(column.type)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ConfigError(
            f"Cannot read the schema file {path}: {cause}. Write it with `asset-lib schema export`, "
            "from a pipeline that has no schema_file yet."
        ) from error
    return families
