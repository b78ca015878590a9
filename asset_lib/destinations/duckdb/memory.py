"""Limits DuckDB's memory during a write. It would otherwise cache all that it writes, and grow with the load."""

from __future__ import annotations

import os
import re

from asset_lib.destinations.base import CommitAgain
from asset_lib.errors import ConfigError, DestinationError

_MOST_THREADS = 8
_BYTES_PER_COLUMN = 4 * (256 << 10)  # a commit holds about four blocks of each


class MemoryLimit:
    """Starts low, so that DuckDB spills, and doubles for a load that cannot do with that."""

    def __init__(self, option: str, bytes_per_thread: int) -> None:
        if not re.fullmatch(r"auto|\d+(\.\d+)? ?[MGT]i?B", option, re.IGNORECASE):
            raise ConfigError("memory_limit is a size, such as 2GB.")
        self.threads = min(os.cpu_count() or 1, _MOST_THREADS)
        self._fixed = None if option.lower() == "auto" else option
        self._bytes = bytes_per_thread * max(self.threads, 2)

    def limit(self, machine: int, columns: int = 0) -> str:
        """For rows of so many columns. `machine` is the number of bytes that DuckDB would allow itself."""
        self._bytes = max(self._bytes, columns * _BYTES_PER_COLUMN)
        return self._fixed or f"{min(self._bytes, machine) // 10**6}MB"

    def exceeded(self, machine: int) -> DestinationError:
        """The error to raise: one that has the commit done again, if there is more to allow."""
        problem = f"This load needs more than {self.limit(machine)} of memory."
        if self._fixed or self._bytes >= machine:
            return DestinationError(
                f"{problem} Allow more with ?memory_limit= in the URL, or keep wide objects whole as json columns."
            )
        self._bytes *= 2
        return CommitAgain(problem)
