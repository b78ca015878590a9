"""Asks from just before the start, since an API's `since` may leave out the rows that tie with it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, Literal

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.schema.naming import snake_case

_STEPS = [timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1), *map(timedelta, range(1, 367))]
_AFTER = {"after", "gt", "greater", "newer", "later", "oldest"}
_FROM = {"from", "start", "starting", "begin", "min"}
_EXACT = {"id", "gte", "ge", "gteq", "eq", "equal", "equals", "or", "between"}
_ONE_PERIOD = {"date", "day", "hour", "week", "month", "year", "on"}


@dataclass(frozen=True)
class EarlierStart:
    resource: Resource

    def candidates(self, ctx: Context, label: str, format: str | None) -> Iterator[Any]:
        """Values ever further before `ctx.start`. `label` is the parameter's name and the text before the value."""
        # Imported here, since they bring Arrow, which defining a pipeline must not.
        from asset_lib.extract.ordering import order_of_value, sort_key
        from asset_lib.load.progress import initial_value

        if not self._wanted(ctx, _comparison(label), format):
            return
        floor = None if ctx.window else initial_value(self.resource.initial_value)
        for value in _before(ctx.start):
            if (
                floor is not None
                and order_of_value(floor) == order_of_value(value)
                and sort_key(value) < sort_key(floor)
            ):
                yield floor
                return
            yield value

    def _wanted(self, ctx: Context, comparison: str | None, format: str | None) -> bool:
        resource = self.resource
        if not ctx.target or comparison is None:  # only a load drops the rows that come again
            return False
        if ctx.window:
            # With whole days, `since` is commonly a report's first day.
            return comparison == "after" or (comparison == "since" and not is_day_format(format))
        if comparison == "from" and (not resource.primary_key or resource.cursor in resource.primary_key):
            return False  # this may be a report, whose periods are counted or summed from the bound
        unique = resource.cursor == "id" or tuple(resource.primary_key) == (resource.cursor,)
        return not (unique or resource.is_whole or (resource.lookback and not format))


def is_day_format(format: str | None) -> bool:
    """Whether it is a strftime pattern with no time of day."""
    return format is not None and "%" in format and not re.search(r"%-?[HITRXcs]", format)


def _comparison(label: str) -> Literal["after", "since", "from", "unknown"] | None:
    """`None` for a bound that includes its value, or that names one period or one row."""
    clause = re.split(r"[&?,]|\band\b", label, flags=re.IGNORECASE)[-1]
    if operator := re.search(r">(=?)\W*$", clause):
        return None if operator[1] else "after"
    words = set(re.findall("[a-z]+", snake_case(clause)))
    if words & _EXACT:
        return None
    if words & _AFTER:
        return "after"
    if "since" in words:
        return "since"
    if words <= _ONE_PERIOD or (label.startswith(" ") and "?" not in label):  # a path has no parameter's name
        return None
    return "from" if words & _FROM else "unknown"


def _before(value: Any) -> Iterator[Any]:
    if isinstance(value, date) and value.year > 2:
        yield from (value - step for step in _STEPS)
    elif isinstance(value, int | float | Decimal) and not 0 <= value < 1:
        yield value - 1
