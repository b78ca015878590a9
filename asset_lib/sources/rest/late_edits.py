"""Catches a row that was edited after its page was read, where the cursor is a counter that no clock can limit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from datetime import UTC, datetime
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Record
from asset_lib.definitions.resources import Resource
from asset_lib.sources.record_fields import field_values

Read = Callable[[Context], Iterator[list[Record]]]


def with_edits(read: Read, ctx: Context, resource: Resource, *, merges: bool) -> Iterator[list[Record]]:
    """Reads again from the first page's highest value, since every edit made during the read has a higher one."""
    name, first, top = resource.cursor or "", None, None
    seen, rising = set[int](), True
    for records in read(ctx):
        values = [each for each in map(_counter, field_values(records, name)) if each is not None]
        if values:
            rising &= values == sorted(values) and (top is None or top <= values[0])
            seen.update(() if merges else values)
            top = max(values) if top is None else max(top, *values)
            first = top if first is None else first
        yield records
    # Appended rows that came in order are a log, which only grows at its end.
    never_edited = name == "id" or tuple(resource.primary_key) == (name,) or (rising and not merges)
    if first is None or top is None or top == first or never_edited or _is_time(name, top):
        return
    again = copy(ctx)
    again.start = max(first, ctx.start) if isinstance(ctx.start, int) else first
    for records in read(again):
        # A still higher value would move the cursor past the edits made during this second read.
        values = [_counter(each) or 0 for each in field_values(records, name)]
        pairs = zip(records, values, strict=True)
        yield [record for record, value in pairs if again.start <= value <= top and value not in seen]


def _counter(value: Any) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 30:
        return int(value)
    return value if type(value) is int else None


def _is_time(name: str, value: int) -> bool:
    from asset_lib.extract.cursor import CursorClock  # it brings Arrow, which defining a pipeline must not

    clock = CursorClock(name, datetime.now(UTC))
    clock.calibrate(value)
    return clock.as_cursor(clock.began, value) is not None
