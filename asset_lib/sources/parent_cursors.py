"""Keeps a cursor for each parent of a dependent resource, since one parent's rows say nothing of another's."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from threading import Lock
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.extract.cursor import ZONE_MARGIN, CursorClock, highest
from asset_lib.extract.ordering import OrderedValues, detect_order
from asset_lib.load.progress import initial_value, looked_back
from asset_lib.normalize.scalars import UnsupportedValue, arrays, json_text, plain
from asset_lib.schema.types import Order

STATE_KEY = "parent_cursors"


class ParentCursors:
    def __init__(self, resource: Resource, ctx: Context) -> None:
        self._resource, self._state, self._limits, self._lock = resource, ctx.state, ctx.cursor_limits, Lock()
        self._clock = CursorClock(resource.cursor or "", datetime.now(UTC))
        stored = ctx.state.get(STATE_KEY, {})
        stored = stored if stored.get("field") == resource.cursor else {}
        self._order: Order | None = stored.get("order")
        cursors, latest = stored.get("cursors", {}), self._clock.began + ZONE_MARGIN
        self._clock.calibrate(next(iter(cursors.values()), None))
        self._stored = {parent: value for parent, value in cursors.items() if not self._clock.is_after(value, latest)}
        self._started: set[str] = set()
        self._reached: dict[str, Any] = {}
        self._own_limits: dict[str, Sequence[Any]] = {}

    def start(self, parent: str) -> Any:
        if parent not in self._stored:
            return initial_value(self._resource.initial_value)
        self._started.add(parent)
        return looked_back(self._resource, self._stored[parent])

    def advance(self, parent: str, values: Iterable[Any], limits: Sequence[Any] = ()) -> None:
        """`limits` hold back this parent's cursor alone."""
        with self._lock:
            if limits:
                self._own_limits[parent] = limits
            self._order, found = ordered_values(self._resource.cursor or "", values, self._order)
            seen = [value for each in found for value in self._clock.split(each)[0]]
            if seen:
                self._reached[parent] = highest(*seen, self._reached.get(parent))

    def save(self) -> None:
        """Leaves out parents that are gone. One that comes back is read from the beginning."""
        if self._reached or STATE_KEY in self._state:
            cursors = {
                parent: highest(self._stored.get(parent), self._held_back(parent))
                for parent in sorted({*self._started, *self._reached})
            }
            cursors = {parent: value for parent, value in cursors.items() if value is not None}
            self._state[STATE_KEY] = {"field": self._resource.cursor, "order": self._order, "cursors": cursors}

    def _held_back(self, parent: str) -> Any:
        limits = [*self._limits, *self._own_limits.get(parent, ())]
        return self._clock.held_back(self._reached.get(parent), list(map(initial_value, limits)))


def parent_id(key: Sequence[Any]) -> str:
    """A digest, since a key may be long or personal."""
    return hashlib.sha256(json_text(key).encode(errors="surrogatepass")).hexdigest()[:24]


def ordered_values(
    name: str, values: Iterable[Any], order: Order | None = None
) -> tuple[Order | None, list[OrderedValues]]:
    """Reads Python values as the load will read the cursor's column."""
    by_type: dict[type, list[Any]] = {}
    for value in values:
        try:
            value = plain(value)
        except UnsupportedValue:
            continue  # the load reports it
        if not isinstance(value, dict | list | None):
            by_type.setdefault(type(value), []).append(value)
    typed = [pair for python_type, group in by_type.items() for pair in arrays(group, python_type)]
    order = order or detect_order(name, dict(typed))
    return order, [OrderedValues.of({kind: array}, len(array), order) for kind, array in typed]
