"""Checksums of rows by their values. They add up, so those of added and removed rows give that of the whole."""

from __future__ import annotations

import re
from collections.abc import Mapping

from asset_lib.destinations import Session
from asset_lib.destinations.session import column_list, quote
from asset_lib.schema.description import TableName

# Other types are hashed as text: DuckDB gives one hash to null and [], to a month and 30 days, and to collated texts.
_HASHED_EXACTLY = re.compile(
    r"U?((TINY|SMALL|BIG)INT|INTEGER)|BOOLEAN|FLOAT|DOUBLE|DECIMAL\(1?[0-8],\d+\)|DATE|TIMESTAMP[\w ]*|BLOB"
)


class Checksums:
    """Computes checksums inside the destination."""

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
        """The sum for the rows of a relation that meet `where`."""
        return int(self._session.value(f"select {self._total(columns)} from {relation} r where {where}"))

    def of_table(self, table: TableName, columns: Mapping[str, str]) -> int:
        """As `of_rows`, but a table is not read again where the destination knows that it has not changed."""
        return int(self._session.at(table.dataset).summarize(table.name, self._total(columns)))

    def _total(self, columns: Mapping[str, str]) -> str:
        # Each row also adds 1, so that a row whose checksum is 0 still counts.
        return f"cast(coalesce(sum({self.of_row(columns)}), 0) + count(*) as text)"

    def method(self) -> str:
        """Stored checksums can be compared only while this stays the same, which an engine's upgrade may end."""
        sample = "(select cast(1 as bigint) as n, cast(0.5 as float8) as x, 'a text of some length' as t)"
        return str(self.of_rows(sample, {"n": "BIGINT", "x": "DOUBLE", "t": "VARCHAR"}))
