"""The half-open range that a host asks a run to load."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from asset_lib.errors import ConfigError

Bound = datetime | date | int | float | Decimal | str | None


@dataclass(frozen=True, init=False)
class Window:
    """`[start, end)`, of times or of numbers. A time with no zone is UTC; `None` leaves a side open."""

    start: Any
    end: Any

    def __init__(self, start: Bound, end: Bound) -> None:
        low, high = _typed(start), _typed(end)
        if low is None and high is None:
            raise ConfigError("A window needs a start or an end. To follow the cursor, pass no window.")
        if low is not None and high is not None:
            if isinstance(low, datetime) != isinstance(high, datetime):
                raise ConfigError(f"A window's ends must both be times or both numbers: {start!r}, {end!r}.")
            # Times of one zone compare by wall clock, which repeats when the clocks go back.
            empty = low.timestamp() >= high.timestamp() if isinstance(low, datetime) else low >= high
            if empty:
                raise ConfigError(
                    f"The window from {low} to {high} is empty. Its end is excluded, so it must come "
                    "after its start: one day is Window('2024-03-01', '2024-03-02')."
                )
        object.__setattr__(self, "start", low)
        object.__setattr__(self, "end", high)

    @property
    def is_time(self) -> bool:
        """Whether its bounds are times, rather than numbers."""
        return isinstance(self.start, datetime) or isinstance(self.end, datetime)

    @property
    def key(self) -> str:
        """The partition key for this window: the day it starts, with the time unless that is midnight."""
        first = self.end if self.start is None else self.start
        if not isinstance(first, datetime):
            return str(first)
        return first.date().isoformat() if first.time() == time.min else first.isoformat()

    def __str__(self) -> str:
        def shown(bound: Any) -> Any:
            return bound.isoformat() if isinstance(bound, datetime) else "open" if bound is None else bound

        return f"[{shown(self.start)}, {shown(self.end)})"


def _typed(bound: Bound) -> Any:
    if isinstance(bound, str):
        try:
            bound = int(bound) if bound.removeprefix("-").isdigit() else datetime.fromisoformat(bound)
        except ValueError:
            raise ConfigError(
                f"{bound!r} is not a window bound. Write a time as 2024-03-01 or 2024-03-01T12:00:00Z."
            ) from None
    if isinstance(bound, datetime):
        # Hosts pass subclasses (pendulum, pandas) whose arithmetic and text differ.
        return datetime.combine(bound.date(), bound.time(), bound.tzinfo or UTC).replace(fold=bound.fold)
    if isinstance(bound, date):
        return datetime.combine(bound, time.min, UTC)
    if bound is None or (isinstance(bound, int | float | Decimal) and not isinstance(bound, bool)):
        return bound
    raise ConfigError(f"A window bound is a time, a date, a number or None, not {type(bound).__name__}.")
