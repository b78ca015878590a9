"""Finds rows that have appeared below the cursor, on any database.

Each run leaves a note with a fingerprint of each of the newest rows. The next starts its query at the oldest of them
instead of at the cursor, and of the rows below the cursor passes on only those that are new.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import reduce
from operator import and_, itemgetter, or_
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
from asset_lib.sources.sql.restarted_ids import digest, is_more_than_an_update, rewritten_rows, sample_of, went_back
from asset_lib.sources.sql.selection import TableSelection
from asset_lib.sources.sql.server import Reflection, Serial, Server

NOTE = "recent_rows"
FEWEST_ROWS, MOST_ROWS = 200, 10_000
_MOST_BYTES, _FEWEST_WIDE_ROWS = 32 << 20, 100


class RecentRows:
    def __init__(
        self,
        resource: Resource,
        server: Server,
        selection: TableSelection,
        found: Reflection,
        column: str,
        ctx: Context,
    ) -> None:
        types = found.types
        self._server, self._selection, self._ctx = server, selection, ctx
        self._column, self._type, self._serial = column, types[column], found.serials.get(column, Serial())
        self._initial, self._merges = initial_value(resource.initial_value), resource.write_disposition == "merge"
        # A digest of a short personal value could be guessed.
        personal = {find_name(name, types) for name in resource.pii}
        self._others = [name for name in types if name != column and name not in personal]
        self._key = [name for name in self._others if name in {find_name(each, types) for each in resource.primary_key}]
        # Only a merge takes an edited row again without harm, so elsewhere a row is known by its key alone.
        self._compared = self._others if self._merges else self._key
        order = None if self._type == "text" else order_of_type(self._type or "")
        order = order if ctx.start is None else order_of_value(ctx.start)
        self._scale = Scale(column, order) if order else None
        self._note, self._seen = self._last_note()
        self._floor = self._first_floor()
        """From this value on, `_kept` and `_behind` have every row that was read. `None` is the beginning."""
        # The size of a first load says nothing of how fast rows arrive, and a lookback reads far enough by itself.
        self._most = FEWEST_ROWS if resource.lookback else MOST_ROWS if self._note else 5 * FEWEST_ROWS
        self._kept: list[Placed] = []
        self._behind: list[Placed] = []
        self._sampled: dict[float, dict[str, Any]] = {}
        self._count = self._bytes = self._due = self._below_margin = 0

    def _last_note(self) -> tuple[dict[str, Any], Counter[int]]:
        """Also the fingerprints of the rows that are known to be stored."""
        scale, notes = self._scale, [] if self._ctx.start is None else self._ctx.notes(NOTE)
        notes = [each for each in notes if scale and (each["column"], each["order"]) == (scale.column, scale.order)]
        if not (scale and notes):
            return {}, Counter()
        notes.sort(key=lambda each: scale.nowhere if each["floor"] is None else scale.position(each["floor"]))
        seen = [Counter(np.frombuffer(each["fingerprints"], "<u4").tolist()) for each in notes]
        # Of runs that overlapped, each has appended its rows, but a merge may have kept the version of either.
        return (notes[0], reduce(and_, seen)) if self._merges else (notes[-1], reduce(or_, seen))

    def _first_floor(self) -> Any:
        start, scale = self._ctx.start, self._scale
        if start is None or scale is None:
            return None
        # With no note, the rows below the cursor are taken as loaded, and only noted for the next run.
        floor = self._note.get("floor", int(start) - MOST_ROWS if scale.order == "number" else start)
        if floor is None:
            return self._initial
        bounds = [floor] if self._initial is None else [floor, self._initial]
        return min(start, max(bounds, key=scale.position), key=scale.position)

    def batches(self, connections: int) -> Iterator[Batch]:
        floor, start = self._floor, self._ctx.start
        wanted = None if floor is None else Range(self._column, self._type, floor, None)
        with closing(self._server.read(self._selection, wanted, connections)) as batches:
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
                self._hold(scale, placed, is_recent & ~is_due, is_due)
                if sum(len(each.batch) for each in self._behind) > 2 * MOST_ROWS:  # too many to hold, and mostly new
                    yield from (each.batch for each in self._behind)
                    self._kept, self._behind, start = [*self._kept, *self._behind], [], floor
        if self._scale:
            yield from self._finish(self._scale, floor)

    def _hold(self, scale: Scale, placed: Placed, is_behind: Any, is_due: Any) -> None:
        self._count += len(placed.batch)
        self._bytes += int(placed.row_bytes() * len(placed.batch))
        self._due += int(is_due.sum())
        if is_behind.any():
            (self._behind if self._note else self._kept).append(placed.where(is_behind))
        if is_due.any():
            self._kept.append(placed.where(is_due))
        if sample := self._note.get("sample"):
            self._sampled.update(placed.where(np.isin(placed.positions, sample["positions"])).rows(self._others))
        if (margin := self._note.get("margin")) is not None:
            self._below_margin += int((placed.positions[is_behind] < margin).sum())
        if sum(len(each.batch) for each in self._kept) > 2 * self._capacity:
            self._drop_oldest(scale)

    @property
    def _capacity(self) -> int:
        """How far a row can trail depends on how fast rows arrive, so this settles at twice what a run brings."""
        rows = min(self._most, max(FEWEST_ROWS, self._due + self._seen.total() // 2))
        return min(rows, max(_FEWEST_WIDE_ROWS, _MOST_BYTES * self._count // max(self._bytes, 1)))

    def _drop_oldest(self, scale: Scale) -> None:
        positions = np.concatenate([each.positions for each in self._kept])
        if (last := len(positions) - self._capacity - 1) >= 0:
            floor = scale.value_above(np.partition(positions, last)[last : last + 1].tolist()[0])
            self._floor = floor if self._floor is None else max(floor, self._floor, key=scale.position)
        if self._floor is not None:
            kept = (each.where(each.positions >= scale.position(self._floor)) for each in self._kept)
            self._kept = [each for each in kept if len(each.batch)]

    def _finish(self, scale: Scale, read_from: Any) -> Iterator[Batch]:
        behind = [fingerprint for each in self._behind for *_, fingerprint in self._fingerprinted(scale, each)]
        new = Counter(behind) - self._seen
        if scale.order == "number" and self._ctx.start not in (None, self._initial):
            sample = self._note.get("sample") or sample_of([], [], Serial())
            rewritten = rewritten_rows(sample, self._sampled)
            if self._ids_started_again(scale, sample, rewritten, behind):
                raise ConfigError(
                    f"{self._selection} seems to have started its {self._column!r} again, so that new rows get values "
                    f"below the cursor, {self._ctx.start}. To copy it as it is now, run a full refresh. To keep the "
                    "stored rows too, call reset_state: a merge then overwrites those whose key is used again. "
                    "If its rows were only edited or deleted, set lookback=0."
                )
            if self._merges and len(rewritten) > 2 and all(rewritten):
                self._ctx.log.info("%s has changed in all its recent rows, so the rest is read too.", self._selection)
                yield from self._rows_below(read_from)
        if self._below_margin > self._note.get("below_margin", 0):
            raise ConfigError(
                f"{self._selection} has new rows whose {self._column!r} is far below the cursor, {self._ctx.start}, "
                "and may have more further back. Set lookback= to how far a new row can trail the highest, choose "
                "another cursor, or run a full refresh."
            )
        # Every row with such a fingerprint, since an append counts equal rows.
        marks = (fingerprint in new for fingerprint in behind)
        for each in self._behind if new else ():
            yield each.where(np.fromiter(marks, bool, len(each.batch))).batch
        self._kept += self._behind
        if self._kept:  # else the old note stays, to show whether an emptied table's ids start again
            self._drop_oldest(scale)
        if self._kept or self._due or behind:
            self._ctx.leave_note(NOTE, self._next_note(scale))

    def _fingerprinted(self, scale: Scale, placed: Placed) -> list[tuple[Any, dict[str, Any], int]]:
        rows = placed.rows(self._others if scale.order == "number" else self._compared)
        return [(at, row, digest(at, *map(row.__getitem__, self._compared))) for at, row in rows]

    def _next_note(self, scale: Scale) -> dict[str, Any]:
        rows = [row for each in self._kept for row in self._fingerprinted(scale, each)]
        rows.sort(key=itemgetter(0), reverse=True)
        note = {
            "column": self._column,
            "order": scale.order,
            "floor": self._floor,
            "fingerprints": np.array(sorted(row[2] for row in rows), "<u4").tobytes(),
        }
        if scale.order == "number":
            note["sample"] = sample_of([row[:2] for row in rows], self._others, self._serial)
        if self._floor not in (None, self._initial) and len(rows) > self._capacity // 2:
            margin = rows[len(rows) * 9 // 10][0]  # new rows in the oldest tenth are a sign of more beyond it
            note |= {"margin": margin, "below_margin": sum(row[0] < margin for row in rows)}
        return note

    def _ids_started_again(
        self, scale: Scale, sample: dict[str, Any], rewritten: list[bool], behind: list[int]
    ) -> bool:
        cursor, serial = self._ctx.start, self._serial
        newest_rewritten = rewritten[:2] == [True, True]
        if newest_rewritten or went_back(sample, serial, cursor):
            # Asked again, since the note may be that of a run which looked after this one first did.
            serial = self._server.reflect(self._selection).serials.get(self._column, Serial())
        some_remain = bool(self._kept) or any(fingerprint in self._seen for fingerprint in behind)
        # Where only the last ids are used again, as after a restore, a merge takes their rows like edited ones.
        if not self._due and went_back(sample, serial, cursor):
            return not (self._merges and some_remain)
        if newest_rewritten and is_more_than_an_update(sample, self._key, serial):
            return all(rewritten) or not self._merges
        if self._due or (serial.last is not None and serial.last >= cursor):
            return False
        # The highest id has fallen, and no counter tells whether rows were only deleted.
        if rewritten:
            is_same_counter = serial.identity is not None and serial.identity == sample["counter"]
            return not is_same_counter and all(rewritten) and len(behind) <= self._seen.total() // 2
        with closing(self._rows_below(self._floor)) as older:  # a purge would have left none
            left = ((scale.place(batch).positions > scale.nowhere).any() for batch in older)
            return not some_remain and (bool(behind) or any(left))

    def _rows_below(self, floor: Any) -> Generator[Batch, None, None]:
        if floor not in (None, self._initial):
            yield from self._server.read(self._selection, Range(self._column, self._type, self._initial, floor), 1)
