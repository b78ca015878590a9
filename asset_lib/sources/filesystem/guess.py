"""Types a large load's columns by their first values, so that its text need not wait on disk for the last ones.

Every cell is still surveyed. One that the guess does not hold makes the load start again, without guessing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from asset_lib.definitions.context import WrongGuess
from asset_lib.sources.filesystem.profile import BlockProfile
from asset_lib.sources.filesystem.spellings import HOLDING_ORDER, MOMENT, ORDERS


class Guess:
    def __init__(self, candidates: Callable[[str], Collection[str]]) -> None:
        """`candidates` gives the types that a column may take."""
        self._candidates = candidates
        self.types: dict[str, str] = {}
        self._used = False

    def holds(self, profiles: Mapping[str, BlockProfile]) -> bool:
        """Whether a block can be converted now. It raises if not, once earlier ones have been."""
        for name, found in profiles.items():
            if found.readings is None and found.plain:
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
        if not (found.plain and found.readings):  # its spelling may depend on the rest of the file
            return []
        types = set(self._candidates(name)).intersection(*found.readings.values())
        return [each for each in HOLDING_ORDER if each in types] + [MOMENT] * (found.readings.keys() <= {*ORDERS})
