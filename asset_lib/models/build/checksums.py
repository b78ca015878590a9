"""Checksums of rows by their values. They add up, so those of added and removed rows give that of the whole."""

from __future__ import annotations

import re
from collections.abc import Mapping

from asset_lib.destinations import Session
from asset_lib.destinations.base import column_list, quote

# DuckDB hashes values of other types alike that are not the same: null and [], a month and 30 days, collated texts.
_HASHED_EXACTLY = re.compile(
    r"U?((TINY|SMALL|BIG)INT|INTEGER)|BOOLEAN|FLOAT|DOUBLE|DECIMAL\(1?[0-8],\d+\)|DATE|TIMESTAMP[\w ]*|BLOB"
)


class Checksums:
    def __init__(self, session: Session, dialect: str) -> None:
        self._session, self._dialect = session, dialect

    def of_row(self, columns: Mapping[str, str]) -> str:
        """SQL for an integer, given the engine's name for each column's type."""
        if self._dialect != "duckdb":
            return self._session.checksum.format(column_list(columns) or "0")
        values = [
            quote(name) if _HASHED_EXACTLY.fullmatch(type_) else f"encode(cast({quote(name)} as varchar))"
            for name, type_ in columns.items()
        ]
        return f"cast(hash({self._session.checksum.format(', '.join(values) or '0')}) >> 1 as bigint)"

    def of_rows(self, relation: str, columns: Mapping[str, str], where: str = "true") -> int:
        """Each row adds 1 besides its checksum, so that none counts for nothing."""
        total = f"cast(coalesce(sum({self.of_row(columns)}), 0) + count(*) as text)"
        return int(self._session.value(f"select {total} from {relation} r where {where}"))

    def method(self) -> str:
        """Stored checksums can be compared only while this stays the same, which an engine's upgrade may end."""
        sample = "(select cast(1 as bigint) as n, cast(0.5 as float8) as x, 'a text of some length' as t)"
        return str(self.of_rows(sample, {"n": "BIGINT", "x": "DOUBLE", "t": "VARCHAR"}))
