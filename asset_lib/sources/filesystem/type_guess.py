"""Guesses a large load's column types from their first values, so that its text need not be spooled to disk.

Every cell is still checked. One that does not fit the guess makes the load start again, without guessing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from asset_lib.definitions.context import WrongGuess
from asset_lib.sources.filesystem.notations import DATE_ORDERS, ISO_TIME, TYPE_PREFERENCE
from asset_lib.sources.filesystem.profile import BlockProfile


class TypeGuess:
    def __init__(self, candidates: Callable[[str], Collection[str]]) -> None:
        """`candidates` gives the types that a column may take."""
        self._candidates = candidates
        self.types: dict[str, str] = {}
        self._used = False

    def holds(self, profiles: Mapping[str, BlockProfile]) -> bool:
        """Whether the guess fits this block. If not, it raises `WrongGuess` once a block has been converted by it."""
        for name, found in profiles.items():
            if found.notations is None and found.plain:
                continue  # it has no value
            fitting = self._fitting(name, found)
            if name not in self.types and fitting:
                self.types[name] = fitting[0]
            if self.types.get(name) not in ("text", *fitting):
                if self._used:
                    raise WrongGuess
                return False
        self._used = True
        return True

    def confirm(self, settled: Mapping[str, str | None]) -> None:
        if any(settled[name] != type_ for name, type_ in self.types.items()):
            raise WrongGuess

    def _fitting(self, name: str, found: BlockProfile) -> list[str]:
        if found.is_text:
            return ["text"]
        if not (found.plain and found.notations):  # its notation may depend on the rest of the file
            return []
        types = set(self._candidates(name)).intersection(*found.notations.values())
        fitting = [each for each in TYPE_PREFERENCE if each in types]
        if found.notations.keys() <= set(DATE_ORDERS):
            fitting.append(ISO_TIME)
        return fitting
