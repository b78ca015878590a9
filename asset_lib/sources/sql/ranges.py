"""The part of a table that a run needs, in terms that a query can compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError
from asset_lib.extract.ordering import order_of_value, sort_key
from asset_lib.schema.naming import find_name
from asset_lib.schema.types import order_of_type

ISO_DAY = "____-__-__%"
"""A LIKE pattern. Text that does not match it is always read, so that the load can check it."""


@dataclass(frozen=True)
class Range:
    """A query may return more than this, but never less. Rows with no value in `column` always belong."""

    column: str
    type: str | None
    start: Any
    end: Any

    @property
    def order(self) -> str:
        return order_of_value(self.end if self.start is None else self.start)

    @property
    def bounds(self) -> list[tuple[str, Any]]:
        return [(test, bound) for test, bound in ((">=", self.start), ("<", self.end)) if bound is not None]

    def typed_bounds(self) -> Iterator[tuple[str, Any]]:
        """Each test and its bound, as a value of the column's type. Instants are in UTC, without their zone."""
        for test, bound in self.bounds:
            if self.order != "time":
                yield test, bound
            elif self.type == "date":
                yield test, _first_day_from(bound)
            elif self.type == "text":
                # Zones vary from row to row, so only the day can be trusted, give or take one.
                yield test, (in_utc(bound) + timedelta(days=-1 if test == ">=" else 2)).date().isoformat()
            else:
                yield test, in_utc(bound)


def range_of(resource: Resource, ctx: Context, types: Mapping[str, str | None]) -> Range | None:
    name = (ctx.window and resource.partition_by) or resource.cursor
    column = find_name(name, types) if name else None
    if column is None or (ctx.start is None and ctx.end is None):
        return None
    wanted = Range(column, types[column], ctx.start, ctx.end)
    if wanted.type is None or order_of_type(wanted.type) == wanted.order:
        return wanted
    if wanted.type == "text":
        return None if wanted.order == "number" else wanted  # digits do not sort as text
    if resource.maps_records:  # which may convert the column
        return None
    raise ConfigError(
        f"Resource {resource.name!r} is asked for {name!r} from {ctx.window or ctx.start}, but that column holds "
        f"{wanted.type} values. Give a window or an initial_value of that kind, or choose another column."
    )


def in_utc(bound: date) -> datetime:
    instant: datetime = sort_key(bound)
    return instant.astimezone(UTC).replace(tzinfo=None)


def _first_day_from(bound: date) -> date:
    """A day has no zone: it starts at midnight on the window's own clock."""
    if not isinstance(bound, datetime):
        return bound
    return bound.date() + timedelta(days=bound.time() != time.min)
