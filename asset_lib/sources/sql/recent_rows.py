"""Finds rows that have appeared below the cursor, on any database.

Each run leaves in `ctx.state` a fingerprint of the newest rows. The next starts its query at the oldest of them
instead of at the cursor, and of the rows below the cursor passes on only those that are new.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from itertools import takewhile
from operator import itemgetter
from typing import Any

import numpy as np

from asset_lib.definitions.context import Context
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError
from asset_lib.extract.ordering import order_of_value
from asset_lib.load.progress import initial_value
from asset_lib.schema.naming import find_name
from asset_lib.schema.types import order_of_type
from asset_lib.sources.sql.positions import Batch, Placed, Scale, scale_of
from asset_lib.sources.sql.ranges import Range
from asset_lib.sources.sql.restarted_ids import digest, replaced_rows, sample_of
from asset_lib.sources.sql.selection import TableSelection

MOST_ROWS = 10_000
_MOST_BYTES, _FEWEST_ROWS = 32 << 20, 100
_STATE_KEY = "recent_rows"
Read = Callable[[Range | None], Generator[Batch, None, None]]


class RecentRows:
    def __init__(
        self, resource: Resource, selection: TableSelection, types: Mapping[str, str | None], column: str, ctx: Context
    ) -> None:
        self._selection, self._ctx, self._column, self._type = selection, ctx, column, types[column]
        self._initial, self._merges = initial_value(resource.initial_value), resource.write_disposition == "merge"
        # A digest of a short personal value could be guessed.
        personal = {find_name(name, types) for name in resource.pii}
        self._others = [name for name in types if name != column and name not in personal]
        # Only a merge takes an edited row again without harm, so elsewhere a row is known by its key alone.
        key = {find_name(name, types) for name in resource.primary_key}
        self._compared = [name for name in self._others if self._merges or name in key]
        order = None if self._type == "text" else order_of_type(self._type or "")
        order = order if ctx.start is None else order_of_value(ctx.start)
        self._scale = Scale(column, order) if order else None
        stored = ctx.state.get(_STATE_KEY, {})
        is_valid = ctx.start is not None and (stored.get("column"), stored.get("order")) == (column, order)
        self._stored: dict[str, Any] = stored if is_valid else {}
        self._floor = self._first_floor()
        """From this value on, `_kept` and `_behind` have every row that was read. `None` is the beginning."""
        self._kept: list[Placed] = []
        self._behind: list[Placed] = []
        self._sampled: dict[float, dict[str, Any]] = {}
        self._count = self._bytes = self._below_margin = 0
        self._reached_cursor = False

    def _first_floor(self) -> Any:
        start, scale = self._ctx.start, self._scale
        if start is None or scale is None:
            return None
        # With nothing stored, the rows below the cursor are taken as loaded, and only noted for the next run.
        floor = self._stored.get("floor", int(start) - MOST_ROWS if scale.order == "number" else start)
        if floor is None:
            return self._initial
        bounds = [floor] if self._initial is None else [floor, self._initial]
        return min(start, max(bounds, key=scale.position), key=scale.position)

    def batches(self, read: Read) -> Iterator[Batch]:
        floor, start = self._floor, self._ctx.start
        with closing(read(None if floor is None else Range(self._column, self._type, floor, None))) as batches:
            for batch in filter(len, batches):
                scale = self._scale = self._scale or scale_of(self._column, batch)
                if scale is None:
                    yield batch
                    continue
                placed = scale.place(batch)
                is_placed = placed.positions > scale.nowhere
                is_recent = is_placed if floor is None else placed.positions >= scale.position(floor)
                is_due = is_placed if start is None else placed.positions >= scale.position(start)
                yield placed.where(is_due | ~is_placed).batch
                self._note(placed, is_recent & ~is_due, is_due)
                if sum(len(each.batch) for each in self._behind) > 2 * MOST_ROWS:  # too many to hold, and mostly new
                    yield from (each.batch for each in self._behind)
                    self._kept, self._behind, start = [*self._kept, *self._behind], [], floor
        if self._scale:
            yield from self._finish(self._scale, read)

    def _note(self, placed: Placed, is_behind: Any, is_due: Any) -> None:
        self._count += len(placed.batch)
        self._bytes += int(placed.row_bytes() * len(placed.batch))
        if is_behind.any():
            (self._behind if self._stored else self._kept).append(placed.where(is_behind))
        if is_due.any():
            self._kept.append(placed.where(is_due))
            self._reached_cursor = True
        if sample := self._stored.get("sample"):
            self._sampled.update(placed.where(np.isin(placed.positions, sample["positions"])).rows(self._others))
        if (margin := self._stored.get("margin")) is not None:
            self._below_margin += int((placed.positions[is_behind] < margin).sum())
        if sum(len(each.batch) for each in self._kept) > 2 * self._capacity:
            self._drop_oldest()

    @property
    def _capacity(self) -> int:
        return min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_BYTES * self._count // max(self._bytes, 1)))

    def _drop_oldest(self) -> None:
        assert self._scale
        positions, scale = np.concatenate([each.positions for each in self._kept]), self._scale
        if (last := len(positions) - self._capacity - 1) >= 0:
            floor = scale.value_above(np.partition(positions, last)[last : last + 1].tolist()[0])
            self._floor = floor if self._floor is None else max(floor, self._floor, key=scale.position)
        if self._floor is not None:
            kept = (each.where(each.positions >= scale.position(self._floor)) for each in self._kept)
            self._kept = [each for each in kept if len(each.batch)]

    def _finish(self, scale: Scale, read: Read) -> Iterator[Batch]:
        columns = self._others if scale.order == "number" else self._compared
        behind = [row for each in self._behind for row in self._fingerprinted(each, columns)]
        seen = Counter(np.frombuffer(self._stored.get("fingerprints", b""), "<u4").tolist())
        new = Counter(fingerprint for *_, fingerprint in behind) - seen
        if scale.order == "number" and self._ctx.start not in (None, self._initial):
            self._check_ids(read, some_remain=any(fingerprint in seen for *_, fingerprint in behind))
        if self._below_margin > self._stored.get("below_margin", 0):
            raise ConfigError(
                f"{self._selection} has new rows whose {self._column!r} is far below the cursor, {self._ctx.start}, "
                "and may have more further back. Set lookback= to how far a new row can trail the highest, choose "
                "another cursor, or run a full refresh."
            )
        # Every row with such a fingerprint, since an append counts equal rows.
        marks = (fingerprint in new for *_, fingerprint in behind)
        for each in self._behind if new else ():
            yield each.where(np.fromiter(marks, bool, len(each.batch))).batch
        if not (behind or self._kept or self._reached_cursor):
            return  # what was known of an emptied table shows whether its ids start again
        converted, self._kept = self._kept, self._kept + self._behind
        self._drop_oldest()
        lowest = scale.nowhere if self._floor is None else scale.position(self._floor)
        rows = [row for row in behind if row[0] >= lowest]
        for each in converted:
            rows += self._fingerprinted(each.where(each.positions >= lowest), columns)
        rows.sort(key=itemgetter(0), reverse=True)
        self._ctx.state[_STATE_KEY] = self._to_stored(scale, rows)

    def _fingerprinted(self, placed: Placed, columns: list[str]) -> list[tuple[Any, dict[str, Any], int]]:
        return [(at, row, digest(at, *map(row.__getitem__, self._compared))) for at, row in placed.rows(columns)]

    def _to_stored(self, scale: Scale, rows: list[tuple[Any, dict[str, Any], int]]) -> dict[str, Any]:
        stored = {
            "column": self._column,
            "order": scale.order,
            "floor": self._floor,
            "fingerprints": np.array(sorted(row[2] for row in rows), "<u4").tobytes(),
        }
        if scale.order == "number":
            stored["sample"] = sample_of([row[:2] for row in rows], self._others)
        if self._floor not in (None, self._initial) and len(rows) > self._capacity // 2:
            margin = rows[len(rows) * 9 // 10][0]  # new rows in the oldest tenth are a sign of more beyond it
            stored |= {"margin": margin, "below_margin": sum(row[0] < margin for row in rows)}
        return stored

    def _check_ids(self, read: Read, *, some_remain: bool) -> None:
        sample = self._stored.get("sample", {"positions": [], "columns": {}})
        replaced, fell = replaced_rows(sample, self._sampled), not self._reached_cursor
        newest = len(list(takewhile(bool, replaced)))
        if not replaced:  # the sampled rows are gone, and a purge would have left no others below the cursor
            restarted = fell and not (some_remain or self._kept) and (bool(self._behind) or self._has_older(read))
        elif newest == len(replaced) and (fell or newest > 1 + self._merges):
            restarted = True
        else:  # as after a restore, when only the last ids are used again. A merge has read those rows again
            restarted = not self._merges and newest > 1 and newest * len(sample["columns"]) > 2
        if restarted:
            raise ConfigError(
                f"{self._selection} seems to have started its {self._column!r} again: below the cursor, "
                f"{self._ctx.start}, it has other rows than were loaded. To copy it as it is now, run a full refresh. "
                "To keep the stored rows too, call reset_state: a merge then overwrites those whose key is used again. "
                "If its rows were only edited or deleted, set lookback=0."
            )

    def _has_older(self, read: Read) -> bool:
        assert self._scale
        if self._floor in (None, self._initial):
            return False
        with closing(read(Range(self._column, self._type, self._initial, self._floor))) as batches:
            return any((self._scale.place(batch).positions > self._scale.nowhere).any() for batch in batches)
