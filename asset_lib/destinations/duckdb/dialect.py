"""How DuckDB spells SQL."""

from __future__ import annotations

from typing import ClassVar

from asset_lib.destinations.dialect import Dialect


class DuckDBDialect(Dialect):
    types: ClassVar = {
        "text": "varchar",
        "bool": "boolean",
        "binary": "blob",
        "timestamp": "timestamptz",
        "timestamp_ns": "timestamptz_ns",
        "timestamp_ntz": "timestamp",
        "timestamp_ntz_ns": "timestamp_ns",
    }
    digest = "sha256(cast(row({}) as varchar))"
    pick = "any_value({value}) filter (where {where})"
    checksum = "hash(row({}))"


quote = DuckDBDialect.quote
"""For code that speaks only to DuckDB, and has no session."""
