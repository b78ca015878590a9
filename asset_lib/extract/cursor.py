"""Holds a cursor to the clock, so that it never passes rows which have not been read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.extract.ordering import Readings, order_of_value, sort_key
from asset_lib.schema.naming import snake_case

ZONE_MARGIN = timedelta(days=1)
"""No time zone puts a value further ahead than this."""
_ZONE_STEP, _WESTMOST = timedelta(minutes=15), timedelta(hours=12)
_TIME_NAME = re.compile(r"time|date|modif|creat|chang|edit|epoch|(^|_)(at|on|ts|ms|since|seen)($|_)")
_TICKS = (1, 10**3, 10**6, 10**9)
_EARLIEST_EPOCH_SECONDS = 10**9  # in 2001


class CursorClock:
    """The time of one read, in the terms of its cursor: instants, days or Unix times."""

    def __init__(self, field: str, began: datetime) -> None:
        self.began = began
        self._may_be_epoch = bool(_TIME_NAME.search(snake_case(field)))
        self._ticks: int | None = None
        """In a second, once the cursor has turned out to be a Unix time."""

    def calibrate(self, value: Any) -> None:
        """Learns from a typical value whether a numeric cursor is a Unix time, and in which unit."""
        if self._may_be_epoch and self._ticks is None and value is not None and order_of_value(value) == "number":
            latest = (datetime.now(UTC) + ZONE_MARGIN).timestamp()
            self._ticks = next((each for each in _TICKS if _EARLIEST_EPOCH_SECONDS <= value / each <= latest), None)

    def reading(self, moment: datetime, like: Any) -> Any:
        """The moment as a value to compare with `like`, or `None` if that is no time."""
        if isinstance(like, date):
            return moment
        return int(moment.timestamp() * self._ticks) if self._ticks and not isinstance(like, str) else None

    def is_after(self, value: Any, moment: datetime) -> bool:
        bound = None if value is None else self.reading(moment, value)
        return bound is not None and bool(sort_key(value) > bound)

    def split(self, readings: Readings) -> tuple[list[Any], Any]:
        """The lowest and highest values that are not in the future, and the highest that is, if any."""
        extremes = list(readings.extremes())
        if self._may_be_epoch and self._ticks is None and extremes and order_of_value(extremes[0]) == "number":
            numbers = readings.arrays[0].cast(pa.float64(), safe=False)
            self.calibrate(pc.quantile(numbers, 0.5, interpolation="lower")[0].as_py())
        now, top = datetime.now(UTC), highest(*extremes)
        if not self.is_after(top, now):
            return extremes, None
        return list(readings.up_to(self.reading(now, top)).extremes()), top

    def held_back(self, value: Any, limits: Sequence[Any]) -> Any:
        """What may be stored of the highest value read: nothing past the read's start, or the source's own limits."""
        if value is None or None in limits:
            return None
        if isinstance(value, date):
            limits = [*limits, self._start_in_zone_of(sort_key(value))]
        else:
            limits = [
                self.reading(each, value) if isinstance(each, datetime) else each for each in (*limits, self.began)
            ]
        alike = (each for each in limits if each is not None and order_of_value(each) == order_of_value(value))
        held = min([value, *alike], key=sort_key)
        return held.date() if type(value) is date and isinstance(held, datetime) else held

    def _start_in_zone_of(self, value: datetime) -> datetime:
        """Times with no zone pass for UTC, so one that was written during the read may seem hours older."""
        offset = min((datetime.now(UTC) - value) // _ZONE_STEP * _ZONE_STEP, _WESTMOST)
        return self.began - max(offset, timedelta())


def highest(*values: Any) -> Any:
    return max((value for value in values if value is not None), key=sort_key, default=None)
