"""Draws a schema as a Mermaid entity-relationship diagram."""

from __future__ import annotations

import re
from collections.abc import Mapping

from asset_lib.schema.model import Family
from asset_lib.schema.naming import PARENT_ID
from asset_lib.schema.types import base


def mermaid(families: Mapping[str, Family]) -> str:
    lines = ["erDiagram"]
    for family in (families[name] for name in sorted(families)):
        for table in family.tables.values():
            lines.append(f'    "{table.name}" {{')
            for column in family.column_info(table):
                is_key = not table.path and column.name in family.key
                mark = " PK" if is_key else " FK" if column.name == PARENT_ID else ""
                # Mermaid has no escape for these inside a comment.
                comment = re.sub(r'["\\%<>\s]+', " ", column.description or "").strip()
                lines.append(f"        {base(column.type)} {column.name}{mark}" + (f' "{comment}"' if comment else ""))
            lines.append("    }")
            if parent := family.parent(table):
                lines.append(f'    "{parent.name}" ||--o{{ "{table.name}" : {PARENT_ID}')
    return "\n".join(lines) + "\n"
