"""Limits DuckDB's memory during a write. It would otherwise cache all that it writes, and grow with the load."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asset_lib.destinations.base import Rows
    from asset_lib.destinations.duckdb.file import OpenDatabase
    from asset_lib.destinations.duckdb.session import DuckDBSession

_BYTES_PER_THREAD = 128 * 10**6
_BYTES_PER_COLUMN = 4 * (256 << 10)  # a commit holds about four blocks of each


class MemoryLimit:
    def __init__(self, option: str, threads: int) -> None:
        self._fixed = None if option.lower() == "auto" else option
        self._bytes = self._machine = _BYTES_PER_THREAD * max(threads, 2)

    @property
    def limit(self) -> str:
        return self._fixed or f"{min(self._bytes, self._machine) // 10**6}MB"

    def start(self, session: DuckDBSession, database: OpenDatabase) -> None:
        """Sets the limit for one transaction, which may raise it for wide rows."""
        assert database.found

        def allow(columns: int) -> None:
            self._bytes = max(self._bytes, columns * _BYTES_PER_COLUMN)
            if database.memory_limit != self.limit or database.is_shared:
                session.connection.execute(f"set memory_limit = '{self.limit}'")
                database.memory_limit = self.limit

        def make_room(rows: Rows) -> None:
            if len(rows.columns) * _BYTES_PER_COLUMN > self._bytes:
                allow(len(rows.columns))

        self._machine, session.before_staging = database.found.memory_bytes, make_room
        allow(0)

    def double(self) -> bool:
        """Returns whether there was more to allow."""
        if self._fixed or self._bytes >= self._machine:
            return False
        self._bytes *= 2
        return True
