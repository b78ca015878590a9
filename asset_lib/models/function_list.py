"""The users' functions as one run last saw them. DuckDB takes longer to list them than to build a small model."""

from __future__ import annotations

import weakref

from asset_lib.destinations import Session
from asset_lib.destinations.user_functions import UserFunction


class FunctionList:
    def __init__(self) -> None:
        self._seen: tuple[weakref.ref[object], list[UserFunction]] | None = None

    def read(self, session: Session, run: object) -> list[UserFunction]:
        seen = self._seen
        if seen is None or seen[0]() is not run:
            seen = self._seen = weakref.ref(run), session.user_functions()
        return seen[1]

    def forget(self) -> None:
        """After the user's own code or statements, which may have defined some."""
        self._seen = None
