"""Whether refreshing a materialized view in part pays. No engine can say beforehand, so both ways are timed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

FEWEST_ROWS = 100_000
"""With smaller inputs either way is quick, and their times tell little."""
_SLOWER_IN_A_ROW, _RECOMPUTES = 2, 20


class RefreshCost:
    """What the view's earlier runs have shown."""

    def __init__(self, extra: Mapping[str, Any]) -> None:
        self._recompute_seconds: float | None = extra.get("recompute_seconds")
        self._slower: int = extra.get("slower", 0)
        """The latest refreshes that took longer than that, and the recomputes that then took their place."""

    @property
    def is_too_high(self) -> bool:
        """It is tried again after a while, since tables grow, and a machine may just have been busy."""
        return _SLOWER_IN_A_ROW <= self._slower < _SLOWER_IN_A_ROW + _RECOMPUTES

    def note_refresh(self, seconds: float) -> None:
        """Also for one that ended in a recompute."""
        is_slower = self._recompute_seconds is not None and seconds > self._recompute_seconds
        self._slower = self._slower + 1 if is_slower else 0

    def note_skipped(self) -> None:
        self._slower += 1

    def note_recompute(self, seconds: float, input_rows: int) -> None:
        self._recompute_seconds = round(seconds, 3) if input_rows >= FEWEST_ROWS else None
        if self._slower > _SLOWER_IN_A_ROW:
            self._slower = 0

    def stored(self) -> dict[str, Any]:
        is_timed = self._recompute_seconds is not None
        return {"recompute_seconds": self._recompute_seconds, "slower": self._slower} if is_timed else {}
